"""What an actor counts about its own work, and how that gets into its process's pulse."""

import os
import resource
import time
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path

COUNTS = "counts "
"""Starts the name of each gauge that gives a list of `Counts`."""

Counts = tuple[str, str, Mapping[str, float]]
"""A kind, a name, and numbers that only grow while the process lives. The supervisor adds them up over restarts."""

Gauges = MutableMapping[str, Callable[[], object]]

_LIFE = os.urandom(8)


class Stopwatch:
    """One thread runs it, and any may read it. Work under way counts, so a hang shows as being busy."""

    def __init__(self) -> None:
        self._state: tuple[float, float | None] = (0.0, None)

    def seconds(self) -> float:
        past, since = self._state
        return past if since is None else past + time.monotonic() - since

    def run(self, running: bool) -> None:
        if running == (self._state[1] is None):
            self._state = (self.seconds(), time.monotonic() if running else None)

    def __enter__(self) -> None:
        self.run(True)

    def __exit__(self, *_: object) -> None:
        self.run(False)


class Meter:
    """Counts batches, rows and bytes. `more` names further counts; among them `busy`, in seconds of work."""

    def __init__(self, gauges: Gauges, kind: str, name: str, **more: Callable[[], float]) -> None:
        self._batches = self._rows = self._bytes = 0
        self._more = more
        gauges[COUNTS + name] = lambda: [(kind, name, self._read())]

    def count(self, rows: int, size: int) -> None:
        """One batch."""
        self._batches += 1
        self._rows += rows
        self._bytes += size

    def _read(self) -> dict[str, float]:
        counts = {"batches": self._batches, "rows": self._rows, "bytes": self._bytes}
        return counts | {name: read() for name, read in self._more.items()}


def memory() -> int | None:
    """This process's resident bytes."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()
    return None


def collect_stats(gauges: Gauges) -> dict[str, object]:
    """What a pulse carries. `life` tells this process from an earlier one at the same post."""
    figures = {name: read() for name, read in tuple(gauges.items())}
    return figures | {"life": _LIFE, "clock": time.monotonic(), "cpu": time.process_time(), "memory": memory()}
