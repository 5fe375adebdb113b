"""This module turns a status into Prometheus metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrace.actors.metrics.server import unready
from tailrace.actors.runtime.log import printable
from tailrace.actors.sinks.canal.requests import BUCKETS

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
    canal_metrics = _canal(status, canal) if canal else ()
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
    is_holder = status.get("role") and status["role"] == "holder"
    yield _single("holder", "With a state database: 1 while this run holds the lease, and 0 on a standby.", is_holder)
    standbys = len(status["standbys"]) if status.get("role") else None
    yield _single("standbys", "With a state database: the runs that wait for the lease.", standbys)
    is_connected = status.get("role") and not status["state_error"]
    yield _single("state_connected", "With a state database: 1 while this run can reach it.", is_connected)
    yield _single("paused", "1 while the stream is paused.", bool(status.get("paused")))
    yield _single("source_connected", "1 while the source's binlog is being read.", source and source["connected"])
    yield _single("lag_seconds", "How far the store is behind the source.", status["lag_seconds"])
    yield _single("transactions_total", "Transactions that the handlers have seen.", transactions)
    yield _single("store_bytes", "Bytes in the store.", store["bytes"])
    yield _single("store_limit_bytes", "The store's limit in bytes.", store["limit"])
    yield _single("store_retained_bytes", "Bytes of delivered batches that are kept.", store["retained_bytes"])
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
        ("cursor_snapshot_tables", "snapshot_tables", "Tables with a running or queued snapshot for a cursor."),
        ("cursor_stale_tables", "stale_count", "Tables of a table destination that are not equal to the source's."),
    ):
        yield _family(name, help, ["cursor"], [([each["name"]], each.get(field)) for each in status["cursors"]])
    outages = [([each["name"]], each.get("unavailable", {}).get("seconds", 0)) for each in status["cursors"]]
    yield _family("cursor_unavailable_seconds", "How long a destination has been unavailable.", ["cursor"], outages)
    parked = [([each["name"]], "parked" in each) for each in status["cursors"]]
    yield _family("cursor_parked", "1 while a destination is parked.", ["cursor"], parked)


def _canal(status: Mapping[str, Any], destination: str) -> Iterator[Metric]:
    """Yield the metrics that Canal's dashboards use, with this `destination` label. Times are in milliseconds."""

    def family(name: str, kind: str, help: str, *samples: tuple[dict[str, str], float]) -> Metric:
        metric = Metric(f"canal_instance_{name}".rstrip("_"), help, kind)
        for labels, value in samples:
            metric.add_sample(metric.name, {"destination": printable(destination), **labels}, value)
        return metric

    def gauge(name: str, help: str, value: float | None, **labels: str) -> Metric:
        return family(name, "gauge", help, *([] if value is None else [(labels, value)]))

    def counter(name: str, help: str, value: float) -> Metric:
        """The metric is untyped, since the library adds `_total` to a counter's name. Queries ignore the type."""
        return family(name, "unknown", help, ({}, value))

    def delay(seconds_stored: float) -> float | None:
        return None if status["lag_seconds"] is None else (status["lag_seconds"] + seconds_stored) * 1000

    totals, cursors = status["totals"], status["cursors"]
    reader, worker, store = (Counter(totals.get(kind, {}).get("", {})) for kind in ("reader", "worker", "store"))
    workers = sum(each["role"] == "worker" for each in status["processes"])
    yield gauge("", "The stream.", 1, mode="tailrace")
    yield gauge("store", "The store's limit.", 1, batchMode="MEMSIZE", size=str(status["store"]["limit"]))
    yield gauge("parser_mode", "Whether several workers decode.", 1, parallel=str(workers > 1).lower())
    yield gauge("subscriptions", "Cursors that are being read.", sum(each["attached"] for each in cursors))
    yield gauge("traffic_delay", "How far the stream is behind the source.", delay(0))
    yield gauge("put_delay", "How far the store is behind the source.", delay(0))
    yield gauge("get_delay", "How far fetching is behind the source.", delay(status["store"]["seconds_unsent"]))
    slowest = max((each.get("seconds_behind") or 0 for each in cursors), default=0)
    yield gauge("ack_delay", "How far the slowest cursor is behind the source.", delay(slowest))
    yield counter("transactions", "Transactions that the handlers have seen.", worker["transactions"])
    yield counter("received_binlog_bytes", "Bytes read for the captured tables.", reader["bytes"])
    yield counter("publish_blocking_time", "Time in which the reader had no room.", reader["blocked"] * 1000)
    yield counter("sink_blocking_time", "Time in which the store was full.", store["full"] * 1000)
    for name, count, help in (
        ("store_produce_seq", "events", "Events stored."),
        ("store_consume_seq", "freed_events", "Events that every cursor has acknowledged."),
        ("store_produce_mem", "bytes", "Bytes stored."),
        ("store_consume_mem", "freed_bytes", "Bytes that every cursor has acknowledged."),
        ("put_rows", "rows", "Rows stored."),
        ("get_rows", "sent_rows", "Rows fetched from the store."),
        ("ack_rows", "freed_rows", "Rows that every cursor has acknowledged."),
    ):
        yield counter(name, help, store[count])

    requests: Counter[str] = Counter()
    for counts in totals.get("canal", {}).values():
        requests.update(counts)
    yield counter("client_bytes", "Bytes sent to clients.", requests["bytes"])
    yield counter("client_empty_batches", "Requests that found no entry.", requests["empty"])
    for name, label, help in (
        ("client_packets", "packetType", "Requests, except those that found no entry."),
        ("client_request_error", "errorCode", "Requests that were refused."),
    ):
        named = [(key.partition(" "), count) for key, count in requests.items()]
        yield family(name, "unknown", help, *[({label: key[2]}, count) for key, count in named if key[0] == label])
    latency = HistogramMetricFamily("canal_instance_client_request_latency", "Time to answer.", labels=["destination"])
    within = accumulate(requests[f"within {bound}"] for bound in BUCKETS)
    bounds = [str(bound).replace("inf", "+Inf") for bound in BUCKETS]
    latency.add_metric([printable(destination)], list(zip(bounds, within, strict=True)), requests["milliseconds"])
    yield latency
