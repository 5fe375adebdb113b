import pytest

from tailrace.actors.source import dump as module
from tailrace.actors.source.dump import BinlogDump
from tailrace.actors.source.errors import PurgedError, SourceConnectionError
from tailrace.actors.source.url import SourceUrl
from tests.actors.source.steps import INSERT, account, here, purge, url, write
from tests.support.errors import raises

HEARTBEAT = 27


def read_all(address, position):
    with BinlogDump(SourceUrl.parse(address), position, follow=False) as dump:
        parts = []
        while not dump.ended:
            parts.append(dump.read(1))
        assert dump.read(1) == b""
        return b"".join(parts)


def on_disk(server, first, last):
    return (server.datadir / first.file).read_bytes()[first.offset : last.offset]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["DISABLED", "PREFERRED"])
def test_events_come_exactly_as_they_lie_in_the_file_however_large(scratch, mode):
    first = write(scratch)
    last = write(scratch, INSERT, f"INSERT INTO shop.t VALUES (REPEAT('abc', {6 << 20}))", INSERT)
    same = read_all(f"{scratch.url}?ssl-mode={mode}", first).endswith(on_disk(scratch, first, last))
    assert same


@pytest.mark.parametrize("algorithm", ["NONE", "CRC32"])
def test_it_says_whether_the_first_rotate_has_a_checksum(scratch, algorithm):
    end = write(scratch, f"SET GLOBAL binlog_checksum = {algorithm}")
    try:
        with BinlogDump(SourceUrl.parse(scratch.url), end, follow=False) as dump:
            size = int.from_bytes(dump.read(30)[9:13], "little")
            assert dump.checksum == (algorithm == "CRC32")
            assert size == 19 + 8 + len(end.file) + 4 * dump.checksum
    finally:
        scratch.sql("SET GLOBAL binlog_checksum = CRC32")


@pytest.mark.slow
def test_following_gives_new_events_then_heartbeats_then_the_loss_of_the_connection(scratch):
    user = account(scratch)
    first = here(scratch)
    with BinlogDump(SourceUrl.parse(url(scratch, user)), first, follow=True) as dump:
        wanted, events = on_disk(scratch, first, write(scratch)), b""
        while wanted not in events:
            events += dump.read(30)
        assert dump.read(30)[4] == HEARTBEAT
        last = f"SELECT id FROM information_schema.processlist WHERE user = '{user}' AND command LIKE 'Binlog Dump%'"
        scratch.sql(f"KILL {scratch.sql(last)[0][0]}")
        with pytest.raises(SourceConnectionError):
            while True:
                dump.read(30)
        assert not dump.ended


def test_a_connection_that_stays_silent_counts_as_lost(db, monkeypatch):
    monkeypatch.setattr(module, "READ_TIMEOUT", 0.1)
    dump = BinlogDump(SourceUrl.parse(db.url), here(db.server), follow=True)
    with dump, raises("source.connection_lost", "0.1 s", kind=SourceConnectionError):
        while True:
            dump.read(0.01)


def test_a_purged_binlog_is_told_from_other_refusals(scratch):
    first = write(scratch)
    write(scratch)
    end = purge(scratch)
    with raises("source.binlog_purged", "purged", kind=PurgedError):
        read_all(scratch.url, first)
    with raises("source.binlog_unreadable", "1236") as caught:
        read_all(scratch.url, end._replace(offset=10**9))
    assert not isinstance(caught.value, (PurgedError, SourceConnectionError))


def test_the_events_before_a_server_error_are_delivered_first(scratch):
    first, good = here(scratch), write(scratch)
    write(scratch)
    with (scratch.datadir / good.file).open("r+b") as file:
        file.seek(good.offset + 9)
        file.write(b"\1\0\0\0")
    events = b""
    dump = BinlogDump(SourceUrl.parse(scratch.url), first, follow=False)
    with dump, raises("source.binlog_unreadable", "1236"):
        while not dump.ended:
            events += dump.read(1)
    assert events.endswith(on_disk(scratch, first, good))
