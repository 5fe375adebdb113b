"""A cluster that keeps up: the delay to a consumer, the cost of waiting, and the time to the first event."""

import multiprocessing
import os
import statistics
import subprocess
import time

import pymysql

import tailrace
from benchmarks import checks
from benchmarks.measure import cpu_seconds
from benchmarks.runs import launch, scratch

RATE = 1000


def _write(port, count):
    """Each row holds the moment before its statement was sent, so a delay includes the server's commit."""
    connection = pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True, ssl_disabled=True)
    began = time.monotonic()
    for key in range(count):
        time.sleep(max(0, began + key / RATE - time.monotonic()))
        connection.query(f"INSERT INTO live.t VALUES ({key}, {time.monotonic_ns()})")


def _percentiles(name, nanoseconds):
    cuts = statistics.quantiles(nanoseconds, n=100)
    return {f"{name}, median (ms)": round(cuts[49] / 1e6, 2), f"{name}, 99th percentile (ms)": round(cuts[98] / 1e6, 2)}


def _syncs(folder):
    with (folder / "probe").open("wb", buffering=0) as probe:
        for _ in range(1000):
            began = time.monotonic_ns()
            probe.write(bytes(4096))
            os.fdatasync(probe.fileno())
            yield time.monotonic_ns() - began


def _delays(consumer, port, count):
    writer = multiprocessing.get_context("spawn").Process(target=_write, args=(port, count), daemon=True)
    writer.start()
    delays, stamps = [], []
    while len(delays) < count:
        checks.require((batch := consumer.get(30)) is not None, "the consumer got nothing for 30 seconds")
        for row in batch.rows():
            checks.require(row.after["id"] == len(delays), "a row is out of order")
            stamps.append(row.after["sent"])
            delays.append(time.monotonic_ns() - stamps[-1])
        batch.ack()
    checks.require(count / (stamps[-1] - stamps[0]) * 1e9 > 0.98 * RATE, "the writer could not keep its rate")
    return delays


def live(server, seconds):
    db = server.database("live")
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, sent BIGINT)")
    os.sync()
    with scratch() as folder:
        figures = _percentiles("The disk's sync", list(_syncs(folder)))
        with launch(folder, db.url, "--from", server.position(), "--consumer", "probe") as cluster:
            try:
                with tailrace.connect(folder / ".tailrace", name="probe") as consumer:
                    figures |= _percentiles("Commit to consumer", _delays(consumer, server.port, seconds * RATE))
                    used = cpu_seconds(cluster.pid)
                    checks.require(consumer.get(seconds) is None and not consumer.ended, "the stream was not idle")
                    figures["Idle (% of a core)"] = round((cpu_seconds(cluster.pid) - used) / seconds * 100, 2)
            finally:
                cluster.terminate()
    return figures


def first_event(workload, *, snapshot=False):
    start = () if snapshot else ("--from", workload.start)
    with scratch() as folder:
        began = time.monotonic()
        with launch(folder, workload.db.url, *start, stdout=subprocess.PIPE) as cluster:
            checks.require(cluster.stdout.readline(), "no event came")
            return round(time.monotonic() - began, 2)
