"""The writer for a SQLite file."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.sql.writer import DdlStep, SqlWriter
from tailrace.actors.sinks.tables.settings import fill_template
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName
from tailrace.protocol.tables.values import (
    Row,
    RowSet,
    UnstorableValueError,
    Values,
    kind_of,
    map_values,
    shortest_float,
)

_TYPES = {"integer": "INTEGER", "float": "REAL", "bytes": "BLOB"}
_SCRATCH = ("", "_tailrace_scratch")
_BUSY_TIMEOUT = 2
_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "cache_size=-16384",
    "journal_size_limit=67108864",
    "foreign_keys=OFF",  # Some builds have it on, and then rebuilding a table deletes rows of other tables.
)


def _exceeds_int64(column: Column) -> bool:
    """An INTEGER column would round a number past 2**63 to a float, but an untyped one keeps its digits as text."""
    return (column.type == "bigint" and column.unsigned) or (column.type == "bit" and column.length == 64)


class SqliteWriter(SqlWriter):
    """A SQLite database in WAL mode. A transaction locks the whole file, so no row lock is needed."""

    row_lock = ""

    def check(self, config: PipelineConfig) -> None:
        path = Path(self.url.database)
        if not path.exists() and not os.access(path.absolute().parent, os.W_OK):
            message = f"the folder of {path} does not exist, or cannot be written."
            raise TailraceError(message, code="destination.unwritable", hint="Give --to another path.")

    def _connect(self, *, write: bool) -> None:
        path = Path(self.url.database)
        # For a reader, a file that does not exist yet is an empty database.
        uri = f"{path.absolute().as_uri()}?mode={'rwc' if write else 'rw'}" if write or path.exists() else ":memory:"
        with self._translate_errors():
            self._connection = sqlite3.connect(uri, timeout=_BUSY_TIMEOUT, isolation_level=None, uri=True)
        self.query("SELECT 1 FROM sqlite_master LIMIT 1")
        self._is_utf16 = self.query("PRAGMA encoding") != [("UTF-8",)]
        if write:
            for pragma in _PRAGMAS:
                self.query(f"PRAGMA {pragma}")
            self._file = os.stat(self.url.database)

    @contextmanager
    def _translate_errors(self, table: DestinationTable | None = None) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorname", "")
            if code in ("SQLITE_CONSTRAINT_PRIMARYKEY", "SQLITE_CONSTRAINT_UNIQUE"):
                raise self._duplicate(table) from None
            if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL")):
                raise self._unavailable(str(error)) from None
            raise self._refused(str(error) if code else "a value that it cannot take or read") from None

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        with self._translate_errors():
            return list(self._connection.execute(sql, args))

    def _stream(self, sql: str) -> Iterator[list[Row]]:
        with self._translate_errors():
            cursor = self._connection.execute(sql)
            while rows := cursor.fetchmany(1000):
                yield rows

    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        args.append(value)
        return "?"

    def begin(self) -> None:
        if not self._in_transaction:
            # SQLite would go on writing to a file that has no name.
            path = self.url.database
            if not os.path.exists(path) or not os.path.samestat(os.stat(path), self._file):
                raise self._unavailable("its file was deleted or replaced")
            self.query("BEGIN IMMEDIATE")
            self._in_transaction = True

    def name_for(self, db: str, table: str) -> TableName:
        name = fill_template(self.settings.table, db, table)
        if name.encode().lower().startswith(b"sqlite_"):
            raise TailraceError(
                f"{db}.{table} would be {self._quote(name)} in {self.name}, but SQLite reserves the prefix sqlite_.",
                code="table.reserved_name",
                hint=f"Add table=t_{{table}} to the destination's URL, which names it t_{table}, and run again.",
            )
        return "", name

    def same_name(self, one: TableName, other: TableName) -> bool:
        return one[1].encode().lower() == other[1].encode().lower()

    def has_table(self, name: TableName) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE", name[1:]))

    def _columns_of(self, name: TableName) -> list[Row]:
        return self.query("SELECT name FROM pragma_table_info(?)", name[1:])

    def _type_of(self, column: Column, table: Table) -> str:
        return "" if _exceeds_int64(column) else _TYPES.get(kind_of(column), "TEXT")

    def alter_table(self, table: DestinationTable, diff: SchemaDiff) -> None:
        old, new, pairs = table.schema, diff.schema, diff.pairs(table.schema)
        if not pairs or diff.changes_key(old) or any(self._type_of(a, old) != self._type_of(b, new) for a, b in pairs):
            self._rebuild(table, new, pairs)
        else:
            self._alter(table.name, *self._column_clauses(old, diff))

    def _rebuild(self, table: DestinationTable, schema: Table, pairs: list[tuple[Column, Column]]) -> None:
        quoted = self.format_name(table.name)
        self.create_table(DestinationTable(_SCRATCH, schema))
        if self.has_rows(table):
            # If no old column is left, each row stays as a row of NULLs.
            old_list = self._column_list([was for was, _ in pairs]) or "NULL"
            new_list = self._column_list([column for _, column in pairs] or schema.columns[:1])
            self.query(f"INSERT INTO {self.format_name(_SCRATCH)} ({new_list}) SELECT {old_list} FROM {quoted}")
        self.drop_table(table.name)
        # The legacy mode ignores views on the table, which is missing for a moment.
        self.query("PRAGMA legacy_alter_table=ON")
        self._alter(_SCRATCH, f"RENAME TO {quoted}")
        self.query("PRAGMA legacy_alter_table=OFF")

    def casts_to_text(self, column: Column) -> bool:
        return kind_of(column) != "float"

    def rename_table(self, old: TableName, new: TableName) -> None:
        """Go through a third name, because the two may differ only in case."""
        self._alter(old, f"RENAME TO {self.format_name(_SCRATCH)}")
        self._alter(_SCRATCH, f"RENAME TO {self.format_name(new)}")

    def truncate_table(self, name: TableName) -> None:
        self._run_ddl(DdlStep(f"DELETE FROM {self.format_name(name)}"))

    def convert_values(self, table: DestinationTable, column: Column, values: Values) -> Values:
        if self._is_utf16 and any(isinstance(each, str) and ("\ufffe" in each or "\uffff" in each) for each in values):
            raise TailraceError(
                f"{self.name} is in UTF-16, which cannot store the U+FFFE or U+FFFF in {table.source}.{column.name}.",
                code="table.unstorable_in_utf16",
                hint="Move the file away and run again. That run says how to fill a new file, which will be in UTF-8.",
            )
        if column.type == "float":
            return map_values(shortest_float, values)
        if column.type == "json":
            return map_values(str, values)
        if kind_of(column) == "integer" and max(filter(None, values), default=0) >> 63 > 0:
            if not _exceeds_int64(column):
                raise UnstorableValueError("a number beyond 64 bits")
            return map_values(lambda number: str(number) if number >> 63 > 0 else number, values)
        return values

    def append(self, table: DestinationTable, rows: RowSet) -> None:
        columns, placeholders = self._column_list(rows.columns), ",".join("?" * len(rows.columns))
        self._for_each(table, f"INSERT INTO {self.format_name(table.name)} ({columns}) VALUES ({placeholders})", rows)

    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        where = " AND ".join(f"{self._column(name)} = ?" for name in table.schema.key)
        self._for_each(table, f"DELETE FROM {self.format_name(table.name)} WHERE {where}", keys)

    def _for_each(self, table: DestinationTable, sql: str, rows: RowSet) -> None:
        self.begin()
        with self._translate_errors(table):
            self._connection.executemany(sql, rows)

    def _limit(self, table: DestinationTable, where: str) -> str:
        taken = {column.name.lower() for column in table.schema.columns}
        if not (row := next((name for name in ("_rowid_", "rowid", "oid") if name not in taken), None)):
            raise self._refused(f"{table.source} has no key, and its columns hide every name of SQLite's row id")
        return f"{row} IN (SELECT {row} FROM {self.format_name(table.name)} WHERE {where})"
