"""The limit on rows a second, over all copies together."""

import threading
import time

_LONGEST_BURST = 0.25


class RateLimiter:
    """Any thread may use it."""

    def __init__(self, rows_a_second: int | None) -> None:
        self._limit = rows_a_second
        self._due = time.monotonic()
        self._lock = threading.Lock()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def portion(self, rows: int) -> int:
        """As many of these rows as may be read at once."""
        return max(1, min(rows, int(self._limit * _LONGEST_BURST))) if self._limit else rows

    def spend(self, rows: int) -> None:
        """Below zero, it gives back what was spent and not read."""
        if self._limit:
            with self._lock:
                self._due = max(self._due, time.monotonic()) + rows / self._limit
