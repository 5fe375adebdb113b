"""A snapshot goes only to the cursors that need it."""

import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from tests.support import replicas

FIRST, SECOND = "sqlite:///copy.db", "sqlite:///second.db"
MERGE = """
[[handler]]
use = "merge"
tables = "{db}.orders_*"
to = "{db}.orders"
"""


@pytest.fixture
def filled(shop):
    shop.sql("CREATE TABLE bag (v INT)", "INSERT INTO bag VALUES (1), (1)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    return shop


def ops(tailrace, name="out.jsonl"):
    return Counter(event["op"] for event in tailrace.events(name))


def test_a_new_table_destination_backfills_by_itself_and_the_file_gets_nothing(tailrace, filled):
    run = ("run", filled.url, "--until-end", "--to", "out.jsonl")
    tailrace(*run)
    filled.sql("INSERT INTO t VALUES (3, 'c')", "INSERT INTO bag VALUES (1)")
    every = replicas.every(tailrace.folder)
    tailrace(*run, *replicas.arguments(every))
    for destination in every:
        destination.check(filled)
    assert ops(tailrace) == {"read": 4, "insert": 2}


@pytest.mark.slow
def test_a_snapshot_for_one_cursor_reaches_no_other(tailrace, filled):
    first, second = replicas.Sqlite(tailrace.folder), replicas.Sqlite(tailrace.folder)
    second.path = tailrace.folder / "second.db"
    run = ("run", filled.url, "--until-end", "--to", FIRST, "--to", SECOND, "--to", "a.jsonl", "--to", "b.jsonl")
    tailrace(*run)
    for destination in (first, second):
        destination.sql("UPDATE t SET id = id + 10")
    tailrace("snapshot", "t", "--for", FIRST)
    tailrace("snapshot", "bag", "--for", "b.jsonl")
    tailrace(*run)
    first.check(filled)
    assert second.sql("SELECT id FROM t ORDER BY id") == [(11,), (12,)]
    assert (ops(tailrace, "a.jsonl"), ops(tailrace, "b.jsonl")) == ({"read": 4}, {"read": 6, "truncate": 1})


@pytest.mark.slow
def test_a_repair_waits_for_the_first_snapshot_and_does_not_start_it_over(tailrace, db):
    rows = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 900) SELECT n, n + 0.255 FROM s"
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v DECIMAL(9,3))", f"INSERT INTO t {rows}")
    destination = replicas.Postgres()
    run = (db.url, "--to", "out.jsonl", *destination.to())
    cluster = tailrace.start(*run, "--snapshot-rate", 100)
    cluster.wait_for(lambda: ops(tailrace)["read"])
    db.sql("ALTER TABLE t MODIFY v DECIMAL(9,1)")
    cluster.wait_for(lambda: any(cursor.get("stale_tables") for cursor in cluster.status()["cursors"]))
    cluster.kill()
    tailrace("run", *run, "--until-end")
    destination.check(db)
    assert ops(tailrace) == {"read": 900, "ddl": 1}


@pytest.mark.slow
def test_a_seek_sends_the_tables_again_only_to_table_destinations(tailrace, filled):
    destination, start = replicas.Sqlite(tailrace.folder), filled.server.position()
    filled.sql("INSERT INTO bag VALUES (2)")
    run = ("run", filled.url, "--until-end", "--to", "out.jsonl", *destination.to())
    tailrace(*run)
    tailrace("seek", start)
    tailrace(*run)
    destination.check(filled)
    assert ops(tailrace) == {"read": 5, "insert": 1}


@pytest.mark.slow
def test_a_merged_table_is_backfilled_gets_a_new_column_and_is_filled_again_after_a_drop(tailrace, db):
    for shard in ("orders_1", "orders_2"):
        db.sql(f"CREATE TABLE {shard} (id INT PRIMARY KEY, n INT DEFAULT (id + 5))", f"INSERT INTO {shard} SET id = 1")
    tailrace.write("tailrace.toml", MERGE.format(db=db.name))
    destination, run = replicas.Sqlite(tailrace.folder), ("run", db.url, "--until-end", "--to", "out.jsonl")
    tailrace(*run)
    tailrace(*run, *destination.to())
    db.sql(*(f"ALTER TABLE orders_{n} ADD flag INT NOT NULL DEFAULT {n}" for n in (1, 2)))
    tailrace(*run, *destination.to())
    assert destination.sql("SELECT flag FROM orders ORDER BY _shard") == [(1,), (2,)]
    destination.sql("DROP TABLE orders")
    db.sql("INSERT INTO orders_2 (id) VALUES (2)")
    tailrace(*run, *destination.to())
    wanted = db.sql("SELECT * FROM orders_1 UNION ALL SELECT * FROM orders_2")
    assert destination.sql("SELECT id, n, flag FROM orders ORDER BY _shard, id") == wanted
    assert ops(tailrace)["read"] == 2


@pytest.mark.slow
def test_a_default_that_handlers_change_is_not_filled_in_place(tailrace, filled):
    mask = f'[[handler]]\nuse = "mask"\ntables = "{filled.name}.t"\ncolumns = ["pin?"]\n'
    tailrace.write("tailrace.toml", mask)
    tailrace.write(
        "double.py",
        "import tailrace\n"
        "class Double(tailrace.Handler):\n"
        "    def before(self, events):\n"
        "        for row in events.rows('*.t'):\n"
        "            if row.after and 'n' in row.after: row.after['n'] *= 2\n"
        "        return events\n",
    )
    destination = replicas.Sqlite(tailrace.folder)
    run = ("run", filled.url, "--until-end", *destination.to())
    tailrace(*run)
    filled.sql("ALTER TABLE t ADD pin CHAR(4) DEFAULT '1234'")
    tailrace(*run)
    filled.sql("SET binlog_row_image = MINIMAL", "INSERT INTO t (id) VALUES (3)")
    tailrace(*run)
    assert destination.sql("SELECT pin FROM t") == [("***",)] * 3
    filled.sql("ALTER TABLE t ADD n INT DEFAULT 4")
    tailrace.write("tailrace.toml", mask + '[[handler]]\nuse = "double:Double"\n')
    tailrace(*run)
    assert destination.sql("SELECT n FROM t") == [(8,)] * 3


@pytest.mark.slow
def test_the_snapshots_for_a_destination_that_is_down_do_not_hold_up_another_ones_repair(tailrace, db):
    for number in range(16):
        db.sql(f"CREATE TABLE t{number} (id INT PRIMARY KEY)", f"INSERT INTO t{number} VALUES (1)")
    healthy, locked = replicas.Sqlite(tailrace.folder), tailrace.folder / "second.db"
    run = (db.url, "--to", FIRST, "--to", SECOND)
    tailrace("run", *run, "--until-end")
    healthy.sql("DELETE FROM t7")
    cluster = tailrace.start(*run)
    with closing(sqlite3.connect(locked, timeout=60, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        tailrace("snapshot", *(f"t{number}" for number in range(16) if number != 7), "--for", SECOND)
        tailrace("snapshot", "t7", "--for", FIRST)
        cluster.wait_for(lambda: healthy.sql("SELECT id FROM t7"))
        cluster.wait_for(lambda: (cluster.status()["snapshot"] or {}).get("pending", {}).get(SECOND))
    cluster.wait_for(lambda: not cluster.status()["snapshot"])


@pytest.mark.slow
def test_the_shadow_tables_of_an_excluded_table_reach_nobody(tailrace, filled):
    filled.sql("CREATE TABLE _t_new AS SELECT * FROM t", "CREATE TABLE _bag_old AS SELECT * FROM bag")
    destination = replicas.Sqlite(tailrace.folder)
    run = ("run", filled.url, "--until-end", "--to", "out.jsonl", *destination.to())
    run += ("--tables", f"{filled.name}.*,!{filled.name}.t")
    assert "_bag_old" in tailrace(*run).stderr.partition(FIRST)[2]
    filled.sql("CREATE TABLE _t_gho LIKE t", "INSERT INTO _t_gho SELECT * FROM t")
    tailrace(*run)
    assert {event["table"] for event in tailrace.events()} == {"bag", "_bag_old"}
    assert destination.tables(filled.name) - replicas.OWN_TABLES == {"bag"}


@pytest.mark.slow
def test_a_destination_that_is_down_does_not_hold_up_the_repair_that_it_shares(tailrace, db):
    rows = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 900) SELECT n, 1.255 FROM s"
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v DECIMAL(9,3))", f"INSERT INTO t {rows}")
    healthy, run = replicas.Sqlite(tailrace.folder), (db.url, "--to", FIRST, "--to", SECOND)
    tailrace("run", *run, "--until-end")
    cluster = tailrace.start(*run, "--snapshot-rate", 1000)
    with closing(sqlite3.connect(tailrace.folder / "second.db", timeout=60, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        db.sql("ALTER TABLE t MODIFY v DECIMAL(9,1)")
        cluster.wait_for(lambda: healthy.sql("SELECT DISTINCT v FROM t") == [("1.3",)])
