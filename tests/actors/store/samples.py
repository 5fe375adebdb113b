"""A small stream for the tests of stores."""

from tailrace.actors.store import open_store
from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol.position import Position
from tailrace.protocol.state.store_metadata import StoredBatch, StoreMetadata
from tests.support.states import writing


def batch(seq, payload=None, audience=()):
    payload = b"%d" % seq * 100 if payload is None else payload
    return StoredBatch(seq, Position("binlog.000001", seq), Batch(payload, Summary(rows=seq)), seq, None, audience)


BATCHES = [batch(seq) for seq in (1, 2, 3)]
ENTRIES = {"schema": b"definition"}


def saved_metadata():
    metadata = StoreMetadata("stream", {}, BATCHES[-1].position)
    for stored in BATCHES:
        metadata.append(100, stored.position)
    return metadata


def append(store, metadata, payload=None, audience=()):
    stored = batch(metadata.end + 1, payload, audience)
    metadata.append(len(stored.batch.payload), stored.position)
    metadata.position = stored.position
    store.append_batch(stored)
    return stored


def fill(state):
    with writing(state) as store:
        assert store.read_metadata() is None
        for stored in BATCHES:
            store.append_batch(stored)
        store.update_entries(ENTRIES | {"gone": b"x"})
        store.update_entries({"gone": None})
        store.commit(saved_metadata())
    return state


def read_all(store):
    """The metadata without its generation, the reader state and the undelivered batches."""
    metadata = store.read_metadata()
    metadata.generation = 0
    batches = [store.read_batches(seq, seq, 1) for seq in range(metadata.freed + 1, metadata.end + 1)]
    return metadata, store.read_entries(), [StoredBatch.of(head, payload) for (head,), (payload,) in batches]


def contents(state, write=True):
    with writing(state) if write else open_store(state) as store:
        return read_all(store)
