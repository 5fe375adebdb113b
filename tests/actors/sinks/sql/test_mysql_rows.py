import struct

import pytest

from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.values import Json
from tests.actors.sinks.sql.mysql_writers import DESTINATIONS, ID, Copy, schema, text
from tests.actors.sinks.sql.test_mysql_replace import log_changes
from tests.support.errors import raises

VALUES = {
    Column("big", "bigint", unsigned=True): (2**64 - 1, 1),
    Column("bits", "bit", length=64): (2**64 - 1, 49),
    Column("year", "year"): (0, 2155),
    Column("single", "float"): (0.10000000149011612, 16777216.0),
    Column("double", "double"): (0.1 + 0.2, 1e300),
    Column("exact", "decimal", length=65, scale=30): ("9" * 35 + "." + "9" * 30, "-0." + "0" * 29 + "1"),
    Column("day", "date"): ("0000-00-00", "2031-02-30"),
    Column("at", "datetime", scale=3): ("2031-02-31T03:04:05.678", "0000-00-00T00:00:00.000"),
    Column("stamp", "timestamp", scale=0): ("2031-01-02T03:04:05Z", "0000-00-00T00:00:00Z"),
    Column("span", "time", scale=2): ("-838:59:58.99", "00:00:00.00"),
    Column("label", "enum", charset="utf8mb4", labels=("2", "1", "😀")): ("1", ""),
    Column("padded", "enum", charset="binary", labels=("b ", "b")): ("b ", "b"),
    Column("labels", "set", charset="utf8mb4", labels=("2", "1", "😀")): ("1,😀", "2"),
    text("short", 9): ("😀'\\ %s ", "😀'\\ %s"),
    Column("raw", "varbinary", length=4): (b"\xff\0'", b""),
    Column("id4", "uuid", declared="as-uuid"): (
        "f" * 8 + "-ffff" * 3 + "-" + "0" * 12,
        "0" * 8 + "-0000" * 3 + "-" + "1" * 12,
    ),
    Column("flag", "tinyint", declared="as-boolean"): (1, 0),
    text("long"): ("😀'\\\0\n", ""),
    text("western", charset="latin1"): ("é€", "e"),
    Column("bytes", "blob"): (b"\xff\0'\\", b"a"),
    Column("doc", "json"): (Json('{"a": "😀\\"\'"}'), Json("null")),
    Column("place", "point"): (struct.pack("<IBIdd", 0, 1, 1, 1.5, 2), struct.pack("<IBIdd", 0, 1, 1, 0, 0)),
}
"""Two values of each type. All but the last two types can be in a key."""
FIRST, SECOND = zip(*VALUES.values(), strict=True)


@pytest.mark.parametrize("flavour", DESTINATIONS)
@pytest.mark.parametrize("key", [text("k", 9), text("k")], ids=["primary key", "long key"])
def test_an_existing_row_is_updated_with_values_of_every_type(flavour, key):
    with Copy(flavour).opened() as copy:
        copy.create(schema(ID, key, *VALUES, key=("k",)), [(1, "a", *FIRST), (2, "a ", *SECOND), (3, "A", *FIRST)])
        log = log_changes(copy)
        copy.write(rows := [(1, "a", *SECOND), (2, "a ", *FIRST), (3, "A", *[None] * len(VALUES)), (4, "b", *FIRST)])
        assert copy.read() == rows
    assert sorted(log()) == ["INSERT 4", "UPDATE 1", "UPDATE 2", "UPDATE 3"]


@pytest.mark.slow
@pytest.mark.parametrize("flavour", DESTINATIONS)
def test_a_row_is_found_by_a_key_of_any_type(flavour):
    with Copy(flavour).opened() as copy:
        for column, (one, other) in list(VALUES.items())[:-2]:
            for key in ((column.name,), (column.name, "k")):
                copy.writer.drop_table((copy.database, "t"))
                copy.create(schema(ID, column, text("k"), key=key), [(1, one, "k"), (2, other, "k")])
                copy.write(rows := [(3, other, "k"), (4, one, "k")])
                assert copy.read() == rows
                written = copy.writer.encode(copy.table, copy.table.schema.columns, rows)
                copy.writer.delete(copy.table, written.select(key))
                copy.commit()
                assert copy.read() == []


@pytest.mark.parametrize("flavour", DESTINATIONS)
@pytest.mark.parametrize("key", [text("k", 9), text("k")], ids=["primary key", "long key"])
def test_a_users_unique_index_lets_rows_exchange_values_and_never_makes_one_overwrite_another(flavour, key):
    with Copy(flavour).opened() as copy:
        copy.create(schema(key, ID, key=("k",)), [("a", 1), ("b", 2)])
        copy.sql("CREATE UNIQUE INDEX mine ON t (id)")
        copy.write(rows := [("a", 2), ("b", 1)])
        with raises("table.duplicate_key", "shop.t"):
            copy.write([("c", 1)])
    with copy.opened():
        assert copy.read() == rows


@pytest.mark.parametrize("method", ["upsert", "update_rows"])
def test_many_rows_with_a_long_key_are_told_apart_from_new_ones(method):
    with Copy("mariadb").opened() as copy:
        copy.create(schema(text("k"), ID, key=("k",)), [(f"{n:04}", 0) for n in range(0, 900, 2)])
        for step in (0, 1):
            rows = [(f"{n:04}", n + step) for n in range(900)]
            getattr(copy.writer, method)(copy.table, copy.writer.encode(copy.table, copy.table.schema.columns, rows))
            copy.commit()
            assert copy.read() == rows
