"""A table destination that is not yet equal to the source does not look complete."""

import json
import sqlite3
import urllib.request
from contextlib import closing

import pytest


def replica(status):
    return next(each for each in status["cursors"] if each["name"].startswith("sqlite"))


@pytest.mark.slow
def test_a_backfill_shows_at_its_own_cursor_until_it_is_done_also_when_the_cluster_is_stopped(tailrace, shop, port):
    shop.sql("INSERT INTO t VALUES " + ", ".join(f"({number}, 'a')" for number in range(5000)))
    tailrace("run", shop.url, "--to", "out.jsonl", "--until-end")
    run = (shop.url, "--to", "out.jsonl", "--to", "sqlite:///copy.db")
    cluster = tailrace.start(*run, "--snapshot-rate", "10", "--metrics", f"127.0.0.1:{port}")
    cluster.wait_for(lambda: replica(cluster.status())["snapshot_tables"] == 1)
    name = replica(cluster.status())["name"]
    assert [each["name"] for each in cluster.status()["cursors"] if each["snapshot_tables"]] == [name]
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        assert f'tailrace_cursor_snapshot_tables{{cursor="{name}"}} 1.0' in response.read().decode()
    assert tailrace("top", "--once").stdout.count("snapshot: 1 table to go") == 1
    cluster.stop()
    assert [name in line for line in tailrace("cursors").stdout.splitlines() if "1 table to go" in line] == [True]

    tailrace("run", *run, "--until-end")
    assert replica(json.loads(tailrace("status", "--json").stdout))["snapshot_tables"] == 0
    with closing(sqlite3.connect(tailrace.folder / "copy.db")) as connection:
        assert tuple(connection.execute("SELECT * FROM t ORDER BY id")) == tuple(shop.sql("SELECT * FROM t"))


@pytest.mark.slow
def test_a_table_that_waits_for_its_repair_is_named_as_stale(tailrace, shop):
    shop.sql("INSERT INTO t VALUES " + ", ".join(f"({number}, 'a')" for number in range(5000)))
    run = (shop.url, "--to", "sqlite:///copy.db")
    tailrace("run", *run, "--until-end")
    shop.sql("ALTER TABLE t ADD COLUMN twice INT AS (id * 2) STORED")
    cluster = tailrace.start(*run, "--snapshot-rate", "10")
    cluster.wait_for(lambda: replica(cluster.status()).get("stale_count"))
    cursor = replica(cluster.status())
    assert (cursor["stale_count"], list(cursor["stale_tables"])) == (1, [f"{shop.name}.t"])
    shown = tailrace("status").stdout
    assert "RUNNING, 1 stale table" in shown.splitlines()[0] and f"stale in {cursor['name']}: {shop.name}.t" in shown
    cluster.stop()
    cluster = tailrace.start(*run)
    cluster.wait_for(lambda: replica(cluster.status()).get("stale_count") == 0 and not cluster.status()["snapshot"])
