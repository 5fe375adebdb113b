import json
import time
from pathlib import Path

import pytest

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.store.location import locate
from tailrace.actors.supervisor.last_run import last_run, record_end
from tailrace.actors.supervisor.ownership import FolderOwnership
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.messages import Failed
from tests.support.cluster import ReportedError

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
    error = ReportedError(cluster.wait().stderr.rpartition("\nerror: ")[2])
    halt = last()
    assert (halt["reason"], halt["error"], halt["code"]) == ("failed", error.rstrip(), "handler.raised")
    assert "Picky" in error and "ValueError" in error and began < halt["time"] < time.time()
    assert "confidential" in cluster.log and b"confidential" not in stored()

    tailrace.write("unfit", "")
    assert "hunter2" in tailrace("run", *run, check=False).stderr
    assert b"hunter2" not in stored()
    shown = tailrace("status").stdout
    assert time.strftime("halted at %Y-%m-%d %H:%M:%S", time.localtime(halt["time"])) in shown
    assert all(line in shown for line in error.splitlines())
    assert "picky:Picky" in shown and last()["failed_restart"]["code"] == "settings.import_failed"

    (tailrace.folder / "unfit").rename(tailrace.folder / "fixed")
    cluster = tailrace.start(*run)
    assert cluster.status()["last_run"] is None
    cluster.kill()
    assert last()["reason"] == "killed"
    tailrace.start(*run).stop()
    assert (last()["reason"], last()["error"]) == ("stopped", None)
    tailrace("reset")
    assert last() is None


def test_the_message_hint_and_code_are_saved_and_the_traceback_is_not(tmp_path):
    failure = Failed("it failed.", traceback="Secret", code="handler.raised", hint="Fix it.")
    folder = StateFolder(tmp_path)
    record_end(FolderOwnership(locate(tmp_path)), Reason.FAILED, failure, has_started=True)
    assert (last_run(locate(folder.path))["error"], last_run(locate(folder.path))["code"]) == (
        "it failed.\nhint: Fix it.",
        "handler.raised",
    )
    assert "Secret" not in folder.last_run.read_text()


def test_a_record_without_codes_is_read(tmp_path):
    end = {"time": 1.0, "error": "it failed."}
    (folder := StateFolder(tmp_path)).last_run.write_text(
        json.dumps({"reason": "failed", **end, "failed_restart": end})
    )
    assert last_run(locate(folder.path)) == {
        "reason": "failed",
        **end,
        "code": None,
        "failed_restart": end | {"code": None},
    }


@pytest.mark.parametrize("contents", [b"", b'{"reason": "fai', b"\xff", b"[]", b"{}"])
def test_a_damaged_record_counts_as_none(tmp_path, contents):
    (folder := StateFolder(tmp_path)).last_run.write_bytes(contents)
    assert last_run(locate(folder.path)) is None
