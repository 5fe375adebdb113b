"""Shards of one stream and of several streams in one merged table, in each SQL destination."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tailrace import Position
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch
from tailrace.testing import configured, insert, run, transaction, truncate
from tests.actors.sinks.batches import sink_at
from tests.support import replicas
from tests.support.errors import raises
from tests.support.shards import SETTINGS, Stream, check, create, play


def read_again(done):
    return sorted({line.split("'")[1].split(".")[1] for line in done.stderr.splitlines() if "The snapshot of" in line})


@pytest.mark.slow
def test_ddl_and_snapshots_of_one_shard_touch_only_its_rows(tailrace, db):
    create(db, "o1", "o2", "o3", "o4", "l1", "l2")
    stream = Stream(tailrace, db, replicas.every(tailrace.folder))
    file = ("--to", "out.jsonl")
    stream.run(*file)
    check(stream)
    db.sql(
        "TRUNCATE o1",
        "INSERT INTO o1 (id) VALUES (9)",
        "TRUNCATE l1",
        "DROP TABLE o4",
        "ALTER TABLE o2 ADD flag INT NOT NULL DEFAULT 2, MODIFY id BIGINT",
        "ALTER TABLE o3 ADD flag BIGINT NOT NULL DEFAULT 3",
        "ALTER TABLE o3 RENAME COLUMN v TO w, DROP n",
        "ALTER TABLE l2 DROP n",
        "ALTER TABLE l1 DROP n",
        "ALTER TABLE l2 ADD n INT",
        "DELETE FROM l2 WHERE id = 1",
        "INSERT INTO o2 (id) VALUES (5000000000)",
    )
    assert read_again(stream.run(*file)) == []
    check(stream)
    events = [json.loads(line) for line in (tailrace.folder / "out.jsonl").read_text().splitlines()]
    assert "truncate" not in {event.get("op") for event in events}
    assert any(f"{db.name}.o1 is truncated" in event.get("sql", "") for event in events)

    db.sql(
        "RENAME TABLE o2 TO o5",
        "UPDATE o5 SET n = 1",
        "ALTER TABLE o3 MODIFY total DECIMAL(6,4)",
        "ALTER TABLE o1 MODIFY n VARCHAR(5)",
        "UPDATE o1 SET n = 'x'",
        "SET sql_log_bin = 0",
        "DELETE FROM l2 WHERE id = 2",
    )
    tailrace("snapshot", f"{db.name}.l2", "--state", stream.state)
    assert read_again(stream.run(*file)) == ["l2", "o1", "o3", "o5"]
    check(stream)
    assert tailrace("verify", *stream.arguments()).stderr.count("equals the source") == 3


@pytest.mark.slow
def test_named_streams_share_a_table_and_each_changes_verifies_and_repairs_only_its_own_rows(tailrace, db):
    copies = replicas.every(tailrace.folder)
    streams = eu, us = [
        Stream(tailrace, each, copies, name) for each, name in ((db, "eu"), (db.server.database(), "us"))
    ]

    def run_both():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(Stream.run, streams))
        check(*streams)

    for stream in streams:
        create(stream.db, "o1", "l1")
    us.db.sql("ALTER TABLE o1 ADD extra INT DEFAULT 4, MODIFY v TEXT")
    run_both()
    eu.db.sql("ALTER TABLE o1 ADD flag INT DEFAULT (id + 1), DROP n", "TRUNCATE l1")
    us.db.sql("ALTER TABLE o1 ADD flag BIGINT DEFAULT 5, DROP extra", "DELETE FROM l1 WHERE id = 1")
    run_both()

    for copy in copies:
        copy.sql(f"UPDATE {copy.name('app', 'orders')} SET v = 'wrong' WHERE id = 1 AND _shard LIKE 'us.%'")
    assert tailrace("verify", *eu.arguments()).stderr.count("equals the source (tables: 2, rows: 3)") == 3
    assert tailrace("verify", *us.arguments(), "--repair").stdout.count(f"us.{us.db.name}.o1") == 3
    check(*streams)

    eu.state = "new-state"
    eu.db.sql("DELETE FROM o1 WHERE id = 2")
    eu.run(options="takeover=true")
    check(*streams)


@pytest.mark.slow
def test_a_shard_with_a_new_key_waits_for_the_others_and_a_dropped_table_is_filled_by_every_stream(tailrace, db):
    copies = replicas.every(tailrace.folder)
    streams = eu, us = [
        Stream(tailrace, each, copies, name) for each, name in ((db, "eu"), (db.server.database(), "us"))
    ]
    for stream in streams:
        create(stream.db, "o1", "l1")
        stream.run()
    rekey = ("DELETE FROM o1 WHERE id = 3", "ALTER TABLE o1 DROP PRIMARY KEY, ADD PRIMARY KEY (id, n)")
    eu.db.sql(*rekey, "INSERT INTO o1 (id, n) VALUES (1, 0)", "ALTER TABLE l1 MODIFY n DOUBLE")
    log = eu.run().stderr
    assert f"another key than the shard us.{us.db.name}.o1" in log
    assert "it has (n double), and the merged table has (n int)" in log and "add as-text=app.log.n to" in log
    for copy in copies:
        assert copy.sql(f"SELECT count(*) FROM {copy.name('app', 'orders')}") == [(5,)]
        copy.sql(f"DROP TABLE {copy.name('app', 'log')}")
    us.db.sql(*rekey, "ALTER TABLE l1 MODIFY n DOUBLE")
    us.run()
    eu.run()
    check(*streams)


@pytest.mark.slow
def test_running_streams_notice_when_a_shard_need_no_longer_wait(tailrace, db):
    copy = replicas.Sqlite(tailrace.folder)
    streams = eu, us = [
        Stream(tailrace, each, [copy], name) for each, name in ((db, "eu"), (db.server.database(), "us"))
    ]
    for stream in streams:
        create(stream.db, "l1")
    first, _ = [tailrace.start(*each.arguments(with_state=False), state=each.state) for each in streams]
    first.wait_for(lambda: "log" in copy.tables("app") and copy.sql("SELECT count(*) FROM log") == [(6,)])

    def migrate(type, value):
        waits = first.log.count("another type in n")
        eu.db.sql(f"ALTER TABLE l1 MODIFY n {type}", f"UPDATE l1 SET n = {value}")
        first.wait_for(lambda: first.log.count("another type in n") > waits or type == "INT")

    def has(value):
        return lambda: copy.sql(f"SELECT count(*) FROM log WHERE n = {value}") == [(3,)]

    migrate("TEXT", 1)
    first.wait_for(lambda: f"app.log (shard eu.{db.name}.l1)" in str(first.status()))
    migrate("INT", 2)
    first.wait_for(has(2))
    migrate("TEXT", 3)
    us.db.sql("ALTER TABLE l1 MODIFY n TEXT")
    first.wait_for(has(3))
    check(*streams)


def test_a_writer_without_shards_takes_their_rows_and_refuses_a_truncate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy, merge = replicas.Sqlite(tmp_path), configured('handler = [{use = "merge", tables = "s.t?", to = "s.all"}]')
    with closing(sink_at(copy.url + "?stale=accept", tmp_path)) as sink:
        sink.writer.separates_shards = False
        sink.open(ResumeState("stream", 0, None, 1))

        def write(seq, *events):
            batch = run(merge, transaction(*events)).to_batch()
            sink.write(StoredBatch(seq, Position("binlog.000001", seq), batch, 1))
            sink.flush()

        write(1, insert("s.t1", {"id": 1}), insert("s.t2", {"id": 1}), truncate("s.t1"))
        assert copy.sql("SELECT count(*) FROM `all`") == [(2,)]
        with raises("table.rows_not_logged", "s.t1"):
            sink.writer.settings = sink.writer.settings._replace(accepts_stale=False)
            write(2, truncate("s.t1"))


OWN = """
from tailrace import Handler

class Own(Handler):
    def before(self, events):
        for row in events.rows():
            for image in filter(None, (row.before, row.after)):
                image["label"] = f"#{image.pop('n')}"
        return events
"""


@pytest.mark.slow
def test_a_users_handler_decides_the_columns_of_shards_that_are_truncated_and_repaired(tailrace, db):
    create(db, "o1", "o2")
    stream = Stream(tailrace, db, [copy := replicas.Sqlite(tailrace.folder)], "eu")
    tailrace.write("own.py", OWN)
    tailrace.write("settings-eu.toml", SETTINGS.format(db=db.name).replace("\n]", '"own:Own"]'))
    stream.run()
    db.sql("TRUNCATE o1", "SET sql_log_bin = 0", "DELETE FROM o2 WHERE id > 1")
    tailrace("snapshot", f"{db.name}.o2", "--state", stream.state)
    stream.run()
    assert copy.sql("SELECT _shard, id, label FROM orders") == [(f"eu.{db.name}.o2", 1, "#7")]
    assert "n" not in copy.columns("app", "orders")


@pytest.mark.slow
def test_a_users_handler_may_rewrite_the_shard_column(tailrace, db):
    create(db, "o1", "o2")
    stream = Stream(tailrace, db, [copy := replicas.Sqlite(tailrace.folder)])
    tailrace.write("own.py", OWN.replace("""["label"] = f"#{image.pop('n')}\"""", '["_shard"] = image["_shard"][-1]'))
    tailrace.write("settings-.toml", SETTINGS.format(db=db.name).replace("\n]", '"own:Own"]'))
    stream.run()
    db.sql("DELETE FROM o1 WHERE id > 1", "ALTER TABLE o2 ADD flag INT DEFAULT 4", "DELETE FROM o2 WHERE id < 3")
    stream.run()
    assert copy.sql("SELECT _shard, id FROM orders ORDER BY 1") == [("1", 1), ("2", 3)]


@pytest.mark.slow
def test_a_backfill_removes_a_shard_that_was_dropped_while_the_destination_was_away(tailrace, db):
    create(db, "o1", "o2")
    stream = Stream(tailrace, db, [replicas.Sqlite(tailrace.folder)])
    stream.run("--to", "out.jsonl")
    tailrace("cursors", "drop", stream.copies[0].url, "--state", stream.state)
    db.sql("DROP TABLE o1", "DELETE FROM o2 WHERE id = 1")
    Stream(tailrace, db, []).run("--to", "out.jsonl")
    stream.run("--to", "out.jsonl")
    check(stream)


@pytest.mark.slow
def test_random_migrations_of_two_running_streams_shards_survive_a_kill(tmp_path):
    play(tmp_path, rounds=1, seed=1)
