"""Weaves copies of tables into the log: the work that SnapshotReader and BinlogReader share."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.readers.snapshots.chunked import ChunkedSnapshot
from tailrace.actors.readers.snapshots.full_scan import FullScanSnapshot, LockDeniedError, unspool
from tailrace.actors.readers.snapshots.pool import CONNECTIONS, ConnectionPool, Setback
from tailrace.actors.readers.snapshots.rate_limiter import RateLimiter
from tailrace.actors.readers.snapshots.repair import Repair
from tailrace.actors.readers.snapshots.table_snapshot import Outlet, TableSnapshot
from tailrace.actors.readers.snapshots.watermarks import Watermark, log_end
from tailrace.actors.readers.stepped import Work
from tailrace.actors.readers.stream.binlog_stream import BinlogStream
from tailrace.actors.source.chunks import TableChangedError
from tailrace.actors.source.errors import ServerError, SourceConnectionError
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position, ReaderCheckpoint
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.batch_changes import ddl_in, is_at_or_past, written_in
from tailrace.protocol.snapshot.changed_keys import ChangedKeys
from tailrace.protocol.snapshot.queue import QueuedSnapshot, SnapshotQueue, shape_of_key
from tailrace.protocol.snapshot.requests import SnapshotRequest

log = logging.getLogger(__name__)

_BUSY_PAUSE = 0.005
_QUIET_AFTER, _QUIET_PAUSE = 2.0, 1.0
"""A stream with no changes wakes no more often than the server's heartbeat. A stop or an order waits as long."""
_TRIES = 3
_LONGEST_WAIT = 10.0
_PASSING = (1040, 1203, 1205, 1213, 1226, 1317, 1412, 1969, 3024)
"""Too many connections, a lock that was not granted, a query that was killed or timed out, a table just rebuilt."""


class _Wait(NamedTuple):
    """Before a table's next try."""

    error: TailraceError
    tries: int
    until: float
    end: Position | None


class SnapshotCoordinator:
    """Hands over the follower's batches, and between its transactions those of the copies on the agenda.

    With `ends`, its work is over once the agenda is empty. `orders` may grow from any thread.
    `saved` is the checkpoint that the follower was given.
    """

    def __init__(
        self,
        follower: BinlogStream,
        queue: SnapshotQueue,
        orders: deque[SnapshotRequest],
        pace: RateLimiter,
        folder: Path,
        *,
        ends: bool,
        saved: ReaderCheckpoint,
        repair: Repair | None,
    ) -> None:
        self._saved = saved
        self._repair = repair
        self._follower = follower
        self._queue = queue
        self._orders = orders
        self._folder = folder
        self._ends = ends
        self._outlet = Outlet(
            queue, pace, Watermark(saved.position or follower.checkpoint.position or Position("", 0), 0)
        )
        self._is_open = False
        self._link = 0
        self._pool: ConnectionPool | None = None
        self._works: dict[Name, TableSnapshot] = {}
        self._waits: dict[Name, _Wait] = {}
        follower.is_needed = lambda: self._is_busy
        follower.cut_at = self._cut_at

    def progress(self) -> dict[str, object] | None:
        """For `status`; any thread may ask."""
        copies, works = self._queue.copies, self._works.copy()
        tables = [work.figures(copy) for name, work in works.items() if (copy := copies.get(name))]
        return {"tables": tables, "waiting": max(len(copies) - len(tables), 0)} if copies else None

    def run(self) -> Work:
        try:
            for copy in [copy for copy in self._queue.copies.values() if copy.spooled is not None]:
                yield from unspool(self._outlet, copy, self._folder)
            with closing(self._follower.follow()) as steps:
                yield from self._weave(steps)
        finally:
            self._rest()

    @property
    def _is_busy(self) -> bool:
        return not self._is_open or bool(self._queue.copies or self._queue.has_notes or self._orders)

    def _weave(self, steps: Work) -> Work:
        follower = self._follower
        last_step = last_change = time.monotonic()
        for step in steps:
            if self._link != follower.link and follower.is_reading:
                # Marks and counts mean nothing on another connection, which may be to another server.
                self._rest()
                self._waits.clear()
                self._link, self._outlet.server_id = follower.link, follower.server_id
                self._queue.fold = follower.history.dialect.folded
            if self._is_busy or (step is not None and step.position != self._outlet.position):
                last_change = time.monotonic()
            if step is not None:
                yield from self._pass_on(step)
            if follower.at_transaction_boundary:
                self._outlet.mark = Watermark(self._outlet.position, follower.passed)
                if self._is_busy:
                    yield from self._advance()
                if self._ends and not self._is_busy:
                    return
            is_quiet = time.monotonic() - last_change > _QUIET_AFTER
            follower.pause = _BUSY_PAUSE if self._queue.copies else _QUIET_PAUSE if is_quiet else PAUSE
            if step is None and (not self._queue.copies or time.monotonic() - last_step >= PAUSE):
                yield None
                last_step = time.monotonic()

    def _cut_at(self) -> list[Position]:
        """Called with events that were just read. A pass that is about to learn its place gets a moment to do so."""
        passes = [work for work in self._works.values() if isinstance(work, FullScanSnapshot)]
        while any(each.wants_standstill for each in passes):
            time.sleep(0.0005)
        return [place for each in passes if (place := each.cut_at)]

    def _open(self) -> bytes:
        """The records that must lead this run's first batch. There are some only after a seek."""
        if self._is_open:
            return b""
        self._is_open = True
        queue, history = self._queue, self._follower.history
        first = self._repair.order_copies(self._saved, self._follower, queue) if self._repair else b""
        queue.open(history.tables, history.catalog.names())
        return first

    def _pass_on(self, batch: RawBatch) -> Work:
        queue = self._queue
        first = self._open()
        strays = self._follower.history.strays
        while strays:
            queue.see_stray(*strays.pop())
        changes = ddl_in(batch)
        altered = {queue.name(change.db, change.table or "") for change, _ in changes}
        written = {queue.name(*name): name for name in written_in(batch)} if queue.copies else {}
        for name, work in list(self._works.items()):
            if name not in altered:
                yield from work.before(batch, is_touched=name in written)
            if name in altered or name not in queue.copies:
                self._end(name)
        for name in written.keys() & queue.copies.keys():
            queue.see_rows(name)
            touches = ChangedKeys.of(batch, written[name]) if queue.copies[name].key else None
            if touches and touches.moved and queue.see_moves(name, touches.moved):
                self._end(name)
            if name in self._works:
                self._works[name].see(batch, touches)
        for change, sql in changes:
            queue.see_ddl(change, sql)
        for name in altered:
            self._waits.pop(name, None)
        self._outlet.mark = Watermark(batch.position, self._follower.passed)
        if queue.has_notes:
            batch = batch._replace(records=first + batch.records, notes={**batch.notes, **queue.take_notes()})
        yield batch

    def _advance(self) -> Work:
        queue, history = self._queue, self._follower.history
        self._open()
        while self._orders:
            for name in queue.obey(self._orders.popleft(), history.tables, history.catalog.names()):
                self._end(name)
        for name in list(islice(queue.copies, CONNECTIONS)):
            try:
                if name not in self._works:
                    yield from self._start(name)
                if name in self._works:
                    for batch in self._works[name].advance():
                        yield batch
                        if batch and batch.layouts:
                            self._waits.pop(name, None)
            except Setback as setback:
                self._set_back(name, setback)
            if name not in queue.copies:
                self._end(name)
                self._waits.pop(name, None)
        if queue.has_notes:
            yield self._outlet.notes()
        if not queue.copies:
            self._rest()

    def _start(self, name: Name) -> Work:
        follower, outlet, copy = self._follower, self._outlet, self._queue.copies[name]
        catalog, wait = follower.history.catalog, self._waits.get(name)
        if wait and (time.monotonic() < wait.until or (wait.end and not is_at_or_past(outlet.position, wait.end))):
            return
        if wait and wait.tries >= _TRIES and not _may_pass(wait.error):
            # The stream has come to where the read failed, and has met no DDL that would explain it.
            leave = "" if "--tables" in str(wait.error) else "\nTo go on without the table, leave it out with --tables."
            raise TailraceError(f"{copy.label!r} cannot be copied: {wait.error}{leave}")
        if copy.is_gone:
            copy, records = outlet.begin(copy, None)
            yield outlet.batch(copy, opening=records, is_last=True)
            return
        is_doubted = wait and isinstance(wait.error, TableChangedError) and wait.tries > 1
        if is_doubted or not (catalog.definition(copy.db, copy.table) or catalog.is_free(copy.db, copy.table)):
            yield from self._describe(copy)
        definition = catalog.definition(copy.db, copy.table)
        if definition is None:
            self._queue.drop(name)
            return
        table = definition.visible()
        if copy.number and copy.key != shape_of_key(table):
            log.info("The copy of %r starts over, since its key has changed.", copy.label)
            self._queue.put(copy := QueuedSnapshot(copy.db, copy.table, clears=True))
        self._pool = self._pool or ConnectionPool(follower.source, follower.identity)
        if table.key:
            self._works[name] = ChunkedSnapshot(outlet, self._pool, copy, table)
        else:
            self._works[name] = FullScanSnapshot(outlet, self._pool, copy, table, self._folder)

    def _describe(self, copy: QueuedSnapshot) -> Iterator[None]:
        """Afterwards the table is known, or is a view."""
        history = self._follower.history
        try:
            yield from self._follower.describe(copy.db, copy.table)
            if history.catalog.definition(copy.db, copy.table) or history.catalog.is_view(copy.db, copy.table):
                return
            with SourceServer.connect(self._follower.source) as server:
                end = log_end(server)
        except TailraceError as error:
            raise Setback(error) from None
        why = history.catalog.why_unknown(copy.db, copy.table)
        hint = "Write `USE` with its database, then its CREATE TABLE, into a file, and add --schema FILE."
        raise Setback(TailraceError(f"its definition is not known ({why}).\n{hint}"), end)

    def _set_back(self, name: Name, setback: Setback) -> None:
        self._end(name)
        error, tries = setback.error, self._waits[name].tries + 1 if name in self._waits else 1
        if isinstance(error, LockDeniedError):
            tries = _TRIES
        elif _may_pass(error) and tries % 10 == _TRIES:
            cause = str(error).partition("\n")[0].rstrip(".")
            log.warning("The copy of %r is held up: %s. Trying again.", self._queue.copies[name].label, cause)
        until = time.monotonic() + min(0.05 * 2 ** min(tries, 10), _LONGEST_WAIT)
        self._waits[name] = _Wait(error, tries, until, setback.end)

    def _end(self, name: Name) -> None:
        if work := self._works.pop(name, None):
            work.close()

    def _rest(self) -> None:
        for name in list(self._works):
            self._end(name)
        if self._pool:
            self._pool.close()
            self._pool = None


def _may_pass(error: TailraceError) -> bool:
    return isinstance(error, SourceConnectionError) or (isinstance(error, ServerError) and error.errno in _PASSING)
