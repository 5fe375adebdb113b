"""The heartbeat, schema change and transaction topics beside real Debezium's, with and without GTIDs."""

import io
import json
import re
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import fastavro
import pytest

from tailrace.protocol.formats import format_for
from tests.protocol.formats.stored import stored_by
from tests.protocol.formats.test_debezium_peer import differences
from tests.support import cluster, debezium, servers

pytestmark = [pytest.mark.peer, pytest.mark.timeout(400)]

STATEMENTS = Path(__file__).with_name("debezium_topics.sql").read_text().splitlines()
LAST = "shop_zz"
ALL_TOPICS = {
    "topic.prefix": "tailrace",
    "heartbeat.interval.ms": "1",
    "include.schema.changes": "true",
    "provide.transaction.metadata": "true",
    "field.name.adjustment.mode": "avro",
}
RENAMED = {"topic.prefix": "my-db", "topic.transaction": "tx", "schema.name.adjustment.mode": "avro"}

_ADDED = "transaction.id,transaction.total_order,transaction.data_collection_order"
_UNWRAP = {
    "transforms": "unwrap",
    "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.unwrap.add.fields": _ADDED,
    "transforms.unwrap.delete.tombstone.handling.mode": "rewrite",
}
_UNWRAPPED = {"unwrap": "true", "unwrap.add.fields": _ADDED, "unwrap.delete.tombstone.handling.mode": "rewrite"}
OUTPUTS = {
    "bare": (debezium.JSON, {}),
    "schemas": (debezium.JSON_SCHEMAS, {"schemas": "true"}),
    "avro": (debezium.AVRO, {"serializer": "avro"}),
    "unwrapped": (debezium.JSON_SCHEMAS | _UNWRAP, {"schemas": "true"} | _UNWRAPPED),
}
"""Kafka Connect's properties, and the options that stand for them."""


class Run(NamedTuple):
    has_gtids: bool
    options: dict
    is_snapshot: bool = False


RUNS = {
    "gtids": Run(True, ALL_TOPICS),
    "offsets": Run(False, ALL_TOPICS | {"skipped.operations": "none", "topic.heartbeat.name": "pulse"}),
    "renamed": Run(
        True, ALL_TOPICS | RENAMED | {"topic.delimiter": "_", "topic.heartbeat.prefix": "hb", "skipped.operations": "u"}
    ),
    "snapshot": Run(True, ALL_TOPICS, is_snapshot=True),
}


class Seen(NamedTuple):
    """A message of either program. With Avro, the value is its schema and its payload, as with JSON's schemas."""

    topic: str | None
    partition: int | None
    key: object
    value: object

    @property
    def payload(self):
        return self.value.get("payload", self.value)


def job_for(server, out, since, run):
    """With a history, Debezium starts at `since` without the tables' present definitions."""
    properties = dict(run.options)
    if not run.is_snapshot:
        entry = {"source": {"server": run.options["topic.prefix"]}, "position": {"file": since.split(":")[0], "pos": 4}}
        ddl = f"SET character_set_server=utf8mb4; CREATE TABLE {debezium.MARKER} (id INT PRIMARY KEY)"
        (history := out.with_suffix(".known")).write_text(json.dumps(entry | {"databaseName": LAST, "ddl": ddl}) + "\n")
        properties |= {"snapshot.mode": "no_data", "schema.history.internal.file.filename": history}
    outputs = {name: theirs for name, (theirs, _) in OUTPUTS.items()}
    return debezium.Job(
        server, "shop.*", out, None if run.is_snapshot else since, properties=properties, outputs=outputs
    )


def captured(folder):
    """For each run, Debezium's file and our batches."""
    debezium.classpath()
    found, jobs = {}, []
    with ExitStack() as stack:
        tailrace = stack.enter_context(closing(cluster.Tailrace(folder)))
        for has_gtids in (True, False):
            server = stack.enter_context(servers.own(full=has_gtids))
            server.sql(f"CREATE DATABASE {LAST}", f"CREATE TABLE {LAST}.{debezium.MARKER} (id INT PRIMARY KEY)")
            server.sql("CREATE DATABASE elsewhere", "CREATE TABLE elsewhere.t (id INT)", "FLUSH BINARY LOGS")
            since = server.position()
            server.sql(*STATEMENTS, f"INSERT INTO {LAST}.{debezium.MARKER} VALUES (1)")
            tables = server.url, "--tables", f"shop*.*,!{LAST}.*"
            streamed = stored_by(tailrace, f"streamed-{has_gtids}", *tables, "--from", since)
            for name, run in RUNS.items():
                if run.has_gtids == has_gtids:
                    jobs.append(job_for(server, folder / name, since, run))
                    copy = "copied", *tables, "--snapshot", "only"
                    found[name] = folder / name, stored_by(tailrace, *copy) if run.is_snapshot else streamed
        debezium.run(*jobs)
    return found


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return captured(tmp_path_factory.mktemp("topics"))


def _read(data, schema):
    if data is None or schema is None:
        return data and json.loads(data)
    body = io.BytesIO(data[5:])
    payload = fastavro.schemaless_reader(body, fastavro.parse_schema(json.loads(schema)))
    assert data[0] == 0 and not body.read()
    return {"schema": json.loads(schema), "payload": payload}


def theirs_in(path, output):
    """The messages that have a value. A key in JSON stays bytes, which decide its partition."""
    seen = []
    for each in debezium.records_in(path, output):
        assert not each.error, each.error
        if each.value:
            key = _read(each.key, each.key_schema) if each.key_schema else each.key
            seen.append(Seen(each.topic, each.partition, key, _read(each.value, each.value_schema)))
    return seen


def ours_in(batches, options):
    format, schemas = format_for("debezium", options), []

    def schema_id(request):
        schemas.append(request.schema)
        return len(schemas) - 1

    def read(data):
        return _read(data, data and schemas[int.from_bytes(data[1:5])] if format.is_binary else None)

    format.schema_id = schema_id
    messages = [format.heartbeat(1772357400.123), *(each for batch in batches for each in format.messages(batch))]
    assert len({each.id for each in messages}) == len(messages)
    return [
        Seen(each.topic, each.partition_hash, read(each.key) if format.is_binary else each.key, read(each.value))
        for each in messages
        if each.value
    ]


def pairs(runs, *names):
    """For each output of these runs, both programs' messages."""
    for name in names:
        path, batches = runs[name]
        for output, (_, options) in OUTPUTS.items():
            yield RUNS[name], theirs_in(path, output), ours_in(batches, RUNS[name].options | options)


def test_a_heartbeat_equals_debeziums_but_for_its_time(runs):
    for _, theirs, ours in pairs(runs, "gtids", "offsets", "renamed"):
        their, our = next(each for each in theirs if list(each.payload) == ["ts_ms"]), ours[0]
        assert their[:3] == our[:3]
        assert list(differences(their.value, our.value)) == [(("ts_ms",), their.payload["ts_ms"], 1772357400123)]


def block_of(message):
    """A row's `transaction`, or what unwrapping made of it."""
    payload = message.payload
    return payload.get("transaction") or {key: value for key, value in payload.items() if key.startswith("__trans")}


def transactions_in(messages):
    """Each transaction's messages, without schema changes and heartbeats. A row outside any stands alone."""
    found = []
    for each in messages:
        if "ddl" not in each.payload and list(each.payload) != ["ts_ms"]:
            is_inside = each.payload.get("status") == "END" or any(block_of(each).values())
            found += [] if is_inside else [[]]
            found[-1].append(each)
    return found


def without_offsets(value):
    """Debezium names a transaction by its BEGIN statement, and Tailrace by the event before that."""
    return re.sub(r",pos=\d+", ",pos=", repr(value))


def test_transactions_have_debeziums_messages_and_counts(runs):
    for run, theirs, ours in pairs(runs, "gtids", "offsets", "renamed"):
        theirs, ours = transactions_in(theirs)[:-1], transactions_in(ours)  # The last is that of the marker.
        # Only Debezium has a transaction of tables that are not captured, and only Tailrace has XA's metadata.
        theirs.remove(next(each for each in theirs if each[-1].payload.get("event_count") == 0))
        is_xa = [any(20 in (row.payload.get("after") or row.payload).values() for row in each) for each in ours]
        their_xa, our_xa = theirs.pop(is_xa.index(True)), ours.pop(is_xa.index(True))
        assert not any(block_of(*their_xa).values()) and our_xa[-1].payload["event_count"] == 1
        assert len(theirs) == len(ours) >= 5
        shown = repr if run.has_gtids else without_offsets
        for their, our in zip(chain(*theirs), chain(*ours), strict=True):
            if "status" not in their.payload:
                assert shown(block_of(their)) == shown(block_of(our))
                continue
            if not run.has_gtids:  # Debezium has the second in which the statement began.
                assert our.payload["ts_ms"] - their.payload["ts_ms"] in range(0, 60_000, 1000)
                our.payload["ts_ms"] = their.payload["ts_ms"]
            assert shown(their) == shown(our)


def schema_changes_in(messages):
    return [each for each in messages if "ddl" in each.payload]


def found_in(theirs, ours):
    """Each difference but the program's name and the time of processing, with its table and its column."""
    for their, our in zip(theirs, ours, strict=True):
        assert their[:3] == our[:3]
        table = our.payload["source"]["table"]
        for each in (their, our):
            for change in each.payload["tableChanges"]:
                if change["table"]:
                    change["table"]["columns"] = {column["name"]: column for column in change["table"]["columns"]}
        for path, *values in differences(their.value, our.value):
            if path not in (("ts_ms",), ("source", "version")):
                yield table, *(path[-2:] if "columns" in path else path[-1:]), *map(_hashable, values)


def _hashable(value):
    return repr(value) if isinstance(value, dict | list) else value


# docs/debezium-topics.md lists these.
TYPE_NAMES = ("typeName", "typeExpression")
ON_UPDATE = {("filled", "d", name, True, False) for name in ("autoIncremented", "generated")}
SPELLED = {
    *(("texts", name, "length", None, 1) for name in "ah"),
    *(("log", "line", name, "TEXT", "MEDIUMTEXT") for name in TYPE_NAMES),
    ("filled", "p", "defaultValueExpression", "4", "0x41"),
}
SPELLED_IN_SNAPSHOT = {
    *(("others", "o", name, "GEOMCOLLECTION", "GEOMETRYCOLLECTION") for name in TYPE_NAMES),
    ("filled", "p", "defaultValueExpression", "A", "0x41"),
}
PER_SECOND = {"ts_ms": 10**3, "ts_us": 10**6, "ts_ns": 10**9}
OMITTED = ("CREATE TABLE elsewhere.u", "CREATE TABLE IF NOT EXISTS log")


def test_schema_changes_in_the_binlog_equal_debeziums_but_for_the_listed_differences(runs):
    for run, theirs, ours in pairs(runs, "gtids", "offsets", "renamed"):
        theirs = [each for each in schema_changes_in(theirs) if not each.payload["ddl"].startswith(OMITTED)]
        found = set(found_in(theirs, schema_changes_in(ours)))
        if not run.has_gtids:  # Debezium has the second in which the statement began.
            times = {each for each in found if each[1] in PER_SECOND}
            assert all((our - their) / PER_SECOND[name] in range(60) for _, name, their, our in times)
            found -= times
        # Debezium's `row` and `thread` are left over from earlier events. `spelled` has only synonyms of types.
        found = {each for each in found if each[1] not in ("row", "thread")}
        assert {each[2] for each in found if each[0] == "spelled"} <= {*TYPE_NAMES, "jdbcType", "length", "charsetName"}
        # Debezium describes `tmp` after the whole statement, when it is gone.
        swapped = {each for each in found if each[:3] == ("selected,tmp,copy3", "tableChanges", "[]")}
        assert len(swapped) == 1
        assert {each for each in found if each[0] != "spelled"} - swapped == ON_UPDATE | SPELLED


def test_a_snapshot_describes_each_table_as_debeziums_does(runs):
    def of_tables(messages):
        kept = [each for each in schema_changes_in(messages) if each.payload["databaseName"] == "shop"]
        kept = [each for each in kept if each.payload["ddl"].startswith("CREATE TABLE")]
        return sorted(kept, key=lambda each: each.payload["source"]["table"])

    for _, theirs, ours in pairs(runs, "snapshot"):
        assert not any(any(block_of(each).values()) or "status" in each.payload for each in (*theirs, *ours))
        found = {each for each in found_in(of_tables(theirs), of_tables(ours)) if not each[1].startswith("ts_")}
        texts = {each for each in found if each[1] == "ddl"}
        assert len(texts) == len(schema_changes_in(ours)) > 10
        assert found - texts == ON_UPDATE | SPELLED_IN_SNAPSHOT
