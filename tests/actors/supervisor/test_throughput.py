"""`status` and `top` answer, and name the bottleneck, when the cluster is at its worst."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import termios

import pytest
from rich.console import Console

from tailrace import connect
from tailrace.cli.dashboard import render_dashboard
from tests.support.cluster import COMMAND, wait_for

HANDLERS = """
import os, time
from tailrace import Handler

class Slow(Handler):
    def before(self, events):
        while os.path.exists("hang") and events.summary.rows:
            time.sleep(0.02)
        until = time.monotonic() + 0.3
        while os.path.exists("burn") and time.monotonic() < until:
            pass
        return events
"""


def fill(shop, first, doublings):
    shop.sql(f"INSERT INTO t VALUES ({first}, REPEAT('x', 1000))")
    shop.sql(*(f"INSERT INTO t SELECT id + {1 << n}, v FROM t WHERE id >= {first}" for n in range(doublings)))


def wait_for_status(cluster, tailrace, condition):
    """Return the output of `status --json`, once it meets the condition."""

    def printed():
        return (
            condition(cluster.status())
            and condition(found := json.loads(tailrace("status", "--json").stdout))
            and found
        )

    return cluster.wait_for(printed)


def slowest(status):
    return status["bottleneck"] and (status["bottleneck"]["stage"], status["bottleneck"]["name"])


def actor(status, name):
    return next(each for each in status["actors"] if each["name"] == name)


def assert_fits(status):
    """With far more of everything than a screen holds, each part is still there."""
    handlers = [actor(status, "worker-1/HeartbeatHandler") | {"name": f"worker-{n}/Mask{n % 9}"} for n in range(99)]
    copy = {"table": "表" * 64, "rows": 10**9, "estimate": 10**10, "rate": 10**6, "seconds_left": 9000}
    crowded = status | {
        "actors": [*status["actors"], *handlers],
        "cursors": status["cursors"] * 20,
        "snapshot": {"tables": [copy] * 4, "waiting": 300},
    }
    for width, height in ((80, 24), (200, 50)):
        console = Console(width=width, color_system=None)
        with console.capture() as drawn:
            console.print(render_dashboard(crowded, [0.0, None, 8.0] * 100, width, height))
        assert len(drawn.get().splitlines()) == height
        for part in ("▁ █", "MEMORY", "BEHIND", "1,000,000,000 of ~10,000,000,000", "2.5 h", "more"):
            assert part in drawn.get()


@pytest.mark.slow
def test_status_answers_under_full_load_and_with_a_handler_hung(shop, tailrace):
    tailrace.write("slow.py", HANDLERS)
    tailrace.write("burn", "")
    cluster = tailrace.start(shop.url, "--snapshot", "never", "--handler", "slow:Slow", "--to", "out.jsonl")
    fill(shop, 1, 14)
    name = "worker-1/Slow"
    status = wait_for_status(
        cluster, tailrace, lambda s: slowest(s) == ("workers", name) and actor(s, name)["rows_per_second"]
    )
    slow = actor(status, name)
    assert slow["seconds_per_batch"] > 0.2 > actor(status, "worker-1/HeartbeatHandler")["seconds_per_batch"]
    assert (slow["restarts"], slow["memory_bytes"] > 5 << 20) == (0, True)

    tailrace.write("hang", "")
    (tailrace.folder / "burn").unlink()
    shop.sql("INSERT INTO t VALUES (0, '')")
    status = wait_for_status(
        cluster, tailrace, lambda s: (actor(s, name)["hook_seconds"] or 0) > 1 and not actor(s, name)["rows_per_second"]
    )
    assert slowest(status) == ("workers", name)
    assert f"bottleneck  {name} is busy 100% of the time" in tailrace("status").stdout

    (tailrace.folder / "hang").unlink()
    ((rows,),) = shop.sql("SELECT COUNT(*) FROM t")
    cluster.wait_for(lambda: cluster.status()["totals"]["store"][""]["rows"] == rows)
    cluster.wait_for(lambda: cluster.status()["bottleneck"] is None)


@pytest.mark.slow
def test_status_and_top_answer_with_the_store_full(shop, tailrace):
    to = ("--to", "[red]\x1b[2J.jsonl", "--consumer", "absent")
    cluster = tailrace.start(shop.url, "--snapshot", "never", "--store-size", "1MB", *to)
    fill(shop, 1, 11)

    def behind(status):
        return next(each["rows_behind"] for each in status["cursors"] if each["name"] == "absent")

    def is_settled(status):
        return status["store"]["full"] and behind(status) == len(tailrace.events(to[1])) > 0

    assert slowest(wait_for_status(cluster, tailrace, is_settled)) == ("sink", "absent")

    assert_fits(cluster.status())
    piped = tailrace("top", env={"COLUMNS": "200"}).stdout
    assert "absent is not being read, and the store is full" in piped
    assert "[red]\\u001b[2J.jsonl" in piped
    assert "\x1b" not in piped
    assert tailrace("top", env={"PYTHONIOENCODING": "ascii"}).stdout.isascii()

    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    before, seen = termios.tcgetattr(theirs), bytearray()

    def shows(text, times=1):
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65536))
        return seen.count(text) >= times

    options = {"stdin": theirs, "stdout": theirs, "cwd": tailrace.folder, "env": tailrace.env | {"TERM": "xterm"}}
    top = subprocess.Popen([*COMMAND, "top"], **options)
    try:
        wait_for(lambda: shows(b"CURSOR", 2), "a second frame")
        os.write(ours, b"q")
        wait_for(lambda: shows(b"\x1b[?1049l"), "the screen to be put back")
        assert (top.wait(60), termios.tcgetattr(theirs)) == (0, before)
    finally:
        top.kill()
        os.close(ours)
        os.close(theirs)

    stored = cluster.status()["totals"]["store"][""]["rows"]
    os.kill(cluster.pids("store")[0], signal.SIGKILL)
    cluster.wait_for(lambda: behind(cluster.status()) is None)
    assert cluster.status()["totals"]["store"][""]["rows"] >= stored

    with connect(tailrace.folder / ".tailrace", name="absent") as consumer:
        rows = 0
        for batch in consumer:
            batch.ack()
            if (rows := rows + len(list(batch.rows()))) == 2048:
                break
    cluster.wait_for(lambda: not (status := cluster.status())["store"]["full"] and behind(status) == 0)
    cluster.stop()
    assert tailrace.error("top").code == "cluster.not_running"


def test_a_destination_that_is_down_is_the_bottleneck_while_nothing_waits_for_it(shop, tailrace, port):
    name = f"redis://127.0.0.1:{port}/0"
    cluster = tailrace.start(shop.url, "--snapshot", "never", "--to", "out.jsonl", "--to", name)
    status = wait_for_status(cluster, tailrace, lambda status: slowest(status) == ("sink", name))
    assert [cursor["batches_behind"] for cursor in status["cursors"]] == [0, 0]
    assert f"bottleneck  {name} is unavailable" in tailrace("top", "--once").stdout
