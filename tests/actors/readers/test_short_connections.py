"""A connection that is cut after every few megabytes still carries transactions and searches that are larger."""

import os
from contextlib import closing

import pytest

from tests.actors.readers.streams import insert, insert_many
from tests.actors.readers.test_reconnect import TO_FILE, delivered, source_is, table_on
from tests.support import servers
from tests.support.cluster import error_of, wait_for
from tests.support.proxy import Proxy

MOST_PER_LINK = 3_000_000
ATTEMPTS_PAST_THE_GRACE = 7
"""The waits before the seventh add up to at least 3.15 s."""


@pytest.mark.parametrize("flavour", [*servers.FLAVOURS, servers.NEWER_MARIADB])
def test_a_transaction_that_is_larger_than_any_connection_lasts_is_delivered_once(tailrace, flavour):
    with table_on(servers.shared(flavour)) as db, Proxy(db.server) as proxy:
        proxy.most_per_link = MOST_PER_LINK
        cluster = tailrace.start(proxy.url(db.name), *TO_FILE)
        db.sql("BEGIN")
        insert_many(db, "t", 0, 4000)
        db.sql("SAVEPOINT halfway")
        insert_many(db, "t", 4000, 4000)
        db.sql("COMMIT")
        insert(db, 8000)
        events = delivered(tailrace, cluster, db)
        assert [event["id"] for event in events[:-1]] == [f"{events[0]['tx']}:{number}" for number in range(8000)]
        assert cluster.log.count("is disconnected") >= 2
        source_is(cluster, connected=True)


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mysql84", "mariadb", servers.NEWER_MARIADB])
def test_a_start_in_the_past_is_found_and_an_earlier_xa_prepare_is_read_over_such_connections(tailrace, flavour):
    with servers.own(flavour) as server, table_on(server) as db, Proxy(server) as proxy:
        proxy.most_per_link = MOST_PER_LINK
        db.sql("XA START 'x'")
        insert_many(db, "t", 0, 8000)
        db.sql("XA END 'x'", "XA PREPARE 'x'")
        start = server.position()
        db.sql("XA COMMIT 'x'")
        insert_many(db, "t", 8000, 8000)
        tailrace("run", proxy.url(db.name), "--from", start, "--to", "out.jsonl", "--until-end")
        assert [event["after"]["id"] for event in tailrace.events()] == list(range(16_000))


@pytest.mark.slow
def test_a_table_that_is_larger_than_any_connection_lasts_is_snapshotted(tailrace, shop):
    insert_many(shop, "t", 0, 20_000)
    with Proxy(shop.server) as proxy:
        proxy.most_per_link = MOST_PER_LINK
        tailrace("run", proxy.url(shop.name), "--to", "out.jsonl", "--until-end")
    assert [event["after"]["id"] for event in tailrace.events() if event["op"] == "read"] == list(range(20_000))


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["OFF", "ON"])
def test_a_single_event_that_is_larger_is_named_in_the_log_and_comes_once_the_link_is_restored(tailrace, compression):
    with closing(servers.shared("mysql84").database()) as db, Proxy(db.server) as proxy:
        db.sql("CREATE TABLE t (id INT PRIMARY KEY, v LONGBLOB)", f"SET binlog_transaction_compression = {compression}")
        proxy.most_per_link = MOST_PER_LINK
        cluster = tailrace.start(proxy.url(db.name), *TO_FILE)
        file, offset = db.server.position().split(":")
        db.sql(("INSERT INTO t VALUES (1, UNHEX(%s))", [os.urandom(4_000_000).hex()]))
        events = db.sql(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}")
        start = next(start for _, start, _, _, end, _ in events if end - start > MOST_PER_LINK)
        cluster.wait_for(lambda: f"{file}:{start} " in cluster.log)
        cluster.wait_for(lambda: "proxy" in source_is(cluster, connected=False)["error"])
        proxy.most_per_link = None
        insert(db, 2)
        delivered(tailrace, cluster, db)


@pytest.mark.slow
def test_a_transaction_that_a_crash_took_from_the_binlog_is_not_continued(tailrace):
    with servers.own("mariadb") as server, table_on(server) as db, Proxy(server) as proxy:
        cluster = tailrace.start(proxy.url(db.name), *TO_FILE)
        file, offset = server.position().split(":")
        proxy.refuse_after(1_500_000)
        insert_many(db, "t", 0, 3000)
        source_is(cluster, connected=False)
        db.close()
        server.kill()
        os.truncate(server.datadir / file, int(offset))
        server.start()
        insert(db, 7000)
        proxy.mend()
        cluster.wait_for(tailrace.events)
        assert [event["after"]["id"] for event in tailrace.events()] == [7000]


def disconnect_inside_a_transaction(cluster, db, proxy):
    """The proxy then refuses every connection until `mend()`."""
    proxy.refuse_after(1_500_000)
    insert_many(db, "t", 0, 3000)
    source_is(cluster, connected=False)
    db.close()


def restart(server, *options):
    server.sql("SHUTDOWN")
    wait_for(lambda: not server.pid)
    server.options += options
    server.start()


@pytest.mark.slow
def test_a_server_that_was_restarted_meanwhile_is_checked_before_a_transaction_continues(tailrace):
    with servers.own("mariadb") as server, table_on(server) as db, Proxy(server) as proxy:
        cluster = tailrace.start(proxy.url(db.name), *TO_FILE)
        disconnect_inside_a_transaction(cluster, db, proxy)
        restart(server, f"--binlog-ignore-db={db.name}")
        proxy.mend()
        error = error_of(cluster.wait())
        assert error.code == "source.database_not_logged" and "binlog_ignore_db" in error


@pytest.mark.slow
@pytest.mark.other_version
def test_after_an_upgrade_inside_a_transaction_ddl_is_read_as_the_new_version_reads_it(tailrace):
    with servers.own("mariadb") as server, table_on(server) as db, Proxy(server) as proxy:
        cluster = tailrace.start(proxy.url(db.name), *TO_FILE)
        disconnect_inside_a_transaction(cluster, db, proxy)
        server.program = servers.program(servers.NEWER_MARIADB)
        restart(server)
        db.sql("ALTER TABLE t ADD n INT /*M!110000 UNSIGNED */", "INSERT INTO t (id, n) VALUES (7000, 4000000000)")
        proxy.mend()
        assert [(delivered(tailrace, cluster, db)[-1]["after"]["n"],)] == db.sql("SELECT n FROM t WHERE id = 7000")


@pytest.mark.slow
def test_a_transaction_that_is_larger_than_any_connection_lasts_comes_after_a_long_outage_of_two_hosts(tailrace):
    with table_on(servers.shared()) as db, Proxy(db.server) as first, Proxy(db.server) as second:
        first.most_per_link = MOST_PER_LINK
        second.refuse()
        cluster = tailrace.start(f"mysql://root@127.0.0.1:{first.port},127.0.0.1:{second.port}/{db.name}", *TO_FILE)
        first.refuse()
        insert_many(db, "t", 0, 4000)
        cluster.wait_for(lambda: second.attempts >= ATTEMPTS_PAST_THE_GRACE - 1)
        first.mend()
        delivered(tailrace, cluster, db)
