"""The audience index lists the stored batches that only some cursors get."""

from bisect import bisect_right
from collections.abc import Collection
from operator import itemgetter

_SEQ = itemgetter(0)


def is_for(audience: Collection[str], names: Collection[str]) -> bool:
    """Return whether a batch is for the cursor with these names: its own, and its server's if it is a client's."""
    return not audience or any(name in audience for name in names)


class AudienceIndex:
    """One thread changes the index, and any thread may read it. A cursor is given by its names, as for `is_for`."""

    def __init__(self) -> None:
        self._batches: dict[tuple[str, ...], list[tuple[int, int]]] = {}
        """For each audience, its batches, each with the rows so far. The first entry stands for all freed ones."""

    def add(self, seq: int, audience: tuple[str, ...], rows: int) -> None:
        """Record a batch that has an audience."""
        batches = self._batches.setdefault(audience, [(0, 0)])
        batches.append((seq, batches[-1][1] + rows))

    def free(self, seq: int) -> None:
        """Forget the batches up to `seq`, which every cursor has acknowledged."""
        for audience, batches in self._batches.items():
            if (last := bisect_right(batches, seq, key=_SEQ) - 1) > len(batches) // 2:
                self._batches[audience] = batches[last:]

    def batches_after(self, seq: int, names: Collection[str]) -> int:
        """Count the batches after `seq` whose audience has this cursor."""
        own = (batches for audience, batches in self._batches.copy().items() if is_for(audience, names))
        return sum(len(batches) - bisect_right(batches, seq, key=_SEQ) for batches in own)

    def rows_for_others(self, seq: int, names: Collection[str]) -> int:
        """Count the rows up to the batch `seq` that this cursor does not get."""
        others = (batches for audience, batches in self._batches.copy().items() if not is_for(audience, names))
        return sum(batches[max(bisect_right(batches, seq, key=_SEQ) - 1, 0)][1] for batches in others)
