import sys

import pytest

from tailrace import TailraceError
from tests.actors.sinks.batches import sink_at

SINKS = """
import tailrace

class Flaky(tailrace.Sink):
    def __init__(self, out_path, url=""):
        self.path, self.url = out_path, url
        self.failures = [tailrace.UnavailableError("the index is read-only"), ConnectionError("s3cret")]

    def open(self):
        self.kept = b""

    def write(self, events):
        self.kept += self.lines(row for row in events.rows() if row.after["id"] != 2)

    def flush(self):
        if self.kept and self.failures:
            raise self.failures.pop()
        with open(self.path + self.url.rpartition("/")[2], "ab") as file:
            file.write(self.kept)
        self.kept = b""

class Fragile(tailrace.Sink):
    def write(self, events):
        with open("folder/ids", "a") as file:
            print(*(row.after["id"] for row in events.rows()), file=file)

class Idle(tailrace.Sink):
    pass

class Async(tailrace.Sink):
    async def write(self, events):
        pass
"""


def test_a_class_and_an_entry_point_get_their_options_and_what_they_did_not_flush_comes_again(tailrace, shop, run):
    tailrace.write("own.py", SINKS)
    (package := tailrace.folder / "site" / "own-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: own\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[tailrace.sinks]\nflaky = own:Flaky\n")
    shop.sql("INSERT INTO t (id) VALUES (1), (2), (3)")
    destinations = ("own:Flaky?out-path=a", "flaky://me:s3cret@somewhere/c?out-path=b", "out.jsonl")
    log = tailrace(*run, *(f"--to={each}" for each in destinations), env={"PYTHONPATH": str(package.parent)}).stderr
    assert tailrace.events("a") == tailrace.events("bc") == tailrace.events()[::2] != []
    assert "own:Flaky is unavailable: the index is read-only" in log
    assert "s3cret" not in log


@pytest.mark.slow
def test_a_sink_that_raises_halts_with_its_own_traceback_and_loses_nothing(tailrace, shop, run):
    tailrace.write("own.py", SINKS)
    shop.sql("INSERT INTO t (id) VALUES (1)")
    done = tailrace(*run, "--to", "own:Fragile", check=False)
    assert done.returncode == 1
    assert "error: the sink own:Fragile raised FileNotFoundError in write()" in done.stderr
    assert [line for line in done.stderr.splitlines() if "File " in line and "own.py" not in line] == []
    (tailrace.folder / "folder").mkdir()
    tailrace(*run, "--to", "own:Fragile")
    assert (tailrace.folder / "folder/ids").read_text().split() == ["1"]


@pytest.mark.parametrize(
    ("destination", "said"),
    [
        ("own_sinks:Idle", "has no write"),
        ("own_sinks:Async", "is async"),
        ("own_sinks:Flaky", "missing a required argument: 'out_path'"),
        ("own_sinks:Fragile?colour=red", "unexpected keyword argument 'colour'"),
        ("own_sinks:Missing", "its sinks: Flaky, Fragile"),
        ("own_sinks.py:Flaky", "is not MODULE:CLASS"),
    ],
)
def test_a_sink_that_could_not_work_is_refused_at_the_start(tmp_path, monkeypatch, destination, said):
    (tmp_path / "own_sinks.py").write_text(SINKS)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with pytest.raises(TailraceError, match=said):
        sink_at(destination, tmp_path)
