"""Follows a table destination's position in its source's binlog."""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice

from tailrace.actors.readers.snapshots.watermarks import ReadAbandoned, Watermark, await_visible
from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.sinks.tables.writer import ReadableTableWriter
from tailrace.actors.source.search import PositionSearch
from tailrace.actors.source.server import SourceServer
from tailrace.actors.store import admin
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.position import Position
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.batch_changes import is_at_or_past
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.shards import merged_name
from tailrace.verify.stream import DestinationStream

logger = logging.getLogger(__name__)

_SHORT_TIMEOUT = 2.0
"""The seconds for which a destination may not advance, before it is compared as it is."""
_POLL_INTERVAL = 0.02
_COMMIT_REQUEST_INTERVAL = 0.25
_VISIBILITY_TIMEOUT = 60.0
_MAX_COUNTED = 10_000


class _Step(Enum):
    """Where a snapshot is on its way to the destination."""

    WAITING = auto()
    READING = auto()
    DELIVERING = auto()


class DestinationProgress:
    """Reads the position in a destination's checkpoint, and waits for it to advance."""

    def __init__(
        self,
        writer: ReadableTableWriter,
        timeout: float,
        stream: DestinationStream | None,
        cursor: str,
        commit_every: float,
    ) -> None:
        self._writer, self._timeout, self._stream = writer, timeout, stream
        self._cursor, self._commit_every = cursor, commit_every
        self._request_at = 0.0
        self._commit_delay = 0.0
        """How much longer the destination may stand still, because it cannot be asked to commit."""
        self._stuck_at: Position | None = None
        self._snapshots_stuck = False
        self._idle_at: Checkpoint | None = None
        """Where the destination last failed to take the stream's stored batches."""

    def position(self) -> Position:
        """Return the position up to which the destination has every change."""
        checkpoint = self._writer.read_checkpoint()
        if checkpoint is None or checkpoint.position is None:
            hint = "Give the URL as `tailrace run` has it after --to, and let that run begin."
            raise TailraceError(f"no stream has written to {self._writer.name}.", code="verify.no_stream", hint=hint)
        return checkpoint.position

    def await_deferred(self) -> None:
        """Wait for the changes that `commit-every` holds back now, which may be the first, or may create tables."""
        stream, began = self._stream, time.monotonic()
        end = stream.metadata.end if stream else 1
        while self._commit_every and (checkpoint := self._writer.read_checkpoint()) and checkpoint.seq < end:
            if time.monotonic() > began + self._timeout + self._commit_delay or (stream and not stream.is_running()):
                return
            self._request_commit()
            time.sleep(_COMMIT_REQUEST_INTERVAL)

    def reaches(self, goal: Position) -> bool:
        """Wait for as long as the destination advances, and return whether it reached `goal`."""
        return self.position() != self._stuck_at and self._await(goal, min(_SHORT_TIMEOUT, self._timeout))

    def require(self, goal: Position, table: str) -> None:
        """Wait until the destination reaches `goal`. Raise if it stops advancing."""
        if not self._await(goal, self._timeout):
            raise TailraceError(
                f"{self._writer.name} is not advancing: it has been at {self._stuck_at} for {self._timeout:g} s, and "
                f"lacks later changes to {table!r}, up to {goal}.",
                code="verify.not_advancing",
                hint=f"To see whether it is stopped or parked, run: {command('status')}\n"
                "During a large transaction, raise --wait.",
            )

    def await_snapshots(self, sources: Collection[Name], targets: Collection[Name], *, requested: bool = False) -> bool:
        """Wait until the destination has the snapshots that these tables wait for now. Return False if they stall.

        Later snapshots are not waited for, since partial row images may cause one after another.
        `requested` says that the caller has just asked for one, which the stream may already have stored.
        """
        if not requested and (self._snapshots_stuck or self._writer.read_checkpoint() == self._idle_at):
            return False
        stream, backoff = self._stream, Backoff(_POLL_INTERVAL, 0.5)
        last, since, is_due = None, time.monotonic(), requested
        for step in _queue_steps(stream, sources, self._writer) if stream else _staging_steps(targets, self._writer):
            if stream and not stream.is_running():
                return False
            if step is not _Step.DELIVERING and not is_due:
                logger.info("Waiting for a snapshot to reach %s.", self._writer.name)
                is_due = True
            # The binlog's changes move the checkpoint too, so that counts only while a snapshot is under way.
            if step is not _Step.WAITING and (checkpoint := self._writer.read_checkpoint()) != last:
                last, since = checkpoint, time.monotonic()
            if step is _Step.DELIVERING or time.monotonic() > since + self._timeout / 2 or not stream:
                self._request_commit()
            timeout = self._timeout if is_due else min(_SHORT_TIMEOUT, self._timeout)
            if time.monotonic() > since + timeout + self._commit_delay:
                self._snapshots_stuck, self._idle_at = is_due, last
                return False
            time.sleep(backoff.next_delay())
        return True

    def await_source(self, server: SourceServer) -> Position:
        """Return a position that the destination has passed, and up to which the source's queries see every commit."""
        low, began = self.position(), time.monotonic()

        def latest() -> Watermark:
            if time.monotonic() < began + 0.1:
                return Watermark(low, 0)
            boundaries = islice(PositionSearch(server).walk(low, Position(*server.status()[:2])), _MAX_COUNTED)
            return Watermark(low, sum(boundary.transaction for _, boundary in boundaries))

        if is_at_or_past(Position(*server.status()[:2]), low):
            with suppress(ReadAbandoned):
                await_visible(server, Watermark(low, 0), latest, lambda: time.monotonic() < began + _VISIBILITY_TIMEOUT)
                return low
        raise TailraceError(
            f"the destination is at {low}, and the source does not show every transaction up to there.",
            code="verify.source_behind",
            hint="Give the server that the stream reads, and check that its commits are not held up.",
        )

    def _await(self, goal: Position, timeout: float) -> bool:
        last, since = None, 0.0
        while not is_at_or_past(position := self.position(), goal):
            self._request_commit()
            if position != last:
                last, since = position, time.monotonic()
            elif time.monotonic() > since + timeout + self._commit_delay:
                self._stuck_at = position
                return False
            time.sleep(_POLL_INTERVAL)
        return True

    def _request_commit(self) -> None:
        """Ask a destination with `commit-every` to commit now. If it cannot be asked, allow for its interval."""
        if not self._commit_every or time.monotonic() < self._request_at:
            return
        self._request_at = time.monotonic() + _COMMIT_REQUEST_INTERVAL
        if self._stream:
            with suppress(TailraceError):
                admin.request_commit(self._stream.config.state, self._cursor)
                return
        if not self._commit_delay:
            logger.info("Waiting for the next commit of %s, for up to %g s.", self._writer.name, self._commit_every)
        self._commit_delay = self._commit_every


def _queue_steps(stream: DestinationStream, sources: Collection[Name], writer: ReadableTableWriter) -> Iterator[_Step]:
    """Yield for as long as the state folder shows that the present snapshots of these tables are not delivered."""
    requests = (queue := stream.pending_snapshots()).requests
    while requests & queue.requests:
        yield _Step.WAITING
        queue = stream.pending_snapshots()
    left = {name: len(queue.tables[name]) for name in sources if name in queue.tables}
    while left:
        yield _Step.READING if any(numbers[0] for numbers in queue.tables.values()) else _Step.WAITING
        before, queue = queue, stream.pending_snapshots()
        for name in list(left):
            now = queue.tables.get(name)
            left[name] -= bool(now and before.tables[name][0] not in (0, now[0]))
            if not (now and left[name]):
                del left[name]
    while not (checkpoint := writer.read_checkpoint()) or checkpoint.seq < queue.end:
        yield _Step.DELIVERING


def _staging_steps(targets: Collection[Name], writer: ReadableTableWriter) -> Iterator[_Step]:
    """Yield until each of these tables needs no snapshot, or has been replaced once."""
    shards = (name for name, table in writer.read_tables().items() if table.shard and merged_name(name) in targets)
    staging: dict[Name, Name | None] = dict.fromkeys((*targets, *shards))
    while True:
        tables = writer.read_tables()
        for name, before in list(staging.items()):
            table = tables.get(name)
            staging[name] = now = table.staging.name if table and table.staging else None
            if not table or table.is_exact or table.awaited or before not in (None, now):
                del staging[name]
        if not staging:
            return
        yield _Step.READING if any(table.staging for table in tables.values()) else _Step.WAITING
