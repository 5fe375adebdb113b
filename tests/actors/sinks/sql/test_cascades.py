"""`select_where`, `delete_where` and `update_where` find exactly the rows that match, in each SQL destination."""

import os

import pytest

from tailrace.actors.sinks.base import UnavailableError
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.column_options import apply_options
from tailrace.protocol.tables.schema_diff import TableIndex
from tests.actors.sinks.sql import mysql_writers
from tests.actors.sinks.sql.children import ALL_KINDS, KINDS, only, text
from tests.actors.sinks.sql.writers import schema


def converted(option, column):
    return apply_options(schema(c=column), {option: ["*"]}).columns[0]


CASES = {
    "int": ("int", -1, 0, 2**31 - 1),
    "bigint": ("bigint", 0, 1, -(2**63), 2**63 - 1),
    "unsigned_int": (Column("", "int", unsigned=True), 0, 1, 2**32 - 1),
    "whole_decimal": (Column("", "decimal", length=20, scale=0), "0", "1", str(2**64 - 1), "-1"),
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
@pytest.mark.parametrize("key", ["", pytest.param("c id", marks=pytest.mark.slow)])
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


@KINDS
def test_equal_rows_are_all_found_and_a_limit_holds_across_statements(children):
    child = children(schema("", a="int", b=text(9)), [(at, "x") for at in range(500)] * 2, index="a b")
    match = [(at, "x") for at in range(1, 500)]
    assert [len(child.select("a b", match, "a", limit)) for limit in (1, 601, 9999)] == [1, 601, 998]
    child.update("a b", match[1:], a=None, b=None)
    child.delete("a b", match)
    assert sorted(children.sql(f"SELECT a FROM {child.table.name[1]} WHERE a < 2")) == [(0,), (0,), (1,), (1,)]
    children.commit()
    assert children.sql(f"SELECT count(*), count(a), max(a) FROM {child.table.name[1]}") == [(998, 2, 0)]


@KINDS
@pytest.mark.parametrize("stored", [1, 1500])
def test_an_update_may_make_a_key_or_an_index_entry_longer_than_an_index_takes(children, stored):
    other, long = os.urandom(stored // 2).hex(), os.urandom(650).hex()
    types = {"a": text(1500), "b": text(1500), "c": text(1500)}
    child = children(schema("a b", **types), [("1", other, "c"), ("2", other, "c"), ("3", "", "")], index="a c")
    child.update("a", [["1"], ["4"]], a=long)
    child.add([(long, other, "again")])
    child.delete("a", [["2"], ["4"]])
    assert child.rows() == sorted([(long, other, "again"), ("3", "", "")])


@KINDS
def test_a_users_foreign_key_unique_index_or_trigger_refuses_with_the_table_and_no_value(children):
    child = children(schema(id="int", a="int"), [(1, 70001), (2, 70002)], index="a", name="t")
    children.sql("CREATE UNIQUE INDEX once ON t (a)")

    def refusal(call):
        with pytest.raises(TailraceError) as caught:
            call()
        children.reopen()
        assert not isinstance(caught.value, UnavailableError) and "7000" not in caught.value.message
        return caught.value

    assert refusal(lambda: child.update("a", [[70001]], a=70002)).code == "table.duplicate_key"
    if children.kind != "sqlite":  # Its writer does not enforce foreign keys.
        children.sql("CREATE TABLE notes (id INT, CONSTRAINT noted FOREIGN KEY (id) REFERENCES t (id))")
        children.sql("INSERT INTO notes VALUES (1)")
        assert "noted" in refusal(lambda: child.delete("a", [[70001]])).message
    body = {"sqlite": "BEGIN SELECT RAISE(ABORT, 'not this one'); END", "postgresql": "EXECUTE FUNCTION refuse()"}
    if children.kind == "postgresql":
        children.sql("CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE '%', OLD; END$$")
    then = body.get(children.kind, "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = OLD.a")
    children.sql(f"CREATE TRIGGER kept BEFORE DELETE ON t FOR EACH ROW {then}")
    cause = {"sqlite": "not this one", "postgresql": "function public.refuse()"}.get(children.kind, "a trigger")
    message = refusal(lambda: child.delete("a", [[70002], [5]])).message
    assert "public.t" in message and cause in message
    assert child.rows() == [(1, 70001), (2, 70002)]


@only("mysql84", "mariadb")
def test_mysql_goes_on_without_an_index_that_a_user_hides_or_drops(children):
    child = children(schema(id="int", a="int"), [(1, 1), (2, 2)], name="t")
    index = child.create_index("a")
    children.commit()
    assert child.select("a", [[1]], "id") == [(1,)]
    children.commit()
    children.sql(f"ALTER TABLE t ALTER INDEX {index.name} {'IGNORED' if children.kind == 'mariadb' else 'INVISIBLE'}")
    with pytest.raises(UnavailableError):
        child.delete("a", [[1]])
    children.reopen()
    child.delete("a", [[1]])
    assert child.rows() == [(2, 2)]


@only("sqlite", "postgresql")
def test_an_index_made_between_writes_is_lost_and_kept_with_them(children):
    child = children(schema(id="int", a=text(9)), [(1, "a")], name="t")
    for end, rows in ((children.reopen, [(1, "a")]), (children.commit, [(2, "b")])):
        child.add([(2, "b"), (3, "a")])
        index = child.create_index("a")
        child.delete("a", [["a"]])
        end()
        assert child.rows() == rows and (index.name in children.indexes()) == (end == children.commit)


@pytest.mark.slow
@pytest.mark.parametrize("count", range(4))
def test_mysql_finishes_an_index_on_a_staging_table_after_a_kill(count):
    copy, definition = mysql_writers.Copy("mysql84"), mysql_writers.schema(mysql_writers.ID, Column("a", "int"))
    index = TableIndex("_tailrace_index_a", ("a",))

    def create_index():
        staging = copy.table.staging._replace(indexes=(index,))
        copy.writer.create_index(staging, index)
        copy.commit(copy.table._replace(staging=staging))

    with copy.opened():
        copy.create(definition, [(1, 1)])
        copy.stage(definition, [(1, 1), (2, 2)])
        copy.is_killed_after(count, create_index)
    with copy.opened():
        staging = copy.table.staging
        assert staging.indexes == (index,)
        assert copy.writer.definition_of(staging.name).has_index(index.name)
        copy.writer.drop_index(staging, index)
        copy.replace()
        assert copy.read() == [(1, 1), (2, 2)] and list(copy.indexes()) == ["PRIMARY"]
