"""Batches that only add rows reach PostgreSQL without being unpacked, and must end as any others do."""

import msgpack
import pytest
from msgpack import ExtType

from tailrace.actors.sinks.sql.postgres import PostgresWriter, copy_lines
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.payload import unpack_images
from tailrace.protocol.tables.schema_diff import DestinationTable
from tests.support import replicas
from tests.support.replicas import assert_error

TEXTS = {
    1: ["0", "-12.50", "1.234", "1.", ".5", "-", "", "1e3", "1\t2"],
    2: ["2024-02-29", "2023-02-29", "1900-02-29", "0000-01-01", "2031-00-09", "2031-04-31", "2031-04-00", "2031-4-1"],
    3: ["2031-01-02T03:04:05", "2031-01-02T03:04:05.12", "2031-01-02T03:04:05.123", "0000-00-00T00:00:00"],
    4: ["2031-01-02T03:04:05.1Z", "2031-01-02T03:04:05", "2031-01-02T03:04:05.123Z"],
    5: ["-838:59:59.99", "01:02:03", "1:02:03", "01:02:03.456"],
    6: ['{"a": "\\n\\\\ é"}', '"\\u0000"', "null"],
    0: ["\0"],
    7: ["\0\1\\"],
}
VALUES = [
    *(None, True, 0, -(2**63), 2**64 - 1, 0.1, -0.0, 1e300, 5e-324, float("inf"), b"", b"\0\xff\\", ["a", "b"]),
    *("", "7", "\\N", "\\.", "a\tb\nc\rd\\e\x08", "快递😀", "a\0b"),
    *(ExtType(code, text.encode()) for code, texts in TEXTS.items() for text in texts),
]


@pytest.mark.parametrize(
    "type", ["bigint", "double", "decimal", "date", "datetime", "timestamp", "time", "json", "text", "blob"]
)
def test_packed_rows_give_the_same_text_as_unpacked_ones_or_none(type):
    writer, taken = PostgresWriter(SqlUrl.parse("postgresql://localhost/unused")), 0
    for scale, key, single in [(2, (), False), (0, ("v",), False), (None, (), True)]:
        table = DestinationTable(("d", "t"), Table("d", "t", (Column("v", type, scale=scale),), key))
        for value in VALUES:
            if single and value == 1e300:
                continue
            images = b"\xc0" + msgpack.packb([value], use_single_float=single)
            if (text := writer.encode_packed(table, images)) is not None:
                taken += value is not None
                try:
                    assert text == copy_lines(
                        writer.encode(table, table.schema.columns, unpack_images(images)[0][1::2])
                    )
                except TailraceError:
                    pytest.fail(f"{value!r} should have been refused")
    assert taken


@pytest.mark.slow
def test_many_rows_end_as_the_source_has_them_despite_odd_values_and_keys_that_are_there(tailrace, db):
    destination = replicas.Postgres()
    run = ("run", db.url, "--until-end")

    def add(first):
        values = "'a\\tb\\\\é', x'00ff', 0.1, -1.50, '2024-02-29 01:02:03.456', '{\"a\": \"\\\\n\"}'"
        rows = ",".join(f"({key}, {values})" for key in range(first, first + 100))
        db.sql(f"INSERT INTO t VALUES {rows}", f"INSERT INTO keyless VALUES {rows}")

    columns = "note TEXT, raw BLOB, f FLOAT, d DECIMAL(5,2), at DATETIME(3), doc JSON"
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, {columns})", f"CREATE TABLE keyless (id INT, {columns})")
    add(0)
    tailrace(*run, *destination.to())
    destination.check(db)
    destination.sql(f"INSERT INTO {db.name}.t (id) VALUES (150)")
    add(100)
    tailrace(*run, *destination.to())
    destination.check(db)
    db.sql("INSERT INTO t (id, note) SELECT id + 200, IF(id = 70, 'a\\0b', note) FROM t")
    assert_error(tailrace.error(*run, *destination.to()), "table.unstorable_value", "nul=replace")
    tailrace(*run, *destination.to("nul=drop"))
    destination.check(db, expect=lambda value, type: value.replace("\0", "") if type == "text" else value)
