import base64
import json
import math
import random
import struct
from datetime import datetime, timedelta

import pytest

from tailrace.protocol.batch.format import Ext, Op, RecordType
from tailrace.protocol.schema.table import Column, Table
from tests.protocol.payloads import (
    ABSENT,
    ORDERS,
    TX,
    VALUE_NAMES,
    VALUES,
    Single,
    column,
    ext,
    lines,
    one_value,
    order,
    payload,
    record,
    rows,
    text,
)
from tests.support.errors import raises

PLACE = f'"ts":"2026-03-01T09:30:00.123456Z","tx":"{TX}","file":"binlog.000002","pos":568'


def written(*values):
    """The JSON text of each value."""
    images = [image for value in values for image in (None, [value])]
    output = text(payload([Table("d", "t", (column("text"),))], rows(Op.INSERT, *images)))
    return [line.partition('"after":{"c":')[2].rpartition('},"ts"')[0] for line in output.split("\n")[:-1]]


def test_a_row_is_one_line_with_its_fields_in_order():
    assert text(payload([ORDERS], rows(Op.UPDATE, order(7), order(7, "12.00"), ordinal=4))) == (
        f'{{"id":"{TX}:4","op":"update","db":"shop","table":"orders","key":{{"id":7}},'
        f'"before":{{"id":7,"total":"9.50","note":"n"}},"after":{{"id":7,"total":"12.00","note":"n"}},{PLACE}}}\n'
    )


def test_a_statement_adds_its_sql_and_effects():
    assert text(payload([], record(RecordType.DDL, 0, "ddl", "shop", None, 'DROP\n"x"', ["a", "b"]))) == (
        f'{{"id":"{TX}:0","op":"ddl","db":"shop","table":null,"key":null,"before":null,"after":null,{PLACE},'
        '"sql":"DROP\\n\\"x\\"","effects":["a","b"]}\n'
    )


def test_begins_commits_and_heartbeats_make_no_line():
    records = record(RecordType.BEGIN), record(RecordType.COMMIT, 5), record(RecordType.HEARTBEAT, True, tx=None)
    assert text(payload([], *records)) == ""


def test_each_op_has_its_images_and_each_row_the_next_id():
    found = lines(
        payload(
            [ORDERS],
            rows(Op.INSERT, None, order(1), None, order(2)),
            rows(Op.DELETE, order(3), None, ordinal=7),
            rows(Op.READ, None, order(4), ordinal=8, time=0),
        )
    )
    assert [(line["id"], line["op"], line["key"], bool(line["before"]), bool(line["after"])) for line in found] == [
        (f"{TX}:0", "insert", {"id": 1}, False, True),
        (f"{TX}:1", "insert", {"id": 2}, False, True),
        (f"{TX}:7", "delete", {"id": 3}, True, False),
        (f"{TX}:8", "read", {"id": 4}, False, True),
    ]
    assert found[3]["ts"] is None


def test_a_column_that_the_log_lacks_is_left_out_and_the_key_falls_back_on_before():
    table = ORDERS._replace(key=("note", "id"))
    (line,) = lines(payload([table], rows(Op.UPDATE, [7, ABSENT, "old"], [ABSENT, ABSENT, "new"])))
    assert (line["before"], line["after"]) == ({"id": 7, "note": "old"}, {"note": "new"})
    assert list(line["key"].items()) == [("note", "new"), ("id", 7)]


def test_a_table_without_a_primary_key_has_a_null_key():
    assert lines(payload([ORDERS._replace(key=())], rows(Op.INSERT, None, order(1))))[0]["key"] is None


def test_names_are_escaped():
    name = 'a"\\\n快'
    (line,) = lines(payload([Table(name, name, (Column(name, "int"),), (name,))], rows(Op.INSERT, None, [1], tx=name)))
    assert (line["id"], line["db"], line["table"], line["key"]) == (f"{name}:0", name, name, {name: 1})


def test_each_character_is_escaped_at_each_offset_of_a_machine_word():
    texts = [("a" * at + chr(code)).ljust(17, "b") for code in (*range(0x82), 0x5FEB) for at in range(17)]
    assert written(*texts) == [json.dumps(each, ensure_ascii=False) for each in texts]


@pytest.mark.parametrize(("kind", "stored", "value", "expected"), VALUES, ids=VALUE_NAMES)
def test_each_type_has_its_json_form(kind, stored, value, expected):
    assert written(stored) == [expected]


def test_doubles_are_written_as_python_prints_them():
    dice = random.Random(1)
    numbers = [number for number in struct.unpack("5000d", dice.randbytes(40000)) if math.isfinite(number)]
    numbers += [
        round(dice.uniform(-9, 9), dice.randrange(18)) * 10.0**power for power in range(-9, 25) for _ in range(99)
    ]
    assert written(*numbers) == [repr(number) for number in numbers]


def test_a_float_has_the_fewest_digits_that_give_its_32_bits():
    numbers = [number for number in struct.unpack("3000f", random.Random(2).randbytes(12000)) if abs(number) < 1e38]
    for number, digits in zip(numbers, written(*map(Single, numbers)), strict=True):
        tries = (float(f"{number:.{count}e}") for count in range(9))
        assert float(digits) == next(short for short in tries if struct.pack("f", short) == struct.pack("f", number))


def test_every_character_is_written_as_the_json_module_writes_it():
    everything = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF)
    assert written(everything) == [json.dumps(everything, ensure_ascii=False)]


def test_bytes_of_any_length_are_base64():
    values = [random.Random(size).randbytes(size) for size in range(70)]
    assert written(*values) == [f'"{base64.b64encode(value).decode()}"' for value in values]


def test_times_follow_the_calendar():
    dice = random.Random(3)
    times = [dice.randrange(1, 253402300800 * 10**6) for _ in range(2000)] + [1, 951782400 * 10**6]
    found = lines(payload([ORDERS], *(rows(Op.INSERT, None, order(1), time=time) for time in times)))
    moments = [datetime(1970, 1, 1) + timedelta(microseconds=time) for time in times]
    assert [line["ts"] for line in found] == [moment.isoformat(timespec="microseconds") + "Z" for moment in moments]


@pytest.mark.parametrize(
    "stored",
    [math.nan, ext(Ext.VECTOR, b"abc"), ext(Ext.JSON, "[\n]"), ext(Ext.JSON, b'"\xed\xa0\x80"'), ext(99, "x"), {}],
)
def test_a_value_without_a_json_form_is_an_error_that_says_where_it_is(stored):
    with raises("data.malformed", " c ", "d.t", "binlog.000002:568"):
        text(payload(*one_value(column("double"), stored)))


def test_undecoded_rows_are_refused_and_not_skipped():
    with raises("data.malformed"):
        text(payload([ORDERS], record(RecordType.RAW_ROWS, 1, 0, 30, 0, 1, b"")))
