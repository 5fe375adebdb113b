import re
from contextlib import closing, contextmanager

import pytest

from tailrace import BinlogReader, SnapshotReader, State
from tailrace.actors.readers.snapshots import full_scan
from tailrace.protocol.binlog.rows.decode import Decoder
from tailrace.protocol.formats.tailrace import _tailrace
from tests.actors.readers.folding import assert_exact, fill, reads, writing
from tests.support import servers
from tests.support.cluster import parsed

OUT = ("--to", "out.jsonl")


@contextmanager
def account(db):
    """A URL with only the three grants."""
    user = f"keyless_{db.name}"
    users = ", ".join(f"{user}@'{host}'" for host in ("%", "localhost"))
    db.sql(f"CREATE USER {users}", f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {users}")
    try:
        yield db.url.replace("root", user), users
    finally:
        db.sql(f"DROP USER {users}")


def churn(n):
    return [
        f"INSERT INTO t VALUES ({n % 50}, 'x')",
        f"DELETE FROM t WHERE a = {n % 50} LIMIT 1",
        f"UPDATE t SET a = a + 1 WHERE a = {n % 50} LIMIT 2",
    ][n % 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flavour", "engine", "pause"),
    [("mysql84", "InnoDB", 0.02), ("mariadb", "InnoDB", 0.0005), ("mysql84", "MyISAM", 0.05)],
)
def test_a_table_without_a_key_has_an_exact_snapshot_under_writes_and_without_a_lock(tailrace, flavour, engine, pause):
    with closing(servers.shared(flavour).database()) as db, account(db) as (url, _):
        db.sql(f"CREATE TABLE t (a INT, b CHAR(1)) ENGINE={engine}")
        fill(db, "t", ((n % 50, "x") for n in range(1000)))
        # On MySQL, the snapshot needs one scan without a write, however slow the scans are.
        with writing(db, lambda n: churn(n) if n % 20 or flavour == "mariadb" else "DO SLEEP(0.4)", pause=pause):
            tailrace("run", url, *OUT, "--until-end")
        tailrace("run", url, *OUT, "--until-end")
        assert_exact(db, tailrace.events())
        assert not list((tailrace.folder / ".tailrace/spill").iterdir())


@pytest.mark.slow
def test_a_table_that_is_never_quiet_names_the_grant_that_lets_it_be_locked(db, tailrace):
    db.sql("CREATE TABLE t (a INT, b CHAR(1)) ENGINE=MyISAM", "INSERT INTO t VALUES (1, 'x')")
    # Each scan waits for this table's lock between its watermarks, and the holder writes before it unlocks.
    script = ["LOCK TABLES t WRITE", "DO SLEEP(0.06)", "INSERT INTO t VALUES (2, 'x')"]
    with account(db) as (url, _), writing(db, lambda n: script[(n - 1) % 3], pause=0):
        message = tailrace.error("run", url, *OUT, "--until-end")
        assert message.code == "snapshot.lock_denied" and f"{db.name}.t" in message
        db.sql(re.search("GRANT LOCK TABLES .*;", message)[0])
        tailrace("run", url, *OUT, "--until-end")
    tailrace("run", db.url, *OUT, "--until-end")
    assert_exact(db, tailrace.events())


@pytest.mark.parametrize("freezes", [False, True])
def test_a_scan_under_a_lock_is_exact_among_constant_writes_and_blocks_none_for_long(
    db, monkeypatch, tmp_path, freezes
):
    def freeze_once(server):
        monkeypatch.setattr(full_scan, "binlog_end", binlog_end)
        db.server.sql("SET lock_wait_timeout = 30", f"INSERT INTO {db.name}.t VALUES (0, 'f')")
        return binlog_end(server)

    binlog_end = full_scan.binlog_end
    monkeypatch.setattr(full_scan, "MAX_UNLOCKED_SCANS", 0)
    if freezes:
        monkeypatch.setattr(full_scan, "MAX_IDLE_LOCK", 1)
        monkeypatch.setattr(full_scan, "binlog_end", freeze_once)
    db.sql("CREATE TABLE t (a INT, b CHAR(1))")
    fill(db, "t", ((n % 50, "x") for n in range(1000)))
    events, state, position = [], {}, None

    def run(reader):
        nonlocal position
        reader.resume_from((position, {key: value for key, value in state.items() if value is not None}))
        reader.start()
        while reader.state is not State.STOPPED:
            if batch := reader.poll():
                payload = Decoder().decode(batch.layouts, batch.records).payload
                events.extend(parsed(_tailrace.lines(payload).decode()))
                position = batch.position
                state.update(batch.reader_state)
        reader.destroy()

    with writing(db, churn, pause=0):
        run(SnapshotReader(db.url, folder=tmp_path))
    run(BinlogReader(db.url, until_end=True))
    assert_exact(db, events)


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_partly_emitted_scan_continues_from_its_spool_file_or_else_starts_over(db, tailrace, is_lost):
    db.sql("CREATE TABLE t (a INT, b MEDIUMTEXT)")
    fill(db, "t", ((n, "x" * 200_000) for n in range(40)))
    cluster = tailrace.start(db.url, *OUT, "--consumer", "idle", "--store-size", "2MB")
    cluster.wait_for(lambda: cluster.status()["store"]["full"] and reads(tailrace.events()))
    cluster.kill()
    assert len(reads(tailrace.events())) < 40
    db.sql("DELETE FROM t WHERE a IN (0, 39)")
    if is_lost:
        (tailrace.folder / ".tailrace/spill/copy-1").unlink()
    tailrace("cursors", "drop", "idle")
    tailrace("run", db.url, *OUT, "--until-end")
    events = tailrace.events()
    assert_exact(db, events)
    assert ("truncate" in {event["op"] for event in events}) == is_lost
