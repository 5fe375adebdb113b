"""Makes one table of several shards."""

import logging

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.routing import RoutingHandler
from tailrace.actors.handlers.builtin.rule import images, label
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema.effects import DROPS_ROWS
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table

log = logging.getLogger(__name__)


class Merge(RoutingHandler):
    """No event can empty a part of a table, so what would empty one shard never goes out under the merged name."""

    name = "merge"

    def __init__(self, tables: object, to: object, shard_column: object = "_shard", stale: object = "halt") -> None:
        super().__init__(tables, to)
        is_off = str(shard_column).lower() == "false"
        self._column = None if is_off else options.text("shard-column", shard_column)
        if (choice := str(stale).strip().lower()) not in ("halt", "accept"):
            raise ValueError('takes "halt" or "accept" for stale')
        self._accepts = choice == "accept"

    def shape(self, table: Table) -> Table:
        columns, key = table.columns, table.key
        if self._column:
            if self._column.lower() in (column.name.lower() for column in columns):
                raise self.error(
                    f"adds the column {self._column!r}, which {label(table)} has already", "Set another shard-column."
                )
            columns += (Column(self._column, "varchar", False, length=255, charset="utf8mb4", declared="varchar(255)"),)
            key = key and (self._column, *key)
        return Table(*self.name_for(table.db, table.name), columns, key)

    def row(self, row: Row) -> Row:
        row.definition = shape = self.shape_of(row)
        if self._column:
            for image in images(row):
                image[self._column] = f"{row.db}.{row.table}"
        row.db, row.table = shape.db, shape.name
        return row

    def ddl(self, ddl: Ddl) -> Ddl | None:
        if not self.covers(ddl):
            return self.passed_on(ddl)
        merged = self.name_for(ddl.db or "", ddl.table or "")
        if what := _unsettles(ddl):
            shard, name = f"{ddl.db}.{ddl.table}", ".".join(merged)
            if not self._accepts:
                raise self.error(
                    f"cannot take the earlier rows of the shard {shard!r} out of {name!r}, and that shard {what}",
                    'To go on with those rows left in destinations, add stale = "accept" to the handler. '
                    "To be rid of them, then delete them there and copy the shard again with `tailrace snapshot`.",
                )
            log.warning("The shard %r %s. Destinations keep its earlier rows in %r.", shard, what, name)
            return None
        if not ddl.sql:
            return None
        # One shard's definition is not the others', so destinations learn of new columns from rows.
        (ddl.db, ddl.table), ddl.outcome = merged, None
        return ddl


def _unsettles(ddl: Ddl) -> str | None:
    outcome = ddl.outcome or DdlOutcome()
    if ddl.op == "truncate":
        return "is copied again" if (ddl.tx or "").startswith("snapshot-") else "is truncated"
    if not outcome.exists:
        return "is dropped or renamed"
    if DROPS_ROWS in ddl.effects:
        return "loses rows by DDL"
    columns = outcome.definition.columns if outcome.definition else ()
    if any(source not in (None, each.name) for each, source in zip(columns, outcome.sources or (), strict=False)):
        return "has a column renamed"
    return None
