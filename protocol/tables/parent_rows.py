"""Finds in a parent's row images the values by which a cascade finds its children."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tailrace.protocol.schema.cascade import Cascade
from tailrace.protocol.schema.table import Table
from tailrace.protocol.tables.values import ABSENT, Row


class ParentChange(NamedTuple):
    """Rows of a parent table that were deleted, or that all got the same new values."""

    rows: list[Row]
    """Their earlier values in the referenced columns. A partial image may lack some."""
    assigned: dict[str, Any]
    """The new value of each referenced column that has changed. It is empty for a delete."""


class ParentRows:
    """Reads the images of one definition, whose rows cause `cascade`."""

    def __init__(self, definition: Table, cascade: Cascade) -> None:
        referenced = {name for index in cascade.first for name in cascade.steps[index].parent_columns}
        self._indexes = [at for at, column in enumerate(definition.columns) if column.name in referenced]
        self.names = [definition.columns[at].name for at in self._indexes]
        """The referenced columns, in the order of a `ParentChange`'s rows."""

    def changes(self, images: Sequence[Any]) -> list[ParentChange]:
        """Return one change for the rows of a delete, or one for each update that changes a referenced column."""
        before = [self._referenced(image) for image in images[::2]]
        if images[1] is None:
            return [ParentChange(before, {})]
        changes = []
        for old, new in zip(before, map(self._referenced, images[1::2]), strict=True):
            values = zip(self.names, old, new, strict=True)
            if assigned := {name: now for name, was, now in values if now is not ABSENT and now != was}:
                changes.append(ParentChange([old], assigned))
        return changes

    def _referenced(self, image: Row) -> Row:
        return tuple(map(image.__getitem__, self._indexes))
