"""Looks up tables in ClickHouse's system tables, and keeps the metadata record."""

import re
import time
from contextlib import suppress
from typing import Any, NamedTuple

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.clickhouse.connection import ClickHouseConnection, StatementError, TableRaceError
from tailrace.actors.sinks.clickhouse.names import RECORD, data_name, literal, quoted
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.tables.schema_diff import TableName

FORMAT = 1
"""The format of the views, the data tables and the intents. Each view names it, with the id of its data table."""

VIEW_MARK = r" AS _tailrace_(\d+)_([0-9a-f]+x[0-9a-f]+)\s+FINAL$"
_CACHE_SECONDS = 10.0
"""How soon it is noticed that a user has dropped a view."""
_MOVES_ROWS = "is_in_partition_key AND NOT is_in_sorting_key"
_LOCAL_ENGINES = ("Atomic", "Overlay")
"""Overlay is the engine of `default` in clickhouse-local."""


class DataTable(NamedTuple):
    """The ReplacingMergeTree behind a view. A change to its columns makes a new one, with a new id."""

    name: TableName
    id: str
    size: int
    """Its bytes on disk."""
    comment: str
    rows_can_move: bool
    """An update can move a row to another partition, and leave its key as it is."""


def view_alias(id: str) -> str:
    """Return the alias by which a view names its data table, and which `ClickHouseCatalog.data_id` looks for."""
    return f"_tailrace_{FORMAT}_{id}"


def named(name: TableName, column: str = "name") -> str:
    """Return the condition that picks a table in one of the system tables."""
    return f"database = {literal(name[0])} AND {column} = {literal(name[1])}"


class ClickHouseCatalog:
    """The tables of one server.

    The metadata record is the comment of the only column of a table without rows, and the column's name has its number.
    One ALTER replaces that column, and fails if it is gone. ClickHouse does that under a lock, and syncs it to disk.
    """

    def __init__(self, connection: ClickHouseConnection, own_database: str) -> None:
        self._connection, self.own_database = connection, own_database
        self._record = (own_database, RECORD)
        self._record_uuid = ""
        self._databases: set[str] = set()
        self._number = 0
        self._data: dict[TableName, tuple[DataTable, float]] = {}
        """The data tables of views, each with the time of its lookup. They hold while no other writer is at work."""

    def load_record(self) -> tuple[int, str]:
        """Return the record's number and text."""
        found = self._connection.select(
            f"SELECT name, comment FROM system.columns WHERE {named(self._record, 'table')}"
        )
        if not found:
            return 0, ""
        if len(found) > 1 or not (number := re.fullmatch(r"commit_(\d+)", found[0][0])):
            message = f"{self._connection.name} has a table {'.'.join(self._record)} that Tailrace cannot read."
            raise TailraceError(message, code="destination.damaged", hint="Restore it, or upgrade Tailrace.")
        self._note_server()
        if int(number[1]) != self._number:
            self._number, self._data = int(number[1]), {}
        return self._number, found[0][1]

    def store_record(self, number: int, text: str) -> bool:
        """Store the record if its number is `number` - 1, and return whether that is certain."""
        table, column = quoted(*self._record), f"commit_{number} UInt8 COMMENT {literal(text)}"
        try:
            if number == 1:
                self.create_database(self.own_database)
                self._connection.run(f"CREATE TABLE {table} ({column}) ENGINE = Null")
                self._note_server()
            else:
                self._connection.run(f"ALTER TABLE {table} ADD COLUMN {column}, DROP COLUMN commit_{number - 1}")
        except (StatementError, TableRaceError):
            if self.load_record()[0] == number - 1:
                raise
            return False
        self._number = number
        return True

    def _note_server(self) -> None:
        if not self._record_uuid:
            found = self._connection.select(f"SELECT uuid FROM system.tables WHERE {named(self._record)}")
            self._record_uuid = found[0][0] if found else "missing"

    def find(self, database: str, condition: str, columns: str = "name") -> list[list[Any]]:
        """Return some columns of `system.tables`. A server that lacks the record cannot pass for one without tables."""
        query = f"SELECT uuid, {columns} FROM system.tables WHERE "
        found = self._connection.select(
            f"{query}database = {literal(database)} AND {condition} AND name != '{RECORD}'"
            + (f" UNION ALL {query}{named(self._record)}" if self._record_uuid else "")
        )
        if self._record_uuid and self._record_uuid not in (uuid for uuid, *_ in found):
            raise UnavailableError(
                f"{self._connection.name} no longer has {'.'.join(self._record)}, or another server has answered.",
                hint="The URL must name one server, and not a load balancer.",
            )
        return [row for uuid, *row in found if uuid != self._record_uuid]

    def exists(self, name: TableName) -> bool:
        """Return whether there is a table or a view of this name."""
        ((is_here,),) = self._connection.select(f"EXISTS TABLE {quoted(*name)}")
        return bool(is_here or self.find(name[0], f"name = {literal(name[1])}"))

    def data_id(self, view: TableName) -> str | None:
        """Return the id of a view's data table. It is empty for a user's table or view, and None if there is none."""
        found = self.find(view[0], f"name = {literal(view[1])}", "as_select")
        if not (mark := found and re.search(VIEW_MARK, found[0][0])):
            return "" if found else None
        if int(mark[1]) > FORMAT:
            message = f"a newer version of Tailrace has written {'.'.join(view)} in {self._connection.name}."
            raise TailraceError(message, code="destination.newer_format", hint="Upgrade Tailrace.")
        return mark[2]

    def data_of(self, view: TableName) -> DataTable | None:
        """Return a view's data table, if it is one of Tailrace's views and has one."""
        if view in self._data and time.monotonic() < self._data[view][1] + _CACHE_SECONDS:
            return self._data[view][0]
        if not (id := self.data_id(view)):
            return None
        name = data_name(view, id)
        found = self.find(name[0], f"name = {literal(name[1])}", "ifNull(total_bytes, 0), comment, partition_key")
        if not found:
            return None
        size, comment, partition_key = found[0]
        can_move = partition_key and self.columns(name, _MOVES_ROWS)
        self._data[view] = DataTable(name, id, int(size), comment, bool(can_move)), time.monotonic()
        return self._data[view][0]

    def forget(self, *views: TableName) -> None:
        """Have these views looked up again, because they may have changed."""
        for view in views:
            self._data.pop(view, None)

    def columns(self, name: TableName, condition: str = "1") -> dict[str, str]:
        """Return the type of each column that meets a condition on `system.columns`, in the table's order."""
        where = f"{named(name, 'table')} AND {condition}"
        return dict(self._connection.select(f"SELECT name, type FROM system.columns WHERE {where} ORDER BY position"))

    def unprunable_columns(self, data: TableName) -> set[str]:
        """Return the columns of a data table by whose bounds a query must not skip parts.

        ClickHouse keeps each part's bounds of the partition key's columns. If such a column can change within a
        partition, a filter could skip the part with a row's new version, and FINAL would then give the old one.
        """
        whole_key = f"SELECT trim(BOTH '()' FROM partition_key) FROM system.tables WHERE {named(data)}"
        return set(self.columns(data, f"{_MOVES_ROWS} AND name NOT IN ({whole_key})"))

    def check_database(self, database: str) -> bool:
        """Return whether a database exists. Raise if its tables would not be on this one server."""
        found = self._connection.select(f"SELECT engine FROM system.databases WHERE name = {literal(database)}")
        if found and found[0][0] not in _LOCAL_ENGINES:
            raise TailraceError(
                f"the database {database} in {self._connection.name} has the engine {found[0][0]}, and Tailrace "
                "writes only to Atomic databases, which are not replicated.",
                code="clickhouse.unsupported_database",
                hint="Create a database with ENGINE = Atomic on one server, and name it in the URL.",
            )
        return bool(found)

    def create_database(self, database: str) -> None:
        """Create a database unless it exists, so that an account needs the privilege only then."""
        if database not in self._databases and not self.check_database(database):
            self._connection.run(f"CREATE DATABASE IF NOT EXISTS {quoted(database)} ENGINE = Atomic")
        self._databases.add(database)

    def drop(self, name: TableName) -> None:
        """Drop a table whose name is never used again, if it exists."""
        with suppress(TableRaceError):
            self._connection.run(f"DROP TABLE IF EXISTS {quoted(*name)}")
