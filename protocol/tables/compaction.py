"""Compacts many changes to one table into the few writes that have the same result."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Table
from tailrace.protocol.tables.partial_images import overlay
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.protocol.tables.values import ABSENT, Row


class UnidentifiedRowError(TailraceError):
    """A change lacks the columns that identify its row."""

    code = "table.unidentified_row"
    hint = "Set binlog_row_image=FULL on the source. Have handlers keep a row's key in both of its images."


class ChangeSet(NamedTuple):
    """Writes to one table, to be made in the order of these fields."""

    updates: Sequence[tuple[Row, Row]] = ()
    """Keys, each with a partial after image. The destination has the rest of that row."""
    deleted_keys: Sequence[Row] = ()
    deleted_rows: Sequence[tuple[Row, int]] = ()
    """Rows of a table without a key, each with the number of its occurrences to delete."""
    updated_rows: Sequence[Row] = ()
    """Whole rows whose keys the table most likely has."""
    rows: Sequence[Row] = ()
    replaces_all: bool = False
    """Whether `rows` take the place of all the table's rows."""


class ChangeCompactor(ABC):
    """Collects the changes to one table. Every image has the columns of the destination's table."""

    def __init__(self, table: DestinationTable) -> None:
        self._table = table

    @abstractmethod
    def insert(self, rows: Sequence[Row]) -> None:
        """Add whole rows."""

    @abstractmethod
    def change(self, images: Sequence[Any], partial: bool) -> None:
        """Add updates and deletes, as a before and an after image for each. Only `partial` images may lack a column."""

    @abstractmethod
    def can_be_bypassed(self) -> bool:
        """Return whether new rows may be written directly, ahead of what `take` returns next."""

    @abstractmethod
    def take(self) -> list[ChangeSet]:
        """Return the writes for all changes so far, in order, and forget those changes."""

    def _unidentified(self) -> UnidentifiedRowError:
        return UnidentifiedRowError(f"a change to {self._table.source} lacks the columns that identify its row.")


class KeyedCompactor(ChangeCompactor):
    """Keeps the last change to each key. An update stays an update, unless it moves its row to another key."""

    def __init__(self, table: DestinationTable) -> None:
        super().__init__(table)
        self._is_composite = len(table.schema.key) > 1
        self._key_of: Callable[[Row], Any] = itemgetter(*table.key_indexes)
        self._finished: list[ChangeSet] = []
        self._updates: list[tuple[Row, Row]] = []
        self._deleted: dict[Any, None] = {}
        """The keys whose earlier row is gone. Those that are also in `_rows` are written as updates."""
        self._rows: dict[Any, Row] = {}

    def insert(self, rows: Sequence[Row]) -> None:
        if len(rows) == 1:  # Most transactions insert one row, and a plain assignment is faster for that.
            self._rows[self._key_of(rows[0])] = rows[0]
        else:
            self._rows.update(zip(map(self._key_of, rows), rows, strict=True))

    def change(self, images: Sequence[Any], partial: bool) -> None:
        key_of, rows, deleted = self._key_of, self._rows, self._deleted
        for before in (rest := iter(images)):  # For a few rows, this is faster than zip over two slices.
            after = next(rest)
            if partial:
                before, after = before or after, after and overlay(before or after, after)
                if ABSENT in self._as_row(key_of(before)):
                    raise self._unidentified()
                if after and ABSENT in after and not (after := self._complete(key_of(before), after)):
                    continue
            key = key_of(before or after)
            rows.pop(key, None)
            deleted[key] = None
            if after:
                rows[key_of(after)] = after

    def _complete(self, key: Any, after: Row) -> Row | None:
        """Return the whole row if it is held here. Otherwise leave the update to the destination, which has the row."""
        if key in self._rows:
            return overlay(self._rows[key], after)
        if key not in self._deleted:
            # Updates are written first, so one must not share a change set with earlier changes to its new key.
            if (new_key := self._key_of(after)) in self._rows or new_key in self._deleted:
                self._finished = self.take()
            self._updates.append((self._as_row(key), after))
        return None

    def _as_row(self, key: Any) -> Row:
        return key if self._is_composite else (key,)

    def can_be_bypassed(self) -> bool:
        return not (self._updates or self._deleted or self._rows)

    def take(self) -> list[ChangeSet]:
        rows = self._rows
        deleted = [key for key in self._deleted if key not in rows]
        updated = [rows.pop(key) for key in self._deleted if key in rows]
        keys = deleted if self._is_composite else list(zip(deleted))
        taken = [*self._finished, ChangeSet(self._updates, keys, (), updated, list(rows.values()))]
        self._finished, self._updates = [], []
        self._deleted.clear()
        self._rows.clear()
        return taken


class KeylessCompactor(ChangeCompactor):
    """Treats a table without a key as a multiset, in which a delete removes one of the equal rows."""

    def __init__(self, table: DestinationTable) -> None:
        super().__init__(table)
        self._deleted, self._rows = Counter[Row](), Counter[Row]()

    def insert(self, rows: Sequence[Row]) -> None:
        self._rows.update(rows)

    def change(self, images: Sequence[Any], partial: bool) -> None:
        for before, after in zip(images[::2], images[1::2], strict=True):
            if not before or (partial and ABSENT in before):
                raise self._unidentified()
            if self._rows[before]:
                self._rows[before] -= 1
            else:
                self._deleted[before] += 1
            if after:
                self._rows[overlay(before, after) if partial else after] += 1

    def can_be_bypassed(self) -> bool:
        return not (self._deleted or self._rows)

    def take(self) -> list[ChangeSet]:
        taken = ChangeSet(deleted_rows=list(self._deleted.items()), rows=list(self._rows.elements()))
        self._deleted, self._rows = Counter(), Counter()
        return [taken]


class SequenceCompactor(KeylessCompactor):
    """Keeps only the last row, because MariaDB logs each new state of a sequence as an insert."""

    def insert(self, rows: Sequence[Row]) -> None:
        self._rows = Counter(rows[-1:])

    def can_be_bypassed(self) -> bool:
        return False

    def take(self) -> list[ChangeSet]:
        return [changes._replace(replaces_all=bool(changes.rows)) for changes in super().take()]


def compactor_for(table: DestinationTable, definition: Table) -> ChangeCompactor:
    """Return the compactor for a table whose rows come with this definition."""
    if table.schema.key:
        return KeyedCompactor(table)
    return (SequenceCompactor if any(column.sequence for column in definition.columns) else KeylessCompactor)(table)
