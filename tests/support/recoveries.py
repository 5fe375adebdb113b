"""Kills a run under writes, loses its state folder or puts back an old copy, and goes on with --recover.

    python -m tests.support.recoveries --rounds 100 --seed 1 [--server mariadb]

At the end every exactly-once destination must have each change once and in order, with no backfill, and the webhook
must have each at least once. Rounds leave some destinations behind, so that the checkpoints differ.
"""

import argparse
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from tests.support import kafka, replicas, servers
from tests.support.cluster import Tailrace, parsed
from tests.support.crashes import Change, Workload
from tests.support.redis import Redis
from tests.support.webhook import Receiver


class WorkloadWithoutKey(Workload):
    """Also writes to `log`, which has no key, and many equal rows. A repeat or a gap there changes a count."""

    def __init__(self, db, seed):
        super().__init__(db, seed)
        db.sql("CREATE TABLE log (n INT)")

    def step(self):
        super().step()
        n = self._chance.randrange(3)
        self.db.sql(
            self._chance.choice([f"INSERT INTO log VALUES ({n}), ({n})", f"DELETE FROM log WHERE n = {n} LIMIT 1"])
        )

    def check_events(self, events):
        assert not [event for event in events if event["op"] in ("read", "truncate")], "a table was backfilled"
        self.check_changes([Change.of(event) for event in events if event["table"] == "t"])
        rows = Counter()
        for event in (event for event in events if event["table"] == "log"):
            rows[(event.get("after") or event["before"])["n"]] += 1 if event["op"] == "insert" else -1
        assert +rows == dict(self.db.sql("SELECT n, count(*) FROM log GROUP BY n")) and not -rows


def file_events(folder):
    """The events of a file that may have been rotated."""
    paths = [*sorted(folder.glob("out.*.jsonl")), folder / "out.jsonl"]
    return parsed("".join(path.read_text() for path in paths))


def _round(tailrace, arguments, workload, chance):
    """Run until every destination has moved, hold back some sinks for a moment, and kill the run."""
    cluster = tailrace.start(*arguments)

    def caught_up():
        status = cluster.status()
        return status["state"] == "RUNNING" and not any(cursor["batches_behind"] for cursor in status["cursors"])

    for _ in range(2):
        before = cluster.status()["position"]
        cluster.wait_for(lambda before=before: cluster.status()["position"] != before)
    if chance.random() < 0.7 or "--recover" not in arguments:
        with workload.turn:
            cluster.wait_for(caught_up)
    workload.wants_large = chance.random() < 0.4
    sinks = cluster.pids("sink")
    for pid in chance.sample(sinks, chance.randint(0, len(sinks))):
        time.sleep(chance.uniform(0, 0.15))
        os.kill(pid, signal.SIGSTOP)
    cluster.kill()


def run(tailrace, db, rounds, seed, *, with_kafka=True, kinds=replicas.KINDS, report=lambda _: None):
    """Return the number of changes, and how many folders were lost and how many were stale."""
    chance, workload, losses = random.Random(seed), WorkloadWithoutKey(db, seed), Counter()
    state, backup = tailrace.folder / ".tailrace", tailrace.folder / "backup"
    copies = [replicas.of_kind(kind, tailrace.folder) for kind in kinds]
    with ExitStack() as stack:
        redis, webhook = stack.enter_context(Redis()), stack.enter_context(Receiver())
        urls = ["file:out.jsonl?rotate=2MB", f"{redis.url}?stream=all", webhook.url]
        if with_kafka:
            broker = kafka.shared()
            urls.append(f"kafka://{broker.address}/{(prefix := broker.new_name())}?partitions=1")
        arguments = [db.url, "--snapshot", "never", *replicas.arguments(copies), *(f"--to={url}" for url in urls)]
        tailrace("run", *arguments, "--until-end")
        shutil.copytree(state, backup)
        with ThreadPoolExecutor(1) as pool:
            stopping = threading.Event()
            writer = pool.submit(workload.write_until, stopping)
            try:
                for number in range(rounds):
                    _round(tailrace, [*arguments, *["--recover"] * bool(number)], workload, chance)
                    os.rename(state, latest := tailrace.folder / "latest")
                    if is_stale := number % 2:
                        shutil.copytree(backup, state)
                    if chance.random() < 0.3:
                        shutil.rmtree(backup)
                        os.rename(latest, backup)
                    shutil.rmtree(latest, ignore_errors=True)
                    losses["stale" if is_stale else "lost"] += 1
                    report(losses)
            finally:
                stopping.set()
                writer.result()
        tailrace("run", *arguments, "--recover", "--until-end", timeout=600)
        workload.check_events(file_events(tailrace.folder))
        workload.check_events([json.loads(entry["value"]) for entry in redis.entries("all")])
        workload.check_events(list({event["id"]: event for event in webhook.events()}.values()))
        if with_kafka:
            workload.check_events(broker.events(f"{prefix}."))
    for replica in copies:
        replica.check(db)
    return len(workload.journal()), losses


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--server", choices=servers.FLAVOURS, default="mysql84")
    parser.add_argument("--replica", action="append", choices=replicas.EVERY_KIND, help="in place of the SQL databases")
    options = parser.parse_args()
    with (
        servers.own(options.server, full=True) as server,
        tempfile.TemporaryDirectory() as folder,
        closing(Tailrace(Path(folder))) as tailrace,
        servers.lasting,
    ):
        count, losses = run(
            tailrace,
            server.database(),
            options.rounds,
            options.seed,
            kinds=options.replica or replicas.KINDS,
            report=lambda losses: print(f"{losses.total()} rounds", end="\r", file=sys.stderr),
        )
        print(f"{count} changes are exact after {losses.total()} recoveries: {dict(losses)}")


if __name__ == "__main__":
    main()
