"""With a state database, a run's local files are in a private temporary folder, and none of them outlives a lease."""

import mmap
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder, StateFolder, take_lock
from tailrace.protocol.errors import TailraceError

_PREFIX = "tailrace-scratch-"
_CLOCK = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC


def lease_clock() -> float:
    """Return the time in seconds on a clock that all processes share, and that runs while the machine is suspended."""
    return time.clock_gettime(_CLOCK)


def spill_folder(config: PipelineConfig) -> Path:
    """Return the folder for data that is too large for memory."""
    return Path(config.scratch, "spill") if config.scratch else StateFolder(config.state).spill


def lease_expired() -> TailraceError:
    """Return the error of a holder whose deadline has passed."""
    return TailraceError("the lease was not renewed in time.", code="state.fenced")


class LeaseDeadline:
    """The time on `lease_clock` until which this run may write. It is shared memory, which only the supervisor sets.

    So a sink stops in time even if its supervisor is frozen.
    """

    def __init__(self, scratch: str) -> None:
        os.makedirs(scratch, mode=0o700, exist_ok=True)  # If it was deleted, the run starts over with a new one.
        with open(Path(scratch, "deadline"), "a+b") as file:
            if not file.tell():
                file.write(bytes(8))
                file.flush()
            self._seconds = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")

    def extend(self, deadline: float) -> None:
        """Set a later deadline."""
        self._seconds[0] = deadline

    def expire(self) -> None:
        """Let the deadline pass at once."""
        self._seconds[0] = 0.0

    @property
    def seconds_left(self) -> float:
        """The time until the deadline. It is negative afterwards."""
        return self._seconds[0] - lease_clock()

    @property
    def has_passed(self) -> bool:
        """Whether another run may hold the lease by now."""
        return self.seconds_left < 0


class ScratchFolder:
    """A new, empty folder. It is locked while it is in use, so that a later run can remove those of killed runs."""

    def __init__(self, sockets: SocketFolder) -> None:
        try:
            _remove_abandoned()
            self.path = tempfile.mkdtemp(prefix=_PREFIX)
            self._descriptor = os.open(self.path, os.O_RDONLY)
            take_lock(self._descriptor, 1)
            Path(self.path, "sockets").write_bytes(os.fsencode(sockets.path))
            self.deadline = LeaseDeadline(self.path)
        except OSError as error:
            message = f"the run's temporary folder cannot be created: {error.strerror}."
            raise TailraceError(message, code="state.unusable", hint="Set TMPDIR to a folder that has room.") from None

    def remove(self) -> None:
        """Delete the folder and all that it holds."""
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._descriptor)


def _remove_abandoned() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                # A folder that is not locked yet does not name its sockets yet either.
                if os.fstat(descriptor).st_uid == os.geteuid() and take_lock(descriptor):
                    SocketFolder(os.fsdecode((path / "sockets").read_bytes())).remove()
                    shutil.rmtree(path)
            finally:
                os.close(descriptor)
