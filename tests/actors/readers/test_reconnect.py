"""A real cluster survives each way of losing its server, and loses and repeats nothing."""

import os
import signal
import subprocess
import time
from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.actors.readers.stream import reconnect
from tailrace.actors.source.connection import CONNECT_TIMEOUT
from tailrace.actors.source.errors import SourceConnectionError
from tests.actors.readers.streams import Stream, insert, insert_many
from tests.actors.source.steps import rotate, until
from tests.support import servers
from tests.support.cluster import COMMAND, error_of, wait_for
from tests.support.errors import raises
from tests.support.proxy import Proxy

TO_FILE = ("--snapshot", "never", "--to", "out.jsonl")
families = pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])


def table_on(server):
    db = server.database()
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
    return closing(db)


def delivered(tailrace, cluster, db):
    """Waits for the table's last row; then the file must have each of its rows, once and in order."""
    wanted, path = [each for (each,) in db.sql("SELECT id FROM t ORDER BY id")], tailrace.folder / "out.jsonl"
    cluster.wait_for(lambda: path.exists() and b'"key":{"id":%d}' % wanted[-1] in path.read_bytes()[-5000:])
    cluster.wait_for(lambda: path.read_bytes().endswith(b"\n"))
    events = [event for event in tailrace.events() if event["op"] == "insert"]
    assert [event["after"]["id"] for event in events] == wanted
    assert len({event["id"] for event in events}) == len(wanted)
    return events


def source_is(cluster, *, connected):
    """The source's part of the status, once it says so."""

    def found():
        source = cluster.status()["source"]
        return source and source["connected"] == connected and (connected or source["error"]) and source

    return cluster.wait_for(found)


def dumps(server):
    return server.sql("SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'")


@pytest.mark.slow
@families
def test_the_stream_continues_after_its_server_is_killed_and_after_it_is_shut_down(tailrace, flavour):
    with servers.own(flavour) as server, table_on(server) as db:
        cluster = tailrace.start(db.url, *TO_FILE)
        pids = cluster.pids()
        for number, end in enumerate((server.kill, lambda: server.sql("SHUTDOWN"))):
            insert(db, 2 * number)
            db.close()
            end()
            wait_for(lambda: not server.pid)
            source_is(cluster, connected=False)
            server.start()
            insert(db, 2 * number + 1)
            delivered(tailrace, cluster, db)
        assert cluster.pids() == pids


@pytest.mark.slow
@pytest.mark.parametrize("has_crashed", [True, False])
def test_a_file_that_breaks_off_is_left_only_if_no_commit_is_lost_with_its_end(has_crashed):
    with servers.own("mariadb") as server, table_on(server) as db:
        stream = Stream().read(BinlogReader(db.url, until_end=True))
        insert(db, 1)
        file, offset = server.position().split(":")
        insert_many(db, "t", 100, 20)
        db.close()
        if has_crashed:
            server.kill()
        else:
            rotate(server)
        os.truncate(server.datadir / file, int(offset) + 15_000)
        server.start()
        insert(db, 2)
        with nullcontext() if has_crashed else raises("binlog.truncated", "tailrace seek now"):
            stream.read(BinlogReader(db.url, until_end=True))
        assert stream.ids == ([1, 2] if has_crashed else [1])


@pytest.mark.slow
def test_a_connection_cut_inside_a_large_transaction_shows_in_the_status_until_it_is_restored(tailrace, shop):
    with Proxy(shop.server) as proxy:
        cluster = tailrace.start(proxy.url(shop.name), *TO_FILE)
        proxy.refuse_after(1_500_000)
        insert_many(shop, "t", 0, 3000)
        assert f"127.0.0.1:{proxy.port}" in source_is(cluster, connected=False)["error"]
        assert source_is(cluster, connected=False)["error"][:14] in tailrace("status").stdout
        attempts = proxy.attempts
        cluster.wait_for(lambda: proxy.attempts > attempts)
        proxy.mend()
        delivered(tailrace, cluster, shop)
        assert source_is(cluster, connected=True)["host"] == f"127.0.0.1:{proxy.port}"
        assert (cluster.log.count("is disconnected"), cluster.log.count("source is back")) == (1, 1)


@pytest.mark.slow
def test_a_half_open_connection_is_left_once_heartbeats_are_missed(tailrace, shop):
    with Proxy(shop.server) as proxy:
        cluster = tailrace.start(proxy.url(shop.name), *TO_FILE, "--source-timeout", "2s")
        proxy.mute()
        insert(shop, 1, 2)
        delivered(tailrace, cluster, shop)
        assert "for 2 s" in cluster.log


@pytest.mark.slow
def test_a_restarted_reader_waits_for_its_server_and_a_stop_does_not(tailrace, shop):
    with Proxy(shop.server) as proxy:
        cluster = tailrace.start(proxy.url(shop.name), *TO_FILE)
        proxy.refuse()
        os.kill(killed := cluster.pids("reader")[0], signal.SIGKILL)
        cluster.wait_for(lambda: killed not in cluster.pids("reader"))
        assert source_is(cluster, connected=False)["host"] is None
        insert(shop, 1)
        proxy.mend()
        delivered(tailrace, cluster, shop)

        attempts = proxy.attempts
        proxy.cut()
        proxy.mute(new_ones=True)
        cluster.wait_for(lambda: proxy.attempts > attempts)
        watcher = tailrace.folder / "watched"
        with watcher.open("w") as out:
            watching = subprocess.Popen([*COMMAND, "watch"], cwd=tailrace.folder, stdout=out)
        wait_for(watcher.read_text)
        # Only a handshake that has just begun shows whether the stop waits for it to time out.
        attempts = proxy.attempts
        proxy.cut()
        cluster.wait_for(lambda: proxy.attempts > attempts)
        started = time.monotonic()
        cluster.stop()
        assert time.monotonic() - started < CONNECT_TIMEOUT - 2
        watching.wait()
        # A reader that outstayed the stop's deadline would be killed, and never pass through STOPPING.
        assert "chain STOPPING" in watcher.read_text()

        proxy.refuse()
        assert tailrace.error("run", proxy.url(shop.name), *TO_FILE).code == "source.connection_lost"


@pytest.mark.slow
@families
def test_a_connection_that_the_server_drops_while_the_store_is_full_is_reopened(tailrace, flavour):
    def impatient(data):
        return data.replace(b"net_write_timeout = 86400", b"net_write_timeout =     1")

    server = servers.shared(flavour)
    with table_on(server) as db, Proxy(server, impatient) as proxy:
        others = set(dumps(server))
        url = f"{proxy.url(db.name)}?ssl-mode=DISABLED"
        cluster = tailrace.start(url, *TO_FILE, "--consumer", "absent", "--store-size", "1MB")
        (dump,) = set(dumps(server)) - others
        # The window takes 16 MB, and Linux may grow the buffers of each of the two connections to 36 MB.
        for first in range(0, 150_000, 1000):
            if dump in dumps(server):
                insert_many(db, "t", first, 1000)
        until(lambda: dump not in dumps(server))
        cluster.wait_for(lambda: cluster.status()["store"]["full"])
        tailrace("cursors", "drop", "absent")
        delivered(tailrace, cluster, db)
        assert "is disconnected" in cluster.log


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql57", "mysql84", "mariadb"])
def test_of_two_runs_with_one_server_id_the_first_names_the_clash_and_stops(tailrace, flavour):
    with table_on(servers.shared(flavour)) as db:
        first = tailrace.start(db.url, "--snapshot", "never", "--server-id", "77", state="first")
        second = tailrace.start(db.url, *TO_FILE, "--server-id", "77")
        message = error_of(first.wait())
        assert message.code == "source.server_id_in_use" and "77" in message and "--server-id" in message
        insert(db, 1)
        delivered(tailrace, second, db)


def test_the_servers_own_id_is_refused(tailrace, shop):
    message = tailrace.error("run", shop.url, *TO_FILE, "--server-id", shop.server.port)
    assert message.code == "source.server_id_in_use" and str(shop.server.port) in message


def test_waits_grow_to_a_limit_and_warnings_come_once_a_minute(monkeypatch, caplog):
    clock = [0.0]
    monkeypatch.setattr(reconnect, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=lambda s: clock.append(s)))
    waiting, waits = reconnect.ReconnectBackoff(), []
    while clock[0] < 130:
        before = clock[0]
        for _ in waiting.back_off(SourceConnectionError("gone.", hint="A remedy.")):
            clock[0] += max(clock.pop(), 1e-6)
        waits.append(clock[0] - before)
    assert waits[0] <= 0.11 and all(5 <= each <= 10.01 for each in waits[7:])
    assert len(caplog.messages) in (2, 3) and "remedy" not in caplog.text
