"""How many rows lie before each stored batch, and when it came, so that a cursor's distance can be told in both."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

_KEPT = 512


class LagSample(NamedTuple):
    """The sums up to the batch `seq`, and when the one after it was stored."""

    seq: int
    rows: int = 0
    events: int = 0
    size: int = 0
    time: float | None = None


class LagIndex:
    """One thread adds, and any may read. Batches of an earlier process count as empty, and as stored at `now`.

    Memory is bounded: of a long backlog, only the newest marks and an even spread of the others are kept.
    """

    def __init__(self, end: int, now: float) -> None:
        self.end = LagSample(end)
        self._marks = [LagSample(0, time=now)]

    def add(self, rows: int, events: int, size: int, now: float, cursors: Iterable[int]) -> None:
        """`cursors` is looked at only now and then."""
        end = self.end
        self._marks.append(LagSample(*end[:4], now))
        self.end = LagSample(end.seq + 1, end.rows + rows, end.events + events, end.size + size)
        if len(self._marks) > 4 * _KEPT:
            self._thin({self.at(seq).seq for seq in cursors} or {self._marks[0].seq})

    def at(self, seq: int) -> LagSample:
        """The nearest mark that is not past this batch."""
        end, marks = self.end, self._marks
        return end if seq >= end.seq else marks[max(bisect_right(marks, seq, key=lambda mark: mark.seq) - 1, 0)]

    def _thin(self, needed: set[int]) -> None:
        oldest = min(needed)
        gap = (self.end.seq - oldest) // _KEPT + 1
        kept: list[LagSample] = []
        for mark in self._marks[:-_KEPT]:
            if mark.seq in needed or (kept and mark.seq // gap > kept[-1].seq // gap):
                kept.append(mark)
        self._marks = kept + self._marks[-_KEPT:]
