"""What each format makes of a shard that loses its rows."""

import json

import pytest

from tailrace import Ddl, Position
from tailrace.protocol.formats import format_for, split_format
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.state.store_metadata import StoredBatch
from tailrace.testing import configured, insert, run, transaction, truncate


def written(format, method):
    """A row of the shard s.t1, then the markers of its snapshot, its truncate, and the drop of s.t2."""
    row = insert("s.t1", {"id": 1})
    events = transaction(
        row,
        Ddl(db="s", table="t1", sql="", outcome=DdlOutcome(row.definition)),
        Ddl(db="s", table="t1", sql=""),
        truncate("s.t1"),
        Ddl(db="s", table="t2", sql="DROP TABLE t2", outcome=DdlOutcome(exists=False)),
    )
    batch = run(configured('handler = [{use = "merge", tables = "s.t?", to = "s.all"}]'), events).to_batch()
    output = getattr(format_for(*split_format(format)), method)(StoredBatch(1, Position("binlog.000001", 4), batch, 1))
    return list(map(json.loads, output.splitlines() if method == "lines" else (each.value for each in output)))


@pytest.mark.parametrize("method", ["lines", "messages"])
@pytest.mark.parametrize(
    "format",
    [
        "debezium",
        "debezium?skipped.operations=none",
        "maxwell",
        "maxwell?output_ddl=true",
        "canal?filter.query.ddl=true",
    ],
)
def test_a_format_without_a_message_for_it_warns(format, method, caplog):
    assert len(written(format, method)) == 1
    truncated, dropped = caplog.messages
    assert truncated.startswith("The shard 's.t1' of s.all is truncated")
    assert dropped.startswith("The shard 's.t2' of s.all is dropped")
    assert f"format, {split_format(format)[0]}" in dropped and "where _shard is 's.t2'" in dropped


def test_canal_writes_a_query_that_names_the_shard(caplog):
    assert [(each["type"], each["table"], each["sql"]) for each in written("canal", "messages")[1:]] == [
        ("QUERY", "all", "/* The shard s.t1 is truncated. */"),
        ("QUERY", "all", "/* The shard s.t2 is dropped or renamed. */"),
    ]
    assert not caplog.messages
