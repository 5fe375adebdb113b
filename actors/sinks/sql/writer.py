"""The base class of the writers for SQL databases, with all that standard SQL can do for them."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql.metadata_tables import MetadataTables
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.actors.sinks.tables.writer import ManualStep, ReadableTableWriter
from tailrace.protocol import table_filter
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableIndex, TableName
from tailrace.protocol.tables.shards import shard_in
from tailrace.protocol.tables.values import Row, RowSet, Values, kind_of

OWN_PREFIX = "_tailrace_"
"""The start of the name of each index that Tailrace creates."""
_INEXACT_KINDS = ("float", "decimal", "json")


class DuplicateKeyError(TailraceError):
    """A unique index refused a row."""

    code = "table.duplicate_key"
    hint = "Drop any unique index that was added to the destination, and check that a handler's keys are unique."


class DependentObjectError(TailraceError):
    """A user's view or other object stands in the way of a schema change."""

    code = "table.dependent_object"


class DdlStep(NamedTuple):
    """One DDL statement. Where DDL is not transactional, it can be run twice, or its result shows that it has run."""

    sql: str
    creates: TableName | None = None
    """A table that exists once the statement has run."""
    comment: str | None = None
    """The comment that this table then has."""


class Lookup(NamedTuple):
    """The parts of a statement that finds some of a table's rows by an index."""

    table: str
    """The table's name, with any index hint, or a join that ends with it."""
    where: str
    args: Sequence[Any] = ()
    joined: str = ""
    """Values that `where` joins the table with, in a database whose UPDATE and DELETE name those apart."""

    def after(self, keyword: str) -> str:
        """Return what follows the table, or the SET clause. `keyword` introduces `joined`."""
        return f"{keyword} {self.joined} " * bool(self.joined) + f"WHERE {self.where}"


def shorten_name(name: str, max_bytes: int) -> str:
    """Return the name, cut and given a checksum if it is too long."""
    if len(encoded := name.encode()) <= max_bytes:
        return name
    return f"{encoded[: max_bytes - 9].decode(errors='ignore')}_{hashlib.sha256(encoded).hexdigest()[:8]}"


def index_name(index: TableIndex) -> str:
    """Return the name of a secondary index, which tells it from the indexes of users."""
    return shorten_name(OWN_PREFIX + index.name.removeprefix(OWN_PREFIX), 63)


class SqlWriter(ReadableTableWriter):
    """Writes rows, DDL and the checkpoint in one transaction. Every method that writes must first call `begin`."""

    keyless_tables = applies_cascades = separates_shards = True
    row_lock = " FOR UPDATE"
    silence_timeout = 30.0
    """The seconds for which the server may be silent. Each expiry doubles it, so a slow statement passes in the end."""
    last_refusal = ""
    """The database's own words for the last statement that it refused."""
    _is_timed = True
    _connection: Any = None
    _retry_hint = ""
    _subject = ""

    def __init__(self, url: SqlUrl, stream_name: str = "", metadata_schema: str = "") -> None:
        """`metadata_schema` is the database or schema of Tailrace's own tables."""
        super().__init__(str(url), url.settings)
        self.url, self._metadata = url, MetadataTables(self, metadata_schema, stream_name)
        self.reserved_names, self.stream_name = self._metadata.names, stream_name

    # The connection and its transaction

    @abstractmethod
    def _connect(self, *, write: bool) -> None:
        """Set `_connection` to a new one in autocommit mode, and set its session's variables."""

    @abstractmethod
    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        """Run a statement, and return its rows."""

    @abstractmethod
    def _stream(self, sql: str) -> Iterator[list[Row]]:
        """Yield a query's rows, some at a time. The connection is busy until the last."""

    @abstractmethod
    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        """Return the SQL for a value, and append to `args` what `query` needs for it."""

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """Lift `silence_timeout`, for a statement whose time grows with its table."""
        was_timed, self._is_timed = self._is_timed, False
        try:
            yield
        finally:
            self._is_timed = was_timed

    @contextmanager
    def about(self, table: DestinationTable | TableName) -> Iterator[None]:
        """Name this table in any refusal. If these are nested, the outermost one counts."""
        outer = self._subject
        self._subject = outer or (
            table.source if isinstance(table, DestinationTable) else ".".join(filter(None, table))
        )
        try:
            yield
        finally:
            self._subject = outer

    def open(self, *, write: bool) -> WriterState:
        resumes = " It resumes with nothing lost or repeated." * write
        self._retry_hint, self._in_transaction = f"Fix that, and run the same command again.{resumes}", False
        self._connect(write=write)
        return self._metadata.load(lock=write and self._end_older_sessions())

    def _end_older_sessions(self) -> bool:
        """End the sessions of this stream's earlier writers, which may hold locks for ever if they are frozen.

        Return False if a newer generation is known to have the destination. This writer must then take no lock.
        """
        return True

    def _lock_key(self, *parts: str) -> bytes:
        """Return the digest that names one of this destination's locks."""
        return hashlib.sha256("\0".join((self._metadata.schema, *parts)).encode()).digest()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def begin(self) -> None:
        """Start a transaction, unless one is open."""
        if not self._in_transaction:
            self.query("BEGIN")
            self._in_transaction = True

    def commit(self, state: WriterState, previous: Checkpoint | None) -> bool:
        if is_saved := self._metadata.save(state, previous):
            self.query("COMMIT")
            self._in_transaction = False
        return is_saved

    # Other streams

    def lock_schema(self) -> None:
        self.begin()

    def other_streams(self) -> Mapping[str, Mapping[TableName, DestinationTable]]:
        return self._metadata.other_streams()

    def has_unfinished_ddl(self, name: TableName) -> bool:
        return any(self.same_name(name, each) for each in self._metadata.unfinished)

    def describe_removal(self, stream_name: str) -> str:
        names = MetadataTables(self, self._metadata.schema, stream_name).names
        drops = "; ".join(f"DROP TABLE IF EXISTS {self.format_name(name)}" for name in names)
        return f"in the destination, run: {drops};"

    def is_reserved(self, name: TableName) -> bool:
        return self._metadata.is_own_name(name)

    @abstractmethod
    def tables_starting_with(self, schema: str, prefix: str) -> list[str]:
        """Return the names of the tables in this database or schema that start with the prefix."""

    # Names and the schema

    _quote = staticmethod(table_filter.quote)
    """Quotes with backticks. SQLite would take a missing column's name in double quotes for a string."""

    def format_name(self, name: TableName) -> str:
        return ".".join(map(self._quote, filter(None, name)))

    def _column(self, name: str) -> str:
        return self._quote(name)

    def _column_list(self, columns: Sequence[Column]) -> str:
        return ", ".join(self._column(column.name) for column in columns)

    @abstractmethod
    def _type_of(self, column: Column, table: Table) -> str:
        """Return the SQL for a column's type."""

    def _key_clause(self, schema: Table) -> str:
        return f"PRIMARY KEY ({', '.join(map(self._column, schema.key))})"

    def column_definition(self, column: Column, schema: Table) -> str:
        """Return the SQL for a column's name and type."""
        return f"{self._column(column.name)} {self._type_of(column, schema)}"

    def rename_clauses(self, old: Table, diff: SchemaDiff) -> list[str]:
        """Return the clauses that rename columns, one at a time. Each goes through a third name, since two may swap."""
        renamed = list(enumerate((was.name, new.name) for was, new in diff.pairs(old) if was.name != new.name))
        return [
            *(f"RENAME COLUMN {self._column(was)} TO _tailrace_{at}" for at, (was, _) in renamed),
            *(f"RENAME COLUMN _tailrace_{at} TO {self._column(name)}" for at, (_, name) in renamed),
        ]

    def _create_schema(self, name: str) -> list[DdlStep]:
        return []

    def create_steps(self, name: TableName, schema: Table) -> list[DdlStep]:
        """Return the statements that create a table, and its database or schema if that is missing."""
        parts = [self.column_definition(column, schema) for column in schema.columns]
        if schema.key:
            parts.append(self._key_clause(schema))
        return [*self._create_schema(name[0]), DdlStep(f"CREATE TABLE {self.format_name(name)} ({', '.join(parts)})")]

    def _run_ddl(self, *steps: DdlStep) -> None:
        self.begin()
        with self.untimed():
            for step in steps:
                self.query(step.sql)

    def _alter(self, name: TableName, *clauses: str) -> None:
        with self.about(name):
            self._run_ddl(*(DdlStep(f"ALTER TABLE {self.format_name(name)} {clause}") for clause in clauses))

    def create_table(self, table: DestinationTable) -> None:
        with self.about(table):
            self._run_ddl(*self.create_steps(table.name, table.schema))

    def truncate_table(self, name: TableName) -> None:
        with self.about(name):
            self._run_ddl(DdlStep(f"TRUNCATE TABLE {self.format_name(name)}"))

    def drop_table(self, name: TableName) -> None:
        with self.about(name):
            self._run_ddl(DdlStep(f"DROP TABLE IF EXISTS {self.format_name(name)}"))

    def has_rows(self, table: DestinationTable, column: Column | None = None) -> bool:
        args: list[Any] = []
        tests = [f"{self._column(column.name)} IS NOT NULL"] if column else []
        tests += [self._in_shard(args, table)] if table.shard else []
        where = f" WHERE {' AND '.join(tests)}" if tests else ""
        with self.about(table):
            return bool(self.query(f"SELECT 1 FROM {self.format_name(table.name)}{where} LIMIT 1", args))

    def _columns_of(self, name: TableName) -> list[Row]:
        args: list[Any] = []
        where = f"table_schema = {self.bind(args, name[0])} AND table_name = {self.bind(args, name[1])}"
        return self.query(f"SELECT column_name FROM information_schema.columns WHERE {where}", args)

    def shares_columns(self, table: DestinationTable) -> bool:
        existing = {name.lower() for (name,) in self._columns_of(table.name)}
        return any(column.name.lower() in existing for column in table.schema.columns)

    def describe_step(self, step: ManualStep, *tables: DestinationTable) -> str:
        if step == "create":
            statements = [each.sql for table in tables for each in self.create_steps(table.name, table.schema)]
        else:
            verb = "DELETE FROM" if step == "empty" else "DROP TABLE IF EXISTS"
            statements = [f"{verb} {self.format_name(table.name)}" for table in tables]
        return f"run: {'; '.join(statements)};"

    def stores_alike(self, table: DestinationTable, old: Column, new: Column) -> bool:
        schema, new = table.schema, new._replace(name=old.name)
        changed = schema._replace(columns=tuple(new if each.name == old.name else each for each in schema.columns))
        return self._type_of(old, schema) == self._type_of(new, changed)

    def casts_to_text(self, column: Column) -> bool:
        return kind_of(column) in ("integer", "decimal", "date", "text") and column.type not in ("bit", "year")

    # Rows

    def _updated_columns(self, table: DestinationTable) -> Sequence[Column]:
        """Return the columns that an update of a whole row sets. Equal keys differ only as -0 does from 0."""
        columns, key = table.schema.columns, table.schema.key
        return [each for each in columns if each.name not in key or kind_of(each) in _INEXACT_KINDS] or columns

    def update(self, table: DestinationTable, key: RowSet, changed: RowSet) -> None:
        self.begin()
        args: list[Any] = []
        sets, where = self._assignments(args, changed), self._matching(args, table, key)
        with self.about(table):
            self.query(f"UPDATE {self.format_name(table.name)} SET {sets} WHERE {where}", args)

    def _assignments(self, args: list[Any], changed: RowSet) -> str:
        values = zip(changed.columns, changed.values, strict=True)
        return ", ".join(f"{self._column(each.name)} = {self.bind(args, value, each)}" for each, (value,) in values)

    def delete_matching(self, table: DestinationTable, row: RowSet, count: int) -> None:
        self.begin()
        args: list[Any] = []
        where = self._limit(table, f"{self._matching(args, table, row)} LIMIT {count}")
        with self.about(table):
            self.query(f"DELETE FROM {self.format_name(table.name)} WHERE {where}", args)

    def _limit(self, table: DestinationTable, where: str) -> str:
        """Return a condition that ends with LIMIT in the form that DELETE takes."""
        return where

    def replace_rows(self, table: DestinationTable, rows: RowSet) -> None:
        self.begin()
        with self.about(table):
            self.query(f"DELETE FROM {self.format_name(table.name)}")
        self.append(table, rows)

    def _matching(self, args: list[Any], table: DestinationTable, row: RowSet) -> str:
        tests = [
            f"{self._column(column.name)} IS NULL"
            if value is None
            else self._equals(table, column, self.bind(args, value, column))
            for column, (value,) in zip(row.columns, row.values, strict=True)
        ]
        # The tests are grouped, because SQLite limits an expression's depth.
        return " AND ".join(f"({' AND '.join(tests[at : at + 100])})" for at in range(0, len(tests), 100))

    def _equals(self, table: DestinationTable, column: Column, bound: str) -> str:
        """Return the condition that a column has exactly the bound value."""
        return f"{self._column(column.name)} = {bound}"

    # Cascades

    @abstractmethod
    def _lookups(self, table: DestinationTable, match: RowSet, args: Sequence[Any] = ()) -> Iterator[Lookup]:
        """Yield lookups that together find each row that equals a row of `match`. Their `args` start with these."""

    def select_where(
        self, table: DestinationTable, match: RowSet, columns: Sequence[Column], limit: int
    ) -> RowSet | None:
        self.begin()
        select, rows = ", ".join(map(self._select_expression, columns)), list[Row]()
        with self.about(table):
            for each in self._lookups(table, match):
                rows += self.query(f"SELECT {select} FROM {each.table} {each.after(',')} LIMIT {limit}", each.args)
                if len(rows) >= limit:
                    break
        return self._decode(columns, rows[:limit]) if rows else None

    def delete_where(self, table: DestinationTable, match: RowSet) -> None:
        self.begin()
        with self.about(table):
            for each in self._lookups(table, match):
                self.query(f"{self._delete_verb(table)} FROM {each.table} {each.after('USING')}", each.args)

    def _delete_verb(self, table: DestinationTable) -> str:
        """Return what precedes FROM in the DELETE of a lookup."""
        return "DELETE"

    def update_where(self, table: DestinationTable, match: RowSet, changed: RowSet) -> None:
        self.begin()
        args: list[Any] = []
        sets = self._assignments(args, changed)
        with self.about(table):
            for each in self._lookups(table, match, args):
                self.query(f"UPDATE {each.table} SET {sets} {each.after('FROM')}", each.args)

    # Shards

    def _in_shard(self, args: list[Any], table: DestinationTable) -> str:
        """Return the condition that a row belongs to the shard of this entry or staging table."""
        name, value = shard_in(table.schema[:2]) or ("", "")
        return f"{self.format_name(table.name)}.{self._column(name)} = {self.bind(args, value)}"

    def _change_shard(self, shard: DestinationTable, sql: str, args: Sequence[Any], *following: str) -> None:
        """Run a statement, and then some without arguments, as one atomic part of a schema change."""
        self.begin()
        with self.about(shard), self.untimed():
            self.query(sql, args)
            for each in following:
                self.query(each)

    def delete_shard(self, shard: DestinationTable) -> None:
        args: list[Any] = []
        sql = f"DELETE FROM {self.format_name(shard.name)} WHERE {self._in_shard(args, shard)}"
        self._change_shard(shard, sql, args)

    def update_shard(self, shard: DestinationTable, moved: Mapping[str, str], values: Mapping[str, object]) -> None:
        args: list[Any] = []
        columns = {column.name: column for column in shard.schema.columns}
        sets = [f"{self._column(new)} = {self._column(old)}" for new, old in moved.items()]
        sets += (f"{self._column(name)} = {self.bind(args, each, columns.get(name))}" for name, each in values.items())
        sql = f"UPDATE {self.format_name(shard.name)} SET {', '.join(sets)} WHERE {self._in_shard(args, shard)}"
        self._change_shard(shard, sql, args)

    def replace_shard(self, shard: DestinationTable, staging: DestinationTable) -> None:
        """A row that stays is updated, so that it keeps the values of users' columns."""
        args: list[Any] = []
        live, staged = self.format_name(shard.name), self.format_name(staging.name)
        own, given = self._in_shard(args, shard), {column.name for column in staging.schema.columns}
        names = self._column_list(staging.schema.columns)
        insert = f"INSERT INTO {live} ({names}) SELECT {names} FROM {staged} AS s"
        keys = [list(map(kind_of, each.key_columns)) for each in (shard, staging)]
        if not staging.schema.key or keys[0] != keys[1]:
            self._change_shard(shard, f"DELETE FROM {live} WHERE {own}", args, insert)
        else:
            same_key = " AND ".join(f"{live}.{name} = s.{name}" for name in map(self._column, staging.schema.key))
            sets = {
                self._column(each.name): f"s.{self._column(each.name)}" if each.name in given else "NULL"
                for each in self._updated_columns(shard)
            }
            self._change_shard(
                shard,
                f"DELETE FROM {live} WHERE {own} AND NOT EXISTS (SELECT 1 FROM {staged} AS s WHERE {same_key})",
                args,
                self._update_from(live, f"{staged} AS s", sets, same_key),
                f"{insert} WHERE NOT EXISTS (SELECT 1 FROM {live} WHERE {same_key})",
            )
        self.drop_table(staging.name)

    def _update_from(self, table: str, other: str, sets: Mapping[str, str], where: str) -> str:
        """Return the statement that updates a table from the rows of another."""
        return f"UPDATE {table} SET {', '.join(map(' = '.join, sets.items()))} FROM {other} WHERE {where}"

    # Reading back

    def read_checkpoint(self) -> Checkpoint | None:
        return self._metadata.read_checkpoint()

    def read_tables(self) -> Mapping[TableName, DestinationTable]:
        return self._metadata.read_tables()

    def read_rows(self, table: DestinationTable) -> Iterator[RowSet]:
        columns = table.schema.columns
        select = f"SELECT {', '.join(map(self._select_expression, columns))} FROM {self.format_name(table.name)}"
        with self.about(table), self.untimed():
            for rows in self._stream(select):
                yield self._decode(columns, rows)

    def _decode(self, columns: Sequence[Column], rows: Sequence[Row]) -> RowSet:
        return RowSet(columns, list(map(self._decode_values, columns, zip(*rows, strict=True))))

    def _select_expression(self, column: Column) -> str:
        """Return the SQL that reads a column without loss."""
        return self._column(column.name)

    def _decode_values(self, column: Column, values: Values) -> Values:
        """Convert what `_select_expression` read to the values that were written."""
        return values

    # Errors

    def _unavailable(self, why: str) -> UnavailableError:
        return UnavailableError(f"{self.name} is unavailable: {' '.join(why.split()).rstrip('.')}.")

    def _timed_out(self) -> UnavailableError:
        self.silence_timeout *= 2
        return self._unavailable(f"it did not answer for {self.silence_timeout / 2:g} s")

    def _refused(self, why: str, hint: str = "", code: str = "destination.refused") -> TailraceError:
        about = f" a statement on {self._subject}" if self._subject and self._subject not in why else ""
        self.last_refusal = " ".join(why.split()).rstrip(".")
        message = f"{self.name} refused{about}: {self.last_refusal}."
        return TailraceError(message, code=code, hint=hint or self._retry_hint)

    def _duplicate(self, table: DestinationTable | None) -> DuplicateKeyError:
        subject = self._subject or (table and table.source)
        return DuplicateKeyError(f"{self.name} refused a row{f' of {subject}' if subject else ''} as a duplicate.")

    def blocked_by(self, kind: str, name: str, action: str, why: str = "uses it") -> DependentObjectError:
        """Return the error for an `action`, such as "drop shop.orders", that a user's view or the like prevents."""
        return DependentObjectError(
            f"cannot {action} in {self.name}: the {kind} {name} {why}.",
            hint=f"Drop that {kind}, run the same command again, then create the {kind} again. Nothing is lost.",
        )
