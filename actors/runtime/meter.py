"""Actors count their own work, and each status report carries the counts."""

import os
import resource
import time
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path

COUNTS = "counts "
"""A gauge whose name has this prefix returns a list of `Counts`."""

Counts = tuple[str, str, Mapping[str, float]]
"""These are a kind, a name, and counters that only grow in one process. The supervisor sums them over restarts."""

Gauges = MutableMapping[str, Callable[[], object]]

_INSTANCE = os.urandom(8)


class Stopwatch:
    """One thread runs a stopwatch, and any may read it. Unfinished work counts, so a hung actor shows as busy."""

    def __init__(self) -> None:
        self._state: tuple[float, float | None] = (0.0, None)

    def seconds(self) -> float:
        """Return the total time that the stopwatch has run."""
        past, since = self._state
        return past if since is None else past + time.monotonic() - since

    def run(self, running: bool) -> None:
        """Start or stop the stopwatch."""
        if running == (self._state[1] is None):
            self._state = (self.seconds(), time.monotonic() if running else None)

    def __enter__(self) -> None:
        self.run(True)

    def __exit__(self, *_: object) -> None:
        self.run(False)


class Meter:
    """A meter counts batches, rows and bytes. `more` adds further counters, such as `busy` (seconds of work)."""

    def __init__(self, gauges: Gauges, kind: str, name: str, **more: Callable[[], float]) -> None:
        self._batches = self._rows = self._bytes = 0
        self._more = more
        gauges[COUNTS + name] = lambda: [(kind, name, self._read())]

    def count(self, rows: int, size: int) -> None:
        """Count one batch."""
        self._batches += 1
        self._rows += rows
        self._bytes += size

    def _read(self) -> dict[str, float]:
        counts = {"batches": self._batches, "rows": self._rows, "bytes": self._bytes}
        return counts | {name: read() for name, read in self._more.items()}


def memory() -> int | None:
    """Return this process's resident memory in bytes, if the system reports it."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()
    return None


def collect_stats(gauges: Gauges) -> dict[str, object]:
    """Return the stats for a status report. `instance` tells this process from the one that it replaced."""
    stats = {name: read() for name, read in tuple(gauges.items())}
    return stats | {"instance": _INSTANCE, "clock": time.monotonic(), "cpu": time.process_time(), "memory": memory()}
