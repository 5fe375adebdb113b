"""Polls a large table in a replica through two migrations and a repair, and measures how other changes keep arriving.

    python -m tests.support.polled_repair --rows 1000000 [--replica KIND]

The table only grows in the source. So a reader of the replica, or of a view in it, must never get an error or a smaller
count than before. A file beside the replica must not get the table again. Without --replica, each kind has its turn.
"""

import argparse
import itertools
import random
import signal
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

from tests.support import replicas, servers
from tests.support.cases import MismatchError, brief
from tests.support.cluster import Tailrace
from tests.support.copies import DRIVER_ERRORS, Copy, EventFile

SPAN = 100_000
"""This many rows are filled, and compared, at a time."""
TICK_SECONDS = 0.2
PATIENCE = 1800


class StepReport(NamedTuple):
    """What the readers of the replica saw during one step. All times are in seconds."""

    name: str
    seconds: float
    polls: list
    """How long each count took."""
    delays: list
    """How long each change to the other table took to show."""

    def __str__(self):
        return (
            f"{self.name}: {self.seconds:.1f} s; {len(self.polls)} counts, the slowest in {max(self.polls):.2f} s; "
            f"{len(self.delays)} other changes showed after {statistics.median(self.delays):.2f} s (median) "
            f"and {max(self.delays):.2f} s (longest)"
        )


class PolledRepair:
    """The table `big` is migrated and repaired, while `ticks` gets several rows a second."""

    def __init__(self, tailrace, db, replica, rows):
        self._tailrace, self._db, self._rows = tailrace, db, rows
        self._copy, self._file, self._sql = Copy(replica), EventFile(tailrace.folder), replica.sql
        self._big, self._view, self._ticks = (self._copy.name(db.name, name) for name in ("big", "report", "ticks"))
        self._run = (db.url, *self._file.arguments, *self._copy.arguments)
        self._chance, self._new_ids = random.Random(1), itertools.count(rows + 1)
        self._stopping, self._threads = threading.Event(), []
        self._polls, self._committed, self._shown = [], [], []

    def run(self, report=lambda step: None):
        """Return a report of each step. Anything that a reader must not see raises MismatchError."""
        self._fill()
        self._tailrace("run", *self._run, "--until-end", timeout=PATIENCE)
        self._file.skip()
        self._sql(f"CREATE VIEW {self._view} AS SELECT id, price, n FROM {self._big}")
        self._cluster, steps = self._tailrace.start(*self._run), []
        with ThreadPoolExecutor(3) as pool:
            self._threads = [pool.submit(task) for task in (self._count, self._tick, self._watch_ticks)]
            try:
                for name, step in (
                    ("add a column", self._add_column),
                    ("narrow a decimal", self._narrow_decimal),
                    ("snapshot --for", self._repair),
                ):
                    steps.append(self._measure(name, step))
                    report(steps[-1])
            finally:
                self._stopping.set()
        self._raise_failure_of_thread()
        self._cluster.stop()
        self._tailrace("run", *self._run, "--until-end", timeout=PATIENCE)
        self._compare()
        return steps

    def _fill(self):
        self._db.sql(
            "CREATE TABLE big (id INT PRIMARY KEY, price DECIMAL(9,3) NOT NULL, n INT NOT NULL, label VARCHAR(12))",
            "CREATE TABLE ticks (id INT PRIMARY KEY)",
            f"SET sql_log_bin = 0, cte_max_recursion_depth = {SPAN}",
        )
        for first in range(1, self._rows + 1, SPAN):
            last = min(first + SPAN - 1, self._rows)
            ids = f"WITH RECURSIVE ids (i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM ids WHERE i < {last})"
            self._db.sql(f"INSERT INTO big {ids} SELECT i, i % 1000 + 0.271, 0, HEX(i) FROM ids")
        self._db.sql("SET sql_log_bin = 1")

    def _count(self):
        most = self._rows
        for name in itertools.cycle((self._big, self._view)):
            began = time.monotonic()
            try:
                ((count,),) = self._sql(f"SELECT COUNT(*) FROM {name}")
            except DRIVER_ERRORS as error:
                raise MismatchError(f"a reader of {name} failed: {error}") from None
            if count < most:
                raise MismatchError(f"{name} shrank from {most} to {count} rows")
            most = count
            self._polls.append(time.monotonic() - began)
            # The pause leaves most of the machine to the cluster, however long a count takes.
            if self._stopping.wait(min(max(self._polls[-1] * 2, 0.02), 0.5)):
                return

    def _tick(self):
        with self._db.server.connect() as connection:
            while not self._stopping.wait(TICK_SECONDS):
                number = len(self._committed) + 1
                self._committed.append(time.monotonic())
                servers.execute(connection, [f"INSERT INTO {self._db.name}.ticks VALUES ({number})"])

    def _watch_ticks(self):
        while not self._stopping.wait(0.05):
            ((latest,),) = self._sql(f"SELECT COALESCE(MAX(id), 0) FROM {self._ticks}")
            self._shown += [time.monotonic()] * (latest - len(self._shown))

    def _raise_failure_of_thread(self):
        for thread in self._threads:
            if thread.done():
                thread.result()

    def _await(self, condition):
        """Wait for the condition, and meanwhile update and add rows of the large table in the source."""

        def met():
            self._raise_failure_of_thread()
            changed = self._chance.randrange(2, self._rows)
            self._db.sql(
                f"UPDATE big SET n = n + 1 WHERE id = {changed}",
                f"INSERT INTO big (id, price, n) VALUES ({next(self._new_ids)}, 1.5, 0)",
            )
            return condition() or time.sleep(0.1)

        self._cluster.wait_for(met, PATIENCE)

    def _await_rows(self, condition):
        """Wait until the first and last of the original rows meet a condition. No write in the source changes them."""
        query = f"SELECT COUNT(*) FROM {self._big} WHERE id IN (1, {self._rows}) AND {condition}"

        def is_met():
            with suppress(*DRIVER_ERRORS):  # The column may not exist yet.
                return self._sql(query)[0][0] == 2

        self._await(is_met)

    def _measure(self, name, step):
        began, polls, ticks = time.monotonic(), len(self._polls), len(self._committed)
        step()
        seconds, last_tick, last_poll = time.monotonic() - began, len(self._committed) + 1, len(self._polls) + 3
        self._await(lambda: len(self._shown) >= last_tick and len(self._polls) >= last_poll)
        delays = [self._shown[tick] - self._committed[tick] for tick in range(ticks, last_tick)]
        return StepReport(name, seconds, self._polls[polls:], delays)

    def _add_column(self):
        self._db.sql("ALTER TABLE big ADD archived TINYINT NOT NULL DEFAULT 7")
        self._await_rows("archived = 7")

    def _narrow_decimal(self):
        self._db.sql("ALTER TABLE big MODIFY price DECIMAL(9,1)")
        self._await_rows("CAST(price AS CHAR(12)) LIKE '%.3%'")

    def _repair(self):
        self._sql(f"UPDATE {self._big} SET n = -1 WHERE id IN (1, {self._rows})")
        cursors = [each["name"] for each in self._cluster.wait_for(self._cluster.status)["cursors"]]
        (cursor,) = (name for name in cursors if name.startswith(self._copy.kind))
        self._tailrace("snapshot", f"{self._db.name}.big", "--for", cursor)
        self._await_rows("n = 0")

    def _compare(self):
        for event in self._file.new_events():
            if event["op"] in ("read", "truncate"):
                raise MismatchError(f"the file got the table again: {brief(event)}")
        self._copy.check_no_staging(self._db.name)
        end = next(self._new_ids)
        for first in range(0, end, SPAN):
            select = "SELECT id, price, n, label, archived FROM {} WHERE id >= {} AND id < {} ORDER BY id"
            wanted, found = (
                [tuple(map(str, row)) for row in sql(select.format(table, first, first + SPAN))]
                for sql, table in ((self._db.sql, "big"), (self._sql, self._big))
            )
            if wanted != found:
                ours, theirs = next(pair for pair in itertools.zip_longest(wanted, found) if pair[0] != pair[1])
                raise MismatchError(f"the source has {ours}, and the replica {theirs}")
        if list(self._sql(f"SELECT COUNT(*) FROM {self._view}")) != self._db.sql("SELECT COUNT(*) FROM big"):
            raise MismatchError("the view does not show the rows of the source")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--replica", action="append", choices=replicas.EVERY_KIND)
    options = parser.parse_args()
    with servers.lasting, servers.own("mysql84", "--innodb-buffer-pool-size=512M") as source:
        for kind in options.replica or replicas.KINDS:
            with tempfile.TemporaryDirectory() as folder, closing(Tailrace(folder)) as tailrace:
                if kind == "mysql":
                    other = servers.own("mysql84", "--innodb-buffer-pool-size=512M", "--skip-log-bin")
                    replica = replicas.Mysql(servers.lasting.enter_context(other))
                else:
                    replica = replicas.of_kind(kind, tailrace.folder)
                PolledRepair(tailrace, source.database(), replica, options.rows).run(
                    lambda step, kind=kind: print(f"{kind}, {step}", flush=True)
                )
                print(f"{kind}: no count shrank or failed, the file got no snapshot, and the table equals the source")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The cluster and the servers then end too.
    main()
