"""The lock that allows only one run, or one command that changes the stream, on a state folder."""

import os
from contextlib import suppress
from typing import Self

from tailrace.actors.runtime.discovery import read_announcement
from tailrace.actors.runtime.folders import SocketFolder, StateFolder, take_lock
from tailrace.protocol.errors import TailraceError, command

_LOCK_TIMEOUT = 1.0
"""A command that tests the lock holds it for a moment."""


class StateLock:
    """An exclusive lock on a state folder. The kernel releases it when the process ends."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    @property
    def is_held(self) -> bool:
        """Whether this object holds the lock."""
        return self._descriptor is not None

    def acquire(self) -> None:
        """Create the folder if necessary, and lock it. A second call does nothing."""
        if self.is_held:
            return
        folder = self._folder
        is_new = not folder.exists()
        try:
            folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(folder.lock_file, os.O_RDWR | os.O_CREAT, 0o600)
            if not take_lock(descriptor, _LOCK_TIMEOUT):
                os.close(descriptor)
                hint = f"Stop that run first: {command('stop', folder.name)}\n"
                hint += "To start a second run beside it, choose another folder with --state."
                message = f"the state folder {folder.name} is in use by another run."
                raise TailraceError(message, code="state.locked", hint=hint)
            self._descriptor = descriptor
            self._clear_announcement()
            if is_new:
                folder.save_format()
        except OSError as error:
            raise folder.unusable(error) from None

    def announce(self, sockets: SocketFolder) -> None:
        """Record where the running cluster's sockets are, for `find_cluster`. The lock must be held."""
        try:
            self._folder.announcement.write_bytes(os.fsencode(f"{self._folder.path}\0{sockets.path}"))
        except OSError as error:
            raise self._folder.unusable(error) from None

    def release(self) -> None:
        """Remove the announcement and unlock the folder, if the lock is held."""
        if self._descriptor is not None:
            self._folder.announcement.unlink(missing_ok=True)
            os.close(self._descriptor)
            self._descriptor = None

    def _clear_announcement(self) -> None:
        """Remove what a killed cluster left, so that the lock's new holder is not taken for that cluster."""
        if (announced := read_announcement(self._folder)) and self._folder.is_at(announced[0]):
            with suppress(TailraceError):
                if not (stale := SocketFolder(announced[1])).accepts():
                    stale.remove()
        self._folder.announcement.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
