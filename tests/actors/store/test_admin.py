import sqlite3
from contextlib import closing

import pytest

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.runtime.state_lock import StateLock
from tailrace.actors.store import admin, open_store
from tailrace.protocol.position import Position
from tailrace.protocol.state.store_metadata import Cursor, StoreMetadata
from tests.support.errors import raises


def stream_in(path, source="a whole server"):
    cursors = {"behind": Cursor(0), "current": Cursor(2)}
    with StateLock(StateFolder(path)), open_store(str(path), write=True) as store:
        store.commit(StoreMetadata("id", {"source": source}, Position("binlog.000001", 4), cursors, end=2))
    return str(path)


def test_a_seek_and_a_skip_are_saved_under_the_keys_of_every_release(tmp_path):
    state = stream_in(tmp_path)
    admin.seek(state, "earliest")
    admin.skip(state, "binlog.000001:4")
    assert dict(admin.read_reader_state(state)) == {"log/seek": b"earliest", "log/skip": b"\x92\xadbinlog.000001\x04"}


@pytest.mark.parametrize(
    ("code", "operation"),
    [
        ("state.no_server", lambda state: admin.seek(state, "now")),
        ("state.no_server", admin.resnapshot),
        ("state.wrong_position", lambda state: admin.skip(state, "binlog.000001:5")),
        ("cursor.not_found", lambda state: admin.drop_cursor(state, "absent")),
    ],
)
def test_a_refused_operation_changes_nothing_and_releases_the_lock(tmp_path, code, operation):
    before = admin.read_stream(state := stream_in(tmp_path, "binlog files"))
    with raises(code):
        operation(state)
    assert admin.read_stream(state) == before
    admin.add_cursor(state, "new", None)
    assert "new" in admin.read_metadata(state).cursors


def test_a_reset_names_the_cursors_that_lose_batches(tmp_path):
    state = stream_in(tmp_path)
    assert admin.reset(state) == {"behind": 2}
    assert admin.read_stream(state) is None
    with raises("state.no_stream"):
        admin.seek(state, "now")


def test_a_damaged_store_can_be_reset(tmp_path):
    StateFolder(state := stream_in(tmp_path)).store.write_bytes(b"not a database" * 100)
    assert admin.reset(state) == {}
    assert not StateFolder(state).has_store()


def test_a_reset_keeps_a_backup_that_is_beside_the_store(tmp_path):
    (backup := tmp_path / "store.db-backup").touch()
    admin.reset(stream_in(tmp_path))
    assert backup.exists()


def test_cursors_can_be_changed_while_the_reader_state_is_damaged_and_that_hides_no_damage(tmp_path):
    admin.seek(state := stream_in(tmp_path), "now")
    with closing(sqlite3.connect(StateFolder(state).store, isolation_level=None)) as sql:
        sql.execute("UPDATE notes SET value = x'00'")
    admin.add_cursor(state, "new", None)
    admin.drop_cursor(state, "behind")
    assert admin.read_metadata(state).cursors.keys() == {"current", "new"}
    with raises("state.damaged"):
        admin.read_reader_state(state)


def test_a_change_while_the_folder_is_locked_is_told_first_how_to_stop_the_run(tmp_path):
    with StateLock(StateFolder(state := stream_in(tmp_path))), raises("state.locked") as caught:
        admin.seek(state, "now")
    assert caught.value.hint.splitlines()[0].endswith(f"tailrace stop --state {state}")
