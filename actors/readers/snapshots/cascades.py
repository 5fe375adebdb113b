"""Queues the repairs that cascades need, reports their tables as stale, and says when each repair starts."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from tailrace.actors.readers.snapshots.table_snapshot import SnapshotEmitter
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.binlog.schema_history import SchemaHistory
from tailrace.protocol.position import Position
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.batch_changes import is_at_or_past
from tailrace.protocol.snapshot.cascades import CascadeRepairs, Exposure, Reach
from tailrace.protocol.snapshot.queue import Audience
from tailrace.protocol.state.reader_state import QueuedSnapshot

log = logging.getLogger(__name__)

REPAIR_DELAY = 1.0
"""A repair waits this many seconds, so that the cascades in that time share it."""
MAX_CATCH_UP = 60.0
"""After that, it waits at most this many seconds for the stream to reach the binlog's end of that moment."""
MAX_IDLE = 3600.0
"""A table's next repair waits for as long as the last one took, but at most this many seconds."""
MAX_FINAL_REPAIRS = 3
"""A run that is about to end repairs a table this many times, and leaves the rest to the next run."""
_STORE_INTERVAL = 1.0
"""Cascades make the reader look at the store at most once in this many seconds."""


@dataclass
class _Wait:
    """The wait of a repair that has not begun."""

    since: float
    end: Future[Position] | None = None
    deadline: float = math.inf
    is_over: bool = False


class CascadeTracker:
    """Serves one coordinator. `find_end` starts to query the binlog's end, or returns None if no connection is free."""

    def __init__(
        self,
        emitter: SnapshotEmitter,
        find_end: Callable[[], Future[Position] | None],
        explained: set[Name],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._emitter, self._queue = emitter, emitter.queue
        self._find_end, self._clock = find_end, clock
        self._repairs = CascadeRepairs(self._queue, explained)
        self._audience: Audience | None = None
        self._audience_expires = self._next_gap = -math.inf
        self._waits: dict[Name, _Wait] = {}
        self._started: dict[Name, float] = {}
        self._idle_until: dict[Name, float] = {}
        self._outdated: set[Name] = set()
        """The tables that needed another repair before their last one was complete."""
        self._final_repairs = Counter[Name]()
        self.has_gap = False
        """Whether a cascade is still to be recorded for the table destinations that are added later."""
        self.is_ending = False
        """Whether only the snapshots keep the run from ending."""
        self._queue.on_complete = self._on_complete

    # What the binlog shows

    def exposed(self, reach: Reach) -> dict[Name, list[Exposure]]:
        """Return what these cascades may do to each queued table whose snapshot a table destination gets."""
        queue, found = self._queue, dict[Name, list[Exposure]]()
        for each in reach.exposures if queue.snapshots else ():
            if snapshot := queue.snapshots.get(name := queue.name(*each.table)):
                self.has_gap = True
                if self._table_cursors(snapshot) is not None:
                    found.setdefault(name, []).append(each)
        return found

    def on_cascades(self, reach: Reach, history: SchemaHistory, *, is_open: bool) -> None:
        """Queue the repairs that a batch's cascades need. The queue must have seen the batch's rows and DDL.

        With `is_open`, the batch ends inside a transaction, which may have more rows before its cascade.
        """
        if not (reach.inexact or (reach.exposures and self._queue.snapshots)):
            return
        self.has_gap |= bool(reach.inexact)
        if (audience := self._table_audience()) is not None:
            tables = {each.table for each in reach.exposures}
            kept = {name for name in tables if history.tables.captures(*name) and history.catalog.lists(*name)}
            empty = {name for name in kept if not is_open and self._queue.awaits_first_rows(*name)}
            self._repairs.on_cascades(reach, audience, kept - empty)

    def on_starved(self, snapshot: QueuedSnapshot) -> None:
        """Queue a full scan to follow a snapshot that gives up on reading a chunk between two cascades."""
        if (cursors := self._table_cursors(snapshot)) is not None:
            why = "cascades changed it during every read of a chunk"
            self._repairs.repair((snapshot.db, snapshot.table), cursors, why, is_full_scan=True)

    def is_repaired_later(self, snapshot: QueuedSnapshot) -> bool:
        """Return whether the table destinations that get this snapshot get another one after it."""
        if (cursors := self._table_cursors(snapshot)) is None:
            return True
        waiting = self._queue.waiting.get(self._queue.name(snapshot.db, snapshot.table), ())
        return any(each.covers(snapshot.restarted()._replace(audience=cursors)) for each in waiting)

    def record_gap(self) -> None:
        """Put the latest cascades in the reader state as a gap, unless that was done a moment ago."""
        is_last = self.is_ending and not self._queue.snapshots
        if self.has_gap and (is_last or self._clock() >= self._next_gap):
            self._queue.on_gap(is_in_batch=True)
            self.has_gap, self._next_gap = False, self._clock() + _STORE_INTERVAL

    def notices(self) -> Iterator[RawBatch]:
        """Yield the batches that tell table destinations of their stale tables. None comes inside a transaction."""
        if not self._emitter.position.rows:
            for snapshot, audience in self._queue.take_stale():
                yield self._emitter.stale_notice(snapshot, audience)

    def _table_audience(self) -> Audience | None:
        """A run has all of its table destinations from its start, so an old answer can only have too many."""
        if self._clock() >= self._audience_expires:
            self._audience = self._queue.cascade_audience()
            self._audience_expires = math.inf if self._audience is None else self._clock() + _STORE_INTERVAL
        return self._audience

    def _table_cursors(self, snapshot: QueuedSnapshot) -> Audience | None:
        audience = self._table_audience()
        return None if audience is None else snapshot.audience_among(audience)

    # When a snapshot starts

    def is_due(self, name: Name) -> bool:
        """Return whether a table's snapshot may run now. One that others wait for always may."""
        snapshot = self._queue.snapshots[name]
        if snapshot.number or snapshot.is_by_key or name in self._queue.waiting:
            return True
        if not snapshot.follows_cascade:
            return not self._awaits_above(name)
        wait = self._waits.setdefault(name, _Wait(self._clock()))
        if not (wait.is_over or self.is_postponed(name) or self._awaits_above(name)):
            wait.is_over = self._has_waited(name, wait)
        return wait.is_over

    def on_start(self, name: Name) -> None:
        """Record that a table's snapshot starts to read, or continues after an interruption."""
        self._started[name] = self._clock()

    def is_postponed(self, name: Name) -> bool:
        """Return whether the table's snapshot is a repair that is left to the next run."""
        snapshot = self._queue.snapshots[name]
        is_alone = snapshot.follows_cascade and not snapshot.number and name not in self._queue.waiting
        return is_alone and self._final_repairs[name] >= MAX_FINAL_REPAIRS

    def warn_of_postponed(self) -> None:
        """Call this when the run ends by itself."""
        if labels := [each.label for name, each in self._queue.snapshots.items() if self.is_postponed(name)]:
            text = "Cascades keep changing %s, so the table destinations still need a repair. The next run does that."
            log.warning(text, ", ".join(map(repr, labels)))

    def _awaits_above(self, name: Name) -> bool:
        """A table that keeps needing repairs is not waited for, since it may never leave the queue."""
        snapshots = self._queue.snapshots
        for upper in self._repairs.above(name):
            snapshot, cursors = snapshots[upper], self._table_cursors(snapshots[name])
            if cursors is None or snapshot.is_by_key or snapshot.audience_among(cursors) is None:
                continue
            if not (upper in self._outdated or self.is_postponed(upper) or self._emitter.is_stalled(snapshot)):
                return True
        return False

    def _has_waited(self, name: Name, wait: _Wait) -> bool:
        now = self._clock()
        if not self.is_ending and now < max(wait.since + REPAIR_DELAY, self._idle_until.get(name, 0)):
            return False
        wait.deadline = min(wait.deadline, now + MAX_CATCH_UP)
        wait.end = end = wait.end or self._find_end()
        if now >= wait.deadline:
            return True
        # If the query fails, the snapshot itself meets the cause and reports it.
        return bool(end and end.done() and (end.exception() or is_at_or_past(self._emitter.position, end.result())))

    def _on_complete(self, name: Name, snapshot: QueuedSnapshot, waiting: Sequence[QueuedSnapshot]) -> None:
        self._waits.pop(name, None)
        now = self._clock()
        duration = now - self._started.pop(name, now)
        if snapshot.follows_cascade:
            self._idle_until[name] = now + min(duration, MAX_IDLE)
            self._final_repairs[name] += self.is_ending
        if not waiting:
            self._outdated.discard(name)
        elif snapshot.follows_cascade:
            self._outdated.add(name)
