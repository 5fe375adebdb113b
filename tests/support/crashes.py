"""Kills a cluster's processes at random under writes, then holds each destination against the server.

    python -m tests.support.crashes --kills 300 --seed 1 [--server mariadb] [--full] [-- ARGUMENTS OF tailrace run]

The seed decides the writes and the victims; where a kill lands is up to the machine. Another kind of destination is a
subclass of `Destination`.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from tests.support import oracle, parquet, replicas, servers
from tests.support.cluster import Tailrace, parsed

LARGE_ROWS = 1500
"""Of 3 KB each: a transaction that spills to disk, and spans many batches."""


class Change(NamedTuple):
    """An event without its bulk."""

    id: str
    tx: str
    op: str
    before: dict | None
    after: dict | None

    @classmethod
    def of(cls, event):
        return cls(event["id"], event["tx"], event["op"], _slim(event.get("before")), _slim(event.get("after")))


def _slim(row):
    return row and row | {"pad": zlib.crc32(row["pad"].encode())}


class Workload:
    """Writes to the table `t`. Triggers keep a journal in another database: the server's own account of each change."""

    def __init__(self, db, seed):
        self.db = db
        self.wants_large = False
        self.turn = threading.Lock()
        """Nothing is written while another thread holds it."""
        self._chance = random.Random(seed)
        self._journal = f"{db.server.database().name}.journal"
        self._extra = None
        self._number = 0
        db.sql(
            "CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, n INT NOT NULL, large BOOL NOT NULL, pad TEXT)",
            f"CREATE TABLE {self._journal} (seq SERIAL, tx INT, op TEXT, id INT, n INT, pad BIGINT, extra TEXT)",
        )
        for op, row in (("insert", "NEW"), ("update", "NEW"), ("delete", "OLD")):
            entry = f"NULL, @tx, '{op}', {row}.id, {row}.n, CRC32({row}.pad), @extra"
            db.sql(f"CREATE TRIGGER on_{op} AFTER {op} ON t FOR EACH ROW INSERT INTO {self._journal} VALUES ({entry})")

    def write_until(self, stopping):
        while not stopping.wait(self._chance.uniform(0, 0.06)):
            with self.turn:
                self.step()

    def step(self):
        chance = self._chance
        self._number += 1
        self.db.sql(f"SET @tx = {self._number}")
        if self.wants_large:
            self.wants_large = False
            held = self.db.sql("SELECT 1 FROM t WHERE large LIMIT 1")
            self.db.sql("DELETE FROM t WHERE large" if held else self._insert(LARGE_ROWS, large=True))
        elif chance.random() < 0.04:
            self._alter()
        else:
            statements = [self._statement() for _ in range(chance.randint(1, 4))]
            if chance.random() < 0.1:
                statements[1:1] = ["SAVEPOINT s", self._statement(), "ROLLBACK TO s"]
            self.db.sql("BEGIN", *statements, "ROLLBACK" if chance.random() < 0.1 else "COMMIT")
            if chance.random() < 0.01:
                self.db.sql("FLUSH BINARY LOGS")

    def _insert(self, count, large=False):
        pads = (f"REPEAT('{self._chance.getrandbits(32):08x}é', {330 if large else 3})" for _ in range(count))
        return "INSERT INTO t (n, large, pad) VALUES " + ",".join(f"(0, {large}, {pad})" for pad in pads)

    def _statement(self):
        chance = self._chance
        some = f"WHERE NOT large AND id % 5 = {chance.randrange(5)} ORDER BY id LIMIT {chance.randint(1, 12)}"
        extra = f", {self._extra} = n" if self._extra else ""
        insert = self._insert(chance.randint(1, 10))
        return chance.choice([insert, f"UPDATE t SET n = n + 1 {extra} {some}", f"DELETE FROM t {some}"])

    def _alter(self):
        """The column goes first, so a row that is read with another moment's table is plainly wrong."""
        old, self._extra = self._extra, None if self._extra else f"c{self._number}"
        self.db.sql(
            f"ALTER TABLE t DROP COLUMN {old}" if old else f"ALTER TABLE t ADD COLUMN {self._extra} INT FIRST",
            ("SET @extra = %s", [self._extra]),
            f"INSERT INTO {self._journal} (tx, op) VALUES (@tx, 'ddl')",
        )

    def journal(self):
        return self.db.sql(f"SELECT tx, op, id, n, pad, extra FROM {self._journal} ORDER BY seq")

    def _compare(self, rows):
        assert sorted(rows, key=lambda row: row["id"]) == [_slim(row) for row in oracle.rows(self.db, "t")]

    def check_changes(self, changes):
        """These are the journal's changes, once each and in its order and transactions, and they lead to the table.

        A snapshot's rows stand for changes that the stream then lacks, so with one the rest may skip entries.
        """
        assert len({change.id for change in changes}) == len(changes), "an id is repeated"
        journal, streamed = self.journal(), [change for change in changes if change.op != "read"]
        copied = len(streamed) < len(changes)
        if copied:
            entries = iter(journal)
            journal = [next((each for each in entries if each[1:] == _entry(change)), None) for change in streamed]
        transactions = set()
        for at, (entry, change) in enumerate(zip_longest(journal, streamed)):
            assert entry and change and entry[1:] == _entry(change), f"change {at}: {change}; the server has {entry}"
            transactions.add((entry[0], change.tx))
        assert all(len(set(names)) == len(transactions) for names in zip(*transactions, strict=True)), "a tx is wrong"
        rows = {}
        for change in changes:
            if change.before:
                held = rows.pop(change.before["id"], None)
                assert (copied and not held) or _filled(held) == _filled(change.before), f"{change} follows {held}"
            if change.after:
                rows[change.after["id"]] = change.after
            if change.op == "ddl":
                rows = {key: {name: row[name] for name in _LASTING} for key, row in rows.items()}
        self._compare(({self._extra: None} if self._extra else {}) | row for row in rows.values())


_LASTING = ("id", "n", "large", "pad")


def _filled(row):
    return {name: value for name, value in row.items() if value is not None}


def _entry(change):
    """What the journal has for this change, but for its transaction."""
    if not (row := change.after or change.before):
        return change.op, None, None, None, None
    return change.op, row["id"], row["n"], row["pad"], next((name for name in row if name not in _LASTING), None)


class Destination:
    arguments = ()
    """What names it to `tailrace run`."""

    def start(self, folder):
        """Start any process of its own."""

    def crash(self):
        """Kill such a process and start it again. False if there is none."""
        return False

    def close(self):
        pass

    def check(self, workload):
        """Give what it holds to the workload's `check_changes`."""
        raise NotImplementedError


class File(Destination):
    arguments = ("--to", "out.jsonl")

    def start(self, folder):
        self._path = folder / "out.jsonl"

    def check(self, workload):
        with self._path.open("rb") as lines:
            workload.check_changes([Change.of(json.loads(line)) for line in lines])


class Replica(Destination):
    def __init__(self, replica):
        self._replica = replica
        self.arguments = replica.to()

    def check(self, workload):
        self._replica.check(workload.db)


class ChangeLog(Destination):
    """Parquet files. A reader polls them meanwhile: each must be whole when it appears, and never change or go."""

    def __init__(self, log):
        self._log = log
        self.arguments = ("--to", log.url("commit-every=200ms"))

    def start(self, folder):
        self._seen, self._stopping, self._pool = {}, threading.Event(), ThreadPoolExecutor(1)
        self._reader = self._pool.submit(self._poll)

    def _poll(self):
        while not self._stopping.wait(0.2):
            for path in set(self._log.paths()) - self._seen.keys():
                self._seen[path] = self._log.read(path)["_id"]

    def close(self):
        self._stopping.set()
        self._pool.shutdown()

    def check(self, workload):
        self._reader.result()
        assert all(self._log.read(path)["_id"] == ids for path, ids in self._seen.items())
        events = self._log.events(f"{workload.db.name}/t")
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        workload.check_changes([Change.of(event) for event in events])


_CONSUMER = """
import json, tailrace

def say(what):
    print(json.dumps(what), flush=True)

while True:
    try:
        with tailrace.connect(name="crashing", timeout=600) as consumer:
            say("connected")
            for batch in consumer:
                events = [event for event in batch if isinstance(event, tailrace.Row | tailrace.Ddl)]
                say([{name: getattr(e, name, None) for name in ("id", "tx", "op", "before", "after")} for e in events])
                batch.ack()
                say("acknowledged")
    except tailrace.TailraceError:
        pass
"""


class Consumer(Destination):
    """A program of its own. After it connects anew, what it had not acknowledged may come again, and nothing else."""

    arguments = ("--consumer", "crashing")

    def start(self, folder):
        self._folder, self._lives = folder, []
        self._spawn()

    def _spawn(self):
        self._lives.append(self._folder / f"consumer-{len(self._lives)}.jsonl")
        with self._lives[-1].open("wb") as out:
            self._process = subprocess.Popen([sys.executable, "-Pc", _CONSUMER], cwd=self._folder, stdout=out)

    def crash(self):
        self.close()
        self._spawn()
        return True

    def close(self):
        self._process.kill()
        assert self._process.wait() == -signal.SIGKILL, "the consumer ended by itself"

    def check(self, workload):
        changes, acknowledged, again = [], 0, []
        for said in (line for life in self._lives for line in parsed(life.read_text())):
            if said == "connected":
                again = changes[acknowledged:]
            elif said == "acknowledged":
                acknowledged = len(changes) - len(again)
            elif batch := [Change.of(event) for event in said]:
                # A delivery joins the batches that wait, so it may hold both the old and the new.
                repeated = min(len(batch), len(again))
                if batch[:repeated] == again[:repeated]:
                    del again[:repeated]
                    changes += batch[repeated:]
                else:
                    again = []
                    changes += batch
        workload.check_changes(changes)


def children_of(cluster):
    """Return the id and role of each child process, also of those that are still starting, which `status` omits."""
    listing = ["ps", "-ww", "-o", "pid=,args=", "--ppid", str(cluster.process.pid)]
    lines = subprocess.run(listing, capture_output=True, text=True).stdout.splitlines()
    return [(int(line.split()[0]), line.split()[-1]) for line in lines if "tailrace.actors.runtime.child" in line]


class Crashes:
    """One stream and its kills. `arguments` are those of `tailrace run`, without the source and the destinations."""

    def __init__(self, tailrace, workload, destinations, arguments, seed):
        self._tailrace, self._workload, self._destinations = tailrace, workload, destinations
        self._run = (workload.db.url, *arguments, *(word for each in destinations for word in each.arguments))
        self._chance = random.Random(seed)
        self._deck = []
        self.kills = Counter()

    def run(self, kills, report=lambda _: None):
        with ExitStack() as stack:
            for destination in self._destinations:
                destination.start(self._tailrace.folder)
                stack.callback(destination.close)
            self._cluster = self._tailrace.start(*self._run)
            with ThreadPoolExecutor(1) as pool:
                stopping = threading.Event()
                writer = pool.submit(self._workload.write_until, stopping)
                try:
                    while self.kills.total() < kills and not writer.done():
                        self._burst(min(self._chance.randint(1, 3), kills - self.kills.total()))
                        report(self.kills)
                finally:
                    stopping.set()
                    writer.result()
            self._end_cluster(self._cluster.kill)
            self._tailrace("run", *self._run, "--until-end")
        for destination in self._destinations:
            destination.check(self._workload)

    def _burst(self, count):
        """Some kills, the later ones during the recovery from the earlier. Progress then refills the restart budget."""
        if self._chance.random() < 0.3 or not self.kills:
            self._workload.wants_large = True
            deadline = time.monotonic() + 2
            self._await(lambda status: status["position"]["rows"] or time.monotonic() > deadline)
        for _ in range(count):
            self._kill()
            time.sleep(self._chance.uniform(0, 0.3))
        for _ in range(2):  # The first step may have been made before the last kill.
            before = self._await(lambda status: status["position"])
            self._await(lambda status, before=before: status["position"] != before)
        with self._workload.turn:  # A commit can outlast the pause between writes, and then none is ever level.
            self._await(lambda status: not any(cursor["batches_behind"] for cursor in status["cursors"]))
        time.sleep(self._chance.uniform(0, 0.1))

    def _await(self, condition):
        """The first true result of `condition` for the status of a running cluster."""

        def met():
            status = self._cluster.status()
            return status and status["state"] == "RUNNING" and status["position"] and condition(status)

        return self._cluster.wait_for(met)

    def _kill(self):
        """Victims are dealt from a shuffled deck, so that a short run meets each kind."""
        if not self._deck:
            self._deck = ["reader", "worker", "store", "sink", "supervisor", "cluster", "destination", "any"]
            self._chance.shuffle(self._deck)
        victim, chance = self._deck.pop(), random.Random(self._chance.random())
        if victim in ("supervisor", "cluster"):
            self._end_cluster(self._cluster.kill if victim == "cluster" else self._cluster.process.kill)
            self._cluster = self._tailrace.start(*self._run, wait=False)
        elif victim == "destination":
            if not any(each.crash() for each in chance.sample(self._destinations, len(self._destinations))):
                return
        else:
            children = self._cluster.wait_for(lambda: children_of(self._cluster))
            if not (fitting := [(pid, role) for pid, role in children if victim in (role, "any")]):
                return
            pid, victim = chance.choice(fitting)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.kills[victim] += 1

    def _end_cluster(self, kill):
        assert self._cluster.process.poll() is None, self._cluster.log
        kill()
        self._cluster.process.wait()
        assert "Traceback" not in self._cluster.log, self._cluster.log


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--server", choices=servers.FLAVOURS, default="mysql84")
    parser.add_argument("--full", action="store_true", help="GTIDs and full row metadata")
    parser.add_argument(
        "--replica", action="append", default=[], choices=replicas.EVERY_KIND, help="one more destination"
    )
    parser.add_argument("--parquet", action="append", default=[], choices=parquet.KINDS, help="one more destination")
    parser.add_argument("arguments", nargs="*", default=["--snapshot", "never", "--workers", "2"])
    options = parser.parse_args()
    with (
        servers.own(options.server, full=options.full) as server,
        tempfile.TemporaryDirectory() as folder,
        closing(Tailrace(Path(folder))) as tailrace,
        servers.lasting,
    ):
        workload = Workload(server.database(), options.seed)
        copies = [Replica(replicas.of_kind(kind, tailrace.folder)) for kind in options.replica]
        copies += [ChangeLog(parquet.of_kind(kind, tailrace.folder, tailrace.env)) for kind in options.parquet]
        crashes = Crashes(tailrace, workload, [File(), Consumer(), *copies], options.arguments, options.seed)
        crashes.run(options.kills, lambda kills: print(f"{kills.total()} kills", end="\r", file=sys.stderr))
        print(f"{len(workload.journal())} changes are exact after {crashes.kills.total()} kills: {dict(crashes.kills)}")


if __name__ == "__main__":
    main()
