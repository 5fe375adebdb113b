"""Tells which tables and keys a binlog batch changes, and how positions compare with a snapshot's watermarks."""

from typing import NamedTuple, Self

import msgpack

from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.batch.records import DdlRecord, read_records
from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.binlog.events.header import position_key
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.records import Chunk, Key, keys_in, row_keys, without_keys

MAX_CHANGED_KEYS = 200_000
"""The limit for one chunk. Above it, the chunk is read again once the stream has caught up."""

_UPDATE_EVENTS = (24, 31, 39)
_DDL_OPS = (msgpack.packb("ddl"), msgpack.packb("truncate"))


def is_at_or_past(position: Position, other: Position) -> bool:
    """Return whether `position` has reached `other` in the same server's binlog."""
    return position_key(position.file, position.offset) >= position_key(other.file, other.offset)


def is_past(position: Position, other: Position) -> bool:
    """Return whether `position` includes any part of a transaction after `other`."""
    return (position_key(position.file, position.offset), position.rows) > (position_key(other.file, other.offset), 0)


def may_end_xa(batch: RawBatch) -> bool:
    """Return whether the batch may end with an XA COMMIT, which always ends its batch and has nil as its last field."""
    return batch.records.endswith(msgpack.packb(None))


def tables_with_rows(batch: RawBatch) -> set[Name]:
    """Return the tables that may have rows in the batch, spelled as in the binlog."""
    return {table_in(layout)[:2] for _, layout in batch.layouts}


@cached
def table_in(layout: bytes) -> Table:
    """Return the table that a packed layout describes."""
    return Layout.unpack(layout).table


def ddl_in(batch: RawBatch) -> list[tuple[Change, str]]:
    """Return each schema change to a table, with its SQL. Most batches have none, and are not unpacked."""
    if not any(op in batch.records for op in _DDL_OPS):
        return []
    return [
        (Change(record.op, record.db, record.table, record.effects, record.outcome), record.sql)
        for record in read_records(batch.records)
        if isinstance(record, DdlRecord) and record.db is not None and record.table is not None
    ]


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
