"""Decides which repairs a cascade needs, given the snapshots that are under way. docs/snapshots.md has the rules."""

import logging
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.graph import reachable
from tailrace.protocol.schema.cascade import Cascade
from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.queue import Audience, SnapshotQueue

log = logging.getLogger(__name__)


class Exposure(NamedTuple):
    """A statement on `parent` may change the rows of `table`, directly or through other tables."""

    table: Name
    parent: Name
    updates: bool
    """Whether its foreign key takes another value than NULL."""
    moves_key: bool


class Link(NamedTuple):
    """A destination finds the rows that a cascade changes in `lower` through the rows that it has of `upper`."""

    upper: Name
    lower: Name
    is_cycle: bool


class Reach(NamedTuple):
    """What some cascades may do to the tables that destinations keep."""

    exposures: frozenset[Exposure] = frozenset()
    inexact: frozenset[tuple[Name, str]] = frozenset()
    """The tables that always need a repair, each with the reason."""
    links: frozenset[Link] = frozenset()

    @classmethod
    def of(cls, cascades: Sequence[bytes]) -> "Reach":
        """Return the reach of a batch's packed cascades."""
        return _reach(cascades[0]) if len(cascades) == 1 else _union(map(_reach, cascades))

    def after(self, changes: Iterable[Change]) -> "Reach":
        """Return the reach with each table also under its later names. A cascade may precede or follow this DDL."""
        reach = self
        for change in changes:
            if change.table and change.outcome and change.outcome.renamed_from:
                reach = _union([reach, reach._renamed(change.outcome.renamed_from, (change.db, change.table))])
        return reach

    def _renamed(self, old: Name, new: Name) -> "Reach":
        def rename(name: Name) -> Name:
            return new if name == old else name

        return Reach(
            frozenset(each._replace(table=rename(each.table)) for each in self.exposures),
            frozenset((rename(name), why) for name, why in self.inexact),
            frozenset(Link(rename(upper), rename(lower), is_cycle) for upper, lower, is_cycle in self.links),
        )


def _union(reaches: Iterable[Reach]) -> Reach:
    return Reach(*(frozenset().union(*parts) for parts in zip(*reaches, strict=True)))


@cached
def _reach(packed: bytes) -> Reach:
    cascade = Cascade.unpack(packed)
    steps = [step for step in cascade.steps if step.is_copied]
    pairs = {
        (step.table, each.table) for step in steps for each in cascade.steps_from(step.following) if each.is_copied
    }
    return Reach(
        frozenset(Exposure(step.table, cascade.parent, step.action == "update", step.moves_key) for step in steps),
        frozenset(cascade.repairs().items()),
        frozenset(Link(upper, lower, (lower, upper) in pairs) for upper, lower in pairs),
    )


class CascadeRepairs:
    """Queues the repairs that cascades need, and knows which tables should have their snapshots first."""

    def __init__(self, queue: SnapshotQueue, explained: set[Name]) -> None:
        self._queue = queue
        self._explained = explained
        """The tables for which the reason has been logged."""
        self._above: dict[Name, set[Name]] = {}

    def above(self, name: Name) -> Iterable[Name]:
        """Return the queued tables through which cascades have reached this one. They never form a cycle."""
        return self._above.get(name, set()) & self._queue.snapshots.keys()

    def on_cascades(self, reach: Reach, audience: Audience, kept: Container[Name]) -> None:
        """Queue repairs for `audience`, the table destinations. Only the tables in `kept` can need one."""
        queue = self._queue
        for table, why in sorted(reach.inexact):
            if table in kept:
                self.repair(table, audience, why)
        for table in sorted({each.table for each in reach.exposures if each.moves_key and each.table in kept}):
            for each in queue.all_of(queue.name(*table)):
                if (each.number or each.is_by_key) and (cursors := each.audience_among(audience)) is not None:
                    why = "its key may have changed during its snapshot"
                    self.repair(table, cursors, why, is_full_scan=each.follows_cascade)
        queued = 0
        while queued < len(queue.snapshots):  # One cascade's repair can put another's link in doubt.
            queued = len(queue.snapshots)
            for link in sorted(reach.links):
                self._follow(link, audience, needs_repair=link.lower in kept)

    def repair(self, table: Name, audience: Audience, why: str, *, is_full_scan: bool = False) -> None:
        """Queue a repair, and log the first reason for each table."""
        self._queue.add_repair(*table, audience, is_full_scan=is_full_scan)
        if table not in self._explained:
            self._explained.add(table)
            log.info("%r is read again for the table destinations after a cascade, since %s.", ".".join(table), why)

    def _follow(self, link: Link, audience: Audience, *, needs_repair: bool) -> None:
        upper = self._queue.name(*link.upper)
        for each in self._queue.all_of(upper):
            if (cursors := each.audience_among(audience)) is None:
                continue
            if needs_repair:
                why = f"the cascade passed through {each.label!r} before the snapshot of that table was complete"
                self.repair(link.lower, cursors, why, is_full_scan=link.is_cycle)
            if not link.is_cycle:
                self._order(upper, self._queue.name(*link.lower))

    def _order(self, upper: Name, lower: Name) -> None:
        if upper in self._above.get(lower, ()):
            return
        if lower not in reachable([upper], lambda name: self._above.get(name, ())):
            self._above.setdefault(lower, set()).add(upper)
