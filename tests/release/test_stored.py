"""This code opens what each release stored, and goes on from it exactly. `scenarios.py` describes the recordings."""

import json
import re
import shutil
import sqlite3
import tarfile
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest

from tailrace import TailraceError, connect
from tests.release import HOME, destinations
from tests.release.scenarios import CONSUMER
from tests.release.source import DATABASE, Source
from tests.support.servers import OTHER_VERSIONS

CASCADES = HOME / "0.1.0/cascades-mariadb.tar.xz"
ARCHIVES = sorted(set(HOME.glob("*/*.tar.xz")) - {CASCADES})


def label(archive):
    return f"{archive.parent.name}-{archive.name.removesuffix('.tar.xz')}"


def runs_of(archive):
    """One for the destinations that need no server, and one for each that does, with the file beside it."""
    with tarfile.open(archive) as packed:
        files = packed.getnames()
    runs = {"local": [kind for kind, each in destinations.LOCAL.items() if each.file in files]}
    runs |= {kind: ["file", kind] for kind, each in destinations.SERVERS.items() if each.file in files}
    marks = [pytest.mark.other_version] * label(archive).endswith(OTHER_VERSIONS)
    marks += [pytest.mark.slow] * label(archive).endswith("mysql84")
    return [pytest.param(archive, kinds, id=f"{label(archive)}-{name}", marks=marks) for name, kinds in runs.items()]


def unpack(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extraction_filter = getattr(tarfile, "data_filter", None)
        packed.extractall(folder)
    return json.loads((folder / "recording.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def source_of(tmp_path_factory):
    """Gives a recording's source. Tests only read it, so those that follow each other share it."""
    running = {}

    def source(archive):
        if archive not in running:
            running.clear()
            stack.close()
            unpack(archive, folder := tmp_path_factory.mktemp("recording"))
            running[archive] = stack.enter_context(Source(label(archive).rpartition("-")[2], folder / "source"))
            shutil.rmtree(folder)
        return running[archive]

    with ExitStack() as stack:
        yield source


@pytest.mark.parametrize(("archive", "kinds"), [run for archive in ARCHIVES for run in runs_of(archive)])
def test_a_stream_that_a_release_left_goes_on_with_each_change_exactly_once(tailrace, source_of, archive, kinds):
    recorded, server = unpack(archive, tailrace.folder), source_of(archive)
    with ExitStack() as stack:
        targets = destinations.opened(kinds, tailrace.folder, archive, stack)
        for target in targets:
            target.load()
        to = destinations.arguments(targets)
        flags = ["--recover"] * ("unacknowledged-mariadb" in archive.name)  # The state is intact, so it must stay.
        cluster = tailrace.start(f"{server.url}/{DATABASE}", *to, "--consumer", CONSUMER, "--until-end", *flags)
        consumed = []
        # If the cluster halts, its log says why, and the consumer's error does not.
        with suppress(TailraceError), connect(tailrace.folder / ".tailrace", name=CONSUMER) as consumer:
            for batch in consumer:
                consumed += [row.id for row in batch.rows()]
                batch.ack()
        assert cluster.wait().returncode == 0, cluster.log
        for target in targets:
            target.check(server, recorded["changes"])
        rows = [event["id"] for event in targets[0].events() if event["op"] not in ("ddl", "truncate")]
    assert recorded["acknowledged"] + consumed == rows
    # A destination whose cursor had another name now would have started again, beside the one that was stored.
    status = json.loads(tailrace("status", "--json").stdout)
    assert {each["name"] for each in status["cursors"]} == {each["name"] for each in recorded["status"]["cursors"]}


@pytest.mark.slow
@pytest.mark.parametrize("archive", [each for each in ARCHIVES if "transaction-mariadb" in each.name], ids=label)
def test_a_release_s_state_folder_is_upgraded_and_then_retains_changes(tailrace, source_of, archive):
    recorded, server = unpack(archive, tailrace.folder), source_of(archive)
    for cursor in recorded["status"]["cursors"]:
        tailrace("cursors", "drop", cursor["name"])
    assert (tailrace.folder / ".tailrace/format").read_text() == "tailrace state 3\n"
    tailrace("cursors", "add", "file:new.jsonl")
    run = ("run", f"{server.url}/{DATABASE}", "--to", "new.jsonl", "--retain", "1h", "--until-end")
    tailrace(*run)
    first = tailrace.events("new.jsonl")
    assert tailrace.error("replay", "new.jsonl", "--from", "2000-01-01").code == "replay.not_retained"
    tailrace("replay", "new.jsonl", "--from", "earliest")
    tailrace(*run)
    # The stream stopped inside a transaction, whose start is gone.
    again = tailrace.events("new.jsonl")[len(first) :]
    assert again and again == [event for event in first if event["tx"] != first[0]["tx"]]


@pytest.mark.slow
def test_replicas_of_a_release_that_followed_no_cascade_are_repaired_once(tailrace):
    def repaired(*targets):
        log = tailrace("run", db.url, *destinations.arguments(targets), "--until-end").stderr
        assert ("cascade into" in log) == (file in targets)
        return sorted(re.findall(r"The snapshot of 'shop\.(\w+)'.* is complete", log))

    unpack(CASCADES, tailrace.folder)
    with Source("mariadb", tailrace.folder / "source") as server, ExitStack() as stack:
        file, first, second = destinations.opened(("file", "sqlite", "second"), tailrace.folder, CASCADES, stack)
        db = SimpleNamespace(server=server, name=DATABASE, url=f"{server.url}/{DATABASE}")
        assert first.replica.sql("SELECT * FROM addresses WHERE id = 1") == [(1, 1)]
        delivered = len(file.events())
        assert repaired(file, first) == ["addresses", "labels", "notes", "offers"]
        first.replica.check(db)
        server.sql(f"DELETE FROM {DATABASE}.customers WHERE id = 3", f"DELETE FROM {DATABASE}.sellers WHERE number = 3")
        assert repaired(first, second) == []
        for target in first, second:
            target.replica.check(db)
        assert repaired(file) == []
    assert [event["op"] for event in file.events()[delivered:]] == ["delete", "ddl"] * 2 + ["delete"] * 2


@pytest.mark.parametrize("archive", [each for each in ARCHIVES if "transaction" in each.name], ids=label)
def test_the_status_of_a_release_s_state_folder_is_what_the_release_said(tailrace, archive):
    def place(status):
        cursors = {cursor["name"]: cursor["batches_behind"] for cursor in status["cursors"]}
        return [status["position"][key] for key in ("file", "offset", "gtids", "rows")], cursors

    recorded = unpack(archive, tailrace.folder)
    assert place(json.loads(tailrace("status", "--json").stdout)) == place(recorded["status"])


NEWEST = [each for each in ARCHIVES if each.name == "unacknowledged-mariadb.tar.xz"][-1]


def test_a_state_folder_of_a_newer_format_is_refused_untouched(tailrace, source_of):
    unpack(NEWEST, tailrace.folder)
    tailrace.write(".tailrace/format", "tailrace state 999\n")
    before = contents(tailrace.folder)
    run = ("run", f"{source_of(NEWEST).url}/{DATABASE}", "--to", destinations.File.url, "--until-end")
    for command in (
        run,
        ("status",),
        ("cursors", "drop", CONSUMER),
        ("seek", "now"),
        ("snapshot", "orders"),
        ["reset"],
    ):
        assert tailrace.error(*command).code == "state.newer_format", command
        assert contents(tailrace.folder) == before, command


def test_a_table_destination_of_a_newer_format_is_refused_untouched(tailrace, source_of):
    def after(statement):
        with closing(sqlite3.connect(tailrace.folder / "copy.db", isolation_level=None)) as replica:
            replica.execute(statement)
            return list(replica.iterdump())

    unpack(NEWEST, tailrace.folder)
    before = after("UPDATE _tailrace_cursor SET place = json_set(place, '$[0]', 999)")
    assert (
        tailrace.error("run", f"{source_of(NEWEST).url}/{DATABASE}", "--to", "sqlite:///copy.db").code
        == "destination.newer_format"
    )
    assert after("SELECT 1") == before
