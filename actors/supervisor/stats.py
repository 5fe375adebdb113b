"""From the counts in each pulse to rates, and to totals that no restart takes back."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from tailrace.actors.runtime.meter import COUNTS

_PULSES = 6
"""A rate spans this many."""
_POSTS_KEPT = 1024

Key = tuple[str, str]
"""A kind and a name."""


class _Sample(NamedTuple):
    clock: float
    counts: dict[Key, dict[str, float]]


class Track:
    """The latest pulses of one process. Rates go by its own clock, so a late pulse does not bend them."""

    def __init__(self, life: object) -> None:
        self.life = life
        self.heard = 0.0
        self.samples: deque[_Sample] = deque(maxlen=_PULSES)

    def rates(self) -> dict[Key, dict[str, float]]:
        """Each count's growth in a second. For a count of seconds, that is a share of the time."""
        first, last = self.samples[0], self.samples[-1]
        if (span := last.clock - first.clock) <= 0:
            return {}
        rates: dict[Key, dict[str, float]] = {}
        for key, counts in last.counts.items():
            earlier = first.counts.get(key, counts)
            rates[key] = defaultdict(float, {name: (now - earlier.get(name, 0)) / span for name, now in counts.items()})
        return rates


class ClusterStats:
    def __init__(self) -> None:
        self.tracks: dict[str, Track] = {}
        self._totals: defaultdict[Key, defaultdict[str, float]] = defaultdict(lambda: defaultdict(int))

    def hear(self, post: str, pulse: Mapping[str, Any], now: float) -> None:
        if "life" not in pulse:
            return
        track = self.tracks.pop(post, None)
        if track is None or track.life != pulse["life"]:
            track = Track(pulse["life"])
            if post == "store":
                self._write_off_backlog()
        self.tracks[post] = track
        if len(self.tracks) > _POSTS_KEPT:
            del self.tracks[next(iter(self.tracks))]
        before = track.samples[-1].counts if track.samples else {}
        counts: dict[Key, dict[str, float]] = {("process", post): {"cpu": pulse["cpu"]}}
        for kind, name, values in (each for gauge in pulse if gauge.startswith(COUNTS) for each in pulse[gauge]):
            earlier = before.get((kind, name), {})
            counts[kind, name] = {count: max(value, earlier.get(count, 0)) for count, value in values.items()}
            total = self._totals[kind, _summed_as(kind, name)]
            for count, value in counts[kind, name].items():
                total[count] += value - earlier.get(count, 0)
        track.samples.append(_Sample(pulse["clock"], counts))
        track.heard = now

    def restarted(self, role: str) -> None:
        self._totals["restarts", ""][role] += 1

    def totals(self) -> dict[str, dict[str, dict[str, float]]]:
        """By kind, name and count, since the run began."""
        totals: dict[str, dict[str, dict[str, float]]] = {}
        for (kind, name), counts in self._totals.items():
            totals.setdefault(kind, {})[name] = {count: round(value, 6) for count, value in counts.items()}
        return totals

    def _write_off_backlog(self) -> None:
        """A new store does not know the rows of earlier batches, so it will never count them as gone."""
        if store := self._totals.get(("store", "")):
            store["sent_rows"] = store["rows"]
            for count in ("rows", "events", "bytes"):
                store[f"freed_{count}"] = store[count]


def _summed_as(kind: str, name: str) -> str:
    """Workers come and go, so what they count is summed; that of their handlers, by class."""
    if kind == "handler":
        return name.rpartition("/")[2]
    return "" if kind in ("reader", "worker", "store") else name
