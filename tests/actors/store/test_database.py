import random
import sqlite3
from contextlib import closing

import pytest

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store import database as module
from tailrace.actors.store.database import SqliteStore
from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.state.store_metadata import StoredBatch, StoreMetadata

BATCHES = [StoredBatch(n, Position("binlog.000001", n), Batch(b"%d" % n * 100, Summary(rows=n))) for n in (1, 2, 3)]
NOTES = {"schema": b"definition"}


def saved_ledger():
    metadata = StoreMetadata("stream", {}, BATCHES[-1].position)
    for stored in BATCHES:
        metadata.append(100, stored.position)
    return metadata


@pytest.fixture
def folder(tmp_path):
    folder = StateFolder(tmp_path)
    with closing(SqliteStore(folder)) as database:
        assert database.metadata() is None
        for stored in BATCHES:
            database.append(stored)
        database.note(NOTES | {"gone": b"x"})
        database.note({"gone": None})
        database.commit(saved_ledger())
    return folder


def contents(folder, write=True):
    with closing(SqliteStore(folder, write=write)) as database:
        metadata = database.metadata()
        batches = [database.read(seq, seq, 1) for seq in range(metadata.freed + 1, metadata.end + 1)]
        return metadata, database.notes(), [StoredBatch.of(head, payload) for (head,), (payload,) in batches]


def tamper(folder, statement):
    with closing(sqlite3.connect(folder.store, isolation_level=None)) as sql:
        sql.execute(statement)


def test_an_onlooker_sees_one_commit_while_the_store_goes_on(folder):
    with closing(SqliteStore(folder)) as database, closing(SqliteStore(folder, write=False)) as onlooker:
        assert onlooker.metadata() == saved_ledger()
        database.note({"another": b"note"})
        database.commit(saved_ledger())
        assert onlooker.notes() == NOTES
        assert contents(folder, write=False)[1] == NOTES | {"another": b"note"}


def test_batches_notes_and_the_position_become_durable_together_or_not_at_all(folder):
    with closing(SqliteStore(folder)) as database:
        database.append(BATCHES[0]._replace(seq=4))
        database.note({"schema": b"altered"})
        assert contents(folder, write=False) == (saved_ledger(), NOTES, BATCHES)
    assert contents(folder) == (saved_ledger(), NOTES, BATCHES)
    with closing(SqliteStore(folder)) as database, pytest.raises(TailraceError, match="batch 4 is missing"):
        database.read(4, 4, 1)


def test_room_is_freed_when_every_cursor_has_acknowledged(folder):
    with closing(SqliteStore(folder)) as database:
        metadata = database.metadata()
        for name, seq in (("a", 3), ("b", 2)):
            metadata.add(name)
            metadata.acknowledge(name, seq, None)
        database.commit(metadata)
    metadata, _, batches = contents(folder)
    assert (metadata.freed, metadata.size, batches) == (2, 100, BATCHES[2:])


def test_a_read_gives_at_least_one_batch_and_stops_at_its_size(folder):
    with closing(SqliteStore(folder)) as database:
        assert [len(database.read(1, 3, most)[1]) for most in (0, 100, 101, 9999)] == [1, 1, 2, 3]


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("UPDATE batches SET payload = x'00' WHERE seq = 2", "batch 2 fails its checksum"),
        ("UPDATE batches SET head = NULL WHERE seq = 2", "batch 2 fails its checksum"),
        ("UPDATE batches SET head = NULL, crc = NULL WHERE seq = 2", "batch 2 fails its checksum"),
        ("REPLACE INTO batches SELECT 2, size, crc, head, payload FROM batches WHERE seq = 1", "batch 2 fails"),
        ("DELETE FROM batches WHERE seq = 3", "batch 3 is missing"),
        ("UPDATE notes SET value = x'00'", "a note of the reader's fails"),
        ("UPDATE notes SET name = 'other'", "a note of the reader's fails"),
        ("UPDATE notes SET value = NULL, crc = NULL", "a note of the reader's fails"),
        ("UPDATE ledger SET value = x'90'", "its ledger fails"),
        ("UPDATE ledger SET value = NULL, crc = NULL", "its ledger fails"),
        ("DELETE FROM notes", "a note of the reader's is missing"),
        ("DELETE FROM ledger", "its ledger is missing"),
    ],
)
def test_damage_is_detected_and_named_with_the_remedy(folder, statement, said):
    tamper(folder, statement)
    with pytest.raises(TailraceError, match=f"(?s)is damaged: {said}.*tailrace reset --state"):
        contents(folder)


def test_the_batches_before_a_damaged_one_are_still_delivered(folder):
    tamper(folder, "UPDATE batches SET payload = x'00' WHERE seq = 3")
    with closing(SqliteStore(folder)) as database:
        assert database.read(1, 3, 9999)[1] == [b"1" * 100, b"2" * 100]


def test_a_file_that_is_cut_short_or_is_no_database_is_damaged(folder):
    whole = folder.store.read_bytes()
    for damaged in (whole[: len(whole) // 2], b"something else" * 100):
        folder.store.write_bytes(damaged)
        with pytest.raises(TailraceError, match="is damaged"):
            contents(folder)


def test_a_flipped_bit_anywhere_is_detected_or_harmless(folder):
    whole = folder.store.read_bytes()
    rng = random.Random(1)
    pages = range(0, len(whole), 65536)
    places = [page + at for page in pages for at in range(16)]
    places += rng.sample([at for at, byte in enumerate(whole) if byte], 200)
    detected = 0
    for at in places:
        folder.store.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            assert contents(folder) == (saved_ledger(), NOTES, BATCHES), at
        except TailraceError:
            detected += 1
    assert detected > 100


def test_there_is_one_writer(folder, monkeypatch):
    monkeypatch.setattr(module, "_LOCK_SECONDS", 0)
    with closing(SqliteStore(folder)), pytest.raises(TailraceError, match="in use by another process"):
        SqliteStore(folder)
    assert contents(folder)[2] == BATCHES


def test_another_streams_store_is_refused(folder):
    folder.begin("another")
    with pytest.raises(TailraceError, match="is damaged: it lacks the stream that began in this folder"):
        contents(folder)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_damaged_wal_gives_one_whole_earlier_commit_or_is_refused(folder, tmp_path_factory, is_checkpointed):
    killed = StateFolder(tmp_path_factory.mktemp("killed"))
    wal = folder.store.with_name(f"{folder.store.name}-wal")
    with closing(SqliteStore(folder)) as database:
        metadata = database.metadata()
        metadata.position = earlier = Position("binlog.000001", 4)
        database.commit(metadata)
        whole = wal.stat().st_size
        metadata.position = Position("binlog.000001", 5)
        database.note({"schema": b"altered"})
        database.commit(metadata)
        if is_checkpointed:
            database._sql.execute("PRAGMA wal_checkpoint")
        killed.store.write_bytes(folder.store.read_bytes())
        frames = bytearray(wal.read_bytes())
    frames[whole + 100] ^= 1
    killed.store.with_name(wal.name).write_bytes(frames)
    if is_checkpointed:
        with pytest.raises(TailraceError, match="is damaged: the reader's notes are not those of its position"):
            contents(killed)
    else:
        metadata, notes, batches = contents(killed)
        assert (metadata.position, notes, batches) == (earlier, NOTES, BATCHES)
