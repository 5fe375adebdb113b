"""A replica in MySQL or MariaDB."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from typing import Any

import pymysql
from pymysql.cursors import SSCursor

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.sql import mysql_types, variables
from tailrace.actors.sinks.sql import values as forms
from tailrace.actors.sinks.sql.dialect import PATIENCE, SqlDialect, Step, shortened
from tailrace.actors.sinks.sql.payload import Row
from tailrace.actors.sinks.sql.schema_diff import DestinationTable, Name, SchemaDiff
from tailrace.actors.sinks.sql.url import SqlUrl, filled
from tailrace.actors.sinks.sql.values import UnstorableValueError, Values
from tailrace.actors.source import driver, session
from tailrace.actors.source.connection import LOST, MysqlConnection, log_in
from tailrace.actors.source.errors import ServerError, SourceConnectionError
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol import table_filter
from tailrace.protocol.errors import UsageError
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.table import Column, Table

_STATEMENT_LETTERS = 200_000
"""Rows share a statement up to this. Far more keys than that make the optimizer scan the table."""
_LONGEST_STATEMENT = 86400
"""Seconds. DDL on a large table takes long, and says nothing meanwhile."""
_NEEDS_PRIVILEGE = 1227
_PASSING = LOST | {1021, 1114, 1205, 1213, 1290, 1836}
"""Besides a lost link: a full disk, a lock, a deadlock, a read-only server."""
_QUOTES_NO_VALUE = {1005, 1044, 1049, 1050, 1054, 1059, 1060, 1071, 1091, 1118, 1142, 1143, 1146, 1197, 1364}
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
    kind = forms.kind_of(column)
    if kind in ("integer", "decimal"):
        return ["NULL" if value is None else value for value in values] if None in values else values
    return map(_literal, forms.each(lambda text: text[:-1], values) if kind == "timestamp" else values)


def _require_exact(number: str) -> None:
    whole = number.lstrip("-").isdigit() and -(2**63) <= int(number) < 2**64
    if not whole and Decimal(repr(float(number))) != Decimal(number):
        raise UnstorableValueError("a number in a document that it would round")


def _prepare(link: MysqlConnection) -> None:
    session.prepare(link.query, variables.MYSQL)
    names = link.query(
        "SHOW SESSION VARIABLES WHERE Variable_name IN %s AND Value = 'ON'", [variables.MYSQL_IF_ALLOWED]
    )
    for name, _ in names:
        try:
            link.query(f"SET SESSION {name} = OFF")
        except ServerError as error:
            if error.errno != _NEEDS_PRIVILEGE:
                raise


class Mysql(SqlDialect):
    transactional_ddl = False
    _connection: Any = None

    def __init__(self, address: SqlUrl) -> None:
        super().__init__(address)
        self.home = address.database or "tailrace"

    def connect(self, *, write: bool) -> None:
        assert self.address.login
        if len(self.address.login.hosts) > 1:
            raise UsageError("the URL of a mysql:// replica takes one host.")
        try:
            self._connection = log_in(self.address.login, self.address.login.hosts[0])
            _prepare(MysqlConnection(self.address.login.hosts[0], self._connection))
        except SourceConnectionError as error:
            raise self.unavailable(str(error).partition("\n")[0]) from None
        driver.set_timeout(self._connection, _LONGEST_STATEMENT)
        self._packet = 1 << 20
        ((version, folds, self._packet),) = self.query(
            "SELECT @@version, @@lower_case_table_names, @@max_allowed_packet"
        )
        self._dialect, self._folds_case = Dialect.of(version, folds), bool(folds)

    def close(self) -> None:
        if self._connection:
            with suppress(pymysql.Error):
                self._connection.close()
            self._connection = None

    def check(self, config: PipelineConfig) -> None:
        super().check(config)
        self.check_loop(config)

    def check_loop(self, config: PipelineConfig) -> None:
        """A lock taken here shows on the source only if the two are one server, by whatever addresses."""
        if not config.reads_server:
            return
        source, database = SourceUrl.parse(config.source[0], config.password), self.address.database
        patterns = config.tables or source.default_tables
        if database and not table_filter.TableFilter(patterns, ignore_case=True).may_capture_in(database):
            return
        lock = f"tailrace {os.urandom(16).hex()}"
        self.connect(write=False)
        try:
            self.query(f"SELECT GET_LOCK('{lock}', 0)")
            with closing(MysqlConnection.open(source)) as link:
                ((holder,),) = link.query("SELECT IS_USED_LOCK(%s)", [lock])
        except SourceConnectionError:
            raise self.unavailable("the source cannot be asked whether the two are one server") from None
        finally:
            self.close()
        if holder is not None:
            raise UsageError(
                f"{self.address} is on the source's own server, where the stream would read what it writes.\n"
                "Name a database in the replica's URL that --tables leaves out, or use another server."
            )

    @contextmanager
    def _reporting(self, copy: DestinationTable | None = None) -> Iterator[None]:
        try:
            yield
        except pymysql.Error as error:
            code, words = (*error.args, "", "")[:2]
            if code in _PASSING or not self._connection.open:
                raise self.unavailable(words or "the connection was lost") from None
            if code == 1062:
                raise self.duplicate() from None
            for column in copy.shape.columns if copy else ():
                if copy and re.search(rf"['`]{re.escape(column.name)}['`] at row \d+$", words):
                    raise self.unfit(copy, column.name, UnstorableValueError(f"a value (error {code})")) from None
            if code == 3750:
                grant = "Grant the account SESSION_VARIABLES_ADMIN, so that it can turn that off for its own session"
                raise self.refused(
                    f"a table without a key, under sql_require_primary_key (error 3750). {grant}"
                ) from None
            about = f"a row of {copy.source}" if copy else "a statement"
            raise self.refused(f"{words if code in _QUOTES_NO_VALUE else about} (error {code})") from None

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        return self._run(sql)

    def _run(self, sql: str, copy: DestinationTable | None = None) -> list[Row]:
        # The server would drop the link, which looks like an outage.
        if len(statement := sql.encode()) + 1024 > self._packet:
            about = f" for {copy.source}" if copy else ""
            raise self.refused(f"a statement of {len(statement)} bytes{about} is over its max_allowed_packet")
        with self._reporting(copy), self._connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def stream(self, sql: str) -> Iterator[list[Row]]:
        with self._reporting(), self._connection.cursor(SSCursor) as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(1000):
                yield list(rows)

    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        return str(next(iter(_literals(column, [value])))) if column else _literal(value)

    def lock_structure(self, held: bool) -> None:
        lock = f"'tailrace {hashlib.sha256(self.home.encode()).hexdigest()[:32]}'"
        if self.query(f"SELECT GET_LOCK({lock}, {PATIENCE})" if held else f"SELECT RELEASE_LOCK({lock})") != [(1,)]:
            raise self.unavailable("DDL of an earlier connection is still running")

    def name_for(self, db: str, table: str) -> Name:
        name = filled(self.settings.table, db, table)
        return self.address.database or db, name if len(name) <= 64 else shortened(name, 64)

    def same(self, one: Name, other: Name) -> bool:
        return one == other or (self._folds_case and self.table(one).lower() == self.table(other).lower())

    def comment_of(self, name: Name) -> str | None:
        found = self.query(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_COMMENT FROM information_schema.TABLES"
            f" WHERE TABLE_SCHEMA = {_literal(name[0])} AND TABLE_NAME = {_literal(name[1])}"
        )
        return next((comment or "" for db, table, comment in found if self.same((db, table), name)), None)

    def quote(self, name: str) -> str:
        return table_filter.quote(name)

    def type_of(self, column: Column, table: Table) -> str:
        # Without a default, older servers set a table's first TIMESTAMP themselves.
        in_key = " NOT NULL" + " DEFAULT 0" * (column.type == "timestamp")
        return mysql_types.type_of(column, table, self._dialect) + (in_key if column.name in table.key else " NULL")

    def make_home(self, home: str) -> list[Step]:
        exists = self.query(f"SELECT SCHEMA_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {_literal(home)}")
        return [] if (home,) in exists else [Step(f"CREATE DATABASE IF NOT EXISTS {self.quote(home)}")]

    def _has_primary_key(self, shape: Table) -> bool:
        keyed = (column for column in shape.columns if column.name in shape.key)
        return sum(map(mysql_types.key_bytes, keyed)) <= mysql_types.INDEX_BYTES

    def key_of(self, shape: Table) -> str:
        """A key too long for an index gets one over its start, which cannot be unique."""
        if self._has_primary_key(shape):
            return super().key_of(shape)
        most = mysql_types.INDEX_BYTES // len(shape.key)
        long = {column.name for column in shape.columns if mysql_types.key_bytes(column) > most}
        parts = (self.column(name) + f"({min(most // 4, 255)})" * (name in long) for name in shape.key)
        return f"KEY _tailrace_key ({', '.join(parts)})"

    def _marked(self, sql: str, name: Name) -> Step:
        comment = f"tailrace {os.urandom(8).hex()}"
        return Step(f"{sql} COMMENT = '{comment}'", name, comment)

    def create(self, name: Name, shape: Table) -> list[Step]:
        *steps, last = super().create(name, shape)
        return [*steps, self._marked(f"{last.sql} ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4", name)]

    def alter(self, copy: DestinationTable, change: SchemaDiff, empty: bool) -> list[Step]:
        old, new = copy.shape, change.shape
        rekeys = change.rekeys(old) or not self._has_primary_key(new) or not self._has_primary_key(old)
        clauses = [f"DROP COLUMN {self.column(column.name)}" for column in change.dropped(old)]
        for was, column in change.pairs(old):
            if (was.name, self.type_of(was, old)) != (column.name, type := self.type_of(column, new)):
                clauses.append(f"CHANGE {self.column(was.name)} {self.column(column.name)} {type}")
        clauses += [f"ADD COLUMN {self.column(each.name)} {self.type_of(each, new)}" for each in change.added()]
        if rekeys and (clauses or change.rekeys(old)):
            if old.key:
                clauses.insert(0, "DROP PRIMARY KEY" if self._has_primary_key(old) else "DROP KEY _tailrace_key")
            if new.key:
                clauses.append(f"ADD {self.key_of(new)}")
        return (
            [self._marked(f"ALTER TABLE {self.table(copy.name)} {', '.join(clauses)},", copy.name)] if clauses else []
        )

    def rename(self, old: Name, new: Name) -> list[Step]:
        return [*self.make_home(new[0]), Step(f"RENAME TABLE {self.table(old)} TO {self.table(new)}", new)]

    def fitted(self, column: Column, values: Values) -> Values:
        if column.type == "json" and not self._dialect.mariadb:
            for text in filter(_LONG_NUMBER.search, filter(None, values)):
                json.loads(text, parse_float=_require_exact, parse_int=_require_exact)
        return values

    def insert(self, copy: DestinationTable, rows: Sequence[Row]) -> None:
        columns = copy.shape.columns
        head = f"INSERT INTO {self.table(copy.name)} ({self.listed(columns)}) VALUES "
        for part in self._parts(copy, columns, rows, f"({','.join(['%s'] * len(columns))})", len(rows)):
            self._run(head + ",".join(part), copy)

    def insert_new(self, copy: DestinationTable, rows: Sequence[Row]) -> bool:
        return self._has_primary_key(copy.shape) and super().insert_new(copy, rows)

    def delete(self, copy: DestinationTable, keys: Sequence[Row]) -> None:
        columns, head = copy.key_columns, f"DELETE FROM {self.table(copy.name)} WHERE "
        if len(columns) == 1:
            for part in self._parts(copy, columns, keys, "%s", 2000):
                self._run(f"{head}{self.listed(columns)} IN ({','.join(part)})", copy)
        else:
            # Older servers use no index for a list of rows in a DELETE.
            form = " AND ".join(f"{self.column(each.name).replace('%', '%%')} = %s" for each in columns)
            for part in self._parts(copy, columns, keys, form, 200):
                self._run(head + " OR ".join(part), copy)

    def _parts(
        self, copy: DestinationTable, columns: Sequence[Column], rows: Sequence[Row], form: str, most: int
    ) -> Iterator[list[str]]:
        """Each row put into the form, as many at a time as a statement should have."""
        part: list[str] = []
        size = 0
        for text in map(form.__mod__, zip(*map(_literals, columns, self.formed(copy, columns, rows)), strict=True)):
            size += len(text)
            if part and (size > _STATEMENT_LETTERS or len(part) == most):
                yield part
                part, size = [], len(text)
            part.append(text)
        yield part

    def equals(self, copy: DestinationTable, column: Column, bound: str) -> str:
        name, kind = self.column(column.name), forms.kind_of(column)
        if column.name in copy.shape.key or kind not in ("text", "json", "bytes"):
            return f"{name} = {bound}"
        if kind == "json" and not self._dialect.mariadb:
            return f"{name} = CAST({bound} AS JSON)"
        return f"CAST({name if kind == 'bytes' else f'CONVERT({name} USING utf8mb4)'} AS BINARY) = {bound}"

    def delete_some(self, copy: DestinationTable, where: str, count: int) -> str:
        return f"DELETE FROM {self.table(copy.name)} WHERE {where} LIMIT {count}"

    def selected(self, column: Column) -> str:
        forms_of = {"integer": "{}+0", "float": "{}*1e0", "bytes": "CAST({} AS BINARY)"}
        form = forms_of.get(forms.kind_of(column), "CAST({} AS CHAR CHARACTER SET utf8mb4)")
        return form.format(self.column(column.name))

    def restored(self, column: Column, values: Values) -> Values:
        if column.type in ("datetime", "timestamp"):
            return forms.each(lambda text: forms.respelled(column, text), values)
        return values
