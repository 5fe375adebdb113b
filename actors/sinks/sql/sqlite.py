"""The writer for a SQLite file."""

import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.sql.sqlite_alter import SCRATCH, SqliteTableChange, keeping_views, views
from tailrace.actors.sinks.sql.writer import DdlStep, DuplicateKeyError, Lookup, SqlWriter, index_name
from tailrace.actors.sinks.tables.settings import fill_template
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableIndex, TableName, diff_by_name
from tailrace.protocol.tables.values import (
    Row,
    RowSet,
    UnstorableValueError,
    Values,
    kind_of,
    map_values,
    shortest_float,
)

logger = logging.getLogger(__name__)

_TYPES = {"integer": "INTEGER", "float": "REAL", "bytes": "BLOB"}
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
    fills_columns = keeps_indexes = True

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
        self._writes = write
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

    def lock_schema(self) -> None:
        """A reader, such as `doctor`, changes no schema, and its file may not exist."""
        if self._writes:
            self.begin()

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

    def tables_starting_with(self, schema: str, prefix: str) -> list[str]:
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND instr(name, ?) = 1"
        return [name for (name,) in self.query(sql, [prefix])]

    def _columns_of(self, name: TableName) -> list[Row]:
        return self.query("SELECT name FROM pragma_table_info(?)", name[1:])

    def _type_of(self, column: Column, table: Table) -> str:
        return "" if _exceeds_int64(column) else _TYPES.get(kind_of(column), "TEXT")

    def alter_table(self, table: DestinationTable, diff: SchemaDiff) -> None:
        self.begin()
        with self.about(table):
            SqliteTableChange(self, table, diff).alter()

    def replace_table(self, table: DestinationTable, staging: DestinationTable) -> None:
        self.begin()
        with self.about(table):
            SqliteTableChange(self, table, diff_by_name(table.schema, staging.schema)).replace(staging)

    def drop_table(self, name: TableName) -> None:
        """SQLite keeps a view whose table is missing, and the view works again if the table comes back."""
        self.begin()
        before = views(self)
        super().drop_table(name)
        for view, works in views(self).items():
            if before[view] and not works:
                logger.warning("The view %s in %s uses the table %s, which was dropped.", view, self.name, name[1])

    def create_index(self, table: DestinationTable, index: TableIndex) -> None:
        on = f"{self.format_name(table.name)} ({', '.join(map(self._column, index.columns))})"
        with self.about(table):
            self._run_ddl(DdlStep(f"CREATE INDEX IF NOT EXISTS {self._quote(index_name(index))} ON {on}"))

    def drop_index(self, table: DestinationTable, index: TableIndex) -> None:
        with self.about(table):
            self._run_ddl(DdlStep(f"DROP INDEX IF EXISTS {self._quote(index_name(index))}"))

    def casts_to_text(self, column: Column) -> bool:
        return kind_of(column) != "float"

    def rename_table(self, old: TableName, new: TableName) -> None:
        """Go through a third name, because the two may differ only in case."""
        self.begin()
        with self.about(old), keeping_views(self, f"rename {old[1]} to {new[1]}"):
            self._alter(old, f"RENAME TO {self.format_name(SCRATCH)}")
            self._alter(SCRATCH, f"RENAME TO {self.format_name(new)}")

    def truncate_table(self, name: TableName) -> None:
        with self.about(name):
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

    def _insert(self, table: DestinationTable, rows: RowSet) -> str:
        return f"INSERT INTO {self.format_name(table.name)} ({self._column_list(rows.columns)})"

    def append(self, table: DestinationTable, rows: RowSet) -> None:
        self._for_each(table, f"{self._insert(table, rows)} VALUES ({','.join('?' * len(rows.columns))})", rows)

    def upsert(self, table: DestinationTable, rows: RowSet) -> None:
        """ON CONFLICT is of no use here, because it overrides the OR REPLACE or OR IGNORE in a user's trigger."""
        unread = iter(rows)
        try:
            self._for_each(table, f"{self._insert(table, rows)} VALUES ({','.join('?' * len(rows.columns))})", unread)
        except DuplicateKeyError:
            failed = -1 - sum(1 for _ in unread)
            self.update_rows(table, RowSet(rows.columns, [values[failed:] for values in rows.values]))

    def update_rows(self, table: DestinationTable, rows: RowSet) -> None:
        try:
            self._update_or_insert(table, rows)
        except DuplicateKeyError:
            # Rows may exchange their values in a user's unique index, so they first give up the old ones.
            if not (unique := self.unique_columns(table)):
                raise
            sets = ", ".join(f"{self._column(name)} = NULL" for name in unique)
            where = " AND ".join(f"{self._column(name)} = ?" for name in table.schema.key)
            self._for_each(
                table, f"UPDATE {self.format_name(table.name)} SET {sets} WHERE {where}", rows.select(table.schema.key)
            )
            self._update_or_insert(table, rows)

    def unique_columns(self, table: DestinationTable) -> list[str]:
        """Return the columns outside the key that are in a user's unique index. An expression may use any of them."""
        sql = "SELECT part.name FROM pragma_index_list(?) list, pragma_index_info(list.name) part WHERE list.`unique`"
        used, key = {name for (name,) in self.query(sql, table.name[1:])}, table.schema.key
        return [each.name for each in table.schema.columns if each.name not in key and used & {each.name, None}]

    def _update_or_insert(self, table: DestinationTable, rows: RowSet) -> None:
        name, places = self.format_name(table.name), {each.name: f"?{at}" for at, each in enumerate(rows.columns, 1)}
        sets = ", ".join(f"{self._column(each.name)} = {places[each.name]}" for each in self._updated_columns(table))
        same_key = " AND ".join(f"{self._column(column)} = {places[column]}" for column in table.schema.key)
        if self._for_each(table, f"UPDATE {name} SET {sets} WHERE {same_key}", rows) < len(rows.values[0]):
            # INSERT ... SELECT would do this in one statement, but makes further copies of a large value.
            where = " AND ".join(f"{self._column(column)} = ?" for column in table.schema.key)
            find, keyed = f"SELECT 1 FROM {name} WHERE {where}", zip(rows, rows.select(table.schema.key), strict=True)
            with self._translate_errors(table):
                missing = [row for row, key in keyed if not self._connection.execute(find, key).fetchall()]
            if missing:
                self.append(table, RowSet(rows.columns, list(zip(*missing, strict=True))))

    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        where = " AND ".join(f"{self._column(name)} = ?" for name in table.schema.key)
        self._for_each(table, f"DELETE FROM {self.format_name(table.name)} WHERE {where}", keys)

    def _lookups(self, table: DestinationTable, match: RowSet, args: Sequence[Any] = ()) -> Iterator[Lookup]:
        """Each row reuses one prepared statement. The likelihood overrides the statistics of a user's ANALYZE."""
        where = " AND ".join(f"likelihood({self._column(each.name)} = ?, 0.000001)" for each in match.columns)
        name = self.format_name(table.name)
        return (Lookup(name, where, (*args, *row)) for row in match)

    def _for_each(self, table: DestinationTable, sql: str, rows: Iterable[Row]) -> int:
        """Run a statement for each row, and return the number of rows that it changed."""
        self.begin()
        with self.about(table), self._translate_errors(table):
            return int(self._connection.executemany(sql, rows).rowcount)

    def _limit(self, table: DestinationTable, where: str) -> str:
        taken = {column.name.lower() for column in table.schema.columns}
        if not (row := next((name for name in ("_rowid_", "rowid", "oid") if name not in taken), None)):
            raise self._refused(f"{table.source} has no key, and its columns hide every name of SQLite's row id")
        return f"{row} IN (SELECT {row} FROM {self.format_name(table.name)} WHERE {where})"
