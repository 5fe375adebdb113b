import subprocess
import sys

import pytest

from tests.demo.leftovers import leftovers, processes_in
from tests.support import servers
from tests.support.errors import raises

OWNER = """
import sys
from tailrace.demo import programs, server
with server.ThrowawayServer(programs.obtain("mariadb", print)):
    print("up", flush=True)
    sys.stdin.read()
"""


def test_a_server_and_its_folder_go_when_its_owner_is_killed(scratch):
    servers.program("mariadb")
    with subprocess.Popen([sys.executable, "-c", OWNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"up\n"
        assert any(b"--datadir" in command for command in processes_in(scratch))
        owner.kill()
        assert leftovers(scratch, timeout=20) == []


@pytest.mark.other_version
def test_each_server_has_its_own_uuid_and_listens_on_loopback_only():
    with servers.own("mysql57") as one, servers.own("mysql57") as two:
        assert one.sql("SELECT @@server_uuid") != two.sql("SELECT @@server_uuid")
        assert one.sql("SELECT @@bind_address") == [("127.0.0.1",)]
    assert not one.folder.exists()


def test_a_killed_server_starts_again_with_its_port_and_its_commits():
    with servers.own("mariadb") as server:
        port = server.port
        server.sql("CREATE DATABASE d", "CREATE TABLE d.t (id INT PRIMARY KEY)", "INSERT INTO d.t VALUES (7)")
        server.kill()
        server.start()
        assert (server.port, server.sql("SELECT id FROM d.t")) == (port, [(7,)])


def test_a_server_that_does_not_start_gives_its_own_reason():
    server = servers.own("mariadb", "--no-such-option")
    with raises("demo.no_server", "no-such-option"), server:
        pass
    assert not server.folder.exists()


@pytest.mark.slow
def test_a_server_starts_without_a_usable_cache(tmp_path, monkeypatch):
    server = servers.own("mariadb")
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with server:
        assert server.sql("SELECT @@log_bin") == [(1,)]
