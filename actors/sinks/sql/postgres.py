"""A replica in PostgreSQL."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any

import psycopg

from tailrace.actors.sinks.sql import values as forms
from tailrace.actors.sinks.sql import variables
from tailrace.actors.sinks.sql.dialect import PATIENCE, DuplicateError, SqlDialect, Step, shortened
from tailrace.actors.sinks.sql.payload import Row
from tailrace.actors.sinks.sql.schema_diff import DestinationTable, Name, SchemaDiff
from tailrace.actors.sinks.sql.url import SqlUrl, filled
from tailrace.actors.sinks.sql.values import UnstorableValueError, Values
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import _copy
from tailrace.protocol.schema.table import Column, Table

_NAME_BYTES = 63
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_BITS = {"tinyint": 8, "smallint": 16, "year": 16, "mediumint": 24, "int": 32, "bigint": 64}
_TYPES = {"float": "real", "double": "double precision", "date": "date", "time": "interval", "json": "jsonb"}
_DOUBTFUL_DAY = re.compile(r"-(?:00|02-(?:29|3)|(?:04|06|09|11)-31)")
_ESCAPED_NUL = re.compile(r"(\\\\)|\\u0000")

# What the next statement depends on. None of these needs a snapshot, or resolves a name.
_FIRST = "SET statement_timeout = 0; SET search_path = pg_catalog; SET default_transaction_deferrable = off"
_SET_ALL = """SELECT set_config(key, value, false) FROM json_each_text($1::json)
    WHERE current_setting(key, true) IS NOT NULL"""
_DURABLE = "SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'"
_PASSING = ("08", "40", "53", "55P03", "57", "25006")
"""SQLSTATEs: no connection, a deadlock, no resources, a lock, a shutdown, a standby."""
_NOT_FOUND = ("42P01", "42883", "42704")
"""SQLSTATEs: no such table, function or type."""
_IN_FUNCTION = re.compile(r"^PL/pgSQL function (.*\)) line ", re.M)
_LOGIN = re.compile("authentication failed|does not exist|no password supplied|pg_hba|permission denied|certificate")


def _day_or_none(text: str) -> str | None:
    try:
        date.fromisoformat(text[:10])
    except ValueError:
        return None
    return text


def _hex(value: bytes) -> str:
    return "\\x" + value.hex()


class Postgres(SqlDialect):
    loads = True
    _connection: psycopg.Connection[Any] | None = None

    def __init__(self, address: SqlUrl) -> None:
        super().__init__(address)
        schema = self.settings.schema
        self.home = "tailrace" if "{" in schema else shortened(schema, _NAME_BYTES)

    def connect(self, *, write: bool) -> None:
        options: dict[str, Any] = {
            "connect_timeout": PATIENCE,
            "client_encoding": "UTF8",
            "application_name": "tailrace",
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 4,
            **dict(self.address.libpq),
        }
        try:
            self._connection = psycopg.connect(
                autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **options
            )
        except psycopg.Error as error:
            # A failure to connect has no SQLSTATE.
            why = str(error).partition("\n")[0]
            raise (self.refused if _LOGIN.search(why) else self.unavailable)(why) from None
        self.query(_FIRST)
        self.query(_SET_ALL, [json.dumps(variables.POSTGRESQL)])
        self.query(_DURABLE)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _cursor(self, copy: DestinationTable | None = None) -> Iterator[psycopg.Cursor[Any]]:
        assert self._connection
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except psycopg.Error as error:
            raise self._failure(error, copy) from None

    def _failure(self, error: psycopg.Error, copy: DestinationTable | None) -> TailraceError:
        state = error.sqlstate or ""
        if state.startswith(_PASSING) or (not state and isinstance(error, psycopg.OperationalError)):
            return self.unavailable(error.diag.message_primary or "the connection was lost")
        if state == "23505":
            return self.duplicate()
        if state.startswith(("22", "P0")) or not state:
            # These messages may quote the value.
            what = f"a value ({type(error).__name__})"
            for column in copy.shape.columns if copy else ():
                if copy and f", column {self._bare(column.name)}: " in (error.diag.context or ""):
                    return self.unfit(copy, column.name, UnstorableValueError(what))
            return self.refused(f"{what} of {copy.source}" if copy else what)
        if state in _NOT_FOUND and (function := _IN_FUNCTION.search(error.diag.context or "")):
            return TailraceError(
                f"{self.address} refused: {error.diag.message_primary}, in the function {function[1]}.\n"
                "Tailrace's sessions have only pg_catalog in their search_path. Give the function the schemas that "
                f"it needs, and run again: ALTER FUNCTION {function[1]} SET search_path = public;"
            )
        return self.refused(error.diag.message_primary or state)

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        with self._cursor() as cursor:
            cursor.execute(sql.encode(), args or None)
            return cursor.fetchall() if cursor.description else []

    def stream(self, sql: str) -> Iterator[list[Row]]:
        self.query(f"BEGIN; DECLARE every_row NO SCROLL CURSOR FOR {sql}")
        try:
            while rows := self.query("FETCH 1000 FROM every_row"):
                yield rows
        finally:
            if self._connection and not self._connection.closed:
                self.query("ROLLBACK")

    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        """As text, which the server reads as the type of whatever it stands beside."""
        args.append(None if value is None else _hex(value) if isinstance(value, bytes) else str(value))
        return f"${len(args)}"

    def name_for(self, db: str, table: str) -> Name:
        schema, name = (filled(each, db, table) for each in (self.settings.schema, self.settings.table))
        return shortened(schema, _NAME_BYTES), shortened(name, _NAME_BYTES)

    def comment_of(self, name: Name) -> str | None:
        sql = "SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2"
        return "" if self.query(sql, name) else None

    def _bare(self, name: str) -> str:
        return shortened(name + "_" * (name in _SYSTEM_COLUMNS), _NAME_BYTES)

    def column(self, name: str) -> str:
        return self.quote(self._bare(name))

    def type_of(self, column: Column, table: Table) -> str:
        kind = forms.kind_of(column)
        if kind == "integer":
            bits = (column.length or 64) + 1 if column.type == "bit" else _BITS[column.type]
            bits += column.unsigned and column.type not in ("bit", "year")
            return "smallint" if bits <= 16 else "integer" if bits <= 32 else "bigint" if bits <= 64 else "numeric(20)"
        if kind == "decimal":
            return f"numeric({column.length},{column.scale or 0})" if column.length else "numeric"
        if kind in ("datetime", "timestamp"):
            return f"{'timestamptz' if kind == 'timestamp' else 'timestamp'}({column.scale or 0})"
        return "uuid" if column.type == "uuid" else _TYPES.get(column.type, "bytea" if kind == "bytes" else "text")

    def make_home(self, home: str) -> list[Step]:
        """Even with IF NOT EXISTS, the statement needs a grant that the owner of a schema may lack."""
        exists = self.query("SELECT 1 FROM pg_namespace WHERE nspname = $1", [home])
        return [] if exists else [Step(f"CREATE SCHEMA {self.quote(home)}")]

    def key_of(self, shape: Table) -> str:
        """Its index takes a name among the tables, which must not be one that the source may use."""
        return f"CONSTRAINT _tailrace_key_{os.urandom(6).hex()} {super().key_of(shape)}"

    def alter(self, copy: DestinationTable, change: SchemaDiff, empty: bool) -> list[Step]:
        old, new, table = copy.shape, change.shape, self.table(copy.name)
        pairs, clauses = change.pairs(old), []
        if change.rekeys(old) and old.key:
            keys = self.query(
                "SELECT conname FROM pg_constraint WHERE conrelid = $1::regclass AND contype = 'p'", [table]
            )
            clauses += [f"DROP CONSTRAINT {self.quote(name)}" for (name,) in keys]
            clauses += [f"ALTER {self.column(name)} DROP NOT NULL" for name in old.key]
        renamed = list(enumerate((a.name, b.name) for a, b in pairs if a.name != b.name))
        clauses += [f"DROP {self.column(column.name)}" for column in change.dropped(old)]
        clauses += [f"RENAME {self.column(was)} TO _tailrace_{at}" for at, (was, _) in renamed]
        clauses += [f"RENAME _tailrace_{at} TO {self.column(name)}" for at, (_, name) in renamed]
        for was, column in pairs:
            if (type := self.type_of(column, new)) != self.type_of(was, old):
                name = self.column(column.name)
                clauses.append(f"ALTER {name} TYPE {type} USING {'NULL' if empty else name}::{type}")
        clauses += [f"ADD {self.column(column.name)} {self.type_of(column, new)}" for column in change.added()]
        if change.rekeys(old) and new.key:
            clauses.append(f"ADD {self.key_of(new)}")
        return [Step(f"ALTER TABLE {table} {clause}") for clause in clauses]

    def rename(self, old: Name, new: Name) -> list[Step]:
        scratch = "_tailrace_scratch"
        steps = [Step(f"ALTER TABLE {self.table(old)} RENAME TO {scratch}")]
        if old[0] != new[0]:
            move = Step(f"ALTER TABLE {self.table((old[0], scratch))} SET SCHEMA {self.quote(new[0])}")
            steps += [*self.make_home(new[0]), move]
        return [*steps, Step(f"ALTER TABLE {self.table((new[0], scratch))} RENAME TO {self.quote(new[1])}")]

    def formed(self, copy: DestinationTable, columns: Sequence[Column], rows: Sequence[Row]) -> list[Values]:
        for at, column in enumerate(columns if self.settings.nul == "drop" else ()):
            if column.name in copy.shape.key and any(isinstance(row[at], str) and "\0" in row[at] for row in rows):
                what = "a NUL character in a key, which without it may be another row's"
                raise self.unfit(
                    copy, column.name, UnstorableValueError(what, "nul=replace, in place of nul=drop", False)
                )
        return super().formed(copy, columns, rows)

    def fitted(self, column: Column, values: Values) -> Values:
        kind = forms.kind_of(column)
        if kind in ("date", "datetime", "timestamp"):
            if "0000-" in (text := forms.joined(values)) or _DOUBTFUL_DAY.search(text):
                days = forms.each(_day_or_none, values)
                if days.count(None) > values.count(None) and self.settings.zero_dates == "halt":
                    raise UnstorableValueError("a zero or impossible date", "zero-dates=null to store NULL instead")
                return days
        elif kind in ("text", "json") and ("\0" if kind == "text" else "\\u0000") in forms.joined(values):
            instead = "\ufffd" if self.settings.nul == "replace" else ""
            if kind == "text":
                clean = forms.each(lambda text: text.replace("\0", instead), values)
            else:
                clean = forms.each(lambda text: _ESCAPED_NUL.sub(lambda found: found[1] or instead, text), values)
            if self.settings.nul == "halt" and clean != list(values):
                raise UnstorableValueError(
                    "a NUL character", "nul=replace to store U+FFFD for it, or nul=drop", kind == "json"
                )
            return clean
        return values

    def _lines(self, copy: DestinationTable, rows: Sequence[Row]) -> bytes:
        columns = copy.shape.columns
        fields = map(_fields, columns, self.formed(copy, columns, rows))
        line = "\t".join(["%s"] * len(columns)) + "\n"
        return "".join(map(line.__mod__, zip(*fields, strict=True))).encode()

    def _send(self, copy: DestinationTable, parts: Sequence[bytes]) -> None:
        sql = f"COPY {self.table(copy.name)} ({self.listed(copy.shape.columns)}) FROM STDIN"
        with self._cursor(copy) as cursor, cursor.copy(sql.encode()) as copying:
            for part in parts:
                copying.write(part)

    def insert(self, copy: DestinationTable, rows: Sequence[Row]) -> None:
        self._send(copy, [self._lines(copy, rows)])

    def insert_new(self, copy: DestinationTable, rows: Sequence[Row]) -> bool:
        return self.load(copy, [self._lines(copy, rows)])

    def loadable(self, copy: DestinationTable, images: bytes) -> bytes | None:
        shape = copy.shape
        return _copy.lines(
            images, [(forms.kind_of(each), each.scale, each.name in shape.key) for each in shape.columns]
        )

    def load(self, copy: DestinationTable, parts: Sequence[bytes]) -> bool:
        self.query("SAVEPOINT fresh")
        try:
            self._send(copy, parts)
        except DuplicateError:
            self.query("ROLLBACK TO fresh; RELEASE fresh")
            return False
        self.query("RELEASE fresh")
        return True

    def delete(self, copy: DestinationTable, keys: Sequence[Row]) -> None:
        columns = copy.key_columns
        arrays = [json.dumps(values, default=_hex, ensure_ascii=False) for values in self.formed(copy, columns, keys)]
        lists = ", ".join(f"json_array_elements_text(${at + 1}::json)" for at in range(len(columns)))
        where = " AND ".join(
            f"t.{self.column(each.name)} = k.{self.column(each.name)}::{self.type_of(each, copy.shape)}"
            for each in columns
        )
        using = f"ROWS FROM ({lists}) k ({self.listed(columns)})"
        self.query(f"DELETE FROM {self.table(copy.name)} t USING {using} WHERE {where}", arrays)

    def delete_some(self, copy: DestinationTable, where: str, count: int) -> str:
        table = self.table(copy.name)
        return f"DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT ctid FROM {table} WHERE {where} LIMIT {count}))"

    def selected(self, column: Column) -> str:
        cast = {"float": "::float8", "integer": "", "bytes": ""}.get(forms.kind_of(column), "::text")
        return self.column(column.name) + cast

    def restored(self, column: Column, values: Values) -> Values:
        kind = forms.kind_of(column)
        if kind in ("datetime", "timestamp", "time"):
            return forms.each(lambda text: forms.respelled(column, text), values)
        return forms.each(int, values) if kind == "integer" else values


def _fields(column: Column, values: Values) -> Values:
    """In COPY's text format, but for `str`."""
    kind = forms.kind_of(column)
    if kind == "bytes":
        return ["\\N" if value is None else "\\\\x" + value.hex() for value in values]
    if kind in ("text", "json") and any(map(forms.joined(values, "").__contains__, "\\\t\n\r")):
        # No value has a NUL any more, so all can be escaped as one text.
        text = "\0".join([value or "" for value in values])
        text = text.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")
        return ["\\N" if value is None else field for value, field in zip(values, text.split("\0"), strict=True)]
    return ["\\N" if value is None else value for value in values] if None in values else values
