"""The store's record of the delivered batches that it retains, and of the replays that send some of them again.

A replay copies nothing. It takes a range of new batch numbers, each of which stands for one earlier batch, its source.
So one commit saves a replay of any size, and checkpoints and fencing treat its batches like any others.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tailrace.protocol.position import Position

_HEADROOM = 16
"""Retained batches leave one part in this many of the store's limit free, for new batches and for replays' sources."""
_MAX_REPLAY_IDS = 16

Range = tuple[int, int]
"""The first and the last number of some consecutive batches."""
Point = tuple[int, int]
"""A batch's number, and the index of one of its records."""


def without(first: int, last: int, ranges: Iterable[Range]) -> Iterator[Range]:
    """Yield, in order, the parts of the range from `first` to `last` that none of `ranges` has."""
    for low, high in sorted(ranges):
        if first < low and first <= last:
            yield first, min(low - 1, last)
        first = max(first, high + 1)
    if first <= last:
        yield first, last


class Replay(NamedTuple):
    """A span of stored changes that one cursor gets again. It is stored by field order."""

    id: str
    cursor: str
    start: Point
    """The span's first record."""
    stop: Point | None
    """The first record after the span. None means that the span reaches to where the replay begins."""
    first: int = 0
    """The number of the replay's first batch. It is 0 while the replay waits for an open transaction to end."""
    sources: tuple[Range, ...] = ()
    """The batches that it sends again. They leave out the batches of earlier replays."""
    position: Position | None = None
    """The stream's position when the replay began."""

    @property
    def last(self) -> int:
        """The number of the replay's last batch."""
        return self.first + sum(high - low + 1 for low, high in self.sources) - 1

    def sources_from(self, seq: int) -> Iterator[Range]:
        """Yield the sources of the replay's batch `seq` and of its later ones."""
        skipped = max(0, seq - self.first)
        for low, high in self.sources:
            if low + skipped <= high:
                yield low + skipped, high
            skipped = max(0, skipped - (high - low + 1))

    def last_source(self, end: int) -> int:
        """Return the last batch that has a part of the span, if the replay begins after the batch `end`."""
        return end if self.stop is None else self.stop[0] - (not self.stop[1])


@dataclass
class Retention:
    """The batches after `deleted` that every cursor has acknowledged are retained. It is stored by field order."""

    deleted: int = 0
    """The last batch that is no longer retained. Only a replay that has begun or waits can still read up to here."""
    seconds: float = 0
    """The latest run's `--retain`."""
    limit: int = 0
    """The latest run's `--store-size`."""
    size: int = 0
    """The bytes of the retained batches."""
    held: int = 0
    """The bytes of the batches up to `deleted` that replays still need. They count as undelivered."""
    since: int = 0
    """When the oldest retained batch was stored, in microseconds since 1970. It is 0 if there is none."""
    deleted_position: Position | None = None
    """The position after the batch `deleted`."""
    deleted_time: int = 0
    """The latest time of a change in the batches up to `deleted`."""
    replays: tuple[Replay, ...] = ()
    """The replays that wait, or that some cursor has not yet passed, in order."""
    replayed: tuple[Range, ...] = ()
    """The batch numbers that replays have taken, as long as a later replay's span may include them."""
    replay_ids: tuple[str, ...] = ()
    """The ids of the latest replays, so that a repeated request does nothing."""

    @classmethod
    def of(cls, fields: Sequence[Any]) -> Self:
        """Rebuild the record from its unpacked fields."""
        retention = cls(*fields)
        retention.deleted_position = _position(retention.deleted_position)
        replays = (Replay(*each) for each in retention.replays)
        retention.replays = tuple(each._replace(position=_position(each.position)) for each in replays)
        return retention

    def keeps(self, stored_at: int, undelivered: int, now: int | None) -> bool:
        """Return whether the oldest retained batch stays, beside `undelivered` bytes. Without `now`, none expires."""
        if not self.seconds or (now is not None and now - stored_at >= self.seconds * 1e6):
            return False
        return undelivered + self.size + max(self.held, self.limit // _HEADROOM) <= self.limit

    def needed(self, freed: int) -> list[Range]:
        """Return the batches that replays still need, once every cursor has acknowledged `freed`."""
        needed: list[Range] = []
        for replay in self.replays:
            waiting = (replay.start[0], replay.last_source(freed))
            needed += replay.sources_from(freed + 1) if replay.first else [waiting]
        return needed

    def forget_replays(self, freed: int) -> None:
        """Forget the replays that every cursor has passed, and the numbers of those that are no longer retained."""
        self.replays = tuple(each for each in self.replays if not each.first or each.last > freed)
        oldest = min([self.deleted, *(each.start[0] for each in self.replays if not each.first)])
        self.replayed = tuple(each for each in self.replayed if each[1] > oldest)

    def add_replay(self, replay: Replay) -> None:
        """Add a replay that waits."""
        self.replays += (replay,)
        self.replay_ids = (*self.replay_ids, replay.id)[-_MAX_REPLAY_IDS:]

    def begin_replays(self, end: int, position: Position) -> int:
        """Give the waiting replays the batch numbers after `end`, and return the new last number."""
        replays = []
        for replay in self.replays:
            if not replay.first:
                sources = tuple(without(replay.start[0], replay.last_source(end), self.replayed))
                replays.append(begun := replay._replace(first=end + 1, sources=sources, position=position))
                self.replayed += ((begun.first, begun.last),)
                end = begun.last
            else:
                replays.append(replay)
        self.replays = tuple(replays)
        return end


def _position(fields: Sequence[Any] | None) -> Position | None:
    return None if fields is None else Position(*fields)
