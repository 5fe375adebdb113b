"""Where a replica stands in its source's log."""

import time
from itertools import islice

from tailrace.actors.readers.snapshots.watermarks import Abandoned, Watermark, await_visible
from tailrace.actors.sinks.sql.dialect import SqlDialect
from tailrace.actors.sinks.sql.metadata_tables import MetadataTables
from tailrace.actors.source.search import PositionSearch
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.snapshot.batch_changes import is_at_or_past

_GLANCE = 2.0
"""Seconds for which a replica may stand still, before it is compared as it is."""
_POLL = 0.02
_VISIBLE_WITHIN = 60.0
_MOST_COUNTED = 10_000


class ReplicaProgress:
    def __init__(self, target: SqlDialect, patience: float) -> None:
        self._target = target
        self._patience = patience
        self._stuck_at: Position | None = None

    def position(self) -> Position:
        cursor = MetadataTables(self._target).cursor()
        if cursor is None or cursor.position is None:
            raise TailraceError(
                f"no stream has written to {self._target.address}.\n"
                "Give the URL as `tailrace run` has it after --to, and let that run begin."
            )
        return cursor.position

    def reaches(self, mark: Position) -> bool:
        """Waits for as long as the replica advances."""
        return self.position() != self._stuck_at and self._await(mark, min(_GLANCE, self._patience))

    def require(self, mark: Position, table: str) -> None:
        if not self._await(mark, self._patience):
            raise TailraceError(
                f"the replica is not advancing: it has stood at {self._stuck_at} for {self._patience:g} s, and lacks "
                f"later changes to {table!r}, up to {mark}.\n"
                "Start `tailrace run`, or see `tailrace status`. If it is at work on a large transaction, raise --wait."
            )

    def await_source(self, server: SourceServer) -> Position:
        """A place that the replica has passed, and up to which the source's queries show every transaction."""
        low, began = self.position(), time.monotonic()

        def latest() -> Watermark:
            if time.monotonic() < began + 0.1:
                return Watermark(low, 0)
            boundaries = islice(PositionSearch(server).walk(low, Position(*server.status()[:2])), _MOST_COUNTED)
            return Watermark(low, sum(boundary.transaction for _, boundary in boundaries))

        if is_at_or_past(Position(*server.status()[:2]), low):
            try:
                await_visible(server, Watermark(low, 0), latest, lambda: time.monotonic() < began + _VISIBLE_WITHIN)
            except Abandoned:
                pass
            else:
                return low
        raise TailraceError(
            f"the replica stands at {low}, and the source does not show all up to there.\n"
            "Give the server that the stream reads, and check that its commits are not held up."
        )

    def _await(self, mark: Position, patience: float) -> bool:
        last, since = None, 0.0
        while not is_at_or_past(position := self.position(), mark):
            if position != last:
                last, since = position, time.monotonic()
            elif time.monotonic() > since + patience:
                self._stuck_at = position
                return False
            time.sleep(_POLL)
        return True
