"""Holds the changes that the writer has not yet been given, and keeps rows and cascades in the source's order."""

from typing import Any

from tailrace.actors.sinks.tables.buffer import TableBuffer
from tailrace.actors.sinks.tables.cascades import CascadeRunner
from tailrace.actors.sinks.tables.plan import SchemaPlan
from tailrace.actors.sinks.tables.repairs import RepairPlanner
from tailrace.actors.sinks.tables.requests import RepairRequests
from tailrace.actors.sinks.tables.router import RowRouter
from tailrace.protocol.batch.format import Op
from tailrace.protocol.schema.table import Table
from tailrace.protocol.tables.cascade_queue import CascadeQueue
from tailrace.protocol.tables.payload import unpack_images
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName


class PendingChanges:
    """The buffer of each table, the routes into them, and the cascades that follow the buffered rows."""

    def __init__(self, planner: RepairPlanner, requests: RepairRequests) -> None:
        self._planner, self._requests = planner, requests
        self._buffers: dict[TableName, dict[TableName, TableBuffer]] = {}
        """By the source's name, and then by the destination's."""
        self._cascades = CascadeQueue()
        self.routes: dict[bytes, RowRouter] = {}
        """By packed definition. They are forgotten whenever a table changes."""
        self.table: TableName | None = None
        """The table that is being written, and that a refusal would therefore be about."""

    def buffer(self, table: DestinationTable, definition: Table) -> TableBuffer:
        """Return the buffer of a table or a staging table, for rows with this definition."""
        buffers = self._buffers.setdefault((definition.db, definition.name), {})
        if table.name not in buffers:
            buffers[table.name] = TableBuffer(self._planner.writer, table, definition)
        return buffers[table.name]

    def add(self, route: RowRouter, op: int, images: Any, partial: bool) -> None:
        """Hold the rows of one record, and the cascade that they cause."""
        if (parent := route.parent) and isinstance(images, bytes):
            images, partial = unpack_images(images)
        if parent and parent.reaches_itself and op == Op.UPDATE and len(images) > 2:
            # Each row's cascade must see the table as it was just after that row.
            for at in range(0, len(images), 2):
                self.add(route, op, images[at : at + 2], partial)
            return
        if self._cascades.changes and self._cascades.must_precede(route.source, is_delete=op == Op.DELETE):
            self.write_cascades()
        self.table = route.source
        if not route.apply(op, images, partial):
            self._mark_stale(route.source, self._planner.plan_repair(route.source))
        if parent:
            self._cascades.add(parent, images)

    def on_applied(self, plan: SchemaPlan) -> None:
        """Forget what a plan has outdated. Its tables must have been written before it."""
        for source in plan.tables:
            self._buffers.pop(source, None)
        if plan.steps or plan.tables:
            self.routes.clear()

    def write(self) -> None:
        """Pass everything to the writer, without a commit."""
        self.write_cascades()
        for source in self._buffers:
            self.write_table(source)

    def write_table(self, source: TableName) -> None:
        """Pass one table's rows to the writer."""
        self.table = source
        for buffer in self._buffers.get(source, {}).values():
            buffer.write()
        self.table = None

    def write_cascades(self) -> None:
        """Apply the cascades, after the rows of the tables that they change."""
        if not self._cascades.changes:
            return
        queue, self._cascades = self._cascades, CascadeQueue()
        for source in sorted(queue.targets):
            self.write_table(source)
        runner = CascadeRunner(self._planner.writer, self._planner.tables, self._requests.tables_lacking_rows())
        try:
            for parent, change in queue.changes:
                for source in runner.run(parent, change):
                    self._mark_stale(source, self._planner.plan_missed_cascade(source, is_queued=False))
                runner.tables = self._planner.tables
        finally:
            self.table = runner.table

    def _mark_stale(self, source: TableName, plan: SchemaPlan) -> None:
        """Apply a plan that has no steps, so that the buffers stay valid."""
        self._planner.apply(plan)
        self._requests.add_tables(plan.repairs)
        for buffer in self._buffers.get(source, {}).values():
            buffer.is_exact = False
        if plan.tables:
            self.routes.clear()
