"""The state folder, which outlives a run, and the folder of sockets, which does not."""

import fcntl
import os
import re
import shlex
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from tailrace.protocol.errors import TailraceError

FORMAT = 1
_FORMAT_PREFIX = "tailrace state "
_SOCKET_PREFIX = "tailrace-"
_LONGEST_SOCKET_PARENT = 70
"""An ipc path has at most 103 bytes on some systems."""
_ANOTHER_USER = "the cluster belongs to another user. Run this command as that user."
_LOCK_SECONDS = 1.0
"""A command that tests the lock holds it for a moment."""
_REACH_SECONDS = 5.0
"""Deleted sockets are back well within this time."""


def take_lock(descriptor: int, seconds: float = 0) -> bool:
    """False if another holds it all that time. A killed process does so until its last write to the disk returns."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)


def _lock_holders(path: Path) -> Iterator[int]:
    """The processes that may hold a lock on this file. Inode numbers repeat across file systems, so some may not."""
    with suppress(OSError):
        pattern = rf"FLOCK +ADVISORY +WRITE +(\d+) \w+:\w+:{path.stat().st_ino} "
        yield from map(int, re.findall(pattern, Path("/proc/locks").read_text()))


def sync_folder(path: Path) -> None:
    """Make the folder's entries durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _replace(path: Path, contents: bytes) -> None:
    draft = path.with_suffix(".new")
    with draft.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


class SocketFolder:
    """A folder that only its owner can enter.

    It lies in the temporary folder, because the state folder's path may be too long for a socket, and its file system
    may not support one. `is_running` tells whether the cluster runs while the folder is deleted.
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
        parent = tempfile.gettempdir()
        fits = len(os.fsencode(parent)) <= _LONGEST_SOCKET_PARENT and parent.isascii() and os.path.isdir(parent)
        return cls(tempfile.mkdtemp(prefix=_SOCKET_PREFIX, dir=parent if fits else "/tmp"))

    def restore(self) -> None:
        """Create the folder again if it was deleted. Raises if another user has taken its name meanwhile."""
        with suppress(OSError):
            os.makedirs(self.path, mode=0o700)
        with suppress(OSError):
            if os.lstat(self.path).st_uid != os.geteuid():
                raise TailraceError(
                    f"the folder of sockets, {self.path}, now belongs to another user, so it is not safe to use.\n"
                    "Run the same command again: it creates a new folder, and resumes with nothing lost."
                )

    def alive(self) -> bool:
        """Whether the cluster still runs."""
        return self.accepts() or self._is_running()

    def accepts(self) -> bool:
        """Whether a supervisor listens here; the kernel says so even if the supervisor is too busy to."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(f"{self.path}/control")
            except BlockingIOError:
                pass
            except PermissionError:
                raise TailraceError(_ANOTHER_USER) from None
            except OSError:
                return False
        return True

    def remove(self) -> None:
        folder = Path(self.path)
        with suppress(OSError):
            if folder.name.startswith(_SOCKET_PREFIX):
                for entry in filter(Path.is_socket, folder.iterdir()):
                    entry.unlink(missing_ok=True)
                folder.rmdir()


class StateFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = Path(path).absolute()
        self.store = self.path / "store.db"
        self.spill = self.path / "spill"
        self.last_run = self.path / "last-run"
        self._stream = self.path / "store.id"
        self._format = self.path / "format"
        self._cluster = self.path / "cluster"
        self._lock_file = self.path / "lock"
        self._lock: int | None = None

    @property
    def flag(self) -> str:
        """What a command in a remedy needs in order to mean this folder."""
        return "" if self.name == ".tailrace" else f" --state {shlex.quote(self.name)}"

    def aim(self, text: str) -> str:
        """Make the commands in a remedy mean this folder, where its writer did not know it."""
        return re.sub(r"\btailrace (?:reset|seek|skip|snapshot)\b(?! --state)", lambda at: at[0] + self.flag, text)

    def exists(self) -> bool:
        """Whether this is a state folder. One that this release cannot read is refused, untouched."""
        try:
            text = self._format.read_text(errors="replace")
        except FileNotFoundError:
            if not any(map(os.path.lexists, (self.store, self.spill, self._cluster))):
                return False
            text = ""
        except OSError as error:
            raise self._unusable(error) from None
        version = text.removeprefix(_FORMAT_PREFIX).strip()
        if not text.startswith(_FORMAT_PREFIX) or not version.isdecimal():
            raise TailraceError(f"{self.name} is not a state folder of Tailrace's. Choose another with --state.")
        if int(version) > FORMAT:
            raise TailraceError(
                f"{self.name} was written by a newer Tailrace (format {version}; this one reads {FORMAT}). "
                "Upgrade Tailrace, or choose another folder with --state."
            )
        return True

    def require(self) -> None:
        if not self.exists():
            raise TailraceError(
                f"there is no state folder at {self.name}. Name the run's folder with --state, or start a run first."
            )

    def lock(self) -> None:
        """Make the folder if need be, and keep others out until `unlock()` or the end of this process."""
        if self._lock is not None:
            return
        known = self.exists()
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self._lock_file, os.O_RDWR | os.O_CREAT, 0o600)
            if not take_lock(descriptor, _LOCK_SECONDS):
                os.close(descriptor)
                raise TailraceError(
                    f"the state folder {self.name} is in use by another run.\n"
                    f"To end that run: tailrace stop{self.flag}\n"
                    "To run beside it, choose another folder with --state."
                )
            self._lock = descriptor
            self._clear_announcement()
            if not known:
                _replace(self._format, f"{_FORMAT_PREFIX}{FORMAT}\n".encode())
                sync_folder(self.path.parent)
        except OSError as error:
            raise self._unusable(error) from None

    @property
    def holds_lock(self) -> bool:
        return self._lock is not None

    def unlock(self) -> None:
        if self._lock is not None:
            self._cluster.unlink(missing_ok=True)
            os.close(self._lock)
            self._lock = None

    def announce(self, sockets: SocketFolder) -> None:
        """Say where the running cluster's sockets are. The caller holds the lock."""
        try:
            self._cluster.write_bytes(os.fsencode(self.path) + b"\0" + os.fsencode(sockets.path))
        except OSError as error:
            raise self._unusable(error) from None

    def running(self) -> SocketFolder | None:
        """The sockets of the cluster that runs here, or None. Raises if one runs and cannot be reached.

        The lock decides whether a cluster runs, since its sockets may be deleted or hidden from this process.
        """
        deadline = time.monotonic() + _REACH_SECONDS
        while announced := self._announced():
            is_running = partial(self._is_held_by, announced)
            for path in self._paths_to_sockets(*announced):
                if (sockets := SocketFolder(path, is_running)).accepts():
                    return sockets
            if not is_running():
                break
            if time.monotonic() > deadline:
                raise TailraceError(
                    f"a cluster is running on {self.name}, but its sockets in {announced[1]} cannot be reached.\n"
                    "Run this command as the cluster's user, on its machine and in its container. If it is suspended, "
                    "resume it. To stop it without its sockets, send SIGTERM to its tailrace run."
                )
            time.sleep(0.05)
        return None

    def stream(self) -> str | None:
        """The stream that has begun here. Kept beside the store, so that a lost store is not taken for a new one."""
        try:
            return self._stream.read_text(errors="replace").strip()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(error) from None

    def begin(self, stream: str) -> None:
        """Call once the store durably has the stream's first position, and before anything is delivered."""
        try:
            _replace(self._stream, f"{stream}\n".encode())
        except OSError as error:
            raise self._unusable(error) from None

    def has_store(self) -> bool:
        """Whether there is a store, or should be."""
        return self.store.exists() or self.stream() is not None

    def clear(self) -> None:
        """Forget the stream. The caller holds the lock."""
        self._stream.unlink(missing_ok=True)
        self.last_run.unlink(missing_ok=True)
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self.store}{suffix}").unlink(missing_ok=True)
        shutil.rmtree(self.spill, ignore_errors=True)

    def _announced(self) -> tuple[str, str] | None:
        """The paths of the state folder and of the sockets, as the cluster sees them."""
        try:
            state, _, sockets = os.fsdecode(self._cluster.read_bytes()).partition("\0")
        except OSError:
            return None
        return (state, sockets) if sockets else None

    def _is_at(self, path: str) -> bool:
        """False for a copy of this folder, which must not lead to the cluster that runs on the original."""
        try:
            return self.path.samefile(path)
        except OSError:
            return False

    def _paths_to_sockets(self, state: str, sockets: str) -> Iterator[str]:
        """The files of a cluster in another mount namespace, as under PrivateTmp, are reached through /proc."""
        if self._is_at(state):
            yield sockets
        for pid in _lock_holders(self._lock_file):
            if self._is_at(f"/proc/{pid}/root{state}"):
                yield f"/proc/{pid}/root{sockets}"

    def _is_held_by(self, announced: tuple[str, str]) -> bool:
        """Whether the cluster that made this announcement still holds the lock."""
        try:
            with self._lock_file.open("rb") as file:
                # A copy that is made of hard links shares the lock with the original.
                if os.fstat(file.fileno()).st_nlink == 1 or self._is_at(announced[0]):
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return self._announced() == announced
        except PermissionError:
            raise TailraceError(_ANOTHER_USER) from None
        except OSError:
            pass
        return False

    def _clear_announcement(self) -> None:
        """Remove what a killed cluster left, so that the lock's new holder is not taken for that cluster."""
        if (announced := self._announced()) and self._is_at(announced[0]):
            with suppress(TailraceError):
                if not (stale := SocketFolder(announced[1])).accepts():
                    stale.remove()
        self._cluster.unlink(missing_ok=True)

    def _unusable(self, error: OSError) -> TailraceError:
        return TailraceError(
            f"the state folder {self.name} cannot be used: {error.strerror}. Fix that, or choose another with --state."
        )
