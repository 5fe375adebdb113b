"""The options that choose a table's partitions and engine settings."""

import random
from datetime import date

import pyarrow as pa
import pytest

from tailrace.protocol.schema.table import Column
from tests.actors.sinks.clickhouse.writers import all_tables, data_table, rows
from tests.actors.sinks.sql.writers import schema
from tests.support.errors import raises

DATED = schema(id="int", day="date", v="int")
BY_MONTH = "partition-by.public.t=toYYYYMM(day)"
BY_PARTITION = {"do_not_merge_across_partitions_select_final": 1}


def definition(replica):
    return " ".join(replica.sql(f"SHOW CREATE TABLE {data_table(replica)}")[0][0].split())


@pytest.mark.parametrize("key", ["id", pytest.param("id day", marks=pytest.mark.slow)])
def test_rows_that_move_between_partitions_are_there_once_for_any_query_and_after_merges(replica, opened, key):
    writer, model, chance = opened(BY_MONTH), {}, random.Random(1)
    writer.create(DATED._replace(key=tuple(key.split())))
    days = ["2024-01-31", "2024-02-01", "2024-02-02", "1000-03-01", "9999-12-31", *[None] * (key == "id")]
    for step in range(12):
        drawn = [(chance.randrange(12), chance.choice(days), step) for _ in range(6)]
        changed = {row[: len(key.split())]: row for row in drawn}
        deleted = [each for each in model if chance.random() < 0.2 and each not in changed]
        writer.write(*changed.values(), deleted=deleted)
        model = {each: row for each, row in (model | changed).items() if each not in deleted}
        if step % 4 == 3:
            replica.sql(f"OPTIMIZE TABLE {data_table(replica)} FINAL")
        wanted = sorted(model.values(), key=repr)
        assert rows(replica) == rows(replica, **BY_PARTITION) == writer.read_back() == wanted
        day = chance.choice(days[:5])
        assert rows(replica, clause=f"WHERE day = '{day}'", **BY_PARTITION) == [row for row in wanted if row[1] == day]
    assert replica.sql(f"SELECT uniqExact(_partition_id) > 3 FROM {data_table(replica)}") == [(1,)]


def test_a_table_takes_other_options_at_its_next_change(replica, opened):
    opened().create(DATED, (1, "2024-01-01", 1), (2, "2024-02-01", 2), (3, "2024-02-01", 3))
    writer = opened(
        f"{BY_MONTH}&settings.*=index_granularity=64,storage_policy=default&settings.*.t=index_granularity=32"
    )
    writer.write((1, "2024-03-01", 4), deleted=[(3,)])
    assert rows(replica, **BY_PARTITION) == [(1, "2024-03-01", 4), (2, "2024-02-01", 2)]
    assert all(each in definition(replica) for each in ("toYYYYMM(day)", "index_granularity = 32", "storage_policy"))
    data = data_table(replica)
    writer.write((5, None, 5))
    assert data_table(replica) == data
    writer.alter(schema(id="int", day="date", v="bigint"))
    writer.replace(DATED, (6, "2024-01-01", 6))
    data = data_table(replica)
    writer.write((6, "2024-02-01", 6))
    assert data_table(replica) == data and "toYYYYMM(day)" in definition(replica)
    opened().write((7, None, 7))
    assert "PARTITION" not in definition(replica) and len(rows(replica)) == 2


@pytest.mark.parametrize(
    "option", ["partition-by.*=missing", "settings.public.t=missing=1", "partition-by.*=intDiv(1,v)"]
)
def test_options_that_the_server_rejects_are_named_and_can_be_removed(replica, opened, option):
    with raises("clickhouse.invalid_layout", "partition-by.public.t") as caught:
        opened(option).create(DATED, (987654, None, 0))
    assert "987654" not in str(caught.value)
    writer = opened()
    writer.write((1, None, 0)) if writer.table() else writer.create(DATED, (1, None, 0))
    writer.close()
    assert rows(replica) == [(1, None, 0)] and all_tables(replica) == ["data", "record", "t"]


def test_a_column_of_the_partition_key_can_be_retyped_and_is_renamed_once_the_url_follows(replica, opened):
    writer = opened("partition-by.*=v")
    writer.create(schema(id="int", v="int"), (1, 1), (2, 2))
    writer.alter(schema(id="int", v="bigint"))
    renamed = schema(id="int", w=Column("", "bigint")), {"id": "id", "w": "v"}
    with raises("clickhouse.invalid_layout"):
        writer.alter(*renamed)
    writer = opened("partition-by.*=w")
    writer.alter(*renamed)
    writer.write((1, 2**40))
    assert rows(replica, **BY_PARTITION) == [(1, 2**40), (2, 2)]


def test_a_filter_on_the_partitions_column_finds_no_replaced_row_after_a_merge_of_the_newer_parts(replica, opened):
    """That merge drops the tombstone. The bounds of the merged part then exclude the old value."""
    writer = opened(f"{BY_MONTH}&settings.*=max_bytes_to_merge_at_max_space_in_pool=10000")
    writer.create(DATED, *((id, "2024-01-05", id) for id in range(5000)))
    writer.write((1, "2024-01-20", -1))
    replica.sql(f"OPTIMIZE TABLE {data_table(replica)}")
    assert replica.sql(f"SELECT _deleted FROM {data_table(replica)} WHERE id = 1") == [(0,), (0,)]
    for clause in ("WHERE day < '2024-01-10' AND id = 1", "WHERE v = 1"):
        assert rows(replica, clause=clause) == rows(replica, clause=clause, **BY_PARTITION) == []
    writer.writer._connection._client.set_client_setting("defer_partition_pruning_after_final", "0")
    where = pa.table({"id": pa.array([1], pa.int32()), "day": [date(2024, 1, 5)]})
    found = writer.writer.scan(writer.table(), DATED.columns, where)
    assert [row["v"] for piece in found for row in piece.to_pylist()] in ([], [-1])
