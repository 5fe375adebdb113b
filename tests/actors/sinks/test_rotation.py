import itertools
import os
from contextlib import closing, suppress

import pytest

from tailrace.actors.sinks.file.sink import FileSink
from tailrace.actors.store.location import locate
from tailrace.protocol.state.checkpoint import ResumeState
from tests.actors.sinks.test_file import Verbatim, write
from tests.support.errors import raises

BATCHES = [b"1\n22\n", b"333\n4444\n5\n6\n7\n8\n", b"", b"a line past the limit\n9\n", b"1\n1\n1\n1\n" * 3]


class Killed(Exception):
    pass


class Stream:
    """Stands in for the store, and keeps the last acknowledgement."""

    def __init__(self, folder):
        self.folder = folder
        self.state = ResumeState("stream", 0, None)

    def acknowledge(self, seq, token):
        self.state = ResumeState("stream", seq, token, len(BATCHES))

    def run(self, limit):
        with closing(FileSink(Verbatim(), f"{self.folder}/out.jsonl", "", locate("state"), limit)) as sink:
            sink.open(self.state)
            written = self.state.seq
            sink.flush_now = lambda: self.acknowledge(written, sink.flush())
            sink.flush_now()
            for lines in BATCHES[written:]:
                write(sink, lines)
                written += 1
            sink.flush_now()

    def take_full_files(self):
        paths = sorted(self.folder.glob("out.*.jsonl"))
        return [(path.name, path.read_bytes(), path.unlink())[:2] for path in paths]


@pytest.mark.parametrize("later_limit", [8, 3, 30, None])
@pytest.mark.parametrize("taken", [False, True])
def test_a_kill_at_any_step_leaves_each_line_once_also_if_full_files_are_taken_away(
    tmp_path, monkeypatch, later_limit, taken
):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for last in itertools.count():
        stream, steps = Stream(tmp_path / str(last)), itertools.count()
        stream.folder.mkdir()

        def killable(call, steps=steps, last=last):
            def step(*arguments):
                if next(steps) == last:
                    raise Killed
                return call(*arguments)

            return step

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(os, "pwrite", lambda file, data, at, real=os.pwrite: real(file, data[:3], at))
            for owner, name in ((os, "pwrite"), (os, "rename"), (os, "open"), (stream, "acknowledge")):
                patch.setattr(owner, name, killable(getattr(owner, name)))
            stream.run(8)
            break
        files = stream.take_full_files() if taken else []
        stream.run(later_limit)
        files += stream.take_full_files()
        assert [name for name, _ in files] == [f"out.{number + 1:06}.jsonl" for number in range(len(files))]
        contents = [*(lines for _, lines in files), (stream.folder / "out.jsonl").read_bytes()]
        assert b"".join(contents) == b"".join(BATCHES)
        assert all(lines.endswith(b"\n") for lines in contents)
        assert later_limit != 8 or all(len(lines) <= 8 or lines.count(b"\n") == 1 for lines in contents)
    assert last > 40


def test_numbers_go_on_after_files_that_are_already_there(tmp_path):
    (tmp_path / "out.000002.jsonl").write_bytes(b"mine\n")
    (stream := Stream(tmp_path)).run(8)
    assert stream.take_full_files()[:2] == [("out.000002.jsonl", b"mine\n"), ("out.000003.jsonl", b"1\n22\n")]


def test_a_state_folder_from_before_a_rotation_is_refused(tmp_path):
    (stream := Stream(tmp_path)).run(None)
    (tmp_path / "out.jsonl").rename(tmp_path / "out.000001.jsonl")
    (tmp_path / "out.jsonl").write_bytes(b"later\n")
    with raises("destination.ahead"):
        stream.run(None)


def test_a_link_is_not_rotated(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    with raises("file.is_link"):
        FileSink(Verbatim(), f"{tmp_path}/link", "", locate("state"), 8).check()
