"""Copies a table with a key: several chunks at a time, handed over in the key's order."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from tailrace.actors.readers.snapshots.pool import CONNECTIONS, ConnectionPool
from tailrace.actors.readers.snapshots.table_snapshot import CHUNK_BYTES, Outlet, TableSnapshot
from tailrace.actors.readers.snapshots.watermarks import Watermark, await_visible, log_end
from tailrace.actors.source.chunks import Chunks
from tailrace.protocol.batch.format import XID_NOTE, RawBatch
from tailrace.protocol.position import Position
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import is_at_or_past, may_end_xa
from tailrace.protocol.snapshot.changed_keys import MOST_KEYS, ChangedKeyLog, ChangedKeys
from tailrace.protocol.snapshot.queue import QueuedSnapshot, shape_of_key
from tailrace.protocol.snapshot.records import Chunk, Key, layout_of, most_rows, row_keys

log = logging.getLogger(__name__)

_FIRST_ROWS, _MOST_ROWS = 1000, 20_000
_MOST_TO_READ_AGAIN = 5000
"""With more such keys, they go first."""
_ROUNDS_BEFORE_WARNING = 500
_XA_GRACE = 5.0
"""Some servers count an XA COMMIT as done just before the engine shows it. Its keys stay touched for this long."""


@dataclass
class _Job:
    """A range of keys, or else the single `keys`."""

    after: Key | None = None
    rows: int = 0
    through: Future[Key | None] = field(default_factory=Future)
    keys: tuple[Key, ...] = ()
    touched: ChangedKeyLog = field(default_factory=ChangedKeyLog)
    read: Future[tuple[Chunk, Position]] | None = None
    """The chunk and its high mark; None until it is scheduled."""


class ChunkedSnapshot(TableSnapshot):
    """A chunk goes out once the stream has reached its high mark, without the keys touched since its low mark."""

    def __init__(self, outlet: Outlet, pool: ConnectionPool, copy: QueuedSnapshot, table: Table) -> None:
        super().__init__(outlet, pool, copy, table)
        self._jobs: deque[_Job] = deque()
        self._again: _Job | None = None
        self._rounds = 0
        self._lately: deque[tuple[float, ChangedKeys]] = deque()
        self._most_rows = min(most_rows(layout_of(table), CHUNK_BYTES), _MOST_ROWS)
        self._rows = min(self._most_rows, _FIRST_ROWS)

    def see(self, batch: RawBatch, touches: ChangedKeys | None) -> None:
        for job in (*self._jobs, self._again):
            if job and job.read and touches:
                job.touched.add(touches)
        self._forget_old()
        if touches and self._may_be_xa(batch):
            self._lately.append((time.monotonic() + _XA_GRACE, touches))

    def _may_be_xa(self, batch: RawBatch) -> bool:
        """One that spans batches has no xid. Only so many of its keys are kept that a chunk can still be settled."""
        if not batch.position.rows or XID_NOTE in batch.notes:
            return may_end_xa(batch)
        return sum(len(touches.keys) for _, touches in self._lately) < MOST_KEYS // 2

    def _forget_old(self) -> None:
        while self._lately and self._lately[0][0] < time.monotonic():
            self._lately.popleft()

    def advance(self) -> Iterator[RawBatch | None]:
        outlet = self._outlet
        if not self.copy.number:
            copy, opening = outlet.begin(self.copy._replace(key=shape_of_key(self._table)), self._table)
            yield outlet.batch(copy, opening=opening)
        if self._again and (chunk := self._take(self._again)):
            job, self._again = self._again, None
            yield self._settle_keys(job, chunk)
        self._schedule()
        while self._jobs and len(self.copy.again) <= _MOST_TO_READ_AGAIN and (chunk := self._take(self._jobs[0])):
            yield self._settle_range(self._jobs.popleft(), chunk)
            self._schedule()
        if self.copy.is_through and not self.copy.again:
            yield outlet.batch(self.copy, is_last=True)

    def _take(self, job: _Job) -> Chunk | None:
        """Its chunk, if that can go out here."""
        if not job.read or not job.read.done():
            return None
        chunk, high = job.read.result()
        if not is_at_or_past(self._outlet.position, high):
            return None
        if job.touched.is_overrun:
            job.read = None
            return None
        return chunk

    def _settle_range(self, job: _Job, chunk: Chunk) -> RawBatch:
        self._outlet.pace.spend(chunk.count - job.rows)
        self._fit(chunk)
        through = job.through.result()
        if not chunk.whole:
            rest = _Job(chunk.last, job.rows - chunk.count)
            rest.through.set_result(through)
            self._jobs.appendleft(rest)
        kept, touched, partial = job.touched.settle(chunk)
        if touched and self._outlet.queue.demands.drops_updates(self.copy.db, self.copy.table):
            partial = touched.intersection(row_keys(chunk))
        copy = self.copy._replace(
            after=through if chunk.whole else chunk.last,
            is_through=chunk.whole and through is None,
            again=tuple(dict.fromkeys((*self.copy.again, *partial))),
        )
        return self._outlet.batch(copy, kept)

    def _settle_keys(self, job: _Job, chunk: Chunk) -> RawBatch:
        self._fit(chunk)
        kept, touched, _ = job.touched.settle(chunk)
        done = set(job.keys) - touched
        self._rounds = 0 if done else self._rounds + 1
        if self._rounds == _ROUNDS_BEFORE_WARNING:
            log.warning(
                "The copy of %r waits for rows that change all the time, and that the log has only in part. "
                "binlog_row_image=FULL ends the wait.",
                self.copy.label,
            )
        # Those that were touched again go last, so that they hold up no others.
        left = sorted((key for key in self.copy.again if key not in done), key=touched.__contains__)
        return self._outlet.batch(self.copy._replace(again=tuple(left)), kept)

    def _fit(self, chunk: Chunk) -> None:
        if chunk.count:
            self._rows = max(1, min(CHUNK_BYTES * chunk.count // len(chunk.body), self._most_rows))

    def _schedule(self) -> None:
        pace = self._outlet.pace
        while self._pool.has_room and pace.is_due and (job := self._next_job()):
            pace.spend(job.rows)
            job.touched = ChangedKeyLog()
            self._forget_old()
            for _, touches in self._lately:
                job.touched.add(touches)
            job.read = self._pool.submit(partial(self._read, job, self._outlet.mark))

    def _next_job(self) -> _Job | None:
        copy, rows = self.copy, self._outlet.pace.portion(self._rows)
        if copy.again and not self._again:
            keys = copy.again[: min(rows, _FIRST_ROWS)]
            self._again = _Job(rows=len(keys), keys=keys)
        if waiting := next((job for job in (self._again, *self._jobs) if job and not job.read), None):
            return waiting
        if copy.is_through or len(self._jobs) > CONNECTIONS:
            return None
        after = copy.after
        if self._jobs and (not self._jobs[-1].through.done() or (after := self._jobs[-1].through.result()) is None):
            return None
        self._jobs.append(_Job(after, rows))
        return self._jobs[-1]

    def _read(self, job: _Job, low: Watermark, chunks: Chunks) -> tuple[Chunk, Position]:
        """On a thread of the pool."""
        if self.estimate is None:
            self._look_up(chunks.server)
        if not job.keys and not job.through.done():
            job.through.set_result(chunks.bound(self._table, job.after, job.rows))
        await_visible(chunks.server, low, lambda: self._outlet.mark, self._is_wanted)
        if job.keys:
            chunk = chunks.read_keys(self._table, job.keys)
        else:
            chunk = self._read_range(chunks, job.after, job.through.result())
        return chunk, log_end(chunks.server)

    def _read_range(self, chunks: Chunks, after: Key | None, through: Key | None) -> Chunk:
        chunk = chunks.read(self._table, after, through, 4 * CHUNK_BYTES)
        if chunk.count <= 2 * self._most_rows:
            return chunk
        # So many rows were inserted since the range was chosen that only its start is taken.
        last = row_keys(chunk)[self._most_rows - 1]
        chunk = chunks.read(self._table, after, last, 4 * CHUNK_BYTES)
        return chunk._replace(last=last, whole=False) if chunk.whole else chunk
