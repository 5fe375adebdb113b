"""Plays random writes and migrations into the three replicas and a file, under kills, and compares every table.

    TMPDIR=/dev/shm python -m tests.support.random_copies SERVER STATEMENTS SEED

Only the writes and migrations that the server accepts count as statements. They come in rounds. After each round, the
running cluster must make every replica equal to the source. The seed decides the statements and the victims; where a
kill lands is up to the machine. A failure keeps its folder, with the cluster's logs and every statement.
"""

import argparse
import math
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from tests.support import oracle, replicas, servers
from tests.support.cases import MismatchError, RunError, brief
from tests.support.cluster import Tailrace
from tests.support.copies import DRIVER_ERRORS, Copy, EventFile
from tests.support.crashes import children_of
from tests.support.random_migrations import MigratingSource

VICTIMS = ("reader", "worker", "store", "sink", "sink", "sink", "supervisor", "cluster")
ROUND_SHARES = (0.03, 0.13, 0.33, 0.67, 1)
"""The sizes of rounds, as shares of the longest. Short ones show a wrong row before a later snapshot replaces it."""
PATIENCE = 60
"""A cluster has failed if it stores nothing for this many seconds while a replica differs."""
NOT_DURABLE = (
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-stats-persistent=0",
    "--loose-innodb-log-writer-threads=OFF",
    "--loose-innodb-log-spin-cpu-pct-hwm=0",
)


class RandomCopies:
    """One stream from a `MigratingSource`. `kills` is the average number of kills in a round."""

    def __init__(self, tailrace, source, copies, seed, kills):
        self._tailrace, self._source, self._copies, self._kills = tailrace, source, copies, kills
        self._chance, self._deck = random.Random(seed), []
        self._db, self._file = source.db.name, EventFile(tailrace.folder)
        self._run = (source.db.url, *(word for each in (self._file, *copies) for word in each.arguments))
        self._event_ids, self._brought = set(), set()
        self.tally = Counter()

    def run(self, statements, longest_round, report):
        self._source.server.sql(f"CREATE TABLE {self._db}.rounds (number INT PRIMARY KEY)")
        self._begin()
        while (left := statements - self._source.accepted) > 0:
            self._play_round(min(math.ceil(self._chance.choice(ROUND_SHARES) * longest_round), left))
            self._settle()
            self._check_file()
            report()
        self._cluster.stop()
        self._run_to_end()
        self._check_file()

    def _begin(self):
        self._run_to_end()
        self._file.skip()
        self._start(wait=True)

    def _start(self, *, wait):
        self._cluster = self._tailrace.start(*self._run, wait=wait)

    def _run_to_end(self):
        done = self._tailrace("run", *self._run, "--until-end", check=False)
        if done.returncode or "Traceback" in done.stderr:
            raise RunError(f"exit {done.returncode}:\n{done.stderr[-3000:]}")
        tables = self._source_tables()
        for copy in self._copies:
            copy.check(self._db, tables)
            copy.check_no_staging(self._db)

    def _source_tables(self):
        tables = oracle.tables(self._source.watcher, self._db)
        return {name: table for name, table in tables.items() if name not in self._source.shadows}

    def _play_round(self, size):
        """Play the statements. A snapshot request comes before the kills, since the command needs a cluster."""
        source, chance = self._source, self._chance
        self.tally["rounds"] += 1
        source.note(f"round {self.tally['rounds']}")
        actions = [self._request_snapshot] * self._requests()
        actions += [self._kill] * sum(chance.random() < self._kills / 3 for _ in range(3))
        moments = sorted(source.accepted + chance.randrange(size) for _ in actions)
        for moment, action in zip([*moments, source.accepted + size], [*actions, self._mark], strict=True):
            while source.accepted < moment:
                self._step()
            action()

    def _step(self):
        self._source.step()

    def _mark(self):
        self._source.server.sql(f"INSERT INTO {self._db}.rounds VALUES ({self.tally['rounds']})")

    def _requests(self):
        """Return how many snapshots to request in a round."""
        return int(self._chance.random() < 0.15)

    def _request_snapshot(self):
        kind, pattern = self._chance.choice(self._copies).kind, self._chance.choice(("ledger", "ledger", "*"))
        cursors = self._cluster.wait_for(self._cluster.status)["cursors"]
        (cursor,) = (each["name"] for each in cursors if each["name"].startswith(kind))
        self._source.note(f"tailrace snapshot '{pattern}' --for {cursor}")
        self._tailrace("snapshot", f"{self._db}.{pattern}", "--for", cursor)
        self.tally["requests"] += 1

    def _kill(self):
        """Victims are dealt from a shuffled deck, so that a short run meets each kind."""
        self._deck = self._deck or self._chance.sample(VICTIMS, len(VICTIMS))
        victim, which, cluster = self._deck.pop(), self._chance.random(), self._cluster
        self._source.note(f"kill the {victim}")
        self._check_running()
        if victim in ("supervisor", "cluster"):
            (cluster if victim == "cluster" else cluster.process).kill()
            cluster.process.wait()
            self._start(wait=False)
        else:
            pids = cluster.wait_for(lambda: [pid for pid, role in children_of(cluster) if role == victim])
            with suppress(ProcessLookupError):
                os.kill(pids[int(which * len(pids))], signal.SIGKILL)
        self.tally["kills"] += 1

    def _check_running(self):
        """Raise if the cluster has halted, has parked a destination, or has logged a traceback."""
        log = self._cluster.log
        if self._cluster.process.poll() is not None or re.search(r"Traceback|^\s*code: |\bparked\b", log, re.M):
            raise RunError(f"the cluster did not keep going:\n{log[-3000:]}")

    def _settle(self):
        """Wait until each replica equals the source. Repairs may still be under way when a round's last row arrives."""
        tables = self._source_tables()
        names = ["rounds", *(name for name in tables if name != "rounds")]
        for copy in self._copies:
            for name in names:
                self._await(lambda copy=copy, name=name: copy.check_table(self._db, name, tables[name]))
            self._await(lambda copy=copy: copy.check_names(self._db, tables))
            self._await(lambda copy=copy: copy.check_no_staging(self._db))
        self.tally["comparisons"] += len(tables) * len(self._copies)

    def _await(self, check):
        progress, deadline, pause = None, None, 0.1
        while True:
            self._check_running()
            try:
                return check()
            except (MismatchError, *DRIVER_ERRORS) as error:
                status = self._cluster.status() or {}
                now = status.get("position"), [each["rows_behind"] for each in status.get("cursors", ())]
                if now != progress:
                    progress, deadline = now, time.monotonic() + PATIENCE
                elif time.monotonic() > deadline:
                    raise MismatchError(str(error)) from None
            time.sleep(pause)
            pause = min(pause * 1.2, 1)

    def _check_file(self):
        """The file gets no event twice, and no snapshot but that of a table whose rows a rename brought."""
        earlier, self._brought = self._brought, set()
        for event in self._file.new_events():
            if event["id"] in self._event_ids:
                raise MismatchError(f"the file got an event twice: {brief(event)}")
            self._event_ids.add(event["id"])
            if "brings_rows" in event.get("effects", ()):
                self._brought.add(event["table"])
            self._check_event(event, self._brought | earlier)

    def _check_event(self, event, may_be_read):
        if event["op"] == "read" and event["table"] not in may_be_read:
            raise MismatchError(f"the file got a snapshot that only a replica needs: {brief(event)}")


def run(server, replica_server, folder, statements, seed, *, kinds=(), **settings):
    """Play the statements, and return what was done, by kind. A difference raises MismatchError, a halt RunError."""
    every = [replicas.of_kind(kind, folder) for kind in kinds]
    every = every or (replicas.Sqlite(folder), replicas.Postgres(), replicas.Mysql(replica_server))
    return play(MigratingSource, RandomCopies, server, every, folder, statements, seed, **settings)


def play(
    new_source, new_stream, server, every, folder, statements, seed, *, ddl_share, kills, longest_round, report=None
):
    """Do the work of `run` with these classes of source and stream, and with the replicas in `every`."""
    with (folder / "statements.sql").open("w", encoding="utf-8") as journal, closing(Tailrace(folder)) as tailrace:
        source = new_source(server, seed, ddl_share, journal)
        stream = new_stream(tailrace, source, [Copy(each) for each in every], seed, kills)
        with closing(source):
            try:
                stream.run(statements, longest_round, lambda: report and report(source.tally + stream.tally))
            except (MismatchError, RunError) as error:
                where = f"in round {stream.tally['rounds']} of seed {seed}, after {source.accepted} statements"
                raise type(error)(f"{error}\n{where}; they are in {journal.name}") from None
            finally:
                tailrace.close()  # The databases are dropped next, which the cluster need not follow.
        return source.tally + stream.tally


def summary(tally):
    return (
        "{total} statements ({writes} writes of {rows} rows, {migrations} migrations with {swaps} online swaps; "
        "{refused} more were refused), {kills} kills, {requests} snapshot requests, {comparisons} table comparisons"
    ).format_map(tally + Counter(total=tally["writes"] + tally["migrations"]))


def main(description, run, summary, *, ddl_share, longest_round, source_options=()):
    """Be the command line of a module that has such a `run` and `summary`, with these defaults."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The cluster and the servers then end too.
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server", choices=(*servers.FLAVOURS, servers.NEWER_MARIADB))
    parser.add_argument("statements", type=int)
    parser.add_argument("seed", type=int)
    parser.add_argument("--full", action="store_true", help="GTIDs and full row metadata")
    parser.add_argument("--ddl-share", type=float, default=ddl_share, help="the share of steps that are migrations")
    parser.add_argument("--kills", type=float, default=0.5, help="the average number of kills in a round, up to 3")
    parser.add_argument("--longest-round", type=int, default=longest_round, help="in statements")
    parser.add_argument("--replica", dest="kinds", action="append", default=[], help="in place of the SQL databases")
    options, began = parser.parse_args(), time.monotonic()

    def report(tally):
        print(f"{time.monotonic() - began:4.0f} s  {summary(tally)}", file=sys.stderr)

    with (
        servers.lasting,
        servers.own(options.server, "--myisam-recover-options=FORCE", *source_options, full=options.full) as server,
        servers.own("mysql84", *NOT_DURABLE, "--skip-log-bin") as replica_server,
    ):
        folder = Path(tempfile.mkdtemp(prefix="tailrace-random-copies-"))
        settings = {name: getattr(options, name) for name in ("ddl_share", "kills", "longest_round", "kinds")}
        try:
            tally = run(server, replica_server, folder, options.statements, options.seed, report=report, **settings)
        except (MismatchError, RunError) as error:
            sys.exit(str(error))
        shutil.rmtree(folder)
        print(f"no difference after {summary(tally)}, in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main(__doc__, run, summary, ddl_share=0.02, longest_round=1500)
