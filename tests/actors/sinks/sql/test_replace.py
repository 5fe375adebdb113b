"""Rows are replaced, filled and updated in the table that users know."""

import math
import sqlite3
from contextlib import closing

import psycopg
import pytest

from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.values import AS_BOOLEAN, AS_UUID, Json, RowSet
from tests.actors.sinks.sql.writers import both, in_postgres, in_sqlite, schema
from tests.support.errors import raises

PLAIN = schema(id="int", v="text")
SHAPES = [
    (schema(id="int", v="text", n="int"), [(1, "x", 5), (2, None, 5), (9, "y", None)]),
    (schema(id="smallint", v="int"), [(1, 7), (3, None)]),
    (schema("v id", id="smallint", v="date"), [(1, "2030-01-01"), (1, "2030-01-02")]),
    (schema("", id="smallint", v="date"), [(4, None), (4, None)]),
    (schema("", id="smallint", v="date"), [(4, None), (5, "2030-01-01")]),
    (schema("v", id="smallint", v="date"), [(None, "2030-01-01")]),
    (schema("k", k="blob", id="text", v="json"), [(b"\0", "a", Json('{"a": 1}'))]),
    (PLAIN, []),
]


@both
@pytest.mark.parametrize("has_additions", [False, True])
def test_a_table_takes_any_other_schema_and_keeps_its_views_and_indexes(copy, has_additions):
    copy.create(PLAIN, (1, "a"), (2, "b"), (70000, "c"))
    copy.sql("CREATE VIEW report AS SELECT id, v FROM t", "CREATE INDEX mine ON t (v)")
    if has_additions:
        copy.sql("ALTER TABLE t ADD note text DEFAULT 'a, (b'")
        copy.log_changes()
    for definition, rows in SHAPES:
        copy.replace(definition, *rows)
        assert copy.rows() == sorted(rows, key=repr)
        assert copy.sql("SELECT count(*) FROM report") == [(len(rows),)] and "mine" in copy.indexes()
        if has_additions:
            assert copy.sql("SELECT note FROM t") == [("a, (b",)] * len(rows)
        if definition.key and rows:
            copy.write("upsert", *rows)
            assert len(copy.rows()) == len(rows)


@both
def test_only_the_rows_that_differ_are_written(copy):
    copy.create(PLAIN, (1, "same"), (2, "old"), (3, "gone"), (4, None), (5, None))
    copy.log_changes()
    copy.replace(PLAIN, (1, "same"), (2, "new"), (4, None), (5, ""), (6, "added"))
    assert copy.log() == ["DELETE 3", "INSERT 6", "UPDATE 2", "UPDATE 5"]


@both
def test_a_users_column_keeps_its_values_when_types_change(copy):
    copy.create(PLAIN, (1, "a"), (2, "b"))
    copy.sql("ALTER TABLE t ADD note text DEFAULT 'none'", "UPDATE t SET note = CASE id WHEN 1 THEN 'mine' END")
    copy.replace(schema(id="bigint", v="int"), (1, 1), (2, 2), (3, 3))
    copy.alter(schema(id="bigint", v="text"))
    assert copy.sql("SELECT v, note FROM t ORDER BY id") == [("1", "mine"), ("2", None), ("3", "none")]


@in_postgres
def test_values_that_postgresql_calls_equal_are_replaced_too(copy):
    definition = schema(id="int", f="double", doc="json", d="decimal", span=Column("", "time", scale=0))
    same = (0.0, Json("1.0"), "1.0", "24:00:00")
    copy.create(definition, *((id, *same) for id in range(1, 5)), (5, math.nan, *same[1:]))
    copy.sql("UPDATE t SET f = '-0' WHERE id = 1", "UPDATE t SET doc = '1' WHERE id = 2")
    copy.sql("UPDATE t SET d = 1 WHERE id = 3", "UPDATE t SET span = '1 day' WHERE id = 4")
    copy.log_changes()
    copy.replace(definition, *((id, *same) for id in range(1, 5)), (5, math.nan, *same[1:]))
    assert copy.log() == [f"UPDATE {id}" for id in range(1, 5)]


@both
@pytest.mark.parametrize("key", ["id", ""])
def test_readers_see_the_old_rows_until_the_commit_and_an_older_snapshot_keeps_them(copy, key):
    definition = schema(key, id="int", v="text")
    copy.create(definition, (1, "a"), (2, "b"))
    staging = copy.make("_tailrace_staging_t", definition, [(2, "c")])
    reader = psycopg.connect(copy.replica.url, autocommit=True) if copy.is_postgres else sqlite3.connect("copy.db")
    with closing(reader):
        reader.execute("BEGIN" + " ISOLATION LEVEL REPEATABLE READ" * copy.is_postgres)
        reader.execute("SELECT count(*) FROM _tailrace_cursor" if not copy.is_postgres else "SELECT 1").fetchall()
        copy.writer.replace_table(copy.table, staging)
        assert copy.sql("SELECT count(*) FROM t") == [(2,)]
        copy.commit()
        assert reader.execute("SELECT v FROM t ORDER BY id").fetchall() == [("a",), ("b",)]
    assert copy.rows() == [(2, "c")]


@both
def test_a_replacement_is_lost_without_a_commit(copy):
    copy.create(PLAIN, (1, "a"))
    staging = copy.make("_tailrace_staging_t", schema("", id="text"), [("x",)])
    copy.writer.replace_table(copy.table, staging)
    copy.reopen()
    assert copy.rows() == [(1, "a")] and copy.writer.has_rows(staging)


@both
def test_new_columns_are_filled_with_exact_values(copy):
    fills = {
        "tinyint": 0,
        "bigint": -(2**63),
        "double": 6.891568235127317e-299,
        "text": "it's \\ $1 %s ? é",
        "blob": b"\0'\\",
        "decimal": "-1.50",
        "json": '{"a": 1}',
        "date": "2030-01-02",
        "varchar": "" if copy.is_postgres else "a\0b",
        "char": None,
    }
    copy.create(PLAIN, (1, "a"))
    filenode = "SELECT pg_relation_filenode('t')" if copy.is_postgres else "SELECT rootpage FROM sqlite_master LIMIT 9"
    before, types = copy.sql(filenode), {name: name for name in fills}
    copy.alter(schema(id="int", v="text", **types), **fills)
    assert copy.rows() == [(1, "a", *fills.values())] and copy.sql(filenode) == before
    copy.alter(schema("tenant id", id="text", tenant="int", **types | {"tinyint": "text"}), tenant=7)
    assert copy.rows() == [("1", 7, "0", *list(fills.values())[1:])]


@both
def test_booleans_and_uuids_have_their_types_and_read_back_as_they_were_written(copy):
    flag, uuid = Column("", "tinyint", declared=AS_BOOLEAN), Column("", "uuid", declared=AS_UUID)
    one, other = "123e4567-e89b-12d3-a456-426614174000", "00000000-0000-0000-0000-000000000000"
    copy.create(schema("id k", id=flag, k=uuid, v="tinyint"), (0, one, 1), (1, one, None), (1, other, 0))
    copy.alter(schema("id k", id=flag, k=uuid, v=flag, w=flag), w=1)
    copy.write("update_rows", (1, one, 0, 0))
    key = RowSet(copy.table.key_columns, [[0], [one]])
    copy.writer.update(copy.table, key, RowSet(copy.table.schema.columns[3:], [[None]]))
    copy.writer.delete(copy.table, RowSet(key.columns, [[1], [other]]))
    copy.commit()
    assert repr(copy.rows()) == repr([(0, one, 1, None), (1, one, 0, 0)])
    if copy.is_postgres:
        assert copy.sql("SELECT DISTINCT pg_typeof(id)::text, pg_typeof(k)::text FROM t") == [("boolean", "uuid")]
    copy.alter(schema("id k", id="text", k="text", v="int"))
    assert copy.rows() == [("0", one, 1), ("1", one, 0)]


@both
def test_columns_store_alike_if_the_destination_gives_them_one_type(copy):
    copy.create(schema(id="int", v="varchar"))
    old = copy.table.schema.columns[1]
    assert [copy.writer.stores_alike(copy.table, old, Column("v", each)) for each in ("text", "int")] == [True, False]


@both
@pytest.mark.parametrize("method", ["upsert", "update_rows"])
def test_a_row_that_exists_is_updated(copy, method):
    copy.create(PLAIN, (1, "a"), (2, "b"))
    copy.sql("ALTER TABLE t ADD note text", "UPDATE t SET note = 'mine'")
    copy.sql("CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE)", "INSERT INTO child VALUES (1)")
    copy.log_changes()
    copy.write(method, (3, "c"), (1, "x"), (4, "d"), (2, None))
    assert copy.log() == ["INSERT 3", "INSERT 4", "UPDATE 1", "UPDATE 2"]
    assert copy.sql("SELECT * FROM t ORDER BY id") == [
        (1, "x", "mine"),
        (2, None, "mine"),
        (3, "c", None),
        (4, "d", None),
    ]
    assert copy.sql("SELECT * FROM child") == [(1,)]


@both
def test_an_update_stores_every_kind_of_value_as_an_insert_does(copy):
    types = {"big": Column("", "bigint", unsigned=True), "f": "double", "s": "text", "b": "blob", "doc": "json"}
    values = [
        (2**64 - 1, math.inf, '\\N\t\n"é😀\x01', b"\0\\", Json("null")),
        (0, 5e-324, "", b"", Json('"\\n"')),
        (None,) * 5,
    ]
    copy.create(schema(id="int", **types), *((id, *row) for id, row in enumerate(values)))
    inserted = copy.rows()
    copy.write("update_rows", *((id, *row) for id, row in enumerate(reversed(values))))
    assert [row[1:] for row in copy.rows()] == [row[1:] for row in reversed(inserted)]


@both
@pytest.mark.parametrize("part", ["v", "lower(v)"])
def test_rows_may_exchange_their_values_in_a_users_unique_index(copy, part):
    copy.create(PLAIN, (1, "a"), (2, "b"))
    copy.sql(f"CREATE UNIQUE INDEX mine ON t ({part})")
    copy.write("update_rows", (1, "b"), (2, "a"))
    copy.write("upsert", (3, "a"), (1, "c"), (2, "b"))
    assert copy.rows() == [(1, "c"), (2, "b"), (3, "a")]
    copy.replace(PLAIN, (1, "a"), (2, "b"), (3, "c"))
    assert copy.rows() == [(1, "a"), (2, "b"), (3, "c")]
    with raises("table.duplicate_key", "public.t"):
        copy.write("update_rows", (1, "b"))


@in_sqlite
def test_a_users_trigger_may_replace_rows_of_its_own_table(copy):
    copy.create(schema(id="int"), (1,))
    copy.sql("CREATE TABLE seen (id int PRIMARY KEY)", "INSERT INTO seen VALUES (1)")
    copy.sql("CREATE TRIGGER mine AFTER UPDATE ON t BEGIN INSERT OR REPLACE INTO seen VALUES (NEW.id); END")
    copy.write("upsert", (1,), (2,))
    assert copy.rows() == [(1,), (2,)]


@in_postgres
def test_an_update_with_a_value_that_postgresql_refuses_names_its_column(copy):
    copy.create(schema(id="int", doc="json"), (1, "1"))
    with raises("table.unstorable_value", "public.t.doc", "as-text") as caught:
        copy.write("update_rows", (1, Json("1e999999")))
    assert "999999" not in str(caught.value)


@both
def test_a_destination_in_an_older_format_opens_and_one_in_a_newer_format_does_not(copy):
    cursor = "tailrace._tailrace_cursor" if copy.is_postgres else "_tailrace_cursor"
    copy.sql(f"UPDATE {cursor} SET place = '[1' || substr(place, 3)")
    copy.reopen()
    assert copy.sql(f"SELECT substr(place, 1, 3) FROM {cursor}") == [("[2,",)] and copy.checkpoint.seq == 1
    copy.sql(f"UPDATE {cursor} SET place = '[3' || substr(place, 3)")
    with raises("destination.newer_format"):
        copy.reopen()
