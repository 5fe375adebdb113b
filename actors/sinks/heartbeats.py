"""Decides when a sink writes a heartbeat, and which time the heartbeat has."""

import math
import time

from tailrace.actors.store.client import CursorClient

_MAX_AGE = 10.0
"""A destination that is further behind its source than this, in seconds, gets no heartbeat."""
_ASK_INTERVAL = 0.25


class HeartbeatSchedule:
    """A heartbeat has a time up to which the destination has every change, and a later one than the one before it.

    The store learns such a time only from the source: from a commit on any table, or from an idle server's heartbeat.
    So heartbeats stop when the source cannot be reached, and when the reader is paused or the store is full.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._due_at = self._ask_at = -math.inf
        self._latest = 0.0
        self._awaited: tuple[int, float] | None = None
        """A batch, and the time that the next heartbeat has once that batch is written."""

    def seconds_left(self) -> float:
        """Return how long the sink may wait for a batch before it calls `take` again."""
        return max(self._ask_at - time.monotonic(), 0.0) if self._awaited is None else _ASK_INTERVAL

    def take(self, client: CursorClient, written: int) -> float | None:
        """Return the Unix time of a heartbeat to write after the batch `written`, or None if none is due."""
        now = time.monotonic()
        if self._awaited is None and now >= self._ask_at:
            self._ask_at = now + min(_ASK_INTERVAL, max(self._interval, 0.01))
            if (found := client.source_time())[1] > self._latest + 0.001:
                self._awaited = found
        if self._awaited is None or written < self._awaited[0]:
            return None
        (_, self._latest), self._awaited = self._awaited, None
        if time.time() - self._latest > _MAX_AGE:
            return None
        # A heartbeat that is a little late does not delay the next ones.
        is_on_schedule = now - self._due_at < self._interval / 2
        self._due_at = self._ask_at = (self._due_at if is_on_schedule else now) + self._interval
        return self._latest
