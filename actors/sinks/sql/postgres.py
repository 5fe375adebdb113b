"""The writer for PostgreSQL."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tailrace.actors.sinks.sql import postgres_types
from tailrace.actors.sinks.sql.postgres_alter import TableChange
from tailrace.actors.sinks.sql.postgres_indexes import PostgresIndexes, new_key_name
from tailrace.actors.sinks.sql.postgres_objects import require_no_view
from tailrace.actors.sinks.sql.postgres_session import LimitExceededError, PostgresSession, ValueRefusedError
from tailrace.actors.sinks.sql.postgres_types import MAX_NAME_BYTES, column_sql, copy_lines, json_array, type_of
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.sql.writer import DdlStep, DuplicateKeyError, Lookup, index_name, shorten_name
from tailrace.actors.sinks.tables.settings import fill_template
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import _copy
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.payload import Packing
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableIndex, TableName, diff_by_name
from tailrace.protocol.tables.values import (
    AS_BOOLEAN,
    AS_UUID,
    RowSet,
    UnstorableValueError,
    Values,
    kind_of,
    map_values,
    normalize_time,
)


class PostgresWriter(PostgresSession):
    """A PostgreSQL server. Rows are inserted with COPY, and updated or deleted by a join with arrays of values."""

    packing = Packing.INSERTS
    fills_columns = keeps_indexes = True
    folds_column_case = False
    commits_indexes_apart = True
    """A transaction cannot use an index that it has created on rows with recent updates (see `indcheckxmin`)."""

    def __init__(self, url: SqlUrl, stream_name: str = "") -> None:
        schema = "tailrace" if "{" in url.schema else shorten_name(url.schema, MAX_NAME_BYTES)
        super().__init__(url, stream_name, schema)
        self._indexes = PostgresIndexes(self)

    def close(self) -> None:
        self._indexes.forget()
        super().close()

    def commit(self, state: WriterState, previous: Checkpoint | None) -> bool:
        if self.stream_name:  # Another stream may convert the indexes of a merged table.
            self._indexes.forget()
        return super().commit(state, previous)

    # Names and the schema

    def name_for(self, db: str, table: str) -> TableName:
        schema, name = (fill_template(each, db, table) for each in (self.url.schema, self.settings.table))
        return shorten_name(schema, MAX_NAME_BYTES), shorten_name(name, MAX_NAME_BYTES)

    def has_table(self, name: TableName) -> bool:
        sql = "SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2"
        return bool(self.query(sql, name))

    def tables_starting_with(self, schema: str, prefix: str) -> list[str]:
        sql = (
            "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
            " WHERE nspname = $1 AND relkind = 'r' AND relname >= $2 AND relname < $3"
        )
        return [name for (name,) in self.query(sql, (schema, prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)))]

    _quote = staticmethod(postgres_types.quote)

    def same_name(self, one: TableName, other: TableName) -> bool:
        return one == other

    def _column(self, name: str) -> str:
        return column_sql(name)

    def _type_of(self, column: Column, table: Table) -> str:
        return type_of(column)

    def _create_schema(self, name: str) -> list[DdlStep]:
        """Even with IF NOT EXISTS, the statement needs a grant that the owner of a schema may lack."""
        exists = self.query("SELECT 1 FROM pg_namespace WHERE nspname = $1", [name])
        return [] if exists else [DdlStep(f"CREATE SCHEMA {self._quote(name)}")]

    def _key_clause(self, schema: Table) -> str:
        return f"CONSTRAINT {new_key_name()} {super()._key_clause(schema)}"

    def _run_ddl(self, *steps: DdlStep) -> None:
        self._indexes.forget()
        super()._run_ddl(*steps)

    def alter_table(self, table: DestinationTable, diff: SchemaDiff) -> None:
        with self._writing(table), self.untimed():
            TableChange(self, self._indexes, table, diff).alter()

    def replace_table(self, table: DestinationTable, staging: DestinationTable) -> None:
        with self._writing(table), self.untimed():
            TableChange(self, self._indexes, table, diff_by_name(table.schema, staging.schema)).replace(staging)
            self.drop_table(staging.name)

    def drop_table(self, name: TableName) -> None:
        self.begin()
        if self.has_table(name):
            with self.about(name):
                require_no_view(self, name, f"drop {'.'.join(name)}")
            super().drop_table(name)

    def rename_table(self, old: TableName, new: TableName) -> None:
        scratch = "_tailrace_scratch"
        with self.about(old):
            self._alter(old, f"RENAME TO {scratch}")
            if old[0] != new[0]:
                self._run_ddl(*self._create_schema(new[0]))
                self._alter((old[0], scratch), f"SET SCHEMA {self._quote(new[0])}")
            self._alter((new[0], scratch), f"RENAME TO {self._quote(new[1])}")

    def create_index(self, table: DestinationTable, index: TableIndex) -> None:
        with self._writing(table), self.untimed():
            self._indexes.create(table, index)

    def drop_index(self, table: DestinationTable, index: TableIndex) -> None:
        with self.about(table):
            self._run_ddl(DdlStep(f"DROP INDEX IF EXISTS {self.format_name((table.name[0], index_name(index)))}"))

    # Rows

    @contextmanager
    def _writing(self, table: DestinationTable, *rows: RowSet) -> Iterator[None]:
        """Open the transaction, name the table in errors, and see that its indexes can hold the rows."""
        self.begin()
        with self.about(table):
            if rows:
                self._indexes.admit(table, *rows)
            yield

    def convert_values(self, table: DestinationTable, column: Column, values: Values) -> Values:
        return postgres_types.convert_values(self.url, column, values, column.name in table.schema.key)

    def _copy_in(self, table: DestinationTable, parts: Sequence[bytes]) -> None:
        sql = f"COPY {self.format_name(table.name)} ({self._column_list(table.schema.columns)}) FROM STDIN"
        with self.cursor(table) as cursor, cursor.copy(sql.encode()) as copying:
            for part in parts:
                copying.write(part)

    def append(self, table: DestinationTable, rows: RowSet) -> None:
        with self._writing(table, rows):
            self._copy_in(table, [copy_lines(rows)])

    def upsert(self, table: DestinationTable, rows: RowSet) -> None:
        # A key that already exists is rare, so none is looked for until the server reports one.
        with self._writing(table, rows):
            if not self.load_packed(table, [copy_lines(rows)]):
                self.update_rows(table, rows)

    def encode_packed(self, table: DestinationTable, images: bytes) -> bytes | None:
        schema = table.schema
        if any(column.declared in (AS_BOOLEAN, AS_UUID) for column in schema.columns):
            return None
        return _copy.lines(images, [(kind_of(each), each.scale, each.name in schema.key) for each in schema.columns])

    def load_packed(self, table: DestinationTable, parts: Sequence[bytes]) -> bool:
        """Rows that are too long for an index are also left to `upsert` or `append`, which convert the index."""
        with self._writing(table):
            return self._succeeds(lambda: self._copy_in(table, parts), DuplicateKeyError, LimitExceededError)

    def _succeeds(self, write: Callable[[], None], *expected: type[TailraceError]) -> bool:
        """Call `write`. If it raises one of these errors, undo it and return False."""
        self.query("SAVEPOINT fresh")
        try:
            write()
        except expected:
            self.query("ROLLBACK TO fresh; RELEASE fresh")
            return False
        self.query("RELEASE fresh")
        return True

    def update_rows(self, table: DestinationTable, rows: RowSet) -> None:
        with self._writing(table, rows):
            if unique := self._indexes.unique_columns(table):
                if self._succeeds(lambda: self._update_or_insert(table, rows), DuplicateKeyError):
                    return
                # Rows may exchange their values in a user's unique index, so they first give up the old ones.
                given, _, same_key = self._join(table, keys := rows.select(table.schema.key))
                sets = ", ".join(f"{column_sql(each.name)} = NULL" for each in unique)
                self._run(
                    table, f"UPDATE {self.format_name(table.name)} t SET {sets} FROM {given} WHERE {same_key}", keys
                )
            self._update_or_insert(table, rows)

    def _update_or_insert(self, table: DestinationTable, rows: RowSet) -> None:
        """Unlike ON CONFLICT, this fires no BEFORE INSERT trigger for a row that exists, and needs no primary key."""
        name, (given, values, same_key) = self.format_name(table.name), self._join(table, rows)
        sets = ", ".join(f"{column_sql(each.name)} = {values[each.name]}" for each in self._updated_columns(table))
        if self._run(table, f"UPDATE {name} t SET {sets} FROM {given} WHERE {same_key}", rows) < len(rows.values[0]):
            select = f"SELECT {', '.join(values.values())} FROM {given}"
            missing = f"NOT EXISTS (SELECT FROM {name} t WHERE {same_key})"
            self._run(table, f"INSERT INTO {name} ({self._column_list(rows.columns)}) {select} WHERE {missing}", rows)

    def update(self, table: DestinationTable, key: RowSet, changed: RowSet) -> None:
        with self._writing(table, key, changed):
            super().update(table, key, changed)

    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        with self._writing(table):
            given, _, same_key = self._join(table, keys)
            self._run(table, f"DELETE FROM {self.format_name(table.name)} t USING {given} WHERE {same_key}", keys)

    def _join(self, table: DestinationTable, rows: RowSet) -> tuple[str, dict[str, str], str]:
        """Return the SQL for the rows that `_run` binds, for each of their values, and for their join with `t`."""
        lists = ", ".join(f"json_array_elements_text(${at + 1}::json)" for at in range(len(rows.columns)))
        values = {each.name: f"k.{column_sql(each.name)}::{type_of(each)}" for each in rows.columns}
        same_key = " AND ".join(
            self._indexes.key_equals(table, each, f"t.{column_sql(each.name)}", values[each.name])
            for each in table.key_columns
        )
        return f"ROWS FROM ({lists}) k ({self._column_list(rows.columns)})", values, same_key

    def _run(self, table: DestinationTable, sql: str, rows: RowSet) -> int:
        """Run a statement with an array for each of the rows' columns, and return how many rows it changed."""
        arrays = list(map(json_array, rows.columns, rows.values))
        try:
            with self.cursor(table) as cursor:
                return cursor.execute(sql.encode(), arrays).rowcount
        except ValueRefusedError:
            try:
                self._name_refused_column(table, rows.columns, arrays)
            finally:
                self.close()
            raise

    def _name_refused_column(self, table: DestinationTable, columns: Sequence[Column], arrays: Sequence[str]) -> None:
        """Give up the failed transaction, and raise for the first column whose values the server cannot read."""
        self.query("ROLLBACK")
        for column, array in zip(columns, arrays, strict=True):
            try:
                self.query(f"SELECT count(value::{type_of(column)}) FROM json_array_elements_text($1::json)", [array])
            except ValueRefusedError as error:
                raise self.unstorable(table, column, UnstorableValueError(error.what)) from None

    def _equals(self, table: DestinationTable, column: Column, bound: str) -> str:
        if column.name in table.schema.key:
            return self._indexes.key_equals(table, column, column_sql(column.name), f"{bound}::{type_of(column)}")
        return super()._equals(table, column, bound)

    def _limit(self, table: DestinationTable, where: str) -> str:
        return f"ctid = ANY (ARRAY(SELECT ctid FROM {self.format_name(table.name)} WHERE {where}))"

    # Cascades

    def _lookups(self, table: DestinationTable, match: RowSet, args: Sequence[Any] = ()) -> Iterator[Lookup]:
        """Nothing is prepared, since a pooler may share the session. So no plan outlives the table's size either."""
        name, bound = self.format_name(table.name), list(args)
        if len(match.values[0]) == 1:
            yield Lookup(name, self._matching(bound, table, match), bound)
            return
        lists, tests = list[str](), list[str]()
        for at, (column, values) in enumerate(zip(match.columns, match.values, strict=True)):
            lists.append(f"json_array_elements_text({self.bind(bound, json_array(column, values))}::json)")
            pairs = self._indexes.compared(table, column, column_sql(column.name), f"_tailrace_{at}::{type_of(column)}")
            # With a plain `=`, the planner may read a whole index, for an order that would suit a merge join.
            tests += (f"{stored} = ANY (ARRAY[{value}])" for stored, value in pairs)
        names = ", ".join(f"_tailrace_{at}" for at in range(len(lists)))
        yield Lookup(name, " AND ".join(tests), bound, f"ROWS FROM ({', '.join(lists)}) _tailrace_match ({names})")

    def update_where(self, table: DestinationTable, match: RowSet, changed: RowSet) -> None:
        update = partial(super().update_where, table, match, changed)
        with self._writing(table, changed):
            if self._indexes.may_overflow(table, changed):
                if self._succeeds(update, LimitExceededError):
                    return
                with self.untimed():
                    self._indexes.admit_beside_stored(table, changed)
            update()

    # Shards

    def _change_shard(self, shard: DestinationTable, sql: str, args: Sequence[Any], *following: str) -> None:
        self.begin()
        with self.scanning():
            super()._change_shard(shard, sql, args, *following)

    def replace_shard(self, shard: DestinationTable, staging: DestinationTable) -> None:
        with self._writing(shard), self.untimed():
            self._indexes.admit_lengths(shard._replace(schema=staging.schema), self._indexes.stored_lengths(staging))
            self.query(f"ANALYZE {self.format_name(staging.name)}")
            super().replace_shard(shard, staging)

    # Reading back

    def _select_expression(self, column: Column) -> str:
        cast = {"float": "::float8", "integer": "", "bytes": ""}.get(kind_of(column), "::text")
        return self._column(column.name) + cast

    def _decode_values(self, column: Column, values: Values) -> Values:
        kind = kind_of(column)
        if kind in ("datetime", "timestamp", "time"):
            return map_values(lambda text: normalize_time(column, text), values)
        return map_values(int, values) if kind == "integer" else values
