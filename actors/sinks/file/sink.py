"""Writes a file of JSON lines that has each change exactly once."""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from tailrace.actors.runtime.folders import sync_folder, take_lock
from tailrace.actors.sinks.base import RESUME_HINT, Destination, UnavailableError, translating_write_errors
from tailrace.actors.sinks.fence import WriterFence
from tailrace.actors.sinks.file.checkpoint import CheckpointFile, FileCheckpoint
from tailrace.actors.store.location import StateLocation
from tailrace.actors.store.opening import cursor_command
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import Format
from tailrace.protocol.messages import pack, unpack
from tailrace.protocol.state.checkpoint import Checkpoint, RefusalReason, ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch
from tailrace.protocol.state_option import is_state_url

_TAIL_BYTES = 4096
"""This many of the last bytes have a checksum, which tells the file from another of the same size."""
_WRITEBACK_BLOCK, _WRITEBACK_BLOCKS = 4 << 20, 16
_LOCK_TIMEOUT = 5
_WRITE_HINT = f"{RESUME_HINT} Nothing is repeated."


class FileSink(Destination):
    """The file is its own checkpoint: the resume token has its size and a checksum of its end. A lock fences others.

    After a crash the file may be longer than the token says. Those batches come again, and their lines are compared
    instead of being written. So a truncated last line is completed, and a reader never sees the file shrink.

    A file that reaches `limit` is renamed only after a token that says so is saved. So a rotated file is never needed
    again, and its reader may remove it at once.

    With `can_recover`, a `CheckpointFile` says at which source position the file had which size.
    """

    def __init__(
        self,
        format: Format,
        path: str,
        cursor: str,
        location: StateLocation,
        limit: int | None = None,
        *,
        can_recover: bool = False,
    ) -> None:
        self._can_recover = can_recover
        self._format = format
        self._path = Path(path)
        self._cursor = cursor
        self._location = location
        self.fence: WriterFence = WriterFence(str(self._path), self._hint_for)
        self._descriptor = -1
        self._offset = self._size = self._block = 0
        self._flushed = (0, 0)
        self._limit = limit
        self._number = 0
        """The number of the last rotated file."""
        self._lines_rotated = 0
        """How many lines of the next batch are in rotated files."""
        self._is_full = False
        """Whether the file is about to be renamed to that number."""
        self._is_new = False
        """Whether the saved token is still the rotated file's, which a new file with the same lines would match."""
        self._checkpoint_file = CheckpointFile(self._path)
        self._written = Checkpoint("", 0)
        self._rest: memoryview | None = None
        """The lines of batch `_written` that the file lacks. It is None while the checkpoint file needs no update."""

    def check(self) -> None:
        path, folder = self._path, self._path.absolute().parent
        if path.is_dir():
            raise TailraceError(f"{path} is a folder.", code="file.is_folder", hint="Give --to the path of a file.")
        if self._limit and path.is_symlink():
            hint = "Give --to the file's own path."
            raise TailraceError(f"{path} is a link, which cannot be rotated.", code="file.is_link", hint=hint)
        if not folder.is_dir() and not self._location.creates(folder):
            shown = re.sub(r":.*@", ":***@", str(path))  # It may be a mistyped URL with a password.
            hint = "Create it, or give --to another path."
            raise TailraceError(f"the folder of {shown} does not exist.", code="file.no_folder", hint=hint)
        if folder.is_dir() and not os.access(path if path.exists() else folder, os.W_OK):
            hint = "Give --to another path."
            raise TailraceError(f"{path} cannot be written: permission denied.", code="file.write_failed", hint=hint)
        if not self._location.has_store() and path.exists() and path.stat().st_size:
            raise self.fence.refusal(RefusalReason.FOREIGN)

    def probe(self, state: ResumeState | None) -> None:
        if state and not state.adopts(self.read_checkpoint()):
            self._read_token(state)
            if self._path.exists() and not self._is_full:
                with translating_write_errors(self._path, _WRITE_HINT):
                    self._descriptor = os.open(self._path, os.O_RDONLY)
                    self._size = os.fstat(self._descriptor).st_size
                    self._resume(state)

    def read_checkpoint(self) -> Checkpoint | None:
        """The saved checkpoint counts only if the file still has the lines that it describes."""
        if not (saved := self._checkpoint_file.read()):
            return None
        size, tail, number, _, is_full = unpack(saved.resume_token)
        with suppress(OSError):
            if self._highest_number() > number:
                return None
            if is_full:
                return saved.checkpoint
            with self._path.open("rb") as file:
                if os.fstat(file.fileno()).st_size >= size and _tail_checksum(file.fileno(), size) == tail:
                    return saved.checkpoint
        return None

    def digest_of(self, stored: StoredBatch) -> int:
        return stored.time

    def open(self, state: ResumeState) -> None:
        saved = self._checkpoint_file.read()
        adopted = saved if state.adopts(self.read_checkpoint()) else None
        self._read_token(state._replace(resume_token=adopted.resume_token) if adopted else state)
        with translating_write_errors(self._path, _WRITE_HINT):
            self._open_locked()
            if self._is_full:
                if self._size == self._offset and not self._is_rewritten() and not self._rotated_path().exists():
                    self._rotate()
                self._start_new_file()
            if adopted:
                self._adopt(adopted, state)
                return
            self._resume(state)
        # The checkpoint file may be ahead of the cursor. It stays as it is until the next batch.
        is_usable = saved and state.resume_token and saved.checkpoint.stream == state.stream
        usable = saved.checkpoint if saved and is_usable and saved.checkpoint.seq <= state.seq else None
        self._written = usable or Checkpoint(state.stream, state.seq)
        self._rest = None if state.resume_token else memoryview(b"")

    def _adopt(self, saved: FileCheckpoint, state: ResumeState) -> None:
        """Remove the lines after the checkpoint. A new stream has other batches, so they cannot be compared."""
        self._written = self.fence.resume(saved.checkpoint, state, None)
        os.ftruncate(self._descriptor, self._offset)
        self._size, self._lines_rotated, self._is_new = self._offset, 0, False
        self._append(memoryview(saved.rest))
        self._rest = memoryview(b"")

    def _read_token(self, state: ResumeState) -> None:
        self._offset, tail, *rotation = unpack(state.resume_token) if state.resume_token else (0, 0)
        self._flushed = (self._offset, tail)
        self._number, self._lines_rotated, self._is_full = rotation or (0, 0, False)
        if self._offset and not self._is_full and not self._path.exists():
            raise self.fence.refusal(RefusalReason.MISSING)

    def _resume(self, state: ResumeState) -> None:
        """Derive a checkpoint from the file's contents, which name no stream or batch, and apply the resume rule."""
        acknowledged = None if state.resume_token is None else Checkpoint(state.stream, state.seq)
        found, detail = acknowledged, ""
        if acknowledged is None:
            found = Checkpoint("", 0, digest=0) if self._size else None
        elif self._size < self._offset or self._is_rewritten():
            # A file that was rotated after the token was saved holds later batches. Otherwise it lost some.
            was_rotated = self._highest_number() > self._number
            found = acknowledged._replace(seq=state.end + 1 if was_rotated else state.seq - 1)
            detail = f"it has {self._size} bytes, which do not include the {self._offset} that were delivered"
        self.fence.resume(found, state, acknowledged, detail)

    def write(self, stored: StoredBatch) -> None:
        lines, start = self._format.lines(stored), 0
        for _ in range(self._lines_rotated):
            start = lines.find(b"\n", start) + 1 or len(lines)
        self._written, self._rest = stored.checkpoint_after(self._written, stored.time), memoryview(lines)[start:]
        while (end := self._split_point(lines, start)) < len(lines):
            self._append(memoryview(lines)[start:end])
            self._lines_rotated += lines.count(b"\n", start, end)
            start, self._rest = end, memoryview(lines)[end:]
            with translating_write_errors(self._path, _WRITE_HINT):
                self._number, self._is_full = max(self._number, self._highest_number()) + 1, True
                self.flush_now()
                self._rotate()
        self._append(memoryview(lines)[start:])
        self._lines_rotated, self._rest = 0, memoryview(b"")

    def _append(self, lines: memoryview) -> None:
        if self._is_new:
            self._is_new = False
            self.flush_now()
        with translating_write_errors(self._path, _WRITE_HINT):
            # A write would hide the change: it overwrites what was appended, and pads a truncated file with zeros.
            self._check_size(os.fstat(self._descriptor).st_size)
            if self._offset < self._size:
                lines = lines[self._skip_existing(lines) :]
            while lines:
                written = os.pwrite(self._descriptor, lines, self._offset)
                self._offset += written
                lines = lines[written:]
            self._size = max(self._size, self._offset)
            self._write_behind()

    def _write_behind(self) -> None:
        """Start the kernel's writeback early, so that a sync has little to wait for and old pages can be reused."""
        block = self._offset // _WRITEBACK_BLOCK
        if block != self._block and hasattr(os, "posix_fadvise"):
            self._block = block
            start = max(0, block - _WRITEBACK_BLOCKS) * _WRITEBACK_BLOCK
            if block:
                with suppress(OSError):
                    os.posix_fadvise(self._descriptor, start, block * _WRITEBACK_BLOCK - start, os.POSIX_FADV_DONTNEED)

    def flush(self) -> bytes:
        with translating_write_errors(self._path, _WRITE_HINT):
            os.fsync(self._descriptor)
            status = os.fstat(self._descriptor)
            if not status.st_nlink:
                raise self.fence.refusal(RefusalReason.MISSING, "it was deleted")
            self._check_size(status.st_size)
            if self._is_rewritten():
                raise self.fence.refusal(RefusalReason.BEHIND, "another program changed it")
            self._flushed = (self._offset, _tail_checksum(self._descriptor, self._offset))
        token = pack((*self._flushed, self._number, self._lines_rotated, self._is_full))
        if self._rest is not None and self._can_recover:
            self._checkpoint_file.update(
                FileCheckpoint(self._written, token, bytes(self._rest)), at_once=bool(self._rest)
            )
        return token

    def idle(self) -> None:
        self._checkpoint_file.save()

    def close(self) -> None:
        if self._descriptor >= 0:
            self._checkpoint_file.save()
            os.close(self._descriptor)
            self._descriptor = -1

    def _check_size(self, size: int) -> None:
        if size != self._size:
            reason = RefusalReason.AHEAD if size > self._size else RefusalReason.BEHIND
            raise self.fence.refusal(reason, "another program changed it")

    def _open_locked(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        if not take_lock(self._descriptor, _LOCK_TIMEOUT):
            if is_state_url(self._location.state):
                raise UnavailableError(f"{self._path} is locked by another run, such as a frozen former holder.")
            raise self.fence.refusal(RefusalReason.FENCED)
        sync_folder(self._path.absolute().parent)
        self._size = os.fstat(self._descriptor).st_size

    def _split_point(self, lines: bytes, start: int) -> int:
        """Return where this file's lines end. It gets at least one, and all that a run with a higher limit began."""
        if not self._limit or len(lines) - start <= (room := max(0, self._limit - self._offset)):
            return len(lines)
        end = lines.rfind(b"\n", start, start + room) + 1 or start
        if end - start < (required := max(self._size, 1) - self._offset):
            return lines.find(b"\n", start + required - 1) + 1 or len(lines)
        return end

    def _rotate(self) -> None:
        if not os.path.samestat(os.fstat(self._descriptor), os.lstat(self._path)):
            raise self.fence.refusal(RefusalReason.BEHIND, "another program replaced it")
        os.rename(self._path, self._rotated_path())
        self.close()
        self._open_locked()
        self._start_new_file()

    def _start_new_file(self) -> None:
        self._offset, self._flushed, self._is_full, self._is_new = 0, (0, 0), False, True

    def _rotated_path(self) -> Path:
        return self._path.with_name(f"{self._path.stem}.{self._number:06}{self._path.suffix}")

    def _highest_number(self) -> int:
        form = re.compile(rf"{re.escape(self._path.stem)}\.([0-9]{{6,18}}){re.escape(self._path.suffix)}")
        return max((int(found[1]) for found in map(form.fullmatch, os.listdir(self._path.parent)) if found), default=0)

    def _is_rewritten(self) -> bool:
        """Compare the checksum, because a write to a truncated file restores its size by padding it with zeros."""
        return _tail_checksum(self._descriptor, self._flushed[0]) != self._flushed[1]

    def _skip_existing(self, lines: memoryview) -> int:
        """Skip the bytes that the file already has, and count them. Zeros that a power cut left are written again."""
        existing = os.pread(self._descriptor, min(len(lines), self._size - self._offset), self._offset)
        if existing != lines[: len(existing)]:
            existing, zero, _ = existing.partition(b"\0")
            if not zero or existing != lines[: len(existing)]:
                raise self.fence.refusal(RefusalReason.AHEAD, f"its lines differ after byte {self._offset}")
            self._size = self._offset + len(existing)
            os.ftruncate(self._descriptor, self._size)
        self._offset += len(existing)
        return len(existing)

    def _hint_for(self, reason: RefusalReason) -> str:
        if reason in (RefusalReason.FOREIGN, RefusalReason.FENCED):
            return "Give --to another path" + (", or move the file away." if reason is RefusalReason.FOREIGN else ".")
        if reason is RefusalReason.AHEAD:
            undo = "If another program wrote to the file, put it back as it was."
        else:
            undo = "If the state folder is a copy or was restored, use the one that wrote the file last."
        add = cursor_command("add", self._cursor)
        return f"{undo}\nTo go on in a new file from this folder's cursor, move the file away and run: {add}"


def _tail_checksum(descriptor: int, end: int) -> int:
    return zlib.crc32(os.pread(descriptor, min(_TAIL_BYTES, end), max(0, end - _TAIL_BYTES)))
