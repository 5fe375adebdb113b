"""Handlers in a real cluster, on a real server."""

import json
import re
import shutil
import subprocess
import sys
import threading
import time
from itertools import pairwise
from pathlib import Path

import pytest

from tailrace import connect
from tailrace.actors.runtime.control import notices
from tailrace.actors.runtime.discovery import find_cluster
from tailrace.actors.runtime.folders import StateFolder
from tests.support.cluster import ReportedError, parsed

SMALL_STORE = ("--store-size", "1MB", "--consumer", "slow", "--to", "out.jsonl")
LARGE = 700_000
"""The small store has room for one such row."""


class Shop:
    """One table, and runs that read it from its creation on."""

    def __init__(self, db, tailrace):
        self.db, self.tailrace, self.folder = db, tailrace, tailrace.folder
        shutil.copy(Path(__file__).with_name("probes.py"), self.folder)
        db.sql("CREATE TABLE t (id INT PRIMARY KEY, trail TEXT, pad LONGTEXT)")
        self.origin = db.server.position()
        self.last = 0

    def insert(self, size=0):
        self.last += 1
        self.db.sql(("INSERT INTO t VALUES (%s, '', REPEAT('x', %s))", (self.last, size)))
        return self.last

    def arguments(self, handlers, more):
        named = [word for name in handlers.split() for word in ("--handler", f"probes:{name}")]
        return [self.db.url, "--from", self.origin, *named, *more]

    def start(self, handlers, *more, **options):
        return self.tailrace.start(*self.arguments(handlers, more), **options)

    def run(self, handlers, *more, **options):
        return self.tailrace("run", *self.arguments(handlers, more), "--until-end", **options)

    def calls(self, who=None, hook=None):
        trace = self.tailrace.events("trace.jsonl")
        return [call for call in trace if who in (None, call["who"]) and hook in (None, call["hook"])]

    def seen(self, who, hook):
        return [key for call in self.calls(who, hook) for key in call["ids"]]

    def all(self):
        return [key for (key,) in self.db.sql("SELECT id FROM t ORDER BY id")]

    def touch(self, name):
        (self.folder / name).touch()

    def overtake_the_first_row(self, cluster):
        """Inserts until another worker has had a later row, while one holds the first."""
        self.insert(40_000)  # With only small batches under way, the reader would wait for this one.
        cluster.wait_for(lambda: self.seen("HoldsFirst", "before"))
        cluster.wait_for(lambda: self.insert() and len(self.seen("HoldsFirst", "before")) > 1)
        for _ in range(50):
            self.insert()

    def fill_the_store(self, cluster):
        """The row 1 is stored, and the row 2 does not fit."""
        self.insert(LARGE)
        cluster.wait_for(lambda: self.tailrace.events())
        self.insert(LARGE)

    def consume(self):
        taken = []
        with connect(self.folder / ".tailrace", name="slow") as consumer:
            while self.last not in taken:
                batch = consumer.get(60)
                taken += [row.after["id"] for row in batch.rows()]
                batch.ack()
        return taken


def ids(events):
    return [event["after"]["id"] for event in events]


@pytest.fixture
def shop(db, tailrace):
    return Shop(db, tailrace)


@pytest.mark.parametrize("second", ["B", "Ordered"])
def test_each_hook_runs_once_through_the_chain_in_order_and_after_only_once_the_batch_is_durable(shop, second):
    shop.insert()
    (event,) = parsed(shop.run(f"A {second}").stdout)
    assert event["after"]["trail"] == f"A.before {second}.before "
    assert [(call["who"], call["hook"], call["durable"], call["trail"]) for call in shop.calls() if "ids" in call] == [
        ("A", "before", False, ""),
        (second, "before", False, "A.before "),
        ("A", "after", True, f"A.before {second}.before "),
        (second, "after", True, f"A.before {second}.before A.after "),
    ]
    for who in ("A", second):
        assert [call["hook"] for call in shop.calls(who)] == ["start", "before", "after", "stop"]


@pytest.mark.slow
def test_users_handlers_see_heartbeats_which_are_dropped_before_the_store(shop):
    cluster = shop.start("Beats")
    cluster.wait_for(lambda: any(call["heartbeats"] for call in shop.calls("Beats", "before")))
    cluster.stop()
    assert {call["heartbeats"] for call in shop.calls("Beats", "after")} == {0}


@pytest.mark.slow
def test_the_position_moves_past_a_batch_that_a_handler_dropped(shop):
    shop.insert()
    assert shop.run("DropsAll").stdout == ""
    shop.insert()
    assert ids(parsed(shop.run("").stdout)) == [2]


def test_returning_none_halts_the_cluster_naming_the_handler(shop):
    shop.insert()
    message = shop.tailrace.error("run", *shop.arguments("A Forgets", ["--until-end"]))
    assert message.code == "handler.invalid_result" and "Forgets" in message
    assert (shop.seen("A", "before"), shop.seen("A", "after")) == ([1], [])


def test_every_worker_runs_the_whole_chain_and_commit_order_is_kept(shop):
    cluster = shop.start("HoldsFirst B", "--workers", 3)
    chains = {}
    for actor in cluster.status()["actors"]:
        if actor["role"] == "handler":
            chains.setdefault(actor["pid"], []).append(actor["name"].partition("/")[2])
    assert list(chains.values()) == [["PrometheusHandler", "HoldsFirst", "B", "HeartbeatHandler"]] * 3
    shop.overtake_the_first_row(cluster)
    assert (cluster.events(), shop.calls(hook="after")) == ([], [])
    shop.touch("go")
    cluster.wait_for(lambda: len(cluster.events()) >= shop.last)
    cluster.stop()
    assert ids(cluster.events()) == shop.all()
    assert shop.seen("B", "before") != shop.all()
    assert sorted(shop.seen("B", "before")) == sorted(shop.seen("B", "after")) == shop.all()


def test_an_ordered_handler_and_those_after_it_run_in_one_place_and_see_commit_order(shop):
    cluster = shop.start("HoldsFirst Ordered B", "--workers", 3)
    shop.overtake_the_first_row(cluster)
    shop.touch("go")
    cluster.wait_for(lambda: len(cluster.events()) >= shop.last)
    cluster.stop()
    assert len({call["pid"] for call in shop.calls("HoldsFirst")}) == 3
    assert len({call["pid"] for who in ("Ordered", "B") for call in shop.calls(who)}) == 1
    for who in ("Ordered", "B"):
        assert shop.seen(who, "before") == shop.seen(who, "after") == shop.all()
    assert ids(cluster.events()) == shop.all()


@pytest.mark.slow
def test_lag_is_that_of_the_latest_durable_batch_whatever_other_workers_see(shop):
    cluster = shop.start("HoldsFirst Beats", "--workers", 3)
    cluster.wait_for(lambda: cluster.status()["lag_seconds"] == 0)
    shop.insert()
    cluster.wait_for(lambda: shop.seen("HoldsFirst", "before"))
    held = len(shop.calls("Beats", "before"))
    cluster.wait_for(lambda: any(call["heartbeats"] for call in shop.calls("Beats", "before")[held:]))
    cluster.wait_for(lambda: (cluster.status()["lag_seconds"] or 0) > 2)
    shop.touch("go")
    cluster.wait_for(lambda: cluster.status()["lag_seconds"] == 0)


@pytest.mark.slow
@pytest.mark.parametrize(("handlers", "reason"), [("HoldsFirst", "finished"), ("HoldsFirst Forgets", "failed")])
def test_a_completion_is_published_once_and_only_when_the_fate_of_the_last_batch_is_known(shop, handlers, reason):
    shop.insert(LARGE)  # after a small batch the reader would wait, and not come to its end
    cluster = shop.start(handlers, "--until-end", wait=False)
    cluster.wait_for(lambda: shop.seen("HoldsFirst", "before"))
    heard = []
    sockets = find_cluster(StateFolder(shop.folder / ".tailrace"))
    watcher = threading.Thread(target=lambda: [heard.append(each) for each in notices(sockets)], daemon=True)
    watcher.start()
    cluster.wait_for(lambda: sum(each.role == "reader" and each.detail.endswith("STOPPED") for each in heard) == 2)
    cluster.status()
    released = time.time()
    shop.touch("go")
    assert cluster.wait().returncode == (0 if reason == "finished" else 1)
    watcher.join(30)
    completions = [each for each in heard if (each.role, each.event) == ("reader", "completed")]
    assert [(each.actor, each.detail) for each in completions] == [("binlog", reason), ("chain", reason)]
    assert all(each.time > released for each in completions)
    assert ids(cluster.events()) == ([1] if reason == "finished" else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("handler", "hook", "workers"), [("Raises", "before", 1), ("OrderedRaises", "before", 2), ("Raises", "after", 2)]
)
def test_a_handler_that_raises_halts_with_its_traceback_and_the_position_and_resumes_with_nothing_lost(
    shop, handler, hook, workers
):
    shop.touch(f"broken-{hook}")
    arguments = (f"A {handler}", "--to", "out.jsonl", "--workers", workers)
    cluster = shop.start(*arguments)
    shop.insert()
    cluster.wait_for(lambda: shop.tailrace.events())
    file, earliest = shop.db.server.position().split(":")
    shop.insert()
    latest = shop.db.server.position().split(":")[1]
    shop.insert()
    done = cluster.wait()
    assert done.returncode == 1
    traceback, _, message = done.stderr.rpartition("\nerror: ")
    assert {Path(path).name for path in re.findall(r'File "(.*)", line', traceback)} == {"probes.py"}
    assert "LookupError: the user's own fault" in traceback
    assert ReportedError(message).code == "handler.raised"
    assert all(name in message for name in (handler, "LookupError", f"{hook}()"))
    found = re.search(rf"{file}:(\d+)", message)
    assert int(earliest) <= int(found[1]) < int(latest)
    if hook == "before":
        assert ids(shop.tailrace.events()) == shop.seen("A", "after") == [1]
    (shop.folder / f"broken-{hook}").unlink()
    shop.run(*arguments)
    assert ids(shop.tailrace.events()) == shop.all()


@pytest.mark.slow
@pytest.mark.parametrize("handlers", ["A DiesOnce", "A Ordered DiesOnce"])
def test_after_a_crash_before_sees_a_batch_again_and_each_change_is_stored_once(shop, handlers):
    for _ in range(3):
        shop.insert()
    assert ids(parsed(shop.run(handlers, "--workers", 2).stdout)) == shop.all()
    assert shop.seen("A", "before").count(2) == 2
    assert shop.seen("A", "after").count(2) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("second", "workers"), [("B", 1), ("Ordered", 2)])
def test_retry_runs_while_the_store_is_full_and_status_answers_and_nothing_is_lost(shop, second, workers):
    cluster = shop.start(f"A {second}", *SMALL_STORE, "--workers", workers)
    shop.fill_the_store(cluster)
    cluster.wait_for(lambda: len(shop.calls(second, "retry")) >= 9)
    for _ in range(5):
        shop.insert(LARGE)
    status = json.loads(shop.tailrace("status", "--json").stdout)
    assert (status["state"], status["store"]["full"]) == ("RUNNING", True)
    assert LARGE < status["store"]["bytes"] <= status["store"]["limit"]
    assert shop.seen("A", "after") == [1]
    moments = [call["at"] for call in shop.calls("A", "retry")[:9]]
    assert all(later - earlier >= min(0.25, 0.004 * 2**n) for n, (earlier, later) in enumerate(pairwise(moments)))

    assert shop.consume() == shop.all()
    cluster.wait_for(lambda: len(shop.tailrace.events()) >= shop.last)
    cluster.stop()
    events = shop.tailrace.events()
    assert ids(events) == sorted(shop.seen("A", "before")) == shop.seen(second, "after") == shop.all()
    retries = shop.seen("A", "retry").count(2)
    assert events[1]["after"]["trail"] == f"A.before {second}.before " + f"A.retry {second}.retry " * retries
    assert {len(event["after"]["pad"]) for event in events} == {LARGE}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stopped", "retry raises"])
def test_after_is_never_called_for_a_batch_that_was_not_stored_and_the_next_run_has_it(shop, how):
    cluster = shop.start("A Raises", *SMALL_STORE)
    shop.fill_the_store(cluster)
    cluster.wait_for(lambda: shop.calls("A", "retry"))
    if how == "stopped":
        cluster.stop()
    else:
        shop.touch("broken-retry")
        assert cluster.wait().returncode == 1
        assert "code: handler.raised" in cluster.log and "retry()" in cluster.log.rpartition("error: ")[2]
    assert shop.seen("A", "after") == [1]
    assert shop.calls("A")[-1]["hook"] == "stop"
    cluster = shop.start("", *SMALL_STORE)
    cluster.wait_for(lambda: cluster.status()["store"]["full"])
    assert cluster.status()["lag_seconds"] > 0
    assert shop.consume() == [1, 2]


def test_the_examples_in_the_manual_run(db, tailrace):
    page = (Path(__file__).parents[3] / "docs/handlers.md").read_text()
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.S):
        tailrace.write(name, code.replace('"shop', f'"{db.name}'))
    check = "import test_masking; test_masking.test_addresses_are_hidden()"
    subprocess.run([sys.executable, "-c", check], cwd=tailrace.folder, check=True)
    db.sql("CREATE TABLE customers (id INT PRIMARY KEY, email TEXT)")
    origin = db.server.position()
    db.sql("INSERT INTO customers VALUES (7, 'a@example.com')", "UPDATE customers SET id = 8")
    handlers = ("--handler", "masking:MaskEmail", "--handler", "numbering:Number")
    done = tailrace("run", db.url, "--from", origin, "--until-end", "--workers", 2, *handlers)
    assert [(event["before"], event["after"]) for event in parsed(done.stdout)] == [
        (None, {"id": 7, "email": "hidden", "number": 1}),
        ({"id": 7, "email": "hidden"}, {"id": 8, "email": "hidden", "number": 2}),
    ]
