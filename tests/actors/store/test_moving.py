"""`tailrace move-state`."""

import itertools
import json
import sqlite3
from contextlib import closing, suppress

import pytest

from tailrace.actors.sinks.registry import moved_cursor
from tailrace.actors.store import admin, open_store
from tailrace.actors.store.location import locate
from tailrace.actors.store.moving import move_stream
from tailrace.actors.store.shared.store import SharedStore
from tailrace.actors.store.sqlite import SqliteStore
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.reader_state import QueuedSnapshot, ReaderState, RecoveryTarget, SnapshotRequest
from tailrace.protocol.state.recovery import FinishedSnapshot
from tailrace.protocol.state.retention import Replay
from tailrace.protocol.state.store_metadata import StoredBatch
from tests.actors.store.samples import BATCHES, ENTRIES, append, contents, fill, saved_metadata
from tests.support.errors import raises
from tests.support.states import StateServer, new_state, writing


def move(origin, target):
    places = locate(origin), locate(target)
    return move_stream(*places, lambda cursor: moved_cursor(cursor, *places))


def can_run(state):
    try:
        return admin.read_metadata(state) is not None
    except TailraceError as error:
        assert error.code in ("state.moved", "state.move_unfinished")
        return False


def interrupted_move(origin, target, commits):
    """Return whether the move was interrupted, which happens in place of the commit after this many."""

    def limited(commit):
        def run(store, metadata):
            if next(counter) == commits:
                raise KeyboardInterrupt
            commit(store, metadata)

        return run

    counter = itertools.count()
    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        for kind in (SqliteStore, SharedStore):
            patch.setattr(kind, "commit", limited(kind.commit))
        move(origin, target)
        return False
    return True


@pytest.mark.parametrize(
    ("first", "second"), [("folder", "postgresql"), ("mysql84", "folder"), ("postgresql", "mariadb")]
)
def test_an_interrupted_move_never_lets_both_run_and_the_same_command_finishes_it(tmp_path, first, second):
    for commits in range(4):
        origin, target = fill(new_state(first, tmp_path)), new_state(second, tmp_path)
        assert interrupted_move(origin, target, commits)
        assert (can_run(origin), can_run(target)) == (commits < 2, commits == 3)
        if not can_run(origin):
            with raises("state.move_unfinished", "tailrace move-state"):
                move(origin, new_state(second, tmp_path))
        move(origin, target)
        assert contents(target) == (saved_metadata(), ENTRIES, BATCHES)
        with open_store(origin) as store:
            assert (store.read_entries(), store.size_of(1, 3)) == ({}, 0)
            with raises("state.moved"):
                store.read_metadata()


def test_a_target_that_is_lost_before_the_move_ends_gets_the_copy_again(tmp_path):
    origin, target = fill(new_state("folder", tmp_path)), new_state("postgresql", tmp_path)
    assert interrupted_move(origin, target, 2)
    admin.reset(target)
    move(origin, target)
    assert contents(target) == (saved_metadata(), ENTRIES, BATCHES)


def test_a_move_refuses_a_target_with_a_stream_and_a_place_that_is_in_use(tmp_path):
    origin, target = fill(new_state("folder", tmp_path)), fill(new_state("postgresql", tmp_path))
    with raises("state.not_empty"):
        move(origin, target)
    with raises("settings.invalid_arguments"):
        move(origin, origin)
    with raises("state.no_stream"):
        move(new_state("folder", tmp_path), target)
    with locate(origin).lock(), raises("state.locked"):
        move(origin, new_state("folder", tmp_path))
    assert contents(origin) == contents(target) == (saved_metadata(), ENTRIES, BATCHES)


def test_the_generation_never_falls(tmp_path):
    places = [fill(new_state("mysql84", tmp_path)), new_state("folder", tmp_path), new_state("postgresql", tmp_path)]
    with writing(places[0]) as store:
        (metadata := store.read_metadata()).generation = 50
        store.commit(metadata)
    for origin, target in itertools.pairwise(places):
        move(origin, target)
        assert admin.read_metadata(target).generation >= 50
    with locate(places[-1]).lock() as (generation, _):
        assert generation > 50


def test_a_cursor_with_a_path_is_renamed_in_every_record_and_the_others_are_kept(tmp_path):
    def stream_for(state, cursor):
        with writing(fill(state)) as store:
            metadata, reader = store.read_metadata(), ReaderState()
            for name in (cursor, "sqlite:////elsewhere/copy.db", "kafka://host:9092", "-", "file"):
                metadata.add(name)
            metadata.end += 5  # As a replay leaves it.
            metadata.retention.add_replay(Replay("id", cursor, (1, 0), None))
            append(store, metadata, audience=(cursor, "file"))
            reader.snapshot.requests["id"] = SnapshotRequest("id", "", audience=(cursor,))
            reader.snapshot.tables["db", "t"] = QueuedSnapshot("db", "t", audience=(cursor,), last_key=b"file:out")
            reader.binlog.recovery_targets[cursor] = RecoveryTarget(
                metadata.position, None, (SnapshotRequest("other", "", audience=(cursor,)),)
            )
            metadata.recovery.finished.append(FinishedSnapshot(1, (cursor,), ("db", "t")))
            store.update_entries(reader.take_changes())
            store.commit(metadata)
        return everything(state)

    def everything(state):
        with open_store(state) as store:
            (metadata := store.read_metadata()).generation = 0
            batches = [list(map(StoredBatch.of, *store.read_batches(*span, 999))) for span in ((1, 3), (9, 9))]
            return metadata, store.read_entries(), batches

    folder, database = new_state("folder", tmp_path), new_state("postgresql", tmp_path)
    before, absolute = stream_for(folder, "file:out"), f"file:{tmp_path}/out"
    assert move(folder, database) == {"file:out": absolute}
    assert everything(database) == stream_for(new_state("folder", tmp_path), absolute)
    move(database, folder)
    assert everything(folder) == before


def test_a_stream_goes_on_exactly_after_a_move_to_a_database_and_back(tailrace, db):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY)")
    url = StateServer("postgresql").url
    to = ("--to", "out.jsonl", "--to", "sqlite:///copy.db", "--name", "east", "--until-end")

    def run(state, row, *more):
        db.sql(f"INSERT INTO t VALUES ({row})")
        tailrace("run", db.url, *to, "--state", state, *more)

    run("state", 1)
    tailrace("snapshot", "t", "--for", "out.jsonl", "--state", "state")
    moved = tailrace("move-state", "state", url)
    assert "name=east" in moved.stderr and url not in moved.stderr
    assert tailrace.error("run", db.url, *to, "--state", "state", "--recover").code == "state.moved"
    run(url, 2, "--shared-disk")
    tailrace("move-state", url, "state", "--name", "east")
    run("state", 3)
    events = [(each["op"], (each.get("after") or {}).get("id")) for each in tailrace.events()]
    assert events.count(("truncate", None)) == 1 and events[0] == ("read", 1)
    assert [row for op, row in events if op == "insert"] == [2, 3]
    with closing(sqlite3.connect(tailrace.folder / "copy.db")) as copy:
        assert copy.execute("SELECT id FROM t").fetchall() == [(1,), (2,), (3,)]
    status = json.loads(tailrace("status", "--json", "--state", "state").stdout)
    assert sorted(each["name"] for each in status["cursors"]) == ["file:out.jsonl", "sqlite:///copy.db"]
