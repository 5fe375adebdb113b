import os
import random
import signal
import threading
from contextlib import suppress

import pymysql
import pytest

from tailrace import BinlogReader, ChainedReader, SnapshotReader, State
from tailrace.protocol.binlog.rows.decode import Decoder
from tests.actors.readers.folding import assert_exact, fill, reads, writing
from tests.support import servers

OUT = ("--to", "out.jsonl")


def churn(rows, seed=1):
    """Updates, key moves, deletes and inserts. Each write gives `v` a higher value than any before."""
    chance = random.Random(seed)

    def statement(n):
        a, b = chance.randrange(2 * rows), chance.randrange(2 * rows)
        return chance.choice(
            [
                f"UPDATE t SET v = {n} WHERE id BETWEEN {a} AND {a + 40}",
                f"UPDATE t SET id = {b}, v = {n} WHERE id = {a - a % 2}",
                f"DELETE FROM t WHERE id = {a}",
                f"INSERT INTO t (id, v, pad) VALUES ({a}, {n}, 'new')",
            ]
        )

    return statement


def table(db, rows):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT, pad TEXT)")
    fill(db, "t", ((2 * n, 0, f"row {n}") for n in range(rows)))


@pytest.mark.parametrize("any_db", ["mysql57", "mysql84", "mariadb"], indirect=True)
def test_a_snapshot_under_writes_and_key_moves_is_exact_and_no_key_goes_back_in_time(any_db, tailrace):
    table(any_db, 3000)
    any_db.sql("CREATE TABLE quiet (a INT)", "INSERT INTO quiet VALUES (1), (1)", "CREATE TABLE e (a INT KEY)")
    with writing(any_db, churn(3000)):
        tailrace("run", any_db.url, *OUT, "--until-end", "--snapshot-rate", 3000)
    tailrace("run", any_db.url, *OUT, "--until-end")
    events = tailrace.events()
    assert_exact(any_db, events, "v")
    first, last = (events.index(reads(events, "t")[at]) for at in (0, -1))
    assert any(event["op"] == "update" for event in events[first:last])
    assert {event["op"] for event in events} == {"read", "insert", "update", "delete"}


def copying(cluster, rows=1):
    """Waits until that many rows are in the file."""
    cluster.wait_for(lambda: len(reads(cluster._tailrace.events())) >= rows)


def finish(tailrace, db, *arguments):
    done = tailrace("run", db.url, *OUT, "--until-end", *arguments)
    return done.stderr, tailrace.events()


@pytest.mark.slow
def test_a_killed_copy_continues_and_repeats_nothing_with_only_three_grants(db, tailrace):
    table(db, 3000)
    user = f"copier_{db.name}"
    db.sql(f"CREATE USER {user}", f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}")
    run = (db.url.replace("root", user), *OUT, "--snapshot-rate", 1000)
    try:
        with writing(db, churn(3000), pause=0.02):
            cluster = tailrace.start(*run, "--snapshot-delay", "0.3s")
            copying(cluster)
            assert "will wait for 300 ms" in cluster.log
            cluster.kill()
            cluster = tailrace.start(*run, "--snapshot-delay", "1h")
            copying(cluster, 700)
            os.kill(cluster.pids("reader")[0], signal.SIGKILL)
            copying(cluster, 1500)
            cluster.kill()
        tailrace("run", run[0], *OUT, "--until-end")
    finally:
        db.sql(f"DROP USER {user}")
    events = tailrace.events()
    assert_exact(db, events, "v")
    keys = [event["key"]["id"] for event in reads(events)]
    assert keys == sorted(set(keys))
    assert "will wait" not in cluster.log


@pytest.mark.slow
@pytest.mark.parametrize("image", ["MINIMAL", "NOBLOB"])
def test_rows_that_the_binlog_has_only_in_part_are_read_again(db, tailrace, image):
    table(db, 2000)
    chance = random.Random(2)

    def statement(n):
        a = 2 * chance.randrange(2000)
        return f"UPDATE t SET v = {n}, id = -id - 1 WHERE id = {a}" if n % 2 else f"UPDATE t SET v = {n} WHERE id = {a}"

    with writing(db, statement, f"SET binlog_row_image = {image}"):
        cluster = tailrace.start(db.url, *OUT, "--snapshot-rate", 2000)
        copying(cluster, 1500)
    cluster.wait_for(lambda: "is complete" in cluster.log)
    cluster.stop()
    assert_exact(db, finish(tailrace, db)[1], "v")


def test_ddl_during_a_snapshot_leaves_it_exact(db, tailrace):
    db.sql("CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY, v INT)", "CREATE TABLE w (id INT KEY)")
    fill(db, "t", ((f"{'aB'[n % 2]}{n}", n) for n in range(1500)))
    fill(db, "w", ((n,) for n in range(1500)))
    cluster = tailrace.start(db.url, *OUT, "--snapshot-rate", 100)
    cluster.wait_for(lambda: reads(tailrace.events(), "t"))
    db.sql("ALTER TABLE t ADD INDEX (v)", "DROP TABLE w")
    copying(cluster, len(reads(tailrace.events())) + 1)
    assert "truncate" not in {event["op"] for event in tailrace.events()}
    db.sql("ALTER TABLE t MODIFY k VARCHAR(9) COLLATE utf8mb4_general_ci")
    cluster.wait_for(lambda: any(event["op"] == "truncate" for event in tailrace.events()))
    db.sql("RENAME TABLE t TO u")
    cluster.stop()
    assert_exact(db, finish(tailrace, db)[1])


@pytest.mark.parametrize(("flavour", "full"), [("mysql80", False), ("mysql80", True), ("mariadb", False)])
def test_a_commit_that_is_logged_but_not_visible_is_not_undone_by_a_chunk(tailrace, flavour, full):
    with servers.own(flavour, full=full) as server:
        db = server.database()
        table(db, 10)
        if flavour != "mariadb":
            server.sql("INSTALL PLUGIN rpl_semi_sync_master SONAME 'semisync_master.so'")
        cluster = tailrace.start(db.url, *OUT, "--snapshot", "never")
        settings = ("timeout = 600000", "wait_point = AFTER_SYNC", "enabled = ON")
        server.sql(*(f"SET GLOBAL rpl_semi_sync_master_{setting}" for setting in settings))
        writer = threading.Thread(target=server.sql, args=[f"UPDATE {db.name}.t SET v = 1 WHERE id = 4"])
        writer.start()
        try:
            cluster.wait_for(tailrace.events)
            tailrace("snapshot", "t")
            # A status report after the request shows that the snapshot has had time to run.
            cluster.wait_for(lambda: cluster.status()["snapshot"] or reads(tailrace.events()))
            assert db.sql("SELECT v FROM t WHERE id = 4") == [(0,)]
            assert not reads(tailrace.events())
        finally:
            server.sql("SET GLOBAL rpl_semi_sync_master_enabled = OFF")
            writer.join()
        copying(cluster, 10)
        assert_exact(db, tailrace.events(), "v")
        cluster.kill()
        db.close()


@pytest.mark.slow
def test_a_snapshot_outlasts_the_loss_of_every_connection(db, tailrace):
    table(db, 2000)
    user = f"cut_{db.name}"
    db.sql(f"CREATE USER {user}", f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}")
    with writing(db, churn(2000), pause=0.01):
        cluster = tailrace.start(db.url.replace("root", user), *OUT, "--snapshot-rate", 500)
        for rows, commands in ((1, "Sleep|Query"), (600, ".")):
            copying(cluster, rows)
            listed = "SELECT ID FROM information_schema.PROCESSLIST WHERE USER = %s AND COMMAND REGEXP %s"
            for (number,) in db.sql((listed, [user, commands])):
                with suppress(pymysql.Error):
                    db.sql(f"KILL {number}")
        cluster.wait_for(lambda: "is complete" in cluster.log and "disconnected" in cluster.log)
    cluster.stop()
    db.sql(f"DROP USER {user}")
    assert_exact(db, finish(tailrace, db)[1], "v")


def test_the_readers_work_in_a_chain_without_a_cluster(shop):
    shop.sql("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    chain = ChainedReader([SnapshotReader(shop.url), BinlogReader(shop.url, until_end=True)])
    chain.initialize()
    chain.start()
    rows = 0
    while chain.state is not State.STOPPED:
        if batch := chain.poll():
            rows += Decoder().decode(batch.layouts, batch.records).summary.rows
    chain.destroy()
    assert rows == 2


@pytest.mark.slow
def test_a_table_that_the_account_cannot_see_fails_at_its_first_change_and_is_snapshotted_once_granted(tailrace):
    db = servers.shared(full=True).database()
    db.sql("CREATE TABLE shown (id INT KEY)", "CREATE TABLE t (id INT KEY, v INT)", "INSERT INTO t VALUES (1,1), (2,1)")
    db.sql(f"CREATE USER {db.name}", f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {db.name}")
    db.sql(f"GRANT SELECT ON shown TO {db.name}")
    run = ("run", f"mysql://{db.name}@127.0.0.1:{db.server.port}/{db.name}", *OUT, "--until-end")
    tailrace(*run)
    db.sql("UPDATE t SET v = 2 WHERE id = 1")
    error = tailrace.error(*run)
    assert error.code == "schema.unknown_table" and f"{db.name}.t" in error and "SELECT" in error
    db.sql(f"GRANT SELECT ON t TO {db.name}")
    tailrace(*run)
    assert_exact(db, tailrace.events())


@pytest.mark.slow
@pytest.mark.parametrize(("flavour", "key"), [("mysql84", "KEY"), ("mysql57", "KEY"), ("mariadb", "")])
def test_a_table_of_which_only_some_columns_are_granted_is_not_snapshotted_in_part(tailrace, flavour, key):
    db = servers.shared(flavour).database()
    db.sql(f"CREATE TABLE t (id INT {key}, v INT)", "INSERT INTO t VALUES (1, 1)")
    user = f"{db.name}@'127.0.0.1'"
    db.sql(f"CREATE USER {user}", f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}")
    db.sql(f"GRANT SELECT (id) ON t TO {user}")
    run = ("run", f"mysql://{db.name}@127.0.0.1:{db.server.port}/{db.name}", *OUT, "--until-end")
    assert "GRANT SELECT" in tailrace.error(*run)
    db.sql(f"GRANT SELECT ON t TO {user}")
    tailrace(*run)
    assert [event["after"] for event in tailrace.events() if event["op"] == "read"] == [{"id": 1, "v": 1}]
