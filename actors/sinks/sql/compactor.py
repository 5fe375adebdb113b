"""Many changes to one table, folded into the few statements that have the same result."""

from collections import Counter
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from tailrace.actors.sinks.sql.defaults import GENERATED_HINT
from tailrace.actors.sinks.sql.dialect import SqlDialect
from tailrace.actors.sinks.sql.payload import ABSENT, Row, unpacked
from tailrace.actors.sinks.sql.schema_diff import DestinationTable
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Table


def _over(row: Row, change: Row) -> Row:
    return tuple(old if new is ABSENT else new for old, new in zip(row, change, strict=True))


class ChangeCompactor:
    """Images have the copy's columns. They come flat: before and after for each row."""

    def __init__(self, target: SqlDialect, copy: DestinationTable) -> None:
        self._target, self._copy = target, copy
        self._loads: list[tuple[bytes, bytes]] = []
        """Packed images, and the target's form of them. They come before all else that is held."""

    def insert(self, rows: Sequence[Row]) -> None:
        raise NotImplementedError

    def insert_packed(self, images: bytes) -> bool:
        """False if they must be unpacked and given to `insert`."""
        if not self._may_load() or not (part := self._target.loadable(self._copy, images)):
            return False
        self._loads.append((images, part))
        return True

    def _may_load(self) -> bool:
        raise NotImplementedError

    def _load(self) -> None:
        loads, self._loads = self._loads, []
        if loads and not self._target.load(self._copy, [part for _, part in loads]):
            again = type(self)(self._target, self._copy)
            for images, _ in loads:
                again.insert(unpacked(images)[0][1::2])
            again.apply()

    def change(self, images: Sequence[Any], partial: bool) -> None:
        """Updates and deletes. Unless `partial`, no image lacks a column."""
        raise NotImplementedError

    def apply(self) -> None:
        raise NotImplementedError

    def _unidentified(self) -> TailraceError:
        has_generated = any(column.generated for column in self._copy.shape.columns)
        return TailraceError(
            f"a change to {self._copy.source} lacks the columns that tell which row it is of.\n"
            "Set binlog_row_image=FULL on the source, and have handlers keep a row's key in both of its images."
            + (f"\n{GENERATED_HINT}" if has_generated else "")
        )


class KeyedCompactor(ChangeCompactor):
    """The patches come first, then the deletes, then the rows. No patch is kept for a key that the others have."""

    def __init__(self, target: SqlDialect, copy: DestinationTable) -> None:
        super().__init__(target, copy)
        self._single = len(copy.shape.key) == 1
        self._key_of: Callable[[Row], Any] = itemgetter(*copy.key_places)
        self._patches: list[tuple[Row, Row]] = []
        self._deleted: dict[Any, None] = {}
        self._rows: dict[Any, Row] = {}

    def insert(self, rows: Sequence[Row]) -> None:
        self._rows.update(zip(map(self._key_of, rows), rows, strict=True))

    def _may_load(self) -> bool:
        return not (self._patches or self._deleted or self._rows)

    def change(self, images: Sequence[Any], partial: bool) -> None:
        key_of, rows, deleted = self._key_of, self._rows, self._deleted
        for before, after in zip(images[::2], images[1::2], strict=True):
            if partial:
                before, after = before or after, after and _over(before or after, after)
                if ABSENT in self._whole(key_of(before)):
                    raise self._unidentified()
                if after and ABSENT in after and not (after := self._completed(key_of(before), after)):
                    continue
            key = key_of(before or after)
            rows.pop(key, None)
            deleted[key] = None
            if after:
                rows[key_of(after)] = after

    def _completed(self, key: Any, after: Row) -> Row | None:
        """The whole row if it is here. Otherwise the change is left to the database, which has the rest."""
        if key in self._rows:
            return _over(self._rows[key], after)
        if key not in self._deleted:
            if (moved := self._key_of(after)) in self._rows or moved in self._deleted:
                self.apply()
            self._patches.append((self._whole(key), after))
        return None

    def _whole(self, key: Any) -> Row:
        return (key,) if self._single else key

    def _keys(self, keys: Any) -> list[Row]:
        return list(zip(keys) if self._single else keys)

    def apply(self) -> None:
        target, copy = self._target, self._copy
        self._load()
        for key, after in self._patches:
            target.patch(copy, key, after)
        if self._deleted:
            target.delete(copy, self._keys(self._deleted))
        # A key that is there already is rare, so it is not looked for until the database says so.
        if (rows := list(self._rows.values())) and not target.insert_new(copy, rows):
            target.delete(copy, self._keys(self._rows))
            target.insert(copy, rows)
        for held in (self._patches, self._deleted, self._rows):
            held.clear()


class KeylessCompactor(ChangeCompactor):
    """A multiset: a delete takes one of the equal rows. The deletes come first."""

    def __init__(self, target: SqlDialect, copy: DestinationTable) -> None:
        super().__init__(target, copy)
        self._deleted = Counter[Row]()
        self._rows = Counter[Row]()

    def insert(self, rows: Sequence[Row]) -> None:
        self._rows.update(rows)

    def _may_load(self) -> bool:
        return not (self._deleted or self._rows)

    def change(self, images: Sequence[Any], partial: bool) -> None:
        for before, after in zip(images[::2], images[1::2], strict=True):
            if not before or (partial and ABSENT in before):
                raise self._unidentified()
            if self._rows[before]:
                self._rows[before] -= 1
            else:
                self._deleted[before] += 1
            if after:
                self._rows[_over(before, after) if partial else after] += 1

    def apply(self) -> None:
        self._load()
        for row, count in self._deleted.items():
            self._target.delete_equal(self._copy, row, count)
        if rows := list(self._rows.elements()):
            self._target.insert(self._copy, rows)
        self._deleted.clear()
        self._rows.clear()


class SingleRowCompactor(KeylessCompactor):
    """MariaDB logs each new state of a sequence as an insert."""

    def insert(self, rows: Sequence[Row]) -> None:
        self._rows = Counter(rows[-1:])

    def _may_load(self) -> bool:
        return False

    def apply(self) -> None:
        if self._rows:
            self._target.query(f"DELETE FROM {self._target.table(self._copy.name)}")
        super().apply()


def fold_for(target: SqlDialect, copy: DestinationTable, definition: Table) -> ChangeCompactor:
    if copy.shape.key:
        return KeyedCompactor(target, copy)
    return (SingleRowCompactor if any(column.sequence for column in definition.columns) else KeylessCompactor)(
        target, copy
    )
