"""Only one run at a time owns a stream. It does so through a folder's lock, or through a database's lease."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tailrace.actors.runtime.actor import Tell
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.state_lock import StateLock
from tailrace.actors.store.location import FolderLocation, LeaseId, locate
from tailrace.protocol.messages import Failed


class Ownership(ABC):
    """A run's claim on its stream. It outlives each supervisor, since a run that loses a lease starts a new one.

    The main thread calls `begin`, `decide` and `close`, while no supervisor runs. The supervisor calls the rest.
    """

    is_paused = False
    """Whether the holder before this supervisor was paused. A takeover must not resume the stream."""

    @property
    def lease(self) -> LeaseId | None:
        """The lease that `acquire` has taken, if the state has leases."""
        return None

    def begin(self, config: PipelineConfig, sockets: SocketFolder) -> PipelineConfig:
        """Prepare for a new supervisor, and return the config of its processes."""
        return config

    @abstractmethod
    def attach(self, tell: Tell) -> None:
        """Raise if another run is in the way. From now on, `tell` wakes the supervisor when an answer here changes."""

    @property
    def is_reachable(self) -> bool:
        """Whether the state can be read, which the processes need for their checks."""
        return True

    @abstractmethod
    def acquire(self, status: Callable[[], dict[str, Any]]) -> bool:
        """Return whether the run owns the stream. If not, it keeps trying in the background."""

    @abstractmethod
    def announce(self, sockets: SocketFolder) -> None:
        """Let commands find the cluster."""

    def publish(self, status: Callable[[], dict[str, Any]], *, at_once: bool = False) -> None:  # noqa: B027
        """Offer the cluster's status to other machines."""

    def status(self) -> dict[str, Any]:
        """Return the fields of `status` that name this run's role, the holder and the standbys."""
        return {}

    @property
    def seconds_left(self) -> float | None:
        """How long the run may write unless its lease is renewed, if it has one."""
        return None

    def loss(self) -> Failed | None:
        """Return why this run's processes must end at once, if they must."""
        return None

    def is_in_doubt(self, failure: Failed) -> bool:
        """Return whether a process's failure may mean that the run does not own the stream. `decide` then finds out."""
        return False

    def decide(self, failure: Failed) -> Failed | None:
        """Return the failure that ends the run after a loss or a doubt, or None if a new supervisor should start."""
        return failure

    @property
    @abstractmethod
    def is_held(self) -> bool:
        """Whether the run has taken the lock or the lease, and has not released it."""

    @abstractmethod
    def read_last_run(self) -> bytes | None:
        """Return the record of how the last run ended."""

    @abstractmethod
    def save_last_run(self, record: bytes) -> None:
        """Replace that record. It is only informative, so this never fails."""

    @abstractmethod
    def release(self) -> None:
        """Let the next run own the stream. A second call does nothing."""

    def close(self) -> None:
        """Release the stream, and whatever `begin` has created."""
        self.release()


class FolderOwnership(Ownership):
    """The lock of a state folder. A second run fails at once, and the lock is never lost."""

    def __init__(self, location: FolderLocation) -> None:
        self._location = location
        self._lock = StateLock(location.folder)

    def attach(self, tell: Tell) -> None:
        if self._location.exists():
            self._lock.acquire()

    def acquire(self, status: Callable[[], dict[str, Any]]) -> bool:
        self._lock.acquire()
        return True

    def announce(self, sockets: SocketFolder) -> None:
        self._lock.announce(sockets)

    @property
    def is_held(self) -> bool:
        return self._lock.is_held

    def read_last_run(self) -> bytes | None:
        return self._location.read_last_run()

    def save_last_run(self, record: bytes) -> None:
        """Overwrite the file in place, since a full disk has no space but that of the old record."""
        with suppress(OSError):
            self._location.folder.last_run.write_bytes(record)

    def release(self) -> None:
        self._lock.release()


def ownership_of(config: PipelineConfig) -> Ownership:
    """Return the claim of a run with this config. Raise if its state database cannot be used."""
    if isinstance(location := locate(config.state), FolderLocation):
        return FolderOwnership(location)
    from tailrace.actors.supervisor.standby import LeaseOwnership

    return LeaseOwnership(config)
