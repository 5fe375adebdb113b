"""Marks the first and the last rows of snapshots, for a destination whose format has `snapshot.markers=true`.

Only a row can carry a mark. So empty tables go first, and the table that ends a snapshot has a row to mark.
"""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

from tailrace.actors.readers.snapshots.pool import ConnectionPool
from tailrace.actors.source.chunks import ChunkReader
from tailrace.actors.source.errors import ServerError
from tailrace.actors.source.session import LOCK_WAIT_TIMEOUT
from tailrace.protocol.batch.format import SnapshotMark
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.queue import SnapshotQueue
from tailrace.protocol.state.reader_state import QueuedSnapshot
from tailrace.protocol.table_filter import quote

log = logging.getLogger(__name__)

_LOCK_WAIT_TIMED_OUT = 1205


class SnapshotMarks:
    """Serves one coordinator. `table_destinations` returns the cursors whose own snapshots need no marks."""

    def __init__(self, queue: SnapshotQueue, table_destinations: Callable[[], Sequence[str]]) -> None:
        self._queue, self._table_destinations = queue, table_destinations
        self._checked: set[Name] = set()
        self._empty: set[Name] = set()
        self._check: Future[set[Name]] | None = None

    def empty_tables(self, open_pool: Callable[[], ConnectionPool]) -> list[Name] | None:
        """Return the queued tables that had no rows, or None while the server is being asked."""
        snapshots = self._queue.snapshots
        if self._check and self._check.done():
            # If the check fails, the snapshots themselves meet the cause and report it.
            self._empty |= set() if self._check.exception() else self._check.result()
            self._check = None
        self._checked &= snapshots.keys()
        self._empty &= snapshots.keys()
        unchecked = {name: snapshots[name] for name in snapshots.keys() - self._checked}
        if unchecked and not self._check and (pool := open_pool()).has_room:
            self._checked.update(unchecked)
            self._check = pool.submit(partial(_find_empty, unchecked))
        return None if unchecked or self._check else sorted(self._empty)

    @property
    def is_checking(self) -> bool:
        """Whether the server is being asked which tables are empty."""
        return self._check is not None

    def of_chunk(self, snapshot: QueuedSnapshot, *, ends_table: bool) -> SnapshotMark:
        """Return the marks of a chunk that has rows. `snapshot` does not count them yet."""
        marks, saved = SnapshotMark(0), self._queue.state.snapshot
        if (snapshot.rows and not ends_table) or not self._has_marks(snapshot):
            return marks
        if not snapshot.rows:
            marks |= SnapshotMark.FIRST_IN_TABLE
        if not saved.awaits_last_mark:
            marks |= SnapshotMark.FIRST
            saved.awaits_last_mark = True
        if ends_table:
            marks |= SnapshotMark.LAST_IN_TABLE
        if ends_table and not self._has_more_after(snapshot):
            marks |= SnapshotMark.LAST
            saved.awaits_last_mark = False
        return marks

    def on_empty_queue(self) -> None:
        """Warn if the snapshot has ended without its last mark."""
        if self._queue.state.snapshot.awaits_last_mark:
            self._queue.state.snapshot.awaits_last_mark = False
            log.warning(
                "The snapshot is complete, but no message says source.snapshot=last, because its last rows were "
                "changed or removed while they were read. Request a snapshot of a small table to get that marker."
            )

    def _has_marks(self, snapshot: QueuedSnapshot) -> bool:
        if snapshot.is_by_key or snapshot.is_dropped:
            return False
        return not (snapshot.audience and set(snapshot.audience) <= set(self._table_destinations()))

    def _has_more_after(self, ending: QueuedSnapshot) -> bool:
        """Return whether a cursor that gets this snapshot will get rows of another."""
        queue = self._queue
        own = queue.snapshots[queue.name(ending.db, ending.table)]
        return any(
            each is not own
            and not (each.is_scanned and not each.reread_keys)
            and each.audience_among(ending.audience) is not None
            and self._has_marks(each)
            for name in queue.snapshots
            for each in queue.all_of(name)
        )


def _find_empty(snapshots: dict[Name, QueuedSnapshot], chunks: ChunkReader) -> set[Name]:
    """This runs on a thread of the pool. A table that is gone counts as empty, and a locked one does not."""
    empty = set()
    chunks.query("SET SESSION lock_wait_timeout = 1")
    for name, snapshot in snapshots.items():
        try:
            if not chunks.query(f"SELECT 1 FROM {quote(snapshot.db)}.{quote(snapshot.table)} LIMIT 1"):
                empty.add(name)
        except ServerError as error:
            if error.errno != _LOCK_WAIT_TIMED_OUT:
                empty.add(name)
    chunks.query(f"SET SESSION lock_wait_timeout = {LOCK_WAIT_TIMEOUT}")
    return empty
