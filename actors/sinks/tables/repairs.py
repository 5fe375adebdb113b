"""Plans how a snapshot replaces a table's rows: it fills a staging table, which then replaces the table in one step."""

import logging
import os
from collections.abc import Iterable

from tailrace.actors.sinks.tables.indexes import indexes_after, plan_with_indexes, with_lookup
from tailrace.actors.sinks.tables.plan import SchemaPlan
from tailrace.actors.sinks.tables.planner import SchemaPlanner
from tailrace.protocol.batch.records import DdlRecord
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.schema.cascade import Cascade
from tailrace.protocol.snapshot.records import is_cascade_repair
from tailrace.protocol.tables import schema_diff
from tailrace.protocol.tables.schema_diff import STAGING_PREFIX, DestinationTable, TableName

logger = logging.getLogger(__name__)


class RepairPlanner(SchemaPlanner):
    """Adds the plans for snapshots, and for tables that need one."""

    def plan_snapshot_start(self, start: DdlRecord, *, truncates: bool) -> SchemaPlan:
        """Return the plan for the start of a table's snapshot. With `truncates`, it replaces the earlier rows."""
        source, outcome, writer = (start.db or "", start.table or ""), start.outcome, self.writer
        if not ((table := self.tables.get(source)) and outcome and outcome.definition):
            if outcome and (real := outcome.real_table):
                text = "%s does not get %r, which is named like a shadow table of an online schema change of %r."
                logger.warning(text, writer.name, ".".join(source), real)
            return self.plan_ddl(start)
        plan, schema = SchemaPlan(), self.converted(outcome.definition._replace(db=source[0], name=source[1]))
        table = self._without_staging(plan, table)
        if not ((truncates or table.is_frozen) and writer.has_rows(table)):
            if is_cascade_repair(start.tx) and not truncates and writer.has_rows(table):
                self._warn_of_kept_rows(table)
            table = table._replace(is_stale=False, is_frozen=False, has_row_repairs=False)
            plan.tables[source] = self._change(plan, start, outcome, table, schema)
            return plan
        # The staging table starts with what the handlers made of the table.
        diff = schema_diff.diff_for_ddl(table, schema, None) if table.announced else schema_diff.SchemaDiff(schema, {})
        self._require_key(diff.schema)
        staging = DestinationTable((table.name[0], STAGING_PREFIX + os.urandom(6).hex()), diff.schema, schema)
        plan.call(writer.create_table, staging)
        indexes = tuple(
            each._replace(for_cascades=False) for each in indexes_after(writer, table, diff, outcome.indexes)
        )
        plan.tables[source] = table._replace(staging=staging._replace(indexes=indexes))
        return plan

    def plan_snapshot_end(self, source: TableName) -> SchemaPlan:
        """Return the plan that replaces a table with its staging table, if it has one."""
        plan = SchemaPlan()
        if (table := self.tables.get(source)) and table.staging:
            plan.tables[source] = after = self._replace(plan, table, table.staging)
            plan.repairs += [source] * (after.is_stale and not after.awaited)
        return plan

    def _replace(self, plan: SchemaPlan, table: DestinationTable, staging: DestinationTable) -> DestinationTable:
        writer, diff = self.writer, schema_diff.diff_by_name(table.schema, staging.schema)
        indexes = indexes_after(writer, table, diff, [index.columns for index in staging.indexes])
        bare = staging._replace(indexes=())
        plan_with_indexes(writer, plan, staging, bare)  # This drops the staging table's own indexes.
        after = bare._replace(name=table.name, indexes=indexes, ignores_cascades=table.ignores_cascades)
        plan_with_indexes(writer, plan, table, after, lambda: plan.call(writer.replace_table, table, bare))
        return after

    def plan_repair(self, source: TableName) -> SchemaPlan:
        """Return the plan for a table that has missed a change, and of which the reader takes no snapshot by itself."""
        plan, table = SchemaPlan(), self.tables[source]
        if not self._is_replaceable(table):
            return SchemaPlan(repairs=[source])
        # A running snapshot is completed first, or else frequent misses could keep any from being completed.
        staging = table.staging and table.staging._replace(is_stale=True)
        if (after := table._replace(is_stale=True, staging=staging)) != table:
            plan.tables[source] = after
            plan.repairs += [source] * table.is_exact
        return plan

    def plan_row_repairs(self, sources: Iterable[TableName]) -> SchemaPlan:
        """Return the plan that records that rows of these tables were requested by key."""
        plan = SchemaPlan()
        for source in sources:
            if table := self.tables.get(source):
                staging = table.staging and table.staging._replace(has_row_repairs=True)
                if (after := table._replace(has_row_repairs=True, staging=staging)) != table:
                    plan.tables[source] = after
        return plan

    def plan_missed_cascade(self, source: TableName, *, is_queued: bool) -> SchemaPlan:
        """Return the plan for a table that a cascade has left stale. With `is_queued`, a snapshot is already due."""
        table = self.tables.get(source)
        is_possible = self.can_repair(table.schema) if table else self.can_snapshot
        self._require_snapshot(source, is_possible, "a foreign-key cascade")
        if not table:
            return SchemaPlan()
        if is_possible and not is_queued:
            if not self._is_replaceable(table):
                self._warn_of_kept_rows(table)
            return self.plan_repair(source)
        becomes_stale = self._is_replaceable(table) and not table.is_stale
        return SchemaPlan(tables={source: table._replace(is_stale=True)} if becomes_stale else {})

    def accepts_repair_without_start(self, source: TableName) -> bool:
        """Return whether to write the rows of a cascade's repair that reach a table without the snapshot's start."""
        table, settings = self.tables[source], self.writer.settings
        if not table.schema.key and settings.follows_cascades and not settings.accepts_stale:
            raise TailraceError(
                f"a foreign-key cascade changed the rows of {table.source}, which has no key, and a handler drops the "
                "Ddl events with which a snapshot replaces them.",
                code="table.rows_not_logged",
                hint="Have the handler pass on Ddl events. To go on with the stale rows, add stale=accept to the URL.",
            )
        self._warn_of_kept_rows(table)
        return bool(table.schema.key)

    def _warn_of_kept_rows(self, table: DestinationTable) -> None:
        if (warning := ("cascade", table.source)) not in self._warned:
            self._warned.add(warning)
            logger.warning(
                "%s may keep rows of %r that a cascade has deleted, since the handlers let a snapshot only add to that "
                "table. To find them, run: %s",
                self.writer.name,
                table.source,
                command("verify"),
            )

    def plan_cascade_option(self) -> SchemaPlan:
        """Return the plan that records the option `cascades`. Any table may have missed one while it was off."""
        plan, ignores = SchemaPlan(), not self.writer.settings.follows_cascades
        for source, table in self.tables.items():
            if table.ignores_cascades != ignores:
                repair = SchemaPlan() if ignores else self.plan_missed_cascade(source, is_queued=False)
                plan.tables[source] = (repair.tables.get(source) or table)._replace(ignores_cascades=ignores)
                plan.repairs += repair.repairs
        return plan

    def plan_lookups(self, cascade: Cascade) -> SchemaPlan:
        """Return the plan that creates the indexes with which this cascade finds its rows."""
        plan, writer = SchemaPlan(), self.writer

        def indexed(table: DestinationTable, columns: tuple[str, ...]) -> DestinationTable:
            after = table if table.is_frozen else with_lookup(table, columns)
            plan_with_indexes(writer, plan, table, after)
            return after

        for step in cascade.steps if writer.applies_cascades and writer.keeps_indexes else ():
            if step.target and (table := plan.tables.get(step.target) or self.tables.get(step.target)):
                staging = table.staging and indexed(table.staging, step.lookup_columns)
                if (after := indexed(table, step.lookup_columns)._replace(staging=staging)) != table:
                    plan.tables[step.target] = after
        return plan

    def plan_upserts(self, source: TableName) -> SchemaPlan:
        """Return the plan for a stale table that gets a snapshot's rows, but not that snapshot's start."""
        return SchemaPlan(
            tables={source: self.tables[source]._replace(announced=None, is_stale=False, is_frozen=False)}
        )

    def plan_freeze(self, sources: Iterable[TableName]) -> SchemaPlan:
        """Return the plan after which these tables take no changes until a snapshot that is known to follow."""
        plan = SchemaPlan()
        for source in sources:
            if (table := self.tables.get(source)) and (table.staging or not table.is_frozen):
                plan.tables[source] = self._stale(plan, table, freezes=True)
        return plan

    def plan_missing(self, source: TableName, *, is_emptied: bool = False) -> SchemaPlan:
        """Return the plan that repairs a table if a user has dropped it or its staging table.

        With `is_emptied`, the next record replaces all its rows anyway.
        """
        plan, writer, table = SchemaPlan(), self.writer, self.tables.get(source)
        if not table or all(writer.has_table(each.name) for each in (table, table.staging) if each):
            return plan
        if not is_emptied:
            self._require_table(table)
        if table.staging or not is_emptied:
            plan.repairs.append(source)
            table = self._stale(plan, table)
        if not writer.has_table(table.name):
            plan.call(writer.create_table, table := table._replace(indexes=()))
        plan.tables[source] = table
        return plan

    def _require_table(self, table: DestinationTable) -> None:
        """Raise for a missing table, unless a snapshot can fill it again."""
        if not self.can_snapshot:
            writer = self.writer
            raise TailraceError(
                f"{writer.name} no longer has {writer.format_name(table.name)}, its table for {table.source}.",
                code="table.missing",
                hint=f"Restore it. Or, in the destination, {writer.describe_step('create', table)}",
            )
