"""The outbox router, where Debezium stops or loses a value. test_debezium_outbox_peer.py compares the rest."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tailrace.protocol.batch.format import Op
from tailrace.protocol.formats import format_for
from tailrace.protocol.schema.table import Column, Table
from tailrace.testing import delete, insert, transaction, truncate, update
from tests.protocol.formats.test_debezium import lines, messages, stored
from tests.protocol.formats.test_debezium_encodings import AvroFormat
from tests.protocol.payloads import ABSENT, payload, rows
from tests.support.errors import raises

OUTBOX = {"outbox": "true"}
EXPAND = OUTBOX | {"outbox.table.expand.json.payload": "true"}
EVENT = {"id": 1, "aggregatetype": "Order", "aggregateid": "7", "payload": "made"}
TABLE = Table("shop", "outbox", (Column("id", "int"), *(Column(name, "text") for name in list(EVENT)[1:])), ("id",))


def event(**changes):
    return transaction(insert("shop.outbox", EVENT | changes))


def test_only_inserts_into_the_chosen_tables_are_routed_and_the_others_stay_changes(caplog):
    changes = transaction(
        insert("shop.outbox", EVENT),
        update("shop.outbox", EVENT, {"payload": "secret"}),
        update("shop.outbox", EVENT, {"payload": "secret"}),
        delete("shop.outbox", EVENT),
        truncate("shop.outbox"),
        insert("shop.orders", {"id": 7}),
    )
    for choice in ({"outbox.tables": r"shop\.out.*"}, {"outbox.predicate": ".*orders", "outbox.negate": "true"}):
        options = OUTBOX | choice | {"unwrap": "true", "skipped.operations": "none"}
        assert lines(changes, options) == ["made", {"id": 7}]
        caplog.clear()
        assert [
            (each.topic, each.key, each.value) for each in messages(changes, options | {"serializer": "string"})
        ] == [
            ("outbox.event.Order", b"7", b"made"),
            (None, b'{"id":7}', b'{"id":7}'),
        ]
        assert [(each.levelname, "secret" in each.message) for each in caplog.records] == [("WARNING", False)]
    with raises("format.outbox_update", "shop.outbox", "outbox.table.op.invalid.behavior=warn"):
        messages(changes, OUTBOX | {"outbox.table.op.invalid.behavior": "fatal"})


def test_the_rows_that_an_online_schema_change_copies_are_not_sent_again():
    shadow = TABLE._replace(name="_outbox_gho", shadow_of="outbox")
    copied = payload([shadow], rows(Op.INSERT, None, list(EVENT.values())))
    assert messages(copied, OUTBOX | {"outbox.tables": "shop.outbox"}) == []
    assert len(messages(copied, OUTBOX | {"outbox.tables": "shop.other"})) == 1


def test_an_event_without_a_route_goes_to_the_table_s_topic_and_null_stays_null(caplog):
    columns = tuple(column._replace(default="'x'") for column in TABLE.columns)
    source = payload([TABLE._replace(columns=columns)], rows(Op.INSERT, None, [1, None, None, None]))
    (message,) = messages(source, OUTBOX | {"schemas": "true"})
    assert (message.topic, json.loads(message.key)["payload"], json.loads(message.value)["payload"]) == (None,) * 3
    assert "has no route in aggregatetype" in caplog.text


def test_bytes_are_written_as_they_are_and_an_empty_key_is_hashed():
    (message,) = messages(event(payload=b"\xff\0", aggregateid=""), OUTBOX | {"serializer": "string"})
    assert (message.value, message.partition_key) == (b"\xff\0", b"")


@pytest.mark.parametrize("mode", ["adaptive_time_microseconds", "connect", "isostring", "nanoseconds"])
@pytest.mark.parametrize("zone", [None, UTC])
def test_a_message_takes_its_time_from_a_datetime_or_timestamp_in_any_mode(mode, zone):
    options = OUTBOX | {"outbox.table.field.event.timestamp": "AT", "time.precision.mode": mode}
    times = [datetime(2026, 3, 1, 0, 0, 0, 123456, zone), datetime(1960, 1, 1, tzinfo=zone)]
    assert [messages(event(at=at), options)[0].timestamp for at in times] == [1_772_323_200_123, None]


FITTING = [
    '[{"a": 1}, {"a": 2.5}, {"a": 3000000000}]',
    '{"lines": [{"at": {"x": 1, "y": 2}}, {"at": {"x": 3, "y": 4}}], "grid": [[], [1]], "none": [null]}',
    '{"big": 10000000000000000000000}',
]
UNFITTING = [
    '{"mixed": [1, "a", {"b": [true]}]}',
    '{"numbers": [9007199254740993, 0.5]}',
    '{"far": 1e999}',
    '{"half": "\\ud800"}',
]


def exact(text):
    return json.loads(text, parse_float=Decimal)


@pytest.mark.parametrize("text", [*FITTING, *UNFITTING, '{"items": [],\n"total": 12345678901234567.89, "e": 1e-999}'])
def test_without_schemas_an_expanded_payload_keeps_every_value(text):
    assert exact(messages(event(payload=text), EXPAND)[0].value) == exact(text)
    placed = EXPAND | {"outbox.table.fields.additional.placement": "aggregateid:envelope:null"}
    (line,) = format_for("debezium", placed).lines(stored(event(payload=text))).splitlines()
    assert exact(line) == {"payload": exact(text), "null": "7"}


@pytest.mark.parametrize(
    "text", [*FITTING, *UNFITTING, "[" * 5000 + "]" * 5000, '{"a": NaN}', '{"a-b": 1, "a_b": 2}', '{"a": {"": 1}}']
)
def test_with_schemas_a_payload_is_expanded_if_a_schema_can_hold_it_and_else_stays_text(text):
    assert AvroFormat(EXPAND).read(event(payload=text)) == [("7", json.loads(text) if text in FITTING else text)]


def test_objects_in_an_array_share_their_members_and_avro_gets_names_that_it_accepts():
    text = '{"line-items": [{"at": {"x": 1}}, {"at": {"y": 2}, "gone": null}]}'
    expected = {"line_items": [{"at": {"x": 1, "y": None}}, {"at": {"x": None, "y": 2}}]}
    assert AvroFormat(EXPAND).read(event(payload=text)) == [("7", expected)]


@pytest.mark.parametrize(
    ("option", "value", "problem"),
    [
        ("table.field.event.payload", "body", "does not exist"),
        ("table.fields.additional.placement", "type:header", "does not exist"),
        ("table.fields.additional.placement", "payload:partition", "not an integer"),
        ("table.field.event.schema.version", "payload", "not an integer"),
        ("table.field.event.timestamp", "id", "not a DATETIME"),
    ],
)
def test_a_column_that_cannot_be_used_is_refused_and_the_way_on_works(option, value, problem):
    options = OUTBOX | {f"outbox.{option}": value}
    with raises("format.outbox_column", "shop.outbox", option, problem, "outbox.tables"):
        messages(event(), options)
    assert lines(event(), options | {"outbox.tables": "shop.other"})[0]["after"] == EVENT


def test_a_row_that_lacks_a_column_is_refused():
    with raises("format.outbox_column", "payload", "binlog_row_image"):
        messages(payload([TABLE], rows(Op.INSERT, None, [1, "Order", "7", ABSENT])), OUTBOX)


def test_an_additional_column_that_a_row_lacks_can_be_left_out():
    table = TABLE._replace(columns=(*TABLE.columns, Column("trace", "text")))
    source = payload([table], rows(Op.INSERT, None, [*EVENT.values(), ABSENT], None, [*EVENT.values(), "t"]))
    options = OUTBOX | {"outbox.table.fields.additional.placement": "trace:header"}
    with raises("format.outbox_column", "trace", "outbox.table.field.additional.missing=ignore"):
        messages(source, options)
    found = messages(source, options | {"outbox.table.field.additional.missing": "ignore"})
    assert [dict(each.headers).get("trace") for each in found] == [None, b"t"]


@pytest.mark.parametrize(
    "options",
    [
        {"outbox.tables": "shop.outbox"},
        {"key.serializer": "bytes"},
        *(
            OUTBOX | {f"outbox.{name}": value}
            for name, value in [
                ("tables", ","),
                ("tables", "("),
                ("predicate", "("),
                ("negate", "true"),
                ("route.by.field", ""),
                ("route.topic.regex", "(.*)"),
                ("table.op.invalid.behavior", "skip"),
                ("table.fields.additional.placement", "type"),
                ("table.fields.additional.placement", "type:key"),
                ("table.fields.additional.placement", "type:envelope:payload"),
            ]
        ),
    ],
)
def test_an_option_that_cannot_work_is_refused_at_the_start(options):
    with raises("format.invalid_option", list(options)[-1]):
        format_for("debezium", options)
