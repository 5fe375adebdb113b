"""What real Debezium cannot show of the options. test_debezium_options_peer.py has the rest."""

import json

import pytest

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.options import format_of
from tailrace.protocol.batch.format import Ext, Op
from tailrace.protocol.formats import format_for, split_format
from tailrace.protocol.schema.table import Column, Table
from tests.protocol.formats.test_debezium import lines, messages
from tests.protocol.formats.test_debezium_encodings import assert_same_as_json
from tests.protocol.payloads import ABSENT, ORDERS, ext, order, payload, rows
from tests.support.errors import raises

UNWRAP = {"unwrap": "true"}
DELETE = payload([ORDERS], rows(Op.DELETE, order(1), None, order(2), None))


@pytest.mark.parametrize(
    ("older", "mode"),
    [
        ({"delete.handling.mode": "drop"}, "drop"),
        ({"drop.tombstones": "true"}, "drop"),
        ({"delete.handling.mode": "none"}, "tombstone"),
        ({"delete.handling.mode": "rewrite"}, "rewrite"),
        ({"delete.handling.mode": "rewrite", "drop.tombstones": "false"}, "rewrite-with-tombstone"),
    ],
)
def test_the_older_options_for_deletes_do_what_a_mode_does(older, mode):
    options = UNWRAP | {f"unwrap.{name}": value for name, value in older.items()}
    assert messages(DELETE, options) == messages(DELETE, UNWRAP | {"unwrap.delete.tombstone.handling.mode": mode})


def test_the_older_options_can_leave_only_the_connector_s_tombstone():
    found = messages(DELETE, UNWRAP | {"unwrap.drop.tombstones": "false"})
    assert [(each.key, each.value) for each in found] == [(b'{"id":1}', None), (b'{"id":2}', None)]


@pytest.mark.parametrize(("mode", "count"), [("drop", 0), ("rewrite", 2), ("rewrite-with-tombstone", 2)])
def test_a_delete_gets_a_line_unless_it_is_dropped(mode, count, caplog):
    options = UNWRAP | {"unwrap.delete.tombstone.handling.mode": mode}
    format_for("debezium", options).check_lines()
    assert (len(lines(DELETE, options)), caplog.text) == (count, "")


@pytest.mark.parametrize("options", ["", "&unwrap.delete.handling.mode=none", "&unwrap.drop.tombstones=false"])
def test_a_destination_of_lines_warns_of_a_mode_in_which_it_gets_no_deletes(options, caplog):
    config = PipelineConfig((), format=f"debezium?unwrap=true{options}")
    format_of({}, config, ignored=())
    assert not caplog.text
    format_of({}, config)
    assert "NO DELETES" in caplog.text


def test_a_field_of_another_connector_is_left_out_with_a_warning(caplog):
    (line,) = lines(payload([ORDERS], rows(Op.INSERT, None, order(1))), UNWRAP | {"unwrap.add.fields": "txId,op"})
    assert list(line) == ["id", "total", "note", "__op"]
    assert "unwrap.add.fields has 'txId'" in caplog.text


def test_an_unwrapped_partial_update_keeps_its_key_and_is_warned_of(caplog):
    changes = [1, ABSENT, ABSENT], [ABSENT, ABSENT, "x"], [2, ABSENT, ABSENT], [ABSENT, None, ABSENT]
    source = payload([ORDERS], rows(Op.UPDATE, *changes, order(3, "1.00"), [ABSENT, ABSENT, "y"]))
    found = [(each.key, json.loads(each.value)) for each in messages(source, UNWRAP)]
    assert found == [
        (b'{"id":1}', {"id": 1, "note": "x"}),
        (b'{"id":2}', {"id": 2, "total": None}),
        (b'{"id":3}', {"id": 3, "total": "ZA==", "note": "y"}),
    ]
    assert caplog.text.count("binlog_row_image=FULL") == 1
    assert_same_as_json(source, UNWRAP | {"unwrap.add.fields": "op"})


def test_an_unwrapped_partial_update_that_changes_the_key_deletes_the_old_key():
    pairs = Table("d", "pairs", (Column("a", "int"), Column("b", "int")), ("a", "b"))
    whole = payload([pairs], rows(Op.UPDATE, [1, 1], [ABSENT, 2]))
    partial = payload([ORDERS], rows(Op.UPDATE, [1, ABSENT, ABSENT], [2, ABSENT, "x"]))
    assert [(each.key, each.value) for source in (whole, partial) for each in messages(source, UNWRAP)] == [
        (b'{"a":1,"b":1}', None),
        (b'{"a":1,"b":2}', b'{"a":1,"b":2}'),
        (b'{"id":1}', None),
        (b'{"id":2}', b'{"id":2,"note":"x"}'),
    ]
    assert messages(partial, UNWRAP)[1].headers == (("__debezium.oldkey", b'{"id":1}'),)
    assert_same_as_json(partial, UNWRAP | {"unwrap.delete.tombstone.handling.mode": "rewrite"})


@pytest.mark.parametrize(
    "rule", [r"\Qshop.orders\E:NOTE", r"shop.\p{Lower}{1,9}:[,n]ote", "(?:shop|x).orders:(?:note|other);a.b:c"]
)
def test_key_columns_are_chosen_by_java_s_expressions(rule):
    (message,) = messages(payload([ORDERS], rows(Op.INSERT, None, [1, None, "x"])), {"message.key.columns": rule})
    assert message.key == b'{"note":"x"}'


@pytest.mark.parametrize(("field", "key"), [("k", b"1.0E7"), ("other", b'{"k":1.0E7,"s":"\\u001F\\uD83D\\uDE00"}')])
def test_a_key_that_is_encoded_again_keeps_java_s_spelling(field, key):
    table = Table("d", "t", (Column("k", "double"), Column("s", "varchar")), ("k", "s"))
    (message,) = messages(payload([table], rows(Op.INSERT, None, [1e7, "\x1f😀"])), {"key.field": field})
    assert message.key == key


@pytest.mark.parametrize(
    ("column", "item", "text"),
    [
        (Column("k", "date"), ext(Ext.DATE, "1969-12-31"), b"1969-12-31"),
        (Column("k", "date"), ext(Ext.DATE, "0001-01-01"), b"0001-01-01"),
        (Column("k", "datetime"), ext(Ext.DATETIME, "9999-12-31T23:59:59"), b"9999-12-31T23:59:59.000Z"),
        (Column("k", "time"), ext(Ext.TIME, "-01:00:00"), b'"-01:00:00"'),
        (Column("k", "decimal", length=5, scale=1), "hidden", b'"hidden"'),
        (Column("k", "int"), None, b"null"),
    ],
)
def test_a_simple_header_has_any_key(column, item, text):
    source = payload([Table("d", "t", (column,), ("k",))], rows(Op.UPDATE, [item], ["other"]))
    created = messages(source, {"header.serializer": "simple", "time.precision.mode": "connect"})[-1]
    assert created.headers == (("__debezium.oldkey", b'{"k":%s}' % text),)


@pytest.mark.parametrize(("options", "defaults"), [({}, [None, None]), ({"timestamp.defaults": "true"}, [0, "ts"])])
def test_defaults_that_may_not_be_the_column_s_need_their_option(options, defaults):
    columns = Column("a", "datetime", default="NOW()"), Column("b", "timestamp", default="'2020-01-02 03:04:05'")
    source = payload([Table("d", "t", columns)], rows(Op.INSERT, None, [None, None]))
    (line,) = lines(source, UNWRAP | {"schemas": "true"} | options)
    expected = ["2020-01-02T03:04:05Z" if each == "ts" else each for each in defaults]
    assert [field.get("default") for field in line["schema"]["fields"]] == expected
    assert line["payload"] == {"a": None, "b": None}


@pytest.mark.parametrize(
    "options",
    [
        "time.precision.mode=adaptive",
        "binary.handling.mode=base32",
        "message.key.columns=shop.orders",
        "message.key.columns=shop.(:id",
        "message.key.columns=shop.orders:,",
        "message.key.columns=shop.orders:id,shop.items:id",
        "boolean.selector=a",
        "boolean=true&boolean.selector=[a-z%26%26[^b]]",
        "boolean=true&boolean.selector=(",
        "unwrap.add.fields=op",
        "unwrap=true&unwrap.add.fields=after.id",
        "unwrap=true&unwrap.add.headers=op,db:op",
        "unwrap=true&unwrap.add.headers=op:%00",
        "unwrap=true&unwrap.delete.tombstone.handling.mode=drop&unwrap.drop.tombstones=true",
        "column.propagate.source.type=[",
        "connector=postgres",
        "snapshot.markers=yes",
        "header.serializer=avro",
    ],
)
def test_an_option_that_cannot_work_is_refused_at_the_start(options):
    with raises("format.invalid_option"):
        format_for(*split_format(f"debezium?{options}"))
