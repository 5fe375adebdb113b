"""The writer for ClickHouse. A schema change builds a new data table, and then switches the view to it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa

from tailrace.actors.sinks.arrow.changes import Changes
from tailrace.actors.sinks.arrow.interface import Intent
from tailrace.actors.sinks.arrow.reshaping import ROW_ID
from tailrace.actors.sinks.arrow.writer import ArrowWriter
from tailrace.actors.sinks.clickhouse.catalog import ClickHouseCatalog, DataTable, named
from tailrace.actors.sinks.clickhouse.connection import ClickHouseConnection, StatementError
from tailrace.actors.sinks.clickhouse.intents import IntentApplier, TableIntent
from tailrace.actors.sinks.clickhouse.names import data_name, fitting, new_id, pending_prefix, quoted, version_in
from tailrace.actors.sinks.clickhouse.rows import DataRows
from tailrace.actors.sinks.clickhouse.tables import DataTableBuilder
from tailrace.actors.sinks.clickhouse.types import ServerRanges, casts_exactly, clickhouse_type
from tailrace.actors.sinks.clickhouse.url import ClickHouseUrl
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName, diff_by_name

logger = logging.getLogger(__name__)

_SYSTEM_DATABASES = ("system", "information_schema", "INFORMATION_SCHEMA")


class ClickHouseWriter(ArrowWriter):
    """Keeps each table as a view that selects from its data table with FINAL."""

    folds_column_case = False

    def __init__(self, url: ClickHouseUrl, stream_name: str) -> None:
        super().__init__(str(url), url.settings, stream_name)
        self._url, self._connection = url, ClickHouseConnection(url)
        self._prefix = pending_prefix(stream_name)

    def connect(self, *, write: bool) -> None:
        connection, own = self._connection, self._url.own_database
        self._catalog = catalog = ClickHouseCatalog(connection, own)
        self._rows, self._ranges = DataRows(connection, catalog), ServerRanges(connection)
        self._builder = DataTableBuilder(connection, self._url.layouts)
        self._intents = IntentApplier(connection, catalog, self._rows)
        connection.open()
        catalog.check_database(own)

    def disconnect(self) -> None:
        if self._connection.is_working:
            with suppress(TailraceError):  # The next writer drops them.
                self._intents.drop_retired(is_last=True)
        self._connection.close()

    def load_record(self) -> tuple[int, str]:
        return self._catalog.load_record()

    def store_record(self, number: int, text: str) -> bool:
        return self._catalog.store_record(number, text)

    def name_for(self, db: str, table: str) -> TableName:
        if not self._url.database and db in _SYSTEM_DATABASES:
            message = f"{db}.{table} would be in one of ClickHouse's own databases in {self.name}."
            raise TailraceError(message, code="table.reserved_name", hint="Name a database in the URL, and run again.")
        return fitting(self._url.database or db, super().name_for(db, table)[1])

    def table_exists(self, name: TableName) -> bool:
        self._catalog.forget(name)
        id = self._catalog.data_id(name)
        return self._catalog.exists(data_name(name, id)) if id else id is not None

    def check_array(self, table: DestinationTable, column: Column, array: pa.ChunkedArray) -> None:
        self._ranges.check(column, array)

    def scan(self, table: DestinationTable, columns: Sequence[Column], where: pa.Table | None) -> Iterator[pa.Table]:
        return self._rows.scan(self._data(table.name), table.schema, columns, where)

    def _data(self, view: TableName) -> DataTable:
        if data := self._catalog.data_of(view):
            return data
        raise TailraceError(
            f"{self.format_name(view)} in {self.name} is missing, or is not the view that Tailrace created.",
            code="table.missing",
            hint="Drop or rename it if it is there, and run again. Tailrace then reads the table again.",
        )

    # Intents

    def prepare_changes(self, table: DestinationTable, changes: Changes) -> Intent | None:
        data, intent = self._data(table.name), self._new_intent(table.name)
        like = data.name
        with self._explaining(table):
            if self._needs_layout(table, data):
                logger.info("%s: copying %s, to store it as the URL says.", self.name, self.format_name(table.name))
                intent = self._copy(intent, table, data, diff_by_name(table.schema, table.schema))
                like = self._pending_data(intent)
            # A data table that is newer than this writer's record may have been emptied after these changes.
            elif changes.is_repeatable and version_in(data.id) < self.version and not data.rows_can_move:
                self._rows.write(data.name, changes, self.version)
                return None
            pending = self._catalog.own_database, intent.token
            self._connection.run(f"CREATE TABLE {quoted(*pending)} AS {quoted(*like)} COMMENT ''")
            return intent._replace(has_changes=True, size=self._rows.write(pending, changes, self.version)).stored()

    def _needs_layout(self, table: DestinationTable, data: DataTable) -> bool:
        """A table that streams share is left as it is, since the others may have other options."""
        return self._builder.layout_comment(table) != data.comment and not self.is_shared(table.name)

    def prepare_replace(self, table: DestinationTable, rows: Iterator[pa.Table]) -> Intent:
        self._catalog.create_database(table.name[0])
        intent, old = self._new_intent(table.name), self._catalog.data_of(table.name)
        name = self._pending_data(intent)
        with self._explaining(table):
            self._builder.create(name, table)
            if old:
                self._builder.keep_additions(name, old, {}, has_rows=False)
            self._rows.load(name, rows)
        return self._opened(self._publishing(intent, table, old))

    def prepare_alter(self, table: DestinationTable, diff: SchemaDiff) -> Intent | None:
        pairs, data = diff.pairs(table.schema), self._data(table.name)
        if diff.changes_key(table.schema) or not all(casts_exactly(was, now) for was, now in pairs):
            return None
        altered, intent = table._replace(schema=diff.schema), self._new_intent(table.name)
        if data.comment == self._builder.layout_comment(altered):
            name = self._pending_data(intent)
            try:
                self._builder.clone(name, data)
                self._builder.alter(name, table.schema, diff, data.size)
                return self._opened(self._publishing(intent, altered, data))
            except StatementError as error:
                # ClickHouse does not alter a column of the key, of the partition key, or of some indexes.
                logger.info("%s: copying %s, to alter it (%s).", self.name, self.format_name(table.name), error.reason)
                self._catalog.drop(name)
        with self._explaining(altered):
            return self._opened(self._copy(self._new_intent(table.name), altered, data, diff))

    def _copy(self, intent: TableIntent, table: DestinationTable, old: DataTable, diff: SchemaDiff) -> TableIntent:
        name = self._pending_data(intent)
        self._builder.create(name, table)
        self._builder.keep_additions(name, old, diff.sources, has_rows=False)
        self._builder.copy_rows(name, old, diff)
        return self._publishing(intent, table, old)

    def prepare_swap(self, table: DestinationTable, staging: DestinationTable) -> Intent:
        intent, old = self._new_intent(table.name), self._data(table.name)
        self._builder.clone(name := self._pending_data(intent), self._data(staging.name))
        self._builder.keep_additions(name, old, {}, has_rows=True)
        return self._opened(self._publishing(intent, staging._replace(name=table.name), old))

    def prepare_rename(self, old: TableName, new: TableName) -> Intent:
        self._catalog.create_database(new[0])
        data, columns = self._data(old), list(self._catalog.columns(old))
        intent = self._new_intent(new)._replace(new_data=data.name, columns=columns, is_retyped=True, old_view=old)
        return self._opened(intent)

    def prepare_drop(self, name: TableName) -> Intent:
        data = self._catalog.data_of(name)
        return self._opened(self._new_intent(name)._replace(old_view=name, old_data=data.name if data else ()))

    def _new_intent(self, view: TableName) -> TableIntent:
        id = new_id(self.version)
        return TableIntent(id, self._prefix + id, view)

    def _pending_data(self, intent: TableIntent) -> TableName:
        return self._catalog.own_database, f"{intent.token}_data"

    def _publishing(self, intent: TableIntent, table: DestinationTable, old: DataTable | None) -> TableIntent:
        """Return the intent that makes its pending data table that of `table`."""
        shown, key = [column for column in table.schema.columns if column != ROW_ID], table.schema.key
        types = {column.name: clickhouse_type(column, is_key=column.name in key) for column in shown}
        was: Mapping[str, str] = self._catalog.columns(table.name) if old else {}
        if old:
            self._warn_of_dependents(old)
        return intent._replace(
            new_data=self._pending_data(intent),
            columns=list(types),
            is_retyped=any(was.get(name) != type for name, type in types.items()),
            old_data=old.name if old else (),
        )

    def _warn_of_dependents(self, old: DataTable) -> None:
        for (names,) in self._connection.select(
            f"SELECT dependencies_table FROM system.tables WHERE {named(old.name)}"
        ):
            for name in names:
                text = "%s: the materialized view %s gets no more rows, because %s is replaced."
                logger.warning(text, self.name, name, self.format_name(old.name))

    def _opened(self, intent: TableIntent) -> Intent:
        self._connection.run(f"CREATE TABLE {quoted(self._catalog.own_database, intent.token)} (x UInt8) ENGINE = Null")
        return intent.stored()

    @contextmanager
    def _explaining(self, table: DestinationTable) -> Iterator[None]:
        try:
            yield
        except StatementError as error:
            raise self._builder.explained(error, table) from None

    def apply(self, intent: Intent) -> None:
        if not intent.keys() <= set(TableIntent._fields):
            message = f"a newer version of Tailrace has begun a commit in {self.name}."
            raise TailraceError(message, code="destination.newer_format", hint="Upgrade Tailrace.")
        self._intents.apply(TableIntent(**intent))

    def clean_up(self) -> None:
        self._intents.clean_up(self._prefix, self.version)

    def after_commit(self, tables: Sequence[DestinationTable]) -> None:
        self._intents.drop_retired()
