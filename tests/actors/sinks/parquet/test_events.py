"""The rows and files that batches become, with no cluster."""

import json
from contextlib import closing
from datetime import date
from decimal import Decimal

import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from tailrace import Ddl, Events, Position, Row
from tailrace.actors.sinks.parquet import writer
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch
from tests.actors.sinks.batches import sink_at
from tests.support.errors import raises


@pytest.fixture
def deliver(log, tmp_path):
    """Writes each list of events as a batch, and commits once."""

    def deliver(*batches, options=""):
        with closing(sink_at(log.url(options), tmp_path)) as sink:
            sink.open(ResumeState("ours", 0, None))
            for seq, events in enumerate(batches, 1):
                sink.write(StoredBatch(seq, Position("binlog.000001", 4), Events(events).to_batch(), seq))
            assert log.paths() == []
            sink.flush()

    return deliver


def insert(table="t", db="shop", **values):
    return Row(op="insert", db=db, table=table, after=values, tx="tx")


def typed(column, value):
    definition = Table("shop", "t", (column,))
    return Row(op="insert", db="shop", table="t", after={column.name: value}, definition=definition, tx="tx")


def test_every_name_gets_a_folder_of_its_own_that_readers_do_not_skip(log, deliver):
    names = [
        "t",
        "T",
        "_t",
        "%5Ft",
        ".",
        "..",
        "a/b",
        "a=b",
        "a b*",
        "`",
        "快递",
        "_database",
        "€" * 64,
        "€" * 63 + "$",
    ]
    deliver([insert(name, db="_tailrace", id=at) for at, name in enumerate(names)])
    assert [path.count("/") for path in log.paths()] == [2] * len(names)
    assert len({path.rpartition("/")[0] for path in log.paths()}) == len(names)
    assert {json.loads(log.read(path).schema.metadata[b"tailrace"])["table"] for path in log.paths()} == set(names)
    found = ds.dataset(log.root, partitioning="hive").to_table()
    assert (sorted(found["id"].to_pylist()), "a" in found.column_names) == (list(range(len(names))), False)


def test_a_column_that_is_named_like_one_of_tailrace_s_gets_another_underscore(log, deliver):
    values = {"_id": 1, "_id_": 2, "_OP": 3, "_before": 4, "_other": 5, "a.b": 6}
    deliver([Row(op="update", db="shop", table="t", before=values, after=values, id="own", tx="tx")])
    (row,), stored = log.rows(), {"_id_": 1, "_id__": 2, "_OP_": 3, "_before_": 4, "_other": 5, "a.b": 6}
    assert (row["_id"], row["_op"], row["_before"], {name: row[name] for name in stored}) == (
        "own",
        "update",
        stored,
        stored,
    )


def test_a_handler_s_events_keep_their_ids_and_may_lack_a_before_image(log, deliver):
    def update(id, before):
        return Row(op="update", db="shop", table="t", before=before, after={"n": 2}, id=id, tx="tx")

    ddl = Ddl(op="ddl", db="shop", table=None, sql="ALTER DATABASE shop", id="made", tx="tx")
    deliver([update("tx:7", None), update("own", {"n": 1}), ddl, update("tx:9", {"n": None})])
    assert [(row["_seq"], row["_id"], row["_before"], row["_ts"]) for row in log.rows("shop/t")] == [
        (1, "tx:7", None, None),
        (2, "own", {"n": 1}, None),
        (4, "tx:9", {"n": None}, None),
    ]
    assert [(row["_seq"], row["_id"], row["_sql"]) for row in log.rows("shop/_database")] == [(3, "made", ddl.sql)]


@pytest.mark.parametrize(
    ("column", "value", "option", "stored"),
    [
        (Column("c", "date"), "2031-00-09", "zero-dates=null", None),
        (Column("c", "date"), "2031-00-09", "as-text=shop.t.c", "2031-00-09"),
        (Column("c", "decimal", length=4, scale=2), Decimal("1.234"), "as-text=shop.t.c", "1.234"),
        (Column("c", "tinyint"), 2031, "as-text=shop.t.c", "2031"),
    ],
)
def test_a_value_that_its_type_cannot_hold_is_refused_with_the_setting(log, deliver, column, value, option, stored):
    with raises("table.unstorable_value") as caught:
        deliver([insert("other", id=1), typed(column, value)])
    assert "shop.t.c" in caught.value.message
    assert option in caught.value.hint
    assert str(value) not in str(caught.value).replace(log.root, "")
    assert log.paths() == []
    deliver([typed(column, value)], options=option)
    assert [row["c"] for row in log.rows()] == [stored]


@pytest.mark.parametrize(("column", "value"), [(Column("c", "blob"), 0), (Column("c", "varchar"), b"digest")])
def test_a_handlers_value_that_no_option_can_store_is_refused_with_a_way_on(deliver, column, value):
    with raises("table.unstorable_value") as caught:
        deliver([typed(column, value)])
    assert "--recover" in caught.value.hint
    assert "as-text" not in caught.value.hint


def test_options_give_booleans_and_uuids_and_a_useless_one_is_reported(log, deliver, caplog):
    rows = [typed(Column("b", "tinyint"), 1), typed(Column("u", "binary", length=16), b"\xab" * 16)]
    rows.append(typed(Column("d", "date"), date(1, 1, 1)))
    deliver(rows, options="as-boolean=shop.t.b&as-uuid=*.*.u&as-text=shop.t.typo&compression=gzip")
    assert [next(iter(row.values())) for row in log.rows()] == [True, "abababab-abab-abab-abab-abababababab", date.min]
    assert "shop.t.typo" in caplog.text
    assert pq.read_metadata(f"{log.root}/{log.paths()[0]}").row_group(0).column(0).compression == "GZIP"


@pytest.mark.parametrize(("row_group", "has_one_file_each"), [(1 << 20, True), (2000, False)])
def test_events_keep_their_order_when_memory_or_open_files_run_out(
    log, deliver, monkeypatch, row_group, has_one_file_each
):
    monkeypatch.setattr(writer, "_MAX_BUFFERED_BYTES", 6000)
    monkeypatch.setattr(writer, "_ROW_GROUP_BYTES", row_group)
    monkeypatch.setattr(writer, "_MAX_OPEN_FILES", 3)
    deliver(*([insert(f"t{n % 5}", id=n) for n in range(first, first + 10)] for first in range(1, 110, 10)))
    assert (len(log.paths()) == 5) == has_one_file_each
    rows = log.rows()
    assert [row["id"] for row in rows] == [row["_seq"] for row in rows] == sorted(range(1, 111), key=lambda n: n % 5)


def test_a_busy_table_gets_one_file_with_several_row_groups(log, deliver, monkeypatch):
    monkeypatch.setattr(writer, "_ROW_GROUP_BYTES", 100)
    deliver(*([insert(id=n)] for n in range(3)))
    (path,) = log.paths()
    assert pq.read_metadata(f"{log.root}/{path}").num_row_groups == 3
