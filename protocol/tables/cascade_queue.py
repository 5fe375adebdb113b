"""Collects from parents' row images the values by which cascades find their children."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tailrace.protocol.schema.cascade import Cascade
from tailrace.protocol.schema.table import Table
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName
from tailrace.protocol.tables.values import ABSENT, Row


class ParentChange(NamedTuple):
    """Rows of a parent table that were deleted, or one that was updated."""

    rows: list[Row]
    """Their earlier values in the referenced columns. A partial image may lack some."""
    assigned: dict[str, Any]
    """The new value of each referenced column that has changed. It is empty for a delete."""


class ParentTable:
    """A definition whose rows cause `cascade`. `converted` is that definition with the destination's types."""

    def __init__(self, converted: Table, cascade: Cascade) -> None:
        referenced = {name for index in cascade.first for name in cascade.steps[index].parent_columns}
        self._indexes = [at for at, column in enumerate(converted.columns) if column.name in referenced]
        self.columns = [converted.columns[at] for at in self._indexes]
        """The referenced columns, in the order of a `ParentChange`'s rows."""
        self.cascade, self.table = cascade, DestinationTable(("", converted.name), converted._replace(key=()))
        self.targets = {step.target for step in cascade.steps if step.target}
        self.only_deletes = all(step.action == "delete" for step in cascade.steps)
        self.reaches_itself = converted[:2] in self.targets

    def changes(self, images: Sequence[Any]) -> Iterator[ParentChange]:
        """Yield one change for the rows of a delete, or one for each update that changes a referenced column."""
        before = list(map(self._referenced, images[::2]))
        if images[1] is None:
            yield ParentChange(before, {})
            return
        for old, new in zip(before, map(self._referenced, images[1::2]), strict=True):
            values = zip(self.columns, old, new, strict=True)
            if assigned := {column.name: now for column, was, now in values if now is not ABSENT and now != was}:
                yield ParentChange([old], assigned)

    def _referenced(self, image: Row) -> Row:
        return tuple(map(image.__getitem__, self._indexes))


class CascadeQueue:
    """Holds the cascades that are not yet applied, so that consecutive deletes share their lookups.

    As long as all of them only delete, their order does not matter, and neither does that of other deletes among them.
    """

    def __init__(self) -> None:
        self.changes: list[tuple[ParentTable, ParentChange]] = []
        self.targets: set[TableName] = set()
        """The tables that these cascades may change."""
        self._only_deletes = True
        self._deletes: dict[ParentTable, ParentChange] = {}
        """The changes to which more deleted rows can be added."""

    def must_precede(self, table: TableName, *, is_delete: bool) -> bool:
        """Return whether these cascades must be applied before a later change to a table."""
        return table in self.targets and not (is_delete and self._only_deletes)

    def add(self, parent: ParentTable, images: Sequence[Any]) -> None:
        """Add the cascade of these deletes or updates."""
        self._only_deletes &= parent.only_deletes
        if not self._only_deletes and self.changes and self.changes[-1][0] is not parent:
            self._deletes.clear()
        for change in parent.changes(images):
            if parent in self._deletes:
                self._deletes[parent].rows.extend(change.rows)
                continue
            if not change.assigned:
                self._deletes[parent] = change
            self.changes.append((parent, change))
        self.targets |= parent.targets
