import json
import time
from pathlib import Path

import pytest

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.supervisor.last_run import last_run, record_end
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.messages import Failed

PICKY = """
import os
from tailrace import Handler

if os.path.exists("unfit"):
    raise RuntimeError("no login with\\nhunter" + "2")

class Picky(Handler):
    def before(self, events):
        for row in events.rows():
            if not os.path.exists("fixed"):
                raise ValueError(row.after["v"])
        return events
"""


@pytest.mark.slow
def test_status_tells_how_the_last_run_ended_until_the_next_has_started(tailrace, shop):
    def last():
        return json.loads(tailrace("status", "--json").stdout)["last_run"]

    def stored():
        return b"".join(path.read_bytes() for path in filter(Path.is_file, (tailrace.folder / ".tailrace").rglob("*")))

    tailrace.write("picky.py", PICKY)
    run = (shop.url, "--snapshot", "never", "--handler", "picky:Picky", "--to", "out.jsonl")
    cluster, began = tailrace.start(*run), time.time()
    shop.sql("INSERT INTO t VALUES (1, 'confidential')")
    error = cluster.wait().stderr.rpartition("\nerror: ")[2]
    halt = last()
    assert (halt["reason"], halt["error"]) == ("failed", error.rstrip())
    assert "Picky raised ValueError" in error and began < halt["time"] < time.time()
    assert "confidential" in cluster.log and b"confidential" not in stored()

    tailrace.write("unfit", "")
    assert "hunter2" in tailrace.error("run", *run)
    assert b"hunter2" not in stored()
    shown = tailrace("status").stdout
    assert time.strftime("halted at %Y-%m-%d %H:%M:%S", time.localtime(halt["time"])) in shown
    assert all(line in shown for line in error.splitlines())
    assert "picky:Picky cannot be imported" in shown.partition("last start")[2]

    (tailrace.folder / "unfit").rename(tailrace.folder / "fixed")
    cluster = tailrace.start(*run)
    assert cluster.status()["last_run"] is None
    cluster.kill()
    assert last()["reason"] == "killed"
    tailrace.start(*run).stop()
    assert (last()["reason"], last()["error"]) == ("stopped", None)
    tailrace("reset")
    assert last() is None


@pytest.mark.parametrize("key", ['{"name":"O\'Secret"}', "it's Secret", "Secret' (change 1) \\"])
def test_the_key_of_a_message_that_is_too_large_for_kafka_is_not_stored(tmp_path, key):
    text = f"a message of 'shop.t' with the key {key!r} (change 7) needs 2000 bytes"
    record_end(folder := StateFolder(tmp_path), Reason.FAILED, Failed(text), has_started=True)
    assert last_run(folder)["error"] == text.replace(repr(key), "(see the run's log)")


@pytest.mark.parametrize("contents", [b"", b'{"reason": "fai', b"\xff", b"[]", b"{}"])
def test_a_damaged_record_counts_as_none(tmp_path, contents):
    (folder := StateFolder(tmp_path)).last_run.write_bytes(contents)
    assert last_run(folder) is None
