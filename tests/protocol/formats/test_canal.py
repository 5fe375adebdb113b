"""What test_flat_peers.py cannot show: messages for Kafka, edited rows, options, and types that MySQL 5.7 lacks."""

import json
import struct
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tailrace.protocol.batch.format import Ext, Op, RecordType
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats.canal.column_types import column_types
from tailrace.protocol.formats.canal.format import text_records
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tests.protocol.formats.flat import edited, lines, messages, stored, with_value
from tests.protocol.payloads import ABSENT, ORDERS, TX, Single, column, events_of, ext, order, record, rows
from tests.support.errors import raises

LABELLED = Column("c", "set", labels=tuple(f"l{number}" for number in range(64)))


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        (column("double"), 0.001, "0.001"),
        (column("double"), 0.00099, "9.9E-4"),
        (column("double"), 9999999.0, "9999999.0"),
        (column("double"), -1e7, "-1.0E7"),
        (column("double"), -0.0, "-0.0"),
        (column("float"), Single(0.001), "0.001"),
        (column("decimal"), ext(Ext.DECIMAL, "0.0000"), "0.0000"),
        (column("text"), "", ""),
        (column("blob"), bytes(range(256)), bytes(range(256)).decode("latin-1")),
        (LABELLED, ["l0", "l63"], str(2**63 + 1)),
        (LABELLED, ["l0", "new"], "l0,new"),
        (Column("c", "enum", labels=("a", "")), "", "2"),
        (Column("c", "enum", labels=("a",)), "hidden", "hidden"),
        (column("json"), ext(Ext.JSON, r'{"a,\"b:":["\\",1]}'), r'{"a,\"b:": ["\\", 1]}'),
        (column("point"), ext(Ext.GEOMETRY, bytes(4)), ""),
        (column("vector"), ext(Ext.VECTOR, struct.pack("<2f", 0.1, -2)), "[0.1,-2.0]"),
    ],
    ids=lambda each: ascii(each)[:20],
)
def test_a_value_has_the_same_text_in_a_message_and_in_a_record(kind, value, text):
    batch = with_value(kind, value)
    assert lines("canal", batch)[0]["data"] == [{"c": text}]
    assert text_records(batch)[0].rows == [(None, [text])]


def test_rows_go_to_kafka_one_by_one_and_each_key_keeps_its_partition():
    batch = stored(
        [ORDERS],
        rows(Op.INSERT, None, order(1), None, order(2)),
        rows(Op.UPDATE, [1, ABSENT, ABSENT], [ABSENT, ABSENT, "x"], ordinal=2),
        rows(Op.DELETE, order(2), None, ordinal=3),
    )
    one, two, update, delete = made = messages("canal", batch)
    assert [(each.id, each.key) for each in made] == [(f"{TX}:{ordinal}", None) for ordinal in range(4)]
    assert one.partition_key == update.partition_key != two.partition_key == delete.partition_key
    assert [len(json.loads(each.value)["data"]) for each in made] == [1, 1, 1, 1]
    for by, partition in ("table", b"shop.orders"), ("database", b"shop"):
        whole = messages(f"canal?partition_by={by}", batch)
        assert [json.loads(each.value) for each in whole] == lines("canal", batch)
        assert {each.partition_key for each in whole} == {partition}


def test_a_snapshots_chunk_becomes_inserts_of_a_size_that_a_broker_takes():
    images = [image for key in range(3000) for image in (None, order(key, note="n" * 1000))]
    start = record(RecordType.DDL, 0, "ddl", "shop", "orders", "", [], DdlOutcome(ORDERS).pack())
    made = messages("canal?partition_by=table", stored([ORDERS], start, rows(Op.READ, *images, ordinal=1)))
    assert max(len(each.value) for each in made) < 140_000
    assert len({each.id for each in made}) == len(made)
    assert {json.loads(each.value)["type"] for each in made} == {"INSERT"}
    assert [int(row["id"]) for each in made for row in json.loads(each.value)["data"]] == list(range(3000))


def test_types_and_values_follow_a_handlers_edits():
    events = events_of([ORDERS], rows(Op.UPDATE, order(7), order(7, "12.00")))
    for image in events[0].before, events[0].after:
        del image["note"]
        image |= {"id": "hidden", "tax": image["total"] / 8, "at": datetime(2026, 3, 1, tzinfo=UTC), "tags": [True, 1]}
    [message] = lines("canal?timezone=+08:00", edited(events))
    at = "2026-03-01 08:00:00.000000"
    assert message["data"] == [{"id": "hidden", "total": "12.00", "tax": "1.50", "at": at, "tags": "[true, 1]"}]
    assert message["old"] == [{"total": "9.50", "tax": str(Decimal("9.50") / 8)}]
    assert message["sqlType"] == {"id": 4, "total": 3, "tax": 3, "at": 93, "tags": 12}
    assert list(message["mysqlType"].values())[2:] == ["decimal(65,30)", "timestamp(6)", "json"]


def test_a_type_known_only_from_the_log_is_spelled_as_the_server_would():
    columns = (
        Column("a", "varchar", length=9),
        Column("b", "decimal", unsigned=True, length=5, scale=0),
        Column("c", "datetime", scale=0),
        Column("d", "enum", labels=("it's", "\\")),
        Column("e", "bigint", unsigned=True),
    )
    types = column_types(Table("d", "t", columns))
    spelled = ["varchar(9)", "decimal(5,0) unsigned", "datetime", r"enum('it''s','\\')", "bigint unsigned"]
    assert [each.mysql_type for each in types] == spelled
    assert [types[4].sql_type_of(text) for text in (None, str(2**63 - 1), str(2**63))] == [-5, -5, 3]


@pytest.mark.parametrize(
    ("sql", "kind"),
    [
        ("/* drop table */ -- x\n create /*!32302 unique*/ index i on t (a)", "CINDEX"),
        ("/*!40000 ALTER TABLE `t` DISABLE KEYS */", "ALTER"),
        ("CREATE OR REPLACE TABLE t (a INT)", "CREATE"),
        ("rename tables a to t", "RENAME"),
        ("CREATE SEQUENCE t", "QUERY"),
    ],
)
def test_a_statements_type_is_found_behind_comments_and_modifiers(sql, kind):
    batch = stored([], record(RecordType.DDL, 0, "ddl", "d", "t", sql, []))
    assert [(each["type"], each["sql"]) for each in lines("canal", batch)] == [(kind, sql)]
    assert [(each.type, each.table) for each in text_records(batch)] == [(kind, "t")]
    assert lines("canal?filter.query.ddl=true", batch) == []


@pytest.mark.parametrize("option", ["timezone=Mars/Olympus", "timezone=", "partition_by=row", "filter.query.ddl=1"])
def test_a_bad_option_is_refused(option):
    with raises("format.invalid_option", option.partition("=")[0], kind=UsageError):
        lines(f"canal?{option}", stored([]))


def test_a_value_that_cannot_be_written_names_its_column_and_position():
    with raises("data.malformed", " c ", "d.t", "binlog.000002:568"):
        lines("canal", with_value(column("datetime"), ext(Ext.DATETIME, "soon")))
