"""What real Debezium cannot show: edited rows, partial images, options. test_debezium_peer.py has the rest."""

import base64
import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from tailrace.protocol.batch.events import Events
from tailrace.protocol.batch.format import Batch, Ext, Op, Summary
from tailrace.protocol.batch.values import Geometry
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import format_for
from tailrace.protocol.position import Position
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.store_metadata import StoredBatch
from tests.protocol.payloads import ABSENT, ORDERS, TIME, TX, events_of, ext, one_value, order, payload, rows
from tests.support.cluster import parsed
from tests.support.errors import raises


def stored(source):
    batch = Batch(source, Summary()) if isinstance(source, bytes) else Events(source).to_batch()
    return StoredBatch(1, Position("binlog.000002", 4), batch, TIME + 5)


def lines(source, options=None):
    return parsed(format_for("debezium", options or {}).lines(stored(source)).decode())


def messages(source, options=None):
    return format_for("debezium", options or {}).messages(stored(source))


def described(source, side="after"):
    """Each field of the only row's image, with its schema and its value, which must not depend on `schemas`."""
    (line,), (bare,) = lines(source, {"schemas": "true"}), lines(source)
    assert line["payload"] == bare
    (schema,) = (each for each in line["schema"]["fields"] if each["field"] == side)
    assert [field["field"] for field in schema["fields"]] == list(bare[side])
    return {field["field"]: (field, bare[side][field["field"]]) for field in schema["fields"]}


def type_of(schema):
    return schema.get("name", schema["type"]).rpartition(".")[2]


def unscaled(number):
    """As Java's BigInteger.toByteArray()."""
    return base64.b64encode(
        number.to_bytes((~number if number < 0 else number).bit_length() // 8 + 1, signed=True)
    ).decode()


def values_of(column, items):
    source = payload([Table("d", "t", (column,))], *(rows(Op.INSERT, None, [item]) for item in items))
    return [line["after"]["c"] for line in lines(source)]


MONEY = Column("c", "decimal", length=6, scale=2)
MOMENT = datetime(2026, 3, 1, 9, 30, 0, 123456)


@pytest.mark.parametrize(
    ("column", "value", "kind", "written"),
    [
        (Column("c", "int"), "hidden", "string", "hidden"),
        (Column("c", "int"), 2**31, "int64", 2**31),
        (Column("c", "int"), -(2**31), "int32", -(2**31)),
        (Column("c", "smallint"), -(2**15) - 1, "int64", -(2**15) - 1),
        (Column("c", "bigint"), 2**63, "VariableScaleDecimal", {"scale": 0, "value": unscaled(2**63)}),
        (Column("c", "bigint"), 10**30, "Json", str(10**30)),
        (Column("c", "tinyint"), True, "boolean", True),
        (Column("c", "bit", length=1), 2, "int64", 2),
        (Column("c", "bit", length=1), False, "boolean", False),
        (Column("c", "bit", length=8), 256, "int64", 256),
        (Column("c", "double"), 3, "double", 3.0),
        (Column("c", "double"), 2**53 + 1, "int64", 2**53 + 1),
        (Column("c", "float"), 0.1234567890123, "double", 0.1234567890123),
        (MONEY, -7, "Decimal", unscaled(-700)),
        (MONEY, Decimal("1.5"), "Decimal", unscaled(150)),
        (MONEY, Decimal("1.005"), "VariableScaleDecimal", {"scale": 3, "value": unscaled(1005)}),
        (MONEY, Decimal("1e200"), "string", f"{10**200}.00"),
        (MONEY, 1.5, "double", 1.5),
        (Column("c", "datetime", scale=0), MOMENT.replace(microsecond=5000), "Timestamp", 1772357400005),
        (Column("c", "datetime", scale=3), MOMENT, "string", "2026-03-01T09:30:00.123456"),
        (Column("c", "datetime", scale=6), MOMENT.replace(tzinfo=UTC), "string", "2026-03-01T09:30:00.123456Z"),
        (Column("c", "datetime", scale=6), MOMENT.date(), "string", "2026-03-01"),
        (Column("c", "time", scale=0), -timedelta(days=99, microseconds=1), "MicroTime", -8553600000001),
        (Column("c", "text"), {"a": ["x y", 1]}, "Json", '{"a":["x y",1]}'),
        (Column("c", "text"), b"\xff", "bytes", "/w=="),
        (Column("c", "point"), Geometry(0, b"line"), "Geometry", {"wkb": "bGluZQ==", "srid": None}),
    ],
)
def test_a_value_that_does_not_fit_its_column_takes_a_type_of_its_own(column, value, kind, written):
    events = events_of(*one_value(column, None))
    events[0].after["c"] = value
    schema, found = described(events)["c"]
    assert (type_of(schema), found, type(found)) == (kind, written, type(written))


def test_a_null_makes_its_field_optional_and_takes_its_default_away():
    column = Column("c", "int", nullable=False, default="7")
    assert described(payload(*one_value(column, 1)))["c"][0] == {
        "type": "int32",
        "optional": False,
        "default": 7,
        "field": "c",
    }
    assert described(payload(*one_value(column, None)))["c"] == (
        {"type": "int32", "optional": True, "field": "c"},
        None,
    )


def test_schemas_and_keys_follow_a_handlers_columns_and_names():
    events = events_of([ORDERS], rows(Op.UPDATE, order(1), order(1)))
    row = events[0]
    row.table = "sales"
    for image in row.before, row.after:
        del image["note"]
        image |= {"id": "one", "tax": Decimal("0.125"), "day": date(1970, 1, 3)}
    row.before["total"] = "hidden"
    assert {name: (type_of(schema), value) for name, (schema, value) in described(events).items()} == {
        "id": ("string", "one"),
        "total": ("Decimal", unscaled(950)),
        "tax": ("VariableScaleDecimal", {"scale": 3, "value": unscaled(125)}),
        "day": ("Date", 2),
    }
    assert type_of(described(events, "before")["total"][0]) == "string"
    (message,) = messages(events, {"schemas": "true", "topic.prefix": "p"})
    key = json.loads(message.key)
    assert (message.table, key["schema"]["name"], key["payload"]) == ("sales", "p.shop.sales.Key", {"id": "one"})
    assert key["schema"]["fields"][0]["type"] == "string"


def test_a_new_integers_form_does_not_depend_on_the_rows_beside_it():
    events = events_of([ORDERS], rows(Op.INSERT, None, order(1), None, order(2)))
    events[0].after["hash"], events[1].after["hash"] = 2**63, 5
    assert [line["after"]["hash"] for line in lines(events)] == [{"scale": 0, "value": unscaled(2**63)}, 5]


def test_rows_of_one_event_keep_distinct_places_when_a_handler_drops_one():
    events = events_of([ORDERS], rows(Op.INSERT, None, order(1), None, order(2), None, order(3)))
    assert [line["source"]["row"] for line in lines([events[0], events[2]])] == [0, 1]


@pytest.mark.parametrize("new", [1, 2, ABSENT])
def test_a_column_that_the_log_lacks_is_left_out_and_its_update_stays_one(new):
    source = payload([ORDERS], rows(Op.UPDATE, [1, ABSENT, ABSENT], [new, ABSENT, "x"]))
    assert list(described(source, "before")) == ["id"]
    assert list(described(source)) == ["id", "note"][new is ABSENT :]
    (message,) = messages(source)
    assert (json.loads(message.value)["op"], json.loads(message.key)) == ("u", {"id": 1 if new is ABSENT else new})


@pytest.mark.parametrize(
    ("options", "ops"),
    [
        ({}, ["d", None, "c"]),
        ({"tombstones.on.delete": "false"}, ["d", "c"]),
        ({"skipped.operations": "d,t"}, ["c"]),
        ({"skipped.operations": "u"}, []),
    ],
)
def test_the_messages_of_a_key_change_have_ids_of_their_own(options, ops):
    found = messages(payload([ORDERS], rows(Op.UPDATE, order(1), order(2))), options)
    assert [message.value and json.loads(message.value)["op"] for message in found] == ops
    assert len({message.id for message in found}) == len(found)


@pytest.mark.parametrize(
    ("tx", "gtid"), [(TX, TX), ("0-1-7", "0-1-7"), ("binlog.000002:4", None), ("snapshot-1", None)]
)
def test_only_a_gtid_is_called_one(tx, gtid):
    assert lines(payload([ORDERS], rows(Op.INSERT, None, order(1), tx=tx)))[0]["source"]["gtid"] == gtid


@pytest.mark.slow
def test_without_a_gtid_the_time_is_the_statements_also_after_a_handler(shop, tailrace):
    since = shop.server.position()
    shop.sql("SET timestamp=1700000000.5", "INSERT INTO t VALUES (1,'a')")
    tailrace.write(
        "edit.py",
        "from tailrace import Handler\n"
        "class Edit(Handler):\n"
        "    def before(self, events):\n"
        "        for row in events.rows():\n"
        "            row.after['v'] = 2\n"
        "        return events\n",
    )
    done = tailrace("run", shop.url, "--from", since, "--until-end", "--format", "debezium", "--handler", "edit:Edit")
    (line,) = parsed(done.stdout)
    assert (line["after"], line["source"]["ts_us"], line["source"]["gtid"]) == ({"id": 1, "v": 2}, 17 * 10**14, None)


def test_decimals_of_every_size_are_the_shortest_twos_complement():
    dice = random.Random(1)
    numbers = [sign * (2**bits + step) for bits in range(215) for step in (-1, 0, 1) for sign in (1, -1)]
    numbers += [dice.randint(-(10**digits), 10**digits) for digits in range(65) for _ in range(9)]
    texts = [f"{'-' * (number < 0)}{abs(number) // 100}.{abs(number) % 100:02}" for number in numbers]
    assert values_of(MONEY, [ext(Ext.DECIMAL, text) for text in texts]) == list(map(unscaled, numbers))


def test_days_are_counted_as_the_calendar_does_and_one_that_it_lacks_is_null():
    days = [date.fromordinal(number) for number in range(1, date.max.toordinal(), 367)] + [date(2000, 2, 29), date.max]
    odd = ["1900-02-29", "2026-04-31", "2026-00-01", "2026-13-01", "0000-01-01"]
    found = values_of(Column("c", "date"), [ext(Ext.DATE, str(day)) for day in (*days, *odd)])
    assert found == [(day - date(1970, 1, 1)).days for day in days] + [None] * len(odd)


def test_a_document_keeps_its_meaning_however_it_is_spelled():
    document = r'{"a\\":"1e5, \": \\", "b" : [1e20,-2.5E-3,1.5e-16,true,1.00000000000000000001e3],"é":"\u00e9"}'
    (text,) = values_of(Column("c", "json"), [ext(Ext.JSON, document)])
    assert json.loads(text) == json.loads(document)
    assert "1.00000000000000000001e3" in text


@pytest.mark.parametrize(
    ("column", "default"),
    [
        (Column("c", "varchar", default="_utf8mb4'it''s'"), "it's"),
        (Column("c", "binary", length=3, default="0x41"), "QQAA"),
        (Column("c", "int", default="'1.5'"), 2),
        (Column("c", "varchar", default="concat('a','b')"), None),
        (Column("c", "double", default="1e999"), None),
        (Column("c", "int", default="'many'"), None),
        (Column("c", "timestamp", scale=0, default="'2020-01-02 03:04:05'"), None),
    ],
)
def test_a_default_is_named_only_where_it_is_certain(column, default):
    line = lines(payload(*one_value(column, None)), {"schemas": "true"})[0]
    assert line["schema"]["fields"][1]["fields"][0].get("default") == default


@pytest.mark.parametrize(
    ("name", "value"),
    [("schemas", "yes"), ("decimal.handling.mode", "exact"), ("skipped.operations", "r"), ("topic.prefix", "a {b}")],
)
def test_an_option_with_a_wrong_value_is_refused_by_name(name, value):
    with raises("format.invalid_option", name, kind=UsageError):
        format_for("debezium", {name: value})
