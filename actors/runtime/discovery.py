"""Find the cluster that runs on a state folder."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from tailrace.actors.runtime.folders import SocketFolder, StateFolder, another_user
from tailrace.protocol.errors import TailraceError

_CONNECT_TIMEOUT = 5.0
"""A cluster binds deleted sockets again well within this time."""


def find_cluster(folder: StateFolder) -> SocketFolder | None:
    """Return the sockets of the cluster that runs on the folder, or None. Raise if one runs but cannot be reached.

    The lock decides whether a cluster runs, because its sockets may be deleted, or hidden from this process.
    """
    deadline = time.monotonic() + _CONNECT_TIMEOUT
    while announced := read_announcement(folder):
        is_running = partial(_is_locked_by, folder, announced)
        for path in _socket_paths(folder, *announced):
            if (sockets := SocketFolder(path, is_running)).accepts():
                return sockets
        if not is_running():
            break
        if time.monotonic() > deadline:
            raise TailraceError(
                f"a cluster is running on {folder.name}, but its sockets in {announced[1]} cannot be reached.",
                code="cluster.unreachable",
                hint="Run this command as the cluster's user, on its machine and in its container. If it is suspended, "
                "resume it. To stop it without its sockets, send SIGTERM to its tailrace run.",
            )
        time.sleep(0.05)
    return None


def read_announcement(folder: StateFolder) -> tuple[str, str] | None:
    """Return the paths of the state folder and of the sockets, as the cluster sees them."""
    try:
        state, _, sockets = os.fsdecode(folder.announcement.read_bytes()).partition("\0")
    except OSError:
        return None
    return (state, sockets) if sockets else None


def _socket_paths(folder: StateFolder, state: str, sockets: str) -> Iterator[str]:
    """Yield each path that may lead to the sockets. Another mount namespace (PrivateTmp) is reached through /proc."""
    if folder.is_at(state):
        yield sockets
    with suppress(OSError):
        # Inode numbers repeat across file systems, so some of these processes may hold another file's lock.
        pattern = rf"FLOCK +ADVISORY +WRITE +(\d+) \w+:\w+:{folder.lock_file.stat().st_ino} "
        for pid in re.findall(pattern, Path("/proc/locks").read_text()):
            if folder.is_at(f"/proc/{pid}/root{state}"):
                yield f"/proc/{pid}/root{sockets}"


def _is_locked_by(folder: StateFolder, announced: tuple[str, str]) -> bool:
    """Return whether the cluster that made this announcement still holds the lock."""
    try:
        with folder.lock_file.open("rb") as file:
            # A copy that is made of hard links shares the lock with the original.
            if os.fstat(file.fileno()).st_nlink == 1 or folder.is_at(announced[0]):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return read_announcement(folder) == announced
    except PermissionError:
        raise another_user() from None
    except OSError:
        pass
    return False
