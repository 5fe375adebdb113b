"""Plans the schema changes by which a destination follows DDL and the definitions that rows come with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tailrace.actors.sinks.tables.settings import fill_template
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.batch.records import DdlRecord, SnapshotEnd
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.schema.effects import BRINGS_ROWS, DROPS_ROWS
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table
from tailrace.protocol.tables import schema_diff
from tailrace.protocol.tables.hints import then_restart
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName


@dataclass
class SchemaPlan:
    """The calls to make on the writer, and the resulting tables by their source's names. None removes a table."""

    steps: list[Callable[[], None]] = field(default_factory=list)
    tables: dict[TableName, DestinationTable | None] = field(default_factory=dict)


@dataclass
class SchemaPlanner:
    """Makes plans, and so finds every refusal before any change. The writer must have been given all earlier rows."""

    writer: TableWriter
    tables: Mapping[TableName, DestinationTable]
    """The destination's tables by their source's names. `apply` replaces the mapping, and never changes it."""
    can_snapshot: bool
    """Whether the stream takes a new snapshot of a table whose rows DDL has changed."""
    fills_new_tables: bool = False
    """Whether a snapshot gives each new table the rows that it already has in the source."""

    def apply(self, plan: SchemaPlan) -> None:
        """Pass a plan's changes to the writer, without a commit, and update `tables`."""
        for step in plan.steps:
            step()
        if plan.tables:
            self.tables = {source: table for source, table in {**self.tables, **plan.tables}.items() if table}

    def plan_rows(self, definition: Table) -> SchemaPlan:
        """Return the plan after which the destination can take rows with this definition."""
        writer, plan = self.writer, SchemaPlan()
        new = schema_diff.apply_as_text(definition, writer.settings.as_text)
        if (table := self.tables.get((new.db, new.name))) is None:
            self._protect_loaded_rows(new)
            self._create(plan, new, None)
        elif not writer.has_table(table.name):
            raise self._missing(table)
        elif table.schema != new:
            # The first rows of an announced table show what the handlers make of it.
            if table.schema == table.announced and not writer.has_rows(table):
                diff = schema_diff.diff_by_name(table.schema, new)
            else:
                diff = schema_diff.diff_for_rows(table.schema, new, lambda column: not writer.has_rows(table, column))
            if diff.schema != table.schema:
                self._alter(plan, table, diff)
                plan.tables[new.db, new.name] = table._replace(schema=diff.schema)
        return plan

    def plan_ddl(self, ddl: DdlRecord) -> SchemaPlan:
        """Return the plan that follows a DDL record, which may also be the start or end of a snapshot."""
        plan, outcome = SchemaPlan(), ddl.outcome or DdlOutcome()
        if isinstance(ddl, SnapshotEnd):
            return plan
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
        new = outcome.definition and outcome.definition._replace(db=ddl.db, name=ddl.table)
        new = new and schema_diff.apply_as_text(new, self.writer.settings.as_text)
        if (table := self.tables.get(origin)) is None:
            if BRINGS_ROWS in ddl.effects:
                self._require_snapshot(source)
            if new and ddl.op != "truncate":
                if ddl.sql and outcome.sources is not None and not (ddl.effects and self.can_snapshot):
                    self._protect_loaded_rows(new)
                self._create(plan, new, new)
        elif self.writer.has_table(table.name):
            self._change(plan, ddl, table, source, new, outcome.sources)
        elif ddl.op == "truncate":
            plan.tables[source] = None
            self._create(plan, new or table.schema, new or table.announced)
        else:
            raise self._missing(table)
        return plan

    def _change(
        self,
        plan: SchemaPlan,
        ddl: DdlRecord,
        table: DestinationTable,
        source: TableName,
        new: Table | None,
        sources: Sequence[str | None] | None,
    ) -> None:
        """Empty, alter and rename an existing table, as far as the DDL requires."""
        writer, origin, name = self.writer, (table.schema.db, table.schema.name), table.name
        # A table that is created again has no sources.
        empties = ddl.op == "truncate" or bool(new and ddl.sql and sources is None)
        if not empties and set(ddl.effects) - ({BRINGS_ROWS} if origin != source else set()):
            self._require_snapshot(source)
        renamed = table.schema._replace(db=source[0], name=source[1])
        diff = schema_diff.diff_for_ddl(table, new, sources) if new else schema_diff.diff_by_name(renamed, renamed)
        if not empties and self.can_snapshot and set(ddl.effects) - {BRINGS_ROWS}:
            # The rows may not fit a narrower column or another key, and a snapshot brings them again.
            narrows = any(was != now and not schema_diff.widens(was, now) for was, now in diff.pairs(table.schema))
            empties = narrows or diff.changes_key(table.schema)
        if empties:
            plan.steps.append(partial(writer.truncate_table, table.name))
        self._alter(plan, table, diff, empties)
        if origin != source:
            plan.tables[origin] = None
            if (name := self._free_name(plan, source)) != table.name:
                plan.steps.append(partial(writer.rename_table, table.name, name))
        if (after := DestinationTable(name, diff.schema, new or table.announced)) != table:
            plan.tables[source] = after

    def _alter(self, plan: SchemaPlan, table: DestinationTable, diff: SchemaDiff, is_emptied: bool = False) -> None:
        writer, key = self.writer, diff.schema.key
        self._require_key(diff.schema)
        for was, column in () if is_emptied else diff.pairs(table.schema):
            is_respelled = schema_diff.turns_to_text(was, column) and not writer.casts_to_text(was)
            if is_respelled and (column.name in key or not key) and writer.has_rows(table, was):
                raise TailraceError(
                    f"as-text would spell the values that {writer.name} has in {table.source}.{was.name} differently "
                    "from the stream, so changes would not find their rows.",
                    code="table.as_text_on_key",
                    hint=f"In the destination, {writer.describe_step('empty', table)}\n{_snapshot_hint(table)}",
                )
        if writer.needs_alter(table, diff):
            plan.steps.append(partial(writer.alter_table, table, diff))

    def _create(self, plan: SchemaPlan, schema: Table, announced: Table | None) -> None:
        self._require_key(schema)
        source = (schema.db, schema.name)
        plan.tables[source] = table = DestinationTable(self._free_name(plan, source), schema, announced)
        plan.steps.append(partial(self.writer.create_table, table))

    def _drop(self, plan: SchemaPlan, source: TableName) -> None:
        if table := self.tables.get(source):
            plan.steps.append(partial(self.writer.drop_table, table.name))
            plan.tables[source] = None

    def _free_name(self, plan: SchemaPlan, source: TableName) -> TableName:
        """Return the destination's name for a table. Raise if another table has it, or drop that in a takeover."""
        writer, shown = self.writer, ".".join(source)
        name = writer.name_for(*source)
        if any(writer.same_name(name, each) for each in writer.reserved_names):
            raise TailraceError(
                f"{shown} has the name of one of Tailrace's own tables in {writer.name}.",
                code="table.reserved_name",
                hint=then_restart("Leave it out with --tables '!*._tailrace_*'."),
            )
        ours = [other for other, table in self.tables.items() if writer.same_name(table.name, name)]
        if others := [other for other in ours if other not in plan.tables]:
            template = "{db}_{table}" if others[0][0] != source[0] else "{table}_2"
            raise TailraceError(
                f"{shown} and {'.'.join(others[0])} would both be {writer.format_name(name)} in {writer.name}.",
                code="table.name_conflict",
                hint=f"To name it {fill_template(template, *source)}, add table={template} to the URL and run again.",
            )
        if not ours and writer.has_table(name):
            if not writer.settings.takeover:
                raise TailraceError(
                    f"{writer.name} has a table {writer.format_name(name)} that this stream did not create.",
                    code="table.already_exists",
                    hint=f"Rename it. Or, to drop it and put {shown} there, add takeover=true to the URL.",
                )
            plan.steps.append(partial(writer.drop_table, name))
        return name

    def _protect_loaded_rows(self, schema: Table) -> None:
        """Refuse to take over what looks like this table's rows, such as a loaded dump, if no snapshot follows."""
        writer = self.writer
        if self.fills_new_tables or not writer.settings.takeover:
            return
        table = DestinationTable(writer.name_for(schema.db, schema.name), schema)
        known = (*writer.reserved_names, *(own.name for own in self.tables.values()))
        if any(writer.same_name(table.name, each) for each in known) or not writer.has_table(table.name):
            return
        if writer.shares_columns(table) and writer.has_rows(table):
            then = f"\n{_snapshot_hint(table)}" * self.can_snapshot
            raise TailraceError(
                f"{writer.name} has rows in {writer.format_name(table.name)}. A takeover drops them, and no snapshot "
                f"of {table.source} follows, so the table is unchanged.",
                code="table.takeover_drops_rows",
                hint=f"Rename it; or, in the destination, {writer.describe_step('drop', table)}{then}",
            )

    def _require_key(self, schema: Table) -> None:
        if not schema.key and not self.writer.keyless_tables:
            raise TailraceError(
                f"{self.writer.name} cannot keep {schema.db}.{schema.name}, because that table has no primary key.",
                code="table.no_key",
                hint=then_restart("Give the table a primary key, or leave it out with --tables."),
            )

    def _require_snapshot(self, source: TableName) -> None:
        if not self.can_snapshot and not self.writer.settings.accepts_stale:
            raise TailraceError(
                f"DDL changed the rows of {'.'.join(source)} without row events, and binlog files have no snapshot.",
                code="table.rows_not_logged",
                hint="To go on with the stale rows that the destination has, add stale=accept to its URL.",
            )

    def _missing(self, table: DestinationTable) -> TailraceError:
        return TailraceError(
            f"{self.writer.name} no longer has {self.writer.format_name(table.name)}, its table for {table.source}.",
            code="table.missing",
            hint=f"In the destination, {self.writer.describe_step('create', table)}\n{_snapshot_hint(table)}",
        )


def _snapshot_hint(table: DestinationTable) -> str:
    return f"Then request a snapshot of {table.source} with `{command('snapshot TABLE')}`, and run again."
