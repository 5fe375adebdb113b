"""The commit protocol, with real files and a stand-in for the sink actor."""

import json
import os
import threading
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest

from tailrace import Events, Position, Row
from tailrace.actors.sinks.base import RewindRequested, UnavailableError
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch
from tests.actors.sinks.batches import sink_at
from tests.support import parquet, s3
from tests.support.errors import raises

CHANGES = ("write", "create", "finish", "move", "delete")


def batch(seq):
    rows = [Row(op="insert", db="shop", table=table, after={"id": seq}, id=f"{seq}{table}", tx="tx") for table in "ab"]
    return StoredBatch(seq, Position("binlog.000001", 4 + seq), Events(rows).to_batch(), seq)


class Stream:
    """A store of `end` batches, with one cursor."""

    def __init__(self, log, folder, end=2, id="ours", name="", options=""):
        self.sink = lambda: sink_at(log.url(options), folder, name)
        self.state = ResumeState(id, 0, None, end)

    def deliver(self, sink=None):
        with closing(sink or self.sink()) as sink:
            sink.open(self.state)
            for seq in range(sink.resumes_after(self.state) + 1, self.state.end + 1):
                sink.write(batch(seq))
                token = sink.flush()
                self.state = max(self.state, self.state._replace(seq=seq, resume_token=token), key=lambda s: s.seq)


def interrupt(sink, number, action, methods=CHANGES):
    """Runs `action` before the sink's call of its storage with this number. Returns a list that then says so."""
    calls, reached, lock = count(), [], threading.Lock()

    def wrapped(method):
        def call(*arguments):
            with lock:
                if next(calls) == number:
                    reached.append(True)
                    action(lambda: method(*arguments))
                return method(*arguments)

        return call

    for name in methods:
        setattr(sink._storage, name, wrapped(getattr(sink._storage, name)))
    return reached


def assert_exact(log, end):
    rows = log.rows()
    assert [row["_id"] for row in rows] == [f"{seq}{table}" for table in "ab" for seq in range(1, end + 1)]
    assert sorted(row["_seq"] for row in rows) == list(range(1, 2 * end + 1))


def fresh(log, tmp_path, number):
    (folder := tmp_path / str(number)).mkdir()
    return parquet.of_kind("s3" if log.server else "disk", folder, {})


@pytest.mark.parametrize(
    ("any_log", "arrives"),
    [("disk", "never"), ("disk", "at once"), ("disk", "late"), pytest.param("s3", "late", marks=pytest.mark.slow)],
    indirect=["any_log"],
)
def test_each_event_is_there_once_after_a_failure_of_any_request(any_log, tmp_path, arrives):
    for number in count():
        log, late = fresh(any_log, tmp_path, number), []
        stream = Stream(log, tmp_path, end=1)

        def fail(request, late=late):
            if arrives == "at once":
                request()
            late.append(request)
            raise UnavailableError("cut off")

        reached = interrupt(sink := stream.sink(), number, fail)
        with suppress(UnavailableError):
            stream.deliver(sink)
        seen = {path: log.read(path) for path in log.paths()}
        for end in (2, 3):
            stream.state = stream.state._replace(end=end)
            stream.deliver()
            if late and arrives == "late" and end == 2:
                with suppress(TailraceError, ValueError):
                    getattr(late[0](), "close", bool)()
        assert_exact(log, 3)
        assert all(log.read(path) == table for path, table in seen.items())
        assert len(log.paths("_tailrace", suffix="")) == 2, "only the last claim and the last record are left"
        if not reached:
            assert number > 8
            break


def test_a_writer_that_was_frozen_before_any_request_repeats_nothing_when_it_wakes(log, tmp_path):
    for number in count():
        log = fresh(log, tmp_path, number)
        old, new = Stream(log, tmp_path, end=1), Stream(log, tmp_path, end=2)
        new.state = new.state._replace(generation=1)
        reached = interrupt(sink := old.sink(), number, lambda _, new=new: new.deliver(), (*CHANGES, "names_in"))
        try:
            old.deliver(sink)
        except (RewindRequested, UnavailableError):
            with raises("destination.fenced"):
                old.deliver(sink)
        except TailraceError as error:
            assert error.code == "destination.fenced"
        new.state = new.state._replace(end=3)
        new.deliver()
        assert_exact(log, 3)
        if not reached:
            assert number > 14
            break


def test_a_commit_that_lands_while_a_successor_opens_is_kept_or_overruled_whole(log, tmp_path):
    for number in count():
        each = fresh(log, tmp_path, number)
        stream = Stream(each, tmp_path)
        with closing(old := stream.sink()):
            old.open(stream.state)
            old.write(batch(1))

            def commit(_, old=old):
                with suppress(RewindRequested, UnavailableError):
                    old.flush()

            reached = interrupt(new := stream.sink(), number, commit, (*CHANGES, "names_in", "read"))
            with suppress(RewindRequested):
                stream.deliver(new)
        stream.deliver()
        assert_exact(each, 2)
        if not reached:
            break


def test_staged_files_that_another_program_removes_are_written_again(log, tmp_path):
    stream = Stream(log, tmp_path, end=1)

    def remove(_):
        for path in log.paths("_tailrace", ".staged"):
            os.remove(f"{log.root}/{path}")

    interrupt(sink := stream.sink(), 1, remove, ["finish"])
    with raises("destination.unavailable"):
        stream.deliver(sink)
    stream.deliver()
    assert_exact(log, 1)


def test_readers_may_remove_files_but_a_lost_checkpoint_is_noticed(any_log, tmp_path, caplog):
    stream = Stream(any_log, tmp_path)
    stream.deliver()
    any_log.files.delete_dir(f"{any_log.root}/shop")
    with closing(sink := stream.sink()):
        sink.open(stream.state)
        assert (any_log.paths(), caplog.text) == ([], "")
        sink.write(batch(3))
        any_log.files.delete_dir(f"{any_log.root}/_tailrace")
        with pytest.raises((RewindRequested, UnavailableError)):
            sink.flush()
    assert any_log.paths() == []
    with raises("destination.behind"):
        stream.deliver()


def test_named_streams_share_a_folder_and_a_takeover_continues_the_numbers(log, tmp_path):
    for name in ("", "_eu"):
        Stream(log, tmp_path, end=1, id=f"of{name}", name=name).deliver()
    with raises("destination.foreign"):
        Stream(log, tmp_path, id="new").deliver()
    Stream(log, tmp_path, end=1, id="new", options="takeover=true").deliver()
    assert sorted((row["_stream"] or "", row["_seq"]) for row in log.rows("shop/a")) == [("", 1), ("", 3), ("_eu", 1)]


@pytest.mark.parametrize(
    ("text", "code"),
    [(json.dumps({"format": 2}), "destination.newer_format"), ("{", "destination.damaged")],
)
def test_a_record_that_cannot_be_read_is_refused_untouched(log, tmp_path, text, code):
    (stream := Stream(log, tmp_path)).deliver()
    (path,), before = log.paths(suffix=".json"), log.paths(suffix="")
    Path(log.root, path).write_text(text)
    with raises(code):
        stream.deliver()
    assert log.paths(suffix="") == before


def test_a_commit_whose_folder_is_blocked_is_finished_once_that_is_fixed(log, tmp_path):
    os.mkdir(log.root)
    Path(log.root, "shop").touch()
    with raises("file.write_failed"):
        (stream := Stream(log, tmp_path)).deliver()
    os.remove(f"{log.root}/shop")
    stream.deliver()
    assert_exact(log, 2)


def test_a_folder_needs_its_parent(tmp_path):
    (tmp_path / "file").touch()
    for path in ("a/b", "file"):
        with raises("file.no_folder"):
            sink_at(f"parquet://{tmp_path}/{path}", tmp_path).check()
    sink_at(f"parquet://{tmp_path}/a", tmp_path).check()
    assert os.listdir(tmp_path) == ["file"]


def test_s3_s_refusals_are_told_from_outages(tmp_path, monkeypatch):
    server = s3.shared()
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    url = f"parquet+s3://{server.bucket()}"
    sink_at(url, tmp_path).check()
    with raises("parquet.no_bucket"):
        sink_at("parquet+s3://missing/lake", tmp_path).check()
    with raises("parquet.wrong_region"):
        sink_at(f"{url}?region=eu-west-1", tmp_path).check()
    for name in ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"):
        monkeypatch.setenv(name, "wrong-s3cret")
        with raises("parquet.access_denied") as caught:
            sink_at(url, tmp_path).check()
        assert "s3cret" not in str(caught.value)
