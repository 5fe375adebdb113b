"""Sinks made from their URLs, and batches for them, with no cluster."""

from tailrace import Events, Position, Row
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.registry import sink_for
from tailrace.protocol.state.store_metadata import StoredBatch


def sink_at(destination, folder, name=""):
    return sink_for(destination, PipelineConfig(["mysql://unused@127.0.0.1"], state=str(folder / "state"), name=name))


def batch(seq, *ids, time=1):
    rows = [Row(op="insert", db="shop", table="t", after={"id": id}, id=f"tx:{id}", tx="tx") for id in ids]
    return StoredBatch(seq, Position("binlog.000001", 4), Events(rows).to_batch(), time)
