"""The keys that the log has touched since a chunk was scheduled, and what they take out of that chunk."""

from typing import NamedTuple, Self

import msgpack

from tailrace.protocol.batch.format import RawBatch, Record
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.batch_changes import table_in
from tailrace.protocol.snapshot.records import Chunk, Key, keys_in, row_keys, without

MOST_KEYS = 200_000
"""For one chunk. Past that it is read again, once the stream has caught up."""

_UPDATES = (24, 31, 39)


class ChangedKeys(NamedTuple):
    """Those of one batch."""

    keys: frozenset[Key]
    partial: frozenset[Key]
    """The log has these rows only in part."""
    moved: frozenset[Key]
    """Those of `partial` that had another key before, under which a copy may not have reached them."""

    @classmethod
    def of(cls, batch: RawBatch, name: Name) -> Self:
        batch = batch._replace(layouts=[each for each in batch.layouts if table_in(each[1]).key])
        images = keys_in(batch, *name)
        partial = frozenset(key for key, is_partial in images if is_partial)
        pairs = keys_in(_updates(batch), *name) if partial else []
        moved = (
            new
            for (old, _), (new, is_partial) in zip(pairs[::2], pairs[1::2], strict=True)
            if is_partial and old != new
        )
        return cls(frozenset(key for key, _ in images), partial, frozenset(moved))


def _updates(batch: RawBatch) -> RawBatch:
    records = msgpack.Unpacker(max_buffer_size=len(batch.records), unicode_errors="surrogateescape")
    records.feed(batch.records)
    kept = (record for record in records if record[0] == Record.RAW_ROWS and record[8] in _UPDATES)
    return batch._replace(records=b"".join(msgpack.packb(record, unicode_errors="surrogateescape") for record in kept))


class ChangedKeyLog:
    """From a chunk's low mark on. Chunks that are under way together share each batch's sets."""

    def __init__(self) -> None:
        self._batches: list[ChangedKeys] = []
        self._size = 0

    @property
    def is_overrun(self) -> bool:
        return self._size > MOST_KEYS

    def add(self, touches: ChangedKeys) -> None:
        self._size += len(touches.keys)
        if self.is_overrun:
            self._batches.clear()
        else:
            self._batches.append(touches)

    def settle(self, chunk: Chunk) -> tuple[Chunk, set[Key], set[Key]]:
        """The rows that still hold, the keys that were touched, and those of them that the log has only in part.

        Of the last, it gives only those that the chunk had.
        """
        assert not self.is_overrun
        keys = set[Key]().union(*(each.keys for each in self._batches))
        partial = set[Key]().union(*(each.partial for each in self._batches))
        return without(chunk, keys), keys, partial.intersection(row_keys(chunk)) if partial else partial
