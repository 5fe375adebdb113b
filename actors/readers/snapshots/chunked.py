"""Snapshots a table that has a key. Several chunks are read at a time, and are emitted in key order."""

import logging
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.readers.snapshots.cascades import CascadeTracker
from tailrace.actors.readers.snapshots.pool import POOL_SIZE, ConnectionPool
from tailrace.actors.readers.snapshots.table_snapshot import CHUNK_BYTES, SnapshotEmitter, TableSnapshot
from tailrace.actors.readers.snapshots.watermarks import ReadAbandoned, Watermark, await_visible, binlog_end
from tailrace.actors.source.chunks import ChunkReader
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.position import Position
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import (
    MAX_CHANGED_KEYS,
    ChangedKeyLog,
    ChangedKeys,
    is_at_or_past,
    may_end_xa,
)
from tailrace.protocol.snapshot.cascades import Exposure
from tailrace.protocol.snapshot.keys import possibly_among
from tailrace.protocol.snapshot.queue import key_definition
from tailrace.protocol.snapshot.records import Chunk, Key, keys_that_differ, layout_of, max_rows, row_keys, without_keys
from tailrace.protocol.state.reader_state import QueuedSnapshot, xid_of_batch

log = logging.getLogger(__name__)

_INITIAL_ROWS, _MAX_ROWS = 1000, 20_000
_MAX_REREADS = 5000
"""With more keys than this to read again, no range is emitted until they have been read."""
_ROUNDS_BEFORE_WARNING = 500
_XA_VISIBILITY_DELAY = 5.0
"""Some servers count an XA COMMIT as done before it is visible. Its keys count as changed for this many seconds."""
_MAX_DOUBTFUL_READS = 8
"""If cascades leave this many reads of one chunk in doubt, it is emitted anyway, and a repair follows."""
_MAX_UNMARKED_READS = 20
_MAX_STREAM_PAUSE = 1.0
"""The stream waits at most this many seconds for the second read of a chunk to start."""


@dataclass
class _ChunkJob:
    """The read of one range of keys, or else of the individual `keys`."""

    after: Key | None = None
    rows: int = 0
    through: Future[Key | None] = field(default_factory=Future)
    keys: tuple[Key, ...] = ()
    changed: ChangedKeyLog = field(default_factory=ChangedKeyLog)
    read: Future[tuple[Chunk, Position]] | None = None
    """The chunk and its high watermark. It is None until the read is scheduled."""
    has_cascade: bool = False
    """Whether a cascade may have changed the table since the low watermark."""
    is_comparable: bool = True
    """Whether a second read would show each row that those cascades changed."""
    doubtful_reads: int = 0
    unmarked_reads: int = 0
    not_before: float = 0


class ChunkedSnapshot(TableSnapshot):
    """Emits a chunk once the stream reaches its high watermark, without the rows changed since its low watermark."""

    def __init__(
        self,
        emitter: SnapshotEmitter,
        pool: ConnectionPool,
        snapshot: QueuedSnapshot,
        table: Table,
        cascades: CascadeTracker,
    ) -> None:
        super().__init__(emitter, pool, snapshot, table)
        self._cascades = cascades
        self._xa_cascade_until = 0.0
        self._jobs: deque[_ChunkJob] = deque()
        self._reread: _ChunkJob | None = None
        self._rounds = 0
        self._recent_xa: deque[tuple[float, ChangedKeys]] = deque()
        self._max_rows = min(max_rows(layout_of(table), CHUNK_BYTES), _MAX_ROWS)
        self._rows = min(self._max_rows, _INITIAL_ROWS)
        if snapshot.is_by_key:
            self.estimate = snapshot.rows + len(snapshot.reread_keys)

    def on_batch(self, batch: RawBatch, changed_keys: ChangedKeys | None) -> None:
        for job in (*self._jobs, self._reread):
            if job and job.read and changed_keys:
                job.changed.add(changed_keys)
        self._forget_old()
        if changed_keys and self._may_be_xa(batch):
            self._recent_xa.append((time.monotonic() + _XA_VISIBILITY_DELAY, changed_keys))

    def on_cascade(self, batch: RawBatch, exposures: Sequence[Exposure]) -> None:
        updates = any(each.updates for each in exposures)
        if is_xa := self._may_be_xa(batch):
            self._xa_cascade_until = time.monotonic() + _XA_VISIBILITY_DELAY
        for job in filter(None, (*self._jobs, self._reread)):
            # Two updates can restore a row's values, and a second read may not see an XA transaction yet.
            job.has_cascade, job.is_comparable = True, job.is_comparable and not (updates or is_xa)

    def _may_be_xa(self, batch: RawBatch) -> bool:
        """An XA transaction that spans batches has no xid. Its keys are kept only up to a limit that a chunk allows."""
        if not batch.position.rows or xid_of_batch(batch.reader_state) is not None:
            return may_end_xa(batch)
        return sum(len(changed_keys.keys) for _, changed_keys in self._recent_xa) < MAX_CHANGED_KEYS // 2

    def _forget_old(self) -> None:
        while self._recent_xa and self._recent_xa[0][0] < time.monotonic():
            self._recent_xa.popleft()

    def advance(self) -> Iterator[RawBatch | None]:
        emitter = self._emitter
        if not self.snapshot.number:
            snapshot = self.snapshot._replace(key_definition=key_definition(self._table))
            snapshot, start_records = emitter.begin(snapshot, self._table)
            yield emitter.batch(snapshot, start_records=start_records)
        if self._reread and (chunk := (yield from self._take(self._reread))):
            job, self._reread = self._reread, None
            yield self._emit_keys(job, chunk)
        self._schedule()
        while self._jobs and len(self.snapshot.reread_keys) <= _MAX_REREADS:
            if not (chunk := (yield from self._take(self._jobs[0]))):
                break
            yield self._emit_range(self._jobs.popleft(), chunk)
            self._schedule()
        if self.snapshot.is_scanned and not self.snapshot.reread_keys:
            yield emitter.batch(self.snapshot, is_last=True)

    def _take(self, job: _ChunkJob) -> Generator[RawBatch | None, None, Chunk | None]:
        """Return the job's chunk if it can be emitted at the stream's position."""
        if not job.read or not job.read.done():
            return None
        chunk, high = job.read.result()
        if not is_at_or_past(self._emitter.position, high):
            return None
        is_doubtful = job.has_cascade and not self._cascades.is_repaired_later(self.snapshot)
        if is_doubtful and not job.changed.is_overflowed and not (yield from self._compare(job, chunk)):
            job.doubtful_reads += 1
            if job.doubtful_reads < _MAX_DOUBTFUL_READS:
                job.read, job.not_before = None, self._xa_cascade_until
                return None
            self._cascades.on_starved(self.snapshot)
            yield from self._cascades.notices()
        if job.changed.is_overflowed or self._lacks_row_to_mark(job, chunk):
            job.read = None
            return None
        return chunk

    def _lacks_row_to_mark(self, job: _ChunkJob, chunk: Chunk) -> bool:
        """Return whether to read the last chunk again, because the binlog has changed all of its rows."""
        if not (self._emitter.marks and chunk.count and chunk.whole) or job.keys or job.through.result() is not None:
            return False
        job.unmarked_reads += 1
        return job.unmarked_reads <= _MAX_UNMARKED_READS and not job.changed.deduplicate(chunk)[0].count

    def _compare(self, job: _ChunkJob, chunk: Chunk) -> Generator[None, None, bool]:
        """Read the chunk again while the stream waits, and count the rows that differ as changed.

        The stream's position lies between the two reads, so a row that is the same in both is current there.
        Return False if the chunk is still in doubt.
        """
        if not (job.is_comparable and chunk.count):
            return job.is_comparable
        deadline = time.monotonic() + _MAX_STREAM_PAUSE
        while not self._pool.has_room:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
            yield None
        read = self._pool.submit(partial(self._read_again, job, chunk, deadline))
        while not wait([read], PAUSE).done:
            yield None
        if (later := read.result()) is None:
            return False
        self._emitter.rate_limiter.consume(later.count)
        keys = keys_that_differ(chunk, later)
        job.changed.add(ChangedKeys(keys, partial=keys, moved=frozenset()))
        return True

    def _emit_range(self, job: _ChunkJob, chunk: Chunk) -> RawBatch:
        self._emitter.rate_limiter.consume(chunk.count - job.rows)
        self._adjust_chunk_size(chunk)
        through = job.through.result()
        if not chunk.whole:
            rest = _ChunkJob(chunk.last, job.rows - chunk.count)
            rest.through.set_result(through)
            self._jobs.appendleft(rest)
        kept, changed, partial = job.changed.deduplicate(chunk)
        if changed and self._emitter.queue.requirements.drops_updates(self.snapshot.db, self.snapshot.table):
            partial = changed.intersection(row_keys(chunk))
        snapshot = self.snapshot._replace(
            last_key=through if chunk.whole else chunk.last,
            is_scanned=chunk.whole and through is None,
            reread_keys=tuple(dict.fromkeys((*self.snapshot.reread_keys, *partial))),
        )
        return self._emitter.batch(snapshot, kept, ends_table=snapshot.is_scanned and not snapshot.reread_keys)

    def _emit_keys(self, job: _ChunkJob, chunk: Chunk) -> RawBatch:
        self._adjust_chunk_size(chunk)
        kept, changed, _ = job.changed.deduplicate(chunk)
        if self.snapshot.is_by_key and (doubtful := possibly_among(job.keys, changed)):
            kept, changed = without_keys(kept, doubtful), changed | doubtful
        done = set(job.keys) - changed
        self._rounds = 0 if done else self._rounds + 1
        if self._rounds == _ROUNDS_BEFORE_WARNING:
            log.warning(
                "The snapshot of %r is waiting for rows that change constantly, and for which the binlog has only "
                "partial images. Set binlog_row_image=FULL to end the wait.",
                self.snapshot.label,
            )
        # Keys that changed again go last, so that they do not delay the others.
        left = sorted((key for key in self.snapshot.reread_keys if key not in done), key=changed.__contains__)
        snapshot, deletes = self.snapshot._replace(reread_keys=tuple(left)), b""
        if snapshot.is_by_key and done:
            snapshot, deletes = self._emitter.deletes(snapshot, self._table, sorted(done))
        return self._emitter.batch(snapshot, kept, deletes, ends_table=snapshot.is_scanned and not left)

    def _adjust_chunk_size(self, chunk: Chunk) -> None:
        if chunk.count:
            self._rows = max(1, min(CHUNK_BYTES * chunk.count // len(chunk.body), self._max_rows))

    def _schedule(self) -> None:
        rate_limiter = self._emitter.rate_limiter
        if not self._emitter.has_room_for(self.snapshot):
            return
        while self._pool.has_room and rate_limiter.is_ready and (job := self._next_job()):
            rate_limiter.consume(job.rows)
            job.changed = ChangedKeyLog()
            job.has_cascade = time.monotonic() < self._xa_cascade_until
            job.is_comparable = not job.has_cascade
            self._forget_old()
            for _, changed_keys in self._recent_xa:
                job.changed.add(changed_keys)
            job.read = self._pool.submit(partial(self._read, job, self._emitter.watermark))

    def _next_job(self) -> _ChunkJob | None:
        snapshot, rows = self.snapshot, self._emitter.rate_limiter.limit(self._rows)
        if snapshot.reread_keys and not self._reread:
            keys = snapshot.reread_keys[: min(rows, _INITIAL_ROWS)]
            self._reread = _ChunkJob(rows=len(keys), keys=keys)
        if waiting := next((job for job in (self._reread, *self._jobs) if job and not job.read), None):
            return waiting if time.monotonic() >= waiting.not_before else None
        if snapshot.is_scanned or len(self._jobs) > POOL_SIZE:
            return None
        after = snapshot.last_key
        if self._jobs and (not self._jobs[-1].through.done() or (after := self._jobs[-1].through.result()) is None):
            return None
        self._jobs.append(_ChunkJob(after, rows))
        return self._jobs[-1]

    def _read(self, job: _ChunkJob, low: Watermark, chunks: ChunkReader) -> tuple[Chunk, Position]:
        """This runs on a thread of the pool."""
        if self.estimate is None:
            self._read_table_status(chunks.server)
        if not job.keys and not job.through.done():
            through = chunks.bound(self._table, job.after, job.rows)
            job.through.set_result(None if self._is_last_key(chunks, through) else through)
        await_visible(chunks.server, low, lambda: self._emitter.watermark, self._is_wanted)
        if job.keys:
            chunk = chunks.read_keys(self._table, job.keys)
        else:
            chunk = self._read_range(chunks, job.after, job.through.result())
            if not chunk.whole and job.through.result() is None and self._is_last_key(chunks, chunk.last):
                chunk = chunk._replace(whole=True)
        return chunk, binlog_end(chunks.server)

    def _is_last_key(self, chunks: ChunkReader, key: Key | None) -> bool:
        """An empty last chunk would have no row to mark. Without marks, the server is not asked."""
        return bool(self._emitter.marks and key is not None and chunks.bound(self._table, key, 1) is None)

    def _read_again(self, job: _ChunkJob, chunk: Chunk, deadline: float, chunks: ChunkReader) -> Chunk | None:
        """This runs on a thread of the pool. Return None if the stream's position is not visible by the deadline."""
        here = self._emitter.watermark
        try:
            await_visible(chunks.server, here, lambda: here, lambda: self._is_wanted() and time.monotonic() < deadline)
        except ReadAbandoned:
            return None
        if job.keys:
            return chunks.read_keys(self._table, job.keys)
        return self._read_range(chunks, job.after, job.through.result() if chunk.whole else chunk.last)

    def _read_range(self, chunks: ChunkReader, after: Key | None, through: Key | None) -> Chunk:
        chunk = chunks.read(self._table, after, through, 4 * CHUNK_BYTES)
        if chunk.count <= 2 * self._max_rows:
            return chunk
        # Many rows were inserted since the range was chosen, so read only its start.
        last = row_keys(chunk)[self._max_rows - 1]
        chunk = chunks.read(self._table, after, last, 4 * CHUNK_BYTES)
        return chunk._replace(last=last, whole=False) if chunk.whole else chunk
