"""Applies intents, so that a repeat does nothing, even one by a writer that was frozen between two statements.

An intent is open for as long as the pending table named by its `token` exists. The names of pending tables and of data
tables are never used again, so a late statement about them fails. Only a view's name is used again. A statement that
changes a view therefore also names a scratch view, which its writer created before it saw the intent open. Whoever
closes the intent drops all of its scratch views.
"""

import secrets
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tailrace.actors.sinks.clickhouse.catalog import ClickHouseCatalog, view_alias
from tailrace.actors.sinks.clickhouse.connection import ClickHouseConnection, TableRaceError
from tailrace.actors.sinks.clickhouse.names import DATA_PREFIX, data_name, literal, quoted, stored_name, version_in
from tailrace.actors.sinks.clickhouse.rows import DataRows
from tailrace.actors.sinks.clickhouse.views import UsersViews
from tailrace.protocol.tables.schema_diff import STAGING_PREFIX, TableName

_RETIRED = "Tailrace has replaced this table, and will drop it."
_RETIRED_SECONDS, _RETIRED_SECONDS_AT_LEAST = 10.0, 0.2
"""A query that has just read a view's old definition must still find the old data table."""
_ATTEMPTS = 3


class TableIntent(NamedTuple):
    """A prepared change to one table. It is stored by field name, and what it does not set is left out."""

    id: str
    token: str
    """A pending table. With `has_changes` it holds the changed rows, and otherwise nothing."""
    view: Sequence[str]
    new_data: Sequence[str] = ()
    """The present name of the table that becomes the view's data table."""
    columns: Sequence[str] = ()
    """The columns that the view then shows."""
    is_retyped: bool = False
    old_data: Sequence[str] = ()
    """The data table that is no longer needed."""
    old_view: Sequence[str] = ()
    """The view to drop, or a user's table that is taken over."""
    has_changes: bool = False
    size: int = 0

    def stored(self) -> dict[str, Any]:
        """Return the fields for the metadata record."""
        return {field: value for field, value in self._asdict().items() if value}


def _pair(name: Sequence[str]) -> TableName:
    return name[0], name[1]


def _shown(column: str, alias: str, unprunable: Container[str]) -> str:
    """Return a column of a view. ClickHouse skips no part for a filter on the result of `identity`."""
    stored = f"{alias}.{quoted(stored_name(column))}"
    if stored_name(column) in unprunable:
        return f"identity({stored}) AS {quoted(column)}"
    return quoted(column) if stored_name(column) == column else f"{stored} AS {quoted(column)}"


class IntentApplier:
    """Applies intents, and drops the tables that they leave behind."""

    def __init__(self, connection: ClickHouseConnection, catalog: ClickHouseCatalog, rows: DataRows) -> None:
        self._connection, self._catalog, self._rows = connection, catalog, rows
        self._own, self._users_views = catalog.own_database, UsersViews(connection, catalog)
        self._retired: dict[TableName, float] = {}
        """The data tables that are still to be dropped, each with the time at which it was replaced."""

    def apply(self, intent: TableIntent) -> None:
        """Perform an intent if it is still open, and close it."""
        if changes_view := intent.new_data or intent.old_view:
            self._catalog.forget(_pair(intent.view), _pair(intent.old_view or intent.view))
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                if self._is_open(intent):
                    self._perform(intent)
                    self._catalog.drop((self._own, intent.token))
                break
            except TableRaceError:
                if attempt == _ATTEMPTS:
                    raise
        if changes_view:
            for name in self._pending(f"{intent.token}_"):
                self._catalog.drop((self._own, name))

    def _is_open(self, intent: TableIntent) -> bool:
        return self._catalog.exists((self._own, intent.token))

    def _pending(self, prefix: str) -> list[str]:
        return [name for (name,) in self._catalog.find(self._own, f"startsWith(name, {literal(prefix)})")]

    def _perform(self, intent: TableIntent) -> None:
        view = _pair(intent.view)
        if intent.old_data or intent.old_view:
            self._users_views.forget()
        if intent.new_data:
            self._publish(intent, view)
        if intent.old_view and self._catalog.exists(_pair(intent.old_view)):
            scratch = self._scratch_view(intent, "SELECT 1")
            self._connection.run(f"DROP TABLE {scratch}, {quoted(*intent.old_view)}")
        if intent.old_data:
            self._retire(
                _pair(intent.old_data), is_read=bool(intent.new_data) and not view[1].startswith(STAGING_PREFIX)
            )
        if intent.has_changes and (data := self._catalog.data_of(view)):
            self._rows.merge(data, (self._own, intent.token), version_in(intent.id), intent.size)

    def _publish(self, intent: TableIntent, view: TableName) -> None:
        """Give the new data table its name, and point the view at it."""
        data = data_name(view, intent.id)
        self._catalog.create_database(view[0])
        if self._catalog.exists(_pair(intent.new_data)):
            self._connection.run(f"RENAME TABLE {quoted(*intent.new_data)} TO {quoted(*data)}")
        elif not self._catalog.exists(data):
            return  # A user has dropped it.
        alias = view_alias(intent.id)
        unprunable = self._catalog.unprunable_columns(data)
        selected = ", ".join(_shown(name, alias, unprunable) for name in intent.columns)
        scratch = self._scratch_view(intent, f"SELECT {selected} FROM {quoted(*data)} AS {alias} FINAL")
        if self._catalog.exists(view):
            self._connection.run(f"EXCHANGE TABLES {scratch} AND {quoted(*view)}")
        else:
            self._connection.run(f"RENAME TABLE {scratch} TO {quoted(*view)}")
        if intent.is_retyped:
            self._users_views.retype(view)

    def _scratch_view(self, intent: TableIntent, query: str) -> str:
        """Create a view that exists only while the intent is open, and return its name as SQL."""
        name = self._own, f"{intent.token}_{secrets.token_hex(4)}"
        self._connection.run(f"CREATE VIEW {quoted(*name)} AS {query}")
        if not self._is_open(intent):
            raise TableRaceError(f"{self._connection.name} is unavailable: another writer is changing its tables.")
        return quoted(*name)

    def _retire(self, data: TableName, *, is_read: bool) -> None:
        if not is_read:
            return self._catalog.drop(data)
        with suppress(TableRaceError):
            self._connection.run(f"ALTER TABLE {quoted(*data)} MODIFY COMMENT {literal(_RETIRED)}")
            self._retired[data] = time.monotonic()
        return None

    def drop_retired(self, *, is_last: bool = False) -> None:
        """Drop the data tables that were replaced some time ago or, with `is_last`, all of them."""
        for data, since in list(self._retired.items()):
            if is_last or time.monotonic() > since + _RETIRED_SECONDS:
                time.sleep(max(0, since + _RETIRED_SECONDS_AT_LEAST - time.monotonic()))
                self._catalog.drop(data)
                del self._retired[data]

    def clean_up(self, prefix: str, version: int) -> None:
        """Drop the pending tables with this prefix from before this version, and adopt all retired data tables."""
        for name in self._pending(prefix):
            if version_in(name.removeprefix(prefix)) < version:
                self._catalog.drop((self._own, name))
        retired = f"startsWith(name, '{DATA_PREFIX}') AND comment = {literal(_RETIRED)}"
        for database, name in self._connection.select(f"SELECT database, name FROM system.tables WHERE {retired}"):
            self._retired.setdefault((database, name), time.monotonic())
