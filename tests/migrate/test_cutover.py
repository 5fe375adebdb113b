"""The steps of docs/migrating.md, from real Debezium in Kafka Connect, on three brokers, while the source is written.

One worker runs two connectors. `flat` is stopped at any moment, and `whole` in the middle of a large transaction.
Triggers keep the source's own journal of the changes, which is what consumers must get.
"""

import itertools
import json
import queue
import random
import re
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from tests.support import connect, debezium, kafka, schema_registry, servers
from tests.support.cluster import Tailrace, wait_for
from tests.support.proxy import Proxy

pytestmark = [pytest.mark.peer, pytest.mark.slow, pytest.mark.timeout(600)]

TABLES = ("customers", "order$items", "log_1", "log_2")
MIDDLE = "the middle of the large transaction"
LARGE = 900
TRIAL = "file:trial.jsonl?serializer=json"
COMMON = {
    "connector.class": "io.debezium.connector.mysql.MySqlConnector",
    "database.hostname": "127.0.0.1",
    "database.user": "cdc",
    "database.password": "s3cret",
    "database.ssl.mode": "disabled",
    "driver.allowPublicKeyRetrieval": "true",
    "database.include.list": "shop",
    "include.schema.changes": "false",
    "poll.interval.ms": "20",
    "column.mask.with.8.chars": r"shop\..*\.email",
    "topic.creation.default.replication.factor": "3",
    "topic.creation.default.partitions": "3",
    "topic.creation.groups": "wide",
    "topic.creation.wide.include": r".*\.customers,.*\.late",
    "topic.creation.wide.partitions": "5",
    "topic.creation.wide.retention.ms": "86400000",
}
CONNECTORS = {
    "flat": {
        "heartbeat.interval.ms": "200",
        "schema.name.adjustment.mode": "avro",
        "transforms": "unwrap,route",
        "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.unwrap.delete.tombstone.handling.mode": "rewrite-with-tombstone",
        "transforms.unwrap.add.fields": "op,table",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": r"flat\.shop\.(.*)",
        "transforms.route.replacement": "flat.cdc.$1",
    },
    "whole": debezium.JSON_SCHEMAS
    | {
        "transforms": "shards",
        "transforms.shards.type": "io.debezium.transforms.ByLogicalTableRouter",
        "transforms.shards.topic.regex": r"(.*)\.log_\d+",
        "transforms.shards.topic.replacement": "$1.logs",
    },
}


class Change(NamedTuple):
    table: str
    id: int
    op: str
    version: int


class Shop:
    """The source's tables, and an application that writes to them until `stop`. No two writes have the same version."""

    def __init__(self, server):
        self.server, self._db = server, server.database("shop")
        self._versions, self._random = itertools.count(1), random.Random(1)
        self._ids = {table: set(range(4)) for table in TABLES}
        self.stop, self.requests = threading.Event(), queue.SimpleQueue()
        """`write` calls each request, so that one connection makes all changes and the journal has their order."""
        self._db.sql(
            "CREATE USER cdc IDENTIFIED BY 's3cret'",
            "GRANT SELECT, RELOAD, SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc",
            "CREATE DATABASE truth",
            "CREATE TABLE truth.journal (n SERIAL, name TEXT, id INT, op CHAR, version INT, tx INT)",
        )
        for table in (*TABLES, "late"):
            columns = "email VARCHAR(80), total DECIMAL(9,2) NOT NULL DEFAULT 0, at DATETIME(3), note TEXT"
            self._db.sql(f"CREATE TABLE `{table}` (id INT PRIMARY KEY, version INT NOT NULL, {columns})")
            for op, event, row in (("c", "INSERT", "NEW"), ("u", "UPDATE", "NEW"), ("d", "DELETE", "OLD")):
                entry = f"INSERT truth.journal VALUES (NULL, '{table}', {row}.id, '{op}', {row}.version, @tx)"
                self._db.sql(f"CREATE TRIGGER `{table}{op}` AFTER {event} ON `{table}` FOR EACH ROW {entry}")
        for table, key in itertools.product(TABLES, range(4)):
            self._db.sql(f"INSERT `{table}` (id, version, email) VALUES ({key}, 0, 'ann@example.com')")

    def transaction(self, size):
        self._db.sql(f"SET @tx = {next(self._versions)}", "BEGIN")
        for at in range(size):
            table, key = self._random.choice(TABLES), self._random.randrange(12)
            note = (MIDDLE if at > LARGE // 3 else "é").ljust(500 * (size == LARGE), ".")
            values = {"id": key, "version": next(self._versions), "note": note}
            fields = "version = %(version)s, note = %(note)s, total = %(version)s / 7, at = NOW(3)"
            if key not in self._ids[table]:
                self._db.sql((f"INSERT `{table}` SET id = %(id)s, email = 'ann@example.com', {fields}", values))
                self._ids[table].add(key)
            elif self._random.random() < 0.2:
                self._db.sql((f"DELETE FROM `{table}` WHERE id = %(id)s", values))
                self._ids[table].remove(key)
            else:
                self._db.sql((f"UPDATE `{table}` SET {fields} WHERE id = %(id)s", values))
        self._db.sql("COMMIT")

    def write(self):
        while not self.stop.wait(0.02):
            self.transaction(self._random.randint(1, 4))
            if not self.requests.empty():
                self.requests.get()()

    def first_late_row(self):
        self._db.sql("INSERT late (id, version, email) VALUES (1, 0, 'ann@example.com')")

    def journal(self):
        """Each change in order, with the number of its transaction."""
        rows = self.server.sql("SELECT name, id, op, version, tx FROM truth.journal ORDER BY n")
        return {Change(*row[:-1]): row[-1] for row in rows}


class StallingProxy(Proxy):
    """Its connections go silent in the middle of the large transaction, once. Later ones pass everything."""

    has_stalled = False

    def _meter(self, data):
        if not self.has_stalled and MIDDLE.encode() in data:
            self.has_stalled = True
            self.mute()
        return data


class Seen(NamedTuple):
    """A message, as a consumer sees it. A tombstone has no `change` and no `row`."""

    message: object
    change: Change | None
    row: dict | None
    schema: object
    """The id of the value's Avro schema, or its JSON schema."""
    is_debeziums: bool


class Cutover:
    """One connector, and the Tailrace that replaces it."""

    def __init__(self, name, folder, brokers, worker, registry):
        (folder / name).mkdir()
        self.name, self.tailrace = name, Tailrace(folder / name)
        self.brokers, self._worker, self.registry = brokers, worker, registry
        self.cursor_topic, self._debeziums = f"tailrace-cursor-{name}", None
        """The second has the places of Debezium's messages, once it has stopped."""

    def start_debezium(self, port):
        config = COMMON | CONNECTORS[self.name] | {"database.port": str(port), "topic.prefix": self.name}
        config |= {
            "database.server.id": str(port),
            "schema.history.internal.kafka.bootstrap.servers": self.brokers.address,
            "schema.history.internal.kafka.topic": f"history.{self.name}",
        }
        self._worker.call("POST", "/connectors", {"name": self.name, "config": config})
        self.tailrace.write("connector.json", self._worker.call("GET", f"/connectors/{self.name}"))

    def offset(self):
        self._worker.status(self.name)
        offsets = json.loads(self._worker.call("GET", f"/connectors/{self.name}/offsets"))["offsets"]
        return offsets[0]["offset"] if offsets else {}

    def migrate(self, *flags):
        return self.tailrace("migrate", "connector.json", self._worker.properties, *flags).stdout

    def switch(self):
        self._worker.call("PUT", f"/connectors/{self.name}/stop")
        wait_for(lambda: self._worker.status(self.name) == ("STOPPED", []), self._worker.log)
        self.tailrace.write("offsets.json", self._worker.call("GET", f"/connectors/{self.name}/offsets"))
        self._debeziums = set(map(_place, self.brokers.read(("__debezium-heartbeat.", f"{self.name}."))))
        self.topics = self.brokers.topics(f"{self.name}.")
        self.migrate("--from", "offsets.json", "--force")
        self.cluster = self.tailrace.start()

    def await_delivery(self, server):
        """Waits until Kafka has committed all that the source has now."""
        file, _, offset = server.position().partition(":")

        def is_delivered():
            checkpoints = self.brokers.read(self.cursor_topic)
            found = checkpoints and re.match(rf"{file}:(\d+)$", json.loads(checkpoints[-1].value())["position"] or "")
            return found and int(found[1]) >= int(offset)

        self.cluster.wait_for(is_delivered, 180)

    def is_debeziums(self, message):
        return self._debeziums is None or _place(message) in self._debeziums

    def consume(self):
        return [self._seen(message) for message in self.brokers.read(f"{self.name}.")]

    def _seen(self, message):
        if (value := message.value()) is None:
            return Seen(message, None, None, None, self.is_debeziums(message))
        if value[0] == 0:
            row, schema = self.registry.decode(value), int.from_bytes(value[1:5])
            table, op = row.pop("__table"), row.pop("__op")
        else:
            schema, envelope = json.loads(value).values()
            row, table, op = envelope["after"] or envelope["before"], envelope["source"]["table"], envelope["op"]
        change = Change(table, row["id"], op.replace("r", "c"), row["version"])
        return Seen(message, change, row, schema, self.is_debeziums(message))


def _place(message):
    return message.topic(), message.partition(), message.offset()


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """Both cutovers, played to the end. Each has `seen`, and the source's `journal`."""
    folder = tmp_path_factory.mktemp("cutover")
    with ExitStack() as stack:
        server = stack.enter_context(servers.own(full=True))
        shop, proxy = Shop(server), stack.enter_context(StallingProxy(server))
        registry, brokers = schema_registry.shared(), stack.enter_context(kafka.Trio())
        avro = debezium.converters(debezium.AVRO["key.converter"], {"schema.registry.url": registry.url})
        worker = stack.enter_context(connect.Worker(brokers, folder, avro))
        flat, whole = both = [Cutover(name, folder, brokers, worker, registry) for name in CONNECTORS]
        worker.await_ready()
        for cutover, port in ((flat, server.port), (whole, proxy.port)):
            stack.callback(cutover.tailrace.close)
            cutover.start_debezium(port)
        wait_for(lambda: all(each.offset() for each in both), worker.log, 180)
        writing = stack.enter_context(ThreadPoolExecutor()).submit(shop.write)
        stack.callback(shop.stop.set)

        flat.migrate()
        flat.tailrace("doctor")
        trial = flat.tailrace.start("--snapshot", "never", "--to", TRIAL, state="trial")
        trial.wait_for(lambda: flat.tailrace.events("trial.jsonl"))
        trial.stop()
        wait_for(lambda: all(_has_every_kind(each.consume()) for each in both), worker.log)

        shop.requests.put(lambda: shop.transaction(LARGE))
        wait_for(lambda: proxy.has_stalled and whole.offset().get("event", 0) > 100, worker.log)
        for cutover in (whole, flat):
            cutover.switch()
        for cutover in both:
            cutover.await_delivery(server)
        shop.requests.put(shop.first_late_row)
        wait_for(lambda: server.sql("SELECT 1 FROM shop.late"))
        for cutover in both:
            cutover.await_delivery(server)
        worker.__exit__()
        brokers.kill_leader(flat.cursor_topic)
        for cutover in both:
            cutover.await_delivery(server)
        whole.cluster.kill()
        whole.cluster = whole.tailrace.start()
        whole.await_delivery(server)
        shop.stop.set()
        writing.result()
        for cutover in both:
            cutover.await_delivery(server)
            cutover.cluster.stop()
            cutover.seen, cutover.journal = cutover.consume(), shop.journal()
        yield dict(zip(CONNECTORS, both, strict=True))


def _has_every_kind(seen):
    return len({(each.change.table, each.change.op) for each in seen if each.change}) == 3 * len(TABLES)


@pytest.fixture(params=CONNECTORS)
def cutover(done, request):
    return done[request.param]


def _by_row(changes):
    rows = defaultdict(list)
    for change in changes:
        rows[change.table, change.id].append(change)
    return rows


def _changes(cutover, *, debeziums):
    return [each.change for each in cutover.seen if each.change and each.is_debeziums == debeziums]


def test_debezium_delivers_the_journal_up_to_a_point_and_tailrace_all_the_rest_in_order_for_each_key(cutover):
    old, new = _changes(cutover, debeziums=True), _changes(cutover, debeziums=False)
    journal = list(cutover.journal)
    assert old and new and len(old) + len(new) >= len(journal)
    assert _by_row(old) == _by_row(journal[: len(old)])
    assert _by_row(new) == _by_row(journal[-len(new) :])


def test_only_the_transaction_in_which_debezium_stopped_is_repeated(done):
    repeated = {}
    for name, cutover in done.items():
        repeated[name] = set(_changes(cutover, debeziums=True)) & set(_changes(cutover, debeziums=False))
        assert len({cutover.journal[change] for change in repeated[name]}) <= 1
    journal = done["whole"].journal
    large = Counter(journal.values()).most_common(1)[0][0]
    assert {journal[change] for change in repeated["whole"]} == {large} and len(repeated["whole"]) < LARGE


def test_each_row_keeps_its_topic_key_and_partition_and_its_tombstones(cutover):
    places, writers = defaultdict(set), defaultdict(set)
    for each, following in itertools.pairwise([*cutover.seen, None]):
        if each.change:
            places[each.change[:2]].add((each.message.topic(), each.message.key(), each.message.partition()))
            writers[each.change[:2]].add(each.is_debeziums)
            if each.change.op == "d" and not each.is_debeziums:
                assert (following.message.key(), following.change) == (each.message.key(), None)
    assert {row: found for row, found in places.items() if len(found) > 1} == {}
    assert {table for (table, _), found in writers.items() if len(found) == 2} == set(TABLES)


def test_schemas_masks_and_the_rows_of_repeated_changes_stay_the_same(cutover):
    schemas, rows = defaultdict(list), {}
    for each in filter(lambda each: each.change, cutover.seen):
        assert each.row["email"] == "*" * 8
        assert rows.setdefault(each.change, each.row) == each.row
        schemas[each.change.table].append(each.schema)
    for found in schemas.values():
        assert all(schema == found[0] for schema in found)


def test_the_registry_gets_no_new_version(done):
    registry = done["flat"].registry
    subjects = registry.subjects(("flat.", "__debezium-heartbeat.flat"))
    assert len(subjects) == 2 * len((*TABLES, "late", "heartbeat"))
    assert {subject: len(registry.versions(subject)) for subject in subjects} == dict.fromkeys(subjects, 1)


def test_a_new_topic_is_created_as_connect_would_have(cutover):
    brokers, customers = cutover.brokers, next(topic for topic in cutover.topics if topic.endswith(".customers"))
    late = customers.replace("customers", "late")
    assert brokers.topics(f"{cutover.name}.") == cutover.topics | {late: 5}
    assert brokers.settings(late) == brokers.settings(customers) == {"retention.ms": "86400000"}
    found = brokers.admin.list_topics(timeout=30).topics
    assert {len(found[topic].partitions[0].replicas) for topic in (late, customers, cutover.cursor_topic)} == {3}


def test_heartbeats_go_on_with_the_same_key_and_schema(done):
    flat = done["flat"]
    beats = flat.brokers.read("__debezium-heartbeat.flat")
    assert set(map(flat.is_debeziums, beats)) == {True, False}
    assert len({(beat.key(), beat.partition(), beat.value()[:5]) for beat in beats}) == 1
