"""The writer for MySQL and MariaDB."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from typing import Any

import pymysql
from pymysql.cursors import SSCursor

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql import mysql_types, variables
from tailrace.actors.sinks.sql.metadata_tables import stored_fields
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.sql.writer import DdlStep, SqlWriter, shorten_name
from tailrace.actors.sinks.tables.state import WriterState, decode_checkpoint, decode_tables
from tailrace.actors.source import driver, session
from tailrace.actors.source.connection import LOST, MysqlConnection, log_in
from tailrace.actors.source.errors import ServerError, SourceConnectionError
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol import table_filter
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName
from tailrace.protocol.tables.values import (
    Row,
    RowSet,
    UnstorableValueError,
    Values,
    kind_of,
    map_values,
    normalize_time,
)

_MAX_STATEMENT_LENGTH = 200_000
"""Rows share a statement up to this length. With far more keys than that, the optimizer scans the table."""
_UNTIMED_TIMEOUT = 86400
"""The seconds that an untimed statement may take. The server is silent during DDL on a large table."""
_ER_SPECIFIC_ACCESS_DENIED = 1227
_TRANSIENT_ERRORS = LOST | {1021, 1114, 1205, 1213, 1290, 1836}
"""The errors for a lost connection, a full disk, a lock, a deadlock and a read-only server."""
_ERRORS_WITHOUT_VALUES = {1005, 1044, 1049, 1050, 1054, 1059, 1060, 1071, 1091, 1118, 1142, 1143, 1146, 1197, 1364}
_LONG_NUMBER = re.compile(r"[0-9.]{17}")


def _literal(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, float):
        return repr(value) if "e" in repr(value) else f"{value!r}e0"
    return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'" if isinstance(value, str) else str(value)


def _literals(column: Column, values: Values) -> Iterable[object]:
    kind = kind_of(column)
    if kind in ("integer", "decimal"):
        return ["NULL" if value is None else value for value in values] if None in values else values
    return map(_literal, map_values(lambda text: text[:-1], values) if kind == "timestamp" else values)


def _format_rows(rows: RowSet, template: str, max_rows: int | None = None) -> Iterator[list[str]]:
    """Yield the template filled with each row, as many rows at a time as one statement should have."""
    part: list[str] = []
    size = 0
    for text in map(template.__mod__, zip(*map(_literals, rows.columns, rows.values), strict=True)):
        size += len(text)
        if part and (size > _MAX_STATEMENT_LENGTH or len(part) == max_rows):
            yield part
            part, size = [], len(text)
        part.append(text)
    yield part


def _require_exact(number: str) -> None:
    whole = number.lstrip("-").isdigit() and -(2**63) <= int(number) < 2**64
    if not whole and Decimal(repr(float(number))) != Decimal(number):
        raise UnstorableValueError("a number in a document that it would round")


def _prepare(connection: MysqlConnection) -> None:
    session.prepare(connection.query, variables.MYSQL)
    sql = "SHOW SESSION VARIABLES WHERE Variable_name IN %s AND Value = 'ON'"
    for name, _ in connection.query(sql, [variables.MYSQL_IF_ALLOWED]):
        try:
            connection.query(f"SET SESSION {name} = OFF")
        except ServerError as error:
            if error.errno != _ER_SPECIFIC_ACCESS_DENIED:
                raise


class MysqlWriter(SqlWriter):
    """A MySQL or MariaDB server, where DDL commits by itself.

    So DDL waits for `commit`, which stores an intent before each statement. After a kill, `recover` finishes it.
    """

    transactional_ddl = False

    def __init__(self, url: SqlUrl) -> None:
        super().__init__(url, url.database or "tailrace")

    def _connect(self, *, write: bool) -> None:
        login = self.url.mysql_login
        assert login
        try:
            self._connection = log_in(login, login.hosts[0])
            driver.set_timeout(self._connection, self.silence_timeout)
            _prepare(MysqlConnection(login.hosts[0], self._connection))
        except SourceConnectionError as error:
            raise self._unavailable(error.message) from None
        except TailraceError as error:
            raise self._refused(error.message, error.hint) from None
        self._max_packet = 1 << 20
        sql = "SELECT @@version, @@lower_case_table_names, @@max_allowed_packet"
        ((version, lower_case, self._max_packet),) = self.query(sql)
        self._dialect, self._ignores_case = Dialect.of(version, lower_case), bool(lower_case)
        self._pending_ddl: list[DdlStep] = []
        if write:
            self._lock_ddl(True)  # `recover` releases it.

    def close(self) -> None:
        with suppress(pymysql.Error):
            super().close()
        self._connection = None

    def check(self, config: PipelineConfig) -> None:
        """Refuse a loop. A lock taken here shows on the source only if the two are one server, by any address."""
        if not config.reads_server:
            return
        source, database = SourceUrl.parse(config.source[0], config.password), self.url.database
        patterns = config.tables or source.default_tables
        if database and not table_filter.TableFilter(patterns, ignore_case=True).may_capture_in(database):
            return
        lock = f"tailrace {os.urandom(16).hex()}"
        try:
            self._connect(write=False)
            self.query(f"SELECT GET_LOCK('{lock}', 0)")
            with closing(MysqlConnection.open(source)) as connection:
                ((holder,),) = connection.query("SELECT IS_USED_LOCK(%s)", [lock])
        except SourceConnectionError:
            raise self._unavailable("the source cannot be asked whether the two are one server") from None
        finally:
            self.close()
        if holder is not None:
            raise UsageError(
                f"{self.name} is on the source's own server, where the stream would read what it writes.",
                code="destination.loop",
                hint="Name a database in the destination's URL that --tables leaves out, or use another server.",
            )

    @contextmanager
    def _translate_errors(self, table: DestinationTable | None = None) -> Iterator[None]:
        timeout, began = self.silence_timeout if self._is_timed else _UNTIMED_TIMEOUT, time.monotonic()
        driver.set_timeout(self._connection, timeout)
        try:
            yield
        except pymysql.Error as error:
            code, text = (*error.args, "", "")[:2]
            if not self._connection.open and time.monotonic() >= began + timeout:
                raise self._timed_out() from None
            if code in _TRANSIENT_ERRORS or not self._connection.open:
                raise self._unavailable(text or "the connection was lost") from None
            if code == 1062:
                raise self._duplicate(table) from None
            for column in table.schema.columns if table else ():
                if table and re.search(rf"['`]{re.escape(column.name)}['`] at row \d+$", text):
                    raise self.unstorable(table, column, UnstorableValueError(f"a value (error {code})")) from None
            if code == 3750:
                why = "a table without a key, under sql_require_primary_key (error 3750)"
                hint = "Grant the account SESSION_VARIABLES_ADMIN, so that it can turn that off in its own session."
                raise self._refused(why, hint, "table.key_required") from None
            about = f"a row of {table.source}" if table else "a statement"
            raise self._refused(f"{text if code in _ERRORS_WITHOUT_VALUES else about} (error {code})") from None

    def query(self, sql: str, args: Sequence[Any] = (), table: DestinationTable | None = None) -> list[Row]:
        # The server would drop the connection, which looks like an outage.
        if len(statement := sql.encode()) + 1024 > self._max_packet:
            about = f" for {table.source}" if table else ""
            raise self._refused(f"a statement of {len(statement)} bytes{about} is over its max_allowed_packet")
        with self._translate_errors(table), self._connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def _stream(self, sql: str) -> Iterator[list[Row]]:
        with self._translate_errors(), self._connection.cursor(SSCursor) as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(1000):
                yield list(rows)

    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        return str(next(iter(_literals(column, [value])))) if column else _literal(value)

    def _lock_ddl(self, held: bool) -> None:
        """Take or release the lock that keeps other writers out until our DDL has ended, even if we are killed."""
        lock = f"'tailrace {hashlib.sha256(self._metadata.schema.encode()).hexdigest()[:32]}'"
        if self.query(
            f"SELECT GET_LOCK({lock}, {variables.LOCK_TIMEOUT})" if held else f"SELECT RELEASE_LOCK({lock})"
        ) != [(1,)]:
            raise self._unavailable("DDL of an earlier connection is still running")

    def _run_ddl(self, *steps: DdlStep) -> None:
        self._pending_ddl += steps

    def rollback(self) -> None:
        self.query("ROLLBACK")
        self._in_transaction = False

    def commit(self, state: WriterState, previous: Checkpoint | None) -> bool:
        if previous and state.checkpoint and previous.stream != state.checkpoint.stream:
            self._metadata.save_intent(None)  # A takeover abandons the other stream's DDL.
        if not (steps := self._pending_ddl):
            return super().commit(state, previous)
        self._pending_ddl = []
        self._lock_ddl(True)
        is_committed = self._run_with_intent(steps, 0, state)
        self._lock_ddl(False)
        return is_committed

    def _commit_intent(self, intent: object, state: WriterState) -> bool:
        self._metadata.save_intent(intent)
        return super().commit(state, self._metadata.state.checkpoint)

    def _run_with_intent(self, steps: Sequence[DdlStep], done: int, after: WriterState) -> bool:
        """Commit an intent before each step, so that after a kill only that one step is in doubt."""
        before, created = self._metadata.state, {step.creates for step in steps}
        # A restart removes the entry of a missing table. So the intent lists each created table, even an unchanged one.
        recreated = {source: table for source, table in after.tables.items() if table.name in created}
        changes = list((recreated | dict(self._metadata.changed_tables(after))).items())
        assert after.checkpoint
        for at, step in enumerate(steps[done:], done):
            if not self._commit_intent((at, steps, changes, stored_fields(after.checkpoint)), before):
                return False
            comment = step.creates and self._comment_of(step.creates)
            if comment is None or step.comment not in (None, comment):
                try:
                    with self.untimed():
                        self.query(step.sql)
                except TailraceError as error:
                    # Nothing is done yet, so the next run may make another plan, with other settings.
                    if at == 0 and not isinstance(error, UnavailableError):
                        self._commit_intent(None, before)
                    raise
        return self._commit_intent(None, after)

    def recover(self, state: WriterState) -> WriterState:
        if state.checkpoint and (intent := self._metadata.read_intent()):
            done, steps, changes, fields = intent
            changed = {tuple(source) for source, _ in changes}
            tables = {source: table for source, table in state.tables.items() if source not in changed}
            tables |= decode_tables([table for _, table in changes if table])
            after = WriterState(decode_checkpoint(fields)._replace(writer=state.checkpoint.writer), tables)
            self._run_with_intent([DdlStep(sql, name and tuple(name), text) for sql, name, text in steps], done, after)
        self._lock_ddl(False)
        return self._metadata.state

    def name_for(self, db: str, table: str) -> TableName:
        _, name = super().name_for(db, table)
        return self.url.database or db, name if len(name) <= 64 else shorten_name(name, 64)

    def same_name(self, one: TableName, other: TableName) -> bool:
        return one == other or (self._ignores_case and list(map(str.lower, one)) == list(map(str.lower, other)))

    def has_table(self, name: TableName) -> bool:
        return self._comment_of(name) is not None

    def _comment_of(self, name: TableName) -> str | None:
        found = self.query(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_COMMENT FROM information_schema.TABLES"
            f" WHERE TABLE_SCHEMA = {_literal(name[0])} AND TABLE_NAME = {_literal(name[1])}"
        )
        return next((comment or "" for db, table, comment in found if self.same_name((db, table), name)), None)

    def _type_of(self, column: Column, table: Table) -> str:
        # Without a default, older servers set a table's first TIMESTAMP themselves.
        in_key = " NOT NULL" + " DEFAULT 0" * (column.type == "timestamp")
        return mysql_types.type_of(column, table, self._dialect) + (in_key if column.name in table.key else " NULL")

    def _create_schema(self, name: str) -> list[DdlStep]:
        exists = self.query(f"SELECT SCHEMA_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {_literal(name)}")
        return [] if (name,) in exists else [DdlStep(f"CREATE DATABASE IF NOT EXISTS {self._quote(name)}")]

    def _has_primary_key(self, schema: Table) -> bool:
        keyed = (column for column in schema.columns if column.name in schema.key)
        return sum(map(mysql_types.key_bytes, keyed)) <= mysql_types.MAX_INDEX_BYTES

    def _key_clause(self, schema: Table) -> str:
        """A key that is too long for an index gets a prefix index, which cannot be unique."""
        if self._has_primary_key(schema):
            return super()._key_clause(schema)
        max_bytes = mysql_types.MAX_INDEX_BYTES // len(schema.key)
        long = {column.name for column in schema.columns if mysql_types.key_bytes(column) > max_bytes}
        parts = (self._column(name) + f"({min(max_bytes // 4, 255)})" * (name in long) for name in schema.key)
        return f"KEY _tailrace_key ({', '.join(parts)})"

    def _commented(self, sql: str, name: TableName) -> DdlStep:
        comment = f"tailrace {os.urandom(8).hex()}"
        return DdlStep(f"{sql} COMMENT = '{comment}'", name, comment)

    def create_steps(self, name: TableName, schema: Table) -> list[DdlStep]:
        *steps, last = super().create_steps(name, schema)
        return [*steps, self._commented(f"{last.sql} ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4", name)]

    def needs_alter(self, table: DestinationTable, diff: SchemaDiff) -> bool:
        return bool(self._alter_clauses(table.schema, diff))

    def alter_table(self, table: DestinationTable, diff: SchemaDiff) -> None:
        clauses = ", ".join(self._alter_clauses(table.schema, diff))
        self._run_ddl(self._commented(f"ALTER TABLE {self.format_name(table.name)} {clauses},", table.name))

    def _alter_clauses(self, old: Table, diff: SchemaDiff) -> list[str]:
        new = diff.schema
        rebuilds_key = diff.changes_key(old) or not self._has_primary_key(new) or not self._has_primary_key(old)
        clauses = [f"DROP COLUMN {self._column(column.name)}" for column in diff.dropped(old)]
        for was, column in diff.pairs(old):
            if (was.name, self._type_of(was, old)) != (column.name, type := self._type_of(column, new)):
                clauses.append(f"CHANGE {self._column(was.name)} {self._column(column.name)} {type}")
        clauses += self._add_clauses(diff)
        if rebuilds_key and (clauses or diff.changes_key(old)):
            if old.key:
                clauses.insert(0, "DROP PRIMARY KEY" if self._has_primary_key(old) else "DROP KEY _tailrace_key")
            if new.key:
                clauses.append(f"ADD {self._key_clause(new)}")
        return clauses

    def rename_table(self, old: TableName, new: TableName) -> None:
        rename = DdlStep(f"RENAME TABLE {self.format_name(old)} TO {self.format_name(new)}", new)
        self._run_ddl(*self._create_schema(new[0]), rename)

    def convert_values(self, table: DestinationTable, column: Column, values: Values) -> Values:
        if column.type == "json" and not self._dialect.mariadb:
            for text in filter(_LONG_NUMBER.search, filter(None, values)):
                json.loads(text, parse_float=_require_exact, parse_int=_require_exact)
        return values

    def append(self, table: DestinationTable, rows: RowSet) -> None:
        self.begin()
        columns = table.schema.columns
        head = f"INSERT INTO {self.format_name(table.name)} ({self._column_list(columns)}) VALUES "
        for part in _format_rows(rows, f"({','.join(['%s'] * len(columns))})"):
            self.query(head + ",".join(part), table=table)

    def _insert_new(self, table: DestinationTable, rows: RowSet) -> bool:
        return self._has_primary_key(table.schema) and super()._insert_new(table, rows)

    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        self.begin()
        columns, head = table.key_columns, f"DELETE FROM {self.format_name(table.name)} WHERE "
        if len(columns) == 1:
            for part in _format_rows(keys, "%s", 2000):
                self.query(f"{head}{self._column_list(columns)} IN ({','.join(part)})", table=table)
        else:
            # Older servers use no index for a list of rows in a DELETE.
            template = " AND ".join(f"{self._column(each.name).replace('%', '%%')} = %s" for each in columns)
            for part in _format_rows(keys, template, 200):
                self.query(head + " OR ".join(part), table=table)

    def _equals(self, table: DestinationTable, column: Column, bound: str) -> str:
        name, kind = self._column(column.name), kind_of(column)
        if column.name in table.schema.key or kind not in ("text", "json", "bytes"):
            return f"{name} = {bound}"
        if kind == "json" and not self._dialect.mariadb:
            return f"{name} = CAST({bound} AS JSON)"
        return f"CAST({name if kind == 'bytes' else f'CONVERT({name} USING utf8mb4)'} AS BINARY) = {bound}"

    def _select_expression(self, column: Column) -> str:
        templates = {"integer": "{}+0", "float": "{}*1e0", "bytes": "CAST({} AS BINARY)"}
        template = templates.get(kind_of(column), "CAST({} AS CHAR CHARACTER SET utf8mb4)")
        return template.format(self._column(column.name))

    def _decode_values(self, column: Column, values: Values) -> Values:
        if column.type in ("datetime", "timestamp"):
            return map_values(lambda text: normalize_time(column, text), values)
        return values
