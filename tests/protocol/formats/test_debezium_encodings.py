"""The compiled writer's Avro, read by fastavro. It must say what the JSON says, whatever a handler did to a row."""

import base64
import io
import json
import struct
from datetime import date, datetime
from decimal import Decimal

import fastavro
import pytest

from tailrace import Handler
from tailrace.protocol.batch.format import Ext, Op
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import format_for
from tailrace.protocol.formats.debezium import avro
from tailrace.protocol.formats.debezium.fields import BINARY_MODES, TIME_MODES
from tailrace.protocol.formats.debezium.schemas import members, typed
from tailrace.protocol.formats.debezium.schemas import struct as struct_schema
from tailrace.protocol.schema.table import Column, Table
from tailrace.testing import delete, insert, run, transaction, update
from tests.protocol.formats.test_debezium import messages, stored
from tests.protocol.payloads import ABSENT, ORDERS, VALUES, ext, order, payload, rows
from tests.support.errors import raises


class AvroFormat:
    """The format, with a list in place of the registry."""

    def __init__(self, options=None):
        self.requests = []
        self.format = format_for("debezium", {"serializer": "avro"} | (options or {}))
        self.format.schema_id = self.register

    def register(self, request):
        self.requests.append(request)
        return len(self.requests) - 1

    def read(self, source):
        return [(self.decode(each.key), self.decode(each.value)) for each in self.format.messages(stored(source))]

    def decode(self, data):
        return data and read_avro(data, self.requests[struct.unpack_from(">i", data, 1)[0]].schema)


def read_avro(data, schema):
    """Without logical types, fastavro gives the numbers and bytes that Connect's JSON has."""
    plain = json.loads(schema.replace('"logicalType"', '"ignored"'))
    value = fastavro.schemaless_reader(body := io.BytesIO(data[5:]), plain)
    assert (data[0], body.read()) == (0, b"")
    return value


def comparable(value):
    if isinstance(value, dict):
        return [(name, comparable(each)) for name, each in value.items()]
    if isinstance(value, list):
        return [comparable(each) for each in value]
    if isinstance(value, float):  # JSON has a FLOAT's shortest digits.
        return f"{value:.6g}"
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def assert_same_as_json(source, options):
    expected = [[json.loads(part or "null") for part in (each.key, each.value)] for each in messages(source, options)]
    assert expected
    assert comparable([list(each) for each in AvroFormat(options).read(source)]) == comparable(expected)


POINT = ext(Ext.GEOMETRY, b"\0\0\0\0\1\1\0\0\0" + struct.pack("<2d", 1.5, -2))
ITEMS = [item for _, item, _, _ in VALUES] + [POINT, 1, b"\xfb\xff" * 40, ext(Ext.TIME, "09:30:00.120"), ABSENT]
COLUMNS = {*(column for column, *_ in VALUES), Column("c", "bit", length=1), Column("c", "bit", length=12)}
MODES = [
    {"decimal.handling.mode": "string", "bigint.unsigned.handling.mode": "precise"},
    {"decimal.handling.mode": "double", "unwrap": "true"},
    *({"time.precision.mode": mode} for mode in TIME_MODES),
    *({"binary.handling.mode": mode} for mode in list(BINARY_MODES)[1:]),
]


@pytest.mark.parametrize("options", MODES, ids=lambda options: " ".join(options.values()))
def test_any_value_in_any_column_reads_as_it_does_in_json(options):
    for column in COLUMNS:
        variants = (column, column._replace(name="required", nullable=False), column._replace(name="d", default="0"))
        images = (image for item in ITEMS for image in (None, [item, item, item, 1]))
        table = Table("d", "t", (*variants, Column("other", "int")), ("required", "c"))
        assert_same_as_json(payload([table], rows(Op.INSERT, *images)), options | {"unwrap": "true"})


CHANGES = payload(
    [ORDERS],
    rows(Op.READ, None, order(1), tx="snapshot-1"),
    rows(Op.UPDATE, order(1), order(2), order(2), order(2, note=None)),
    rows(Op.UPDATE, [2, ABSENT, ABSENT], [ABSENT, "hidden", "x"]),
    rows(Op.DELETE, order(2), None),
)
UNWRAPPED = {
    "unwrap": "true",
    "unwrap.delete.tombstone.handling.mode": "rewrite-with-tombstone",
    "unwrap.add.fields": "op,ts_ms,source.ts_ms,snapshot,gtid,row,total_order,table:origin",
}


@pytest.mark.parametrize("options", [{}, UNWRAPPED, {"message.key.columns": "shop.orders:i."}])
def test_each_kind_of_change_reads_as_it_does_in_json(options):
    assert_same_as_json(CHANGES, options)


def test_a_schema_is_requested_once_and_says_why_it_is_unusual():
    format = AvroFormat()
    assert format.read(CHANGES) == format.read(CHANGES)
    assert [(each.record_name, each.is_key, each.absent, each.retyped) for each in format.requests] == [
        ("tailrace.shop.orders.Envelope", False, (), ()),
        ("tailrace.shop.orders.Key", True, (), ()),
        ("tailrace.shop.orders.Envelope", False, ("id", "note", "total"), ("total",)),
    ]


def test_a_batch_is_written_whole_after_the_registry_has_failed_in_its_middle():
    format = AvroFormat()

    def fail_for_keys(request):
        if request.is_key:
            raise TailraceError("down")
        return format.register(request)

    format.format.schema_id = fail_for_keys
    with pytest.raises(TailraceError):
        format.read(CHANGES)
    format.format.schema_id = format.register
    assert format.read(CHANGES) == AvroFormat().read(CHANGES)


def test_keys_and_values_may_differ_in_their_encoding_and_headers_stay_json():
    format, plain = (
        AvroFormat({"key.serializer": "json", "key.schemas": "true"}),
        messages(CHANGES, {"schemas": "true"}),
    )
    found = format.format.messages(stored(CHANGES))
    assert [(each.key, each.headers) for each in found] == [(each.key, each.headers) for each in plain]
    assert format.decode(found[0].value)["after"]["id"] == 1
    assert messages(CHANGES, {"schemas": "true", "key.schemas": "false"})[0].key == b'{"id":1}'


@pytest.mark.parametrize(
    ("names", "options", "code"),
    [
        (("a-b", "c"), {}, "format.avro_name"),
        (("a-b", "a b"), {"field.name.adjustment.mode": "avro"}, "format.duplicate_field"),
        (("__op", "c"), UNWRAPPED, "format.duplicate_field"),
        (("a", "b"), {"message.key.columns": "d.t:b"}, "format.key_column_absent"),
    ],
)
def test_a_row_that_has_no_certain_message_is_an_error(names, options, code):
    table = Table("d", "t", tuple(Column(name, "int") for name in names))
    with raises(code):
        AvroFormat(options).read(payload([table], rows(Op.INSERT, None, [1, ABSENT])))


def test_a_message_that_is_not_a_row_is_encoded_as_fastavro_does():
    fields = members("a:int64 b:string? c:boolean d:double e:bytes f:int32?")
    fields += [typed("array") | {"items": members("x:float")[0], "field": name} for name in "gh"]
    schema = struct_schema([*fields, typed("string") | {"default": "x", "field": "i"}], "a.B", optional=False)
    value = {"a": -(2**63), "b": "é" * 70, "c": True, "d": 0.1, "e": b"\xff", "f": None, "g": [1.5], "h": [], "i": None}
    fastavro.schemaless_writer(expected := io.BytesIO(), avro.avro_schema(schema), value)
    assert avro.encode(schema, value) == expected.getvalue()


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (int, 2**40, 2**40),
        (float, 1, 1.0),
        (Decimal, Decimal("1.5"), {"scale": 1, "value": b"\x0f"}),
        (datetime, datetime(1970, 1, 1, 0, 0, 1), 1_000_000),
        (date, date(1970, 1, 3), 2),
        (dict, {"a": 1}, '{"a":1}'),
    ],
)
def test_a_column_that_a_handler_declares_has_one_avro_schema_whatever_a_batch_holds(kind, value, expected):
    class Adding(Handler):
        def before(self, events):
            for row in events.rows():
                row.add_column("new", kind)
                if row.after and row.after["id"] > 1:
                    row.after["new"] = value
            return events

    avro, old = AvroFormat(), {"id": 2}
    changes = insert("shop.t", {"id": 1}), update("shop.t", old, {}), delete("shop.t", old)
    values = [avro.read(run(Adding(), transaction(each)))[0][1] for each in changes]
    images = [[image and image["new"] for image in (each["before"], each["after"])] for each in values]
    assert images == [[None, None], [None, expected], [None, None]]
    assert len({each.schema for each in avro.requests if not each.is_key}) == 1
