"""Tracks the keys that the binlog changed after a chunk's low watermark, and drops their rows from the chunk."""

from typing import NamedTuple, Self

from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.batch_changes import table_in
from tailrace.protocol.snapshot.records import Chunk, Key, keys_in, row_keys, without_keys

MAX_CHANGED_KEYS = 200_000
"""The limit for one chunk. Above it, the chunk is read again once the stream has caught up."""

_UPDATE_EVENTS = (24, 31, 39)


class ChangedKeys(NamedTuple):
    """The primary keys that one batch changed in one table."""

    keys: frozenset[Key]
    partial: frozenset[Key]
    """The keys of the rows for which the binlog lacks some columns."""
    moved: frozenset[Key]
    """Those of `partial` whose row had another key before, under which the snapshot may not have read it."""

    @classmethod
    def of(cls, batch: RawBatch, name: Name) -> Self:
        """Return the keys that the batch changed in the table `name`."""
        batch = batch._replace(layouts=[each for each in batch.layouts if table_in(each[1]).key])
        images = keys_in(batch, *name)
        partial = frozenset(key for key, is_partial in images if is_partial)
        pairs = keys_in(batch, *name, _UPDATE_EVENTS) if partial else []
        moved = (
            new
            for (old, _), (new, is_partial) in zip(pairs[::2], pairs[1::2], strict=True)
            if is_partial and old != new
        )
        return cls(frozenset(key for key, _ in images), partial, frozenset(moved))


class ChangedKeyLog:
    """The keys that changed since a chunk's low watermark. Concurrent chunks share each batch's sets."""

    def __init__(self) -> None:
        self._batches: list[ChangedKeys] = []
        self._size = 0

    @property
    def is_overflowed(self) -> bool:
        """Whether too many keys changed, so that the chunk must be read again."""
        return self._size > MAX_CHANGED_KEYS

    def add(self, changed: ChangedKeys) -> None:
        """Record the keys of one more batch."""
        self._size += len(changed.keys)
        if self.is_overflowed:
            self._batches.clear()
        else:
            self._batches.append(changed)

    def deduplicate(self, chunk: Chunk) -> tuple[Chunk, set[Key], set[Key]]:
        """Return the chunk without its changed rows, all changed keys, and the chunk's keys with partial images."""
        assert not self.is_overflowed
        keys = set[Key]().union(*(each.keys for each in self._batches))
        partial = set[Key]().union(*(each.partial for each in self._batches))
        return without_keys(chunk, keys), keys, partial.intersection(row_keys(chunk)) if partial else partial
