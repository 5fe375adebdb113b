"""A store with random batches, acknowledgements, replays and reopenings, judged by what each cursor reads."""

import random
import sqlite3
from contextlib import closing

import msgpack
import pytest

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store import open_store
from tailrace.actors.store.replay import add_replay, plan_replay, read_for_cursor
from tailrace.protocol.batch.cutting import record_heads
from tailrace.protocol.batch.format import Batch, RecordType, Summary
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.state.retention import Retention
from tailrace.protocol.state.store_metadata import StoredBatch, StoreMetadata
from tests.support.errors import raises

FILE = "binlog.000001"
LIMIT, LARGEST_BATCH = 6000, 600
CURSORS = ("a", "b")
KINDS = {0: RecordType.BEGIN, 4: RecordType.COMMIT}


def batch_of(offsets):
    """A transaction has five records, from an offset that ends in 0 or 5. A record's time is its offset."""
    kinds = [KINDS.get(offset % 5, RecordType.ROWS) for offset in offsets]
    records = [
        (kind, f"tx{offset // 5}", offset, FILE, offset, 1, (None, ("a value",)))
        for kind, offset in zip(kinds, offsets, strict=True)
    ]
    summary = Summary(*map(kinds.count, (RecordType.BEGIN, RecordType.ROWS, RecordType.COMMIT)), time=offsets[-1])
    return Batch(b"".join(map(msgpack.packb, ([], *records))), summary)


def start_at(offset, kind):
    return StartPosition.parse(f"{FILE}:{offset}" if kind == "position" else f"1970-01-01T00:00:00.{offset:06}")


class Stream:
    """Does what the store's actor does, and keeps the offsets that each cursor must read and has read."""

    def __init__(self, state):
        self.state, self.store = state, open_store(state, write=True)
        self.metadata = StoreMetadata("s", {}, Position(FILE, 5), retention=Retention(seconds=3600, limit=LIMIT))
        self.offset, self.waiting = 5, []
        self.originals, self.expected, self.read = ({name: [] for name in CURSORS} for _ in range(3))
        for name in CURSORS:
            self.metadata.add(name)

    def append(self, records, audience=()):
        offsets = range(self.offset, self.offset + records)
        batch, position = batch_of(offsets), Position(FILE, offsets.stop // 5 * 5, None, offsets.stop % 5)
        self.store.free_batches(self.metadata, room=len(batch.payload))
        if self.metadata.has_room_for(len(batch.payload), LIMIT, ()):
            seq = self.metadata.append(len(batch.payload), position)
            self.store.append_batch(StoredBatch(seq, position, batch, offsets.stop, None, audience))
            self.offset, self.metadata.position = offsets.stop, position
            for name in audience or CURSORS:
                self.originals[name] += offsets
                self.expected[name] += offsets
            self.begin_replays()

    def replay(self, name, first, stop, kind):
        """`first` and `stop` are where transactions start. Returns whether the store took the replay."""
        until = start_at(stop, kind) if stop else None
        try:
            request, _ = plan_replay(self.store, self.metadata, name, start_at(first, kind), until)
        except TailraceError as error:
            if error.code == "replay.empty_span":
                assert not [each for each in self.span(name, first, stop) if each % 5 not in KINDS]
            else:
                assert error.code == "replay.not_retained"
                assert first < sum(self.metadata.retention.deleted_position[1::2])
            return False
        for _ in range(2):
            add_replay(self.store, self.metadata, request)
        self.waiting.append((name, first, stop))
        self.begin_replays()
        return True

    def span(self, name, first, stop):
        return [offset for offset in self.originals[name] if first <= offset < (stop or self.offset)]

    def begin_replays(self):
        self.metadata.begin_replays()
        while self.waiting and not self.offset % 5:
            name, first, stop = self.waiting.pop(0)
            self.expected[name] += self.span(name, first, stop)

    def take(self, name, count):
        seq, end = self.metadata.cursors[name].seq, self.metadata.end
        if seq < end:
            found = read_for_cursor(self.store, self.metadata, [name], seq + 1, min(end, seq + count), 2000)
            for stored in map(StoredBatch.of, *found):
                offsets = [head.pos for _, head in record_heads(stored.batch)]
                seq += 1
                assert (stored.seq, stored.batch.summary.events) == (seq, len(offsets))
                self.read[name] += offsets
            self.metadata.acknowledge(name, seq, None)

    def commit(self):
        self.store.commit(self.metadata)
        metadata, retention = self.metadata, self.metadata.retention
        assert self.store.size_of(0, metadata.end) == metadata.size + retention.size + retention.held
        # A store without an unacknowledged batch always takes one, or a waiting replay could block the stream.
        assert self.store.size_of(0, metadata.end) <= LIMIT + (0 if retention.size else LARGEST_BATCH)
        assert self.store.read_metadata() == metadata

    def reopen(self):
        self.store.close()
        self.store = open_store(self.state, write=True)
        self.metadata = self.store.read_metadata()

    def finish(self):
        while self.offset % 5 or self.metadata.freed < self.metadata.end:
            if self.offset % 5:
                self.append(1)
            for name in CURSORS:
                self.take(name, 100)
            self.commit()


@pytest.fixture
def stream(tmp_path):
    stream = Stream(str(tmp_path))
    yield stream
    stream.store.close()


@pytest.mark.parametrize("seed", range(2))
def test_each_cursor_reads_the_stream_and_its_own_replays_exactly_within_the_limit(stream, seed):
    rng, replays, held = random.Random(seed), 0, 0
    for _ in range(500):
        name, step = rng.choice(CURSORS), rng.random()
        if step < 0.3:
            stream.append(rng.choice([rng.randint(1, 14), 10 - stream.offset % 5]))
        elif step < 0.35 and not stream.offset % 5:
            stream.append(5, (name,))
        elif step < 0.45:
            first = max(5, stream.offset // 5 * 5 - 5 * rng.randint(1, 40))
            stop = rng.choice([None, min(first + 5 * rng.randint(1, 20), stream.offset // 5 * 5)])
            replays += stream.replay(name, first, stop, rng.choice(["position", "time"]))
        else:
            stream.take(name, rng.randint(1, 20))
        stream.commit()
        held += stream.metadata.retention.held
        if step > 0.98:
            stream.reopen()
    stream.finish()
    assert stream.read == stream.expected
    assert replays > 10 and held and not stream.metadata.retention.held


def test_only_a_replay_from_earliest_follows_deletions_between_its_plan_and_its_commit(stream):
    stream.append(5)
    requests = [
        plan_replay(stream.store, stream.metadata, "a", StartPosition.parse(start), None)[0]
        for start in (f"{FILE}:5", "earliest")
    ]
    while not stream.metadata.retention.deleted:
        stream.append(5)
        stream.finish()
    with raises("replay.not_retained", f"{FILE}:10"):
        add_replay(stream.store, stream.metadata, requests[0])
    add_replay(stream.store, stream.metadata, requests[1])
    stream.begin_replays()
    stream.finish()
    assert stream.read["a"] == [*range(5, stream.offset), *range(10, stream.offset)]


def test_a_damaged_retained_batch_refuses_a_replay_and_does_not_halt_the_stream(stream):
    for _ in range(3):
        stream.append(5)
    stream.finish()
    with closing(sqlite3.connect(StateFolder(stream.state).store, isolation_level=None)) as sql:
        sql.execute("UPDATE batches SET head = x'c1' WHERE seq = 2")
    with raises("state.damaged", "batch 2"):
        plan_replay(stream.store, stream.metadata, "a", StartPosition("earliest"), None)
    stream.store.free_batches(stream.metadata, now=10**12)
    stream.commit()
    assert (stream.metadata.retention.deleted, stream.metadata.retention.size) == (3, 0)
