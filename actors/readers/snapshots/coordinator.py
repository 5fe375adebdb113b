"""Merges table snapshots into the binlog stream. SnapshotReader and BinlogReader both run it."""

import logging
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.readers.snapshots.cascades import CascadeTracker
from tailrace.actors.readers.snapshots.chunked import ChunkedSnapshot
from tailrace.actors.readers.snapshots.full_scan import FullScanSnapshot, LockDeniedError, emit_spool
from tailrace.actors.readers.snapshots.pool import POOL_SIZE, ChunkReadError, ConnectionPool
from tailrace.actors.readers.snapshots.recovery import RecoveryBackfills
from tailrace.actors.readers.snapshots.repair import GapRepair
from tailrace.actors.readers.snapshots.table_snapshot import SnapshotEmitter, TableSnapshot
from tailrace.actors.readers.snapshots.watermarks import Watermark, binlog_end
from tailrace.actors.readers.stepped import ReadLoop
from tailrace.actors.readers.stream.binlog_stream import BinlogStream
from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.source.chunks import TableChangedError
from tailrace.actors.source.errors import ServerError, SourceConnectionError
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.binlog.schema_history import UnknownTableError
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import ChangedKeys, ddl_in, is_at_or_past, tables_with_rows
from tailrace.protocol.snapshot.cascades import Reach
from tailrace.protocol.snapshot.queue import key_definition
from tailrace.protocol.state.reader_state import ReaderCheckpoint, SnapshotRequest

log = logging.getLogger(__name__)

_BUSY_TIMEOUT = 0.005
_IDLE_AFTER, _IDLE_TIMEOUT = 2.0, 1.0
"""An idle stream wakes no more often than the server's heartbeat. A stop or a request can wait that long."""
_MAX_TRIES = 3
_TRANSIENT = (1040, 1203, 1205, 1213, 1226, 1317, 1412, 1969, 3024)
"""Too many connections, a lock that was not granted, a query that was killed or timed out, or a rebuilt table."""
_HINTS_AT_TABLES = ("snapshot.read_failed", "source.missing_privileges")
"""The errors whose own hint already offers to leave the table out."""


class _Retry(NamedTuple):
    """A table's failed read, and the time and position that the next try waits for."""

    error: TailraceError
    tries: int
    until: float
    end: Position | None
    backoff: Backoff


class SnapshotCoordinator:
    """Forwards the stream's batches, and emits the batches of the queued snapshots between its transactions.

    Any thread may append to `requests`. `saved` is the checkpoint that the stream was given. `explained` has
    the tables for which this run has logged why cascades need their repair.
    """

    def __init__(
        self,
        stream: BinlogStream,
        emitter: SnapshotEmitter,
        requests: deque[SnapshotRequest],
        saved: ReaderCheckpoint,
        repair: GapRepair | None,
        explained: set[Name],
    ) -> None:
        self._stream = stream
        self._emitter = emitter
        self._queue = emitter.queue
        self._requests = requests
        self._saved = saved
        self._repair = repair
        self._is_open = self._is_reading = False
        self._connection_count = 0
        self._pool: ConnectionPool | None = None
        self._running: dict[Name, TableSnapshot] = {}
        self._retries: dict[Name, _Retry] = {}
        self._cascades = CascadeTracker(emitter, self._find_end, explained)
        self._recovery = RecoveryBackfills(stream, self._queue, repair.cursors if repair else tuple)
        stream.is_needed = self._is_needed_past_end
        stream.batch_boundaries = self._batch_boundaries
        self._queue.definition_of = self._definition_of
        emitter.outcome_of = lambda name: stream.history.catalog.outcome(name)

    def progress(self) -> dict[str, object] | None:
        """Return the progress for `status`, or None if the queue is empty. Any thread may call this."""
        snapshots, waiting, running = self._queue.snapshots.copy(), self._queue.waiting.copy(), self._running.copy()
        tables = [each.stats(snapshot) for name, each in running.items() if (snapshot := snapshots.get(name))]
        pending = Counter[str]()
        for name, snapshot in snapshots.items():
            pending.update({cursor for each in (snapshot, *waiting.get(name, ())) for cursor in each.audience or [""]})
        counts = {"waiting": max(len(snapshots) - len(tables), 0), "pending": dict(pending)}
        return {"tables": tables, **counts} if snapshots else None

    def run(self, *, ends_when_done: bool, is_followed: bool = False) -> ReadLoop:
        """Yield batches, and None after each wait. With `ends_when_done`, end once the queue is empty.

        With `is_followed` as well, the repairs after cascades are left to the reader that comes next.
        """
        self._cascades.is_ending = ends_when_done and not is_followed
        try:
            for snapshot in [each for each in self._queue.snapshots.values() if each.spool_offset is not None]:
                yield from emit_spool(self._emitter, snapshot)
            with closing(self._stream.follow()) as steps:
                yield from self._merge(steps, ends_when_done)
            self._cascades.warn_of_postponed()
        finally:
            self._close_all()

    @property
    def _is_busy(self) -> bool:
        return self._has_other_work or not all(map(self._cascades.is_postponed, self._queue.snapshots))

    @property
    def _has_other_work(self) -> bool:
        """Whether there is more to do than the repairs after cascades."""
        queue = self._queue
        if not self._is_open or queue.state.has_changes or self._requests or self._cascades.has_gap:
            return True
        if self._recovery.is_catching_up:
            return True
        return not all(each.follows_cascade for name in queue.snapshots for each in queue.all_of(name))

    def _is_needed_past_end(self) -> bool:
        """The stream calls this only once it has reached the position at which the run is to end."""
        self._cascades.is_ending = True
        return self._is_busy

    def _merge(self, steps: ReadLoop, ends_when_done: bool) -> ReadLoop:
        stream = self._stream
        last_step = last_change = time.monotonic()
        for step in steps:
            if self._connection_count != stream.connection_count and stream.is_reading:
                # Watermarks do not carry over to another connection, which may be to another server.
                self._close_all()
                self._retries.clear()
                self._connection_count, self._emitter.server_id = stream.connection_count, stream.server_id
                self._queue.fold_case = stream.history.dialect.folded
            if self._is_busy or (step is not None and step.position != self._emitter.position):
                last_change = time.monotonic()
            if step is not None:
                yield from self._forward(step)
            if stream.at_transaction_boundary:
                self._emitter.watermark = Watermark(self._emitter.position, stream.transaction_count)
                if not self._recovery.is_catching_up:
                    yield from self._recovery.learn_definitions(self._emitter.position)
                    if self._is_busy:
                        yield from self._advance()
                if ends_when_done and not (self._is_busy if self._cascades.is_ending else self._has_other_work):
                    return
            is_idle = time.monotonic() - last_change > _IDLE_AFTER
            stream.read_timeout = _BUSY_TIMEOUT if self._is_reading else _IDLE_TIMEOUT if is_idle else PAUSE
            if step is None and (not self._queue.snapshots or time.monotonic() - last_step >= PAUSE):
                yield None
                last_step = time.monotonic()

    def _batch_boundaries(self) -> list[Position]:
        """The stream calls this after it reads events. It waits briefly for a scan to learn its watermarks."""
        scans = [each for each in self._running.values() if isinstance(each, FullScanSnapshot)]
        while any(each.pauses_stream for each in scans):
            time.sleep(0.0005)
        return [position for each in scans if (position := each.batch_boundary)]

    def _definition_of(self, db: str, table: str) -> Table | None:
        catalog = self._stream.history.catalog
        definition = catalog.definition(db, table)
        return definition.visible()._replace(shadow_of=catalog.shadow_of(db, table)) if definition else None

    def _open(self) -> Iterator[RawBatch]:
        """Fill the queue before this run's first batch. After a seek backwards, a batch of its own comes first."""
        if self._is_open:
            return
        self._is_open = True
        queue, history = self._queue, self._stream.history
        records = self._repair.queue_snapshots(self._saved, self._stream, queue) if self._repair else b""
        if records:
            yield RawBatch((), records, self._emitter.position, queue.state.take_changes())
        queue.open(history.tables, history.catalog.names())

    def _forward(self, batch: RawBatch) -> ReadLoop:
        queue = self._queue
        yield from self._open()
        unlisted = self._stream.history.unlisted
        while unlisted:
            queue.on_unlisted_table(*unlisted.pop())
        self._close_replaced()
        changes = ddl_in(batch)
        altered = {queue.name(change.db, change.table or "") for change, _ in changes}
        written = {queue.name(*name): name for name in tables_with_rows(batch)} if queue.snapshots else {}
        reach = Reach.of(batch.cascades).after(change for change, _ in changes)
        exposed = self._cascades.exposed(reach)
        for name, running in list(self._running.items()):
            if name not in altered:
                yield from running.before_batch(batch, has_rows=name in written or name in exposed)
            if name in altered or name not in queue.snapshots:
                self._close(name)
        self._close_replaced()
        for name in written.keys() & queue.snapshots.keys():
            queue.on_rows(name)
            changed_keys = ChangedKeys.of(batch, written[name]) if queue.snapshots[name].key_definition else None
            if changed_keys and changed_keys.moved and queue.on_moved_rows(name, changed_keys.moved):
                self._close(name)
            if name in self._running:
                self._running[name].on_batch(batch, changed_keys)
        for name in exposed.keys() & self._running.keys():
            self._running[name].on_cascade(batch, exposed[name])
        for change, sql in changes:
            queue.on_ddl(change, sql)
        self._repair_merge_tables(batch, [change for change, _ in changes])
        for name in altered:
            self._retries.pop(name, None)
        for name in self._stream.take_missed_cascades():
            self._close(queue.name(*name))  # The queue takes a scan that is not yet emitted for a later one.
            queue.on_cascade(*name)
        self._cascades.on_cascades(reach, self._stream.history, is_open=bool(batch.position.rows))
        if batch.cascades and not changes:  # After DDL, destinations may not know the table by this name yet.
            yield from self._cascades.notices()
        self._cascades.record_gap()
        self._recovery.on_batch(batch)
        self._emitter.watermark = Watermark(batch.position, self._stream.transaction_count)
        if queue.state.has_changes:
            batch = batch._replace(reader_state={**batch.reader_state, **queue.state.take_changes()})
        yield batch
        yield from self._cascades.notices()

    def _repair_merge_tables(self, batch: RawBatch, changes: list[Change]) -> None:
        """A MERGE table shares its rows with other tables, and the binlog names only the one that was written to."""
        history = self._stream.history
        if not history.catalog.has_merge_tables:
            return
        emptied = {(each.db, each.table or "") for each in changes if each.effects or each.op == "truncate"}
        others = {other for name in tables_with_rows(batch) | emptied for other in history.catalog.changed_with(*name)}
        for name in sorted(others):
            if history.tables.captures(*name) and history.catalog.lists(*name):
                self._queue.on_unlogged_change(*name, restarts=False)

    def _advance(self) -> ReadLoop:
        queue, history = self._queue, self._stream.history
        yield from self._open()
        while self._requests:
            queue.serve(self._requests.popleft(), history.tables, history.catalog.names())
        self._close_replaced()
        # A snapshot that waits for its audience leaves its place to the others.
        self._emitter.find_stalled()
        yield from self._cascades.notices()
        due = self._due_tables()
        for name in self._running.keys() - due:
            self._close(name)
        for name in due:
            try:
                if name not in self._running:
                    yield from self._start(name)
                if name in self._running:
                    for batch in self._running[name].advance():
                        yield batch
                        if batch and batch.layouts:
                            self._retries.pop(name, None)
            except ChunkReadError as failure:
                self._schedule_retry(name, failure)
            self._close_replaced()
            if name not in queue.snapshots:
                self._close(name)
                self._retries.pop(name, None)
            yield from self._cascades.notices()
        self._cascades.record_gap()
        marks = self._emitter.marks
        if marks and not queue.snapshots:
            marks.on_empty_queue()
        if queue.state.has_changes:
            yield RawBatch((), b"", self._emitter.position, queue.state.take_changes())
        self._is_reading = bool((due or (marks and marks.is_checking)) and queue.snapshots)
        if not self._is_reading:
            self._close_all()

    def _due_tables(self) -> list[Name]:
        """With marks, no table that has rows starts before the empty ones are complete."""
        if marks := self._emitter.marks:
            empty = marks.empty_tables(self._open_pool)
            if empty is None or any(map(self._is_due, empty)):
                names = dict.fromkeys(
                    (*(name for name in self._running if name in self._queue.snapshots), *(empty or ()))
                )
                return list(islice(filter(self._is_due, names), POOL_SIZE))
        return list(islice(filter(self._is_due, self._queue.snapshots), POOL_SIZE))

    def _is_due(self, name: Name) -> bool:
        is_stalled = self._emitter.is_stalled(self._queue.snapshots[name])
        return not is_stalled and (name in self._running or self._cascades.is_due(name))

    def _open_pool(self) -> ConnectionPool:
        self._pool = self._pool or ConnectionPool(self._stream.source, self._stream.identity)
        return self._pool

    def _find_end(self) -> Future[Position] | None:
        pool = self._open_pool()
        return pool.submit(lambda chunks: binlog_end(chunks.server)) if pool.has_room else None

    def _start(self, name: Name) -> ReadLoop:
        stream, emitter, snapshot = self._stream, self._emitter, self._queue.snapshots[name]
        catalog, retry = stream.history.catalog, self._retries.get(name)
        if retry and (time.monotonic() < retry.until or (retry.end and not is_at_or_past(emitter.position, retry.end))):
            return
        if retry and retry.tries >= _MAX_TRIES and not _is_transient(retry.error):
            # The stream has reached the position of the failure without any DDL that would explain it.
            is_offered = retry.error.code in _HINTS_AT_TABLES
            hint = "" if is_offered else "To continue without this table, leave it out with --tables."
            raise retry.error.with_context(f"cannot snapshot {snapshot.label!r}: ", hint=hint)
        if snapshot.is_dropped and catalog.lists(snapshot.db, snapshot.table):
            self._queue.put(snapshot := snapshot.restarted())
        if snapshot.is_dropped:
            snapshot, records = emitter.begin(snapshot, None)
            yield emitter.batch(snapshot, start_records=records, is_last=True)
            return
        source_name = snapshot.db, snapshot.table
        is_stale = retry and isinstance(retry.error, TableChangedError) and retry.tries > 1
        if is_stale or not (catalog.definition(*source_name) or catalog.is_free(*source_name)):
            yield from self._recover_definition(*source_name)
        if not (table := self._definition_of(*source_name)):
            self._queue.complete(name)
            return
        if (snapshot.number or snapshot.is_by_key) and snapshot.key_definition != key_definition(table):
            log.info("The snapshot of %r starts over, since its key has changed.", snapshot.label)
            self._queue.put(snapshot := snapshot.restarted())
        self._cascades.on_start(name)
        if table.key and not snapshot.is_full_scan:
            self._running[name] = ChunkedSnapshot(emitter, self._open_pool(), snapshot, table, self._cascades)
        else:
            self._running[name] = FullScanSnapshot(emitter, self._open_pool(), snapshot, table)

    def _recover_definition(self, db: str, table: str) -> Iterator[None]:
        """Afterwards the catalog has the table's definition, or knows that it is a view."""
        catalog = self._stream.history.catalog
        try:
            yield from self._stream.recover_definition(db, table)
            if catalog.definition(db, table) or catalog.is_view(db, table):
                return
            with SourceServer.connect(self._stream.source) as server:
                end = binlog_end(server)
        except TailraceError as error:
            raise ChunkReadError(error) from None
        why = catalog.why_unknown(db, table)
        hint = "Write `USE` with its database, then its CREATE TABLE, into a file, and add --schema FILE."
        raise ChunkReadError(UnknownTableError(f"its definition is not known ({why}).", hint=hint), end)

    def _schedule_retry(self, name: Name, failure: ChunkReadError) -> None:
        self._close(name)
        error, last = failure.error, self._retries.get(name)
        tries, backoff = (last.tries + 1, last.backoff) if last else (1, Backoff(0.1, 10.0))
        if isinstance(error, LockDeniedError) and (snapshot := self._queue.snapshots[name]).is_full_scan:
            text = "%r is read in chunks, and stays stale while cascades keep changing it: %s\n%s"
            log.warning(text, snapshot.label, error.message, error.hint)
            self._queue.put(snapshot._replace(is_full_scan=False))
            return
        if isinstance(error, LockDeniedError):
            tries = _MAX_TRIES
        elif _is_transient(error) and tries % 10 == _MAX_TRIES:
            label = self._queue.snapshots[name].label
            log.warning("The snapshot of %r is delayed: %s Trying again.", label, error.message)
        self._retries[name] = _Retry(error, tries, time.monotonic() + backoff.next_delay(), failure.end, backoff)

    def _close(self, name: Name) -> None:
        if running := self._running.pop(name, None):
            running.close()

    def _close_replaced(self) -> None:
        while self._queue.replaced:
            self._close(self._queue.replaced.pop())

    def _close_all(self) -> None:
        for name in list(self._running):
            self._close(name)
        if self._pool:
            self._pool.close()
            self._pool = None


def _is_transient(error: TailraceError) -> bool:
    return isinstance(error, SourceConnectionError) or (isinstance(error, ServerError) and error.errno in _TRANSIENT)
