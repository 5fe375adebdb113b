"""Copies a table without a key in one pass, which must take its exact place in the stream."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.readers.snapshots import spool
from tailrace.actors.readers.snapshots.pool import ConnectionPool
from tailrace.actors.readers.snapshots.table_snapshot import CHUNK_BYTES, Outlet, TableSnapshot
from tailrace.actors.readers.snapshots.watermarks import Abandoned, await_visible, log_end, view_position
from tailrace.actors.source.chunks import Chunks
from tailrace.actors.source.errors import ServerError
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.session import LOCK_WAIT_TIMEOUT
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import is_at_or_past, is_past
from tailrace.protocol.snapshot.changed_keys import ChangedKeys
from tailrace.protocol.snapshot.queue import QueuedSnapshot, sql_name
from tailrace.protocol.snapshot.records import Chunk
from tailrace.protocol.table_filter import quote

log = logging.getLogger(__name__)

TRIES = 30
"""Passes without a lock, before one with."""
_BETWEEN_TRIES = 0.05
_LONGEST_STANDSTILL = 0.25
_DENIED = (1044, 1142)
_OPEN_VIEW = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"


class LockDeniedError(TailraceError):
    """The last way to place a pass is not open to this account."""


@dataclass
class _Pass:
    locks: bool
    still_until: float = 0
    """Until then the stream waits for `marks`, so as not to run past them."""
    marks: tuple[Position, Position] | None = None
    """Its view shows all up to the first, and nothing after the second."""
    is_rejected: bool = False
    rows: int = 0


class FullScanSnapshot(TableSnapshot):
    """A pass counts if the log has no write to the table between its marks. Its rows go out before the next write."""

    def __init__(self, outlet: Outlet, pool: ConnectionPool, copy: QueuedSnapshot, table: Table, folder: Path) -> None:
        super().__init__(outlet, pool, copy, table)
        self._folder = folder
        self._sql_name = sql_name(copy)
        self._tries = 0
        self._next_try = 0.0
        self._written: Position | None = None
        self._pass: _Pass | None = None
        self._draft: Future[Path] | None = None

    @property
    def wants_standstill(self) -> bool:
        attempt = self._pass
        return bool(attempt and not attempt.marks and time.monotonic() < attempt.still_until)

    @property
    def cut_at(self) -> Position | None:
        """Where a batch of the log should end."""
        return self._pass.marks[1] if self._pass and self._pass.marks else None

    def see(self, batch: RawBatch, touches: ChangedKeys | None) -> None:
        self._written = batch.position

    def before(self, batch: RawBatch, *, is_touched: bool) -> Iterator[RawBatch | None]:
        # A transaction that goes on in later batches may yet write to the table.
        if (is_touched or batch.position.rows) and self._draft and self._is_accepted():
            while not wait([self._draft], PAUSE).done:
                yield None
            if not self._draft.exception():
                yield from self._hand_over(self._draft.result())

    def advance(self) -> Iterator[RawBatch | None]:
        attempt, draft = self._pass, self._draft
        if attempt is None or draft is None:
            if self._pool.has_room and time.monotonic() >= self._next_try:
                self._pass = attempt = _Pass(locks=self._tries >= TRIES)
                self._draft = self._pool.submit(partial(self._read, attempt))
        elif draft.done() and not attempt.is_rejected and (error := draft.exception()):
            raise error
        elif self._is_accepted():
            if draft.done() and not draft.exception():
                yield from self._hand_over(draft.result())
        elif attempt.is_rejected and attempt.marks and is_at_or_past(self._outlet.position, attempt.marks[1]):
            # Having come this far, the stream is near the log's end, and the next pass has its marks close together.
            self._discard()
            self._tries += 1
            self._next_try = time.monotonic() + _BETWEEN_TRIES

    def close(self) -> None:
        super().close()
        self._discard()

    def _is_accepted(self) -> bool:
        attempt, position = self._pass, self._outlet.position
        if not attempt or not attempt.marks:
            return False
        low, high = attempt.marks
        if self._written and is_past(self._written, low):
            attempt.is_rejected = True
        return not attempt.is_rejected and not position.rows and is_at_or_past(position, high)

    def _discard(self) -> None:
        if self._draft:
            self._draft.add_done_callback(_remove)
        self._pass = self._draft = None

    def _hand_over(self, draft: Path) -> Iterator[RawBatch]:
        self._pass = self._draft = None
        # The pass has whatever the log gave of the table so far, and no key would merge the two.
        copy = self.copy._replace(clears=self.copy.clears or self.copy.is_written, spooled=0)
        copy, opening = self._outlet.begin(copy, self._table)
        spool.keep(draft, copy.number)
        self._outlet.queue.hold_spool(copy.number, is_needed=True)
        yield self._outlet.batch(copy, opening=opening)
        yield from unspool(self._outlet, copy, self._folder)

    def _rows_read(self, copy: QueuedSnapshot) -> int:
        attempt = self._pass
        return attempt.rows if attempt else copy.rows

    def _read(self, attempt: _Pass, chunks: Chunks) -> Path:
        """On a thread of the pool."""
        server = chunks.server
        has_views = self._look_up(server) == "innodb"
        rows = chunks.scan(self._table, CHUNK_BYTES)
        first: list[Chunk] = []
        if attempt.locks and has_views:
            with SourceServer.connect(self._pool.source) as other:
                self._lock(other)
                server.query(_OPEN_VIEW)
                attempt.marks = (log_end(other),) * 2
        elif attempt.locks:
            # Such an engine's only view is a lock, which the SELECT would hold for as long in any case.
            self._lock(server)
            attempt.marks = (log_end(server),) * 2
        elif not has_views:
            with SourceServer.connect(self._pool.source) as other:
                low = self._low_mark(server)
                first = list(islice(rows, 1))
                attempt.marks = low, log_end(other)
        else:
            low = self._low_mark(server)
            if server.dialect.mariadb:
                attempt.still_until = time.monotonic() + _LONGEST_STANDSTILL
                server.query(_OPEN_VIEW)
                attempt.marks = (view_position(server),) * 2
            else:
                server.query(_OPEN_VIEW)
                attempt.marks = low, log_end(server)
        outlet, table = self._outlet, self._table
        hides = outlet.queue.demands.hides(table.db, table.name, (column.name for column in table.columns))
        draft = spool.write(self._folder, self._paced(attempt, first, rows), outlet.secret if hides else None)
        try:
            server.query("COMMIT" if has_views else "UNLOCK TABLES")
        except BaseException:
            draft.unlink()
            raise
        return draft

    def _low_mark(self, server: SourceServer) -> Position:
        mark = self._outlet.mark
        await_visible(server, mark, lambda: self._outlet.mark, self._is_wanted)
        return mark.position

    def _lock(self, server: SourceServer) -> None:
        """Granted once every writer of the table has committed. Writers then wait until the view is open."""
        server.query("SET SESSION lock_wait_timeout = 1")
        try:
            server.query(f"LOCK TABLES {self._sql_name} READ")
        except ServerError as error:
            if error.errno not in _DENIED:
                raise
            user, _, host = server.query("SELECT CURRENT_USER()")[0][0].rpartition("@")
            raise LockDeniedError(
                f"it has no key, and was written to at the start of each of {TRIES} passes.\n"
                "A lock for that one moment settles it. Allow it with: "
                f"GRANT LOCK TABLES ON {quote(self._table.db)}.* TO {quote(user)}@{quote(host)};\n"
                "Or give the table a primary key."
            ) from None
        server.query(f"SET SESSION lock_wait_timeout = {LOCK_WAIT_TIMEOUT}")

    def _paced(self, attempt: _Pass, *parts: Iterator[Chunk] | list[Chunk]) -> Iterator[Chunk]:
        pace = self._outlet.pace
        for part in parts:
            for chunk in part:
                while not pace.is_due and self._is_wanted():
                    time.sleep(0.01)
                if attempt.is_rejected or not self._is_wanted():
                    raise Abandoned
                pace.spend(chunk.count)
                attempt.rows += chunk.count
                yield chunk


def _remove(draft: Future[Path]) -> None:
    if not draft.exception():
        draft.result().unlink(missing_ok=True)


def unspool(outlet: Outlet, copy: QueuedSnapshot, folder: Path) -> Iterator[RawBatch]:
    """The rest of an accepted pass. Nothing of the log goes out meanwhile, so a later run can go on with it."""
    name = outlet.queue.name(copy.db, copy.table)
    try:
        for chunk, offset in spool.read(folder, copy.number, copy.spooled or 0, outlet.secret):
            yield outlet.batch(copy._replace(spooled=offset), chunk)
            copy = outlet.queue.copies[name]
    except spool.DamagedSpoolError as error:
        log.warning(
            "The copy of %r starts over, since its file in the state folder is of no use: %s.", copy.label, error
        )
        outlet.queue.hold_spool(copy.number, is_needed=False)
        yield outlet.batch(QueuedSnapshot(copy.db, copy.table, clears=True))
    else:
        outlet.queue.hold_spool(copy.number, is_needed=False)
        yield outlet.batch(copy, is_last=True)
