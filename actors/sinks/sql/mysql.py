"""The dialect for MySQL and MariaDB."""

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
from tailrace.actors.sinks.sql import mysql_types, variables
from tailrace.actors.sinks.sql.dialect import LOCK_TIMEOUT, DdlStep, SqlDialect, shorten_name
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.tables.settings import fill_template
from tailrace.actors.sinks.tables.writer import unstorable_value
from tailrace.actors.source import driver, session
from tailrace.actors.source.connection import LOST, MysqlConnection, log_in
from tailrace.actors.source.errors import ServerError, SourceConnectionError
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol import table_filter
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.table import Column, Table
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
    names = connection.query(
        "SHOW SESSION VARIABLES WHERE Variable_name IN %s AND Value = 'ON'", [variables.MYSQL_IF_ALLOWED]
    )
    for name, _ in names:
        try:
            connection.query(f"SET SESSION {name} = OFF")
        except ServerError as error:
            if error.errno != _ER_SPECIFIC_ACCESS_DENIED:
                raise


class MysqlDialect(SqlDialect):
    """A MySQL or MariaDB server. Its DDL commits by itself, so each step leaves a trace that shows it has run."""

    transactional_ddl = False
    _connection: Any = None

    def __init__(self, url: SqlUrl) -> None:
        super().__init__(url)
        self.metadata_schema = url.database or "tailrace"

    def connect(self, *, write: bool) -> None:
        assert self.url.mysql_login
        try:
            self._connection = log_in(self.url.mysql_login, self.url.mysql_login.hosts[0])
            driver.set_timeout(self._connection, self.silence_timeout)
            _prepare(MysqlConnection(self.url.mysql_login.hosts[0], self._connection))
        except SourceConnectionError as error:
            raise self._unavailable(error.message) from None
        except TailraceError as error:
            raise self._refused(error.message, error.hint) from None
        self._max_packet = 1 << 20
        ((version, lower_case, self._max_packet),) = self.query(
            "SELECT @@version, @@lower_case_table_names, @@max_allowed_packet"
        )
        self._dialect, self._ignores_case = Dialect.of(version, lower_case), bool(lower_case)

    def close(self) -> None:
        if self._connection:
            with suppress(pymysql.Error):
                self._connection.close()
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
            self.connect(write=False)
            self.query(f"SELECT GET_LOCK('{lock}', 0)")
            with closing(MysqlConnection.open(source)) as connection:
                ((holder,),) = connection.query("SELECT IS_USED_LOCK(%s)", [lock])
        except SourceConnectionError:
            raise self._unavailable("the source cannot be asked whether the two are one server") from None
        finally:
            self.close()
        if holder is not None:
            raise UsageError(
                f"{self.url} is on the source's own server, where the stream would read what it writes.",
                code="destination.loop",
                hint="Name a database in the destination's URL that --tables leaves out, or use another server.",
            )

    @contextmanager
    def _translate_errors(self, table: DestinationTable | None = None) -> Iterator[None]:
        timeout, began = self.silence_timeout if self.is_timed else _UNTIMED_TIMEOUT, time.monotonic()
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
                    cause = UnstorableValueError(f"a value (error {code})")
                    raise unstorable_value(str(self.url), table, column, cause) from None
            if code == 3750:
                why = "a table without a key, under sql_require_primary_key (error 3750)"
                hint = "Grant the account SESSION_VARIABLES_ADMIN, so that it can turn that off in its own session."
                raise self._refused(why, hint, "table.key_required") from None
            about = f"a row of {table.source}" if table else "a statement"
            raise self._refused(f"{text if code in _ERRORS_WITHOUT_VALUES else about} (error {code})") from None

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        return self._run(sql)

    def _run(self, sql: str, table: DestinationTable | None = None) -> list[Row]:
        # The server would drop the connection, which looks like an outage.
        if len(statement := sql.encode()) + 1024 > self._max_packet:
            about = f" for {table.source}" if table else ""
            raise self._refused(f"a statement of {len(statement)} bytes{about} is over its max_allowed_packet")
        with self._translate_errors(table), self._connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def stream(self, sql: str) -> Iterator[list[Row]]:
        with self._translate_errors(), self._connection.cursor(SSCursor) as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(1000):
                yield list(rows)

    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        return str(next(iter(_literals(column, [value])))) if column else _literal(value)

    def lock_ddl(self, held: bool) -> None:
        lock = f"'tailrace {hashlib.sha256(self.metadata_schema.encode()).hexdigest()[:32]}'"
        if self.query(f"SELECT GET_LOCK({lock}, {LOCK_TIMEOUT})" if held else f"SELECT RELEASE_LOCK({lock})") != [(1,)]:
            raise self._unavailable("DDL of an earlier connection is still running")

    def name_for(self, db: str, table: str) -> TableName:
        name = fill_template(self.url.settings.table, db, table)
        return self.url.database or db, name if len(name) <= 64 else shorten_name(name, 64)

    def same_name(self, one: TableName, other: TableName) -> bool:
        return one == other or (self._ignores_case and self.table(one).lower() == self.table(other).lower())

    def comment_of(self, name: TableName) -> str | None:
        found = self.query(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_COMMENT FROM information_schema.TABLES"
            f" WHERE TABLE_SCHEMA = {_literal(name[0])} AND TABLE_NAME = {_literal(name[1])}"
        )
        return next((comment or "" for db, table, comment in found if self.same_name((db, table), name)), None)

    def quote(self, name: str) -> str:
        return table_filter.quote(name)

    def type_of(self, column: Column, table: Table) -> str:
        # Without a default, older servers set a table's first TIMESTAMP themselves.
        in_key = " NOT NULL" + " DEFAULT 0" * (column.type == "timestamp")
        return mysql_types.type_of(column, table, self._dialect) + (in_key if column.name in table.key else " NULL")

    def _create_schema(self, name: str) -> list[DdlStep]:
        exists = self.query(f"SELECT SCHEMA_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {_literal(name)}")
        return [] if (name,) in exists else [DdlStep(f"CREATE DATABASE IF NOT EXISTS {self.quote(name)}")]

    def _has_primary_key(self, schema: Table) -> bool:
        keyed = (column for column in schema.columns if column.name in schema.key)
        return sum(map(mysql_types.key_bytes, keyed)) <= mysql_types.MAX_INDEX_BYTES

    def _key_clause(self, schema: Table) -> str:
        """A key that is too long for an index gets a prefix index, which cannot be unique."""
        if self._has_primary_key(schema):
            return super()._key_clause(schema)
        max_bytes = mysql_types.MAX_INDEX_BYTES // len(schema.key)
        long = {column.name for column in schema.columns if mysql_types.key_bytes(column) > max_bytes}
        parts = (self.column(name) + f"({min(max_bytes // 4, 255)})" * (name in long) for name in schema.key)
        return f"KEY _tailrace_key ({', '.join(parts)})"

    def _commented(self, sql: str, name: TableName) -> DdlStep:
        comment = f"tailrace {os.urandom(8).hex()}"
        return DdlStep(f"{sql} COMMENT = '{comment}'", name, comment)

    def create(self, name: TableName, schema: Table) -> list[DdlStep]:
        *steps, last = super().create(name, schema)
        return [*steps, self._commented(f"{last.sql} ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4", name)]

    def alter(self, table: DestinationTable, diff: SchemaDiff, empty: bool) -> list[DdlStep]:
        old, new = table.schema, diff.schema
        rebuilds_key = diff.changes_key(old) or not self._has_primary_key(new) or not self._has_primary_key(old)
        clauses = [f"DROP COLUMN {self.column(column.name)}" for column in diff.dropped(old)]
        for was, column in diff.pairs(old):
            if (was.name, self.type_of(was, old)) != (column.name, type := self.type_of(column, new)):
                clauses.append(f"CHANGE {self.column(was.name)} {self.column(column.name)} {type}")
        clauses += [f"ADD COLUMN {self.column(each.name)} {self.type_of(each, new)}" for each in diff.added()]
        if rebuilds_key and (clauses or diff.changes_key(old)):
            if old.key:
                clauses.insert(0, "DROP PRIMARY KEY" if self._has_primary_key(old) else "DROP KEY _tailrace_key")
            if new.key:
                clauses.append(f"ADD {self._key_clause(new)}")
        return (
            [self._commented(f"ALTER TABLE {self.table(table.name)} {', '.join(clauses)},", table.name)]
            if clauses
            else []
        )

    def rename(self, old: TableName, new: TableName) -> list[DdlStep]:
        return [*self._create_schema(new[0]), DdlStep(f"RENAME TABLE {self.table(old)} TO {self.table(new)}", new)]

    def convert_values(self, table: DestinationTable, column: Column, values: Values) -> Values:
        if column.type == "json" and not self._dialect.mariadb:
            for text in filter(_LONG_NUMBER.search, filter(None, values)):
                json.loads(text, parse_float=_require_exact, parse_int=_require_exact)
        return values

    def insert(self, table: DestinationTable, rows: RowSet) -> None:
        columns = table.schema.columns
        head = f"INSERT INTO {self.table(table.name)} ({self.column_list(columns)}) VALUES "
        for part in _format_rows(rows, f"({','.join(['%s'] * len(columns))})"):
            self._run(head + ",".join(part), table)

    def insert_new(self, table: DestinationTable, rows: RowSet) -> bool:
        return self._has_primary_key(table.schema) and super().insert_new(table, rows)

    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        columns, head = table.key_columns, f"DELETE FROM {self.table(table.name)} WHERE "
        if len(columns) == 1:
            for part in _format_rows(keys, "%s", 2000):
                self._run(f"{head}{self.column_list(columns)} IN ({','.join(part)})", table)
        else:
            # Older servers use no index for a list of rows in a DELETE.
            template = " AND ".join(f"{self.column(each.name).replace('%', '%%')} = %s" for each in columns)
            for part in _format_rows(keys, template, 200):
                self._run(head + " OR ".join(part), table)

    def equals(self, table: DestinationTable, column: Column, bound: str) -> str:
        name, kind = self.column(column.name), kind_of(column)
        if column.name in table.schema.key or kind not in ("text", "json", "bytes"):
            return f"{name} = {bound}"
        if kind == "json" and not self._dialect.mariadb:
            return f"{name} = CAST({bound} AS JSON)"
        return f"CAST({name if kind == 'bytes' else f'CONVERT({name} USING utf8mb4)'} AS BINARY) = {bound}"

    def limited_delete(self, table: DestinationTable, where: str, count: int) -> str:
        return f"DELETE FROM {self.table(table.name)} WHERE {where} LIMIT {count}"

    def select_expression(self, column: Column) -> str:
        templates = {"integer": "{}+0", "float": "{}*1e0", "bytes": "CAST({} AS BINARY)"}
        template = templates.get(kind_of(column), "CAST({} AS CHAR CHARACTER SET utf8mb4)")
        return template.format(self.column(column.name))

    def decode_values(self, column: Column, values: Values) -> Values:
        if column.type in ("datetime", "timestamp"):
            return map_values(lambda text: normalize_time(column, text), values)
        return values
