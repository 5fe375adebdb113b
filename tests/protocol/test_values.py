import copy
import decimal
import enum
import ipaddress
import json
import math
import pickle
import random
import struct
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest

from tailrace.protocol.batch.events import Events, Row
from tailrace.protocol.batch.format import Batch, Ext, Op, RecordType, Summary
from tailrace.protocol.batch.values import JSON_NULL, Geometry
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Table
from tests.protocol.payloads import (
    DOCUMENT,
    LONG_DECIMAL,
    VALUE_NAMES,
    VALUES,
    Single,
    column,
    events_of,
    ext,
    lines,
    one_value,
    pack,
    payload,
    record,
    rows,
    text,
)
from tests.support.errors import raises

every_value = pytest.mark.parametrize(("kind", "stored", "value", "written"), VALUES, ids=VALUE_NAMES)


def row_with(kind, stored):
    return events_of(*one_value(kind, stored))[0]


def json_of(row):
    return text([row]).partition('"after":{"c":')[2].rpartition(',"other"')[0]


@every_value
def test_each_type_has_its_python_form(kind, stored, value, written):
    found = row_with(kind, stored).after["c"]
    assert (type(found), found) == (type(value), value)
    assert isinstance(value, dict) or repr(found) == repr(value)


@every_value
@pytest.mark.parametrize(
    "clone", [lambda row: row, copy.copy, copy.deepcopy, lambda row: pickle.loads(pickle.dumps(row))]
)
def test_a_value_keeps_its_bytes_when_another_column_is_edited(kind, stored, value, written, clone):
    row = row_with(kind, stored)
    row.after = {**row.after, "other": 2}
    assert Events([clone(row)]).to_batch().payload.endswith(pack([stored, 2]))


@every_value
def test_a_value_keeps_its_bytes_and_type_when_its_column_is_renamed(kind, stored, value, written):
    row = row_with(kind, stored)
    row.after["new"] = row.after.pop("c")
    batch = Events([row]).to_batch()
    assert batch.payload.endswith(pack([1, stored]))
    assert Events.from_batch(batch)[0].definition.columns[1] == kind._replace(name="new")


@every_value
def test_a_value_in_a_new_row_of_the_same_table_is_written_the_same(kind, stored, value, written):
    old = row_with(kind, stored)
    found = json_of(Row(definition=old.definition, after=copy.deepcopy(old.after)))
    assert found == written or (
        written == DOCUMENT and json.loads(found, parse_float=str) == json.loads(written, parse_float=str)
    )


def test_any_float_keeps_its_32_bits_in_a_new_row():
    numbers = [number for number in struct.unpack("3000f", random.Random(4).randbytes(12000)) if math.isfinite(number)]
    table = Table("d", "t", (column("float"),))
    events = events_of([table], rows(Op.INSERT, *(image for each in numbers for image in (None, [Single(each)]))))
    for row, number in zip(events, numbers, strict=True):
        assert Events([Row(definition=table, after=row.after)]).to_batch().payload.endswith(pack(Single(number)))


def test_decimals_do_not_depend_on_the_context():
    with decimal.localcontext(prec=3, capitals=0, traps=[decimal.Inexact, decimal.Rounded]):
        row = row_with(column("decimal", 30), ext(Ext.DECIMAL, LONG_DECIMAL))
        assert str(row.after["c"]) == LONG_DECIMAL
        row.after["c"] = Decimal("1.23456E-25")
        assert json_of(row) == '"0.000000000000000000000000123456"'


def test_an_edit_inside_a_document_is_noticed_and_its_other_numbers_keep_their_spelling():
    row = row_with(column("json"), ext(Ext.JSON, DOCUMENT))
    assert Decimal(str(row.after["c"]["c"])) == Decimal("12345678901234567890.123456789")
    row.after["c"]["b"].append(5)
    assert json.loads(json_of(row), parse_float=str) == {
        "a": "1.50",
        "b": ["1e2", None, "é/", 5],
        "c": "12345678901234567890.123456789",
    }


@pytest.mark.parametrize("equal", [True, 1.0])
def test_an_edit_is_noticed_even_if_python_finds_the_values_equal(equal):
    row = row_with(column("json"), ext(Ext.JSON, "[1]"))
    row.after["c"][0] = equal
    assert json_of(row) == json.dumps([equal])


def test_an_edit_inside_a_set_is_noticed():
    row = row_with(column("set"), ["a", "b"])
    row.after["c"].remove("a")
    assert json_of(row) == '["b"]'


class Colour(enum.Enum):
    RED = "red"


NOON = datetime(2026, 3, 1, 12)


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (column("decimal", 2), Decimal("5"), "5.00"),
        (column("decimal", 2), Decimal("1.5000"), "1.50"),
        (column("decimal", 2), Decimal("1.005"), "1.005"),
        (column("decimal", 0), Decimal("10.00"), "10"),
        (column("decimal", 1), Decimal("1E+3"), "1000.0"),
        (column("decimal", 2), "hidden", "hidden"),
        (column("decimal", 2), 0, 0),
        (column("float"), 0.1234567890123, 0.1234567890123),
        (column("float"), 1e300, 1e300),
        (column("datetime", 3), NOON, "2026-03-01T12:00:00.000"),
        (column("datetime", 3), NOON.replace(microsecond=1), "2026-03-01T12:00:00.000001"),
        (column("timestamp", 0), NOON.replace(tzinfo=timezone(timedelta(hours=5.5))), "2026-03-01T06:30:00Z"),
        (column("datetime", 0), date(2026, 3, 1), "2026-03-01"),
        (column("date"), "never", "never"),
        (column("time", 1), timedelta(seconds=-1), "-00:00:01.0"),
        (column("time", 0), time(9, 30), "09:30:00"),
        (column("json"), '{"a": 1}', '{"a": 1}'),
        (column("json"), {1: (Decimal("1.5"), b"a", NOON.date(), JSON_NULL)}, {"1": [1.5, "YQ==", "2026-03-01", None]}),
        (column("tinyint"), True, True),
        (column("text"), {"a": [None]}, {"a": [None]}),
        (column("text"), [1, "a"], [1, "a"]),
        (column("set"), {"b", "a"}, ["a", "b"]),
        (column("vector"), [0.5, 0.1234567890123], [0.5, 0.1234567890123]),
        (column("bigint"), -(2**70), -(2**70)),
        (column("binary"), uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (column("text"), ipaddress.ip_address("10.0.0.1"), "10.0.0.1"),
        (column("text"), Colour.RED, "red"),
        (column("blob"), bytearray(b"a"), "YQ=="),
    ],
)
def test_a_value_that_a_handler_sets_takes_the_columns_precision_only_if_nothing_is_lost(kind, value, expected):
    row = row_with(kind, None)
    row.after["c"] = value
    found = lines([row])[0]["after"]["c"]
    assert (type(found), found) == (type(expected), expected)
    again = Events.from_batch(Events([row]).to_batch())
    assert again[0].after and text(again) == text([row])


def circle():
    value = ["secret"]
    value.append(value)
    return value


@pytest.mark.parametrize(
    "value",
    [
        math.nan,
        [math.inf],
        Decimal("NaN"),
        Decimal("1E+999999999"),
        pytest.param(10**5000, id="huge"),
        object(),
        pytest.param("secret\ud800", id="surrogate"),
        {("secret",): 1},
        {1, "secret"},
        circle(),
        Geometry(-1, b"secret"),
        datetime.min.replace(tzinfo=timezone(timedelta(hours=1))),
    ],
)
@pytest.mark.parametrize("name", ["c", "added"])
def test_a_value_without_a_form_is_an_error_that_names_its_column_and_type_but_not_the_value(value, name):
    row = row_with(column("text"), "x")
    row.after[name] = value
    with raises("handler.unsupported_value", f" {name} ", "d.t", type(value).__name__) as caught:
        Events([row]).to_batch()
    assert "secret" not in str(caught.value)


def test_an_added_column_gets_its_type_from_its_first_value_that_is_not_none():
    samples = {"bigint": 1, "double": 0.5, "longtext": "", "longblob": b"", "decimal": Decimal(1), "json": {}}
    samples |= {"datetime": NOON, "timestamp": NOON.replace(tzinfo=UTC), "date": NOON.date(), "time": timedelta(1)}
    batch = Events([Row(after=dict.fromkeys(samples)), Row(after=samples)]).to_batch()
    first, second = Events.from_batch(batch)
    assert [found.type for found in first.definition.columns] == list(samples)
    assert second.after == samples


def test_a_damaged_payload_is_read_or_refused_but_never_crashes():
    short = [case for case in VALUES if len(case[3]) < 99]
    table = Table("d", "t", tuple(case[0]._replace(name=f"c{index}") for index, case in enumerate(short)), ("c1",))
    image = [case[1] for case in short]
    ddl = record(RecordType.DDL, 1, "ddl", "d", "t", "sql", ["a"])
    whole = payload([table], record(RecordType.BEGIN), rows(Op.UPDATE, image, image), ddl, record(RecordType.COMMIT, 1))
    dice = random.Random(5)
    damaged = [whole[:size] for size in range(len(whole))]
    for _ in range(6000):
        at = dice.randrange(len(whole))
        damaged.append(whole[:at] + dice.randbytes(1) + whole[at + 1 :])

    def look(data):
        events = Events.from_batch(Batch(data, Summary()))
        repr(events)
        events.to_batch()

    refused = 0
    for data in damaged:
        for read in (text, look):
            try:
                read(data)
            except TailraceError:
                refused += 1
    assert len(whole) < refused < 2 * len(damaged)
