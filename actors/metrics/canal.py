"""This module exports a status under the metric names that Canal's dashboards use. Times are in milliseconds."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client.core import HistogramMetricFamily, Metric

from tailrace.actors.runtime.log import printable
from tailrace.actors.sinks.canal.requests import BUCKETS


def canal_families(status: Mapping[str, Any], destination: str) -> Iterator[Metric]:
    """Yield Canal's metrics, with this `destination` label."""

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
