"""The batches in a state database."""

import io
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from tailrace.actors.store.checksums import checksum
from tailrace.actors.store.shared.database import Value
from tailrace.actors.store.shared.parts import PartCodec
from tailrace.actors.store.shared.session import LONG_STATEMENT, StoreSession, placeholders, time_for
from tailrace.protocol.state.audiences import is_for
from tailrace.protocol.state.retention import Range, without
from tailrace.protocol.state.store_metadata import NO_EVENTS, StoredBatch

_CACHED_HEADS, _CACHED_BYTES = 8192, 32 << 20
_LARGE_PAYLOAD = 8 << 20
"""A payload of this size or more is read a few parts at a time, because the driver copies a whole result."""
_PARTS_PER_READ, _HEADS_PER_READ = 4, 256
_NO_BATCH = 1 << 62


class BatchHead(NamedTuple):
    """What the first row of a batch has besides its part of the payload. Damage may have changed any field."""

    seq: int
    size: int
    crc: int
    head: bytes
    audience: bytes | None
    """For a batch with an audience, the head that other cursors get, after a checksum of its own."""

    @classmethod
    def of(cls, stored: StoredBatch) -> "BatchHead":
        """Return the row of a new batch."""
        head, payload, audience = stored.head(), stored.batch.payload, None
        if stored.audience:
            other = stored.without_events().head()
            audience = checksum(other).to_bytes(4) + other
        return cls(stored.seq, len(payload), checksum(head, payload), head, audience)

    def without_events(self) -> StoredBatch | None:
        """Return the batch as a cursor outside its audience gets it, if it has an audience and that is intact."""
        if not self.audience or checksum(self.audience[4:]).to_bytes(4) != self.audience[:4]:
            return None
        stored = StoredBatch.of(self.audience[4:], NO_EVENTS.payload)
        return stored if stored.seq == self.seq else None


class BatchTable:
    """A batch is one row for each part of its payload. Changes stay in memory until `write`, or until they are many.

    A writer also keeps its latest batches in memory, so cursors that keep up cost the database no reads.
    """

    def __init__(self, session: StoreSession) -> None:
        self._session, self._table = session, session.tables.batches
        self._codec = PartCodec()
        self._heads: OrderedDict[int, BatchHead] = OrderedDict()
        self._cached_from, self._last_appended = _NO_BATCH, 0
        """`_heads` has every batch from `_cached_from` on."""
        self._payloads: OrderedDict[int, bytes] = OrderedDict()
        self._cached_bytes = 0
        self._large: tuple[int, bytes] | None = None
        """The large payload that was read last, by number. Replies that are sent at the same time share it."""
        self._unwritten: dict[int, tuple[BatchHead, bytes]] = {}
        self._deleted: list[Range] = []
        self._deleted_bytes = 0

    @cached_property
    def _first(self) -> int:
        """No batch has a lower number. Statements start here, so that they do not scan rows that await a vacuum."""
        ((first,),) = self._session.query(f"SELECT min(seq) FROM {self._table}", extra_time=LONG_STATEMENT)
        return _NO_BATCH if first is None else int(first)

    def is_empty(self) -> bool:
        """Return whether the database has no batch."""
        return not self._session.query(f"SELECT 1 FROM {self._table} LIMIT 1", extra_time=LONG_STATEMENT)

    def append(self, stored: StoredBatch) -> None:
        """Add a batch, whose number is higher than any other's."""
        assert stored.seq > self._last_appended
        head, payload = BatchHead.of(stored), stored.batch.payload
        self._first, self._cached_from = min(self._first, head.seq), min(self._cached_from, head.seq)
        self._last_appended, self._large = head.seq, None
        self._heads[head.seq], self._payloads[head.seq], self._unwritten[head.seq] = head, payload, (head, payload)
        self._cached_bytes += head.size
        while self._cached_bytes > _CACHED_BYTES or len(self._heads) > _CACHED_HEADS:
            oldest = next(iter(self._payloads if self._cached_bytes > _CACHED_BYTES else self._heads))
            if oldest in self._unwritten:
                self.write()
            self._cached_bytes -= len(self._payloads.pop(oldest, b""))
            if len(self._heads) > _CACHED_HEADS:
                seq, _ = self._heads.popitem(last=False)
                self._cached_bytes -= len(self._payloads.pop(seq, b""))
                self._cached_from = seq + 1

    def delete(self, first: int, last: int) -> None:
        """Delete the batches in this range."""
        if (first := max(first, self._first)) > last:
            return
        self._deleted_bytes += self.size_of(first, last)
        for head in list(self._cached(first, last)):
            del self._heads[head.seq]
            self._cached_bytes -= len(self._payloads.pop(head.seq, b""))
            self._unwritten.pop(head.seq, None)
        if self._large and first <= self._large[0] <= last:
            self._large = None
        if first == self._first:
            self._first = last + 1
        if self._deleted and self._deleted[-1][1] + 1 == first:
            first = self._deleted.pop()[0]
        self._deleted.append((first, last))

    def write(self) -> None:
        """Add the changes to the session's transaction."""
        for low, high in self._deleted:
            delete = f"DELETE FROM {self._table} WHERE seq BETWEEN %s AND %s"
            self._session.change(delete, low, high, extra_time=time_for(high - low, self._deleted_bytes))
        self._session.insert(self._table, self._new_rows())
        self._deleted, self._deleted_bytes, self._unwritten = [], 0, {}

    def _new_rows(self) -> Iterator[tuple[Value, ...]]:
        for head, payload in self._unwritten.values():
            for number, part in self._codec.split(payload, self._session.database.max_statement):
                yield head.seq, number, *((None,) * 4 if number else head[1:]), part

    def heads(self, first: int, last: int, *, with_audience: bool = False) -> Iterator[BatchHead]:
        """Yield the heads in this range, in order. With `with_audience`, some that have none are left out."""
        columns = "seq, COALESCE(size, 0), crc, head, audience"
        select = f"SELECT {columns} FROM {self._table} WHERE seq BETWEEN %s AND %s AND part = 0"
        select += f"{' AND audience IS NOT NULL' if with_audience else ''} ORDER BY seq LIMIT {_HEADS_PER_READ}"
        for low, high in self._uncached(first, last):
            while low <= high:
                rows = self._session.query(select, low, high, extra_time=time_for(high - low))
                yield from map(BatchHead._make, rows)
                low = rows[-1][0] + 1 if len(rows) == _HEADS_PER_READ else high + 1
        yield from self._cached(first, last)

    def size_of(self, first: int, last: int) -> int:
        """Return the bytes of payload in this range."""
        select = f"SELECT COALESCE(sum(size), 0) FROM {self._table} WHERE seq BETWEEN %s AND %s"
        spans = self._uncached(first, last)
        sums = (self._session.query(select, low, high, extra_time=time_for(high - low)) for low, high in spans)
        return sum(int(rows[0][0]) for rows in sums) + sum(head.size for head in self._cached(first, last))

    def _uncached(self, first: int, last: int) -> Iterator[Range]:
        return without(max(first, self._first), min(last, self._cached_from - 1), self._deleted)

    def _cached(self, first: int, last: int) -> Iterator[BatchHead]:
        numbers = range(max(first, self._first, self._cached_from), min(last, self._last_appended) + 1)
        return (self._heads[seq] for seq in numbers if seq in self._heads)

    def read(
        self, first: int, last: int, max_bytes: int, names: Collection[str] | None
    ) -> tuple[list[bytes], list[bytes]]:
        """Return what `StateStore.read_batches` does."""
        chosen: list[BatchHead | StoredBatch] = []
        for seq, head in enumerate(self.heads(first, last), first):
            if head.seq != seq:
                break
            if names is not None and (other := head.without_events()) and not is_for(other.audience, names):
                chosen.append(other)
                continue
            chosen.append(head)
            if (max_bytes := max_bytes - head.size) <= 0:
                break
        fetched = self._fetch([each for each in chosen if isinstance(each, BatchHead)])
        heads: list[bytes] = []
        payloads: list[bytes] = []
        for each in chosen:
            found = self._verified(each, fetched, names) if isinstance(each, BatchHead) else _sent(each)
            if found is None:
                break
            heads.append(found[0])
            payloads.append(found[1])
        if not heads:
            raise self._session.damaged(f"batch {first} {'fails its checksum' if chosen else 'is missing'}")
        return heads, payloads

    def _verified(
        self, head: BatchHead, fetched: dict[int, bytes], names: Collection[str] | None
    ) -> tuple[bytes, bytes] | None:
        """Return the head and the payload that the cursor gets, or None if the batch is damaged."""
        if (payload := self._payloads.get(head.seq)) is not None:
            return head.head, payload
        if head.crc != checksum(head.head, payload := fetched.get(head.seq, b"")):
            return None
        if (stored := StoredBatch.of(head.head, payload)).seq != head.seq:
            return None
        is_own = names is None or is_for(stored.audience, names)
        return (head.head, payload) if is_own else _sent(stored.without_events())

    def _fetch(self, heads: Sequence[BatchHead]) -> dict[int, bytes]:
        """Return the payloads of those of the batches that are not in memory."""
        heads = [head for head in heads if head.seq not in self._payloads]
        payloads = {head.seq: self._fetch_large(head.seq) for head in heads if head.size >= _LARGE_PAYLOAD}
        if small := [head.seq for head in heads if head.seq not in payloads]:
            select = f"SELECT seq, data FROM {self._table} WHERE seq IN ({placeholders(small)}) ORDER BY seq, part"
            for seq, parts in groupby(self._session.query(select, *small), itemgetter(0)):
                payloads[seq] = b"".join(self._codec.restore(data) for _, data in parts)
        return payloads

    def _fetch_large(self, seq: int) -> bytes:
        if not self._large or self._large[0] != seq:
            self._large, payload, after = None, io.BytesIO(), -1
            select = f"SELECT part, data FROM {self._table} WHERE seq = %s AND part > %s ORDER BY part"
            while rows := self._session.query(f"{select} LIMIT {_PARTS_PER_READ}", seq, after):
                payload.writelines(self._codec.restore(data) for _, data in rows)
                after = rows[-1][0]
            self._large = seq, payload.getvalue()
        return self._large[1]


def _sent(stored: StoredBatch) -> tuple[bytes, bytes]:
    return stored.head(), stored.batch.payload
