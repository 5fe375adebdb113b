"""One destination's refusal parks only that destination."""

import json
import sqlite3
import urllib.request
from contextlib import closing

import pytest

from tailrace import Control, connect
from tests.support.cluster import error_of

SINKS = """
import os
from tailrace import Sink

class Picky(Sink):
    def __init__(self, path="picky"):
        self.path, self.ids = path, []

    def open(self):
        with open(f"{self.path}.opened", "a") as file:
            file.write("x")
        if os.path.exists("locked"):
            raise PermissionError

    def write(self, events):
        for row in events.rows():
            if row.after["v"] == "bad" and not os.path.exists("fixed"):
                raise ValueError("a row's value")
            if row.after["v"] == "fatal" and not os.path.exists("fixed"):
                os._exit(7)
            self.ids.append(row.after["id"])

    def flush(self):
        with open(self.path, "a") as file:
            print(*self.ids, file=file)
        self.ids.clear()
"""
PICKY = "own:Picky"
BOTH = ("--to", PICKY, "--to", "out.jsonl")


@pytest.fixture
def source(tailrace, shop):
    tailrace.write("own.py", SINKS)
    return shop.url, "--from", shop.server.position()


def cursor(cluster, name=PICKY):
    return next(each for each in cluster.status()["cursors"] if each["name"] == name)


def wait_until_parked(cluster, name=PICKY):
    return cluster.wait_for(lambda: cursor(cluster, name).get("parked"))


def written(tailrace):
    return [event["key"]["id"] for event in tailrace.events()]


def accepted(tailrace):
    return sorted(set(map(int, (tailrace.folder / "picky").read_text().split())))


def last_run(tailrace):
    return json.loads(tailrace("status", "--json").stdout)["last_run"]


def fill(shop, first):
    shop.sql(*(f"INSERT INTO t VALUES ({number}, REPEAT('x', 60000))" for number in range(first, first + 60)))


def test_the_others_go_on_everything_shows_it_and_resume_brings_it_back(tailrace, shop, source, port):
    def metrics():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            return response.read().decode()

    cluster = tailrace.start(*source, *BOTH, "--metrics", f"127.0.0.1:{port}")
    control = Control(tailrace.folder / ".tailrace")
    shop.sql("INSERT INTO t VALUES (1, 'bad')")
    parked = wait_until_parked(cluster)
    assert parked["code"] == "destination.sink_failed" and "ValueError" in parked["error"]
    assert "a row's value" not in json.dumps(control.status())
    shop.sql("INSERT INTO t VALUES (2, 'good')")
    cluster.wait_for(lambda: written(tailrace) == [1, 2] and not cursor(cluster)["attached"])
    # The reader's latest report may be from before it connected.
    cluster.wait_for(lambda: control.status()["bottleneck"] == {"stage": "sink", "name": PICKY, "why": "is parked"})
    shown = tailrace("status").stdout
    assert "RUNNING, 1 destination parked" in shown.splitlines()[0] and "code: destination.sink_failed" in shown
    assert "RUNNING, 1 destination parked" in tailrace("top", "--once").stdout.splitlines()[0]
    assert [line.split()[0] for line in tailrace("cursors").stdout.splitlines() if line.endswith("parked")] == [PICKY]
    assert f'tailrace_cursor_parked{{cursor="{PICKY}"}} 1.0' in metrics()

    assert PICKY in tailrace("resume").stderr
    cluster.wait_for(lambda: "stays parked" in cluster.log)
    tailrace.write("fixed", "")
    control.resume()
    cluster.wait_for(lambda: "parked" not in cursor(cluster) and not cursor(cluster)["batches_behind"])
    assert accepted(tailrace) == [1, 2]
    assert f'tailrace_cursor_parked{{cursor="{PICKY}"}} 0.0' in metrics()
    assert {actor["restarts"] for actor in control.status()["actors"]} == {0}
    notices = control.watch()
    events = []
    while events[-2:] != ["unparked", "STOPPED -> RUNNING"]:
        if (notice := next(notices)).actor == PICKY:
            events.append(notice.detail if notice.event == "transition" else notice.event)
    assert events == ["STOPPED -> RUNNING", "RUNNING -> STOPPED", "parked", "unparked", "STOPPED -> RUNNING"]
    cluster.stop()
    assert cluster.log.count("code: destination.sink_failed") == 1 and "parked" not in last_run(tailrace)


@pytest.mark.slow
@pytest.mark.waits
def test_a_refusal_at_the_start_of_a_later_run_parks_and_is_retried_by_itself(tailrace, shop, source):
    tailrace.write("locked", "")
    done = tailrace("run", *source, *BOTH, check=False)
    assert done.returncode == 1 and "parked" not in done.stderr
    (tailrace.folder / "locked").unlink()
    tailrace("run", *source, *BOTH, "--until-end")
    tailrace.write("locked", "")
    cluster = tailrace.start(*source, *BOTH)
    assert 0 < wait_until_parked(cluster)["retry_in_seconds"] <= 10
    (tailrace.folder / "locked").unlink()
    cluster.wait_for(lambda: "parked" not in cursor(cluster))
    shop.sql("INSERT INTO t VALUES (1, 'good')")
    cluster.wait_for(lambda: accepted(tailrace) == written(tailrace) == [1])


@pytest.mark.slow
def test_a_sink_that_keeps_crashing_is_parked_and_a_stop_records_that(tailrace, shop, source):
    cluster = tailrace.start(*source, *BOTH)
    shop.sql("INSERT INTO t VALUES (1, 'fatal')")
    assert wait_until_parked(cluster)["code"] == "cluster.restart_limit"
    restarts = cluster.log.count("Restarting it")
    cluster.ask("resume")
    cluster.wait_for(lambda: "stays parked" in cluster.log)
    cluster.stop()
    assert cluster.log.count("Restarting it") == restarts and written(tailrace) == [1]
    run = last_run(tailrace)
    assert (run["reason"], run["error"]) == ("stopped", None)
    assert [(each["name"], each["code"]) for each in run["parked"]] == [(PICKY, "cluster.restart_limit")]
    assert "code: cluster.restart_limit" in tailrace("status").stdout


@pytest.mark.slow
def test_until_end_brings_the_others_to_the_end_and_exits_with_1(tailrace, shop, source):
    shop.sql("INSERT INTO t VALUES (1, 'bad')")
    fill(shop, 2)
    run = (*source, *BOTH, "--consumer", "mine", "--until-end")
    cluster = tailrace.start(*run)
    wait_until_parked(cluster)
    seen = []
    with connect(tailrace.folder / ".tailrace", name="mine") as consumer:
        for batch in consumer:
            seen += [row.key["id"] for row in batch.rows()]
            batch.ack()
    assert cluster.wait().returncode == 1
    assert seen == written(tailrace) == list(range(1, 62))
    assert (last_run(tailrace)["reason"], last_run(tailrace)["code"]) == ("failed", "destination.sink_failed")
    tailrace.write("fixed", "")
    tailrace("run", *run)
    assert accepted(tailrace) == written(tailrace) == seen


@pytest.mark.slow
def test_until_end_halts_when_a_parked_destination_fills_the_store(tailrace, shop, source):
    shop.sql("INSERT INTO t VALUES (1, 'bad')")
    fill(shop, 2)
    run = ("run", *source, *BOTH, "--until-end", "--store-size", "1MB")
    assert tailrace(*run, check=False).returncode == 1
    assert last_run(tailrace)["code"] == "destination.sink_failed" and "became full" in last_run(tailrace)["error"]
    tailrace.write("fixed", "")
    tailrace(*run)
    assert accepted(tailrace) == written(tailrace) == list(range(1, 62))


@pytest.mark.slow
def test_a_full_store_names_the_parked_destination_and_dropping_it_frees_the_others(tailrace, shop, source):
    cluster = tailrace.start(*source, *BOTH, "--store-size", "1MB")
    shop.sql("INSERT INTO t VALUES (1, 'bad')")
    fill(shop, 2)
    cluster.wait_for(lambda: f"waits for {PICKY!r}, which is parked" in cluster.log)
    assert f"tailrace cursors drop {PICKY}" in cluster.log
    tailrace("cursors", "drop", PICKY)
    cluster.wait_for(lambda: len(written(tailrace)) == 61)
    opened = (tailrace.folder / "picky.opened").read_text()
    tailrace("resume")
    cluster.stop()
    assert (tailrace.folder / "picky.opened").read_text() == opened and "parked" not in last_run(tailrace)


@pytest.mark.slow
def test_a_dropped_cursor_ends_only_its_sink_and_the_last_working_destination_halts(tailrace, shop, source):
    cluster = tailrace.start(*source, *BOTH)
    (name,) = {each["name"] for each in cluster.status()["cursors"]} - {PICKY}
    tailrace("cursors", "drop", PICKY)
    cluster.wait_for(lambda: "goes on without that destination" in cluster.log)
    shop.sql("INSERT INTO t VALUES (1, 'good')")
    cluster.wait_for(lambda: written(tailrace) == [1] and not cursor(cluster, name)["batches_behind"])
    tailrace("cursors", "add", PICKY)
    tailrace("resume")
    shop.sql("INSERT INTO t VALUES (2, 'good')")
    cluster.wait_for(lambda: 2 in accepted(tailrace))
    shop.sql("INSERT INTO t VALUES (3, 'bad')")
    wait_until_parked(cluster)
    tailrace("cursors", "drop", name)
    assert cluster.wait().returncode == 1
    assert (last_run(tailrace)["code"], last_run(tailrace)["parked"][0]["name"]) == ("cursor.dropped", PICKY)


@pytest.mark.slow
def test_a_table_destination_comes_back_when_what_refused_its_row_is_gone(tailrace, shop):
    def replica(sql):
        with closing(sqlite3.connect(tailrace.folder / "copy.db", timeout=30, isolation_level=None)) as connection:
            return connection.execute(sql).fetchall()

    shop.sql("INSERT INTO t VALUES (1, 'a')")
    run = (shop.url, "--to", "sqlite:///copy.db", "--to", "out.jsonl")
    tailrace("run", *run, "--until-end")
    replica("CREATE TRIGGER picky BEFORE INSERT ON t WHEN NEW.v = 'bad' BEGIN SELECT RAISE(ABORT, 'no'); END")
    shop.sql("INSERT INTO t VALUES (2, 'bad')", "INSERT INTO t VALUES (3, 'c')")
    error = error_of(tailrace("run", *run, "--until-end", check=False))
    assert written(tailrace) == [1, 2, 3]
    cluster = tailrace.start(*run)
    name = next(each["name"] for each in cluster.status()["cursors"] if each["name"].startswith("sqlite"))
    assert wait_until_parked(cluster, name)["code"] == error.code
    replica("DROP TRIGGER picky")
    tailrace("resume")
    cluster.wait_for(lambda: "parked" not in (found := cursor(cluster, name)) and not found["batches_behind"])
    assert replica("SELECT id, v FROM t ORDER BY id") == list(map(tuple, shop.sql("SELECT id, v FROM t ORDER BY id")))


@pytest.mark.slow
def test_a_fenced_destination_halts_the_whole_run(tailrace, shop):
    first = tailrace.start(shop.url, "--to", "sqlite:///copy.db", "--to", "out.jsonl")
    tailrace("run", shop.url, "--to", "sqlite:///copy.db?takeover=true", "--until-end", "--state", "second")
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    assert error_of(first.wait()).code == "destination.fenced" and "parked" not in first.log
