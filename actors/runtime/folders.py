"""A run has two folders: the state folder, which outlives it, and the socket folder, which does not."""

import fcntl
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from tailrace.protocol.errors import TailraceError

FORMAT = 3
"""Format 2 added the audiences of batches. A release that ignored them would deliver batches to the wrong cursors.

Format 3 added fields to columns and DDL records. An older release would call them damaged, and suggest a reset.
"""
_FORMAT_PREFIX = "tailrace state "
_SOCKET_PREFIX = "tailrace-"
_MAX_SOCKET_PARENT = 70
"""An ipc path has at most 103 bytes on some systems."""


def another_user() -> TailraceError:
    """Return the error for a cluster whose lock or sockets this user may not open."""
    hint = "Run this command as that user."
    return TailraceError("the cluster belongs to another user.", code="cluster.another_user", hint=hint)


def take_lock(descriptor: int, seconds: float = 0) -> bool:
    """Lock a file, or return False after `seconds`. A killed process keeps its lock until its last write returns."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)


def sync_folder(path: Path) -> None:
    """Make the folder's entries durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, contents: bytes) -> None:
    """Replace a file's contents atomically and durably."""
    draft = path.with_suffix(".new")
    with draft.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


class SocketFolder:
    """The folder of a cluster's sockets, which only its owner can enter.

    It is in the temporary folder, because the state folder's path may be too long for a socket, and its file system
    may not support sockets. `is_running` tells whether the cluster runs even if this folder has been deleted.
    """

    def __init__(self, path: str, is_running: Callable[[], bool] = lambda: False) -> None:
        self.path = path
        self._is_running = is_running
        self.control = f"ipc://{path}/control"
        self.supervisor = f"ipc://{path}/supervisor"
        self.work = f"ipc://{path}/work"
        self.ordered = f"ipc://{path}/ordered"
        self.store = f"ipc://{path}/store"

    @classmethod
    def create(cls) -> Self:
        """Create a new, empty socket folder."""
        parent = tempfile.gettempdir()
        fits = len(os.fsencode(parent)) <= _MAX_SOCKET_PARENT and parent.isascii() and os.path.isdir(parent)
        return cls(tempfile.mkdtemp(prefix=_SOCKET_PREFIX, dir=parent if fits else "/tmp"))

    def restore(self) -> None:
        """Create the folder again if it was deleted. Raise if another user has taken its name in the meantime."""
        with suppress(OSError):
            os.makedirs(self.path, mode=0o700)
        with suppress(OSError):
            if os.lstat(self.path).st_uid != os.geteuid():
                message = f"the socket folder {self.path} now belongs to another user, so it is not safe to use."
                hint = "Run the same command again. It creates a new folder, and resumes with nothing lost."
                raise TailraceError(message, code="cluster.sockets_unsafe", hint=hint)

    def alive(self) -> bool:
        """Return whether the cluster still runs."""
        return self.accepts() or self._is_running()

    def accepts(self) -> bool:
        """Return whether a supervisor listens here. The kernel answers even if the supervisor is busy."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(f"{self.path}/control")
            except BlockingIOError:
                pass
            except PermissionError:
                raise another_user() from None
            except OSError:
                return False
        return True

    def remove(self) -> None:
        """Delete the sockets, and the folder if it holds nothing else."""
        folder = Path(self.path)
        with suppress(OSError):
            if folder.name.startswith(_SOCKET_PREFIX):
                for entry in filter(Path.is_socket, folder.iterdir()):
                    entry.unlink(missing_ok=True)
                folder.rmdir()


class StateFolder:
    """The layout of a state folder. `StateLock` locks it, and `find_cluster` finds the cluster that runs on it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = Path(path).absolute()
        self.store = self.path / "store.db"
        self.spill = self.path / "spill"
        self.last_run = self.path / "last-run"
        self.announcement = self.path / "cluster"
        self.lock_file = self.path / "lock"
        self._stream = self.path / "store.id"
        self._format = self.path / "format"

    def exists(self) -> bool:
        """Return whether this is a state folder. Refuse one that this release cannot read, without changing it."""
        return self._version() is not None

    def _version(self) -> int | None:
        try:
            text = self._format.read_text(errors="replace")
        except FileNotFoundError:
            if not any(map(os.path.lexists, (self.store, self.spill, self.announcement))):
                return None
            text = ""
        except OSError as error:
            raise self.unusable(error) from None
        version = text.removeprefix(_FORMAT_PREFIX).strip()
        if not text.startswith(_FORMAT_PREFIX) or not version.isdecimal():
            hint = "Choose another folder with --state."
            raise TailraceError(f"{self.name} is not a Tailrace state folder.", code="state.foreign_folder", hint=hint)
        if int(version) > FORMAT:
            message = f"{self.name} was written by a newer Tailrace (format {version}; this one reads {FORMAT})."
            hint = "Upgrade Tailrace, or choose another folder with --state."
            raise TailraceError(message, code="state.newer_format", hint=hint)
        return int(version)

    def require(self) -> None:
        """Raise unless this is a state folder."""
        if not self.exists():
            hint = "Name the run's folder with --state, or start a run first."
            raise TailraceError(f"there is no state folder at {self.name}.", code="state.not_found", hint=hint)

    def save_format(self) -> None:
        """Mark a new folder durably as a state folder of this release."""
        replace_file(self._format, f"{_FORMAT_PREFIX}{FORMAT}\n".encode())
        sync_folder(self.path.parent)

    def upgrade_format(self) -> None:
        """Mark an older release's folder as this release's, before its store is written. Refuse a newer one."""
        if self._format.exists() and self._version() != FORMAT:
            try:
                self.save_format()
            except OSError as error:
                raise self.unusable(error) from None

    def stream(self) -> str | None:
        """Return the stream's id. It is kept outside the store, so that a lost store is not taken for a new one."""
        try:
            return self._stream.read_text(errors="replace").strip()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self.unusable(error) from None

    def save_stream(self, stream: str) -> None:
        """Save the stream's id. Call this after its first position is durable, and before anything is delivered."""
        try:
            replace_file(self._stream, f"{stream}\n".encode())
        except OSError as error:
            raise self.unusable(error) from None

    def has_store(self) -> bool:
        """Return whether the folder has a store, or had one that is now missing."""
        return self.store.exists() or self.stream() is not None

    def clear(self) -> None:
        """Delete the stream and all of its files. The caller holds the lock."""
        for path in (self._stream, self.last_run, self.store, Path(f"{self.store}-wal"), Path(f"{self.store}-shm")):
            path.unlink(missing_ok=True)
        shutil.rmtree(self.spill, ignore_errors=True)

    def is_at(self, path: str) -> bool:
        """Return whether `path` is this very folder. A copy must not lead to the cluster that runs on the original."""
        try:
            return self.path.samefile(path)
        except OSError:
            return False

    def unusable(self, error: OSError) -> TailraceError:
        """Return the error to report when an operation on the folder has failed."""
        message = f"the state folder {self.name} cannot be used: {error.strerror}."
        return TailraceError(message, code="state.unusable", hint="Fix that, or choose another folder with --state.")
