"""Plans the changes to a merged table, which several shards and several streams write.

Each shard has an entry of its own among the destination's tables, with its own columns and types, and is stale or in a
snapshot by itself. So the other planners treat it as any table. This one turns their steps into changes to the shard's
rows, and keeps the merged table wide enough for every shard. A column that a shard lacks is NULL in its rows.

The merged table has an entry too, in each stream that writes it. A stream changes the table only under the schema lock,
and then raises the entry's revision. So the entry with the highest revision describes the table.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.tables.indexes import indexes_after, plan_with_indexes, with_lookup
from tailrace.actors.sinks.tables.names import free_name, require_no_other_stream
from tailrace.actors.sinks.tables.plan import SchemaPlan
from tailrace.actors.sinks.tables.repairs import RepairPlanner
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.batch.records import DdlRecord
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.effects import CASCADES, DROPS_ROWS, FILLS_COLUMN
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.column_options import option_of, supports_as_text
from tailrace.protocol.tables.common_types import common_text, common_type
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName, diff_by_name, is_untyped
from tailrace.protocol.tables.shards import label_of, merged_name, shard_in
from tailrace.protocol.tables.values import kind_of

logger = logging.getLogger(__name__)


class _Fit(NamedTuple):
    """What a merged table needs, to hold the rows of one shard."""

    schema: Table
    conflicts: set[str]
    """The columns that have the shard's type in `schema`, which cannot hold their present values."""
    changes_key: bool

    @property
    def is_lossless(self) -> bool:
        """Whether the table's present rows fit `schema`."""
        return not (self.conflicts or self.changes_key)

    def blockers(self, shards: Iterable[DestinationTable]) -> list[DestinationTable]:
        """Return those of these shards that take changes, and need the table as it is."""
        return [each for each in shards if not each.is_frozen and (self.changes_key or self.conflicts & _names(each))]


def entries_of_others(writer: TableWriter, name: TableName) -> list[DestinationTable]:
    """Return the entries that other streams have for the destination's table with this name, and for its shards."""
    streams = writer.other_streams().values()
    return [table for tables in streams for table in tables.values() if writer.same_name(table.name, name)]


def latest_entry(entries: Iterable[DestinationTable | None]) -> DestinationTable | None:
    """Return the entry that describes a merged table as it is now."""
    return max((each for each in entries if each and each.revision), key=lambda each: each.revision, default=None)


def kept_in_takeover(
    writer: TableWriter, tables: Mapping[TableName, DestinationTable]
) -> dict[TableName, DestinationTable]:
    """Return the entries of the merged tables that other streams write too. These tables are not dropped."""
    return {source: each for source, each in tables.items() if each.revision and entries_of_others(writer, each.name)}


class MergePlanner(RepairPlanner):
    """Adds the plans for shards. A shard that the table cannot hold together with the others waits for them, frozen."""

    def plan_source(self, source: TableName) -> SchemaPlan:
        """Return the plan that must precede a table's or a shard's events, if the handlers treated it otherwise before.

        A table that was written as a whole may have rows of any shard, in any of its columns.
        """
        plan, key = SchemaPlan(), merged_name(source)
        if (shard := shard_in(source)) and source not in self.tables and (table := self.tables.get(key)):
            if not table.revision and shard[0] not in _names(table):
                return self._plan_without_shard_column(table)
            if not table.revision:
                plan.repairs += [key] * (not table.is_exact)
                name = self._without_staging(plan, table).name
                merged = DestinationTable(name, table.schema, revision=1, shard_column=shard[0])
                plan.tables[key] = merged._replace(has_unlisted_shards=True)
            if table.has_unlisted_shards or not table.revision:
                schema, ignores = table.schema._replace(name=source[1]), not self.writer.settings.follows_cascades
                plan.tables[source] = DestinationTable(table.name, schema, ignores_cascades=ignores)
        elif source == key and (table := self.tables.get(key)) and table.revision:
            require_no_other_stream(self.writer, table.name, key)
            shards = self._own_shards(plan, key)
            plan.repairs += [key] * (not all(each.is_exact for each in shards.values()))
            for name, each in shards.items():
                self._without_staging(plan, each)
                plan.tables[name] = None
            plan.tables[key] = table._replace(revision=0, has_unlisted_shards=False)
        return plan

    def _plan_without_shard_column(self, table: DestinationTable) -> SchemaPlan:
        if self.writer.has_table(table.name):
            raise TailraceError(
                f"{self.writer.name} has {table.source} without the shard column that the handler merge now adds.",
                code="table.shard_mismatch",
                hint=f"To have it filled again, in the destination, {self.writer.describe_step('drop', table)}",
            )
        plan = self.plan_drop(table.schema[:2])
        plan.repairs += [table.schema[:2]] * self.can_snapshot
        return plan

    def plan_unseparated(self, ddl: DdlRecord, *, truncates: bool) -> SchemaPlan:
        """Return the plan for a shard's DDL in a writer without `separates_shards`, where snapshots only add rows."""
        source, outcome, writer = (ddl.db or "", ddl.table or ""), ddl.outcome or DdlOutcome(), self.writer
        if not (table := self.tables.get(merged_name(source))):
            return SchemaPlan()
        columns = zip(outcome.definition.columns if outcome.definition else (), outcome.sources or (), strict=False)
        renames = any(old not in (None, column.name) for column, old in columns)
        loses_rows = DROPS_ROWS in ddl.effects or CASCADES in ddl.effects or (truncates and not table.schema.key)
        if (loses_rows or renames) and not writer.settings.accepts_stale:
            raise TailraceError(
                f"{writer.name} cannot remove the earlier rows of {label_of(source)}, which the source has changed.",
                code="table.rows_not_logged",
                hint="To go on with the stale rows that the destination has, add stale=accept to its URL.",
            )
        return SchemaPlan(
            repairs=[source] * (FILLS_COLUMN in ddl.effects and bool(table.schema.key) and self.can_snapshot)
        )

    def outdated_tables(self) -> list[TableName]:
        """Return the merged tables that another stream has changed, or in which a shard need no longer wait."""
        outdated, merged = [], {key: table for key, table in self.tables.items() if table.revision}
        for key, table in merged.items():
            others = entries_of_others(self.writer, table.name)
            if self.writer.has_unfinished_ddl(table.name):
                continue
            if latest_entry((table, *others)) is not table or any(self._unblocked(SchemaPlan(), key, table, others)):
                outdated.append(key)
        return outdated

    def plan_refresh(self, key: TableName) -> SchemaPlan:
        """Return the plan that takes note of what other streams have done to a merged table."""
        merged, others = self._lock(plan := SchemaPlan(), key)
        assert merged
        self._wake(plan, key, merged, others)
        return plan

    def plan_missing(self, source: TableName, *, is_emptied: bool = False) -> SchemaPlan:
        table, plan = self.tables.get(source), SchemaPlan()
        if not (table and table.shard) or self.writer.has_table(table.name):
            return super().plan_missing(source, is_emptied=is_emptied)
        self._lock(plan, merged_name(source), creates=True)
        return plan

    def plan_missed_cascade(self, source: TableName, *, is_queued: bool) -> SchemaPlan:
        if (table := self.tables.get(source)) and table.revision:
            return SchemaPlan(repairs=[source] * (table.has_unlisted_shards and self.can_repair(table.schema)))
        return super().plan_missed_cascade(source, is_queued=is_queued)

    # The steps of the other planners

    def _change(
        self, plan: SchemaPlan, ddl: DdlRecord, outcome: DdlOutcome, table: DestinationTable, new: Table | None
    ) -> DestinationTable:
        after = super()._change(plan, ddl, outcome, table, new)
        if table.awaited and after.is_frozen and ddl.sql and new and new != table.awaited:
            plan.repairs.append(new[:2])  # It may fit now. If not, it waits again after that snapshot.
            return after._replace(awaited=None)
        return after

    def _create(
        self,
        plan: SchemaPlan,
        source: TableName,
        schema: Table,
        announced: Table | None,
        outcome: DdlOutcome | None = None,
    ) -> DestinationTable | None:
        if not (shard := shard_in(source)):
            return super()._create(plan, source, schema, announced, outcome)
        writer, key = self.writer, merged_name(source)
        self._require_key(schema)
        # A user's handler may give the rows other columns or another key, so only they define the shard.
        awaits_rows = bool(announced and not self.requirements.is_predictable)
        merged, others = self._lock(plan, key, creates=True)
        if merged:
            table = DestinationTable(merged.name, schema, announced)
            self._claim(plan, merged, table)
            if awaits_rows:
                return None
            if key not in self.tables:
                shards = [each for each in others if each.shard]
                self._refuse_conflict(merged, table, self._fit(merged, schema, shards).blockers(shards))
        elif awaits_rows:
            return None
        else:
            self._protect_loaded_rows(first := schema._replace(name=key[1]))
            name = free_name(writer, self.tables, plan, key)
            plan.tables[key] = merged = DestinationTable(name, first, revision=1, shard_column=shard[0])
            plan.call(writer.create_table, merged)
            plan.created.add(merged.name)
        bare = DestinationTable(merged.name, schema, announced, ignores_cascades=not writer.settings.follows_cascades)
        if not self._make_room(plan, bare, schema, others):
            return _waiting(bare, schema)
        table = bare._replace(indexes=indexes_after(writer, bare, SchemaDiff(schema, {}), outcome and outcome.indexes))
        if not schema.key and writer.keeps_indexes:
            table = with_lookup(table, shard[:1])
        plan_with_indexes(writer, plan, bare, table)
        return table

    def _alter(
        self, plan: SchemaPlan, table: DestinationTable, diff: SchemaDiff, outcome: DdlOutcome | None = None
    ) -> DestinationTable:
        if not table.shard:
            return super()._alter(plan, table, diff, outcome)
        writer, key = self.writer, merged_name(table.schema[:2])
        merged, others = self._lock(plan, key, creates=True)
        assert merged
        if merged.emptied_at > self.tables[key].revision:
            table = table._replace(is_stale=self._is_replaceable(table), indexes=())
        moved = {new: old for new, old in diff.sources.items() if new != old and old in _names(merged)}
        fit = self._fit(merged, diff.schema, [*self._siblings(plan, table, others), table])
        has_rows = merged.name not in plan.created and writer.has_rows(table)
        if has_rows and not (fit.is_lossless and _can_move(moved, fit.schema)):
            self._require_snapshot(table.schema[:2], self.can_repair(table.schema))
            plan.repairs += [diff.schema[:2]] * table.is_exact
            return table._replace(is_stale=True, is_frozen=True)
        if not self._make_room(plan, table, diff.schema, others, keeps_rows=has_rows):
            return _waiting(table, diff.schema)
        after = table._replace(schema=diff.schema, awaited=None)
        emptied = (_names(table) & _names(merged)) - {name for name in diff.sources if name in _names(table)}
        values = dict.fromkeys(sorted(emptied - set(moved))) | dict(diff.fills)
        if has_rows and (moved or values):
            plan.call(
                writer.update_shard, table._replace(schema=diff.schema._replace(name=table.schema.name)), moved, values
            )
        self._drop_unused_columns(plan, table, after, others)
        after = after._replace(indexes=indexes_after(writer, table, diff, outcome and outcome.indexes))
        plan_with_indexes(writer, plan, table, after)
        return after

    def _rename_columns(self, plan: SchemaPlan, table: DestinationTable, diff: SchemaDiff) -> DestinationTable:
        return table if table.shard else super()._rename_columns(plan, table, diff)

    def _rename(self, plan: SchemaPlan, table: DestinationTable, origin: TableName) -> DestinationTable:
        if not (table.shard and (old := shard_in(origin))):
            return super()._rename(plan, table, origin)
        for each in filter(None, (table, table.staging)):
            before = each._replace(schema=each.schema._replace(name=origin[1]))
            plan.call(self.writer.update_shard, before, {}, {old[0]: table.shard[1]})
        return table

    def _empty(self, plan: SchemaPlan, table: DestinationTable) -> None:
        if table.shard:
            plan.call(self.writer.delete_shard, table)
        else:
            super()._empty(plan, table)

    def _drop(self, plan: SchemaPlan, source: TableName) -> None:
        """The merged table itself stays, even without a shard."""
        if not (table := self.tables.get(source)) or not (table.shard or table.revision):
            super()._drop(plan, source)
        elif table.shard:
            merged, others = self._lock(plan, merged_name(source), creates=True)
            assert merged
            self._empty(plan, self._without_staging(plan, plan.tables.get(source) or table))
            plan.tables[source] = None
            self._drop_unused_columns(plan, table, None, others)

    def _replace(self, plan: SchemaPlan, table: DestinationTable, staging: DestinationTable) -> DestinationTable:
        if not table.shard:
            return super()._replace(plan, table, staging)
        writer, key = self.writer, merged_name(table.schema[:2])
        merged, others = self._lock(plan, key, creates=True)
        assert merged
        if not self._make_room(plan, table, staging.schema, others):
            return _waiting(self._without_staging(plan, table), staging.schema)
        plan.call(writer.replace_shard, self._merged(plan, key)._replace(schema=self._shown(plan, table)), staging)
        bare = staging._replace(name=table.name, indexes=(), ignores_cascades=table.ignores_cascades)
        self._drop_unused_columns(plan, table, bare, others)
        diff = diff_by_name(table.schema, staging.schema)
        after = bare._replace(indexes=indexes_after(writer, table, diff, [each.columns for each in staging.indexes]))
        if not after.schema.key and writer.keeps_indexes:
            after = with_lookup(after, table.shard[:1])
        plan_with_indexes(writer, plan, bare, after)
        return after

    def _is_replaceable(self, table: DestinationTable) -> bool:
        if table.shard and self.requirements.is_predictable:
            return self._allows_repair(table.schema)
        return not table.revision and super()._is_replaceable(table)

    # The merged table

    def _merged(self, plan: SchemaPlan, key: TableName) -> DestinationTable:
        return plan.tables.get(key) or self.tables[key]

    def _shown(self, plan: SchemaPlan, shard: DestinationTable) -> Table:
        """Return the merged table's columns and key under the name of one of its shards."""
        return self._merged(plan, merged_name(shard.schema[:2])).schema._replace(name=shard.schema.name)

    def _own_shards(self, plan: SchemaPlan, key: TableName) -> dict[TableName, DestinationTable]:
        tables = {**self.tables, **plan.tables}.items()
        return {source: table for source, table in tables if table and source != key == merged_name(source)}

    def _siblings(
        self, plan: SchemaPlan, shard: DestinationTable, others: list[DestinationTable]
    ) -> list[DestinationTable]:
        """Return the other shards of the same table, in all streams."""
        own = self._own_shards(plan, merged_name(shard.schema[:2])).values()
        return [each for each in (*own, *others) if each.shard and each.shard != shard.shard]

    def _lock(
        self, plan: SchemaPlan, key: TableName, *, creates: bool = False
    ) -> tuple[DestinationTable | None, list[DestinationTable]]:
        """Return the merged table as it is now, if some stream has made it, and the entries of the other streams.

        With `creates`, a table that a user has dropped is created again.
        """
        writer, own = self.writer, plan.tables.get(key) or self.tables.get(key)
        writer.lock_schema()
        name = own.name if own else writer.name_for(*key)
        others = entries_of_others(writer, name)
        if key in plan.tables:
            return own, others
        if not (latest := latest_entry((own, *others))):
            return None, others
        if not own:
            require_no_other_stream(writer, name, key, shares=True)
        if writer.has_unfinished_ddl(name):
            raise UnavailableError(
                f"{writer.name} is unavailable: another stream was interrupted while it changed "
                f"{writer.format_name(name)}, and that change must be finished first."
            )
        merged = latest._replace(schema=latest.schema._replace(db=key[0], name=key[1]))
        merged = merged._replace(has_unlisted_shards=bool(own and own.has_unlisted_shards))
        if creates and not writer.has_table(name):
            self._require_table(merged)
            merged = merged._replace(revision=merged.revision + 1, emptied_at=merged.revision + 1)
            plan.call(writer.create_table, merged)
            plan.created.add(name)
        plan.tables[key] = merged
        if own and merged.emptied_at > own.revision:
            plan.repairs += [key] * own.has_unlisted_shards
            # A staging table still has all its shard's rows, and a shard that waits is read again anyway.
            for source, shard in self._own_shards(plan, key).items():
                plan.tables[source] = shard._replace(is_stale=self._is_replaceable(shard), indexes=())
                plan.repairs += [source] * (not (shard.staging or shard.awaited))
        return merged, others

    def _claim(self, plan: SchemaPlan, merged: DestinationTable, shard: DestinationTable) -> None:
        """Refuse a shard of which the table has rows from an earlier stream, or plan to delete them in a takeover."""
        writer = self.writer
        assert shard.shard
        if shard.shard[0] != merged.shard_column:
            raise TailraceError(
                f"{writer.format_name(merged.name)} in {writer.name} has the shard column {merged.shard_column!r}.",
                code="table.shard_mismatch",
                hint="Give that name to the handler merge as its shard-column, in every stream.",
            )
        if merged.name in plan.created or not writer.has_rows(shard):
            return
        if not writer.settings.takeover or not self.fills_new_tables:
            raise TailraceError(
                f"{writer.name} has rows of {label_of(shard.schema[:2])} that this stream did not write.",
                code="table.already_exists",
                hint="To delete them and put the shard's rows there, add takeover=true to the URL, and take a "
                "snapshot. If they are another server's, give this stream another --name.",
            )
        self._empty(plan, shard)

    def _refuse_conflict(self, merged: DestinationTable, shard: DestinationTable, by: list[DestinationTable]) -> None:
        if by:
            raise TailraceError(
                f"{self._conflict(merged, shard.schema, by)}.",
                code="table.shard_mismatch",
                hint=f"Change the table in the source to match. {self._way_to_differ(merged, shard.schema, by)}",
            )

    def _conflict(self, merged: DestinationTable, schema: Table, by: list[DestinationTable]) -> str:
        fit = self._fit(merged, schema, by)
        what = "another key" if fit.changes_key else f"another type in {', '.join(sorted(fit.conflicts))}"
        other = f" than the shard {by[0].shard[1]}" if by and by[0].shard else ""
        own, theirs = (_described(each, None if fit.changes_key else fit.conflicts) for each in (schema, merged.schema))
        return (
            f"{self.writer.name} cannot take {label_of(schema[:2])}, which has {what}{other}: "
            f"it has {own}, and the merged table has {theirs}"
        )

    def _way_to_differ(self, merged: DestinationTable, schema: Table, by: list[DestinationTable]) -> str:
        fit, way = self._fit(merged, schema, by), "merge them into separate tables"
        columns = [column for column in (*schema.columns, *merged.schema.columns) if column.name in fit.conflicts]
        if not fit.changes_key and all(map(supports_as_text, columns)):
            names = ",".join(f"{merged.source}.{name}" for name in sorted(fit.conflicts))
            way = f"add as-text={names} to the destination's URL in every stream, or {way}"
        return f"If the shards are meant to differ, {way}."

    def _fit(self, merged: DestinationTable, new: Table, shards: list[DestinationTable]) -> _Fit:
        """Widen the table's columns for `new`. The entries in `shards` are those whose values must stay."""
        old, writer = merged.schema, self.writer
        columns, conflicts = {column.name: column for column in old.columns}, set[str]()
        by_case = {name.lower(): name for name in columns if writer.folds_column_case}
        for column in new.columns:
            was = columns.get(column.name)
            if was is None and (spelled := by_case.get(column.name.lower())):
                conflicts.add(columns.pop(spelled).name)
            common = common_type(was, column) if was else column
            if was and not common and is_untyped(was) and not writer.has_rows(merged, was):
                common = column
            # Rows are found by their key, or else by all their values, and a number does not find its text.
            if was and not common and new.key and column.name not in new.key:
                is_used = any(each.shard and not each.is_frozen and was.name in _names(each) for each in shards)
                common = common_text(was, column) if is_used or merged.has_unlisted_shards else None
            conflicts |= set() if common else {column.name}
            columns[column.name] = common or column
        schema = old._replace(columns=tuple(columns.values()), key=new.key)
        changes_key = old.key != new.key or not conflicts.isdisjoint(new.key)
        if changes_key or not (writer.keys_alike(old, schema) and writer.keys_alike(new, schema)):
            return _Fit(new._replace(name=old.name), conflicts, True)
        return _Fit(schema, conflicts, False)

    def _make_room(
        self,
        plan: SchemaPlan,
        shard: DestinationTable,
        schema: Table,
        others: list[DestinationTable],
        *,
        keeps_rows: bool = False,
    ) -> bool:
        """Alter the merged table so that it holds this shard's schema. Return False if other shards are in the way.

        Only shards that wait for a snapshot lose values by this, and so does this shard without `keeps_rows`.
        """
        writer, key = self.writer, merged_name(schema[:2])
        merged = self._merged(plan, key)
        if self._fit(merged, schema, []) == (merged.schema, set(), False):  # There may be thousands of other shards.
            return True
        siblings = self._siblings(plan, shard, others)
        fit = self._fit(merged, schema, siblings + [shard] * keeps_rows)
        if not fit.is_lossless and (by := fit.blockers(siblings)):
            if not self.can_repair(merged.schema):
                self._refuse_conflict(merged, shard._replace(schema=schema), by)
            text = "%s. The shard is stale, and takes no changes until all shards match. It is then read again. %s"
            logger.warning(text, self._conflict(merged, schema, by), self._way_to_differ(merged, schema, by))
            return False
        if fit.schema == merged.schema:
            return True
        diff = diff_by_name(merged.schema, fit.schema)
        after = merged._replace(schema=fit.schema, revision=merged.revision + 1)
        if fit.changes_key:
            plan.call(writer.truncate_table, merged.name)
            after = after._replace(emptied_at=after.revision)
        elif fit.conflicts:
            diff = diff._replace(sources={name: name for name in diff.sources if name not in fit.conflicts})
        if writer.needs_alter(merged, diff):
            plan.call(writer.alter_table, merged, diff)
        plan.tables[key] = after
        if not fit.is_lossless:
            plan.repairs += [key] * merged.has_unlisted_shards
        return True

    def _drop_unused_columns(
        self, plan: SchemaPlan, before: DestinationTable, after: DestinationTable | None, others: list[DestinationTable]
    ) -> None:
        """Drop the columns that this shard was the last to have, and wake the shards that waited for its change."""
        key = merged_name(before.schema[:2])
        merged, shards = self._merged(plan, key), [*self._siblings(plan, before, others), *filter(None, [after])]
        is_listed = not any(each.has_unlisted_shards for each in (merged, *others))
        unused = _names(before) - set(merged.schema.key) if is_listed and shards else set()
        for shard in reversed(shards):
            unused = unused and unused - _names(shard)
        if unused & _names(merged):
            columns = tuple(column for column in merged.schema.columns if column.name not in unused)
            diff = diff_by_name(merged.schema, merged.schema._replace(columns=columns))
            plan.call(self.writer.alter_table, merged, diff)
            plan.tables[key] = merged = merged._replace(schema=diff.schema, revision=merged.revision + 1)
        plan.tables[before.schema[:2]] = None
        if after:  # The caller replaces this entry with a complete one.
            plan.tables[after.schema[:2]] = after
        self._wake(plan, key, merged, others)

    # Shards that wait for the others

    def _unblocked(
        self, plan: SchemaPlan, key: TableName, merged: DestinationTable, others: list[DestinationTable]
    ) -> Iterator[DestinationTable]:
        for shard in self._own_shards(plan, key).values():
            if shard.awaited:
                siblings = self._siblings(plan, shard, others)
                if not self._fit(merged, self.converted(shard.awaited), siblings).blockers(siblings):
                    yield shard

    def _wake(self, plan: SchemaPlan, key: TableName, merged: DestinationTable, others: list[DestinationTable]) -> None:
        for shard in list(self._unblocked(plan, key, merged, others)):
            plan.tables[shard.schema[:2]] = shard._replace(awaited=None)
            plan.repairs += [shard.schema[:2]] * (not shard.staging)


def _waiting(shard: DestinationTable, schema: Table) -> DestinationTable:
    return shard._replace(is_stale=True, is_frozen=True, awaited=schema)


def _names(table: DestinationTable) -> set[str]:
    return {column.name for column in table.schema.columns}


def _described(schema: Table, names: set[str] | None) -> str:
    """Return these columns with their types, or else the key's, for a message."""
    types = {column.name: column.declared or column.type for column in schema.columns}
    columns = ", ".join(f"{name} {types[name]}" for name in (sorted(names) if names else schema.key) if name in types)
    return f"({columns})" if columns else "other columns" if names else "no key"


def _can_move(moved: Mapping[str, str], schema: Table) -> bool:
    """Return whether one UPDATE can copy the values of renamed columns. MySQL assigns from left to right."""
    columns = {column.name: column for column in schema.columns}

    def form(column: Column) -> object:
        return kind_of(column), option_of(column)

    is_alike = all(form(columns[new]) == form(columns[old]) for new, old in moved.items())
    return is_alike and set(moved).isdisjoint(moved.values())
