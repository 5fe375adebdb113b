"""Plans replays, adds them to a store, and reads their batches. `protocol.state.retention` explains how they work."""

import os
from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

from tailrace.actors.store.base import StateStore
from tailrace.protocol.batch.cutting import cut
from tailrace.protocol.batch.format import Batch
from tailrace.protocol.binlog.seek.span import EARLIEST, SpanFinder
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.state.audiences import is_for
from tailrace.protocol.state.retention import Point, Replay, without
from tailrace.protocol.state.store_metadata import NO_EVENTS, StoredBatch, StoreMetadata

_READ_BYTES = 1 << 20
_READ_BATCHES = 1024


class ReplayRequest(NamedTuple):
    """A span that was found in one commit of the store, for a later commit to replay."""

    id: str
    cursor: str
    since: str
    """The span's start, in the syntax of `--from`."""
    start: Point
    stop: Point | None


def plan_replay(
    store: StateStore, metadata: StoreMetadata, cursor: str, start: StartPosition, until: StartPosition | None
) -> tuple[ReplayRequest, int]:
    """Find a span, and check that all its batches can be read. Return its request and its number of changes."""
    if not metadata.retention.seconds:
        hint = "To keep them from now on, add --retain 24h to the run.\n"
        hint += f"To send the tables as they are now, run: {command('snapshot TABLE... --for CURSOR')}"
        raise TailraceError("this stream does not retain delivered changes.", code="replay.not_retained", hint=hint)
    finder = _finder(store, metadata, cursor)
    replay = Replay(os.urandom(8).hex(), cursor, finder.start_of(start), finder.stop_of(until) if until else None)
    changes = 0
    for stored in _originals(store, metadata, cursor, replay.start[0]):
        if replay.stop and max((stored.seq, 0), replay.start) >= replay.stop:
            break
        summary = _within(replay, stored).summary
        changes += summary.rows + summary.ddl
    if not changes:
        raise finder.empty(f"from {start}" + (f" until {until}" if until else ""))
    return ReplayRequest(replay.id, cursor, str(start), replay.start, replay.stop), changes


def add_replay(store: StateStore, metadata: StoreMetadata, request: ReplayRequest) -> None:
    """Add a replay that waits for `StoreMetadata.begin_replays`. A repeated request does nothing."""
    retention, start = metadata.retention, request.start
    if request.id in retention.replay_ids:
        return
    if start[0] <= retention.deleted:
        # The store has deleted batches since the span was found. `earliest` moves with them.
        finder, since = _finder(store, metadata, request.cursor), StartPosition.parse(request.since)
        if since != EARLIEST or ((start := finder.start_of(since)) and request.stop and start >= request.stop):
            raise finder.not_retained(since)
    retention.add_replay(Replay(request.id, request.cursor, start, request.stop))


def read_for_cursor(
    store: StateStore, metadata: StoreMetadata, names: Collection[str], first: int, last: int, max_bytes: int
) -> tuple[list[bytes], list[bytes]]:
    """Return what `StateStore.read_batches` does, but also for batch numbers that a replay has taken."""
    replay = next((each for each in metadata.retention.replays if each.first and each.last >= first), None)
    if replay is None or first < replay.first:
        return store.read_batches(first, min(last, replay.first - 1) if replay else last, max_bytes, names)
    assert replay.position
    audience, end = (replay.cursor,), replay.last
    if is_for(audience, names):
        low, high = next(replay.sources_from(first))
        sources = map(StoredBatch.of, *store.read_batches(low, min(high, low + last - first), max_bytes, names))
        batches = [
            each._replace(seq=seq, batch=_within(replay, each), audience=audience, context=b"")
            for seq, each in enumerate(sources, first)
        ]
        if batches[-1].seq == end:
            batches[-1] = batches[-1]._replace(position=replay.position, xid=None)
    else:
        numbers = range(first, min(last, end) + 1)
        batches = [StoredBatch(seq, replay.position, NO_EVENTS, audience=audience) for seq in numbers]
    return [each.head() for each in batches], [each.batch.payload for each in batches]


def _finder(store: StateStore, metadata: StoreMetadata, cursor: str) -> SpanFinder:
    return SpanFinder(metadata, partial(_originals, store, metadata, cursor))


def _originals(store: StateStore, metadata: StoreMetadata, cursor: str, first: int) -> Iterator[StoredBatch]:
    """Yield the batches from `first` on that are no replay's. Those for other cursors have no events."""
    names = (cursor, cursor.partition("/")[0])  # Only a server's client has a cursor before its slash.
    for seq, last in without(first, metadata.end, metadata.retention.replayed):
        while seq <= last:
            heads, payloads = store.read_batches(seq, min(last, seq + _READ_BATCHES), _READ_BYTES, names)
            yield from map(StoredBatch.of, heads, payloads)
            seq += len(heads)


def _within(replay: Replay, source: StoredBatch) -> Batch:
    """Return the part of a source that is in the replay's span."""
    start = replay.start[1] if source.seq == replay.start[0] else 0
    return cut(source.batch, start, replay.stop[1] if replay.stop and source.seq == replay.stop[0] else None)
