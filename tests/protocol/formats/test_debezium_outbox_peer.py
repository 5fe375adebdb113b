"""The same outbox tables and settings, routed by real Debezium and by Tailrace."""

import json
import re
from contextlib import closing
from itertools import product

import pytest

from tailrace.protocol.formats import format_for
from tests.protocol.formats.stored import stored_by
from tests.support import debezium, servers
from tests.support.cluster import Tailrace

pytestmark = pytest.mark.peer

_OTHER_MODES = {"time.precision.mode": "connect", "decimal.handling.mode": "string"}
_MARCH_2 = 1_772_409_600_000
"""The rows' times are before this one, in 2026."""
_FIRST_ROUTES = {"events": "events.Order", "named": "named.shop-order"}
DOCUMENTS = [
    '{"id": 1, "big": 3000000000, "price": 1.5, "far": 1.5e-22, "ok": true, "none": null, "text": "é😀\\n\\u0001"}',
    '{"address": {"city": "Oslo", "geo": {"lat": 59.9}}, "tags": ["a", null], "grid": [[1, 2], [3]], "empty": {}}',
    '{"lines": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2}], "nothing": null}',
    "{}",
    '"a string"',
    "12",
]
TEXTS = ["plain", "", " \t", "{broken", ' {"a": 1}', '{\n"a": 1, "a": 2}', None]
_COLUMNS = "aggregatetype VARCHAR(40) NOT NULL, aggregateid VARCHAR(40) NOT NULL"
WORKLOAD = [
    f"CREATE TABLE events (id CHAR(36) PRIMARY KEY, {_COLUMNS}, type VARCHAR(40), payload JSON, at DATETIME(6),"
    " part INT, version INT NOT NULL DEFAULT 1)",
    *(
        ("INSERT INTO events VALUES (%s, 'Order', %s, 'Made', %s, '2026-03-01 09:30:00.123456', 2, %s)", row)
        for row in ((f"e{at}", f'é😀"{at}', text, at + 1) for at, text in enumerate(DOCUMENTS))
    ),
    "INSERT INTO events VALUES ('e9', 'Customer', '', NULL, NULL, NULL, NULL, 9)",
    "UPDATE events SET type = 'Changed' WHERE id = 'e0'",
    "UPDATE events SET id = 'e8' WHERE id = 'e1'",
    "DELETE FROM events WHERE id = 'e2'",
    f"CREATE TABLE texts (id BIGINT PRIMARY KEY, {_COLUMNS.removesuffix(' NOT NULL')}, payload TEXT)",
    *(("INSERT INTO texts VALUES (%s, 'Note', %s, %s)", (at, text, text)) for at, text in enumerate(TEXTS)),
    "CREATE TABLE blobs (id BINARY(4) PRIMARY KEY, aggregatetype ENUM('File'), aggregateid VARBINARY(4) NOT NULL,"
    " payload BLOB)",
    "INSERT INTO blobs VALUES (0xFBFF0001, 'File', 0xFF00, 0x00FF7B), ('abcd', 'File', 'k', NULL)",
    "CREATE TABLE named (uuid INT PRIMARY KEY, kind TEXT, owner BIGINT NOT NULL, body TEXT NOT NULL, at DATETIME,"
    " price DECIMAL(12, 8), ratio DOUBLE, small FLOAT, flag BIT, day DATE, zoned TIMESTAMP NULL, doc JSON)",
    "INSERT INTO named VALUES (1, 'shop-order', 7, 'a', '2026-03-01', 12.5, 1e10, 0.1, 1, '2026-03-01',"
    """ '2026-03-01', '{"a": "\\\\""}'), (2, 'other', -1, 'b', NULL, -0.00000001, 0.5, NULL, 0, NULL, NULL, NULL)""",
    "CREATE TABLE orders (id INT PRIMARY KEY)",
    "INSERT INTO orders VALUES (1)",
    "DELETE FROM orders",
]

_USUAL = "events|texts|blobs"
_NAMED = {
    "table.field.event.id": "uuid",
    "table.field.event.key": "owner",
    "table.field.event.payload": "body",
    "table.field.event.timestamp": "at",
    "route.by.field": "kind",
    "route.topic.regex": r"(\w+)-(?<what>.*)",
    "route.topic.replacement": "${what}.$1.events",
}
_OTHERS = ["price", "ratio", "small", "flag", "day", "zoned", "doc", "at"]
_PLACED = "type:envelope:eventType, type:header, at:envelope, part:partition"
_EXPAND = {"table.expand.json.payload": "true"}
ROUTERS = {
    "default": (_USUAL, {}),
    "tombstones": (_USUAL, {"route.tombstone.on.empty.payload": "true"}),
    "expanded": (_USUAL, _EXPAND),
    "nulls": ("events", _EXPAND | {"table.json.payload.null.behavior": "optional_bytes"}),
    "placed": ("events", {"table.fields.additional.placement": _PLACED, "table.field.event.timestamp": "at"}),
    "versioned": (
        "events",
        _EXPAND | {"table.fields.additional.placement": "type:envelope", "table.field.event.schema.version": "version"},
    ),
    "missing": ("texts", {"table.fields.additional.placement": _PLACED, "table.field.additional.missing": "ignore"}),
    "headers": ("named", _NAMED | {"table.fields.additional.placement": ",".join(f"{n}:header" for n in _OTHERS)}),
    "fields": ("named", _NAMED | {"table.fields.additional.placement": ",".join(f"{n}:envelope" for n in _OTHERS)}),
}
"""The tables that each router gets, and its settings."""

_DELEGATE = {
    "delegate.converter.type": "org.apache.kafka.connect.json.JsonConverter",
    "delegate.converter.type.schemas.enable": "false",
}
CONVERTERS = {
    "serializer=json": debezium.JSON,
    "schemas=true": debezium.JSON_SCHEMAS,
    "serializer=avro": debezium.AVRO,
    "serializer=string": debezium.converters("org.apache.kafka.connect.storage.StringConverter"),
    "serializer=bytes": debezium.converters("io.debezium.converters.BinaryDataConverter", _DELEGATE),
}
"""Kafka Connect's converters, by the format's option that stands for each."""


def settings_of(router, phase):
    """With the snapshot's time.precision.mode, Debezium cannot take a message's time from a column."""
    tables, settings = ROUTERS[router]
    return tables, {name: value for name, value in settings.items() if phase == "stream" or "timestamp" not in name}


def connect_properties(router, converter, phase):
    tables, settings = settings_of(router, phase)
    return {
        "transforms": "outbox",
        "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.predicate": "chosen",
        "predicates": "chosen",
        "predicates.chosen.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
        "predicates.chosen.pattern": rf"tailrace\.shop\.({tables})",
        **{f"transforms.outbox.{name}": value for name, value in settings.items()},
        **CONVERTERS[converter],
    }


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """For the stream and for a snapshot: Debezium's job, our batches, and the connector's settings."""
    folder = tmp_path_factory.mktemp("outbox")
    debezium.classpath()
    with servers.own("mysql84", full=True) as server, closing(Tailrace(folder)) as tailrace:
        server.sql("CREATE DATABASE zz", "CREATE TABLE zz.zz_end (id INT PRIMARY KEY)", "FLUSH BINARY LOGS")
        since = server.position()
        with closing(server.database("shop")) as db:
            db.sql(*WORKLOAD)
        server.sql("INSERT INTO zz.zz_end VALUES (1)")
        found = {}
        for name, start, modes in (("stream", since, {}), ("snapshot", None, _OTHER_MODES)):
            outputs = {" ".join(each): connect_properties(*each, name) for each in product(ROUTERS, CONVERTERS)}
            properties = modes | {"extended.headers.enabled": "false"}
            job = debezium.Job(server, "shop,zz", folder / f"{name}.out", start, properties=properties, outputs=outputs)
            how = ("--from", start) if start else ("--snapshot", "only")
            found[name] = job, stored_by(tailrace, name, server.url, "--tables", "shop.*", *how), modes
        debezium.run(*(job for job, _, _ in found.values()))
    return found


def comparable(data, converter, schema, *, is_key):
    """A key's bytes choose its partition. A value may differ in how JSON spells its numbers and escapes."""
    if data is None:
        return None
    if converter == "serializer=avro":
        return json.loads(schema), data[5:]
    if is_key or converter == "serializer=string":
        return data
    try:
        return json.loads(data, object_pairs_hook=list)
    except ValueError:
        return data


@pytest.mark.parametrize("converter", CONVERTERS)
@pytest.mark.parametrize("router", ROUTERS)
@pytest.mark.parametrize("phase", ["stream", "snapshot"])
def test_every_message_equals_that_of_debezium_s_event_router(captured, phase, router, converter):
    job, batches, modes = captured[phase]
    tables, settings = settings_of(router, phase)
    options = {"outbox": "true", "outbox.predicate": rf"tailrace\.shop\.({tables})", **modes}
    options |= dict([converter.split("=")]) | {f"outbox.{name}": value for name, value in settings.items()}
    format, schemas = format_for("debezium", options), []
    format.schema_id = lambda request: schemas.append(request.schema) or len(schemas) - 1

    def decoded(data, is_key):
        schema = data and converter == "serializer=avro" and schemas[int.from_bytes(data[1:5])]
        return comparable(data, converter, schema, is_key=is_key)

    messages = [message for batch in batches for message in format.messages(batch)]
    records = [each for each in job.records(f"{router} {converter}") if not each.topic.startswith("tailrace.zz")]
    if phase == "snapshot":  # The two may read the tables in different orders.
        messages.sort(key=lambda each: each.topic or f"tailrace.shop.{each.table}")
        records.sort(key=lambda each: each.topic)
    assert [each.error for each in records if each.error] == []
    assert [each.topic or f"tailrace.shop.{each.table}" for each in messages] == [each.topic for each in records]
    routed = [(ours, theirs) for ours, theirs in zip(messages, records, strict=True) if ours.topic]
    assert routed
    for ours, theirs in routed:
        assert (list(ours.headers), ours.partition_hash) == (theirs.headers, theirs.partition)
        # Without a time of the row's own, Debezium gives a message the time at which it was processed.
        assert ours.timestamp == (theirs.timestamp if theirs.timestamp < _MARCH_2 else None)
        for part, is_key in (("key", True), ("value", False)):
            expected = getattr(theirs, part)
            if converter == "serializer=string" and expected and expected.startswith((b"Struct{", b"java.nio.")):
                continue  # That is Java's `toString`.
            expected = comparable(expected, converter, getattr(theirs, f"{part}_schema"), is_key=is_key)
            assert renamed(decoded(getattr(ours, part), is_key)) == renamed(expected)


def renamed(value):
    """Debezium names an envelope's schema after the first route that it saw with that payload schema."""
    return re.sub(r"(events|named)\.(Customer|other)\b", lambda found: _FIRST_ROUTES[found[1]], repr(value))
