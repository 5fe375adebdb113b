"""Retry loops share this exponential backoff."""

import random


class Backoff:
    """A delay in seconds that doubles from `initial` up to `maximum`. `jitter` shortens each delay by up to half."""

    def __init__(self, initial: float, maximum: float, *, jitter: bool = False) -> None:
        self._initial = self._delay = initial
        self._maximum, self._jitter = maximum, jitter

    def next_delay(self) -> float:
        """Return the time to wait before the next attempt, and double the delay after it."""
        delay, self._delay = self._delay, min(2 * self._delay, self._maximum)
        return delay * random.uniform(0.5, 1) if self._jitter else delay

    def reset(self) -> None:
        """Start again from the initial delay."""
        self._delay = self._initial
