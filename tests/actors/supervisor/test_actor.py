import json
import os
import signal
import subprocess
from collections import Counter
from queue import SimpleQueue

import pytest

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.supervisor.actor import Supervisor
from tailrace.actors.supervisor.ownership import ownership_of
from tests.support.cluster import COMMAND, error_of, is_alive, wait_for

NEVER = ("--snapshot", "never")


def test_status_lists_every_actor_with_its_process(tailrace, shop):
    cluster = tailrace.start(shop.url, *NEVER, "--workers", "2")
    cluster.wait_for(lambda: cluster.status()["lag_seconds"] is not None)
    status = json.loads(tailrace("status", "--json").stdout)
    assert status["state"] == "RUNNING"
    assert "{file}:{offset}".format(**status["position"]) == shop.server.position()
    roles = Counter(actor["role"] for actor in status["actors"])
    assert roles == {"supervisor": 1, "reader": 2, "handler": 4, "store": 1, "sink": 1}
    assert {actor["state"] for actor in status["actors"]} == {"RUNNING"}
    assert len(cluster.pids()) == 6 and all(map(is_alive, cluster.pids()))
    assert "worker-2/HeartbeatHandler" in tailrace("status").stdout
    cluster.stop()
    stopped = json.loads(tailrace("status", "--json").stdout)
    assert (stopped["state"], stopped["position"], stopped["actors"]) == ("STOPPED", status["position"], [])


@pytest.mark.slow
def test_watch_shows_each_transition_and_each_completion_once(tailrace, shop):
    cluster = tailrace.start(shop.url, *NEVER)
    with subprocess.Popen([*COMMAND, "watch"], cwd=tailrace.folder, stdout=subprocess.PIPE, text=True) as watch:
        first = watch.stdout.readline()
        tailrace("stop")
        lines = [line.split(None, 3)[2:] for line in (first + watch.stdout.read()).splitlines()]
    assert (watch.returncode, cluster.wait().returncode) == (0, 0)
    assert [what for actor, what in lines if actor == "supervisor"] == [
        "STOPPED -> RUNNING",
        "RUNNING -> STOPPING",
        "STOPPING -> STOPPED",
        "completed: stopped",
    ]
    assert sorted(actor for actor, what in lines if what == "completed: stopped") == ["binlog", "chain", "supervisor"]
    last = {actor: what for actor, what in lines if "->" in what}
    assert len(last) == 7 and all(what.endswith("-> STOPPED") for what in last.values())


@pytest.mark.slow
@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "stop"])
def test_a_stop_drains_exits_with_0_and_leaves_no_process(tailrace, shop, how):
    cluster = tailrace.start(shop.url, *NEVER, "--to", "out.jsonl")
    pids = cluster.pids()
    shop.sql(*(f"INSERT INTO t VALUES ({number}, REPEAT('x', 20000))" for number in range(100)))
    if how == "stop":
        tailrace("stop")
    elif how == "Ctrl-C":
        os.killpg(cluster.process.pid, signal.SIGINT)
    else:
        cluster.process.terminate()
    assert cluster.wait().returncode == 0
    assert "Traceback" not in cluster.log
    assert not any(map(is_alive, pids))
    assert json.loads(tailrace("status", "--json").stdout)["cursors"][0]["batches_behind"] == 0
    tailrace("run", shop.url, *NEVER, "--to", "out.jsonl", "--until-end")
    assert [event["key"]["id"] for event in tailrace.events()] == list(range(100))


def test_no_child_outlives_a_killed_supervisor(tailrace, shop):
    cluster = tailrace.start(shop.url, *NEVER)
    pids = cluster.pids()
    cluster.process.kill()
    assert wait_for(lambda: not any(map(is_alive, pids)))


def test_a_dead_process_of_any_role_is_replaced_with_nothing_lost(tailrace, shop):
    cluster = tailrace.start(shop.url, *NEVER, "--to", "out.jsonl")
    for number, role in enumerate(("reader", "handler", "store", "sink")):
        (pid,) = cluster.pids(role)
        os.kill(pid, signal.SIGKILL)
        shop.sql(f"INSERT INTO t VALUES ({number}, 'a')")
        cluster.wait_for(lambda count=number + 1: len(tailrace.events()) == count)
        assert pid not in cluster.pids(role)
    cluster.stop()
    assert [event["key"]["id"] for event in tailrace.events()] == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "named"), [("os._exit(7)", "status 7"), ("time.sleep(999)", "--handler-timeout")])
@pytest.mark.waits
def test_a_batch_that_ends_each_worker_halts_the_cluster_and_names_its_position(tailrace, shop, fault, named):
    tailrace.write(
        "fatal.py",
        f"import os, time, tailrace\nclass Fatal(tailrace.Handler):\n"
        f"    def before(self, events):\n        return {fault} if events.rows() else events",
    )
    start = shop.server.position()
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    run = ("run", shop.url, "--from", start, "--until-end")
    done = tailrace(*run, "--handler", "fatal:Fatal", "--handler-timeout", "500ms", check=False)
    message = error_of(done)
    assert message.code == "cluster.restart_limit"
    assert named in message and start in message
    assert json.loads(tailrace(*run).stdout)["key"] == {"id": 1}


def test_a_supervisor_that_fails_kills_its_children_and_reports_no_exception_text(tmp_path, monkeypatch):
    children, outcome, sockets = [], SimpleQueue(), SocketFolder.create()

    def broken(supervisor):
        children.extend(process.pid for process in supervisor._processes.by_peer.values())
        raise RuntimeError("a row's value")

    monkeypatch.setattr(Supervisor, "_start_tiers", broken)
    config = PipelineConfig([str(tmp_path / "binlog.000001")], state=str(tmp_path / "state"))
    supervisor = Supervisor.start(config, sockets, ownership_of(config), outcome.put, is_first=True)
    try:
        failure = outcome.get(timeout=30)
        assert failure.code == "internal.bug" and "a row's value" not in failure.text + failure.hint
        assert len(children) == 3 and wait_for(lambda: not any(map(is_alive, children)))
    finally:
        supervisor.stop()
        sockets.remove()
