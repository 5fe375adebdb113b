"""Applies the rules of foreign keys to a destination's rows, since the binlog lacks the rows that they change."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.schema.cascade import CascadeStep
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.cascade_queue import ParentChange, ParentTable
from tailrace.protocol.tables.column_options import option_of
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName
from tailrace.protocol.tables.values import ABSENT, Row, RowSet, kind_of

MAX_ROWS = 100_000
"""If one step changes more rows than this for a single parent, the tables below it are repaired."""
_MAX_PARENTS = 1000
"""The number of parent rows whose children are looked up at once."""
_MAY_BECOME_NULL = ("date", "datetime", "timestamp")
"""A destination may store a zero date as NULL, and can then no longer find it."""


class _Parents(NamedTuple):
    """The changed rows that cause one step, with the values that the writer takes."""

    step: int
    keys: RowSet
    """Their earlier values in the columns that the step's foreign key refers to."""
    assigned: Mapping[str, Any]
    """Their new values. There are none if they were deleted."""


class CascadeRunner:
    """Applies cascades through the writer, which must have been given all earlier rows of their tables.

    Some rows of the tables in `lacking_rows` are about to be requested by key.
    """

    def __init__(
        self, writer: TableWriter, tables: Mapping[TableName, DestinationTable], lacking_rows: Container[TableName]
    ) -> None:
        self._writer, self.tables, self._lacking_rows = writer, tables, lacking_rows
        self.table: TableName | None = None
        """The table that is being written."""
        self._steps: Sequence[CascadeStep] = ()
        self._missed: set[int] = set()
        """The steps of the current cascade that may have missed some rows."""

    def run(self, parent: ParentTable, change: ParentChange) -> list[TableName]:
        """Follow every step until none finds a row. Return the tables that need a repair which no reader has queued."""
        self._steps, self._missed = parent.cascade.steps, set()
        first = self._caused(parent.cascade.first, change.assigned)
        work = [each for index in first for each in self._first(parent, index, change)]
        while work:
            work += self._apply(work.pop())
        self.table = None
        missed = (step.target for step in parent.cascade.steps_from(sorted(self._missed)) if not step.why_inexact)
        return [target for target in dict.fromkeys(missed) if target and target in self.tables]

    def _caused(self, indexes: Iterable[int], assigned: Mapping[str, Any]) -> list[int]:
        """Return those of these steps that can be applied, and that a delete or these new values cause."""
        steps = ((index, self._steps[index]) for index in indexes)
        return [at for at, step in steps if step.target and (not assigned or assigned.keys() & step.parent_columns)]

    def _first(self, parent: ParentTable, index: int, change: ParentChange) -> Iterator[_Parents]:
        """Convert the values from a parent's row images."""
        keys = RowSet(parent.columns, list(zip(*change.rows, strict=True))).select(self._steps[index].parent_columns)
        rows = [row for row in keys if None not in row]
        if len(known := [row for row in rows if ABSENT not in row]) < len(rows):
            self._missed.add(index)
        if known:
            changed = [column for column in keys.columns if column.name in change.assigned]
            new = tuple(change.assigned[column.name] for column in changed)
            assigned = next(self._writer.encode(parent.table, changed, [new]).dicts()) if changed else {}
            yield _Parents(index, self._writer.encode(parent.table, keys.columns, known), assigned)

    def _apply(self, parents: _Parents) -> Iterator[_Parents]:
        """Apply one step, and yield the changed rows for each step that follows."""
        step = self._steps[parents.step]
        assert step.target
        self.table, assigned = step.target, _assigned(step, parents.assigned)
        shard = step.shard[1:] if step.shard else ()
        keys = [(*key, *shard) for key in dict.fromkeys(parents.keys) if None not in key]
        for column, values in zip(parents.keys.columns, parents.keys.values, strict=True):
            if column.type in _MAY_BECOME_NULL and None in values:
                self._missed.add(parents.step)
        if not keys or not (table := self._checked(parents, assigned)):
            return
        following = [] if table.is_frozen else self._caused(step.following, assigned)
        for match in (keys[at : at + _MAX_PARENTS] for at in range(0, len(keys), _MAX_PARENTS)):
            for rows in self._select(step, table, match, following) if following else ():
                yield from (_Parents(at, rows.select(self._steps[at].parent_columns), assigned) for at in following)
            for each in table.writable():
                where = _row_set(each, step.lookup_columns, match)
                if assigned:
                    self._writer.update_where(each, where, _row_set(each, list(assigned), [tuple(assigned.values())]))
                else:
                    self._writer.delete_where(each, where)

    def _checked(self, parents: _Parents, assigned: Mapping[str, Any]) -> DestinationTable | None:
        """Return the step's table if the step can be applied to it. Note the steps that may miss some rows."""
        step = self._steps[parents.step]
        table = self.tables.get(step.target) if step.target else None
        # Once a table's snapshot has begun, the reader repairs the tables below it.
        if not table or (table.is_stale and not table.staging):
            self._missed.update(step.following)
        if not table:
            return None
        lacks_rows = table.has_row_repairs or step.target in self._lacking_rows
        # A row that moves could take the key of one that the source has lost, or leave a key that was requested.
        may_collide = (lacks_rows or not table.is_exact) and not assigned.keys().isdisjoint(table.schema.key)
        fits = self._writer.applies_cascades and all(_fits(each, step, parents.keys) for each in table.writable())
        # Only a snapshot of the table itself makes it certain again that it lacks no row.
        if may_collide or not fits or (lacks_rows and step.following):
            self._missed.add(parents.step)
        return table if fits and not may_collide else None

    def _select(
        self, step: CascadeStep, table: DestinationTable, match: list[Row], following: list[int]
    ) -> Iterator[RowSet]:
        """Yield the step's rows, with the columns that the following steps refer to."""
        wanted = {name for index in following for name in self._steps[index].parent_columns}
        columns = [column for column in table.schema.columns if column.name in wanted]
        if len(columns) < len(wanted):
            self._missed.update(following)
        elif found := self._writer.select_where(
            table, _row_set(table, step.lookup_columns, match), columns, MAX_ROWS + 1
        ):
            if len(found.values[0]) <= MAX_ROWS:
                yield found
            elif len(match) == 1:
                self._missed.update(following)
            else:
                for half in match[::2], match[1::2]:
                    yield from self._select(step, table, half, following)


def _assigned(step: CascadeStep, of_parent: Mapping[str, Any]) -> dict[str, Any]:
    """Return the new values of the step's rows. There are none if it deletes them."""
    if step.action == "set null":
        return dict.fromkeys(step.columns)
    pairs = zip(step.columns, step.parent_columns, strict=True)
    return {own: of_parent[other] for own, other in pairs if other in of_parent}


def _fits(table: DestinationTable, step: CascadeStep, keys: RowSet) -> bool:
    """Return whether the table has the step's columns, and spells their values as the parent's table does."""
    own = {column.name: _spelling(column) for column in table.schema.columns}
    is_alike = list(map(own.get, step.columns)) == list(map(_spelling, keys.columns))
    return is_alike and all(name in own for name in step.lookup_columns)


def _spelling(column: Column) -> tuple[object, ...]:
    return kind_of(column), column.scale, option_of(column)


def _row_set(table: DestinationTable, names: Sequence[str], rows: Sequence[Row]) -> RowSet:
    columns = {column.name: column for column in table.schema.columns}
    return RowSet([columns[name] for name in names], list(zip(*rows, strict=True)))
