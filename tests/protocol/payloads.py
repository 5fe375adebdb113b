"""Payloads built with msgpack alone, as batch/format.py specifies them."""

import json
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import msgpack

from tailrace.protocol.batch.events import Events
from tailrace.protocol.batch.format import Batch, Ext, Op, RecordType, Summary
from tailrace.protocol.batch.values import JSON_NULL, Geometry
from tailrace.protocol.formats.tailrace import _tailrace
from tailrace.protocol.schema.table import Column, Table

TX = "3e11fa47-71ca-11e1-9e33-c80aa9429562:23"
TIME = 1772357400123456
ABSENT = msgpack.ExtType(Ext.ABSENT, b"\0")


class Single(float):
    """Packed in 32 bits."""


def ext(code, data):
    return msgpack.ExtType(int(code), data.encode() if isinstance(data, str) else data)


def pack(value):
    if isinstance(value, list):
        return msgpack.Packer().pack_array_header(len(value)) + b"".join(map(pack, value))
    return msgpack.packb(value, use_single_float=isinstance(value, Single))


def record(kind, *rest, tx=TX, time=TIME):
    return [kind, tx, time, "binlog.000002", 568, 1, *rest]


def rows(op, *images, table=0, ordinal=0, **head):
    return record(RecordType.ROWS, 9, table, op, ordinal, list(images), **head)


def payload(tables, *records):
    return pack([[number, table.pack()] for number, table in enumerate(tables)]) + b"".join(map(pack, records))


def events_of(tables, *records):
    summary = Summary(tables=[(table.db, table.name) for table in tables])
    return Events.from_batch(Batch(payload(tables, *records), summary))


def text(source):
    """The lines of a payload or of some events."""
    data = source if isinstance(source, bytes) else Events(source).to_batch().payload
    return _tailrace.lines(data).decode()


def lines(source):
    return [json.loads(line) for line in text(source).split("\n")[:-1]]


def unpacked(events):
    """The tables and records that the events are written as."""
    unpacker = msgpack.Unpacker()
    unpacker.feed(Events(events).to_batch().payload)
    tables, *records = unpacker
    return [Table.unpack(packed) for _, packed in tables], records


def one_value(column, stored):
    """An insert into a table of this column and `other`."""
    table = Table("d", "t", (column, Column("other", "int")))
    return [table], rows(Op.INSERT, None, [stored, 1])


def column(kind, scale=None):
    return Column("c", kind, scale=scale)


ORDERS = Table(
    "shop", "orders", (Column("id", "int"), Column("total", "decimal", scale=2), Column("note", "text")), ("id",)
)


def order(key, total="9.50", note="n"):
    return [key, ext(Ext.DECIMAL, total), note]


DOCUMENT = r'{"a":1.50, "b" : [1e2,null,"\u00e9\/"],"c":12345678901234567890.123456789}'
LONG_DECIMAL = "9" * 35 + "." + "1" * 30

# A column, what a payload holds, the value in Python, and its JSON text.
VALUES = [
    (column("int"), None, None, "null"),
    (column("int"), -33, -33, "-33"),
    (column("bigint"), -(2**63), -(2**63), "-9223372036854775808"),
    (column("bigint"), 2**64 - 1, 2**64 - 1, "18446744073709551615"),
    (column("decimal", 2), ext(Ext.DECIMAL, "-9.50"), Decimal("-9.50"), '"-9.50"'),
    (column("decimal", 0), ext(Ext.DECIMAL, "100"), Decimal("100"), '"100"'),
    (column("decimal", 10), ext(Ext.DECIMAL, "0.0000000000"), Decimal("0E-10"), '"0.0000000000"'),
    (column("decimal", 30), ext(Ext.DECIMAL, LONG_DECIMAL), Decimal(LONG_DECIMAL), f'"{LONG_DECIMAL}"'),
    (column("float"), Single(0.1), 0.1, "0.1"),
    (column("float"), Single(123456789), 123456790.0, "123456790.0"),
    (column("float"), Single(3.4028234663852886e38), 3.4028235e38, "3.4028235e+38"),
    (column("float"), Single(struct.unpack(">f", b"\x15\xae\x43\xfd")[0]), 7.038531e-26, "7.038531e-26"),
    (column("double"), -0.0, -0.0, "-0.0"),
    (column("double"), 5e-324, 5e-324, "5e-324"),
    (column("text"), 'é"\\\n\0快😀', 'é"\\\n\0快😀', r'"é\"\\\n\u0000快😀"'),
    (column("enum"), "", "", '""'),
    (column("set"), ["b", "a"], ["b", "a"], '["b","a"]'),
    (column("set"), [], [], "[]"),
    (column("blob"), b"\xff\0", b"\xff\0", '"/wA="'),
    (column("date"), ext(Ext.DATE, "0001-03-01"), date(1, 3, 1), '"0001-03-01"'),
    (column("date"), ext(Ext.DATE, "0000-00-00"), "0000-00-00", '"0000-00-00"'),
    (column("date"), ext(Ext.DATE, "2026-02-30"), "2026-02-30", '"2026-02-30"'),
    (
        column("datetime", 3),
        ext(Ext.DATETIME, "2026-03-01T09:30:00.120"),
        datetime(2026, 3, 1, 9, 30, 0, 120000),
        '"2026-03-01T09:30:00.120"',
    ),
    (
        column("timestamp", 0),
        ext(Ext.TIMESTAMP, "2026-03-01T09:30:00Z"),
        datetime(2026, 3, 1, 9, 30, tzinfo=UTC),
        '"2026-03-01T09:30:00Z"',
    ),
    (
        column("timestamp", 1),
        ext(Ext.TIMESTAMP, "0000-00-00T00:00:00.0Z"),
        "0000-00-00T00:00:00.0Z",
        '"0000-00-00T00:00:00.0Z"',
    ),
    (column("time", 4), ext(Ext.TIME, "-100:00:01.2500"), -timedelta(hours=100, seconds=1.25), '"-100:00:01.2500"'),
    (column("time", 6), ext(Ext.TIME, "-00:00:00.000001"), -timedelta(microseconds=1), '"-00:00:00.000001"'),
    (column("time", 0), ext(Ext.TIME, "838:59:59"), timedelta(hours=839, seconds=-1), '"838:59:59"'),
    (column("json"), None, None, "null"),
    (column("json"), ext(Ext.JSON, "null"), JSON_NULL, "null"),
    (column("json"), ext(Ext.JSON, '"x"'), "x", '"x"'),
    (column("json"), ext(Ext.JSON, "true"), True, "true"),
    (column("json"), ext(Ext.JSON, DOCUMENT), json.loads(DOCUMENT), DOCUMENT),
    (column("json"), ext(Ext.JSON, f'["{"x" * 300}"]'), ["x" * 300], f'["{"x" * 300}"]'),
    (column("json"), ext(Ext.JSON, f'["{"x" * 70000}"]'), ["x" * 70000], f'["{"x" * 70000}"]'),
    (column("point"), ext(Ext.GEOMETRY, b"\xe6\x10\0\0abc"), Geometry(4326, b"abc"), '{"srid":4326,"wkb":"YWJj"}'),
    (column("vector"), ext(Ext.VECTOR, struct.pack("<2f", 0.1, -2)), [0.1, -2.0], "[0.1,-2.0]"),
]
VALUE_NAMES = [f"{kind.type} {written[:24]}" for kind, _, _, written in VALUES]
