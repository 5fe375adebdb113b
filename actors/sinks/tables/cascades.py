"""Applies the rules of foreign keys to a destination's rows, since the binlog lacks the rows that they change."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tailrace.actors.sinks.tables.repairs import RepairPlanner
from tailrace.protocol.schema.cascade import Cascade, CascadeStep
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.column_options import option_of
from tailrace.protocol.tables.parent_rows import ParentChange, ParentRows
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName
from tailrace.protocol.tables.values import ABSENT, Row, RowSet, kind_of

MAX_ROWS = 100_000
"""If one step changes more rows than this for a single parent, the tables below it are repaired."""
_MAX_PARENTS = 1000
"""The number of parent rows whose children are looked up at once."""
_MAY_BECOME_NULL = ("date", "datetime", "timestamp")
"""A destination may store a zero date as NULL, and can then no longer find it."""


class ParentTable:
    """A definition whose rows cause a cascade. `converted` is that definition with the destination's types."""

    def __init__(self, definition: Table, converted: Table) -> None:
        assert definition.cascade
        self.cascade = cascade = Cascade.unpack(definition.cascade)
        self.rows = ParentRows(definition, cascade)
        self.table = DestinationTable(("", definition.name), converted._replace(key=()))
        self.columns = [column for column in converted.columns if column.name in self.rows.names]
        self.targets = {step.target for step in cascade.steps if step.target}
        self.only_deletes = all(step.action == "delete" for step in cascade.steps)
        self.reaches_itself = definition[:2] in self.targets


class _Rows(NamedTuple):
    """Changed rows, with their values as the writer takes them, and the steps that they cause."""

    steps: Sequence[int]
    columns: Sequence[Column]
    rows: Sequence[Row]
    assigned: Mapping[str, Any]


class CascadeQueue:
    """Holds the cascades that are not yet applied, so that consecutive deletes share their lookups."""

    def __init__(self) -> None:
        self.pending: list[tuple[ParentTable, ParentChange]] = []
        self.targets: set[TableName] = set()
        """The tables that the pending cascades may change."""
        self._only_deletes = True
        self._deletes: dict[ParentTable, ParentChange] = {}
        """The pending changes to which more deleted rows can be added."""

    def must_precede(self, table: TableName, *, is_delete: bool) -> bool:
        """Return whether the pending cascades must be applied before a later change. Deletes can go in any order."""
        return table in self.targets and not (is_delete and self._only_deletes)

    def add(self, parent: ParentTable, images: Sequence[Any]) -> None:
        """Add the cascade of these deletes or updates."""
        self._only_deletes &= parent.only_deletes
        if not self._only_deletes and self.pending and self.pending[-1][0] is not parent:
            self._deletes.clear()
        for change in parent.rows.changes(images):
            if not change.assigned and parent in self._deletes:
                self._deletes[parent].rows.extend(change.rows)
                continue
            if not change.assigned:
                self._deletes[parent] = change
            self.pending.append((parent, change))
        self.targets |= parent.targets


class CascadeRunner:
    """Applies cascades through the writer, which must have been given all earlier rows of their tables.

    Rows of the tables in `lacking_rows` are about to be requested by key. `repair` requests a whole table.
    """

    def __init__(
        self, planner: RepairPlanner, lacking_rows: Container[TableName], repair: Callable[[TableName], None]
    ) -> None:
        self._planner, self._writer = planner, planner.writer
        self._lacking_rows, self._repair = lacking_rows, repair
        self.table: TableName | None = None
        """The table that is being written."""

    def run(self, parent: ParentTable, change: ParentChange) -> None:
        """Follow every step, until none finds a row."""
        cascade = parent.cascade
        work = [self._encoded(parent, index, change) for index in cascade.first]
        while work:
            changed = work.pop()
            for index in changed.steps:
                work += self._step(cascade, index, changed)
        self.table = None

    def _encoded(self, parent: ParentTable, index: int, change: ParentChange) -> _Rows:
        step, names = parent.cascade.steps[index], parent.rows.names
        assigned = {name: value for name, value in change.assigned.items() if name in step.parent_columns}
        if not step.target or (change.assigned and not assigned):
            return _Rows((), (), (), {})
        at = [names.index(name) for name in step.parent_columns]
        columns, picked = (
            [parent.columns[each] for each in at],
            [tuple(row[each] for each in at) for row in change.rows],
        )
        rows = [row for row in picked if None not in row]
        if any(ABSENT in row for row in rows):
            self._give_up(parent.cascade, [index])
            rows = [row for row in rows if ABSENT not in row]
        if not rows:
            return _Rows((), (), (), {})
        if assigned:
            changed = [column for column in columns if column.name in assigned]
            new = self._writer.encode(parent.table, changed, [tuple(assigned[each.name] for each in changed)])
            assigned = next(new.dicts())
        return _Rows([index], columns, list(self._writer.encode(parent.table, columns, rows)), assigned)

    def _step(self, cascade: Cascade, index: int, parents: _Rows) -> Iterator[_Rows]:
        """Apply one step, and yield the rows that it changes if other steps follow."""
        step = cascade.steps[index]
        if not step.target or (parents.assigned and parents.assigned.keys().isdisjoint(step.parent_columns)):
            return
        self.table, table = step.target, self._planner.tables.get(step.target)
        if not (keys := self._keys(cascade, index, parents)):
            return
        if not table or table.is_stale:
            self._give_up(cascade, step.following)
        if not table:
            return
        assigned = _assigned(step, parents.assigned)
        lacks_rows = table.has_row_repairs or step.target in self._lacking_rows
        tables = table.writable()
        # A row that moves could take the key of one that the source has lost, or leave a key that was requested.
        may_collide = (lacks_rows or not table.is_exact) and not assigned.keys().isdisjoint(table.schema.key)
        if may_collide or not self._writer.applies_cascades or not all(_fits(each, step, parents) for each in tables):
            self._give_up(cascade, [index])
            return
        if step.following and lacks_rows:
            # Only a snapshot of this table makes it certain again that no row is missing.
            self._give_up(cascade, [index])
        keys = [(*key, step.shard[1]) for key in keys] if step.shard else keys
        for match in (keys[at : at + _MAX_PARENTS] for at in range(0, len(keys), _MAX_PARENTS)):
            if step.following and not table.is_frozen:
                yield from self._children(cascade, step, table, match, assigned)
            for each in tables:
                self._write(each, _row_set(each, step.lookup_columns, match), assigned)

    def _keys(self, cascade: Cascade, index: int, parents: _Rows) -> list[Row]:
        """Return the distinct values that the step's foreign key may have in the rows that it changes."""
        names = [column.name for column in parents.columns]
        at = [names.index(name) for name in cascade.steps[index].parent_columns]
        keys = dict.fromkeys(tuple(row[each] for each in at) for row in parents.rows)
        whole = [key for key in keys if None not in key]
        if len(whole) < len(keys) and any(parents.columns[each].type in _MAY_BECOME_NULL for each in at):
            self._give_up(cascade, [index])
        return whole

    def _children(
        self,
        cascade: Cascade,
        step: CascadeStep,
        table: DestinationTable,
        match: list[Row],
        assigned: Mapping[str, Any],
    ) -> Iterator[_Rows]:
        wanted = {
            name
            for index in step.following
            if cascade.steps[index].target
            for name in cascade.steps[index].parent_columns
        }
        columns = [column for column in table.schema.columns if column.name in wanted]
        if len(columns) < len(wanted):
            self._give_up(cascade, step.following)
        elif wanted and (
            found := self._writer.select_where(
                table, _row_set(table, step.lookup_columns, match), columns, MAX_ROWS + 1
            )
        ):
            if len(rows := list(found)) <= MAX_ROWS:
                yield _Rows(step.following, columns, rows, assigned)
            elif len(match) == 1:
                self._give_up(cascade, step.following)
            else:
                for half in match[::2], match[1::2]:
                    yield from self._children(cascade, step, table, half, assigned)

    def _write(self, table: DestinationTable, match: RowSet, assigned: Mapping[str, Any]) -> None:
        if assigned:
            self._writer.update_where(table, match, _row_set(table, list(assigned), [tuple(assigned.values())]))
        else:
            self._writer.delete_where(table, match)

    def _give_up(self, cascade: Cascade, indexes: Iterable[int]) -> None:
        """Repair the tables of these steps, and of all that follow. The reader repairs those of inexact steps."""
        for step in cascade.steps_from(indexes):
            if step.target and step.target in self._planner.tables and not step.why_inexact:
                self._repair(step.target)


def _assigned(step: CascadeStep, of_parent: Mapping[str, Any]) -> dict[str, Any]:
    """Return the new values of the step's rows. There are none if it deletes them."""
    if step.action == "set null":
        return dict.fromkeys(step.columns)
    pairs = zip(step.columns, step.parent_columns, strict=True)
    return {own: of_parent[other] for own, other in pairs if other in of_parent}


def _fits(table: DestinationTable, step: CascadeStep, parents: _Rows) -> bool:
    """Return whether the table has the step's columns, and spells their values as the parent's table does."""
    own, theirs = (
        {column.name: _spelling(column) for column in each} for each in (table.schema.columns, parents.columns)
    )
    is_alike = [own.get(name) for name in step.columns] == [theirs[name] for name in step.parent_columns]
    return is_alike and own.keys() >= set(step.lookup_columns)


def _spelling(column: Column) -> tuple[object, ...]:
    return kind_of(column), column.scale, option_of(column)


def _row_set(table: DestinationTable, names: Sequence[str], rows: Sequence[Row]) -> RowSet:
    columns = {column.name: column for column in table.schema.columns}
    return RowSet([columns[name] for name in names], list(zip(*rows, strict=True)))
