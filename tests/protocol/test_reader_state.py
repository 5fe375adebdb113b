"""The reader state's stored keys and bytes are a format that later releases must read."""

import pytest

from tailrace.protocol.state.reader_state import (
    QueuedSnapshot,
    ReaderCheckpoint,
    ReaderState,
    SavedXa,
    SnapshotRequest,
    released_spools,
    xid_of_batch,
)


@pytest.mark.parametrize(
    ("section", "field", "value", "key", "stored"),
    [
        ("binlog", "server", "id", "log/server", b"id"),
        ("binlog", "host", "db:3306", "log/host", b"db:3306"),
        ("binlog", "is_anonymous", True, "log/anonymous", b""),
        ("binlog", "file", ("f", 1, 2), "log/file", b"\x93\xa1f\x01\x02"),
        ("binlog", "gtid_dedup_until", ("f", 4), "log/horizon", b"\x92\xa1f\x04"),
        ("binlog", "id_generation", 0, "log/era", b"0"),
        ("binlog", "open_transaction", "0-1-7", "log/partial", b"0-1-7"),
        ("binlog", "xid", 0, "log/xid", b"0"),
        ("binlog", "seek", "now", "log/seek", b"now"),
        ("binlog", "skip", ("f", 4), "log/skip", b"\x92\xa1f\x04"),
        ("snapshot", "patterns", ("a",), "copy/patterns", b"\x91\xa1a"),
        ("snapshot", "last_number", 12, "copy/count", b"12"),
        ("snapshot", "served_requests", {"i": ("a",)}, "copy/served", b"\x81\xa1i\x91\xa1a"),
        ("snapshot", "full_snapshot_after", 3, "copy/full-after", b"3"),
        ("snapshot", "gap_after", 3, "copy/gap-after", b"3"),
    ],
)
def test_each_value_has_its_stored_key_and_bytes(section, field, value, key, stored):
    state = ReaderState()
    setattr(getattr(state, section), field, value)
    assert state.take_changes() == {key: stored}
    assert getattr(getattr(ReaderState({key: stored}), section), field) == value


@pytest.mark.parametrize(
    ("section", "field", "name", "value", "key", "stored"),
    [
        ("binlog", "prepared_xa", "x", SavedXa("", b"", (), b"", 1), "log/xa/x", b"\x96\xa0\xc4\0\x90\xc4\0\x01\x90"),
        ("binlog", "shadowed_tables", "`d`.`t`", True, "log/hidden/`d`.`t`", b""),
        ("binlog", "schema_files", "ab", "f:4", "log/schema-file/ab", b"f:4"),
        ("snapshot", "spools", 7, True, "copy/spool/7", b""),
        ("snapshot", "unlisted_tables", ("d", "t"), ("d", "t"), "copy/stray/d/t", b"\x92\xa1d\xa1t"),
        (
            "snapshot",
            "requests",
            "i",
            SnapshotRequest("i", ""),
            "copy/order/i",
            b"\x98\xa1i\xa0\x90\x90\xc0\xc4\0\xc3\xa0",
        ),
        (
            *("snapshot", "tables", ("d/", "%2F"), QueuedSnapshot("d", "t", truncates=True, rows=5)),
            *("copy/table/d%2F/%252F", b"\xdc\0\x11\xa1d\xa1t\xc3\xc2\0\0\x05\xc0\xc0\xc2\x90\xc0\xc2\x90\xc2\xc2\xc2"),
        ),
    ],
)
def test_each_entry_has_its_stored_key_and_bytes(section, field, name, value, key, stored):
    state = ReaderState()
    entries = getattr(getattr(state, section), field)
    entries[name] = value
    assert state.take_changes() == {key: stored}
    assert dict(entries) == {name: value}
    del entries[name]
    assert state.take_changes() == {key: None}
    del entries[name]
    assert not state.has_changes


def test_only_changed_keys_are_taken_and_the_original_is_left_alone():
    saved = ReaderState({"log/seek": b"now", "copy/count": b"1", "schema/": b"\xc3", "later/key": b"?"})
    state = ReaderState(saved)
    state.binlog.clear()
    state.snapshot.last_number += 1
    assert state.take_changes() == state.changes_since(saved) == {"log/seek": None, "copy/count": b"2"}
    assert state.take_changes() == {}
    assert saved.binlog.seek == "now"
    assert ReaderCheckpoint(None, state).notes == {"copy/count": b"2", "schema/": b"\xc3", "later/key": b"?"}


def test_an_unchanged_xid_travels_again_since_the_store_reads_it_from_each_batch():
    state = ReaderState({"log/xid": b"9", "copy/spool/3": b""})
    state.binlog.xid = 9
    del state.snapshot.spools[3]
    changes = state.take_changes()
    assert (xid_of_batch(changes), released_spools(changes)) == (9, [3])
    assert xid_of_batch({}) is xid_of_batch({"log/xid": None}) is None


def test_the_shorter_records_of_format_1_are_for_every_cursor():
    request, queued = b"\x93\xa1i\xa0\x90", b"\x9d\xa1d\xa1t\xc3\xc2\0\0\x05\xc0\xc0\xc2\x90\xc0\xc2"
    state = ReaderState({"copy/order/i": request, "copy/table/d/t": queued})
    assert state.snapshot.requests["i"] == SnapshotRequest("i", "", audience=())
    assert state.snapshot.tables["d", "t"] == QueuedSnapshot("d", "t", truncates=True, rows=5, audience=())


def test_a_prepared_transaction_that_was_stored_without_cascades_has_none():
    state = ReaderState({"log/xa/x": b"\x95\xa0\xc4\0\x90\xc4\0\x01"})
    assert state.binlog.prepared_xa["x"] == SavedXa("", b"", (), b"", 1, cascades=())
