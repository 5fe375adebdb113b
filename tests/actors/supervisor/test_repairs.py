"""A run does not end, or sit idle, while its table destinations need a snapshot."""

import os
import signal
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from tailrace import Control, TailraceError, connect
from tailrace.actors.remote.keys import KeyFolder
from tests.actors.remote.conftest import worker  # noqa: F401
from tests.support.cluster import wait_for

SITE = """
import os, time

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.tables.sink import TableSink
from tailrace.protocol.state.reader_state import SnapshotRequest

def request(sink, name):
    if os.path.exists(name) and (count := int(open(name).read())):
        sink.request_snapshot(SnapshotRequest.new("*.t"))
        with open(name, "w") as file:
            file.write(str(count - 1))

def open_(sink, state, original=TableSink.open):
    if os.path.exists("down"):
        raise UnavailableError("it is down.")
    original(sink, state)
    request(sink, "at-open")

def write(sink, stored, original=TableSink.write):
    while os.path.exists("held"):
        time.sleep(0.02)
    original(sink, stored)
    if stored.batch.summary.rows:
        request(sink, "at-rows")

TableSink.open, TableSink.write = open_, write
"""
"""Files in the run's folder delay the table sink, or say how many more snapshots it requests."""
HANDLERS = """
import os, time
from tailrace import Handler

def note(word):
    with open("calls", "a") as file:
        print(word, file=file)

class Slow(Handler):
    def after(self, events):
        if any(row.op == "insert" for row in events.rows()):
            time.sleep(2)
        return events

class Counting(Handler):
    ordered = True

    def start(self):
        note("start")

    def stop(self):
        note("stop")

    def after(self, events):
        for row in events.rows():
            note("row")
        return events
"""
TO = ("--to", "sqlite:///copy.db", "--to", "out.jsonl")


@pytest.fixture(autouse=True)
def site(tailrace, shop, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("site")).joinpath("sitecustomize.py").write_text(SITE)
    tailrace.env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(folder), tailrace.env.get("PYTHONPATH"))))
    tailrace.write("own.py", HANDLERS)
    shop.sql("INSERT INTO t VALUES (1, 'a')")


def snapshots(tailrace):
    return sum(event["op"] == "read" and event["key"] == {"id": 1} for event in tailrace.events())


def copied(tailrace):
    with closing(sqlite3.connect(tailrace.folder / "copy.db")) as connection:
        return tuple(connection.execute("SELECT id, v FROM t ORDER BY id"))


def wait_for_the_reader(tailrace, name="chain"):
    """Return the cluster's notices after the reader's completion."""
    notices = Control(tailrace.folder / ".tailrace").watch()
    next(notice for notice in notices if (notice.actor, notice.event) == (name, "completed"))
    return notices


def test_requests_after_the_reader_has_finished_are_served_in_the_same_run(tailrace, shop):
    tailrace.write("held", "")
    tailrace.write("at-rows", "2")
    cluster = tailrace.start(shop.url, *TO, "--until-end", "--consumer", "mine", "--handler", "own:Counting")
    notices = wait_for_the_reader(tailrace)
    (tailrace.folder / "held").unlink()
    with connect(tailrace.folder / ".tailrace", name="mine") as consumer:
        cluster.wait_for(lambda: cluster.status()["state"] == "STOPPING")
        assert {actor["restarts"] for actor in cluster.status()["actors"]} == {0}
        rows = sum(len(batch.rows()) for batch in consumer if batch.ack())
    assert cluster.wait().returncode == 0 and "warning" not in cluster.log
    assert rows == snapshots(tailrace) == 3 and copied(tailrace) == tuple(shop.sql("SELECT * FROM t"))
    assert Counter((tailrace.folder / "calls").read_text().split()) == {"start": 1, "row": 3, "stop": 1}
    assert [each[1:] for each in notices if each.event != "transition"] == [
        ("supervisor", "supervisor", "completed", "finished")
    ]


@pytest.mark.slow
def test_the_next_reader_waits_until_every_after_hook_has_run(tailrace, shop):
    start = shop.server.position()
    shop.sql("INSERT INTO t VALUES (2, 'b')")
    tailrace.write("at-rows", "1")
    tailrace("run", shop.url, *TO, "--from", start, "--until-end", "--handler=own:Slow", "--handler=own:Counting")
    assert (tailrace.folder / "calls").read_text().count("row") == 3


@pytest.mark.slow
def test_the_run_waits_for_a_sink_that_has_not_opened_though_it_has_every_batch(tailrace, shop):
    tailrace("run", shop.url, *TO, "--until-end")
    tailrace.write("down", "")
    tailrace.write("at-open", "1")
    cluster = tailrace.start(shop.url, *TO, "--until-end")
    wait_for_the_reader(tailrace)
    (tailrace.folder / "down").unlink()
    assert cluster.wait().returncode == 0 and snapshots(tailrace) == 2


@pytest.mark.slow
def test_a_crash_and_a_signal_while_the_run_waits_are_handled_as_usual(tailrace, shop):
    tailrace.write("down", "")
    tailrace.write("at-open", "1")
    cluster = tailrace.start(shop.url, *TO, "--until-end")
    wait_for_the_reader(tailrace)
    cluster.stop()
    cluster = tailrace.start(shop.url, *TO, "--until-end")
    wait_for_the_reader(tailrace)
    os.kill(*cluster.pids("store"), signal.SIGKILL)
    (tailrace.folder / "down").unlink()
    assert cluster.wait().returncode == 0 and copied(tailrace) == tuple(shop.sql("SELECT * FROM t"))
    assert (tailrace.folder / "at-open").read_text() == "0"


@pytest.mark.slow
def test_a_remote_worker_takes_part_in_each_round(tailrace, shop, port, worker):  # noqa: F811
    KeyFolder(str(tailrace.folder / "tailrace-keys")).add(["far"])
    tailrace.write("held", "")
    tailrace.write("at-rows", "1")
    address = f"tcp://127.0.0.1:{port}"
    cluster = tailrace.start(shop.url, *TO, "--until-end", "--workers", "0", "--listen", address, wait=False)
    worker(address)
    cluster.wait_for(cluster.status)
    wait_for_the_reader(tailrace)
    (tailrace.folder / "held").unlink()
    assert cluster.wait().returncode == 0 and snapshots(tailrace) == 2


@pytest.mark.slow
def test_a_run_gives_up_after_20_rounds_and_the_next_does_the_rest(tailrace, shop):
    tailrace.write("at-rows", "1000")
    assert "The next run does the rest" in tailrace("run", shop.url, *TO, "--until-end").stderr
    taken = snapshots(tailrace)
    tailrace.write("at-rows", "0")
    assert "warning" not in tailrace("run", shop.url, *TO, "--until-end").stderr
    assert snapshots(tailrace) > taken > 20


@pytest.mark.slow
def test_snapshot_only_serves_requests_after_its_snapshot(tailrace, shop):
    tailrace.write("held", "")
    tailrace.write("at-rows", "2")
    cluster = tailrace.start(shop.url, *TO, "--snapshot", "only")
    wait_for_the_reader(tailrace, "snapshot")
    (tailrace.folder / "held").unlink()
    cluster.wait_for(lambda: snapshots(tailrace) == 3)
    cluster.stop()
    assert "warning" not in cluster.log and copied(tailrace) == tuple(shop.sql("SELECT * FROM t"))


@pytest.mark.slow
def test_the_audience_of_a_snapshot_must_be_a_list_of_cursors(tailrace, shop):
    cluster = tailrace.start(shop.url, *TO)
    for audience, text in (("x", "list of cursor names"), ([1], "list of cursor names"), (["x"], "no cursor 'x'")):
        with pytest.raises(TailraceError, match=text):
            cluster.ask("snapshot", id="1", patterns="*.t", audience=audience)
    wait_for(lambda: snapshots(tailrace) == 1)
    (file,) = (each["name"] for each in cluster.status()["cursors"] if "out.jsonl" in each["name"])
    control = Control(tailrace.folder / ".tailrace")
    with pytest.raises(TailraceError, match="no cursor 'x'"):
        control.snapshot("t", audience=["x"])
    control.snapshot("t", audience=[file])
    wait_for(lambda: snapshots(tailrace) == 2)
