"""Hung processes, full disks and damaged files, with a real cluster."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.cluster import COMMAND, error_of, is_alive

NEVER = ("--snapshot", "never")
TO_FILE = (*NEVER, "--to", "out.jsonl")
MB = 1 << 20


def insert(db, ids, size=10):
    db.sql("INSERT INTO t VALUES " + ",".join(f"({number}, REPEAT('x', {size}))" for number in ids))


def assert_resumes_exactly(tailrace, db):
    tailrace("run", db.url, *TO_FILE, "--until-end")
    held = db.sql("SELECT id, v FROM t ORDER BY id")
    assert held
    assert [(event["after"]["id"], event["after"]["v"]) for event in tailrace.events()] == held
    assert (tailrace.folder / "out.jsonl").read_bytes().endswith(b"\n")


@pytest.mark.slow
@pytest.mark.waits
def test_a_hung_process_of_any_role_is_replaced_with_nothing_lost(tailrace, shop):
    """A cluster for each role, so that they share the wait."""
    clusters = {
        role: tailrace.start(shop.url, *NEVER, "--to", f"{role}.jsonl", state=role)
        for role in ("reader", "handler", "store", "sink")
    }
    insert(shop, [1])
    hung = {}
    for role, cluster in clusters.items():
        cluster.wait_for(lambda role=role: tailrace.events(f"{role}.jsonl"))
        (hung[role],) = cluster.pids(role)
        os.kill(hung[role], signal.SIGSTOP)
    insert(shop, [2, 3])
    for role, cluster in clusters.items():
        cluster.wait_for(lambda role=role: len(tailrace.events(f"{role}.jsonl")) >= 3)
        cluster.stop()
        assert f"({hung[role]}) hung" in cluster.log
        assert cluster.log.count("Restarting it") == 1
        assert not is_alive(hung[role])
        assert [event["key"]["id"] for event in tailrace.events(f"{role}.jsonl")] == [1, 2, 3]


def test_a_last_line_that_a_kill_tore_is_completed(tailrace, shop):
    """The limit stops the write inside a line, and the kill comes before the sink can report it."""
    cluster = tailrace.start(shop.url, *TO_FILE)
    out = tailrace.folder / "out.jsonl"
    resource.prlimit(*cluster.pids("sink"), resource.RLIMIT_FSIZE, (25_000, 25_000))
    os.kill(cluster.process.pid, signal.SIGSTOP)
    insert(shop, range(5), 10_000)
    cluster.wait_for(lambda: out.stat().st_size == 25_000)
    cluster.kill()
    assert (len(tailrace.events()), out.read_bytes()[-1:]) == (2, b"x")
    assert_resumes_exactly(tailrace, shop)


# What fills up: the role that writes it, its folder, and the error's code.
DISKS = {
    "store": ("store", ".tailrace", "state.write_failed"),
    "spill": ("reader", ".tailrace/spill", "state.spill_failed"),
    "file": ("sink", "disk", "file.write_failed"),
}


def fill(db, what):
    """Six megabytes, in transactions that spill only where that is wanted."""
    insert(db, range(10))
    step = 150 if what == "spill" else 50
    for first in range(10, 160, step):
        insert(db, range(first, first + step), 40_000)


@pytest.mark.slow
@pytest.mark.parametrize("what", DISKS)
def test_a_write_that_fails_halts_a_running_cluster_cleanly_and_the_same_command_resumes(tailrace, shop, what):
    role, _, code = DISKS[what]
    cluster = tailrace.start(shop.url, *TO_FILE)
    pids = cluster.pids()
    resource.prlimit(*cluster.pids(role), resource.RLIMIT_FSIZE, (3 * MB, 3 * MB))
    fill(shop, what)
    assert error_of(cluster.wait()).code == code
    assert not any(map(is_alive, pids))
    assert_resumes_exactly(tailrace, shop)


_ON_A_SMALL_DISK = """
folder=$1; shift
cp -a "$folder" saved && mount -t tmpfs -o size=2m tmpfs "$folder" && cp -a saved/. "$folder" || exit 99
"$@"; status=$?
rm -r saved && cp -a "$folder" saved && exit $status
"""


@pytest.mark.slow
@pytest.mark.parametrize("what", DISKS)
def test_a_full_disk_halts_cleanly_and_the_same_command_resumes_on_a_larger_one(tailrace, shop, what):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "tmpfs", tailrace.folder], capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs, even in a namespace of its own")
    _, name, code = DISKS[what]
    folder = tailrace.folder / name
    (tailrace.folder / "disk").mkdir()
    (tailrace.folder / "out.jsonl").symlink_to("disk/out.jsonl")
    tailrace("run", shop.url, *TO_FILE, "--until-end")
    folder.mkdir(exist_ok=True)
    fill(shop, what)
    command = [*private, "sh", "-c", _ON_A_SMALL_DISK, "sh", name, *COMMAND, "run", shop.url, *TO_FILE, "--until-end"]
    for _ in range(2):  # The second run starts on a disk that is already full.
        done = subprocess.run(command, cwd=tailrace.folder, env=tailrace.env, capture_output=True, text=True)
        message = error_of(done)
        assert message.code == code and ("disk is full" in message or "No space left" in message)
        shutil.rmtree(folder)
        (tailrace.folder / "saved").rename(folder)
    assert_resumes_exactly(tailrace, shop)


def _flip_a_value(store):
    store.write_bytes(store.read_bytes().replace(b"x" * 500, b"x" * 499 + b"y"))


def _drop_the_tables(store):
    with closing(sqlite3.connect(store)) as sql:
        sql.executescript("DROP TABLE ledger; DROP TABLE notes; DROP TABLE batches")


DAMAGE = {
    "deleted": lambda store: store.unlink(),
    "emptied": lambda store: store.write_bytes(b""),
    "halved": lambda store: os.truncate(store, store.stat().st_size // 2),
    "without tables": _drop_the_tables,
    "a flipped value": _flip_a_value,
}


@pytest.mark.slow
@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_store_is_named_and_never_served_until_the_stream_is_reset(tailrace, shop, how):
    """The store has a batch that the file has not had: with no destination, it keeps all for the first to come."""
    keeping = ("run", shop.url, *NEVER, "--to", "none", "--consumer", "late")
    cluster = tailrace.start(*keeping[1:])
    insert(shop, [1], 500)
    cluster.wait_for(lambda: cluster.status()["cursors"][0]["batches_behind"])
    cluster.stop()
    DAMAGE[how](tailrace.folder / ".tailrace/store.db")
    for _ in range(2):
        message = tailrace.error("run", shop.url, *TO_FILE, "--until-end")
        assert message.code == "state.damaged" and "tailrace reset" in message
        assert not tailrace.events()
    if how != "a flipped value":
        assert tailrace.error("status").code == "state.damaged"
    tailrace("reset")
    tailrace("run", shop.url, *TO_FILE, "--until-end")


@pytest.mark.slow
def test_a_lost_store_is_named_rather_than_the_file_that_it_filled(tailrace, shop):
    tailrace("run", shop.url, *TO_FILE, "--until-end")
    insert(shop, [1])
    assert_resumes_exactly(tailrace, shop)
    (tailrace.folder / ".tailrace/store.db").unlink()
    error = tailrace.error("run", shop.url, *TO_FILE, "--until-end")
    assert error.code == "state.damaged" and "store.db" in error
    assert not (tailrace.folder / ".tailrace/store.db").exists()


@pytest.mark.slow
def test_a_store_whose_journal_was_lost_in_a_kill_is_not_taken_for_a_new_stream(tailrace, shop):
    tailrace.start(shop.url, *NEVER).kill()
    (tailrace.folder / ".tailrace/store.db-wal").unlink()
    assert tailrace.error("run", shop.url, *NEVER, "--until-end").code == "state.damaged"
