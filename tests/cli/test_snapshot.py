import os
import pty
import re
from contextlib import closing

import pytest

from tests.actors.readers.folding import assert_exact, fill, reads
from tests.support import servers
from tests.support.cluster import wait_for

OUT = ("--to", "out.jsonl")


def ops(events):
    return [(event["op"], event["table"]) for event in events]


def test_a_table_is_snapshotted_again_on_a_running_cluster_or_by_the_next_run(shop, tailrace):
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    cluster = tailrace.start(shop.url, *OUT, "--snapshot", "never")
    assert tailrace.error("snapshot", "missing").code == "snapshot.unknown_table"
    tailrace("snapshot", f"{shop.name}.t")
    cluster.wait_for(lambda: reads(tailrace.events()))
    cluster.stop()
    assert tailrace.error("snapshot", "missing").code == "snapshot.unknown_table"
    assert tailrace.error("snapshot", status=2).code == "settings.invalid_arguments"
    assert tailrace.error("snapshot", "a.b.c", status=2).code == "settings.invalid_table_pattern"
    tailrace("snapshot", "t")
    tailrace("run", shop.url, *OUT, "--snapshot", "never", "--until-end")
    assert ops(tailrace.events()) == [("truncate", "t"), ("read", "t")] * 2
    assert_exact(shop, tailrace.events())


@pytest.mark.slow
def test_a_table_that_is_newly_matched_or_renamed_in_is_snapshotted_by_itself(shop, tailrace):
    shop.sql(
        "CREATE TABLE u LIKE t", "CREATE TABLE x LIKE t", *(f"INSERT INTO {each} VALUES (1, 'a')" for each in "tux")
    )
    run = ("run", shop.url, *OUT, "--until-end", "--tables")
    tailrace(*run, f"{shop.name}.t")
    shop.sql("RENAME TABLE x TO v")
    tailrace(*run, f"{shop.name}.t,{shop.name}.u,{shop.name}.v")
    assert sorted(ops(reads(tailrace.events()))) == [("read", "t"), ("read", "u"), ("read", "v")]
    assert_exact(shop, tailrace.events())


@pytest.mark.slow
def test_after_a_purged_binlog_one_command_snapshots_everything_again(tailrace):
    with servers.own("mariadb") as server, closing(server.database()) as db:
        db.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE gone (a INT)")
        db.sql("INSERT INTO t VALUES (1), (2)", "INSERT INTO gone VALUES (1)")
        run = ("run", db.url, *OUT, "--until-end")
        tailrace(*run)
        db.sql("DELETE FROM t WHERE id = 1", "DROP TABLE gone", "CREATE TABLE new SELECT 7 AS a", "FLUSH LOGS")
        newest = server.position().partition(":")[0]
        wait_for(lambda: len(db.sql(f"PURGE BINARY LOGS TO '{newest}'", "SHOW BINARY LOGS")) == 1)
        tailrace(*re.search("tailrace (snapshot .*)", tailrace.error(*run))[1].split())
        tailrace(*run)
        assert_exact(db, tailrace.events())


@pytest.mark.slow
def test_a_snapshot_alone_shows_its_progress_and_then_keeps_the_cluster_up(shop, tailrace):
    shop.sql("ALTER TABLE t STATS_AUTO_RECALC = 0")  # the server's own recount could race with ANALYZE
    fill(shop, "t", ((n, "a") for n in range(600)))
    shop.sql("ANALYZE TABLE t")
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    run = (shop.url, *OUT, "--snapshot", "only", "--snapshot-rate")
    cluster = tailrace.start(*run, 20, stderr=terminal, env={"TERM": "xterm"})
    # A snapshot shows before it has the server's estimate, and has a steady rate only after some chunks.
    cluster.wait_for(lambda: any(each["rows"] >= 20 for each in (cluster.status()["snapshot"] or {}).get("tables", ())))
    (table,) = cluster.status()["snapshot"]["tables"]
    assert (table["table"], table["estimate"], table["rate"] <= 40) == (f"{shop.name}.t", 600, True)
    assert re.search(r"\.t +\[#*-+\] +\d+ of about 600 rows", tailrace("status").stdout)
    assert re.search(rb"\[#*-+\] .*of about 600 rows, \d+ a second", os.read(screen, 1 << 16))
    cluster.stop()
    os.close(screen)
    os.close(terminal)
    cluster = tailrace.start(*run, 20)
    cluster.wait_for(lambda: re.search(r"'\w+\.t': \d+ of about 600 rows", cluster.log))
    cluster.stop()
    cluster = tailrace.start(*run, 2000)
    cluster.wait_for(lambda: "stays up" in cluster.log and len(tailrace.events()) == 600)
    refusal = tailrace.error("snapshot", "t")
    assert refusal.code == "control.refused" and "--snapshot only" in refusal
    cluster.stop()
    assert_exact(shop, tailrace.events())
