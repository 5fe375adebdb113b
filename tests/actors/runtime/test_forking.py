"""A forked child is compared with the new interpreter that replaces it."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support import cluster as clusters
from tests.support.cluster import is_alive, wait_for
from tests.support.crashes import children_of

HANDLER = """
import json, os, signal, sys
from pathlib import Path
from tailrace import Handler

def target(descriptor):
    return os.path.realpath(f"/proc/self/fd/{descriptor}")

class Note(Handler):
    def start(self):
        print("printed", flush=True)
        seen = {
            "forked": "tailrace.cli" in sys.modules,
            "title": Path("/proc/self/cmdline").read_text().rstrip("\\0").split("\\0"),
            "name": Path("/proc/self/comm").read_text(),
            "arguments": [sys.argv, sys.orig_argv],
            "path": sys.path,
            "environment": dict(os.environ),
            "folder": os.getcwd(),
            "parent": os.getppid(),
            "streams": [target(0), target(1) == target(2), sys.stdin.read()],
            "files": [each for each in map(target, os.listdir("/proc/self/fd")) if each.startswith(os.getcwd())],
            "pipes": sum("pipe:" in target(each) for each in os.listdir("/proc/self/fd")),
            "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        }
        with open("seen.jsonl", "a") as file:
            print(json.dumps(seen), file=file)
"""


@pytest.fixture
def start(tailrace, shop):
    tailrace.write("note.py", HANDLER)
    arguments = shop.url, "--from", shop.server.position(), "--workers", "1", "--handler", "note:Note"
    return lambda *more, **options: tailrace.start(*arguments, *more, **options)


def seen(tailrace, cluster, count):
    return cluster.wait_for(lambda: len(found := tailrace.events("seen.jsonl")) == count and found)


@pytest.mark.parametrize(
    ("command", "format"),
    [([sys.executable, "-m", "tailrace"], "text"), ([str(Path(sys.executable).with_name("tailrace"))], "json")],
    ids=["module", "script"],
)
def test_a_handler_finds_the_same_process_after_a_fork_as_after_a_restart(
    tailrace, start, monkeypatch, command, format
):
    monkeypatch.setattr(clusters, "COMMAND", command)
    with (tailrace.folder / "inherited").open("w") as file:
        cluster = start("--log-format", format, pass_fds=[file.fileno()])
    seen(tailrace, cluster, 1)
    (worker,) = cluster.pids("handler")
    os.kill(worker, signal.SIGKILL)
    forked, restarted = seen(tailrace, cluster, 2)
    assert (forked.pop("forked"), restarted.pop("forked")) == (True, False)
    assert forked == restarted
    cluster.stop()
    assert "was ended by signal 9" in cluster.log
    assert cluster.log.count("printed") == 2 and not cluster.events()
    if format == "json":
        assert all("message" in json.loads(line) for line in cluster.log.splitlines())


def test_a_run_that_has_a_thread_starts_new_interpreters(tailrace, start):
    thread = "threading.Thread(target=threading.Event().wait, daemon=True).start()"
    tailrace.write("sitecustomize.py", f"import threading\n{thread}")
    cluster = start(env={"PYTHONPATH": str(tailrace.folder)})
    assert not seen(tailrace, cluster, 1)[0]["forked"]


def test_forked_children_that_cannot_run_end_with_a_killed_supervisor(start):
    cluster = start()
    children = children_of(cluster)
    assert sorted(role for _, role in children) == ["reader", "sink", "store", "worker"]
    for pid, _ in children:
        os.kill(pid, signal.SIGSTOP)
    cluster.process.kill()
    wait_for(lambda: not any(is_alive(pid) for pid, _ in children))


def test_a_forked_sink_keeps_the_descriptor_that_its_destination_names(shop, start):
    reading, writing = os.pipe()
    with open(reading) as pipe:
        start("--to", f"file:/dev/fd/{writing}", pass_fds=[writing])
        os.close(writing)
        shop.sql("INSERT INTO t VALUES (1, 'a')")
        assert json.loads(pipe.readline())["after"] == {"id": 1, "v": "a"}
