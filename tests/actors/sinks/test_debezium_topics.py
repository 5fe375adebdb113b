"""Heartbeats, schema changes and transaction metadata in running clusters, with real Kafka and Redis."""

import json
import os
import shutil
import signal
import time
from collections import Counter
from contextlib import closing

import pytest
from confluent_kafka.admin import NewTopic

from tests.support import kafka
from tests.support.proxy import Proxy
from tests.support.redis import Redis

GATE = '''
import time
from pathlib import Path

from tailrace import Handler


class Gate(Handler):
    """Holds a batch until the file `gate` has a number that none of its rows exceeds."""

    def before(self, events):
        highest = max(((row.after or row.before)["n"] for row in events.rows()), default=0)
        while highest > int(Path("gate").read_text() or 0):
            time.sleep(0.01)
        return events
'''


class Destinations:
    """A Kafka and a Redis whose topics and streams have the same names."""

    def __init__(self, broker, redis):
        self.broker, self.redis, self.name = broker, redis, broker.new_name()
        self.urls = f"kafka://{broker.address}/{self.name}", f"{redis.url}?name={self.name}"
        self.arguments = "--to", self.urls[0], "--to", self.urls[1]

    def in_kafka(self, topic):
        return [json.loads(each.value()) for each in self.broker.read(topic) if each.topic() == topic and each.value()]

    def in_redis(self, stream):
        return [json.loads(entry["value"]) for entry in self.redis.entries(stream) if entry["value"]]

    def both(self, topic):
        return self.in_kafka(topic), self.in_redis(topic)


@pytest.fixture
def to():
    with Redis() as redis:
        yield Destinations(kafka.shared(), redis)


@pytest.fixture
def gated(tailrace):
    tailrace.write("gating.py", GATE)
    tailrace.write("gate", "0")
    return "--handler", "gating:Gate"


def write_large_transaction(db, steps):
    """Each step fills more than a batch. Return the table, the op and the step of each message, in order."""
    expected = []
    db.sql("BEGIN")
    for n in range(1, steps + 1):
        table, first = "late" if n == 2 else "t", n * 1000
        rows = ",".join(f"({id}, {n}, REPEAT('x', 4000))" for id in range(first, first + 200))
        db.sql(f"INSERT INTO {table} VALUES {rows}", f"INSERT INTO u VALUES ({n}, {n}, '')")
        db.sql(f"UPDATE u SET id = -id WHERE id = {n}", f"DELETE FROM {table} WHERE id = {first}")
        expected += [(table, "c", n)] * 200 + [("u", op, n) for op in "cdc"] + [(table, "d", n)]
    db.sql("COMMIT")
    return expected


@pytest.mark.slow
def test_counts_stay_exact_when_a_transaction_is_interrupted_in_its_middle_or_replayed(tailrace, db, to, gated):
    tables = ("t", "u", "late")
    db.sql(*(f"CREATE TABLE {table} (id INT PRIMARY KEY, n INT, v TEXT)" for table in tables))
    topic = f"{to.name}.{db.name}"
    # This limit makes the Kafka sink rewind when it first meets the table.
    to.broker.admin.create_topics([NewTopic(f"{topic}.late", 1, config={"max.message.bytes": "20000"})])[
        f"{topic}.late"
    ].result(30)
    run = db.url, *to.arguments, *gated, "--format", "debezium?provide.transaction.metadata=true", "--retain", "1h"
    cluster = tailrace.start(*run, "--snapshot", "never")
    expected = write_large_transaction(db, 7)

    def reach(step):
        """The gate holds the last rows of the step, which share a batch with the next step's."""
        tailrace.write("gate", str(step))
        cluster.wait_for(lambda: all(rows and rows[-1]["after"]["n"] >= step - 1 for rows in to.both(f"{topic}.u")))
        assert [[each["status"] for each in seen] for seen in to.both(f"{to.name}.transaction")] == [["BEGIN"]] * 2

    reach(3)
    for pid in cluster.pids("sink"):
        os.kill(pid, signal.SIGKILL)
    to.redis.kill()
    to.redis.start()
    reach(4)
    tailrace.write("gate", "5")
    cluster.kill()
    cluster = tailrace.start(*run, "--snapshot", "never")
    reach(6)
    for url in to.urls:
        tailrace("replay", url, "--from", "earliest")
    tailrace.write("gate", "7")
    cluster.wait_for(lambda: all(len(seen) == 4 for seen in to.both(f"{to.name}.transaction")))

    db.sql(*(f"TRUNCATE {table}" for table in tables))
    tailrace.write("gate", "3")
    second = write_large_transaction(db, 4)
    cluster.wait_for(lambda: all(len(seen) == 5 for seen in to.both(f"{to.name}.transaction")))
    cluster.kill()
    shutil.rmtree(tailrace.folder / ".tailrace")
    tailrace.write("gate", "7")
    tailrace("run", *run, "--snapshot", "never", "--recover", "--until-end")

    for read in (to.in_kafka, to.in_redis):
        boundaries, rows = read(f"{to.name}.transaction"), [row for name in tables for row in read(f"{topic}.{name}")]
        assert [each["status"] for each in boundaries] == ["BEGIN", "END"] * 3
        assert boundaries[:2] == boundaries[2:4]
        for end, changes, times in ((boundaries[1], expected, 2), (boundaries[5], second, 1)):
            counts, wanted = Counter(), []
            for total, (table, op, n) in enumerate(changes, 1):
                counts[f"{db.name}.{table}"] += 1
                wanted += [(total, counts[f"{db.name}.{table}"], table, op, n)] * times
            assert end["event_count"] == len(changes)
            assert {each["data_collection"]: each["event_count"] for each in end["data_collections"]} == counts
            assert wanted == sorted(
                (*list(block.values())[1:], row["source"]["table"], row["op"], (row["after"] or row["before"])["n"])
                for row in rows
                if (block := row["transaction"])["id"] == end["id"]
            )


@pytest.mark.slow
@pytest.mark.waits
def test_heartbeats_come_only_while_the_source_is_reached_and_the_destination_is_current(tailrace, db, to, gated):
    db.sql("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n INT)", "CREATE TABLE other (id INT)")
    topic = f"__debezium-heartbeat.{to.name}"

    def times():
        return [[each["ts_ms"] / 1000 for each in seen] for seen in to.both(topic)]

    def wait_for_one(after, meanwhile=lambda: None):
        cluster.wait_for(lambda: meanwhile() or all(seen and seen[-1] > after for seen in times()))

    with Proxy(db.server) as proxy:
        run = "--format", "debezium?heartbeat.interval.ms=100", "--tables", f"{db.name}.t", "--to", "out.jsonl"
        cluster = tailrace.start(proxy.url(db.name), *to.arguments, *gated, *run)
        wait_for_one(time.time())
        # The server sends no heartbeats while it is written to.
        for statement in ("INSERT INTO t (n) VALUES (0)", "INSERT INTO other VALUES (1)"):
            wait_for_one(time.time(), lambda: db.sql(statement))  # noqa: B023

        def is_silent_after(since):
            """An idle server would have caused two heartbeats by now."""
            cluster.wait_for(lambda: time.time() > since + 2.5)
            return all(seen[-1] <= since for seen in times())

        db.sql("INSERT INTO t (n) VALUES (1)")
        held = time.time()
        assert is_silent_after(held)
        tailrace.write("gate", "1")
        wait_for_one(held)
        assert all(rows[-1]["after"]["n"] == 1 for rows in to.both(f"{to.name}.{db.name}.t"))

        proxy.refuse()
        cluster.wait_for(lambda: cluster.status()["source"])
        assert is_silent_after(time.time())
        proxy.mend()
        wait_for_one(time.time())
    assert all(seen == sorted(set(seen)) for seen in times())
    assert all("op" in line for line in tailrace.events())


def test_schema_changes_rebuild_the_tables_and_show_nothing_that_a_handler_hides(tailrace, db):
    db.sql(
        "CREATE TABLE people (id INT AUTO_INCREMENT PRIMARY KEY, mail VARCHAR(30) DEFAULT 'secret@a' COMMENT 'secret', "
        "kind ENUM('secret b'), pin INT DEFAULT 987654)",
        "CREATE TABLE `a``b` (k CHAR(9) CHARSET latin1, n INT UNSIGNED DEFAULT 3, e SET('it''s', 'a\\\\b') NOT NULL, "
        "t TIMESTAMP(3) NULL DEFAULT CURRENT_TIMESTAMP(3), b BIT(3) DEFAULT b'101', d DECIMAL(7,2) DEFAULT -1.5, "
        "s VARCHAR(9) DEFAULT 'it''s', PRIMARY KEY (n, k))",
        "CREATE TABLE notes (line TEXT, PRIMARY KEY (line(9)))",
    )
    handlers = {"mask": "mail", "drop-columns": "pin", "hash": "kind"}
    entry = f'[[handler]]\nuse = "{{}}"\ntables = "{db.name}.people*"\ncolumns = ["{{}}"]\n'
    tailrace.write("tailrace.toml", "".join(entry.format(*each) for each in handlers.items()) + 'key-env = "KEY"\n')
    with Redis() as redis, closing(db.server.database()) as copy:
        run = "run", db.url, "--to", redis.url, "--format", "debezium?include.schema.changes=true", "--until-end"
        tailrace(*run, env={"KEY": "k" * 16})
        db.sql(
            "ALTER TABLE people ALTER mail SET DEFAULT 'secret@c', MODIFY kind ENUM('secret b', 'secret d')",
            "CREATE TABLE draft (id INT PRIMARY KEY, mail VARCHAR(30), kind INT, pin INT)",
            "ALTER TABLE draft RENAME TO people2, ALTER pin SET DEFAULT 987654",
            "ALTER TABLE `a``b` ADD shown INT DEFAULT 5",
            "RENAME TABLE notes TO `tmp, x`, `tmp, x` TO remarks",
        )
        tailrace(*run, env={"KEY": "k" * 16})
        values = [entry["value"] for entry in redis.entries("tailrace")]
        assert not any("secret" in value or "987654" in value for value in values)
        changes = [json.loads(value) for value in values]
        of_people = [each for each in changes if each["source"]["table"].startswith("people")]
        assert [[column["name"] for column in each["tableChanges"][0]["table"]["columns"]] for each in of_people] == [
            ["id", "mail", "kind"]
        ] * 4
        copy.sql(*(each["ddl"].replace(db.name, copy.name) for each in changes if each not in of_people))
        columns = (
            "SELECT table_name, column_name, column_type, is_nullable, column_default, character_set_name, "
            "table_name = 'remarks' OR column_key = 'PRI' FROM information_schema.columns "
            "WHERE table_schema = DATABASE() AND table_name IN ('a`b', 'remarks') ORDER BY 1, ordinal_position"
        )
        assert copy.sql(columns) == db.sql(columns) and len(db.sql(columns)) == 9
