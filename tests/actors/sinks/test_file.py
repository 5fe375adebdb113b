import fcntl
import os
from contextlib import closing, contextmanager

import pytest

from tailrace.actors.sinks.file.sink import FileSink
from tailrace.actors.store.location import locate
from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol.position import Position
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch
from tests.support.errors import raises

FIRST, SECOND, THIRD = b'{"n":1}\n{"n":2}\n', b'{"n":3}\n{"n":4}\n', b'{"n":5}\n'


class Verbatim:
    def lines(self, stored):
        return stored.batch.payload


def sink_at(path):
    return FileSink(Verbatim(), str(path), f"file:{path.name}", locate(path.parent / "state"))


@contextmanager
def opened(path, token=None):
    with closing(sink_at(path)) as sink:
        sink.open(ResumeState("stream", 0, token))
        yield sink


def write(sink, *batches):
    for lines in batches:
        sink.write(StoredBatch(1, Position("binlog.000001", 4), Batch(lines, Summary())))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def token(path):
    """The file holds the first batch, which is acknowledged."""
    with opened(path) as sink:
        write(sink, FIRST)
        return sink.flush()


def test_a_crash_after_any_byte_leaves_each_line_exactly_once(path, token):
    rest = SECOND + THIRD
    for torn in range(len(rest) + 1):
        path.write_bytes(FIRST + rest[:torn])
        with opened(path, token) as sink:
            write(sink, SECOND, b"")
            assert path.stat().st_size >= len(FIRST) + torn
            later = sink.flush()
        with opened(path, later) as sink:
            write(sink, THIRD)
        assert path.read_bytes() == FIRST + rest


@pytest.mark.parametrize("left", [bytes(99), SECOND[:5] + bytes(6) + SECOND[11:], SECOND + bytes(3)])
def test_zeros_that_a_power_cut_left_are_written_again(path, token, left):
    path.write_bytes(FIRST + left)
    with opened(path, token) as sink:
        write(sink, SECOND, THIRD)
        sink.flush()
    assert path.read_bytes() == FIRST + SECOND + THIRD


@pytest.mark.parametrize(
    ("found", "code"),
    [
        (b"", "destination.behind"),
        (FIRST[:8], "destination.behind"),
        (SECOND, "destination.behind"),
        (FIRST + b"a note\n", "destination.ahead"),
    ],
)
def test_a_file_that_was_shortened_replaced_or_added_to_is_refused_and_left_alone(path, token, found, code):
    path.write_bytes(found)
    with raises(code, str(path), " 16", "tailrace cursors"), opened(path, token) as sink:
        write(sink, SECOND)
    assert path.read_bytes() == found


def test_a_file_that_is_gone_is_not_made_again(path, token):
    path.unlink()
    with raises("destination.behind"), opened(path, token):
        pass
    assert not path.exists()


def test_a_foreign_file_is_refused_and_left_alone(path):
    path.write_bytes(b"mine\n")
    with raises("destination.foreign"):
        sink_at(path).check()
    with raises("destination.foreign"), opened(path):
        pass
    assert path.read_bytes() == b"mine\n"


@pytest.mark.parametrize(("found", "code"), [(b"", "destination.behind"), (FIRST + b"x\n", "destination.ahead")])
def test_a_change_by_another_program_during_the_run_is_not_written_over(path, found, code):
    with opened(path) as sink:
        write(sink, FIRST)
        path.write_bytes(found)
        with raises(code):
            write(sink, SECOND)
    assert path.read_bytes() == found


def test_lines_in_a_deleted_file_are_not_acknowledged(path):
    with opened(path) as sink:
        write(sink, FIRST)
        path.unlink()
        with raises("destination.behind"):
            sink.flush()


def test_a_lock_that_a_dying_run_still_holds_is_awaited(path, monkeypatch):
    with path.open("wb") as dying:
        fcntl.flock(dying, fcntl.LOCK_EX)
        monkeypatch.setattr("time.sleep", lambda _: dying.close())
        with opened(path):
            assert dying.closed


def test_two_runs_cannot_write_one_file(path, monkeypatch):
    monkeypatch.setattr("tailrace.actors.sinks.file.sink._LOCK_TIMEOUT", 0)
    with opened(path), raises("destination.fenced"), opened(path):
        pass


def test_a_full_disk_is_named_and_the_next_run_completes_the_line(path, token, monkeypatch):
    real = os.pwrite

    def filling(descriptor, data, at):
        if at > len(FIRST):
            raise OSError(28, "No space left on device")
        return real(descriptor, data[:3], at)

    with opened(path, token) as sink, monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", filling)
        with raises("file.write_failed", "No space left on device"):
            write(sink, SECOND)
    with opened(path, token) as sink:
        write(sink, SECOND)
    assert path.read_bytes() == FIRST + SECOND


def test_a_path_that_cannot_be_a_file_is_refused_before_anything_is_written(tmp_path):
    with raises("file.is_folder"):
        sink_at(tmp_path).check()
    with raises("file.no_folder"):
        sink_at(tmp_path / "missing" / "out").check()
    sink_at(tmp_path / "out").check()
    assert not list(tmp_path.iterdir())
