import json
import os
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest

from tests.demo.leftovers import leftovers
from tests.demo.record import record
from tests.support import servers

DEMO = [sys.executable, "-m", "tailrace", "demo"]
WITHOUT_SYSTEM_SERVERS = """
import sys, tailrace.cli, tailrace.demo.programs
tailrace.demo.programs.SYSTEM_FOLDERS = ()
sys.exit(tailrace.cli.main(["demo"]))
"""
KETTLE = {"sku": "kettle", "price": "24.50", "stock": 10}
TEAPOT = {"sku": "teapot", "price": "18.00", "stock": 4}
ORDER = {"id": 7, "customer": 1, "total": "49.00", "status": "placed"}
STORY = [
    ("insert", "products", None, KETTLE),
    ("insert", "products", None, TEAPOT),
    ("insert", "customers", None, {"id": 1, "name": "Café Ōsaka", "city": "Zürich"}),
    ("insert", "orders", None, ORDER),
    ("update", "products", KETTLE, KETTLE | {"stock": 8}),
    ("update", "orders", ORDER, ORDER | {"status": "shipped"}),
    ("delete", "products", TEAPOT, None),
]


def story(output):
    events = map(json.loads, output.splitlines())
    return [(event["op"], event["table"], event["before"], event["after"]) for event in events if event["op"] != "ddl"]


@pytest.fixture(autouse=True)
def a_server_can_be_had():
    servers.program("mysql84")


@pytest.mark.slow
@pytest.mark.parametrize("first_on_path", ["mysql84", "mariadb"])
def test_the_demo_prints_the_shops_changes_as_json_lines_and_leaves_nothing(first_on_path, scratch, tmp_path):
    program = servers.program(first_on_path)
    path = f"{program.path.parent}:{os.environ['PATH']}"
    done = subprocess.run(DEMO, capture_output=True, text=True, cwd=tmp_path, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stderr
    assert f"throwaway {program}" in done.stderr
    assert story(done.stdout) == STORY
    assert leftovers(scratch) == list(tmp_path.iterdir()) == []


def test_without_a_server_the_demo_says_so_and_reads_its_recording_whatever_the_users_settings(scratch, tmp_path):
    (tmp_path / "micromamba").write_text("#!/bin/sh\necho no network; exit 1\n")
    (tmp_path / "micromamba").chmod(0o755)
    (tmp_path / "tailrace.toml").write_text('tables = "mine.*"\n')
    bare = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "TAILRACE_TO": str(tmp_path / "mine.jsonl")}
    command = [sys.executable, "-c", WITHOUT_SYSTEM_SERVERS]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=os.environ | bare)
    assert done.returncode == 0, done.stderr
    assert "micromamba failed: no network" in done.stderr
    assert story(done.stdout) == STORY
    assert not (tmp_path / "mine.jsonl").exists()
    assert leftovers(scratch) == []


def test_the_recording_can_be_made_again(tmp_path):
    record(tmp_path / "shop.binlog")
    command = [sys.executable, "-m", "tailrace", "run", "shop.binlog"]
    assert story(subprocess.run(command, stdout=PIPE, cwd=tmp_path, check=True).stdout) == STORY


def ctrl_c(demo):
    os.killpg(demo.pid, signal.SIGINT)


def close_pipe(demo):
    demo.stdout.close()


@pytest.mark.slow
@pytest.mark.parametrize("cut_short", [ctrl_c, close_pipe, subprocess.Popen.terminate])
def test_a_demo_that_is_cut_short_cleans_up_and_exits_with_0(cut_short, scratch):
    with subprocess.Popen(DEMO, stdout=PIPE, stderr=PIPE, text=True, process_group=0) as demo:
        assert story(demo.stdout.readline()) == STORY[:1]
        cut_short(demo)
        messages = demo.stderr.read()
    assert demo.returncode == 0, messages
    assert "Traceback" not in messages
    assert leftovers(scratch) == []


def test_a_signal_does_not_cut_the_clean_up_short():
    program = """
import signal
from tailrace.demo import show

def clean_up():
    signal.raise_signal(signal.SIGINT)
    print("clean")

show._start_server, show._show_live = lambda stack: stack.callback(clean_up), lambda server: None
show.show()
"""
    assert subprocess.run([sys.executable, "-Pc", program], capture_output=True, text=True).stdout == "clean\n"
