"""Snapshots a table in one scan, whose rows must be emitted at an exact position. A table without a key needs that."""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.readers.snapshots import spool
from tailrace.actors.readers.snapshots.pool import ConnectionPool
from tailrace.actors.readers.snapshots.table_snapshot import CHUNK_BYTES, SnapshotEmitter, TableSnapshot
from tailrace.actors.readers.snapshots.watermarks import ReadAbandoned, await_visible, binlog_end, view_position
from tailrace.actors.source.chunks import ChunkReader
from tailrace.actors.source.errors import ServerError
from tailrace.actors.source.hints import account_of
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.session import LOCK_WAIT_TIMEOUT
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import ChangedKeys, is_at_or_past, is_past
from tailrace.protocol.snapshot.cascades import Exposure
from tailrace.protocol.snapshot.records import Chunk
from tailrace.protocol.state.reader_state import QueuedSnapshot
from tailrace.protocol.table_filter import quote

log = logging.getLogger(__name__)

MAX_UNLOCKED_SCANS = 30
"""If concurrent writes invalidate this many scans, the next one briefly locks the table."""
MAX_IDLE_LOCK = 5
"""The seconds after which the server ends a silent session that has the lock, since its run may be frozen or gone."""
_RETRY_DELAY = 0.05
_MAX_STREAM_PAUSE = 0.25
_DENIED = (1044, 1142)
_OPEN_VIEW = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"


class LockDeniedError(TailraceError):
    """A scan needs to lock its table, and the account may not."""

    code = "snapshot.lock_denied"


@dataclass
class _Scan:
    """One attempt to read the whole table."""

    locks: bool
    parents: Sequence[Name] = ()
    """The tables whose statements have cascaded into this one so far."""
    unlocked_low: Position | None = None
    """The low watermark for the cascades of other tables than `parents`, if the lock does not stop those."""
    pause_until: float = 0
    """Until this time the stream waits for `watermarks`, so that it does not run past them."""
    watermarks: tuple[Position, Position] | None = None
    """The scan's view shows everything up to the low watermark, and nothing after the high one."""
    is_rejected: bool = False
    rows: int = 0


class FullScanSnapshot(TableSnapshot):
    """Accepts a scan if no write to the table lies between its watermarks, and emits it before the next write."""

    def __init__(self, emitter: SnapshotEmitter, pool: ConnectionPool, snapshot: QueuedSnapshot, table: Table) -> None:
        super().__init__(emitter, pool, snapshot, table)
        self._tries = 0
        self._next_try = 0.0
        self._last_write: Position | None = None
        self._last_cascades: dict[Name, Position] = {}
        """By the table whose statement caused it."""
        self._scan: _Scan | None = None
        self._draft: Future[Path] | None = None

    @property
    def pauses_stream(self) -> bool:
        """Whether the stream should wait a moment, because a scan is about to learn its watermarks."""
        scan = self._scan
        return bool(scan and not scan.watermarks and time.monotonic() < scan.pause_until)

    @property
    def batch_boundary(self) -> Position | None:
        """The position at which a binlog batch should end, if there is one."""
        return self._scan.watermarks[1] if self._scan and self._scan.watermarks else None

    def on_batch(self, batch: RawBatch, changed_keys: ChangedKeys | None) -> None:
        self._last_write = batch.position

    def on_cascade(self, batch: RawBatch, exposures: Sequence[Exposure]) -> None:
        self._last_write = batch.position
        self._last_cascades.update({each.parent: batch.position for each in exposures})

    def before_batch(self, batch: RawBatch, *, has_rows: bool) -> Iterator[RawBatch | None]:
        # A transaction that continues in later batches may still write to the table.
        if (has_rows or batch.position.rows) and self._draft and self._is_accepted():
            while not wait([self._draft], PAUSE).done:
                yield None
            if not self._draft.exception():
                yield from self._emit(self._draft.result())

    def advance(self) -> Iterator[RawBatch | None]:
        scan, draft = self._scan, self._draft
        if scan is None or draft is None:
            if self._pool.has_room and time.monotonic() >= self._next_try:
                self._scan = scan = _Scan(self._tries >= MAX_UNLOCKED_SCANS, sorted(self._last_cascades))
                self._draft = self._pool.submit(partial(self._read, scan))
        elif draft.done() and not scan.is_rejected and (error := draft.exception()):
            raise error
        elif self._is_accepted():
            if draft.done() and not draft.exception():
                yield from self._emit(draft.result())
        elif scan.is_rejected and scan.watermarks and is_at_or_past(self._emitter.position, scan.watermarks[1]):
            # The stream is now near the binlog's end, so the next scan's watermarks will be close together.
            self._discard()
            self._tries += 1
            self._next_try = time.monotonic() + _RETRY_DELAY

    def close(self) -> None:
        super().close()
        self._discard()

    def _is_accepted(self) -> bool:
        scan, position = self._scan, self._emitter.position
        if not scan or not scan.watermarks:
            return False
        low, high = scan.watermarks
        if self._last_write and is_past(self._last_write, low):
            scan.is_rejected = True
        for parent, last in self._last_cascades.items():
            if scan.unlocked_low and parent not in scan.parents and is_past(last, scan.unlocked_low):
                scan.is_rejected = True
        return not scan.is_rejected and not position.rows and is_at_or_past(position, high)

    def _discard(self) -> None:
        if self._draft:
            self._draft.add_done_callback(_remove)
        self._scan = self._draft = None

    def _emit(self, draft: Path) -> Iterator[RawBatch]:
        self._scan = self._draft = None
        # The scan includes the rows that the binlog has delivered so far, and there is no key to merge them by.
        truncates = self.snapshot.truncates or self.snapshot.has_changes or bool(self.snapshot.audience)
        snapshot = self.snapshot._replace(truncates=truncates, spool_offset=0)
        snapshot, start_records = self._emitter.begin(snapshot, self._table)
        spool.keep(draft, snapshot.number)
        self._emitter.queue.state.snapshot.spools[snapshot.number] = True
        yield self._emitter.batch(snapshot, start_records=start_records)
        yield from emit_spool(self._emitter, snapshot)

    def _rows_read(self, snapshot: QueuedSnapshot) -> int:
        scan = self._scan
        return scan.rows if scan else snapshot.rows

    def _read(self, scan: _Scan, chunks: ChunkReader) -> Path:
        """This runs on a thread of the pool."""
        server = chunks.server
        has_views = self._read_table_status(server) == "innodb"
        rows = chunks.scan(self._table, CHUNK_BYTES)
        first: list[Chunk] = []
        if scan.locks and has_views:
            # In MySQL 5.7, a table's lock does not stop the cascades into it.
            if needs_parents := not server.dialect.mariadb and server.dialect.version < (8,):
                scan.unlocked_low = self._low_watermark(server)
            with SourceServer.connect(self._pool.source) as other:
                other.query(f"SET SESSION wait_timeout = {MAX_IDLE_LOCK}")
                self._lock(other, scan.parents if needs_parents else ())
                server.query(_OPEN_VIEW)
                scan.watermarks = (binlog_end(other),) * 2  # This fails if the lock has ended.
        elif scan.locks:
            # This engine has no read views. The SELECT would hold the same lock for as long anyway.
            self._lock(server)
            scan.watermarks = (binlog_end(server),) * 2
        elif not has_views:
            with SourceServer.connect(self._pool.source) as other:
                low = self._low_watermark(server)
                first = list(islice(rows, 1))
                scan.watermarks = low, binlog_end(other)
        else:
            low = self._low_watermark(server)
            if server.dialect.mariadb:
                scan.pause_until = time.monotonic() + _MAX_STREAM_PAUSE
                server.query(_OPEN_VIEW)
                scan.watermarks = (view_position(server),) * 2
            else:
                server.query(_OPEN_VIEW)
                scan.watermarks = low, binlog_end(server)
        emitter, table = self._emitter, self._table
        hides = emitter.queue.requirements.hides(table.db, table.name, (column.name for column in table.columns))
        secret = emitter.secret if hides else None
        draft = spool.write(emitter.spool_folder, self._rate_limited(scan, chain(first, rows)), secret)
        try:
            server.query("COMMIT" if has_views else "UNLOCK TABLES")
        except BaseException:
            draft.unlink()
            raise
        return draft

    def _low_watermark(self, server: SourceServer) -> Position:
        watermark = self._emitter.watermark
        await_visible(server, watermark, lambda: self._emitter.watermark, self._is_wanted)
        return watermark.position

    def _lock(self, server: SourceServer, parents: Sequence[Name] = ()) -> None:
        """Wait until every writer of the table has committed. Writers are then blocked until the view is open."""
        names = dict.fromkeys(f"{quote(db)}.{quote(table)}" for db, table in (self._table[:2], *parents))
        server.query("SET SESSION lock_wait_timeout = 1")
        try:
            server.query("LOCK TABLES " + ", ".join(f"{name} READ" for name in names))
        except ServerError as error:
            if error.errno not in _DENIED:
                raise
            message = f"writes invalidated {MAX_UNLOCKED_SCANS} scans, so it must be locked briefly."
            needs = {self._table.db: "LOCK TABLES"} | {db: "SELECT, LOCK TABLES" for db, _ in parents}
            grant = " ".join(f"GRANT {what} ON {quote(db)}.* TO {account_of(server)};" for db, what in needs.items())
            if self._table.key:
                raise LockDeniedError(message, hint=f"Allow the lock with: {grant}") from None
            hint = f"Give the table a primary key, or allow the lock with: {grant}"
            raise LockDeniedError(f"it has no key, and {message}", hint=hint) from None
        server.query(f"SET SESSION lock_wait_timeout = {LOCK_WAIT_TIMEOUT}")

    def _rate_limited(self, scan: _Scan, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        rate_limiter = self._emitter.rate_limiter
        for chunk in chunks:
            while not rate_limiter.is_ready and self._is_wanted():
                time.sleep(0.01)
            if scan.is_rejected or not self._is_wanted():
                raise ReadAbandoned
            rate_limiter.consume(chunk.count)
            scan.rows += chunk.count
            yield chunk


def _remove(draft: Future[Path]) -> None:
    if not draft.exception():
        draft.result().unlink(missing_ok=True)


def emit_spool(emitter: SnapshotEmitter, snapshot: QueuedSnapshot) -> Iterator[RawBatch]:
    """Emit the rest of an accepted scan. No binlog batch comes in between, so a later run can continue it."""
    name, folder = emitter.queue.name(snapshot.db, snapshot.table), emitter.spool_folder
    try:
        for chunk, offset, is_last in spool.read(folder, snapshot.number, snapshot.spool_offset or 0, emitter.secret):
            yield emitter.batch(snapshot._replace(spool_offset=offset), chunk, ends_table=is_last)
            snapshot = emitter.queue.snapshots[name]
    except spool.DamagedSpoolError as error:
        log.warning("The snapshot of %r starts over, since %s", snapshot.label, error.message)
        del emitter.queue.state.snapshot.spools[snapshot.number]
        yield emitter.batch(snapshot.restarted())
    else:
        del emitter.queue.state.snapshot.spools[snapshot.number]
        yield emitter.batch(snapshot, is_last=True)
