"""Plans the schema changes by which a destination follows DDL and the definitions that rows come with.

A table follows a change in place if it can. If its rows may then differ from the source's, it is stale. If its rows may
not even fit, it is frozen instead: it stays as it is, and takes no changes. In both cases a snapshot follows,
which the module `repairs` applies.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tailrace.actors.sinks.tables.indexes import indexes_after, plan_with_indexes
from tailrace.actors.sinks.tables.names import free_name, protect_loaded_rows
from tailrace.actors.sinks.tables.plan import SchemaPlan
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.batch.records import DdlRecord
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.defaults import added_values
from tailrace.protocol.schema.effects import BRINGS_ROWS, CONVERTS_VALUES, DROPS_ROWS, FILLS_COLUMN
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.snapshot.records import REPEATS_CHANGES
from tailrace.protocol.snapshot.requirements import SnapshotRequirements
from tailrace.protocol.tables import schema_diff
from tailrace.protocol.tables.column_options import apply_options, option_of, unused_names
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName
from tailrace.protocol.tables.shards import label_of, merged_name, shard_in
from tailrace.protocol.tables.values import AS_TEXT

logger = logging.getLogger(__name__)


@dataclass
class SchemaPlanner:
    """Makes plans, and so finds every refusal before any change. The writer must have been given all earlier rows."""

    writer: TableWriter
    tables: Mapping[TableName, DestinationTable]
    """The destination's tables by their source's names. `apply` replaces the mapping, and never changes it."""
    can_snapshot: bool
    """Whether the stream can take a new snapshot of a table. Binlog files cannot."""
    requirements: SnapshotRequirements = field(default_factory=SnapshotRequirements)
    fills_new_tables: bool = False
    """Whether a snapshot gives each new table the rows that it already has in the source."""
    _warned: set[tuple[str, str]] = field(default_factory=set, init=False)

    def apply(self, plan: SchemaPlan) -> None:
        """Pass a plan's changes to the writer, without a commit, and update `tables`."""
        for step in plan.steps:
            step()
        if plan.tables:
            self.tables = {source: table for source, table in {**self.tables, **plan.tables}.items() if table}

    def can_repair(self, schema: Table) -> bool:
        """Return whether this table's rows can be read again."""
        return self.can_snapshot and self._allows_repair(schema)

    def _allows_repair(self, schema: Table) -> bool:
        return self.requirements.allows_repair(schema._replace(name=merged_name(schema[:2])[1]))

    def converted(self, definition: Table) -> Table:
        """Return a definition with the types that the URL's options give its columns."""
        columns = tuple(column._replace(inputs=None) if column.generated else column for column in definition.columns)
        options = self.writer.settings.column_options
        converted = apply_options(Table(*merged_name(definition[:2]), columns, definition.key), options)
        for unused in set(unused_names(converted, options)) - self._warned:
            self._warned.add(unused)
            logger.warning("%s names %r, but there is no such column of a type that it converts.", *unused)
        return converted._replace(name=definition.name)

    # Rows

    def plan_rows(self, definition: Table) -> SchemaPlan:
        """Return the plan after which the destination can take rows with this definition, or ignores them."""
        plan, source, new = SchemaPlan(), (definition.db, definition.name), self.converted(definition)
        if (table := self.tables.get(source)) is None:
            if not definition.shadow_of:
                self._protect_loaded_rows(new)
                plan.tables[source] = self._create(plan, source, new, None)
        else:
            staging = table.staging and self._take_rows(plan, table.staging, new)
            after = self._take_rows(plan, table, new)
            if staging and staging.is_frozen:
                after = self._stale(plan, after, freezes=True)
                plan.repairs.append(source)
            elif after.is_frozen and table.is_exact:
                plan.repairs.append(source)
            if (after := after._replace(staging=after.staging and staging)) != table:
                plan.tables[source] = after
        return plan

    def _take_rows(self, plan: SchemaPlan, table: DestinationTable, new: Table) -> DestinationTable:
        writer = self.writer
        if table.is_frozen or table.schema == new:
            return table
        # The first rows of an announced table show what the handlers make of it.
        if table.schema == table.announced and not writer.has_rows(table):
            diff = schema_diff.diff_by_name(table.schema, new)
        else:
            diff = schema_diff.diff_for_rows(table.schema, new, lambda column: not writer.has_rows(table, column))
        if diff.schema == table.schema:
            return table
        if self._needs_other_values(table, diff):
            return table._replace(is_stale=True, is_frozen=True)
        return self._alter(plan, table, diff)

    def _needs_other_values(self, table: DestinationTable, diff: SchemaDiff) -> bool:
        """Return whether an option of the URL now converts a column in a way that only a snapshot can."""
        writer = self.writer
        for was, column in diff.pairs(table.schema):
            is_cast = column.declared == AS_TEXT and not option_of(was) and writer.casts_to_text(was)
            if option_of(was) == option_of(column) or is_cast or not writer.has_rows(table):
                continue
            if self.can_repair(table.schema) and self._is_replaceable(table):
                return True
            is_compared = column.name in diff.schema.key or not diff.schema.key
            if (column.declared != AS_TEXT or is_compared) and writer.has_rows(table, was):
                raise TailraceError(
                    f"{option_of(column) or 'the URL'} would spell the values that {writer.name} has in "
                    f"{table.source}.{was.name} differently from the stream, and no snapshot can replace them.",
                    code="table.as_text_on_key",
                    hint=f"Use the earlier URL again. Or, in the destination, {writer.describe_step('empty', table)}",
                )
        return False

    # DDL

    def plan_ddl(self, ddl: DdlRecord) -> SchemaPlan:
        """Return the plan that follows a DDL record."""
        plan, outcome = SchemaPlan(), ddl.outcome or DdlOutcome()
        if ddl.db is None or ddl.table is None:
            for source in self.tables:
                if source[0] == ddl.db and DROPS_ROWS in ddl.effects:
                    self._drop(plan, source)
            return plan
        source = (ddl.db, ddl.table)
        origin = outcome.renamed_from or source
        if not outcome.exists or origin != source:
            self._drop(plan, source)
        if not outcome.exists:
            return plan
        new = outcome.definition and self.converted(outcome.definition._replace(db=ddl.db, name=ddl.table))
        if table := self.tables.get(origin):
            plan.tables[origin] = None
            plan.tables[source] = self._change(plan, ddl, outcome, table, new)
        elif not outcome.real_table:
            if BRINGS_ROWS in ddl.effects:
                self._require_snapshot(source, self.can_snapshot)
            if new and ddl.op != "truncate":
                if ddl.sql and outcome.sources is not None and not (ddl.effects and self.can_snapshot):
                    self._protect_loaded_rows(new)
                is_stale = self.can_repair(new) and bool({BRINGS_ROWS, CONVERTS_VALUES} & set(ddl.effects))
                if table := self._create(plan, source, new, new, outcome):
                    plan.tables[source] = table._replace(is_stale=table.is_stale or is_stale)
        return plan

    def _change(
        self, plan: SchemaPlan, ddl: DdlRecord, outcome: DdlOutcome, table: DestinationTable, new: Table | None
    ) -> DestinationTable:
        """Empty, alter and rename an existing table and its staging table, as far as the DDL requires."""
        source = (ddl.db or "", ddl.table or "")
        is_renamed = source != (origin := table.schema[:2])
        if REPEATS_CHANGES in ddl.effects and self._is_replaceable(table):
            return self._stale(plan, table, freezes=True)
        is_unknown = ddl.sql and ddl.outcome and not new and ddl.op != "truncate"
        if is_unknown and self.can_snapshot and self._is_replaceable(table):
            plan.repairs.append(source)  # The statement may have dropped or renamed any column.
            table = self._stale(plan, table, freezes=True)
        # A table that is created again has no sources.
        is_created = bool(new and ddl.sql and outcome.sources is None)
        empties = ddl.op == "truncate" or is_created
        effects = set(ddl.effects) - {BRINGS_ROWS if is_renamed else "", DROPS_ROWS if empties else ""}
        fills: Mapping[str, Any] = {}
        if effects == {FILLS_COLUMN} and (values := self._constant_fills(plan, source, outcome)) is not None:
            fills, effects = values, set()
        if effects:
            if not empties:
                self._require_snapshot(source, self.can_repair(table.schema))
            table = self._stale(plan, table)
            if outcome.real_table and self.can_snapshot:  # It was copied before it became a shadow table.
                plan.repairs.append(source)

        def follow(each: DestinationTable) -> DestinationTable:
            renamed = each.schema._replace(db=source[0], name=source[1])
            if each.is_frozen:
                return each._replace(schema=renamed)
            diff = schema_diff.diff_by_name(renamed, renamed)
            diff = schema_diff.diff_for_ddl(each, new, outcome.sources) if new else diff
            if empties:
                self._empty(plan, each)
            elif not each.is_staging and self._must_freeze(each, diff):
                plan.repairs += [source] * each.is_exact
                frozen = self._rename_columns(plan, each, diff)._replace(is_stale=True, is_frozen=True)
                return frozen._replace(schema=frozen.schema._replace(db=source[0], name=source[1]))
            elif fills:
                diff = diff._replace(fills=self._encoded(each._replace(schema=diff.schema), diff.added(), fills))
            after = self._alter(plan, each, diff, outcome)
            return (
                after._replace(schema=renamed) if after.is_frozen else after._replace(announced=new or each.announced)
            )

        staging = table.staging and follow(table.staging)
        table = follow(table)._replace(staging=staging)
        return self._rename(plan, table, origin) if is_renamed else table

    def _constant_fills(self, plan: SchemaPlan, source: TableName, outcome: DdlOutcome) -> dict[str, Any] | None:
        """Return the value of each new column in the existing rows, or None if a snapshot must bring them."""
        values = added_values(outcome)
        if values is None or not self.requirements.keeps_values(values):
            return None
        if not self.writer.fills_columns and any(value is not None for value in values.values()):
            plan.repairs.append(source)  # The reader takes no snapshot for this DDL.
            return None
        return values

    def _encoded(self, table: DestinationTable, added: list[Column], fills: Mapping[str, Any]) -> dict[str, object]:
        columns = [column for column in added if fills.get(column.name) is not None]
        row = tuple(fills[column.name] for column in columns)
        return next(self.writer.encode(table, columns, [row]).dicts()) if columns else {}

    def _must_freeze(self, table: DestinationTable, diff: SchemaDiff) -> bool:
        """Rows that are not the source's may not fit a narrower column or another key."""
        if self._needs_other_values(table, diff):
            return True
        if table.is_exact or not self.can_snapshot:
            return False
        narrows = any(
            was != now and not schema_diff.widens(was, now) and not self.writer.stores_alike(table, was, now)
            for was, now in diff.pairs(table.schema)
        )
        return (narrows or diff.changes_key(table.schema)) and self.writer.has_rows(table)

    def _rename_columns(self, plan: SchemaPlan, table: DestinationTable, diff: SchemaDiff) -> DestinationTable:
        """Apply only the renames of `diff`, since a staging table's columns are matched by name."""
        renamed = {old: new for new, old in diff.sources.items()}
        if len({renamed.get(each.name, each.name).lower() for each in table.schema.columns}) < len(
            table.schema.columns
        ):
            renamed = {}

        def rename(old: Table) -> Table:
            columns = tuple(column._replace(name=renamed.get(column.name, column.name)) for column in old.columns)
            return diff.schema._replace(columns=columns, key=tuple(renamed.get(name, name) for name in old.key))

        sources = {renamed.get(column.name, column.name): column.name for column in table.schema.columns}
        after = self._alter(plan, table, SchemaDiff(rename(table.schema), sources))
        return after._replace(announced=table.announced and rename(table.announced))

    # Steps

    def _rename(self, plan: SchemaPlan, table: DestinationTable, origin: TableName) -> DestinationTable:
        """Rename a table whose schema already has its new name."""
        if (name := free_name(self.writer, self.tables, plan, table.schema[:2])) != table.name:
            plan.call(self.writer.rename_table, table.name, name)
        return table._replace(name=name)

    def _empty(self, plan: SchemaPlan, table: DestinationTable) -> None:
        plan.call(self.writer.truncate_table, table.name)

    def _alter(
        self, plan: SchemaPlan, table: DestinationTable, diff: SchemaDiff, outcome: DdlOutcome | None = None
    ) -> DestinationTable:
        writer = self.writer
        self._require_key(diff.schema)
        after = table._replace(
            schema=diff.schema, indexes=indexes_after(writer, table, diff, outcome and outcome.indexes)
        )

        def alter() -> None:
            if writer.needs_alter(table, diff):
                plan.call(writer.alter_table, table, diff)

        plan_with_indexes(writer, plan, table, after, alter)
        return after

    def _create(
        self,
        plan: SchemaPlan,
        source: TableName,
        schema: Table,
        announced: Table | None,
        outcome: DdlOutcome | None = None,
    ) -> DestinationTable | None:
        writer = self.writer
        self._require_key(schema)
        bare = DestinationTable(free_name(writer, self.tables, plan, source), schema, announced)
        bare = bare._replace(ignores_cascades=not writer.settings.follows_cascades)
        table = bare._replace(indexes=indexes_after(writer, bare, SchemaDiff(schema, {}), outcome and outcome.indexes))
        plan_with_indexes(writer, plan, bare, table, lambda: plan.call(writer.create_table, bare))
        return table

    def plan_drop(self, source: TableName) -> SchemaPlan:
        """Return the plan that drops a table, if the destination has it."""
        self._drop(plan := SchemaPlan(), source)
        return plan

    def _drop(self, plan: SchemaPlan, source: TableName) -> None:
        if table := self.tables.get(source):
            plan.call(self.writer.drop_table, self._without_staging(plan, table).name)
            plan.tables[source] = None

    def _protect_loaded_rows(self, schema: Table) -> None:
        if self.writer.settings.takeover and not self.fills_new_tables and not shard_in(schema[:2]):
            protect_loaded_rows(self.writer, self.tables, schema)

    def _require_key(self, schema: Table) -> None:
        is_sequence = any(column.sequence for column in schema.columns)
        if not (schema.key or self.writer.keyless_tables or (is_sequence and self.writer.keeps_sequences)):
            raise TailraceError(
                f"{self.writer.name} cannot keep {label_of(schema[:2])}, because that table has no primary key. "
                f"{self.writer.key_purpose}".strip(),
                code="table.no_key",
                hint="Give the table a primary key.",
            )

    def _require_snapshot(self, source: TableName, is_possible: bool, cause: str = "DDL") -> None:
        if not is_possible and not self.writer.settings.accepts_stale:
            why = (
                "a row filter's ops drop a part of its snapshot"
                if self.can_snapshot
                else "binlog files have no snapshot"
            )
            raise TailraceError(
                f"{cause} changed the rows of {label_of(source)} without row events, and {why}.",
                code="table.rows_not_logged",
                hint="To go on with the stale rows that the destination has, add stale=accept to its URL.",
            )

    def _stale(self, plan: SchemaPlan, table: DestinationTable, *, freezes: bool = False) -> DestinationTable:
        """Return the table as one that waits for a snapshot which has not yet started."""
        if not self._is_replaceable(table):
            return table
        return self._without_staging(plan, table)._replace(is_stale=True, is_frozen=table.is_frozen or freezes)

    def _is_replaceable(self, table: DestinationTable) -> bool:
        """Handlers that give a table no DDL, as `outbox` does, leave only a snapshot's rows, which are upserted."""
        has_markers = bool(table.announced or table.staging or self.requirements.passes_snapshots)
        return has_markers and self._allows_repair(table.schema)

    def _without_staging(self, plan: SchemaPlan, table: DestinationTable) -> DestinationTable:
        if table.staging:
            plan.call(self.writer.drop_table, table.staging.name)
        return table._replace(staging=None)
