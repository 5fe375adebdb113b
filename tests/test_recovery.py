"""`--recover` after a lost or a stale state folder. The source's tables and a journal of its changes are the judge."""

import json
import re
import shutil
from collections import Counter
from contextlib import closing

import pytest

from tailrace import connect
from tailrace.actors.readers.stream.resume_point import ResumePoint
from tailrace.actors.recovery.rebuild import aligned
from tailrace.protocol.canal.packets import PacketType
from tailrace.protocol.canal.protobuf import Fields, number
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.state.reader_state import ReaderState
from tests.actors.sinks.canal.test_server import Raw, who
from tests.support import recoveries, replicas, servers
from tests.support.redis import Redis
from tests.support.webhook import Receiver

BLOCKING_HANDLER = """
import os, time, tailrace

class Block(tailrace.Handler):
    def before(self, events):
        while os.path.exists("block") and any(row.after["id"] == 2500 for row in events.rows()):
            time.sleep(0.05)
        return events
"""


def lose(tailrace, backup=None):
    shutil.rmtree(tailrace.folder / ".tailrace")
    if backup:
        shutil.copytree(tailrace.folder / backup, tailrace.folder / ".tailrace")


def back_up(tailrace):
    shutil.copytree(tailrace.folder / ".tailrace", tailrace.folder / "backup")


def changes(events):
    return [(each["op"], each["table"], each.get("after") or each.get("before")) for each in events]


def backfilled(events):
    return [each["table"] for each in events if each["op"] == "truncate"]


@pytest.mark.slow
def test_random_kills_with_lost_and_stale_folders_leave_every_destination_exact(tailrace):
    with closing(servers.shared(full=True).database()) as db:
        count, losses = recoveries.run(tailrace, db, rounds=3, seed=1)
    assert count and losses == {"lost": 2, "stale": 1}


@pytest.mark.parametrize("backup", [None, "backup"], ids=["lost", "stale"])
def test_each_destination_resumes_at_its_own_checkpoint(tailrace, db, backup):
    db.sql("CREATE TABLE log (n INT)", "INSERT INTO log VALUES (0), (0)")
    copy = replicas.Postgres()
    with Redis() as redis, Receiver() as webhook:
        to = [copy.url, "out.jsonl", redis.url + "?stream=all", webhook.url]

        def run(urls, *flags):
            return tailrace("run", db.url, "--until-end", *(f"--to={url}" for url in urls), *flags)

        run(to)
        back_up(tailrace)
        for n in (1, 2):
            db.sql(f"INSERT INTO log VALUES ({n}), ({n})")
            run(to[n - 1 : n + 1])
        db.sql("DELETE FROM log WHERE n = 1 LIMIT 1")
        lose(tailrace, backup)
        error = tailrace.error("run", db.url, "--until-end", *copy.to(), "--to=out.jsonl")
        assert "--recover" in error.hint.splitlines()[0]
        run(to, "--recover")
        wanted = [(op, "log", {"n": n}) for op, n in [("read", 0), ("insert", 1), ("insert", 2)] for _ in range(2)]
        for events in tailrace.events(), [json.loads(each["value"]) for each in redis.entries("all")], webhook.events():
            assert changes(events) == [*wanted, ("delete", "log", {"n": 1})]
        copy.check(db)
        assert "changes nothing" in run(to, "--recover").stderr


def test_a_checkpoint_inside_a_transaction_resumes_at_its_row(tailrace, shop):
    tailrace.write("handlers.py", BLOCKING_HANDLER)
    tailrace.write("block", "")
    copy = replicas.Sqlite(tailrace.folder)
    arguments = shop.url, "--to", "file:out.jsonl?rotate=1MB", *copy.to(), "--handler", "handlers:Block"
    cluster = tailrace.start(*arguments)
    shop.sql("INSERT INTO t VALUES " + ",".join(f"({n}, REPEAT('x', 2000))" for n in range(3000)))
    cluster.wait_for(lambda: (tailrace.folder / "out.000002.jsonl").exists())
    cluster.kill()
    lose(tailrace)
    (tailrace.folder / "block").unlink()
    assert " rows)" in tailrace("run", *arguments, "--recover", "--until-end").stderr
    assert [each["after"]["id"] for each in recoveries.file_events(tailrace.folder)] == list(range(3000))
    copy.check(shop)


def test_only_a_table_whose_snapshot_was_not_complete_is_backfilled(tailrace, shop):
    shop.sql("CREATE TABLE large (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1, 'a')")
    shop.sql("INSERT INTO large VALUES " + ",".join(f"({n})" for n in range(5000)))
    copy = replicas.Sqlite(tailrace.folder)
    arguments = shop.url, "--to", "out.jsonl", *copy.to()
    tailrace("run", *arguments, "--tables", f"{shop.name}.t", "--until-end")
    cluster = tailrace.start(*arguments, "--snapshot-rate", 200)
    cluster.wait_for(lambda: {each["table"] for each in tailrace.events()} == {"t", "large"})
    cluster.stop()
    lose(tailrace)
    shop.sql("DELETE FROM large WHERE id IN (0, 4999)", "UPDATE t SET v = 'b'")
    tailrace("run", *arguments, "--recover", "--until-end")
    events = tailrace.events()
    assert backfilled(events) == ["large"]
    assert [each["op"] for each in events if each["table"] == "t"] == ["read", "update"]
    assert len({each["id"] for each in events}) == len(events)
    copy.check(shop)


@pytest.mark.parametrize("backup", [None, "backup"], ids=["lost", "stale"])
def test_a_table_is_backfilled_only_if_nothing_has_its_old_definition(tailrace, any_db, backup):
    """These servers log no column names, and a stale folder still has the definitions."""
    db = any_db
    db.sql(*(f"CREATE TABLE {name} (id INT PRIMARY KEY, v TEXT)" for name in ("altered", "dropped", "same")))
    copy = replicas.Sqlite(tailrace.folder)
    arguments = db.url, "--to", "out.jsonl", *copy.to(), "--until-end"
    tailrace("run", *arguments)
    back_up(tailrace)
    db.sql("INSERT INTO dropped VALUES (1, 'a')")
    tailrace("run", *arguments)
    lose(tailrace, backup)
    db.sql("INSERT INTO altered VALUES (1, 'a')", "INSERT INTO same VALUES (1, 'a')", "DROP TABLE dropped")
    db.sql("ALTER TABLE altered ADD n INT FIRST", "INSERT INTO altered VALUES (7, 2, 'b')")
    db.sql("CREATE TABLE created (n INT)", "INSERT INTO created VALUES (1)")
    tailrace("run", *arguments, "--recover")
    events = tailrace.events()
    assert [name for name in backfilled(events) if name != "dropped"] == ([] if backup else ["altered"])
    assert Counter(each["table"] for each in events if each["op"] == "insert") == Counter(
        dropped=1, same=1, created=1, altered=2 if backup else 1
    )
    copy.check(db)


@pytest.mark.slow
def test_a_table_without_a_key_whose_rows_had_partly_arrived_is_backfilled(tailrace, db):
    tailrace.write("handlers.py", BLOCKING_HANDLER)
    tailrace.write("block", "")
    db.sql("CREATE TABLE log (id INT, v TEXT)")
    db.sql("INSERT INTO log VALUES " + ",".join(f"({n}, REPEAT('x', 2000))" for n in range(3000)))
    copy = replicas.Postgres()
    arguments = db.url, *copy.to(), "--handler", "handlers:Block"
    cluster = tailrace.start(*arguments)
    cluster.wait_for(lambda: copy.tables(db.name) and copy.sql(f"SELECT 1 FROM {copy.name(db.name, 'log')} LIMIT 1"))
    cluster.kill()
    lose(tailrace)
    (tailrace.folder / "block").unlink()
    db.sql("DELETE FROM log WHERE id IN (0, 2998)", "UPDATE log SET v = '' WHERE id IN (1, 2999)")
    tailrace("run", *arguments, "--recover", "--until-end")
    copy.check(db)


@pytest.mark.slow
def test_columns_that_were_dropped_or_renamed_after_the_checkpoint_do_not_stay_in_a_copy(tailrace):
    with closing(servers.shared(full=True).database()) as db:
        db.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT)", "INSERT INTO t VALUES (1, 2, 3)")
        copy = replicas.Sqlite(tailrace.folder)
        arguments = "run", db.url, "--to", "out.jsonl", *copy.to(), "--until-end"
        tailrace(*arguments)
        lose(tailrace)
        db.sql("ALTER TABLE t DROP a", "INSERT INTO t VALUES (4, 5)", "ALTER TABLE t RENAME COLUMN b TO c")
        tailrace(*arguments, "--recover")
        assert [each["op"] for each in tailrace.events()] == ["read", "ddl", "insert", "ddl"]
        copy.check(db)


@pytest.mark.slow
def test_a_mysql_destination_that_was_killed_inside_a_schema_change_is_backfilled(tailrace, shop):
    shop.sql("INSERT INTO t VALUES (1, 'a')", "CREATE TABLE gone (id INT PRIMARY KEY)")
    copy = replicas.Mysql()
    tailrace("run", shop.url, *copy.to(), "--until-end")
    with closing(copy.server.connect()) as reader:
        servers.execute(reader, ["BEGIN", f"SELECT * FROM {copy.database}.t"])
        shop.sql("INSERT INTO t VALUES (2, 'b')", "ALTER TABLE t RENAME COLUMN v TO w", "DROP TABLE gone")
        cluster = tailrace.start(shop.url, *copy.to())
        waiting = "SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE 'Waiting for table metadata%'"
        cluster.wait_for(lambda: copy.server.sql(waiting))
        cluster.kill()
    lose(tailrace)
    shop.sql("UPDATE t SET w = 'c'")
    tailrace("run", shop.url, *copy.to(), "--until-end", "--recover")
    copy.check(shop)


def test_a_consumer_resumes_from_what_another_checkpoint_says_it_had_acknowledged(tailrace, shop):
    def received(*flags):
        cluster = tailrace.start(shop.url, "--to", "out.jsonl", "--consumer", "c", "--until-end", *flags, wait=False)
        with connect(tailrace.folder / ".tailrace", name="c", timeout=60) as consumer:
            ids = []
            for batch in consumer:
                ids += [(row.op, row.key["id"]) for row in batch.rows()]
                batch.ack()
        assert cluster.wait().returncode == 0
        return ids

    shop.sql("INSERT INTO t VALUES (1, 'a')")
    assert received() == [("read", 1)]
    shop.sql("INSERT INTO t VALUES (2, 'a')")
    tailrace("snapshot", "t", "--for", "c")
    tailrace("run", shop.url, "--to", "out.jsonl", "--until-end")
    lose(tailrace)
    shop.sql("INSERT INTO t VALUES (3, 'a')")
    rows = received("--recover")
    assert [id for op, id in rows if op == "insert"] == [2, 3] and ("read", 1) in rows
    assert [each["key"]["id"] for each in tailrace.events()] == [1, 2, 3]


def test_a_canal_client_resumes_from_what_it_had_acknowledged(tailrace, shop, port):
    arguments = shop.url, "--snapshot=never", "--to", "out.jsonl"

    def received(*flags):
        cluster = tailrace.start(*arguments, "--to", f"canal://127.0.0.1:{port}/example", *flags)
        shop.sql("INSERT INTO t SELECT COUNT(*) + 1, CONCAT('row ', COUNT(*) + 1) FROM t")
        with closing(Raw(port)) as client:
            client.ask(PacketType.SUBSCRIPTION, who())
            data, last = b"", b"row %d" % shop.sql("SELECT COUNT(*) FROM t")[0]
            while last not in data:
                client.send(PacketType.GET, who() + number(3, 100) + number(4, 0) + number(5, 2))
                data += (reply := client.frame())
                client.send(PacketType.CLIENTACK, who() + number(3, Fields(Fields(reply).blob(5)).number(1)))
            client.ask(PacketType.SUBSCRIPTION, who())  # Its reply confirms the acknowledgement.
        cluster.stop()
        return re.findall(rb"row (\d)", data)

    assert received() == [b"1"]
    shop.sql("INSERT INTO t VALUES (2, 'row 2')")
    tailrace("run", *arguments, "--until-end")
    lose(tailrace)
    assert received("--recover") == [b"2", b"3"]


@pytest.mark.slow
def test_a_table_whose_deletes_a_filter_drops_keeps_those_rows(tailrace, shop):
    tailrace.write("tailrace.toml", '[[handler]]\nuse = "drop-rows"\nops = ["delete"]\n')
    tailrace.write("old.sql", shop.sql("SHOW CREATE TABLE t")[0][1].replace("`t`", f"{shop.name}.t", 1))
    shop.sql("INSERT INTO t VALUES " + ",".join(f"({n}, 'a')" for n in range(2000)))
    copy = replicas.Sqlite(tailrace.folder)
    cluster = tailrace.start(shop.url, *copy.to(), "--snapshot-rate", 200)
    cluster.wait_for(lambda: "t" in copy.tables(shop.name) and copy.sql("SELECT 1 FROM t WHERE id = 0"))
    cluster.stop()
    lose(tailrace)
    shop.sql("DELETE FROM t WHERE id = 0", "ALTER TABLE t DROP v")
    arguments = "run", shop.url, *copy.to(), "--until-end", "--recover"
    assert tailrace.error(*arguments).code == "recovery.needs_definition"
    tailrace(*arguments, "--schema", "old.sql")
    assert copy.sql("SELECT * FROM t ORDER BY id") == [(n,) for n in range(2000)]


def test_a_destination_that_was_restored_gets_the_changes_that_it_lost(tailrace, shop):
    copy = replicas.Sqlite(tailrace.folder)
    arguments = shop.url, "--to", "out.jsonl", *copy.to(), "--until-end"
    for n in range(2):
        shop.sql(f"INSERT INTO t VALUES ({n}, 'a')")
        tailrace("run", *arguments)
        shutil.copy(copy.path, tailrace.folder / f"copy-{n}")
    shutil.copy(tailrace.folder / "copy-0", copy.path)
    assert "--recover" in tailrace.error("run", *arguments).hint
    tailrace("run", *arguments, "--recover")
    assert [each["after"]["id"] for each in tailrace.events()] == [0, 1]
    copy.check(shop)


def test_a_damaged_store_counts_as_lost_and_a_newly_captured_table_is_backfilled(tailrace, shop):
    shop.sql("CREATE TABLE other (n INT)", "INSERT INTO other VALUES (1)", "INSERT INTO t VALUES (1, 'a')")
    tailrace("run", shop.url, "--to", "out.jsonl", "--tables", f"{shop.name}.t", "--until-end")
    (tailrace.folder / ".tailrace/store.db").write_bytes(b"x" * 5000)
    tailrace("run", shop.url, "--to", "out.jsonl", "--until-end", "--recover")
    assert [each[:2] for each in changes(tailrace.events())][-2:] == [("truncate", "other"), ("read", "other")]
    assert backfilled(tailrace.events()) == ["other"]


def test_rows_of_a_table_that_was_dropped_with_its_database_do_not_halt_a_recovery(tailrace, shop):
    copy = replicas.Sqlite(tailrace.folder)
    arguments = "run", shop.url, *copy.to(), "--until-end"
    tailrace(*arguments)
    lose(tailrace)
    shop.sql("INSERT INTO t VALUES (1, 'a')", f"DROP DATABASE {shop.name}", f"CREATE DATABASE {shop.name}")
    tailrace(*arguments, "--recover")
    assert "t" not in copy.tables(shop.name)


def test_an_outdated_schema_file_that_stays_in_the_command_is_not_applied_again(tailrace, shop):
    tailrace.write("old.sql", f"USE {shop.name}; CREATE TABLE t (id INT PRIMARY KEY, former TEXT) CHARSET utf8mb4;")
    arguments = "run", shop.url, "--to", "out.jsonl", "--schema", "old.sql", "--until-end"
    tailrace(*arguments)
    lose(tailrace)
    shop.sql("INSERT INTO t VALUES (1, 'a')", "ALTER TABLE t ADD n INT")
    tailrace(*arguments, "--recover")
    assert changes(tailrace.events())[1:] == [("truncate", "t", None), ("read", "t", {"id": 1, "v": "a", "n": None})]


def test_unreadable_rows_of_an_xa_transaction_are_backfilled_for_a_checkpoint_before_its_commit(tailrace, shop):
    shop.sql("CREATE TABLE other (id INT PRIMARY KEY)")
    arguments = "run", shop.url, "--until-end", "--to", "out.jsonl"
    tailrace(*arguments, "--to", "behind.jsonl")
    shop.sql("XA START 'x'", "INSERT INTO t VALUES (1, 'a')", "XA END 'x'", "XA PREPARE 'x'")
    try:
        shop.server.sql(f"INSERT INTO {shop.name}.other VALUES (1)")
        tailrace(*arguments)
    finally:
        shop.sql("XA COMMIT 'x'", "ALTER TABLE t ADD n INT")
    lose(tailrace)
    tailrace(*arguments, "--to", "behind.jsonl", "--recover")
    assert ("read", "t", {"id": 1, "v": "a", "n": None}) in changes(tailrace.events())


def test_a_stream_that_began_by_mistake_after_the_loss_does_not_move_a_webhook(tailrace, shop):
    with Receiver() as webhook:
        arguments = "run", shop.url, "--snapshot=never", "--until-end", "--to", webhook.url
        start = shop.server.position()
        shop.sql("INSERT INTO t VALUES (1, 'a')")
        tailrace(*arguments, "--to", "out.jsonl", "--from", start)
        lose(tailrace)
        shop.sql("INSERT INTO t VALUES (2, 'a')")
        tailrace(*arguments)
        tailrace(*arguments, "--to", "out.jsonl", "--recover")
        assert {each["key"]["id"] for each in webhook.events()} == {1, 2}


def test_after_a_failover_only_a_checkpoint_that_is_at_no_single_position_is_refused():
    def point(offset, is_exact):
        return ResumePoint(Position("binlog.000001", offset), ReaderState(), needs_definitions=not is_exact)

    points = {"exact": point(9, True), "reordered": point(4, False), "hook": point(5, False), "near": point(6, True)}
    assert list(aligned(points, ["exact", "near"])) == ["exact", "near"]
    assert list(aligned(points, ["reordered"])) == ["reordered"]
    with pytest.raises(TailraceError, match="so reordered is at no single position"):
        aligned(points, ["exact", "reordered"])


def test_a_file_without_its_checkpoint_is_refused_before_a_stale_state_is_replaced(tailrace, shop):
    arguments = "run", shop.url, "--until-end", "--to", "out.jsonl", "--to", "other.jsonl"
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    tailrace(*arguments)
    stream = (tailrace.folder / ".tailrace/store.id").read_text()
    (tailrace.folder / ".out.jsonl.checkpoint").unlink()
    (tailrace.folder / "other.jsonl").write_text("")
    error = tailrace.error(*arguments, "--recover")
    assert error.code == "recovery.no_checkpoint" and "file:out.jsonl holds data" in error
    assert (tailrace.folder / ".tailrace/store.id").read_text() == stream


def test_a_recovery_that_cannot_be_exact_is_refused_and_changes_nothing(tailrace):
    with servers.own() as server:
        db = server.database()
        db.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
        arguments = "run", db.url, "--to", "out.jsonl", "--until-end"
        assert tailrace.error(*arguments, "--recover").code == "recovery.no_checkpoint"
        tailrace(*arguments)
        lose(tailrace)
        assert tailrace.error(*arguments, "--recover", "--snapshot=never", status=2).code == "state.origin_conflict"
        assert "no --name" in tailrace.error(*arguments, "--recover", "--name=eu", status=2)
        server.sql("FLUSH BINARY LOGS", "FLUSH BINARY LOGS")
        server.sql(f"PURGE BINARY LOGS TO '{server.sql('SHOW BINARY LOGS')[-1][0]}'")
        error = tailrace.error(*arguments, "--recover")
        assert error.code == "source.binlog_purged" and "out.jsonl" in error
        assert len(tailrace.events()) == 1
