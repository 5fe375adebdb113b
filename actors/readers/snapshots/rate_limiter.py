"""Implements `--snapshot-rate`."""

import threading
import time

_MAX_BURST_SECONDS = 0.25


class RateLimiter:
    """Limits the rows per second over all snapshots together. Any thread may use it."""

    def __init__(self, rows_per_second: int | None) -> None:
        self._limit = rows_per_second
        self._due = time.monotonic()
        self._lock = threading.Lock()

    @property
    def is_ready(self) -> bool:
        """Whether more rows may be read now."""
        return time.monotonic() >= self._due

    def limit(self, rows: int) -> int:
        """Return how many of these rows may be read at once."""
        return max(1, min(rows, int(self._limit * _MAX_BURST_SECONDS))) if self._limit else rows

    def consume(self, rows: int) -> None:
        """Count these rows as read. A negative number gives back rows that were counted and not read."""
        if self._limit:
            with self._lock:
                self._due = max(self._due, time.monotonic()) + rows / self._limit
