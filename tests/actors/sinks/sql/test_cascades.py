"""`select_where`, `delete_where` and `update_where` find exactly the rows that match, in each SQL destination."""

import pytest

from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.column_options import apply_options
from tests.actors.sinks.sql.children import ALL_KINDS, text
from tests.actors.sinks.sql.writers import schema


def converted(option, column):
    return apply_options(schema(c=column), {option: ["*"]}).columns[0]


CASES = {
    "int": ("int", -1, 0, 2**31 - 1),
    "unsigned": (Column("", "bigint", unsigned=True), 2**64 - 1, 2**64 - 2, 1),
    "bit64": (Column("", "bit", length=64), 2**64 - 1, 2**63, 49),
    "bit9": (Column("", "bit", length=9), 49, 1, 0),
    "year": ("year", 0, 2000, 1901),
    "binary": (Column("", "binary", length=2), b"a\0", b"A\0", b"\xff'"),
    "varbinary": (Column("", "varbinary", length=9), b"a", b"a\0", b""),
    "varchar": (text(9), "a", "A", "a ", "á", "", "%s'\\😀"),
    "char": (text(9)._replace(type="char"), "a", "A", ""),
    "latin1": (text(9)._replace(charset="latin1"), "é", "É", "e", "é "),
    "long": (text(768), "x" * 767 + "a", "x" * 767 + "A", "x"),
    "decimal": (Column("", "decimal", length=40, scale=2), "1" * 38 + ".01", "1" * 38 + ".02", "0.00"),
    "single": ("float", 0.5, 0.10000000149011612, -1.0),
    "double": ("double", 0.1, 0.10000000000000002, 1e300),
    "date": ("date", "2024-02-29", "1000-01-01", "9999-12-31"),
    "datetime": (Column("", "datetime", scale=6), *(f"2024-01-01T00:00:00.{each:06}" for each in (0, 1, 500000))),
    "timestamp": (Column("", "timestamp", scale=0), *(f"2024-10-27T0{each}:30:00Z" for each in range(3))),
    "time": (Column("", "time", scale=1), "-838:59:58.5", "24:00:00.0", "00:00:00.0", "-00:00:00.5"),
    "enum": (Column("", "enum", labels=("2", "1", "a", "A")), "1", "2", "a", "A", ""),
    "uuid": ("uuid", *(f"0000000{each}-0000-1000-8000-00000000000a" for each in range(3))),
    "inet6": ("inet6", "::1", "::", "::ffff:1.2.3.4"),
    "as_text": (converted("as-text", Column("", "date")), "0000-00-00", "2024-00-00", "2024-01-01"),
    "as_uuid": (converted("as-uuid", Column("", "binary", length=16)), b"a" * 16, b"A" * 16, b"\0" * 16),
    "as_boolean": (converted("as-boolean", Column("", "bit", length=1)), 0, 1),
}


@ALL_KINDS
@pytest.mark.parametrize("key", ["", "c id"])
def test_values_of_every_type_match_exactly_and_round_trip(children, key):
    for name, (type, *values) in CASES.items():
        child = children(schema(key, id="int", c=type), list(enumerate(values)), index="" if key else "c")
        stored = dict(child.encode("id c", *enumerate(values)))
        for at, value in enumerate(values):
            found = child.writer.select_where(child.table, child.encode("c", [value]), child.columns("c"), 9)
            assert list(found) == [(stored[at],)], name
            assert list(child.writer.select_where(child.table, found, child.columns("id"), 9)) == [(at,)], name
        others = [[value] for value in values[1:]]
        assert child.select("c", others, "id c") == sorted(stored.items())[1:], name
        assert child.select("id c", [[0, values[0]], [1, values[0]]], "id") == [(0,)], name
        child.update("c", others, c=values[0])
        assert child.select("c", [values[:1]], "id") == [(at,) for at in stored], name
        child.update("id", [[0]], c=values[1])
        child.delete("c", others)
        assert child.rows() == [(at, stored[0]) for at in list(stored)[1:]], name
        child.delete("c", [values[:1]])
        assert child.select("c", [[value] for value in values], "id") is None, name
