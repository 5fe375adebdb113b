"""Schema changes, as readers and users' own objects see them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.actors.sinks.clickhouse.rows import DataRows
from tailrace.actors.sinks.clickhouse.tables import DataTableBuilder
from tailrace.protocol.schema.table import Column
from tests.actors.sinks.clickhouse.writers import all_tables, data_table, rows
from tests.actors.sinks.sql.writers import schema
from tests.support import clickhouse
from tests.support.errors import raises

FIRST = schema(id="int", a="int", b="text")


def decimal(precision, scale):
    return Column("", "decimal", length=precision, scale=scale)


def test_columns_are_added_filled_widened_renamed_and_dropped_without_copying_a_row(replica, opened, monkeypatch):
    writer = opened()
    writer.create(schema(id="int", a="int", b="text", m=decimal(9, 2)), (1, -5, "x", "-9999999.99"), (2, 6, "y", None))
    writer.write(deleted=[(2,)])
    monkeypatch.delattr(DataTableBuilder, "copy_rows")
    monkeypatch.delattr(DataRows, "load")
    new = schema(
        f="double", id="int", b="bigint", m=decimal(60, 2), a="text", raw="blob", t=Column("", "time", scale=1)
    )
    writer.alter(new, {"id": "id", "b": "a", "m": "m"}, f=0.1 + 0.2, raw=b"\xff'\\\0", t="-100:00:00.5")
    assert writer.read_back() == [(0.1 + 0.2, 1, -5, "-9999999.99", None, b"\xff'\\\0", "-100:00:00.5")]
    assert [row[0] for row in replica.sql(f"DESCRIBE {replica.database}.t")] == ["f", "id", "b", "m", "a", "raw", "t"]
    writer.write((None, 3, 2**40, None, None, None, None))
    assert replica.sql(f"SELECT f, b FROM {replica.database}.t WHERE id = 3") == [(None, 2**40)]


@pytest.mark.parametrize(
    ("new", "sources", "wanted"),
    [
        (schema("k", k="bigint", a="int", b="text"), {"k": "id", "a": "a", "b": "b"}, (1, 2, "x")),
        (schema(id="int", b="int", a="text"), {"id": "id", "b": "a", "a": "b"}, (1, 2, "x")),
        (schema(id="int", b="int", c="text"), {"id": "id", "b": "a", "c": "b"}, (1, 2, "x")),
        (schema("a", id="int", a="int", b="text"), None, (1, 2, "x")),
        (schema("", id="int", a="text"), None, (1, "2")),
    ],
)
def test_a_change_that_clickhouse_cannot_make_in_place_keeps_the_rows(replica, opened, new, sources, wanted):
    writer = opened()
    writer.create(FIRST, (1, 2, "x"), (5, 6, "y"))
    writer.write(deleted=[(5,)])
    writer.alter(new, sources)
    writer.close()
    assert rows(replica) == [wanted] and replica.columns("", "t") == {column.name for column in new.columns}
    assert all_tables(replica) == ["data", "record", "t"]


def test_a_reader_sees_all_rows_throughout_migrations_and_repairs(replica, opened):
    writer, is_done, every = opened(), threading.Event(), [(id, 1, "x") for id in range(100)]
    writer.create(FIRST, *every)

    def poll():
        seen = set()
        while not is_done.is_set():
            seen.update(replica.sql(f"SELECT count(), max(length(tuple(*).1::String)) FROM {replica.database}.t"))
        return seen

    with ThreadPoolExecutor(1) as threads:
        polled = threads.submit(poll)
        try:
            writer.alter(schema(id="int", c="bigint"), {"id": "id", "c": "a"})
            writer.alter(schema(id="bigint", c="bigint"))
            writer.alter(schema("id c", id="bigint", c="bigint"))
            writer.replace(FIRST, *every)
        finally:
            is_done.set()
    assert polled.result() == {(100, 2)}


def test_users_views_follow_a_wider_type_where_clickhouse_would_wrap_the_values(replica, opened, caplog):
    writer, db = opened(), replica.database
    writer.create(FIRST, (1, 1, "x"))
    replica.server.sql(
        f"CREATE VIEW {db}.`my (view)` SQL SECURITY INVOKER AS SELECT id, a AS `a)` FROM {db}.t COMMENT 'mine'",
        f"CREATE VIEW {db}.outer AS SELECT max(`a)`) AS top FROM {db}.`my (view)`",
        f"CREATE VIEW {db}.broken AS SELECT b FROM {db}.t",
    )
    writer.alter(schema(id="int", a="bigint"))
    writer.write((2, 5_000_000_000))
    assert rows(replica, "outer") == [(5_000_000_000,)]
    ((kept,),) = replica.sql(f"SHOW CREATE TABLE {db}.`my (view)`")
    assert "SQL SECURITY INVOKER" in kept and "'mine'" in kept
    assert f"{db}.broken" in caplog.text
    writer.drop()
    writer.create(schema(id="int", a="text"), (2, "text"))
    assert rows(replica, "outer") == [("text",)]


def test_users_indexes_projections_and_codecs_stay_as_long_as_their_columns_do(replica, opened, caplog):
    def additions():
        ((text,),) = replica.sql(f"SHOW CREATE TABLE {data_table(replica)}")
        return {word for word in ("INDEX by_a", "INDEX by_b", "PROJECTION sorted", "ZSTD(7)") if word in text}

    writer = opened()
    writer.create(FIRST, (1, 1, "x"))
    replica.sql(
        f"ALTER TABLE {data_table(replica)} ADD INDEX by_a a TYPE minmax, ADD INDEX by_b b TYPE set(9) GRANULARITY 2,"
        " ADD PROJECTION sorted (SELECT id, a ORDER BY a), MODIFY COLUMN a CODEC(ZSTD(7))"
    )
    every = additions()
    writer.alter(schema(id="int", a="int", b="text", c="int"))
    writer.truncate()
    writer.replace(FIRST, (2, 2, "y"))
    writer.write((2, 3, "z"), is_repeatable=False)
    writer.alter(schema(id="bigint", a="bigint", b="text"))
    assert additions() == every and len(every) == 4
    writer.alter(schema(id="bigint", a="bigint"))
    assert additions() == every - {"INDEX by_b"} and "by_b" in caplog.text
    assert rows(replica, clause="WHERE a = 2") == [] and rows(replica, clause="WHERE a = 3") == [(2, 3)]


@pytest.mark.parametrize("name", ["a.b/c `d` \\ 'e' \"f\" {g:Int8} %s ?;", "表" * 64, "_Upper"])
def test_any_name_of_a_table_or_a_column_works(replica, opened, name):
    odd = (name[:20], "_version", "_version_", "_deleted", "_row_exists", "_part_offset", "a", "A", "a.null", "a.b")
    columns, writer = dict.fromkeys(odd, "int"), opened()
    first, second = ((1, *range(start, start + len(odd))) for start in (0, 100))
    writer.create(schema(id="int", **columns), first, name=name)
    writer.write(second, name=name, is_repeatable=False)
    assert writer.read_back(name) == [second]
    writer.rename(name, "t")
    writer.alter(schema(id="int", **dict.fromkeys(odd, "bigint")))
    assert replica.server.dicts(f"SELECT * FROM {replica.database}.t") == [dict(zip(("id", *odd), second, strict=True))]
    assert replica.sql(f"SELECT id FROM {replica.database}.t WHERE _version = 101 AND _deleted = 103") == [(1,)]


def test_without_a_database_in_the_url_clickhouse_s_own_databases_are_refused(opened):
    writer = opened(url=clickhouse.shared().url()).writer
    assert writer.name_for("shop", "orders") == ("shop", "orders")
    with raises("table.reserved_name", "system.users"):
        writer.name_for("system", "users")
    clickhouse.shared().sql("DROP DATABASE tailrace")


def test_a_view_of_a_newer_format_is_refused_untouched(replica, opened):
    writer = opened()
    writer.create(FIRST, (1, 1, "x"))
    ((text,),) = replica.sql(f"SHOW CREATE TABLE {replica.database}.t")
    replica.sql(text.replace("CREATE", "CREATE OR REPLACE").replace("_tailrace_1_", "_tailrace_2_"))
    with raises("destination.newer_format"):
        opened().write((2, 2, "y"))
    assert rows(replica) == [(1, 1, "x")]
