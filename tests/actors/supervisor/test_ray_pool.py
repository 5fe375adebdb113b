"""`--ray` on a real Ray cluster of two nodes, in a network namespace that has only loopback."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import servers
from tests.support.cluster import error_of

HEAD = "127.0.0.1:6390"
INSIDE = "INSIDE_RAY_NAMESPACE"
UNSHARE = ("unshare", "-rn", "--pid", "--fork", "--kill-child", "--mount-proc")
"""A killed node's agents would linger, but for a namespace of processes that ends with the test."""
MARK = """import os, tailrace, words
class Mark(tailrace.Handler):
    def before(self, events):
        for row in events.rows():
            row.after["trail"] = f"{words.WORD} {os.environ['NODE']} {os.path.exists('private.txt')}"
        return events
    def stop(self):
        with open(os.environ["STOPS"], "a") as stops:
            print(os.environ["NODE"], file=stops)
"""


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--ray", "auto"), "HOST:PORT"),
        (("--ray", "head.invalid:6379"), "--listen"),
        (("--ray", HEAD, "--listen", "tcp://*:7400"), "--listen"),
    ],
)
def test_addresses_that_workers_could_not_use_are_refused(tailrace, flags, named):
    error = tailrace.error("run", "mysql://u@127.0.0.1:1/shop", *flags, status=2)
    assert error.code.startswith("settings.") and named in error


@pytest.mark.peer
def test_ray_places_ships_scales_and_replaces_the_workers_of_a_killed_node(request):
    if os.environ.get(INSIDE):
        assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
        with ExitStack() as stack:
            run_on_ray(stack, request.getfixturevalue("db"), request.getfixturevalue("tailrace"))
        return
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        servers.unavailable("no network namespace can be made")
    inner = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", request.node.nodeid]
    command = [*UNSHARE, "sh", "-c", 'ip link set lo up && "$@"; exit', "sh", *inner]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {INSIDE: "1"}
    done = subprocess.run(command, cwd=request.config.rootpath, env=env, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def run_on_ray(stack, db, tailrace):
    home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True)))
    # Without this file the head asks the clouds' metadata services where it runs, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\nprovider: {type: local}\n")
    quiet = {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its own address by the route to a public one
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "500",
        "RAY_gcs_rpc_server_reconnect_timeout_s": "3",
        "STOPS": str(home / "stops"),
    }
    # This process is the test's alone, and Ray reads its variables when it is imported.
    os.environ.update(quiet)
    from ray.cluster_utils import Cluster

    ray = Cluster()
    stack.callback(ray.shutdown)

    def start_node(name, **options):
        os.environ["NODE"] = name
        return ray.add_node(node_ip_address="127.0.0.1", num_cpus=1, include_dashboard=False, **options)

    head = start_node("head", gcs_server_port=6390)
    second = start_node("second")
    tailrace.write("mark.py", MARK)
    tailrace.write("words.py", "WORD = 'shipped'")
    tailrace.write("private.txt", "stays here")
    db.sql("CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, trail TEXT)")
    flags = ("--snapshot", "never", "--ray", HEAD, "--handler", "mark:Mark", "--to", "out.jsonl")
    cluster = tailrace.start(db.url, *flags, env=quiet)

    def write_until(condition):
        def step():
            db.sql("INSERT INTO t (trail) VALUES ('')")
            return condition()

        cluster.wait_for(step)

    def nodes(since=0):
        return {event["after"]["trail"].split()[1] for event in tailrace.events()[since:]}

    tailrace("scale", "2")
    write_until(lambda: nodes() == {"head", "second"})
    ray.remove_node(second, allow_graceful=False)
    write_until(lambda: cluster.status()["workers"]["running"] == 1)
    start_node("third")
    write_until(lambda: "third" in nodes())
    cluster.ask("scale", workers=1)
    write_until(lambda: not cluster.status()["workers"]["draining"])
    assert len((home / "stops").read_text().split()) == 1
    keys = [key for (key,) in db.sql("SELECT id FROM t ORDER BY id")]
    cluster.wait_for(lambda: len(tailrace.events()) >= len(keys))
    cluster.stop()
    assert [event["key"]["id"] for event in tailrace.events()] == keys
    trails = {event["after"]["trail"] for event in tailrace.events()}
    assert trails == {f"shipped {node} False" for node in ("head", "second", "third")}
    assert sorted((home / "stops").read_text().split()) == ["head", "third"]

    tailrace.write("words.py", "raise LookupError")
    failed = tailrace("run", db.url, *flags, env=quiet, check=False)
    assert failed.returncode == 1 and "LookupError" in failed.stderr
    assert "\nhint: " in failed.stderr and "\ncode: settings.import_failed" in failed.stderr

    tailrace.write("words.py", "WORD = 'shipped'")
    cluster = tailrace.start(db.url, *flags, env=quiet)
    cluster.wait_for(lambda: cluster.status()["workers"]["running"])
    head.kill_all_processes(check_alive=False, allow_graceful=False)
    assert error_of(cluster.wait(seconds=30)).code == "worker.ray_unavailable"
