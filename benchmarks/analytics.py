"""The runs into ClickHouse, Iceberg and Parquet. ClickHouse reads each result, and the source gives what it must be."""

from benchmarks import ch_replicator, checks, peers, runs
from benchmarks.measure import measure, median
from tests.support import clickhouse
from tests.support.debezium import MARKER

KINDS = ("ClickHouse", "Iceberg", "Parquet")
PEER = "mysql_ch_replicator"
_TOTALS = "count(*), sum(id), sum(quantity), count(note), sum(length(note))"


def new_engine():
    """It reads Iceberg tables only below its working folder."""
    return clickhouse.ClickHouse(working_folder=runs.ROOT)


def _check(engine, workload, rows, totals=f"{_TOTALS}, sum(amount)"):
    (wanted,) = workload.db.sql(f"SELECT {totals} FROM orders")
    (found,) = engine.sql(f"SELECT {totals} FROM {rows}")
    checks.require(list(map(str, found)) == list(map(str, wanted)), f"the destination has {found}, not {wanted}")


def _drop_databases(engine):
    for (name,) in engine.sql("SELECT name FROM system.databases WHERE engine = 'Atomic' AND name != 'default'"):
        engine.sql(f"DROP DATABASE {clickhouse.quoted(name)} SYNC")


def into(kind, workload, engine, *, snapshot=False):
    """Run Tailrace into a new destination of this kind."""
    db = workload.db.name
    with runs.scratch() as folder:
        url = engine.url() if kind == "ClickHouse" else f"{kind.lower()}://{folder}/lake"
        cost = runs.to_the_end(folder, workload, "--to", url, snapshot=snapshot)
        if kind == "ClickHouse":
            rows = f"{db}.orders"
        elif kind == "Iceberg":
            rows = f"icebergLocal('{folder}/lake/{db}/orders')"
        else:
            events = f"file('{folder}/lake/{db}/orders/*.parquet') WHERE id IS NOT NULL"
            checks.require(engine.sql(f"SELECT count() FROM {events}") == [(workload.changes,)], "events are missing")
            latest = f"SELECT id, quantity, amount, note, _op FROM {events} ORDER BY _seq DESC LIMIT 1 BY id"
            rows = f"({latest}) WHERE _op != 'delete'"
        _check(engine, workload, rows)
    _drop_databases(engine)
    return cost


def by_peer(workload, engine, *, snapshot=False):
    """Only its snapshot creates tables, so one precedes a run from the binlog, outside the time."""
    db, home = workload.db.name, peers.install(ch_replicator.PACKAGE, name=PEER)
    with runs.scratch() as folder:
        ch_replicator.configure(folder, workload, engine.port, clickhouse.PASSWORD)
        cost = measure(lambda: ch_replicator.snapshot(home, folder, db))
        if not snapshot:
            engine.sql(*(f"TRUNCATE TABLE {db}.{table}" for table in ("orders", MARKER)))
            cost = measure(lambda: ch_replicator.follow(home, folder, db, workload.start))
    _check(engine, workload, f"{db}.orders FINAL", _TOTALS)  # It stores a DECIMAL as a float.
    _drop_databases(engine)
    return cost


def side_by_side(bench, group, workload, *, snapshot=False):
    """The destinations run by turns with a file, so that a busy moment of the machine counts against none of them."""
    with new_engine() as engine:
        rounds = [
            [
                runs.to_file(workload, snapshot=snapshot, counted=True),
                *(into(kind, workload, engine, snapshot=snapshot) for kind in KINDS),
            ]
            for _ in range(bench.options.runs if bench.wants("analytics") else 0)
        ]
        costs = [median(each) for each in zip(*rounds, strict=True)]
        for name, cost in zip(("a file", *KINDS), costs, strict=False):
            bench.record(
                group, f"Tailrace into {name}", cost, f"{cost.seconds / costs[0].seconds:5.2f} x a file's time"
            )
        if bench.wants("clickhouse-peer"):
            bench.record(group, PEER, by_peer(workload, engine, snapshot=snapshot))
