"""Decides when a sink with `Capabilities.commit_every` flushes."""

import math
import time

_MAX_DEFERRED_BYTES = 256 << 20


class CommitSchedule:
    """A commit is due once the oldest unacknowledged batch has waited for `interval` seconds, which may be 0.

    It is due earlier if those batches are large, or if someone waits for them. It then stays due until they are
    acknowledged, because a sink may hold back an open source transaction.
    """

    def __init__(self, interval: float, store_size: int) -> None:
        self._interval = interval
        self._max_bytes = min(_MAX_DEFERRED_BYTES, store_size // 2)
        self.restart(0, 0, 0)

    def restart(self, acknowledged: int, written: int, stored: int) -> None:
        """Begin after an `open`. The batches up to `stored` have already waited for a start, a retry or an outage."""
        self._acknowledged, self._written, self._backlog_end = acknowledged, written, stored
        self._bytes, self._due_at = 0, math.inf

    def add(self, seq: int, size: int) -> None:
        """Count a batch that is being written."""
        self._written, self._bytes = seq, self._bytes + size
        self._due_at = min(self._due_at, time.monotonic() + self._interval)

    def acknowledge(self, seq: int) -> None:
        """Start a new interval, if the cursor has moved."""
        if seq > self._acknowledged:
            self._acknowledged, self._bytes = seq, 0
            self._due_at = time.monotonic() + self._interval if seq < self._written else math.inf

    def seconds_left(self, awaited: int) -> float:
        """Return how long a commit may still wait. `awaited` is the last batch that the store has asked for."""
        is_awaited = any(self._acknowledged < seq <= self._written for seq in (awaited, self._backlog_end))
        if is_awaited or not self._interval or self._bytes >= self._max_bytes:
            return 0.0
        return max(0.0, self._due_at - time.monotonic())
