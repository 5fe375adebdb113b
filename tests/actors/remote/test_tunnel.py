import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from tailrace.actors.remote.keys import KeyFolder, read_worker_key
from tailrace.actors.runtime.process import MAX_RESTARTS
from tests.actors.readers.folding import writing
from tests.actors.remote.namespaces import two_machines
from tests.support.cluster import ReportedError, error_of, wait_for
from tests.support.proxy import Proxy

SIGN = """
import os
from tailrace import Handler

class Sign(Handler):
    def __init__(self, mark="signed"):
        self.mark = mark

    def start(self):
        assert not os.path.exists("unfit")

    def before(self, events):
        for row in events.rows():
            assert row.after["v"] != "poison"
            row.after["v"] += f" {self.mark}"
        return events

class InOrder(Handler):
    ordered = True

    def before(self, events):
        with open("order", "a") as seen:
            seen.writelines(f"{row.after['id']}\\n" for row in events.rows())
        return events
"""
CODE = {"sign.py": SIGN}


def keys(tailrace, *names):
    KeyFolder(str(tailrace.folder / "tailrace-keys")).add(list(names))


def writes(shop):
    return writing(shop, lambda number: f"INSERT INTO t VALUES ({number}, 'v{number}')", pause=0.02)


def remote(cluster):
    """The state of each remote worker, and how often it has come back."""
    return [(each["state"], each["rejoins"]) for each in (cluster.status() or {}).get("remote_workers", ())]


def flows(tailrace, cluster):
    before = len(tailrace.events())
    cluster.wait_for(lambda: len(tailrace.events()) > before + 2)


def assert_exact(tailrace, cluster, shop):
    expected = shop.sql("SELECT id, CONCAT(v, ' signed') FROM t ORDER BY id")
    cluster.wait_for(lambda: len(tailrace.events()) >= len(expected))
    assert [(event["after"]["id"], event["after"]["v"]) for event in tailrace.events()] == expected


@pytest.mark.slow
def test_a_worker_in_another_namespace_joins_is_cut_off_and_returns_and_an_unknown_key_gets_nothing(
    tailrace, shop, worker
):
    tailrace.write("sign.py", SIGN)
    tailrace("keys", "far", "gone")
    allowed = tailrace.folder / "tailrace-keys/allowed"
    allowed.write_text(allowed.read_text().splitlines()[0])
    options = ("--from", shop.server.position(), "--to", "out.jsonl", "--handler", "sign:Sign", "--workers", 0)
    with two_machines() as (near, far):
        address = f"tcp://{near.address}:7400"
        with near.entered():
            source = Proxy(shop.server)
        with source:
            with near.entered():
                cluster = tailrace.start(source.url(shop.name), *options, "--listen", address, wait=False)
            with writes(shop):
                with far.entered():
                    unknown = worker(address, key="tailrace-keys/gone.key", files=CODE)
                assert error_of(unknown.wait()).code == "worker.key_not_allowed"
                cluster.wait_for(lambda: f"A worker at {far.address} is refused: its key" in cluster.log)
                assert (remote(cluster), tailrace.events()) == ([], [])

                with far.entered():
                    joined = worker(address, files=CODE)
                flows(tailrace, cluster)
                assert f"far  {far.address}" in tailrace("status").stdout

                far.plug(connected=False)
                cluster.wait_for(lambda: remote(cluster) == [("lost", 0)])
                wait_for(lambda: "the connection was silent" in joined.log)
                far.plug(connected=True)
                cluster.wait_for(lambda: remote(cluster) == [("working", 1)])
                flows(tailrace, cluster)
            assert_exact(tailrace, cluster, shop)
            tailrace("stop")
            assert (cluster.wait().returncode, joined.wait().returncode) == (0, 0)
    assert "Leaving: the cluster has ended" in joined.log
    assert read_worker_key(str(tailrace.folder / "tailrace-keys/far.key")).secret not in cluster.log + joined.log


@pytest.mark.slow
def test_losses_spend_no_budget_and_a_worker_that_leaves_or_is_revoked_loses_nothing(tailrace, shop, worker, port):
    tailrace.write("sign.py", SIGN)
    keys(tailrace, "far", "other")
    shop.sql("ALTER TABLE t MODIFY v LONGTEXT")
    address = f"tcp://127.0.0.1:{port}"
    options = ("--to", "out.jsonl", "--handler", "sign:Sign", "--handler", "sign:InOrder", "--workers", 0)
    cluster = tailrace.start(shop.url, "--from", shop.server.position(), *options, "--listen", address, wait=False)
    with Proxy(SimpleNamespace(port=port)) as connection:
        cut = worker(f"tcp://127.0.0.1:{connection.port}", files=CODE)
        cluster.wait_for(lambda: remote(cluster) == [("working", 0)])
        # Paused, nothing becomes durable, so nothing would refill a budget.
        cluster.ask("pause")
        for number in range(1, MAX_RESTARTS + 2):
            connection.cut()
            cluster.wait_for(lambda number=number: remote(cluster) == [("working", number)])
        cluster.ask("resume")
        with writes(shop):
            flows(tailrace, cluster)
            (child,) = Path(f"/proc/{cut.process.pid}/task/{cut.process.pid}/children").read_text().split()
            os.kill(int(child), signal.SIGKILL)
            cluster.wait_for(lambda: remote(cluster) == [("working", MAX_RESTARTS + 2)])
            flows(tailrace, cluster)

            other = worker(address, key="tailrace-keys/other.key", files=CODE)
            cluster.wait_for(lambda: remote(cluster)[1:] == [("working", 0)])
            flows(tailrace, cluster)
            losses = cluster.log.count("Continuing without")
            cut.process.terminate()
            assert cut.wait().returncode == 0
            assert "it was drained" in cut.log
            flows(tailrace, cluster)
            assert cluster.log.count("Continuing without") == losses
    shop.sql("INSERT INTO t VALUES (10000, REPEAT('wide', 500000))")
    assert_exact(tailrace, cluster, shop)
    seen = [int(line) for line in (tailrace.folder / "order").read_text().split()]
    assert list(dict.fromkeys(seen)) == [row[0] for row in shop.sql("SELECT id FROM t ORDER BY id")]

    (tailrace.folder / "tailrace-keys/allowed").write_text("")
    assert error_of(other.wait()).code == "worker.key_revoked"
    tailrace("scale", 1)
    shop.sql("INSERT INTO t VALUES (10001, 'with a local worker')")
    assert_exact(tailrace, cluster, shop)
    tailrace("scale", 0)
    shop.sql("INSERT INTO t VALUES (10002, 'with no worker')")
    cluster.stop()
    assert "still busy" not in cluster.log


def test_bad_workers_are_refused_on_both_sides_and_a_good_one_works_until_the_end(tailrace, shop, worker, port):
    shop.sql("INSERT INTO t VALUES (1, 'one'), (2, 'two')")
    tailrace.write("sign.py", SIGN)
    tailrace.write("tailrace.toml", settings := 'handler = [{use = "sign:Sign", mark = "signed"}]')
    keys(tailrace, "far")
    address = f"tcp://127.0.0.1:{port}"
    options = ("--to", "out.jsonl", "--workers", 0, "--listen", address, "--until-end")
    cluster = tailrace.start(shop.url, *options, wait=False)
    for code, named, files in (
        ("worker.code_differs", "'sign' differs", {"sign.py": SIGN.replace("+=", "=")}),
        ("worker.code_differs", "'sign' is not", {}),
        ("worker.handlers_differ", "'mark'", CODE | {"tailrace.toml": settings.replace("ed", "")}),
        ("handler.raised", "start()", CODE | {"unfit": ""}),
    ):
        done = worker(address, files=files).wait()
        error = ReportedError(done.stderr.rpartition("error: ")[2])
        assert (done.returncode, error.code) == (1, code) and named in error and error.hint
        cluster.wait_for(lambda named=named, hint=error.hint: named in cluster.log and hint in cluster.log)
    assert tailrace.events() == []
    fit = worker(address, files=CODE | {"tailrace.toml": settings})
    assert (cluster.wait().returncode, fit.wait().returncode) == (0, 0)
    assert_exact(tailrace, cluster, shop)

    shop.sql("INSERT INTO t VALUES (3, 'poison')")
    failing = worker(address, files=CODE)
    done = tailrace("run", shop.url, *options, check=False)
    assert (done.returncode, failing.wait().returncode) == (1, 1)
    error = ReportedError(done.stderr.rpartition("error: ")[2])
    assert error.code == "handler.raised" and "remote-1" in error and "before()" in error
