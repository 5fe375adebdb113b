"""A file of JSON lines that holds each change exactly once."""

import os
import re
import shlex
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tailrace.actors.runtime.folders import StateFolder, sync_folder, take_lock
from tailrace.actors.sinks.base import Destination, ResumeState
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import Format
from tailrace.protocol.messages import pack, unpack
from tailrace.protocol.state.store_metadata import StoredBatch

_TAIL = 4096
"""How many of the last bytes are checked, to tell the file from another of the same size."""
_STRETCH, _STRETCHES_ADVISED = 4 << 20, 16
_LOCK_SECONDS = 5


class FileSink(Destination):
    """The cursor's mark is the file's size, and a checksum of its end.

    After a crash the file may reach past the mark. Those batches come again, and their lines are compared with what is
    there instead of being written, so a torn last line is completed and a reader of the file never sees it shrink.

    A file that reaches `limit` is renamed, but only once a mark that says so is saved. So no numbered file is ever
    needed again, and its reader may take it away at once.
    """

    def __init__(self, format: Format, path: str, cursor: str, folder: StateFolder, limit: int | None = None) -> None:
        self._format = format
        self._path = Path(path)
        self._cursor = cursor
        self._folder = folder
        self._descriptor = -1
        self._at = 0
        self._size = 0
        self._stretch = 0
        self._flushed = (0, 0)
        self._limit = limit
        self._number = 0
        """That of the last full file."""
        self._done = 0
        """The lines of the next batch that are in full files."""
        self._is_full = False
        """The file is about to take that number."""
        self._is_new = False
        """The saved mark is still the full file's, and a new file with the same lines could pass for that one."""

    def check(self) -> None:
        if self._path.is_dir():
            raise TailraceError(f"{self._path} is a folder. Give --to the path of a file.")
        if self._limit and self._path.is_symlink():
            raise TailraceError(f"{self._path} is a link, which cannot be rotated. Give --to the file's own path.")
        folder = self._path.absolute().parent
        if not folder.is_dir() and folder != self._folder.path:
            shown = re.sub(r":.*@", ":***@", str(self._path))  # It may be a mistyped URL, with a password.
            raise TailraceError(f"the folder of {shown} does not exist. Make it, or give --to another path.")
        if folder.is_dir() and not os.access(self._path if self._path.exists() else folder, os.W_OK):
            raise TailraceError(f"{self._path} cannot be written: permission denied. Give --to another path.")
        if not self._folder.has_store() and self._path.exists() and self._path.stat().st_size:
            raise self._foreign()

    def probe(self, place: ResumeState | None) -> None:
        if place:
            self._read_mark(place)
            if self._path.exists() and not self._is_full:
                with self._reporting():
                    self._descriptor = os.open(self._path, os.O_RDONLY)
                    self._size = os.fstat(self._descriptor).st_size
                    self._compare(place)

    def open(self, place: ResumeState) -> None:
        self._read_mark(place)
        with self._reporting():
            self._take()
            if self._is_full:
                if self._size == self._at and not self._rewritten() and not self._numbered().exists():
                    self._rotate()
                self._begin()
            self._compare(place)

    def _read_mark(self, place: ResumeState) -> None:
        self._at, tail, *rotation = unpack(place.mark) if place.mark else (0, 0)
        self._flushed = (self._at, tail)
        self._number, self._done, self._is_full = rotation or (0, 0, False)
        if self._at and not self._is_full and not self._path.exists():
            raise self._changed("is gone")

    def _compare(self, place: ResumeState) -> None:
        if place.mark is None and self._size:
            raise self._foreign()
        if self._size < self._at:
            raise self._changed(f"has {self._size} bytes, but {self._at} were delivered to it")
        if self._rewritten():
            raise self._changed("no longer ends with what was delivered to it")

    def write(self, stored: StoredBatch) -> None:
        lines, start = self._format.lines(stored), 0
        for _ in range(self._done):
            start = lines.find(b"\n", start) + 1 or len(lines)
        while (end := self._fitting(lines, start)) < len(lines):
            self._append(memoryview(lines)[start:end])
            self._done += lines.count(b"\n", start, end)
            start = end
            with self._reporting():
                self._number, self._is_full = max(self._number, self._highest_number()) + 1, True
                self.flush_now()
                self._rotate()
        self._append(memoryview(lines)[start:])
        self._done = 0

    def _append(self, lines: memoryview) -> None:
        if self._is_new:
            self._is_new = False
            self.flush_now()
        with self._reporting():
            # After the write this cannot be seen: it covers what was appended, and pads what was cut with zeros.
            if os.fstat(self._descriptor).st_size != self._size:
                raise self._changed("was changed by another program")
            if self._at < self._size:
                lines = lines[self._already_there(lines) :]
            while lines:
                written = os.pwrite(self._descriptor, lines, self._at)
                self._at += written
                lines = lines[written:]
            self._size = max(self._size, self._at)
            self._write_behind()

    def _write_behind(self) -> None:
        """Has the kernel write while we format, so that a sync finds little to wait for, and use old pages again."""
        stretch = self._at // _STRETCH
        if stretch != self._stretch and hasattr(os, "posix_fadvise"):
            self._stretch = stretch
            start = max(0, stretch - _STRETCHES_ADVISED) * _STRETCH
            if stretch:
                with suppress(OSError):
                    os.posix_fadvise(self._descriptor, start, stretch * _STRETCH - start, os.POSIX_FADV_DONTNEED)

    def flush(self) -> bytes:
        with self._reporting():
            os.fsync(self._descriptor)
            status = os.fstat(self._descriptor)
            if not status.st_nlink:
                raise self._changed("was deleted")
            if status.st_size != self._size or self._rewritten():
                raise self._changed("was changed by another program")
            self._flushed = (self._at, self._tail(self._at))
            return pack((*self._flushed, self._number, self._done, self._is_full))

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def _take(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        if not take_lock(self._descriptor, _LOCK_SECONDS):
            raise TailraceError(f"{self._path} is being written by another run. Give --to another path.")
        sync_folder(self._path.absolute().parent)
        self._size = os.fstat(self._descriptor).st_size

    def _fitting(self, lines: bytes, start: int) -> int:
        """Where the lines for this file end. It takes at least one, and all that a run with a higher limit began."""
        if not self._limit or len(lines) - start <= (room := max(0, self._limit - self._at)):
            return len(lines)
        end = lines.rfind(b"\n", start, start + room) + 1 or start
        if end - start < (owed := max(self._size, 1) - self._at):
            return lines.find(b"\n", start + owed - 1) + 1 or len(lines)
        return end

    def _rotate(self) -> None:
        if not os.path.samestat(os.fstat(self._descriptor), os.lstat(self._path)):
            raise self._changed("was replaced by another program")
        os.rename(self._path, self._numbered())
        self.close()
        self._take()
        self._begin()

    def _begin(self) -> None:
        self._at, self._flushed, self._is_full, self._is_new = 0, (0, 0), False, True

    def _numbered(self) -> Path:
        return self._path.with_name(f"{self._path.stem}.{self._number:06}{self._path.suffix}")

    def _highest_number(self) -> int:
        form = re.compile(rf"{re.escape(self._path.stem)}\.([0-9]{{6,18}}){re.escape(self._path.suffix)}")
        return max((int(found[1]) for found in map(form.fullmatch, os.listdir(self._path.parent)) if found), default=0)

    def _rewritten(self) -> bool:
        """The size alone does not tell: a write to a file that was cut short gives it its size back, with zeros."""
        return self._tail(self._flushed[0]) != self._flushed[1]

    def _tail(self, end: int) -> int:
        return zlib.crc32(os.pread(self._descriptor, min(_TAIL, end), max(0, end - _TAIL)))

    def _already_there(self, lines: memoryview) -> int:
        """How many of these bytes the file has. What a power cut left as zeros is written again."""
        there = os.pread(self._descriptor, min(len(lines), self._size - self._at), self._at)
        if there != lines[: len(there)]:
            there, zero, _ = there.partition(b"\0")
            if not zero or there != lines[: len(there)]:
                raise self._changed(f"has lines after byte {self._at} that this stream did not write")
            self._size = self._at + len(there)
            os.ftruncate(self._descriptor, self._size)
        self._at += len(there)
        return len(there)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TailraceError(
                f"{self._path} cannot be written: {error.strerror}.\n"
                "Fix that, and run the same command: it resumes with nothing lost or repeated."
            ) from None

    def _foreign(self) -> TailraceError:
        return TailraceError(
            f"{self._path} already has lines that this stream did not write, so it is left as it is.\n"
            "If an earlier run wrote them, name that run's folder with --state. "
            "Otherwise move the file away, or give --to another path."
        )

    def _changed(self, how: str) -> TailraceError:
        return TailraceError(
            f"{self._path} {how}, so it is left as it is.\n"
            "If the state folder is a copy or was restored, use the one that wrote the file last. Otherwise put the "
            "file back as it was.\nOr, to go on in a new file from where this folder stands, move it away and run: "
            f"tailrace cursors add{self._folder.flag} {shlex.quote(self._cursor)}"
        )
