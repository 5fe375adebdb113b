"""This module turns a status into Prometheus metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrace.actors.metrics.canal import canal_families
from tailrace.actors.metrics.server import unready
from tailrace.actors.runtime.log import printable

_ROLES = ("reader", "worker", "ordered", "store", "sink")
_WORK = {
    "rows": ("rows", "Rows that a stage has processed."),
    "batches": ("batches", "Batches that a stage has processed."),
    "bytes": ("bytes", "Bytes of the batches that a stage has processed."),
    "busy": ("busy_seconds", "Time that a stage has spent working."),
}
_UNCOUNTED = (("reader", "rows"), ("handler", "bytes"))

_Samples = Iterable[tuple[Iterable[str], float | None]]


@dataclass
class _Scrape(Collector):
    """This collector returns metrics that are already built."""

    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def exposition(status: Mapping[str, Any], canal: str | None) -> bytes:
    """Return the body of /metrics. If `canal` is set, add Canal's metrics with it as their `destination` label."""
    canal_metrics = canal_families(status, canal) if canal else ()
    return generate_latest(_Scrape([*_stream(status), *_stages(status), *_cursors(status), *canal_metrics]))


def _family(name: str, help: str, labels: Iterable[str], samples: _Samples) -> Metric:
    """An unknown value has no sample."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"tailrace_{name}", help, labels=list(labels))
    for values, value in samples:
        if value is not None:
            family.add_metric(list(map(printable, values)), value)
    return family


def _single(name: str, help: str, value: float | None) -> Metric:
    return _family(name, help, (), [((), value)])


def _stream(status: Mapping[str, Any]) -> Iterator[Metric]:
    store, source, snapshot = status["store"], status["source"], status["snapshot"] or {"tables": (), "waiting": 0}
    transactions = status["totals"].get("worker", {}).get("", {}).get("transactions", 0)
    yield _single("ready", "1 while /readyz answers 200.", not unready(status))
    yield _single("paused", "1 while the stream is paused.", bool(status.get("paused")))
    yield _single("source_connected", "1 while the source's binlog is being read.", source and source["connected"])
    yield _single("lag_seconds", "How far the store is behind the source.", status["lag_seconds"])
    yield _single("transactions_total", "Transactions that the handlers have seen.", transactions)
    yield _single("store_bytes", "Bytes in the store.", store["bytes"])
    yield _single("store_limit_bytes", "The store's limit in bytes.", store["limit"])
    yield _single("store_full", "1 while the store refuses the next batch.", store["full"])
    tables = snapshot["tables"]
    yield _single("snapshot_tables", "Tables with a running or queued snapshot.", len(tables) + snapshot["waiting"])
    for name, help in (("rows", "Rows read of a table."), ("estimate", "The server's estimate of a table's rows.")):
        yield _family(f"snapshot_{name}", help, ["table"], [([each["table"]], each[name]) for each in tables])


def _stages(status: Mapping[str, Any]) -> Iterator[Metric]:
    totals, processes = status["totals"], status["processes"]
    stages = [
        ((kind, name), counts)
        for kind in ("reader", "worker", "handler", "store", "sink")
        for name, counts in totals.get(kind, {}).items()
    ]
    for count, (name, help) in _WORK.items():
        samples: _Samples = [(key, counts[count]) for key, counts in stages if (key[0], count) not in _UNCOUNTED]
        yield _family(f"{name}_total", help, ["stage", "name"], samples)
    restarts = totals.get("restarts", {}).get("", {})
    samples = [([role], restarts.get(role, 0)) for role in _ROLES]
    yield _family("restarts_total", "Processes replaced after a crash or a hang.", ["role"], samples)
    yield _single("workers", "Worker processes.", sum(each["role"] == "worker" for each in processes))
    memory: Counter[str] = Counter()
    for each in processes:
        memory[each["role"]] += each["memory_bytes"] or 0
    yield _family("memory_bytes", "Resident memory.", ["role"], [([role], size) for role, size in memory.items()])
    longest = max((actor["hook_seconds"] or 0 for actor in status["actors"]), default=0)
    yield _single("hook_seconds", "How long the oldest unfinished call of a handler has run.", longest)
    slowest = (status["bottleneck"] or {}).get("stage")
    samples = [([stage], stage == slowest) for stage in ("source", "reader", "workers", "store", "sink")]
    yield _family("bottleneck", "1 for the stage that limits throughput.", ["stage"], samples)


def _cursors(status: Mapping[str, Any]) -> Iterator[Metric]:
    for name, field, help in (
        ("cursor_behind_batches", "batches_behind", "Stored batches that a cursor has not acknowledged."),
        ("cursor_behind_rows", "rows_behind", "Stored rows that a cursor has not acknowledged."),
        ("cursor_behind_seconds", "seconds_behind", "How long the oldest unacknowledged batch has been stored."),
        ("cursor_attached", "attached", "1 while someone reads a cursor."),
    ):
        yield _family(name, help, ["cursor"], [([each["name"]], each.get(field)) for each in status["cursors"]])
    outages = [([each["name"]], each.get("unavailable", {}).get("seconds", 0)) for each in status["cursors"]]
    yield _family("cursor_unavailable_seconds", "How long a destination has been unavailable.", ["cursor"], outages)
