"""The lag index keeps running totals by batch, to measure a cursor's lag in rows and in seconds."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

_KEPT_SAMPLES = 512


class LagSample(NamedTuple):
    """The totals up to the batch `seq`, and the time at which the next batch was stored."""

    seq: int
    rows: int = 0
    events: int = 0
    size: int = 0
    time: float | None = None


class LagIndex:
    """One thread adds batches, and any thread may read. Batches of an earlier process count as empty and stored `now`.

    Memory is bounded: a long backlog keeps only its newest samples and an even spread of the others.
    """

    def __init__(self, end: int, now: float) -> None:
        self.end = LagSample(end)
        self._samples = [LagSample(0, time=now)]

    def add(self, rows: int, events: int, size: int, now: float, cursors: Iterable[int], batches: int = 1) -> None:
        """Record the next batches. `cursors` is iterated only when samples are discarded, so that theirs are kept."""
        end = self.end
        self._samples.append(LagSample(*end[:4], now))
        self.end = LagSample(end.seq + batches, end.rows + rows, end.events + events, end.size + size)
        if len(self._samples) > 4 * _KEPT_SAMPLES:
            self._downsample({self.at(seq).seq for seq in cursors} or {self._samples[0].seq})

    def at(self, seq: int) -> LagSample:
        """Return the latest sample at or before the batch `seq`."""
        end, samples = self.end, self._samples
        return end if seq >= end.seq else samples[max(bisect_right(samples, seq, key=lambda each: each.seq) - 1, 0)]

    def _downsample(self, needed: set[int]) -> None:
        oldest = min(needed)
        gap = (self.end.seq - oldest) // _KEPT_SAMPLES + 1
        kept: list[LagSample] = []
        for sample in self._samples[:-_KEPT_SAMPLES]:
            if sample.seq in needed or (kept and sample.seq // gap > kept[-1].seq // gap):
                kept.append(sample)
        self._samples = kept + self._samples[-_KEPT_SAMPLES:]
