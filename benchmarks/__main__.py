"""Runs Tailrace and its peers side by side on a real server. docs/performance.md has the method."""

import argparse
import json
import statistics
from functools import partial

from benchmarks import analytics, cascades, chart, latency, opensearch, peers, runs, workloads
from benchmarks.measure import median
from tests.support import debezium, kafka, postgres, schema_registry, servers

_THROUGHPUT = ("tailrace", "debezium", "peers", "kafka", "postgresql", "analytics", "clickhouse-peer", "opensearch")
PARTS = (*_THROUGHPUT, "state", "live", "growth", "analytics-growth", "shapes", "cascades")
SERVER = (
    *("--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--innodb-flush-log-at-trx-commit=0"),
    *("--binlog-row-metadata=FULL", "--innodb-buffer-pool-size=128M", "--innodb-redo-log-capacity=1G"),
)
STATE_SERVER = (
    "--innodb-flush-log-at-trx-commit=1",
    "--sync-binlog=1",
    "--innodb-buffer-pool-size=128M",
    "--innodb-redo-log-capacity=1G",
)


class Bench:
    def __init__(self, options):
        self.options = options
        self.results = {}

    def wants(self, *parts):
        return not set(parts).isdisjoint(self.options.parts or PARTS)

    def scaled(self, count):
        return max(1, round(count * self.options.scale))

    def time(self, group, name, run, *, once=False):
        self.record(group, name, median([run() for _ in range(1 if once else self.options.runs)]))

    def record(self, group, name, cost, ratio=""):
        self.results.setdefault(group, {})[name] = cost._asdict()
        peer = self.results[group].get("Debezium")
        ratio = ratio or (f"{peer['seconds'] / cost.seconds:5.1f} x Debezium" if peer else "")
        print(f"{group:9}{name:54}{cost.seconds:7.2f} s{cost.cpu_seconds:7.1f} CPU s{cost.megabytes:6} MB  {ratio}")

    def note(self, figures):
        self.results.setdefault("live", {}).update(figures)
        for name, value in figures.items():
            print(f"{'live':9}{name:46}{value:7.2f}")

    def side_by_side(self, group, workload, *, snapshot=False):
        if self.wants("debezium"):
            self.time(group, "Debezium", partial(runs.by_debezium, workload, snapshot=snapshot), once=True)
        if self.wants("tailrace", "growth"):
            self.time(group, "Tailrace", partial(runs.to_file, workload, snapshot=snapshot))
        if self.wants("tailrace") and not snapshot:
            self.time(group, "Tailrace, editing every row", partial(runs.to_file, workload, edited=True))
        for name in peers.NAMES if self.wants("peers") and not snapshot else ():
            self.time(group, name, partial(runs.by_peer, workload, name), once=True)
        if self.wants("kafka") and group == "bulk":
            self.kafka(group, workload)
        if self.wants("postgresql") and group != "bulk":
            with postgres.Postgres(synced=True) as target:
                run = partial(runs.to_postgres, workload, target, name := target.database(), snapshot=snapshot)
                self.time(group, "Tailrace into PostgreSQL", run, once=True)
                if snapshot:
                    self.time(group, "a bare COPY", partial(runs.bare_copy, workload, target, name), once=True)
        if self.wants("analytics", "clickhouse-peer"):
            analytics.side_by_side(self, group, workload, snapshot=snapshot)
        if self.wants("opensearch") and group != "oltp":
            opensearch.side_by_side(self, group, workload, snapshot=snapshot)

    def kafka(self, group, workload):
        """JSON and Avro run by turns, so that neither has a warmer broker."""
        with kafka.Broker(heap="1g", quick_start=False) as broker, schema_registry.Registry() as registry:
            cases = {"Tailrace into Kafka": None, "Tailrace into Kafka, as Avro": registry}
            rounds = [
                [runs.to_kafka(workload, broker, each) for each in cases.values()] for _ in range(self.options.runs)
            ]
        for name, costs in zip(cases, zip(*rounds, strict=True), strict=True):
            self.record(group, name, median(costs))

    def throughput(self, server):
        bulk = workloads.bulk(server, self.scaled(1_000_000))
        self.side_by_side("bulk", bulk)
        self.side_by_side("snapshot", bulk, snapshot=True)
        for name, snapshot in (("log", False), ("snapshot", True)) if self.wants("live") else ():
            times = [latency.first_event(bulk, snapshot=snapshot) for _ in range(5)]
            self.note({f"Launch to the first event of the {name} (s)": statistics.median(times)})
        self.side_by_side("oltp", workloads.oltp(server, self.scaled(300_000)))

    def state(self, server):
        """The three stores run by turns, so that a busy moment of the machine does not count against one of them."""
        workload = workloads.oltp(server, self.scaled(300_000))
        with postgres.Postgres(synced=True) as pg, servers.Server(servers.program("mysql84"), *STATE_SERVER) as mysql:
            stores = {
                "a folder": None,
                "PostgreSQL": lambda: pg.url(pg.database()),
                "MySQL": lambda: mysql.database().url,
            }
            rounds = [
                [runs.to_file(workload, new_state=new) for new in stores.values()] for _ in range(self.options.runs)
            ]
        costs = [median(each) for each in zip(*rounds, strict=True)]
        for name, cost in zip(stores, costs, strict=True):
            self.record(
                "state", f"oltp, state in {name}", cost, f"{costs[0].seconds / cost.seconds:5.0%} of a folder's speed"
            )

    def live(self, server):
        self.note(latency.live(server, 20))

    def growth(self, server):
        tenfold = workloads.bulk(server, self.scaled(10_000_000))
        for how, snapshot in (("log", False), ("snapshot", True)):
            if self.wants("growth"):
                run = partial(runs.to_file, tenfold, snapshot=snapshot, counted=True)
                self.time("growth", f"ten times the rows, {how}", run, once=True)
            for kind in analytics.KINDS if self.wants("analytics-growth") else ():
                with analytics.new_engine() as engine:
                    run = partial(analytics.into, kind, tenfold, engine, snapshot=snapshot)
                    self.time("growth", f"ten times the rows, {how}, into {kind}", run, once=True)

    def shapes(self, server):
        """Each pair has the same amount of data, so a cliff shows as a gap between the two."""
        shapes = {
            **{f"{n:,} columns": partial(workloads.columns, server, n, self.scaled(20_000_000)) for n in (100, 1000)},
            **{
                f"rows of {size // 1000:,} KB": partial(workloads.wide_rows, server, size, self.scaled(300_000_000))
                for size in (100_000, 1_000_000)
            },
            **{
                f"{count:,} tables": partial(workloads.tables, server, count, self.scaled(100_000))
                for count in (self.scaled(1000), self.scaled(10_000))
            },
        }
        for name, write in shapes.items():
            workload = write()
            for how, snapshot in (("log", False), ("snapshot", True)):
                run = partial(runs.to_file, workload, snapshot=snapshot, counted=True)
                self.time("shapes", f"{name}, {how}", run, once=True)


def main():
    parser = argparse.ArgumentParser(prog="bin/benchmark", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="run only these")
    parser.add_argument("--scale", type=float, default=1, help="of the workloads' sizes")
    parser.add_argument("--runs", type=int, default=3, help="of Tailrace's main cases; the median counts")
    bench = Bench(parser.parse_args())
    if bench.wants("debezium"):
        debezium.classpath()
    if bench.wants("peers"):
        peers.install(*peers.PACKAGES)
    stages = (
        (bench.throughput, [*_THROUGHPUT, "live", "growth"]),
        (bench.state, ["state"]),
        (bench.live, ["live"]),
        (bench.growth, ["growth", "analytics-growth"]),
        (bench.shapes, ["shapes"]),
    )
    for stage, parts in stages:
        if bench.wants(*parts):
            with servers.Server(servers.program("mysql84"), *SERVER) as server:
                stage(server)
    if bench.wants("cascades"):
        cascades.run(bench, SERVER)
    (out := runs.ROOT / "build/benchmarks.json").write_text(json.dumps(bench.results, indent=1))
    if bench.wants("tailrace"):
        chart.draw(bench.results, out.with_suffix(".svg"))
    print(f"The figures and the chart are in {out.parent}.")


if __name__ == "__main__":
    main()
