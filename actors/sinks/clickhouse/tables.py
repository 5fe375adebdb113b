"""Builds data tables under pending names, where no reader sees them."""

import json
import logging
from collections.abc import Mapping

from tailrace.actors.sinks.arrow.conversion import from_rows
from tailrace.actors.sinks.clickhouse.catalog import DataTable, named
from tailrace.actors.sinks.clickhouse.connection import ClickHouseConnection, StatementError
from tailrace.actors.sinks.clickhouse.layout import LayoutOptions
from tailrace.actors.sinks.clickhouse.names import DELETED, VERSION, literal, quoted, stored_list, stored_name
from tailrace.actors.sinks.clickhouse.types import clickhouse_type, inline_table
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName
from tailrace.protocol.tables.values import RowSet

logger = logging.getLogger(__name__)

_DEFAULT_SETTINGS = {
    # Without these, a power loss could keep the metadata record and lose rows that it covers.
    "fsync_after_insert": "1",
    "fsync_part_directory": "1",
    "allow_nullable_key": "1",
    "allow_floating_point_partition_key": "1",
    "allow_experimental_replacing_merge_with_cleanup": "0",
    "deduplicate_merge_projection_mode": "'rebuild'",
}


class DataTableBuilder:
    """Creates, copies and alters data tables that are not yet in use."""

    def __init__(self, connection: ClickHouseConnection, layouts: LayoutOptions) -> None:
        self._connection, self._layouts = connection, layouts

    def layout_comment(self, table: DestinationTable) -> str:
        """Return the comment by which a data table records the URL's options for it. It is empty if there are none."""
        layout = self._layouts.of(table.source)
        return json.dumps(layout._asdict(), sort_keys=True) if any(layout) else ""

    def create(self, name: TableName, table: DestinationTable) -> None:
        """Create an empty data table with the layout that the URL gives it."""
        schema, layout = table.schema, self._layouts.of(table.source)
        columns = ", ".join(_definition(column, schema) for column in schema.columns)
        settings = ", ".join(f"{key} = {value}" for key, value in (_DEFAULT_SETTINGS | layout.settings).items())
        self._connection.run(
            f"CREATE TABLE {quoted(*name)} ({columns}, {VERSION} UInt64, {DELETED} UInt8)"
            f" ENGINE = ReplacingMergeTree({VERSION}, {DELETED}) ORDER BY ({stored_list(schema.key)})"
            + (f" PARTITION BY ({layout.partition_by})" if layout.partition_by else "")
            + f" SETTINGS {settings} COMMENT {literal(self.layout_comment(table))}"
        )

    def explained(self, error: StatementError, table: DestinationTable) -> TailraceError:
        """Return an error that names the table, and its options if it has any."""
        if not self.layout_comment(table):
            return error.with_context(f"{table.source}: ")
        return TailraceError(
            f"{self._connection.name} cannot store {table.source} with the URL's options for it: {error.detail}.",
            code="clickhouse.invalid_layout",
            hint=f"Correct or remove partition-by.{table.source} or settings.{table.source}, and run again.",
        )

    def clone(self, name: TableName, data: DataTable) -> None:
        """Create a table that has the same files as another, by hard links, so that no row is copied."""
        self._connection.run(f"CREATE TABLE {quoted(*name)} AS {quoted(*data.name)} COMMENT {literal(data.comment)}")
        self._connection.run(
            f"ALTER TABLE {quoted(*name)} ATTACH PARTITION ALL FROM {quoted(*data.name)}", size=data.size
        )

    def alter(self, name: TableName, old: Table, diff: SchemaDiff, size: int) -> None:
        """Change the columns of a clone. Only the files of the columns that change are written."""
        pairs, schema = diff.pairs(old), diff.schema
        steps = [
            [f"DROP COLUMN {stored_list([column.name])}" for column in diff.dropped(old)],
            [
                f"RENAME COLUMN {stored_list([was.name])} TO {stored_list([now.name])}"
                for was, now in pairs
                if was.name != now.name
            ],
            [
                f"MODIFY COLUMN {_definition(now, schema)}"
                for was, now in pairs
                if clickhouse_type(was) != clickhouse_type(now)
            ],
            [f"ADD COLUMN {_definition(column, schema)}" for column in diff.added()],
        ]
        for commands in filter(None, steps):
            self._connection.run(f"ALTER TABLE {quoted(*name)} {', '.join(commands)}", size=size)
        if fills := [f"{stored_list([column])} = {value}" for column, value in _fills(diff).items()]:
            self._connection.run(f"ALTER TABLE {quoted(*name)} UPDATE {', '.join(fills)} WHERE 1", size=size)

    def copy_rows(self, name: TableName, data: DataTable, diff: SchemaDiff) -> None:
        """Insert another table's current rows, within the server. They get the version 0, below any later change."""
        values = {new: stored_list([old]) for new, old in diff.sources.items()} | _fills(diff)
        self._connection.run(
            f"INSERT INTO {quoted(*name)} ({stored_list(values)})"
            f" SELECT {', '.join(values.values())} FROM {quoted(*data.name)} FINAL",
            size=data.size,
            has_values=True,
        )

    def keep_additions(self, name: TableName, old: DataTable, sources: Mapping[str, str], *, has_rows: bool) -> None:
        """Give a new data table the codecs, skip indexes and projections that users have added to the old one."""
        where, renamed = named(old.name, "table"), {stored_name(was): stored_name(now) for now, was in sources.items()}
        additions = self._connection.select(
            f"SELECT 'COLUMN', name, compression_codec FROM system.columns WHERE {where} AND compression_codec != ''"
            " UNION ALL SELECT 'INDEX', name, format('({}) TYPE {} GRANULARITY {}', expr, type_full, granularity)"
            f" FROM system.data_skipping_indices WHERE {where} AND NOT startsWith(name, 'auto_minmax_index_')"
            f" UNION ALL SELECT 'PROJECTION', name, format('({{}})', query) FROM system.projections WHERE {where}"
        )
        alter = f"ALTER TABLE {quoted(*name)}"
        for kind, addition, definition in additions:
            try:
                if kind == "COLUMN":
                    self._connection.run(
                        f"{alter} MODIFY COLUMN IF EXISTS {quoted(renamed.get(addition, addition))} {definition}"
                    )
                    continue
                self._connection.run(f"{alter} ADD {kind} IF NOT EXISTS {quoted(addition)} {definition}")
                if has_rows:
                    self._connection.run(
                        f"{alter} MATERIALIZE {kind} {quoted(addition)}", size=old.size, has_values=True
                    )
            except StatementError as error:
                what = "the codec of" if kind == "COLUMN" else f"the {kind.lower()}"
                text = "%s: %s %s of %s does not fit the table's new columns, and is left out: %s."
                logger.warning(text, self._connection.name, what, addition, ".".join(old.name), error.detail)
                if kind != "COLUMN":
                    self._connection.run(f"{alter} DROP {kind} IF EXISTS {quoted(addition)}", size=old.size)


def _definition(column: Column, schema: Table) -> str:
    return f"{stored_list([column.name])} {clickhouse_type(column, is_key=column.name in schema.key)}"


def _fills(diff: SchemaDiff) -> dict[str, str]:
    """Return an expression for each value that the rows get in a new column."""
    filled = [column for column in diff.schema.columns if diff.fills.get(column.name) is not None]
    rows = [from_rows(RowSet([column], [[diff.fills[column.name]]])) for column in filled]
    return {each.name: f"(SELECT * FROM {inline_table([each], row)})" for each, row in zip(filled, rows, strict=True)}
