"""A stream's state is in a folder or in a database. Code outside the store reaches both through `StateLocation`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from tailrace.actors.runtime.control import ClusterGoneError, ask
from tailrace.actors.runtime.discovery import find_cluster
from tailrace.actors.runtime.folders import SocketFolder, StateFolder
from tailrace.actors.runtime.state_lock import StateLock
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.messages import Command
from tailrace.protocol.state_option import is_state_url, resembles_url

LeaseId = tuple[int, str]
"""The generation of a lease, and the id of the run that holds it."""


class StateLocation(ABC):
    """The place that `--state` names. Creating an instance reads nothing."""

    state: str
    """The value of `--state`. It may hold a password, so it is never shown."""
    name: str
    """How messages name this place."""
    absolute: str
    """Like `state`, but it names the same place after the working directory changes."""

    @abstractmethod
    def exists(self) -> bool:
        """Return whether a run has used this place. Refuse one that this release cannot read, without changing it."""

    @abstractmethod
    def require(self) -> None:
        """Raise `state.not_found` unless a run has used this place."""

    @abstractmethod
    def has_store(self) -> bool:
        """Return False if no run has opened a store here, so that no destination can hold this stream's changes."""

    @abstractmethod
    def stream(self) -> str | None:
        """Return the stream's id, once it has a position."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[LeaseId | None]:
        """Keep every run out for the length of a block, or raise `state.locked`. It yields `open_store`'s `lease`."""

    @abstractmethod
    def clear(self, lease: LeaseId | None) -> None:
        """Delete the stream. The caller, or its supervisor, holds the lock or the lease, and has no store open."""

    @abstractmethod
    def read_last_run(self) -> bytes | None:
        """Return the record of how the last run ended, if it can be read."""

    @abstractmethod
    def find_cluster(self) -> SocketFolder | None:
        """Return the sockets of the cluster that runs the stream, or None. Raise if one runs but cannot be reached."""

    def running_status(self) -> dict[str, Any] | None:
        """Return the status of the cluster that runs the stream, or None if none does."""
        if sockets := self.find_cluster():
            with suppress(ClusterGoneError):
                return dict(ask(sockets, Command("status")))
        return None

    def is_running(self) -> bool:
        """Return whether a cluster runs the stream."""
        return self.find_cluster() is not None

    def roles(self) -> dict[str, Any]:
        """Return the fields of a stopped stream's `status` that name its holder and its standbys."""
        return {}

    @abstractmethod
    def path_in_cursor(self, path: str) -> Path:
        """Return a destination's path as its cursor's name has it."""

    def path_from_cursor(self, path: str) -> Path:
        """Return the absolute path for a result of `path_in_cursor`."""
        return Path(path)

    def creates(self, folder: Path) -> bool:
        """Return whether a run creates this folder for its state."""
        return False

    def require_cluster(self) -> SocketFolder:
        """Return the sockets of the cluster that runs the stream. Raise if there is no such place or cluster."""
        self.require()
        if (sockets := self.find_cluster()) is None:
            raise self.not_running()
        return sockets

    def not_running(self, flags: str = "") -> TailraceError:
        """Return the error for a stream that no cluster runs. `flags` go into the command that its hint suggests."""
        hint = f"Check --state, or start a cluster: {command(f'run SOURCE {flags}'.strip(), self.state)}"
        return TailraceError(f"no cluster runs on {self.name}.", code="cluster.not_running", hint=hint)


class FolderLocation(StateLocation):
    """A state folder on this machine."""

    def __init__(self, path: str) -> None:
        self.folder = StateFolder(path)
        self.state, self.name, self.absolute = path, path, str(self.folder.path)

    def exists(self) -> bool:
        return self.folder.exists()

    def require(self) -> None:
        self.folder.require()

    def has_store(self) -> bool:
        return self.folder.has_store()

    def stream(self) -> str | None:
        return self.folder.stream()

    @contextmanager
    def lock(self) -> Iterator[None]:
        with StateLock(self.folder):
            yield

    def clear(self, lease: LeaseId | None) -> None:
        self.folder.clear()

    def read_last_run(self) -> bytes | None:
        try:
            return self.folder.last_run.read_bytes()
        except OSError:
            return None

    def find_cluster(self) -> SocketFolder | None:
        return find_cluster(self.folder)

    def path_in_cursor(self, path: str) -> Path:
        """The path is relative if it is near the state folder, so that both can move together."""
        absolute, home = Path(os.path.abspath(path)), Path(os.path.abspath(self.folder.path)).parent
        return absolute.relative_to(home) if absolute.is_relative_to(home) else absolute

    def path_from_cursor(self, path: str) -> Path:
        return Path(os.path.abspath(self.folder.path)).parent / path

    def creates(self, folder: Path) -> bool:
        return folder == self.folder.path


def locate(state: str | os.PathLike[str]) -> StateLocation:
    """Return the place that a value of `--state` names."""
    if not is_state_url(text := os.fspath(state)):
        # As a folder, it would show its password, and each machine would run a stream of its own.
        if resembles_url(text) and not os.path.isdir(text):
            hint = "Start a URL with postgresql:// or mysql://. Start a folder of such a name with ./"
            raise UsageError("the state looks like a mistyped URL.", code="state.invalid_url", hint=hint)
        return FolderLocation(text)
    from tailrace.actors.store.shared.location import DatabaseLocation

    return DatabaseLocation(text)
