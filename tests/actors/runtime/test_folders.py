"""Finding a running cluster from its state folder, whatever happens to the temporary folder."""

import json
import os
import shutil
import socket
import stat
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tailrace import Control, connect
from tailrace.actors.runtime import discovery
from tailrace.actors.runtime.discovery import find_cluster
from tailrace.actors.runtime.folders import SocketFolder, StateFolder
from tailrace.actors.runtime.state_lock import StateLock
from tests.support import cluster as support
from tests.support import servers
from tests.support.cluster import error_of
from tests.support.errors import raises

NEVER = ("--snapshot", "never")
ORDERED = "from tailrace import Handler\nclass InOrder(Handler):\n    ordered = True\n"


@pytest.fixture
def temporary():
    """A temporary folder for the cluster alone; short, since sockets lie in it."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as parent:
        (path := Path(parent) / "tmp").mkdir()
        yield path


def clean(temporary):
    """In one step, since the cluster puts its sockets back while they are being deleted."""
    shutil.rmtree(temporary.rename(temporary.with_name("deleted")))


@pytest.mark.slow
def test_a_cluster_outlives_the_cleaning_of_the_temporary_folder(tailrace, shop, temporary):
    tailrace.write("order.py", ORDERED)
    state = "état " + "x" * 150
    run = (shop.url, *NEVER, "--to", "out.jsonl", "--consumer", "search", "--handler", "order:InOrder")
    cluster = tailrace.start(*run, state=state, env={"TMPDIR": str(temporary)})

    def deliver(number, consumer):
        shop.sql(f"INSERT INTO t VALUES ({number}, 'a')")
        batch = consumer.get(60)
        assert [row.key for row in batch.rows()] == [{"id": number}]
        assert batch.ack()
        cluster.wait_for(lambda: len(tailrace.events()) == number)

    with connect(tailrace.folder / state, name="search") as consumer:
        clean(temporary)
        assert Control(tailrace.folder / state).status()["state"] == "RUNNING"
        assert consumer.get(1.5) is None
        deliver(1, consumer)
        (sockets,) = temporary.iterdir()
        assert stat.S_IMODE(sockets.stat().st_mode) == 0o700

        tailrace("scale", 2, "--state", state)
        clean(temporary)
        for pid in cluster.pids("store") + cluster.pids("sink"):
            os.kill(pid, 9)
        deliver(2, consumer)
    clean(temporary)
    with connect(tailrace.folder / state, name="search") as consumer:
        deliver(3, consumer)
    tailrace("stop", "--state", state)
    assert cluster.wait().returncode == 0
    assert "has gone" not in cluster.log
    assert list(temporary.iterdir()) == []


@pytest.mark.slow
def test_a_cluster_with_a_private_temporary_folder_is_reached_from_outside(tailrace, shop, temporary, monkeypatch):
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$TMPDIR" && exec "$@"', "sh"]
    env = {"TMPDIR": str(temporary)}
    if not shutil.which("unshare") or subprocess.run([*hide, "true"], env=os.environ | env).returncode:
        servers.unavailable("no mount namespaces")
    with monkeypatch.context() as patch:
        patch.setattr(support, "COMMAND", [*hide, *support.COMMAND])
        cluster = tailrace.start(shop.url, *NEVER, "--consumer", "search", env=env)
    assert list(temporary.iterdir()) == []
    assert json.loads(tailrace("status", "--json").stdout)["state"] == "RUNNING"
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    with connect(tailrace.folder / ".tailrace", name="search") as consumer:
        assert [row.key for row in consumer.get(60).rows()] == [{"id": 1}]
    tailrace("stop")
    assert cluster.wait().returncode == 0


@pytest.fixture
def held(tmp_path, monkeypatch):
    """A state folder as a running cluster holds it, and its sockets, where nothing listens yet."""
    monkeypatch.setattr(discovery, "_CONNECT_TIMEOUT", 0)
    folder, sockets = StateFolder(tmp_path / "state"), SocketFolder.create()
    with StateLock(folder) as lock:
        lock.announce(sockets)
        yield folder, sockets, lock
    sockets.remove()


def test_a_cluster_that_cannot_be_reached_is_not_taken_for_stopped(held, tailrace):
    control = Control(held[0].path)
    for call in (control.status, control.stop, control.pause, lambda: connect(held[0].path, name="search")):
        with raises("cluster.unreachable"):
            call()
    assert tailrace.error("reset", "--state", "state").code == "state.locked"


@pytest.mark.parametrize("copy", [shutil.copy, os.link])
def test_a_copy_of_the_state_folder_does_not_lead_to_the_cluster(held, tmp_path, copy):
    folder, sockets, _ = held
    with closing(socket.socket(socket.AF_UNIX)) as control:
        control.bind(f"{sockets.path}/control")
        control.listen()
        shutil.copytree(folder.path, tmp_path / "copy", copy_function=copy)
        assert find_cluster(folder).path == sockets.path
        assert find_cluster(StateFolder(tmp_path / "copy")) is None


def test_a_command_that_holds_the_lock_is_not_taken_for_the_killed_cluster(held):
    folder, sockets, lock = held
    left = (folder.path / "cluster").read_bytes()
    lock.release()
    (folder.path / "cluster").write_bytes(left)
    assert find_cluster(folder) is None
    lock.acquire()
    assert find_cluster(folder) is None
    assert not os.path.exists(sockets.path)


def test_a_cluster_halts_if_its_folder_of_sockets_comes_to_belong_to_another_user(tailrace, shop, temporary):
    if os.geteuid():
        servers.unavailable("giving a folder to another user needs root")
    cluster = tailrace.start(shop.url, *NEVER, env={"TMPDIR": str(temporary)})
    os.chown(next(temporary.iterdir()), 65534, -1)
    assert error_of(cluster.wait()).code == "cluster.sockets_unsafe"
