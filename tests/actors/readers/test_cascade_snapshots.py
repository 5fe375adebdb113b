"""Snapshots and repairs while a real server runs cascades that its binlog does not show."""

import re
from collections import Counter
from contextlib import closing

import pytest

from tailrace import SnapshotReader, State
from tailrace.actors.readers.snapshots import full_scan
from tailrace.protocol.batch.records import RawRowsRecord, read_records
from tailrace.protocol.state.reader_state import QueuedSnapshot, ReaderState
from tests.actors.readers.folding import fill, reads, writing
from tests.actors.readers.test_full_scan import account
from tests.support import oracle, replicas, servers

PARENTS = 20_000


def create(db, table, parent, rows, rule="ON DELETE CASCADE", key="PRIMARY KEY"):
    db.sql(f"CREATE TABLE {table} (id INT {key}, up INT, FOREIGN KEY (up) REFERENCES {parent} (id) {rule})")
    fill(db, table, rows)


def create_parents(db):
    db.sql("CREATE TABLE parent (id INT PRIMARY KEY)")
    fill(db, "parent", zip(range(PARENTS)))


def scattered(n):
    """Visit every parent, so that each cascade is as likely to reach one chunk as another."""
    return n * 7919 % PARENTS


def delete(n):
    return f"DELETE FROM parent WHERE id = {scattered(n)}"


def snapshots(log):
    return Counter(re.findall(r"The snapshot of '\w+\.(\w+)'.* is complete", log))


def stale(cluster):
    return [name.partition(".")[2] for each in cluster.status()["cursors"] for name in each.get("stale_tables", ())]


def is_settled(cluster):
    status = cluster.status()
    return not (status["snapshot"] or status["snapshot_requests"] or stale(cluster)) and "is complete" in cluster.log


def check(replica, db, *names):
    with oracle.connect(db.server) as connection:
        tables = oracle.tables(connection, db.name)
    replica.check(db, tables={name: tables[name] for name in names or tables})


@pytest.fixture
def replica(tailrace):
    return replicas.of_kind("sqlite", tailrace.folder)


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["mariadb", "mysql57"])
def test_snapshots_converge_under_constant_cascading_deletes(tailrace, replica, flavour):
    with closing(servers.shared(flavour).database()) as db:
        create_parents(db)
        create(db, "child", "parent", ((n, n % PARENTS) for n in range(30_000)))
        create(db, "nulled", "parent", ((n, n) for n in range(PARENTS)), "ON DELETE SET NULL")
        create(db, "grandchild", "child", ((n, n * 3) for n in range(10_000)))
        create(db, "keyless", "parent", ((n, n * 4) for n in range(5000)), key="")
        db.sql(
            "CREATE TABLE tree (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE)"
        )
        fill(db, "tree", ((n, n - 1 if n % 3 else None) for n in range(PARENTS)))
        arguments = db.url, *replica.to(), "--to", "out.jsonl"
        with writing(db, lambda n: delete(n) if n % 2 else f"DELETE FROM tree WHERE id = {scattered(n)}"):
            cluster = tailrace.start(*arguments)
            cluster.wait_for(lambda: len(snapshots(cluster.log)) == 6 and is_settled(cluster))
        cluster.stop()
        counts = snapshots(cluster.log + tailrace("run", *arguments, "--until-end").stderr)
        check(replica, db)
    assert [counts[name] for name in ("parent", "child", "nulled", "keyless")] == [1] * 4
    assert counts["grandchild"] <= 2 and counts["tree"] <= 2
    events = tailrace.events()
    assert {event["op"] for event in events} == {"read", "delete"}
    assert max(Counter(event["after"]["id"] for event in reads(events, "child")).values()) == 1


@pytest.mark.slow
def test_keys_that_move_during_a_snapshot_and_a_kill_leave_the_table_exact(tailrace, replica, db):
    create_parents(db)
    db.sql("CREATE TABLE child (up INT PRIMARY KEY, FOREIGN KEY (up) REFERENCES parent (id) ON UPDATE CASCADE)")
    fill(db, "child", zip(range(0, PARENTS, 2)))
    arguments = db.url, *replica.to()
    cluster = tailrace.start(*arguments, "--snapshot-rate", 2000)

    def has_begun():
        tables = (cluster.status()["snapshot"] or {}).get("tables", ())
        return any(each["table"].endswith(".child") and each["rows"] for each in tables)

    cluster.wait_for(has_begun)
    db.sql(f"UPDATE parent SET id = -1 WHERE id = {PARENTS - 2}")
    cluster.wait_for(lambda: stale(cluster) == ["child"])
    cluster.kill()
    tailrace("run", *arguments, "--until-end")
    check(replica, db)


@pytest.mark.slow
def test_deletes_share_few_repairs_and_a_run_ends_although_they_go_on(tailrace, replica, db):
    create_parents(db)
    create(db, "child", "parent", ((n, n) for n in range(PARENTS)))
    arguments = db.url, "--tables", f"{db.name}.child", *replica.to(), "--to", "out.jsonl"
    cluster = tailrace.start(*arguments)
    cluster.wait_for(lambda: is_settled(cluster))
    db.sql(*map(delete, range(200)))
    cluster.wait_for(lambda: stale(cluster) == ["child"])
    cluster.wait_for(lambda: snapshots(cluster.log)["child"] > 1 and is_settled(cluster))
    check(replica, db, "child")
    cluster.stop()
    assert snapshots(cluster.log)["child"] <= 4 and cluster.log.count("is not captured") == 1

    with writing(db, lambda n: delete(200 + n)):
        tailrace("run", *arguments, "--until-end")
    tailrace("run", *arguments, "--until-end")
    check(replica, db, "child")
    assert Counter(event["op"] for event in tailrace.events()) == {"read": PARENTS}


def test_a_full_scan_that_may_not_lock_its_table_falls_back_on_chunks(shop, monkeypatch, caplog):
    monkeypatch.setattr(full_scan, "MAX_UNLOCKED_SCANS", 0)
    shop.sql("INSERT INTO t VALUES (1, 'x'), (2, 'y')")
    state, records = ReaderState(), []
    repair = QueuedSnapshot(shop.name, "t", truncates=True, follows_cascade=True, is_full_scan=True)
    state.snapshot.tables[shop.name, "t"] = repair
    with account(shop) as (url, _):
        reader = SnapshotReader(url, has_replica=True)
        reader.resume_from((None, state))
        reader.start()
        while reader.state is not State.STOPPED:
            if batch := reader.poll():
                records += read_records(batch.records)
        reader.destroy()
    assert sum(each.row_count for each in records if isinstance(each, RawRowsRecord)) == 2
    assert "GRANT LOCK TABLES" in caplog.text
