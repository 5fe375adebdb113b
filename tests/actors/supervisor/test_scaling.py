"""`scale`, `pause` and `resume` on a real cluster."""

import os
import signal

import pytest

from tests.actors.handlers.test_worker import SMALL_STORE, Shop, ids
from tests.support.cluster import is_alive
from tests.support.errors import raises


@pytest.fixture
def shop(db, tailrace):
    return Shop(db, tailrace)


def workers(cluster):
    return cluster.status()["workers"]


def settled(cluster, count):
    return workers(cluster) == {"wanted": count, "running": count, "starting": 0, "draining": 0, "error": None}


def write_until(shop, cluster, condition):
    cluster.wait_for(lambda: shop.insert() and condition())


def finish(shop, cluster):
    cluster.wait_for(lambda: len(shop.tailrace.events()) >= shop.last)
    cluster.stop()
    assert ids(shop.tailrace.events()) == shop.all()


@pytest.mark.parametrize("second", ["B", "Ordered"])
def test_scaling_under_writes_gives_each_batch_to_each_hook_once_and_stops_each_handler(shop, second):
    cluster = shop.start(f"A {second}", "--to", "out.jsonl")
    cluster.ask("scale", workers=3)
    write_until(shop, cluster, lambda: len({call["pid"] for call in shop.calls("A", "before")}) == 3)
    cluster.ask("scale", workers=1)
    write_until(shop, cluster, lambda: settled(cluster, 1))
    assert len(shop.calls("A", "stop")) == 2
    assert not any(is_alive(call["pid"]) for call in shop.calls("A", "stop"))
    assert not [actor for actor in cluster.status()["actors"] if actor["name"].startswith(("worker-2", "worker-3"))]
    finish(shop, cluster)
    for hook in ("before", "after"):
        assert sorted(shop.seen("A", hook)) == shop.all()
        assert (shop.seen(second, hook) if second == "Ordered" else sorted(shop.seen(second, hook))) == shop.all()
    assert "Restarting" not in cluster.log


def hold_batches_in_a_draining_worker(shop):
    cluster = shop.start("A Ordered", *SMALL_STORE, "--workers", "2")
    shop.fill_the_store(cluster)
    write_until(shop, cluster, lambda: len({c["pid"] for c in shop.calls("A", "before") if c["ids"] != [1]}) == 2)
    cluster.wait_for(lambda: cluster.status()["store"]["full"])
    cluster.ask("scale", workers=1)
    return cluster


@pytest.mark.slow
def test_a_worker_drains_once_a_full_store_has_room(shop, tailrace):
    cluster = hold_batches_in_a_draining_worker(shop)
    assert tailrace("scale", "1").returncode == 0
    assert workers(cluster)["draining"] == 1 and not shop.calls("A", "stop")
    assert shop.consume() == shop.all()
    cluster.wait_for(lambda: settled(cluster, 1))
    assert len(shop.calls("A", "stop")) == 1
    finish(shop, cluster)
    assert sorted(shop.seen("A", "after")) == shop.seen("Ordered", "after") == shop.all()


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["chain", "worker-2/A"])
@pytest.mark.waits
def test_a_death_during_a_drain_loses_nothing_and_the_drain_still_ends(shop, victim):
    cluster = hold_batches_in_a_draining_worker(shop)
    os.kill(next(actor["pid"] for actor in cluster.status()["actors"] if actor["name"] == victim), signal.SIGKILL)
    cluster.wait_for(lambda: settled(cluster, 1))
    assert shop.consume() == shop.all()
    finish(shop, cluster)


@pytest.mark.slow
def test_scale_waits_for_its_workers_and_a_refused_one_leaves_the_stream_running(shop, tailrace):
    cluster = shop.start("A", "--to", "out.jsonl")
    tailrace("scale", "2")
    assert settled(cluster, 2)
    for count in ("257", "two"):
        assert tailrace.error("scale", count, status=2).code == "settings.invalid_value"
    for count in (0, 257, "2", 1.5, True, None):
        with raises("control.refused", "256"):
            cluster.ask("scale", workers=count)
    tailrace.write("probes.py", "half an edit")
    error = tailrace.error("scale", "3")
    assert error.code == "control.scale_failed" and "SyntaxError" in error and "import probes" in error
    assert workers(cluster)["wanted"] == 2
    shop.insert()
    finish(shop, cluster)
    assert tailrace.error("scale", "2").code == "cluster.not_running"


@pytest.mark.slow
def test_a_pause_outlasts_the_connection_and_the_reader_and_a_stop_ends_it(shop, tailrace):
    cluster = shop.start("A", "--to", "out.jsonl")

    def is_held():
        """A worker's start takes far longer than a row would."""
        delivered = len(tailrace.events())
        shop.insert()
        cluster.ask("scale", workers=(count := 3 - workers(cluster)["wanted"]))
        cluster.wait_for(lambda: settled(cluster, count))
        status = cluster.status()
        return (status["state"], status["paused"], len(tailrace.events())) == ("RUNNING", True, delivered)

    tailrace("pause")
    assert is_held() and "RUNNING, paused" in tailrace("status").stdout
    assert "tailrace resume" in tailrace.error("snapshot", "t")
    # As the server does when its net_write_timeout has run out.
    dumps = "SELECT MAX(id) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'"
    shop.db.sql(f"KILL {shop.db.sql(dumps)[0][0]}")
    tailrace("resume")
    shop.insert()
    cluster.wait_for(lambda: ids(tailrace.events()) == [1, 2])
    assert not cluster.status()["paused"]

    tailrace("pause")
    (reader,) = cluster.pids("reader")
    os.kill(reader, signal.SIGKILL)
    cluster.wait_for(lambda: any(a["pid"] != reader and a["state"] == "RUNNING" for a in readers(cluster)))
    assert is_held()
    tailrace("stop")
    assert cluster.wait().returncode == 0 and "still busy" not in cluster.log
    shop.run("A", "--to", "out.jsonl")
    assert ids(tailrace.events()) == shop.all()


def readers(cluster):
    return [actor for actor in cluster.status()["actors"] if actor["role"] == "reader"]
