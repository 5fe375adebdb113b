"""The contract of `StateStore`, on every kind of store."""

import random

import pytest

from tailrace.actors.store import open_store
from tailrace.actors.store.shared import batches as shared_batches
from tailrace.protocol.state.store_metadata import StoredBatch, StoreMetadata
from tests.actors.store.samples import BATCHES, ENTRIES, append, batch, contents, fill, read_all, saved_metadata
from tests.support.errors import raises
from tests.support.states import KINDS, new_state, writing


@pytest.fixture(params=KINDS)
def empty(request, tmp_path):
    return new_state(request.param, tmp_path)


@pytest.fixture
def state(empty):
    return fill(empty)


def test_a_new_store_reads_as_empty(empty):
    for opened in (open_store, writing, open_store):
        with opened(empty) as store:
            assert (store.read_metadata(), store.read_entries()) == (None, {})


def test_a_read_only_store_sees_one_commit_while_the_store_goes_on(state):
    with writing(state) as store, open_store(state) as observer:
        assert observer.read_metadata().end == 3
        metadata = store.read_metadata()
        metadata.add("a")
        metadata.acknowledge("a", 3, None)
        store.update_entries({"another": b"entry"})
        store.commit(metadata)
        assert read_all(observer) == (saved_metadata(), ENTRIES, BATCHES)
        assert contents(state, write=False)[1:] == (ENTRIES | {"another": b"entry"}, [])


def test_batches_reader_state_and_the_position_become_durable_together_or_not_at_all(state, monkeypatch):
    monkeypatch.setattr(shared_batches, "_CACHED_BYTES", 0)
    with writing(state) as store:
        store.delete_batches(1, 2)
        store.append_batch(batch(4))
        store.update_entries({"schema": b"altered"})
        assert (store.size_of(1, 4), store.read_entries()) == (200, {"schema": b"altered"})
        assert contents(state, write=False) == (saved_metadata(), ENTRIES, BATCHES)
    assert contents(state) == (saved_metadata(), ENTRIES, BATCHES)
    with writing(state) as store, raises("state.damaged", "batch 4"):
        store.read_batches(4, 4, 1)


def test_room_is_freed_when_every_cursor_has_acknowledged(state):
    with writing(state) as store:
        metadata = store.read_metadata()
        for name, seq in (("a", 3), ("b", 2)):
            metadata.add(name)
            metadata.acknowledge(name, seq, None)
        store.commit(metadata)
    metadata, _, batches = contents(state)
    assert (metadata.freed, metadata.size, batches) == (2, 100, BATCHES[2:])
    with open_store(state) as store:
        assert store.size_of(1, 3) == 100


def test_a_read_gives_at_least_one_batch_and_stops_at_its_size(state):
    with writing(state) as store:
        assert [len(store.read_batches(1, 3, max_bytes)[1]) for max_bytes in (0, 100, 101, 9999)] == [1, 1, 2, 3]


def test_keys_and_values_may_have_any_content_and_any_length(state):
    every_byte = bytes(range(256)) + b"%s\\'%(a)s"
    entries = {name: every_byte + name.encode() for name in ("a", "A", "a ", "\0'%s\\", "é😀", "long" * 2000, "")}
    entries |= {"empty": b"", "large": every_byte * 5000}
    with writing(state) as store:
        metadata = store.read_metadata()
        added = [append(store, metadata, payload) for payload in (b"", every_byte, every_byte * 33000, b"last")]
        store.update_entries(entries)
        store.commit(metadata)
    assert contents(state)[1:] == (ENTRIES | entries, BATCHES + added)


def check_reads(store, rng, batches, entries):
    """Compare each kind of read, for a random range, with the dictionaries that model the store."""
    first = rng.choice([*batches] or [1])
    last = first + rng.randrange(20)
    within = {seq: each for seq, each in batches.items() if first <= seq <= last}
    assert store.read_entries() == entries
    assert store.size_of(first, last) == sum(len(each.batch.payload) for each in within.values())
    assert store.read_audiences(first, last) == {seq: each.audience for seq, each in within.items() if each.audience}
    heads = [(seq, len(each.batch.payload), StoredBatch.of(each.head(), b"")) for seq, each in within.items()]
    assert list(store.read_heads(first, last)) == heads
    if within:
        names = rng.choice([None, ["a"], ["b"]])
        unbroken = [each for number, (seq, each) in enumerate(within.items(), first) if seq == number]
        seen = [each.without_events() if each.audience and names == ["b"] else each for each in unbroken]
        assert list(map(StoredBatch.of, *store.read_batches(first, last, 1 << 20, names))) == seen


def test_random_changes_commits_and_crashes_agree_with_a_model(empty, monkeypatch):
    for name, value in {"_CACHED_HEADS": 6, "_CACHED_BYTES": 900, "_LARGE_PAYLOAD": 350, "_HEADS_PER_READ": 4}.items():
        monkeypatch.setattr(shared_batches, name, value)
    rng, saved = random.Random(1), ({}, {})
    for _ in range(5):
        batches, entries = map(dict, saved)
        with writing(empty) as store:
            metadata = store.read_metadata() or StoreMetadata("stream", {})
            for step in rng.choices(["append", "delete", "entries", "commit", "read"], [8, 2, 3, 2, 3], k=70):
                if step == "append":
                    stored = append(store, metadata, rng.randbytes(rng.randrange(400)), rng.choice([(), (), ("a",)]))
                    batches[stored.seq] = stored
                elif step == "delete":
                    first = rng.choice([1, rng.randint(1, metadata.end + 1)])
                    last = min(metadata.end, max(first, min(batches, default=0)) + rng.randrange(3))
                    store.delete_batches(first, last)
                    batches = {seq: each for seq, each in batches.items() if not first <= seq <= last}
                elif step == "entries":
                    changes = {key: rng.choice([None, rng.randbytes(5)]) for key in rng.sample("abcde", 2)}
                    store.update_entries(changes)
                    entries = {key: value for key, value in (entries | changes).items() if value is not None}
                elif step == "commit":
                    store.commit(metadata)
                    saved = dict(batches), dict(entries)
                else:
                    check_reads(store, rng, batches, entries)
        with open_store(empty) as store:
            check_reads(store, rng, *saved)
