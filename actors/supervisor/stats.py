"""The supervisor turns the counters in status reports into rates, and into totals that survive restarts."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from tailrace.actors.runtime.meter import COUNTS

_SAMPLES_PER_RATE = 6
_MAX_PROCESSES = 1024

CounterKey = tuple[str, str]
"""A key is a kind and a name."""


class _Sample(NamedTuple):
    """A sample holds the counters of one status report."""

    clock: float
    counts: dict[CounterKey, dict[str, float]]


class StatsHistory:
    """This holds one process's latest samples. Rates use that process's clock, so a late report does not skew them."""

    def __init__(self, instance: object) -> None:
        self.instance = instance
        self.received_at = 0.0
        self.samples: deque[_Sample] = deque(maxlen=_SAMPLES_PER_RATE)

    def rates(self) -> dict[CounterKey, dict[str, float]]:
        """Return each counter's growth per second. For a counter of seconds, that is a fraction of the time."""
        first, last = self.samples[0], self.samples[-1]
        if (span := last.clock - first.clock) <= 0:
            return {}
        rates: dict[CounterKey, dict[str, float]] = {}
        for key, counts in last.counts.items():
            earlier = first.counts.get(key, counts)
            rates[key] = defaultdict(float, {name: (now - earlier.get(name, 0)) / span for name, now in counts.items()})
        return rates


class ClusterStats:
    """This holds the recent samples of each process, and the totals of the run."""

    def __init__(self) -> None:
        self.histories: dict[str, StatsHistory] = {}
        self._totals: defaultdict[CounterKey, defaultdict[str, float]] = defaultdict(lambda: defaultdict(int))

    def record(self, process: str, stats: Mapping[str, Any], now: float) -> None:
        """Add the stats of one status report."""
        if "instance" not in stats:
            return
        history = self.histories.pop(process, None)
        if history is None or history.instance != stats["instance"]:
            history = StatsHistory(stats["instance"])
            if process == "store":
                self._count_backlog_as_freed()
        self.histories[process] = history
        if len(self.histories) > _MAX_PROCESSES:
            del self.histories[next(iter(self.histories))]
        before = history.samples[-1].counts if history.samples else {}
        counts: dict[CounterKey, dict[str, float]] = {("process", process): {"cpu": stats["cpu"]}}
        for kind, name, values in (each for gauge in stats if gauge.startswith(COUNTS) for each in stats[gauge]):
            earlier = before.get((kind, name), {})
            counts[kind, name] = {count: max(value, earlier.get(count, 0)) for count, value in values.items()}
            total = self._totals[kind, _summed_as(kind, name)]
            for count, value in counts[kind, name].items():
                total[count] += value - earlier.get(count, 0)
        history.samples.append(_Sample(stats["clock"], counts))
        history.received_at = now

    def restarted(self, role: str) -> None:
        """Count a restart."""
        self._totals["restarts", ""][role] += 1

    def totals(self) -> dict[str, dict[str, dict[str, float]]]:
        """Return the totals since the run began, by kind, name and counter."""
        totals: dict[str, dict[str, dict[str, float]]] = {}
        for (kind, name), counts in self._totals.items():
            totals.setdefault(kind, {})[name] = {count: round(value, 6) for count, value in counts.items()}
        return totals

    def _count_backlog_as_freed(self) -> None:
        """A restarted store does not know the row counts of earlier batches, so it will never count them as freed."""
        if store := self._totals.get(("store", "")):
            store["sent_rows"] = store["rows"]
            for count in ("rows", "events", "bytes"):
                store[f"freed_{count}"] = store[count]


def _summed_as(kind: str, name: str) -> str:
    """Workers come and go, so their counters are summed. Those of their handlers are summed by class."""
    if kind == "handler":
        return name.rpartition("/")[2]
    return "" if kind in ("reader", "worker", "store") else name
