import random
import sqlite3
from contextlib import closing

import pytest

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store import open_store
from tailrace.actors.store import sqlite as module
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.state.store_metadata import StoredBatch
from tests.actors.store.samples import BATCHES, ENTRIES, contents, fill, saved_metadata
from tests.support.errors import raises


@pytest.fixture
def folder(tmp_path):
    folder = StateFolder(tmp_path)
    fill(folder.name)
    return folder


def tamper(folder, statement):
    with closing(sqlite3.connect(folder.store, isolation_level=None)) as sql:
        sql.execute(statement)


def test_a_store_that_does_not_exist_reads_as_empty_and_is_not_created(tmp_path):
    for state in (tmp_path, tmp_path / "missing"):
        with open_store(str(state)) as store:
            assert (store.read_metadata(), store.read_entries()) == (None, {})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("statement", "part"),
    [
        ("UPDATE batches SET payload = x'00' WHERE seq = 2", "batch 2"),
        ("UPDATE batches SET head = NULL WHERE seq = 2", "batch 2"),
        ("UPDATE batches SET head = NULL, crc = NULL WHERE seq = 2", "batch 2"),
        ("REPLACE INTO batches SELECT 2, size, crc, head, payload FROM batches WHERE seq = 1", "batch 2"),
        ("DELETE FROM batches WHERE seq = 3", "batch 3"),
        ("UPDATE notes SET value = x'00'", "reader state"),
        ("UPDATE notes SET name = 'other'", "reader state"),
        ("UPDATE notes SET value = NULL, crc = NULL", "reader state"),
        ("UPDATE ledger SET value = x'90'", "metadata"),
        ("UPDATE ledger SET value = NULL, crc = NULL", "metadata"),
        ("DELETE FROM notes", "reader state"),
        ("DELETE FROM ledger", "metadata"),
    ],
)
def test_damage_is_detected_and_named_with_a_hint(folder, statement, part):
    tamper(folder, statement)
    with raises("state.damaged", part, "tailrace reset --state"):
        contents(folder.name)


def test_a_file_that_is_cut_short_or_is_no_database_is_damaged(folder):
    whole = folder.store.read_bytes()
    for damaged in (whole[: len(whole) // 2], b"something else" * 100):
        folder.store.write_bytes(damaged)
        with raises("state.damaged"):
            contents(folder.name)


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
            assert contents(folder.name) == (saved_metadata(), ENTRIES, BATCHES), at
        except TailraceError:
            detected += 1
    assert detected > 100


def test_there_is_one_writer(folder, monkeypatch):
    monkeypatch.setattr(module, "_LOCK_TIMEOUT", 0)
    with open_store(folder.name, write=True), raises("state.store_locked"):
        open_store(folder.name, write=True)
    assert contents(folder.name)[2] == BATCHES


def test_another_streams_store_is_refused(folder):
    folder.save_stream("another")
    with raises("state.damaged"):
        contents(folder.name)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_damaged_wal_gives_one_whole_earlier_commit_or_is_refused(folder, tmp_path_factory, is_checkpointed):
    killed = StateFolder(tmp_path_factory.mktemp("killed"))
    wal = folder.store.with_name(f"{folder.store.name}-wal")
    with open_store(folder.name, write=True) as store:
        metadata = store.read_metadata()
        metadata.position = earlier = Position("binlog.000001", 4)
        store.commit(metadata)
        whole = wal.stat().st_size
        metadata.position = Position("binlog.000001", 5)
        store.update_entries({"schema": b"altered"})
        store.commit(metadata)
        if is_checkpointed:
            store._sql.execute("PRAGMA wal_checkpoint")
        killed.store.write_bytes(folder.store.read_bytes())
        frames = bytearray(wal.read_bytes())
    frames[whole + 100] ^= 1
    killed.store.with_name(wal.name).write_bytes(frames)
    if is_checkpointed:
        with raises("state.damaged", "reader state"):
            contents(killed.name)
    else:
        metadata, entries, batches = contents(killed.name)
        assert (metadata.position, entries, batches) == (earlier, ENTRIES, BATCHES)


@pytest.mark.parametrize(
    "statement",
    ["UPDATE batches SET payload = x'00' WHERE seq = 4", "UPDATE audiences SET head = x'00'", "DELETE FROM audiences"],
)
def test_a_cursor_outside_an_audience_needs_either_the_batch_or_its_audience_intact(folder, statement):
    stored = BATCHES[0]._replace(seq=4, audience=("a",))
    with open_store(folder.name, write=True) as store:
        store.append_batch(stored)
        store.commit(saved_metadata())
    tamper(folder, statement)
    with open_store(folder.name) as store:
        assert list(map(StoredBatch.of, *store.read_batches(3, 4, 999, ["b"]))) == [BATCHES[2], stored.without_events()]


def test_a_folder_of_format_1_is_upgraded_by_the_first_writer_and_a_newer_one_is_refused_untouched(folder):
    marker = folder.path / "format"
    marker.write_text("tailrace state 1\n")
    tamper(folder, "DROP TABLE audiences")
    assert contents(folder.name, write=False)[2] == BATCHES and marker.read_text() == "tailrace state 1\n"
    assert contents(folder.name)[2] == BATCHES and marker.read_text() == "tailrace state 3\n"
    marker.write_text("tailrace state 4\n")
    files = {path: path.read_bytes() for path in folder.path.iterdir()}
    with raises("state.newer_format"):
        open_store(folder.name, write=True)
    assert {path: path.read_bytes() for path in folder.path.iterdir()} == files
