"""This handler merges several shards into one table."""

import logging

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import images, label
from tailrace.actors.handlers.builtin.routing import RoutingHandler
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.errors import command
from tailrace.protocol.schema.effects import DROPS_ROWS
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table

log = logging.getLogger(__name__)


class Merge(RoutingHandler):
    """No event can empty part of a table, so an event that would empty one shard never gets the merged name."""

    name = "merge"

    def __init__(self, tables: object, to: object, shard_column: object = "_shard", stale: object = "halt") -> None:
        super().__init__(tables, to)
        is_off = str(shard_column).lower() == "false"
        self._column = None if is_off else options.text("shard-column", shard_column)
        if (choice := str(stale).strip().lower()) not in ("halt", "accept"):
            raise ValueError('takes "halt" or "accept" for stale')
        self._accepts = choice == "accept"

    def transform_table(self, table: Table) -> Table:
        columns, key = table.columns, table.key
        if self._column:
            if self._column.lower() in (column.name.lower() for column in columns):
                problem = f"adds the column {self._column!r}, which {label(table)} already has"
                raise self.error("handler.duplicate_column", problem, "Set shard-column to another name.")
            columns += (Column(self._column, "varchar", False, length=255, charset="utf8mb4", declared="varchar(255)"),)
            key = key and (self._column, *key)
        return Table(*self.name_for(table.db, table.name), columns, key)

    def transform_row(self, row: Row) -> Row:
        row.definition = table = self.definition_of(row)
        if self._column:
            for image in images(row):
                image[self._column] = f"{row.db}.{row.table}"
        row.db, row.table = table.db, table.name
        return row

    def transform_ddl(self, ddl: Ddl) -> Ddl | None:
        if not self.covers(ddl):
            return self.forward_ddl(ddl)
        merged = self.name_for(ddl.db or "", ddl.table or "")
        if what := _why_stale(ddl):
            shard, name = f"{ddl.db}.{ddl.table}", ".".join(merged)
            if not self._accepts:
                raise self.error(
                    "handler.stale_shard",
                    f"cannot remove the earlier rows of the shard {shard!r} from {name!r}, and that shard {what}",
                    'Add stale = "accept" to the handler to continue with those rows left in the destinations. '
                    f"To get rid of them, then delete them there and run: {command('snapshot TABLE')}",
                )
            log.warning("The shard %r %s. Destinations keep its earlier rows in %r.", shard, what, name)
            return None
        if not ddl.sql:
            return None
        # The shards' definitions may differ, so destinations learn of new columns from rows.
        (ddl.db, ddl.table), ddl.outcome = merged, None
        return ddl


def _why_stale(ddl: Ddl) -> str | None:
    outcome = ddl.outcome or DdlOutcome()
    if ddl.op == "truncate":
        return "is snapshotted again" if (ddl.tx or "").startswith("snapshot-") else "is truncated"
    if not outcome.exists:
        return "is dropped or renamed"
    if DROPS_ROWS in ddl.effects:
        return "loses rows by DDL"
    columns = outcome.definition.columns if outcome.definition else ()
    if any(source not in (None, each.name) for each, source in zip(columns, outcome.sources or (), strict=False)):
        return "has a column renamed"
    return None
