"""What test_flat_peers.py cannot show: keys, large transactions, edited rows and the other options."""

import base64
import json
import struct
from decimal import Decimal

import pytest

from tailrace.protocol.batch.format import Ext, Op, RecordType
from tailrace.protocol.formats import FORMAT_OPTIONS
from tailrace.protocol.formats.maxwell.options import MaxwellOptions
from tailrace.protocol.schema.table import Column, Table
from tests.protocol.formats.flat import edited, lines, messages, stored, with_value
from tests.protocol.payloads import ORDERS, TX, column, events_of, ext, order, record, rows
from tests.support.errors import raises

POINT = struct.pack("<BIdd", 1, 1, 1, 2.5)


def marks(found):
    return [(each.get("xid"), each.get("xoffset"), each.get("commit")) for each in found]


def test_a_row_has_maxwells_default_fields_in_order():
    batch = stored([ORDERS], rows(Op.UPDATE, order(7), order(7, "12.00")), record(RecordType.COMMIT, 31))
    assert messages("maxwell", batch)[0].value == (
        b'{"database":"shop","table":"orders","type":"update","ts":1772357400,"xid":31,"commit":true,'
        b'"data":{"id":7,"total":12.00,"note":"n"},"old":{"total":9.50}}'
    )


@pytest.mark.slow
def test_a_transaction_of_many_batches_has_the_logs_xid_on_every_row_across_a_restart(shop, tailrace):
    start = shop.server.position()
    shop.sql("BEGIN", *(f"INSERT INTO t VALUES ({key}, REPEAT('v', 50000))" for key in range(60)), "COMMIT")
    shop.sql("INSERT INTO t VALUES (60, '')")
    file, offset = start.split(":")
    logged = shop.sql(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}")
    large, small = (int(event[5].partition("=")[2].split()[0]) for event in logged if event[2] == "Xid")
    tailrace.write(
        "halfway.py",
        "import tailrace\n"
        "class Halt(tailrace.Handler):\n"
        "    def before(self, events):\n"
        "        assert all(row.after['id'] != 30 for row in events.rows())\n"
        "        return events\n",
    )
    run = ("run", shop.url, "--from", start, "--until-end", "--workers", 1, "--format", "maxwell", "--to", "out.jsonl")
    assert tailrace(*run, "--handler", "halfway:Halt", check=False).returncode == 1
    assert " rows)" in tailrace(*run).stderr
    ends = [(large, None, True), (small, None, True)]
    assert marks(tailrace.events()) == [(large, offset, None) for offset in range(59)] + ends


def test_the_last_row_that_handlers_leave_is_the_commit_even_without_begins_and_commits():
    events = events_of(
        [ORDERS],
        record(RecordType.BEGIN),
        rows(Op.INSERT, None, order(1), None, order(2), None, order(3), None, order(4)),
        record(RecordType.COMMIT, 31),
        record(RecordType.BEGIN, tx="next"),
        rows(Op.INSERT, None, order(5), tx="next"),
    )
    del events[4], events[1]
    left_open = {"position": stored([], open_rows=1).position, "xid": 32}
    assert marks(lines("maxwell", edited(events)._replace(**left_open))) == [
        (31, 0, None),
        (31, None, True),
        (32, 0, None),
    ]
    events[:] = events.rows()
    assert marks(lines("maxwell", edited(events)._replace(**left_open)))[1:] == [(None, None, True), (32, 0, None)]


def test_a_key_names_the_row_in_either_of_maxwells_forms():
    table = Table("d", "t", (Column("Id", "int"), Column("k", "varbinary")), ("k", "Id"))
    batch = stored([table], rows(Op.INSERT, None, [1, b"a"]), rows(Op.DELETE, [1, b"a"], None, ordinal=1))
    assert {(each.key, each.partition_key) for each in messages("maxwell", batch)} == {
        (b'{"database":"d","table":"t","pk.k":"YQ==","pk.id":1}', None)
    }
    made = messages("maxwell?kafka_key_format=array&producer_partition_by=database", batch)
    assert {(each.key, each.partition_key) for each in made} == {(b'["d","t",[{"k":"YQ=="},{"id":1}]]', b"d")}
    assert [json.loads(each.value) for each in made] == lines("maxwell", batch)


def test_rows_without_a_key_have_lasting_uuids_and_share_a_partition():
    batch = stored([ORDERS._replace(key=())], rows(Op.INSERT, None, order(1), None, order(1)))
    made = messages("maxwell", batch)
    assert made == messages("maxwell", batch)
    assert len({json.loads(each.key)["_uuid"] for each in made}) == 2
    assert {each.partition_key for each in made} == {b"shop.orders"}


def test_values_follow_a_handlers_edits_and_a_removed_one_is_not_taken_from_before():
    events = events_of([ORDERS], rows(Op.UPDATE, order(7), order(7, "12.00", "new")))
    row = events[0]
    del row.after["note"]
    row.before["total"] = row.after["total"] = "hidden"
    row.after |= {"big": Decimal("1E+30"), "huge": 2**70, "paid": True}
    [line] = lines("maxwell", edited(events))
    assert line["data"] == {"id": 7, "total": "hidden", "big": 10**30, "huge": 2**70, "paid": True}
    assert "old" not in line


def test_options_add_and_remove_fields():
    table = Table("d", "t", (column("date"), Column("n", "int"), Column("pw_1", "text"), Column("a.b", "int")))
    zero = ext(Ext.DATE, "0000-00-00")
    batch = stored([table], rows(Op.UPDATE, [zero, None, "a", 1], [zero, None, "b", 2]))
    options = "exclude_columns=/pw_.*/, a.b&output_null_zerodates=true&output_commit_info=false"
    [line] = lines(f"maxwell?{options}&output_gtid_position=true&output_push_timestamp=true", batch)
    assert list(line.items())[4:] == [
        ("gtid", TX),
        ("push_ts", Decimal("1772357400.128456")),
        ("data", {"c": None, "n": None}),
    ]
    assert lines(f"maxwell?{options}&output_nulls=false", batch)[0]["data"] == {}
    unnamed = stored([ORDERS], rows(Op.INSERT, None, order(1), tx="binlog.000002:400"))
    assert lines("maxwell?output_gtid_position=true", unnamed)[0]["gtid"] is None


@pytest.mark.parametrize(
    ("kind", "value", "written"),
    [
        ("time", ext(Ext.TIME, "-100:00:01.2500"), "-100:00:01.2500"),
        ("date", ext(Ext.DATE, "2031-00-09"), "2031-00-09"),
        ("bit", 1 << 40, 1 << 40),
        ("vector", ext(Ext.VECTOR, struct.pack("<2f", 0.5, -2)), [0.5, -2]),
        ("point", ext(Ext.GEOMETRY, bytes(4) + struct.pack(">BIdd", 0, 1, 1e-20, 2)), f"POINT (0.{'0' * 19}1 2)"),
    ],
)
def test_a_value_that_real_maxwell_garbles_or_lacks_is_kept(kind, value, written):
    assert lines("maxwell", with_value(column(kind), value))[0]["data"] == {"c": written}


@pytest.mark.parametrize("wkb", [b"", POINT[:-1], struct.pack("<BII", 1, 7, 1) * 300 + POINT], ids=len)
def test_a_geometry_without_a_text_is_base64_and_a_blank_one_is_null(wkb):
    [line] = lines("maxwell", with_value(column("point"), ext(Ext.GEOMETRY, bytes(4) + wkb)))
    assert line["data"] == {"c": base64.b64encode(wkb).decode() or None}


@pytest.mark.parametrize("text", ["", "-", "1.", ".5", "01", "1,2"])
def test_a_value_that_cannot_be_written_names_its_column_and_position(text):
    with raises("data.malformed", " c ", "d.t", "binlog.000002:568"):
        lines("maxwell", with_value(column("decimal"), ext(Ext.DECIMAL, text)))


@pytest.mark.parametrize(
    "option",
    ["output_nulls=no", "output_schema_id=true"]
    + [f"exclude_columns={each}" for each in ("/(/", "/a", "/a{99999999999}/")],
)
def test_a_bad_option_is_refused(option):
    name = option.partition("=")[0]
    with raises("format.unknown_option" if name == "output_schema_id" else "format.invalid_option", name):
        lines(f"maxwell?{option}", stored([]))


def test_every_option_is_listed():
    assert sorted(MaxwellOptions._fields) == list(FORMAT_OPTIONS["maxwell"])


def test_a_keys_escapes_are_found_at_every_offset():
    for offset in range(20):
        text = "a" * offset + "😀é\\u001f" + "b" * offset + "\x1f"
        table = Table("d", "t", (Column("k", "varchar"),), ("k",))
        (message,) = messages("maxwell", stored([table], rows(Op.INSERT, None, [text])))
        spelled = "a" * offset + r"\uD83D\uDE00é\\u001f" + "b" * offset + r"\u001F"
        assert message.key.decode() == f'{{"database":"d","table":"t","pk.k":"{spelled}"}}'


def test_a_table_whose_key_is_not_an_array_is_refused_as_damage():
    with raises("data.malformed"):
        lines("maxwell", stored([ORDERS._replace(key=b"")]))
