"""Values that reach a table by another way than a whole row image, in a real Iceberg catalog."""

import pytest

from tailrace.actors.sinks.tables.state import WriterState
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff
from tailrace.protocol.tables.shards import shard_name
from tailrace.protocol.tables.values import AS_TEXT, RowSet
from tests.actors.sinks.iceberg.lakes import lake_at
from tests.support import iceberg
from tests.support.errors import raises

SHARD, ID, V = Column("_shard", "varchar"), Column("id", "int"), Column("v", "int")
TIME = Column("t", "time", scale=0)


@pytest.fixture
def lake(tmp_path):
    with lake_at(iceberg.Iceberg(tmp_path)) as opened:
        yield opened


def merged_table(lake, columns, row):
    """Creates a merged table with one row, of the shard `one`."""
    lake.create(Table("public", "t", (SHARD, ID, *columns), ("_shard", "id")), ("one", 1, *row))
    merged = lake.table._replace(revision=1)
    assert lake.writer.commit(WriterState(lake.checkpoint, {("public", "t"): merged}), lake.checkpoint)
    return merged


def shard_of(merged, *columns):
    name = shard_name(("public", "t"), "_shard", "one")[1]
    return DestinationTable(merged.name, merged.schema._replace(name=name, columns=(SHARD, ID, *columns)))


def test_a_partial_update_keeps_a_shards_values_in_columns_that_other_shards_have_widened(lake):
    wide, text = Column("", "decimal", length=14, scale=4), Column("", "longtext", declared=AS_TEXT)
    narrow = Column("", "decimal", length=4, scale=1)
    cases = [(V, wide, "-50.0000"), (V, text, "50.0000"), (narrow, text, "1.5000"), (narrow, text, "10.0")]
    own, stored = ([case[side]._replace(name=f"c{at}") for at, case in enumerate(cases)] for side in (0, 1))
    merged = merged_table(lake, [V, *stored], [0, *(case[2] for case in cases)])
    lake.writer.update(shard_of(merged, V, *own), RowSet([SHARD, ID], [["one"], [1]]), RowSet([V], [[7]]))
    lake.commit()
    assert lake.read() == [("one", 1, 7, -50, "50", "1.5", "10.0")]


def test_a_new_columns_unstorable_default_is_refused_before_any_step_begins(lake):
    merged, fills = merged_table(lake, [], []), {"t": "100:00:00"}
    diff = SchemaDiff(merged.schema._replace(columns=(SHARD, ID, TIME)), {"_shard": "_shard", "id": "id"})
    with raises("table.unstorable_value"):
        lake.writer.alter_table(merged, diff._replace(fills=fills))
    lake.writer.alter_table(merged, diff)
    with raises("table.unstorable_value"):
        lake.writer.update_shard(shard_of(merged, TIME), {}, fills)


def test_a_table_without_rows_takes_a_column_with_such_a_default(lake):
    lake.create(Table("public", "t", (ID,), ("id",)))
    lake.alter(lake.table.schema._replace(columns=(ID, TIME)), t="100:00:00")
    assert lake.stored().schema().column_names == ["id", "t"]
