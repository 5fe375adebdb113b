"""The writer for PostgreSQL."""

import json
import os
import re
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any

import psycopg

from tailrace.actors.sinks.sql import variables
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.sql.writer import DdlStep, DuplicateKeyError, SqlWriter, shorten_name
from tailrace.actors.sinks.tables.settings import fill_template
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import _copy
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName
from tailrace.protocol.tables.values import (
    Row,
    RowSet,
    UnstorableValueError,
    Values,
    join_texts,
    kind_of,
    map_values,
    normalize_time,
)

_MAX_NAME_BYTES = 63
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_BITS = {"tinyint": 8, "smallint": 16, "year": 16, "mediumint": 24, "int": 32, "bigint": 64}
_TYPES = {"float": "real", "double": "double precision", "date": "date", "time": "interval", "json": "jsonb"}
_POSSIBLY_INVALID_DATE = re.compile(r"-(?:00|02-(?:29|3)|(?:04|06|09|11)-31)")
_ESCAPED_NUL = re.compile(r"(\\\\)|\\u0000")

# `_SET_ALL` depends on these settings. None of them needs a snapshot, or resolves a name.
_SET_FIRST = "SET statement_timeout = 0; SET search_path = pg_catalog; SET default_transaction_deferrable = off"
_SET_ALL = """SELECT set_config(key, value, false) FROM json_each_text($1::json)
    WHERE current_setting(key, true) IS NOT NULL"""
_SET_DURABLE = (
    "SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'"
)
_TRANSIENT_STATES = ("08", "40", "53", "55P03", "57", "25006")
"""The SQLSTATEs for no connection, a deadlock, no resources, a lock, a shutdown and a standby."""
_NOT_FOUND = ("42P01", "42883", "42704")
"""The SQLSTATEs for an unknown table, function or type."""
_IN_FUNCTION = re.compile(r"^PL/pgSQL function (.*\)) line ", re.M)
_LOGIN_FAILURE = re.compile(
    "authentication failed|does not exist|no password supplied|pg_hba|permission denied|certificate"
)


def _valid_date_or_none(text: str) -> str | None:
    try:
        date.fromisoformat(text[:10])
    except ValueError:
        return None
    return text


def _hex(value: bytes) -> str:
    return "\\x" + value.hex()


class _TimedConnection(psycopg.Connection[Any]):
    """A connection that closes itself, and raises TimeoutError, once its socket has been silent for `timeout`."""

    timeout: float | None = None

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        """Run one exchange with the server. psycopg calls this for every operation."""
        return super().wait(self._timed(gen, self.timeout) if self.timeout else gen, *args, **kwargs)

    def _timed(self, gen: Any, timeout: float) -> Generator[Any, Any, Any]:
        deadline = time.monotonic() + timeout
        try:
            wanted = next(gen)
            while True:
                if ready := (yield wanted):
                    deadline = time.monotonic() + timeout
                elif time.monotonic() > deadline:
                    self.close()
                    raise TimeoutError
                wanted = gen.send(ready)
        except StopIteration as stop:
            return stop.value


class PostgresWriter(SqlWriter):
    """A PostgreSQL server. Rows are inserted with COPY."""

    loads_packed = True

    def __init__(self, url: SqlUrl) -> None:
        super().__init__(url, "tailrace" if "{" in url.schema else shorten_name(url.schema, _MAX_NAME_BYTES))

    def _connect(self, *, write: bool) -> None:
        options: dict[str, Any] = {
            "connect_timeout": variables.LOCK_TIMEOUT,
            "client_encoding": "UTF8",
            "application_name": "tailrace",
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 4,
            **dict(self.url.libpq),
        }
        try:
            self._connection = _TimedConnection.connect(
                autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **options
            )
        except psycopg.Error as error:
            # A failure to connect has no SQLSTATE.
            why = str(error).partition("\n")[0]
            raise (self._refused if _LOGIN_FAILURE.search(why) else self._unavailable)(why) from None
        self.query(_SET_FIRST)
        self.query(_SET_ALL, [json.dumps(variables.POSTGRESQL)])
        self.query(_SET_DURABLE)

    @contextmanager
    def _cursor(self, table: DestinationTable | None = None) -> Iterator[psycopg.Cursor[Any]]:
        self._connection.timeout = self.silence_timeout if self._is_timed else None
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except (psycopg.Error, TimeoutError) as error:
            # After a timeout, the cleanup of a COPY raises an error of its own.
            if isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
                raise self._timed_out() from None
            raise self._translate_error(error, table) from None

    def _translate_error(self, error: psycopg.Error, table: DestinationTable | None) -> TailraceError:
        state = error.sqlstate or ""
        if state.startswith(_TRANSIENT_STATES) or (not state and isinstance(error, psycopg.OperationalError)):
            return self._unavailable(error.diag.message_primary or "the connection was lost")
        if state == "23505":
            return self._duplicate(table)
        if state.startswith(("22", "P0")) or not state:
            # These messages may quote the value.
            what = f"a value ({type(error).__name__})"
            for column in table.schema.columns if table else ():
                if table and f", column {self._column_name(column.name)}: " in (error.diag.context or ""):
                    return self.unstorable(table, column, UnstorableValueError(what))
            return self._refused(f"{what} of {table.source}" if table else what)
        if state in _NOT_FOUND and (function := _IN_FUNCTION.search(error.diag.context or "")):
            hint = (
                "Tailrace's sessions have only pg_catalog in their search_path. Give the function the schemas that "
                f"it needs, and run again: ALTER FUNCTION {function[1]} SET search_path = public;"
            )
            return self._refused(f"{error.diag.message_primary}, in the function {function[1]}", hint)
        return self._refused(error.diag.message_primary or state)

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        with self._cursor() as cursor:
            cursor.execute(sql.encode(), args or None)
            return cursor.fetchall() if cursor.description else []

    def _stream(self, sql: str) -> Iterator[list[Row]]:
        self.query(f"BEGIN; DECLARE every_row NO SCROLL CURSOR FOR {sql}")
        try:
            while rows := self.query("FETCH 1000 FROM every_row"):
                yield rows
        finally:
            if self._connection and not self._connection.closed:
                self.query("ROLLBACK")

    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        """Bind the value as text, whose type the server infers from its context."""
        args.append(None if value is None else _hex(value) if isinstance(value, bytes) else str(value))
        return f"${len(args)}"

    def name_for(self, db: str, table: str) -> TableName:
        schema, name = (fill_template(each, db, table) for each in (self.url.schema, self.settings.table))
        return shorten_name(schema, _MAX_NAME_BYTES), shorten_name(name, _MAX_NAME_BYTES)

    def has_table(self, name: TableName) -> bool:
        sql = "SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2"
        return bool(self.query(sql, name))

    @staticmethod
    def _quote(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def same_name(self, one: TableName, other: TableName) -> bool:
        return one == other

    def _column_name(self, name: str) -> str:
        return shorten_name(name + "_" * (name in _SYSTEM_COLUMNS), _MAX_NAME_BYTES)

    def _column(self, name: str) -> str:
        return self._quote(self._column_name(name))

    def _type_of(self, column: Column, table: Table) -> str:
        kind = kind_of(column)
        if kind == "integer":
            bits = (column.length or 64) + 1 if column.type == "bit" else _BITS[column.type]
            bits += column.unsigned and column.type not in ("bit", "year")
            return "smallint" if bits <= 16 else "integer" if bits <= 32 else "bigint" if bits <= 64 else "numeric(20)"
        if kind == "decimal":
            return f"numeric({column.length},{column.scale or 0})" if column.length else "numeric"
        if kind in ("datetime", "timestamp"):
            return f"{'timestamptz' if kind == 'timestamp' else 'timestamp'}({column.scale or 0})"
        return "uuid" if column.type == "uuid" else _TYPES.get(column.type, "bytea" if kind == "bytes" else "text")

    def _create_schema(self, name: str) -> list[DdlStep]:
        """Even with IF NOT EXISTS, the statement needs a grant that the owner of a schema may lack."""
        exists = self.query("SELECT 1 FROM pg_namespace WHERE nspname = $1", [name])
        return [] if exists else [DdlStep(f"CREATE SCHEMA {self._quote(name)}")]

    def _key_clause(self, schema: Table) -> str:
        """Name the index at random, because it shares a namespace with the source's tables."""
        return f"CONSTRAINT _tailrace_key_{os.urandom(6).hex()} {super()._key_clause(schema)}"

    def alter_table(self, table: DestinationTable, diff: SchemaDiff) -> None:
        old, new, is_empty, clauses = table.schema, diff.schema, not self.has_rows(table), []
        if diff.changes_key(old) and old.key:
            sql = "SELECT conname FROM pg_constraint WHERE conrelid = $1::regclass AND contype = 'p'"
            keys = self.query(sql, [self.format_name(table.name)])
            clauses += [f"DROP CONSTRAINT {self._quote(name)}" for (name,) in keys]
            clauses += [f"ALTER {self._column(name)} DROP NOT NULL" for name in old.key]
        clauses += self._column_clauses(old, diff)
        for was, column in diff.pairs(old):
            if (type := self._type_of(column, new)) != self._type_of(was, old):
                # An empty table may get a type to which the old one has no cast.
                name = self._column(column.name)
                clauses.append(f"ALTER {name} TYPE {type} USING {'NULL' if is_empty else name}::{type}")
        if diff.changes_key(old) and new.key:
            clauses.append(f"ADD {self._key_clause(new)}")
        self._alter(table.name, *clauses)

    def rename_table(self, old: TableName, new: TableName) -> None:
        scratch = "_tailrace_scratch"
        self._alter(old, f"RENAME TO {scratch}")
        if old[0] != new[0]:
            self._run_ddl(*self._create_schema(new[0]))
            self._alter((old[0], scratch), f"SET SCHEMA {self._quote(new[0])}")
        self._alter((new[0], scratch), f"RENAME TO {self._quote(new[1])}")

    def convert_values(self, table: DestinationTable, column: Column, values: Values) -> Values:
        kind = kind_of(column)
        if kind in ("date", "datetime", "timestamp"):
            if "0000-" in (text := join_texts(values)) or _POSSIBLY_INVALID_DATE.search(text):
                days = map_values(_valid_date_or_none, values)
                if days.count(None) > values.count(None) and self.url.zero_dates == "halt":
                    raise UnstorableValueError("a zero or impossible date", "zero-dates=null to store NULL instead")
                return days
        elif kind in ("text", "json") and ("\0" if kind == "text" else "\\u0000") in join_texts(values):
            if kind == "text" and self.url.nul == "drop" and column.name in table.schema.key:
                what = "a NUL character in a key, which without it may equal another row's key,"
                raise UnstorableValueError(what, "nul=replace, in place of nul=drop", as_text_helps=False)
            replacement = "\ufffd" if self.url.nul == "replace" else ""
            if kind == "text":
                clean = map_values(lambda text: text.replace("\0", replacement), values)
            else:
                clean = map_values(lambda text: _ESCAPED_NUL.sub(lambda found: found[1] or replacement, text), values)
            if self.url.nul == "halt" and clean != list(values):
                setting = "nul=replace to store U+FFFD for it, or nul=drop"
                raise UnstorableValueError("a NUL character", setting, as_text_helps=kind == "json")
            return clean
        return values

    def _copy_in(self, table: DestinationTable, parts: Sequence[bytes]) -> None:
        sql = f"COPY {self.format_name(table.name)} ({self._column_list(table.schema.columns)}) FROM STDIN"
        with self._cursor(table) as cursor, cursor.copy(sql.encode()) as copying:
            for part in parts:
                copying.write(part)

    def append(self, table: DestinationTable, rows: RowSet) -> None:
        self.begin()
        self._copy_in(table, [copy_lines(rows)])

    def _insert_new(self, table: DestinationTable, rows: RowSet) -> bool:
        return self.load_packed(table, [copy_lines(rows)])

    def encode_packed(self, table: DestinationTable, images: bytes) -> bytes | None:
        schema = table.schema
        return _copy.lines(images, [(kind_of(each), each.scale, each.name in schema.key) for each in schema.columns])

    def load_packed(self, table: DestinationTable, parts: Sequence[bytes]) -> bool:
        self.begin()
        self.query("SAVEPOINT fresh")
        try:
            self._copy_in(table, parts)
        except DuplicateKeyError:
            self.query("ROLLBACK TO fresh; RELEASE fresh")
            return False
        self.query("RELEASE fresh")
        return True

    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        self.begin()
        columns = table.key_columns
        arrays = [json.dumps(values, default=_hex, ensure_ascii=False) for values in keys.values]
        lists = ", ".join(f"json_array_elements_text(${at + 1}::json)" for at in range(len(columns)))
        where = " AND ".join(
            f"t.{self._column(each.name)} = k.{self._column(each.name)}::{self._type_of(each, table.schema)}"
            for each in columns
        )
        using = f"ROWS FROM ({lists}) k ({self._column_list(columns)})"
        self.query(f"DELETE FROM {self.format_name(table.name)} t USING {using} WHERE {where}", arrays)

    def _limit(self, table: DestinationTable, where: str) -> str:
        return f"ctid = ANY (ARRAY(SELECT ctid FROM {self.format_name(table.name)} WHERE {where}))"

    def _select_expression(self, column: Column) -> str:
        cast = {"float": "::float8", "integer": "", "bytes": ""}.get(kind_of(column), "::text")
        return self._column(column.name) + cast

    def _decode_values(self, column: Column, values: Values) -> Values:
        kind = kind_of(column)
        if kind in ("datetime", "timestamp", "time"):
            return map_values(lambda text: normalize_time(column, text), values)
        return map_values(int, values) if kind == "integer" else values


def copy_lines(rows: RowSet) -> bytes:
    """Return the rows in COPY's text format."""
    line = "\t".join(["%s"] * len(rows.columns)) + "\n"
    return "".join(map(line.__mod__, zip(*map(_fields, rows.columns, rows.values), strict=True))).encode()


def _fields(column: Column, values: Values) -> Values:
    """Return values that `str` turns into the fields of COPY's text format."""
    kind = kind_of(column)
    if kind == "bytes":
        return ["\\N" if value is None else "\\\\x" + value.hex() for value in values]
    if kind in ("text", "json") and any(map(join_texts(values, "").__contains__, "\\\t\n\r")):
        # No value has a NUL any more, so all can be escaped as one text.
        text = "\0".join([value or "" for value in values])
        text = text.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")
        return ["\\N" if value is None else field for value, field in zip(values, text.split("\0"), strict=True)]
    return ["\\N" if value is None else value for value in values] if None in values else values
