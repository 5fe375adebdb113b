"""The writer for MySQL and MariaDB."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from decimal import Decimal
from itertools import compress
from typing import Any

from tailrace.actors.sinks.sql import mysql_ddl, mysql_replace, mysql_rows
from tailrace.actors.sinks.sql.mysql_catalog import MysqlTable
from tailrace.actors.sinks.sql.mysql_intents import SchemaChanges, SchemaStep, drop_step, new_comment
from tailrace.actors.sinks.sql.mysql_rows import literal
from tailrace.actors.sinks.sql.mysql_server import MysqlSession
from tailrace.actors.sinks.sql.mysql_types import has_primary_key, usual_type
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.sql.writer import DdlStep, DuplicateKeyError, Lookup
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableIndex, TableName
from tailrace.protocol.tables.shards import shard_in
from tailrace.protocol.tables.values import RowSet, UnstorableValueError, Values, kind_of, map_values, normalize_time

logger = logging.getLogger(__name__)

_LONG_NUMBER = re.compile(r"[0-9.]{17}")


def _require_exact(number: str) -> None:
    whole = number.lstrip("-").isdigit() and -(2**63) <= int(number) < 2**64
    if not whole and Decimal(repr(float(number))) != Decimal(number):
        raise UnstorableValueError("a number in a document that it would round")


class MysqlWriter(MysqlSession):
    """A MySQL or MariaDB server, where DDL commits by itself.

    So DDL waits for `commit`, which stores an intent before each step. After a kill, `recover` finishes it.
    """

    transactional_ddl = False
    fills_columns = True
    keeps_indexes = True

    def __init__(self, url: SqlUrl, stream_name: str = "") -> None:
        super().__init__(url, stream_name)
        self._changes = SchemaChanges(self, self._metadata, self._commit_state)

    def open(self, *, write: bool) -> WriterState:
        self._pending: list[SchemaStep] = []
        self._definitions: dict[TableName, MysqlTable] = {}
        if write:
            self._finish_for_others()
        return super().open(write=write)

    def _finish_for_others(self) -> None:
        """Finish the DDL in which another stream was killed, since that stream may not run again for a long time."""
        streams, self._metadata.unfinished = set(self._metadata.unfinished.values()), {}
        for name in sorted(streams):
            with closing(MysqlWriter(self.url, name)) as other:
                try:
                    state = other.open(write=True)
                    if not other._cluster:  # Only the locks that Galera lacks keep that stream itself out meanwhile.
                        other.recover(state)
                except TailraceError as error:
                    logger.warning("Cannot finish a schema change for the stream %r: %s", name, error.message)

    def rollback(self) -> None:
        super().rollback()
        self._pending = []

    def commit(self, state: WriterState, previous: Checkpoint | None) -> bool:
        if previous and state.checkpoint and previous.stream != state.checkpoint.stream:
            self._metadata.save_intent(None)  # A takeover abandons the other stream's DDL.
        if not (steps := self._pending):
            is_committed = super().commit(state, previous)
        else:
            self._pending, self._definitions = [], {}
            self.lock_ddl(True)
            is_committed = self._changes.run(steps, state)
            self.lock_ddl(False)
        self.unlock_schema()
        return is_committed

    def _commit_state(self, state: WriterState) -> bool:
        return super().commit(state, self._metadata.state.checkpoint)

    def recover(self, state: WriterState) -> WriterState:
        self._changes.recover(state)
        self.lock_ddl(False)
        self.unlock_schema()
        return self._metadata.state

    # The schema

    def _type_of(self, column: Column, table: Table) -> str:
        return mysql_ddl.column_sql(table, column.name, self.dialect)

    def stores_alike(self, table: DestinationTable, old: Column, new: Column) -> bool:
        in_key = old.name in table.schema.key
        return usual_type(old, in_key, self.dialect) == usual_type(new, in_key, self.dialect)

    def _create_schema(self, name: str) -> list[DdlStep]:
        exists = self.query(f"SELECT SCHEMA_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {literal(name)}")
        return [] if (name,) in exists else [DdlStep(f"CREATE DATABASE IF NOT EXISTS {self._quote(name)}")]

    def create_steps(self, name: TableName, schema: Table) -> list[DdlStep]:
        # No lock keeps two runs in a Galera cluster from creating Tailrace's own tables at once.
        verb = "CREATE TABLE IF NOT EXISTS" if name in self.reserved_names else "CREATE TABLE"
        create = DdlStep(f"{verb} {self.format_name(name)} {mysql_ddl.table_sql(self, schema)}")
        return [*self._create_schema(name[0]), create]

    def _run_ddl(self, *steps: DdlStep) -> None:
        self._pending += (SchemaStep(step.sql) for step in steps)

    def create_table(self, table: DestinationTable) -> None:
        (*steps, create), name, comment = self.create_steps(table.name, table.schema), table.name, new_comment()
        self._run_ddl(*steps)
        self._pending.append(SchemaStep(f"{create.sql} COMMENT = '{comment}'", name, comment, "change", name, table))

    def needs_alter(self, table: DestinationTable, diff: SchemaDiff) -> bool:
        return mysql_ddl.changes_table(table.schema, diff, self.dialect)

    def alter_table(self, table: DestinationTable, diff: SchemaDiff) -> None:
        name, new = table.name, DestinationTable(table.name, diff.schema)
        filled = [column for column in diff.added() if diff.fills.get(column.name) is not None]
        fills = {column.name: literal(diff.fills[column.name], column) for column in filled}
        self._pending.append(SchemaStep("", name, new_comment(), "alter", name, table, new, dict(diff.sources), fills))
        if filled:
            # The rows keep their values when the column loses the default, or the expression, that filled them.
            plain = ", ".join(f"MODIFY {self._column(each.name)} {self._type_of(each, new.schema)}" for each in filled)
            sql = f"ALTER TABLE {self.format_name(name)} {plain}"
            self._pending.append(SchemaStep(sql, action="change", name=name, old=new))

    def rename_table(self, old: TableName, new: TableName) -> None:
        self._run_ddl(*self._create_schema(new[0]))
        sql = f"RENAME TABLE {self.format_name(old)} TO {self.format_name(new)}"
        self._pending.append(SchemaStep(sql, new, action="rename", name=old))

    def truncate_table(self, name: TableName) -> None:
        self._pending.append(SchemaStep(f"TRUNCATE TABLE {self.format_name(name)}", action="change", name=name))

    def drop_table(self, name: TableName) -> None:
        self._pending.append(drop_step(name))

    def replace_table(self, table: DestinationTable, staging: DestinationTable) -> None:
        comment = new_comment()
        self._pending.append(SchemaStep("", table.name, comment, "replace", table.name, table, staging))
        self._pending += map(drop_step, (mysql_replace.retired_name(table, comment), staging.name))

    def create_index(self, table: DestinationTable, index: TableIndex) -> None:
        self._pending.append(SchemaStep(action="create_index", name=table.name, old=table, table_index=index))

    def drop_index(self, table: DestinationTable, index: TableIndex) -> None:
        self._pending.append(SchemaStep(action="drop_index", name=table.name, old=table, table_index=index))

    # Rows

    def convert_values(self, table: DestinationTable, column: Column, values: Values) -> Values:
        if column.type == "json" and not self.dialect.mariadb:
            for text in filter(_LONG_NUMBER.search, filter(None, values)):
                json.loads(text, parse_float=_require_exact, parse_int=_require_exact)
        return values

    def _write(self, statements: Iterable[str]) -> None:
        self.begin()
        for sql in statements:
            self.query(sql)

    def append(self, table: DestinationTable, rows: RowSet) -> None:
        self._write(mysql_rows.inserts(self.format_name(table.name), rows))

    def upsert(self, table: DestinationTable, rows: RowSet) -> None:
        self._upsert(table, rows, expects_rows=False)

    def update_rows(self, table: DestinationTable, rows: RowSet) -> None:
        self._upsert(table, rows, expects_rows=True)

    def _upsert(self, table: DestinationTable, rows: RowSet, *, expects_rows: bool) -> None:
        name, key = self.format_name(table.name), table.schema.key

        def attempt() -> None:
            if has_primary_key(table.schema):
                self._write(mysql_rows.upserts(name, key, rows))
            else:
                self._upsert_by_long_key(table, rows, expects_rows=expects_rows)

        try:
            attempt()
        except DuplicateKeyError:
            # Rows may exchange their values in a user's unique index, so they first give up the old ones.
            if not (unique := mysql_replace.unique_columns(self.definition_of(table.name), table)):
                raise
            head = f"UPDATE {name} SET {', '.join(f'{self._column(column)} = NULL' for column in unique)}"
            self._write(f"{head} WHERE {where}" for where in mysql_rows.conditions(rows.select(key)))
            attempt()

    def _upsert_by_long_key(self, table: DestinationTable, rows: RowSet, *, expects_rows: bool) -> None:
        """No unique index finds the rows that exist. They are looked up, unless an update changes every one of them."""
        name, key, count = self.format_name(table.name), table.schema.key, len(rows.values[0])
        self.begin()
        if expects_rows:
            before = self.changed_rows
            self._write(mysql_rows.updates(name, key, rows))
            if self.changed_rows - before == count:
                return
        found = {at for sql in mysql_rows.lookups(name, rows.select(key)) for (at,) in self.query(sql)}

        def those_that(*, exist: bool) -> RowSet:
            chosen = [(at in found) == exist for at in range(count)]
            return RowSet(rows.columns, [list(compress(values, chosen)) for values in rows.values])

        if not expects_rows:
            self._write(mysql_rows.updates(name, key, those_that(exist=True)))
        self.append(table, those_that(exist=False))

    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        self._write(
            f"DELETE FROM {self.format_name(table.name)} WHERE {where}" for where in mysql_rows.conditions(keys)
        )

    def _equals(self, table: DestinationTable, column: Column, bound: str) -> str:
        name, kind = self._column(column.name), kind_of(column)
        if column.name in table.schema.key or kind not in ("text", "json", "bytes"):
            return f"{name} = {bound}"
        if kind == "json" and not self.dialect.mariadb:
            return f"{name} = CAST({bound} AS JSON)"
        return f"{f'CAST({name} AS BINARY)' if kind == 'bytes' else mysql_rows.text_bytes(column.name)} = {bound}"

    # Cascades

    def _lookups(self, table: DestinationTable, match: RowSet, args: Sequence[Any] = ()) -> Iterator[Lookup]:
        """The index is forced, because the statistics of a table that has just been filled may say that it is empty."""
        if table.name not in self._definitions:
            self._definitions[table.name] = self.definition_of(table.name)
        index = self._definitions[table.name].index_for([column.name for column in match.columns])
        hint, key = f" FORCE INDEX ({self._quote(index)})" * bool(index), table.schema.key
        collated = [each.name for each in match.columns if kind_of(each) == "text" and each.name not in key]
        return (Lookup(*each) for each in mysql_rows.matches(self.format_name(table.name), hint, match, collated))

    def _delete_verb(self, table: DestinationTable) -> str:
        """Only the syntax for several tables takes a join or an index hint."""
        return f"DELETE {self.format_name(table.name)}"

    # Shards

    def _in_shard(self, args: list[Any], table: DestinationTable) -> str:
        """Outside a key, the column has a collation that ignores case."""
        name, value = shard_in(table.schema[:2]) or ("", "")
        return f"{super()._in_shard(args, table)} AND {mysql_rows.text_bytes(name)} = {literal(value.encode())}"

    def _change_shard(self, shard: DestinationTable, sql: str, args: Sequence[Any], *following: str) -> None:
        self._pending.append(SchemaStep(action="rows", name=shard.name, statements=(sql, *following)))

    def _update_from(self, table: str, other: str, sets: Mapping[str, str], where: str) -> str:
        assignments = ", ".join(f"{table}.{name} = {value}" for name, value in sets.items())
        return f"UPDATE {table} JOIN {other} ON {where} SET {assignments}"

    def keys_alike(self, one: Table, other: Table) -> bool:
        return has_primary_key(one) == has_primary_key(other)

    # Reading back

    def _select_expression(self, column: Column) -> str:
        templates = {"integer": "{}+0", "float": "{}*1e0", "bytes": "CAST({} AS BINARY)"}
        template = templates.get(kind_of(column), "CAST({} AS CHAR CHARACTER SET utf8mb4)")
        return template.format(self._column(column.name))

    def _decode_values(self, column: Column, values: Values) -> Values:
        if column.type in ("datetime", "timestamp"):
            return map_values(lambda text: normalize_time(column, text), values)
        return values
