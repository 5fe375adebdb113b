"""What foreign keys cost a stream that has no cascade, and what a cascading delete costs as its tables grow."""

import random
from contextlib import ExitStack
from functools import partial

from benchmarks import checks, runs, workloads
from benchmarks.measure import measure, median
from tests.support import postgres, replicas, servers

_PARENTS = {"customers": None, "orders": "customers", "items": "orders"}
_CHILDREN = 3
"""A customer has this many orders, and an order this many items."""


def _definitions(*, with_keys):
    for table, parent in _PARENTS.items():
        key = f", FOREIGN KEY (parent) REFERENCES {parent} (id) ON DELETE CASCADE ON UPDATE CASCADE"
        rest = (key if with_keys else ", KEY (parent)") if parent else ""
        yield f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, parent BIGINT, quantity INT, note VARCHAR(40){rest})"


def _insert(table, keys):
    rows = ", ".join(f"({key}, {key // _CHILDREN}, {key % 50}, 'leave it at the back door')" for key in keys)
    return f"INSERT INTO {table} VALUES {rows}"


def _families(first, end):
    """Yields each table with the keys of its rows for these customers."""
    for depth, table in enumerate(_PARENTS):
        yield table, range(first * _CHILDREN**depth, end * _CHILDREN**depth)


def _without_cascades(transactions):
    """One row a transaction. Of 24, 13 insert, 9 update a parent or a child outside its key, and 2 delete an item."""
    dice, statements, customer = random.Random(1), [], 0
    while len(statements) < transactions:
        for table, keys in _families(customer, customer := customer + 1):
            statements += (_insert(table, [key]) for key in keys)
            # An item that is updated has an even key, and one that is deleted an odd one.
            updated = (dice.randrange(0, keys.stop, 2) for _ in range(3))
            statements += (f"UPDATE {table} SET quantity = quantity + 1 WHERE id = {key}" for key in updated)
        statements += (f"DELETE FROM items WHERE id = {key}" for key in [key for key in keys if key % 2][:2])
    return statements


def _run(folder, db, replica, *arguments):
    """Runs to the end, and compares each table's count and checksum. A repair would hide what is to be measured."""
    cost = measure(lambda: runs.launch(folder, db.url, "--until-end", *replica.to(), *arguments))
    for table in _PARENTS:
        sums = "SELECT COUNT(*), SUM((id * 31 + parent) * (quantity + 1) % 1000003), SUM(LENGTH(note)) FROM"
        found = replica.sql(f"{sums} {replica.name(db.name, table)}")
        checks.require(list(found) == db.sql(f"{sums} {table}"), f"{table} differs in {replica.url}")
    return cost


def _require_no_snapshot():
    log = (runs.ROOT / "build/tailrace.log").read_text()
    checks.require("napshot" not in log, f"a table was repaired:\n{log}")


def _to_file(workload):
    return runs.to_file(workload, counted=True)


def _to_postgres(target, workload):
    with runs.scratch() as folder:
        cost = _run(folder, workload.db, replicas.Postgres(target), "--from", workload.start)
    _require_no_snapshot()
    return cost


def _in_turns(cases, count):
    """Yields each case `count` times. Every other round is in reverse, so that no case always follows another."""
    return (case for turn in range(count) for case in (cases[::-1] if turn % 2 else cases))


def _report(bench, what, costs):
    """`costs` has the runs of two cases."""
    for name, each in costs.items():
        bench.record("cascades", f"{what}, {name}", median(each))
    first, second = (median(each).seconds for each in costs.values())
    spreads = " and ".join(f"{min(each).seconds:.2f} to {max(each).seconds:.2f} s" for each in costs.values())
    print(f"{'':9}the second takes {second / first:.2f} times as long; the runs took {spreads}")


def unused_keys(bench, server, target):
    statements, written = _without_cascades(bench.scaled(100_000)), {}
    for name, with_keys in (("no keys", False), ("foreign keys", True)):
        # Each workload has a server of its own, so that neither run reads the other's changes.
        definitions = list(_definitions(with_keys=with_keys))
        written[name] = workloads.write(server(), "shop", definitions, statements, len(statements))
    for what, run in (("to a file", _to_file), ("to PostgreSQL", partial(_to_postgres, target))):
        costs = {name: [] for name in written}
        for name in _in_turns(list(written), bench.options.runs):
            costs[name].append(run(written[name]))
        _report(bench, what, costs)


class _Shop:
    """A source whose tables keep their size: a new customer, with orders and items, follows each deleted one."""

    def __init__(self, server, customers):
        self.db, self.name = server.database(), f"{customers * _CHILDREN**2:,} items"
        self._live, self._next, self._dice = list(range(customers)), customers, random.Random(1)
        self.db.sql(*_definitions(with_keys=True))
        for first in range(0, customers, 1000):
            self.db.sql(*(_insert(*each) for each in _families(first, min(first + 1000, customers))))

    def replace_customers(self, count):
        statements = []
        for new in range(self._next, self._next + count):
            at = self._dice.randrange(len(self._live))
            statements.append(f"DELETE FROM customers WHERE id = {self._live[at]}")
            statements += (_insert(*each) for each in _families(new, new + 1))
            self._live[at] = new
        self._next += count
        self.db.sql(*statements)


def cascading_deletes(bench, server, target, mysql, stack):
    shops = [_Shop(server(), bench.scaled(customers)) for customers in (10_000, 100_000)]
    destinations = {
        "SQLite": replicas.Sqlite,
        "PostgreSQL": lambda _: replicas.Postgres(target),
        "MySQL": lambda _: replicas.Mysql(mysql),
    }
    follow, deletes = {}, bench.scaled(2000)
    for shop in shops:
        for kind, create in destinations.items():
            folder = stack.enter_context(runs.scratch())
            follow[shop, kind] = partial(_run, folder, shop.db, create(folder))
            follow[shop, kind]()
    for what, count, rounds in (
        ("1 delete and the indexes", 1, 1),
        (f"{deletes:,} deletes", deletes, bench.options.runs),
    ):
        costs = {kind: {shop.name: [] for shop in shops} for kind in destinations}
        for shop in _in_turns(shops, rounds):
            shop.replace_customers(count)
            for kind in destinations:
                costs[kind][shop.name].append(follow[shop, kind]())
                _require_no_snapshot()
        for kind in destinations:
            _report(bench, f"{kind}, {what}", costs[kind])


def run(bench, options):
    """`options` are those of each MySQL server."""

    def server():
        return stack.enter_context(servers.Server(servers.program("mysql84"), *options))

    with postgres.Postgres(synced=True) as target:
        with ExitStack() as stack:
            unused_keys(bench, server, target)
        with ExitStack() as stack:
            cascading_deletes(bench, server, target, server(), stack)
