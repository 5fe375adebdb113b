import sys

import pytest

from tests.actors.sinks.batches import sink_at
from tests.support.errors import raises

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

class Yields(tailrace.Sink):
    async def write(self, events):
        yield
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
    error = done.stderr.rpartition("error: ")[2]
    assert all(name in error for name in ("own:Fragile", "FileNotFoundError", "write()", "destination.sink_failed"))
    assert [line for line in done.stderr.splitlines() if "File " in line and "own.py" not in line] == []
    (tailrace.folder / "folder").mkdir()
    tailrace(*run, "--to", "own:Fragile")
    assert (tailrace.folder / "folder/ids").read_text().split() == ["1"]


@pytest.mark.parametrize(
    ("destination", "code", "name"),
    [
        ("own_sinks:Idle", "destination.invalid_sink", "write(self, events)"),
        ("own_sinks:Yields", "destination.invalid_sink", "yields"),
        ("own_sinks:Flaky", "destination.invalid_option", "out_path"),
        ("own_sinks:Fragile?colour=red", "destination.invalid_option", "colour"),
        ("own_sinks:Missing", "settings.class_not_found", "Flaky, Fragile"),
        ("own_sinks.py:Flaky", "destination.invalid_url", "MODULE:CLASS"),
    ],
)
def test_a_sink_that_could_not_work_is_refused_at_the_start(tmp_path, monkeypatch, destination, code, name):
    (tmp_path / "own_sinks.py").write_text(SINKS)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with raises(code, name):
        sink_at(destination, tmp_path)


def test_a_sinks_own_parameter_keeps_its_option_though_a_format_has_one_of_that_name(tailrace, shop, run):
    tailrace.write(
        "own.py",
        "from tailrace import Sink\n"
        "class Named(Sink):\n"
        "    def __init__(self, serializer): self.path = serializer\n"
        "    def write(self, events):\n"
        "        with open(self.path, 'ab') as file: file.write(self.lines(events))\n",
    )
    shop.sql("INSERT INTO t (id) VALUES (7)")
    unwrapped = "format=debezium&unwrap=true&unwrap.delete.tombstone.handling.mode=drop"
    tailrace(*run, "--to", "own:Named?serializer=a&name=a", "--to", f"own:Named?serializer=b&{unwrapped}")
    assert [event["after"]["id"] for event in tailrace.events("a") if event["op"] == "insert"] == [7]
    assert [row["id"] for row in tailrace.events("b")] == [7]
