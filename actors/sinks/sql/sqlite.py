"""A replica in a SQLite file."""

import os
import sqlite3
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.sql import values as forms
from tailrace.actors.sinks.sql.dialect import SqlDialect, Step
from tailrace.actors.sinks.sql.payload import Row
from tailrace.actors.sinks.sql.schema_diff import DestinationTable, Name, SchemaDiff
from tailrace.actors.sinks.sql.url import filled
from tailrace.actors.sinks.sql.values import UnstorableValueError, Values
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table

_TYPES = {"integer": "INTEGER", "float": "REAL", "bytes": "BLOB"}
_SCRATCH = ("", "_tailrace_scratch")
_BUSY_SECONDS = 2
_SINGLE = struct.Struct("f")
_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "cache_size=-16384",
    "journal_size_limit=67108864",
    "foreign_keys=OFF",  # a build of SQLite may have it on, and then rebuilding a table deletes rows of others
)


def _is_huge(column: Column) -> bool:
    """An INTEGER column would round a number past 2**63 to a float. One with no type keeps its digits as text."""
    return (column.type == "bigint" and column.unsigned) or (column.type == "bit" and column.length == 64)


def _shortest(number: float) -> float:
    """The digits that events give a FLOAT."""
    try:
        bits = _SINGLE.pack(number)
        if _SINGLE.unpack(bits)[0] == number:
            for digits in range(1 if abs(number) < 1.2e-38 else 6, 10):
                if abs(short := float(f"{number:.{digits}g}")) < 3.4028235677e38 and _SINGLE.pack(short) == bits:
                    return short
    except OverflowError:
        pass
    return number


class Sqlite(SqlDialect):
    home = ""
    _connection: sqlite3.Connection | None = None

    def check(self, config: PipelineConfig) -> None:
        path = Path(self.address.database)
        if path.exists():
            super().check(config)
        elif not os.access(path.absolute().parent, os.W_OK):
            raise TailraceError(f"the folder of {path} does not exist, or cannot be written. Give --to another path.")

    def exists(self) -> bool:
        return os.path.exists(self.address.database)

    def connect(self, *, write: bool) -> None:
        if not write and not os.path.exists(self.address.database):
            raise TailraceError(f"{self.address} names no file. Give the URL as `tailrace run` has it after --to.")
        uri = f"{Path(self.address.database).absolute().as_uri()}?mode={'rwc' if write else 'rw'}"
        with self._reporting():
            self._connection = sqlite3.connect(uri, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)
        self.query("SELECT 1 FROM sqlite_master LIMIT 1")
        self._is_utf16 = self.query("PRAGMA encoding") != [("UTF-8",)]
        if write:
            for pragma in _PRAGMAS:
                self.query(f"PRAGMA {pragma}")
            self._file = os.stat(self.address.database)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorname", "")
            if code in ("SQLITE_CONSTRAINT_PRIMARYKEY", "SQLITE_CONSTRAINT_UNIQUE"):
                raise self.duplicate() from None
            if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL")):
                raise self.unavailable(str(error)) from None
            raise self.refused(str(error) if code else "a value that it cannot take or read") from None

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        assert self._connection
        with self._reporting():
            return self._connection.execute(sql, args).fetchall()

    def stream(self, sql: str) -> Iterator[list[Row]]:
        assert self._connection
        with self._reporting():
            cursor = self._connection.execute(sql)
            while rows := cursor.fetchmany(1000):
                yield rows

    def bind(self, args: list[Any], value: Any, column: Column | None = None) -> str:
        args.append(value)
        return "?"

    def begin(self) -> None:
        # SQLite would go on writing to a file that has no name.
        path = self.address.database
        if not os.path.exists(path) or not os.path.samestat(os.stat(path), self._file):
            raise self.unavailable("its file was deleted or replaced")
        self.query("BEGIN IMMEDIATE")

    def name_for(self, db: str, table: str) -> Name:
        name = filled(self.settings.table, db, table)
        if name.encode().lower().startswith(b"sqlite_"):
            raise TailraceError(
                f"{db}.{table} would be {self.quote(name)} in {self.address}, but SQLite keeps names that start with "
                "sqlite_ for itself.\n"
                f"Add table=t_{{table}} to the replica's URL, which names it t_{table}, and run again."
            )
        return "", name

    def same(self, one: Name, other: Name) -> bool:
        return one[1].encode().lower() == other[1].encode().lower()

    def comment_of(self, name: Name) -> str | None:
        return "" if self.query("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE", name[1:]) else None

    def columns_of(self, name: Name) -> list[str]:
        return [column for (column,) in self.query("SELECT name FROM pragma_table_info(?)", name[1:])]

    def quote(self, name: str) -> str:
        """In double quotes, the name of a missing column would be taken for a string."""
        return "`" + name.replace("`", "``") + "`"

    def type_of(self, column: Column, table: Table) -> str:
        return "" if _is_huge(column) else _TYPES.get(forms.kind_of(column), "TEXT")

    def alter(self, copy: DestinationTable, change: SchemaDiff, empty: bool) -> list[Step]:
        old, new, table = copy.shape, change.shape, self.table(copy.name)
        pairs = change.pairs(old)
        if not pairs or change.rekeys(old) or any(self.type_of(a, old) != self.type_of(b, new) for a, b in pairs):
            steps = self.create(_SCRATCH, new)
            if not empty:
                # With no column left of the old ones, each row stays as one of NULLs.
                were = self.listed([was for was, _ in pairs]) or "NULL"
                are = self.listed([column for _, column in pairs] or new.columns[:1])
                steps.append(Step(f"INSERT INTO {self.table(_SCRATCH)} ({are}) SELECT {were} FROM {table}"))
            # The legacy way leaves alone the views that name the table, which is missing for a moment.
            return [
                *steps,
                *self.drop(copy.name),
                Step("PRAGMA legacy_alter_table=ON"),
                Step(f"ALTER TABLE {self.table(_SCRATCH)} RENAME TO {table}"),
                Step("PRAGMA legacy_alter_table=OFF"),
            ]
        renamed = list(enumerate((a.name, b.name) for a, b in pairs if a.name != b.name))
        clauses = [
            *(f"DROP COLUMN {self.column(column.name)}" for column in change.dropped(old)),
            *(f"RENAME COLUMN {self.column(was)} TO _tailrace_{at}" for at, (was, _) in renamed),
            *(f"RENAME COLUMN _tailrace_{at} TO {self.column(name)}" for at, (_, name) in renamed),
            *(f"ADD COLUMN {self.column(column.name)} {self.type_of(column, new)}" for column in change.added()),
        ]
        return [Step(f"ALTER TABLE {table} {clause}") for clause in clauses]

    def spells_as_events(self, column: Column) -> bool:
        return forms.kind_of(column) != "float"

    def rename(self, old: Name, new: Name) -> list[Step]:
        """By way of a third name, since the two may differ only in case."""
        moves = ((old, _SCRATCH), (_SCRATCH, new))
        return [Step(f"ALTER TABLE {self.table(one)} RENAME TO {self.table(other)}") for one, other in moves]

    def truncate(self, name: Name) -> list[Step]:
        return [Step(f"DELETE FROM {self.table(name)}")]

    def formed(self, copy: DestinationTable, columns: Sequence[Column], rows: Sequence[Row]) -> list[Values]:
        formed = super().formed(copy, columns, rows)
        for column, values in zip(columns, formed, strict=True) if self._is_utf16 else ():
            if any(isinstance(value, str) and ("\ufffe" in value or "\uffff" in value) for value in values):
                raise TailraceError(
                    f"{self.address} is encoded in UTF-16, where SQLite cannot hold the U+FFFE or U+FFFF in the column "
                    f"{copy.source}.{column.name}.\n"
                    "Move the file away and run again. That run says how to fill a new file, which will be in UTF-8."
                )
        return formed

    def fitted(self, column: Column, values: Values) -> Values:
        if column.type == "float":
            return forms.each(_shortest, values)
        if column.type == "json":
            return forms.each(str, values)
        if forms.kind_of(column) == "integer" and max(filter(None, values), default=0) >> 63 > 0:
            if not _is_huge(column):
                raise UnstorableValueError("a number beyond 64 bits")
            return forms.each(lambda number: str(number) if number >> 63 > 0 else number, values)
        return values

    def insert(self, copy: DestinationTable, rows: Sequence[Row]) -> None:
        columns = copy.shape.columns
        sql = f"INSERT INTO {self.table(copy.name)} ({self.listed(columns)}) VALUES ({','.join('?' * len(columns))})"
        self._for_each(sql, self.formed(copy, columns, rows))

    def delete(self, copy: DestinationTable, keys: Sequence[Row]) -> None:
        where = " AND ".join(f"{self.column(name)} = ?" for name in copy.shape.key)
        self._for_each(f"DELETE FROM {self.table(copy.name)} WHERE {where}", self.formed(copy, copy.key_columns, keys))

    def _for_each(self, sql: str, columns: Sequence[Values]) -> None:
        assert self._connection
        with self._reporting():
            self._connection.executemany(sql, zip(*columns, strict=True))

    def delete_some(self, copy: DestinationTable, where: str, count: int) -> str:
        taken = {column.name.lower() for column in copy.shape.columns}
        if not (row := next((name for name in ("_rowid_", "rowid", "oid") if name not in taken), None)):
            raise self.refused(f"{copy.source} has no key, and its columns hide every name of SQLite's row id")
        table = self.table(copy.name)
        return f"DELETE FROM {table} WHERE {row} IN (SELECT {row} FROM {table} WHERE {where} LIMIT {count})"
