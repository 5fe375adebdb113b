import random

import pytest

from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol.position import Position
from tailrace.protocol.state.store_metadata import Cursor, StoredBatch, StoreMetadata
from tests.support.errors import raises

WHOLE, OPEN = Position("binlog.000001", 4, "uuid:1-5"), Position("binlog.000001", 4, None, 10)


def metadata_with(*cursors):
    metadata = StoreMetadata("stream", {"snapshot": "never"})
    for name in cursors:
        metadata.add(name)
    return metadata


@pytest.mark.parametrize("seed", range(30))
def test_no_batch_is_freed_early_and_only_an_open_transaction_passes_the_bound_and_nothing_stalls(seed):
    rng = random.Random(seed)
    coming = [(rng.choice([5, 30, 70, 150]), rng.choice([WHOLE, OPEN, OPEN])) for _ in range(79)] + [(5, WHOLE)]
    metadata = metadata_with("eager", "whole")
    received, acked, wire = {"eager": 0, "whole": 0}, {"eager": 0, "whole": 0}, []
    for _ in range(20_000):
        name = rng.choice(["eager", "whole"])
        match rng.randrange(4):
            case 0 if metadata.end < len(coming):
                size, position = coming[metadata.end]
                held = coming[metadata.freed : metadata.end]
                if metadata.has_room_for(size, 100, [each for each, seq in received.items() if seq == metadata.end]):
                    assert sum(each for each, _ in held) + size <= 100 or all(at == OPEN for _, at in held)
                    metadata.append(size, position)
            case 1:
                received[name] = min(received[name] + 1, metadata.end)
                ends = [seq for seq in range(1, received[name] + 1) if name == "eager" or coming[seq - 1][1] == WHOLE]
                wire += [(name, max(ends, default=0))] * rng.randrange(3)
            case 2 | 3 if wire:
                name, seq = wire.pop(rng.randrange(len(wire)))
                metadata.acknowledge(name, seq, b"%d" % seq)
                acked[name] = max(acked[name], seq)
                assert metadata.cursors[name] == Cursor(acked[name], b"%d" % acked[name])
                assert metadata.min_acked == min(acked.values())
                metadata.size -= sum(size for size, _ in coming[metadata.freed : metadata.min_acked])
                metadata.freed = metadata.min_acked
                metadata = StoreMetadata.unpack(metadata.pack())
        if metadata.freed == len(coming):
            break
    assert (metadata.freed, metadata.size) == (len(coming), 0)


def test_with_no_cursor_the_store_keeps_everything_and_fills():
    metadata = metadata_with()
    assert metadata.has_room_for(500, 100, [])
    metadata.append(500, OPEN)
    assert not metadata.has_room_for(1, 100, [])
    assert metadata.min_acked == 0


def test_an_open_transaction_passes_the_bound_only_for_readers_that_wait_for_more():
    metadata = metadata_with("a", "b")
    metadata.append(100, OPEN)
    assert not metadata.has_room_for(1, 100, ["a"])
    assert metadata.has_room_for(1, 100, ["a", "b"])
    metadata.append(1, WHOLE)
    assert not metadata.has_room_for(1, 100, ["a", "b"])


def test_a_sink_with_commit_every_may_hold_back_whole_transactions_until_an_open_one_ends():
    metadata = metadata_with("a")
    metadata.append(50, WHOLE)
    metadata.append(50, OPEN)
    assert not metadata.has_room_for(1, 100, ["a"])
    assert not metadata.has_room_for(1, 100, [], deferring=["a"])
    assert metadata.has_room_for(1, 100, ["a"], deferring=["a"])
    metadata.append(1, WHOLE)
    assert not metadata.has_room_for(1, 100, ["a"], deferring=["a"])


def test_a_batch_without_events_is_kept_only_to_close_a_transaction():
    metadata = metadata_with()
    assert not metadata.worth_keeping(Summary(), WHOLE)
    assert metadata.worth_keeping(Summary(rows=1), OPEN)
    metadata.append(9, OPEN)
    assert not metadata.worth_keeping(Summary(), OPEN)
    assert metadata.worth_keeping(Summary(), WHOLE)


def test_adding_a_cursor_again_keeps_its_seq_and_forgets_its_resume_token():
    metadata = metadata_with("a")
    metadata.acknowledge("a", metadata.append(1, WHOLE), b"token")
    metadata.add("a")
    assert metadata.cursors == {"a": Cursor(1, None)}


def test_only_a_server_hands_its_cursor_over_to_its_clients():
    metadata = metadata_with("server:a", "file:a")
    for name, server in (("server:a/1", "server:a"), ("server:a", "server:a"), ("file:a/1", None), ("file:a", None)):
        metadata.add(name, server)
    assert metadata.cursors.keys() == {"server:a/1", "file:a", "file:a/1"}


def test_an_unknown_cursor_or_batch_is_refused():
    with raises("cursor.not_found", "'b'"):
        metadata_with("a").drop("b")
    with raises("cursor.unknown_batch", "'a'"):
        metadata_with("a").acknowledge("a", 1, None)


def test_metadata_and_a_batch_come_back_as_they_were_saved():
    metadata = StoreMetadata("s", {"from": "now"}, OPEN, {"a": Cursor(3, b"m")}, 9, 7, 2, 500)
    assert StoreMetadata.unpack(metadata.pack()) == metadata
    stored = StoredBatch(4, WHOLE, Batch(b"payload", Summary(rows=2, tables=(("d", "t"),), time=5)), 6)
    assert StoredBatch.of(stored.head(), b"payload") == stored
