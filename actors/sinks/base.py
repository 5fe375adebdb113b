"""The contract that every destination keeps."""

from collections.abc import Callable
from typing import NamedTuple

from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.meter import Counts
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.store_metadata import StoredBatch


class ResumeState(NamedTuple):
    """Where the store believes that a destination stands."""

    stream: str
    seq: int
    mark: bytes | None
    """What `flush()` returned with that batch; None for a destination that has never been opened."""
    end: int = 0
    """The last batch that the store is known to have had."""


class SinkClosed(Exception):
    """Whoever read the output has gone, which ends the run quietly."""


class SinkInterrupted(Exception):
    """A write gave up waiting because the cluster is stopping. Its batch is not acknowledged."""


class UnavailableError(TailraceError):
    """The destination may work later. The sink is closed, and after a wait opened at the last acknowledgement."""

    code = "destination.unavailable"

    def __init__(self, text: str = "", *, retry_after: float = 0, hint: str = "") -> None:
        super().__init__(text, hint=hint)
        self.retry_after = retry_after
        """The least wait in seconds, if the destination named one."""


class SinkRewinds(Exception):
    """The sink wants to be closed and opened at the last acknowledgement, with no wait."""


class Destination:
    """A plain object, called from one thread. Batches come in order, and come again unless a `flush()` followed."""

    stopping: Callable[[], bool] = staticmethod(lambda: False)
    """Whether the cluster wants this sink to stop. A write that may wait for long asks it now and then."""

    checkpoint: Callable[[], None] = staticmethod(lambda: None)
    """For use inside `write`: has `flush` called, and returns when its mark is saved with the batch before this one."""

    def check(self) -> None:
        """Raise TailraceError if the destination cannot be used. Writes nothing."""

    def probe(self, place: ResumeState | None) -> None:
        """For `doctor`, after `check`: reach the destination, and raise what `open` would. Writes nothing.

        `place` is None while a cluster runs, since the destination moves on while it is compared.
        """

    def open(self, place: ResumeState) -> None:
        """Get ready for the batch after `place`."""

    def resumes_after(self, place: ResumeState) -> int:
        """Asked after `open`. A sink that holds its own cursor may name a later batch, to skip what it has."""
        return place.seq

    def write(self, stored: StoredBatch) -> None:
        raise NotImplementedError

    def flush(self) -> bytes | None:
        """Make all that was written durable. The result is saved with the cursor."""
        return None

    def delivered(self, written: int) -> int:
        """Asked after `flush`: the last batch to acknowledge, given the last one written.

        A sink may hold back an open source transaction, but no batch that ends between two: see `Ledger.admits`.
        """
        return written

    def idle(self) -> None:
        """Called about once a second while there is nothing to write."""

    def close(self) -> None:
        """Release connections and files. It may follow an `open` that failed, and `open` may follow it."""


class ServerDestination(Destination):
    """A destination whose clients fetch for themselves, each from a cursor of its own: see `SERVED` in the ledger.

    It gets only `check`, `serve`, `counts` and `close`.
    """

    def serve(self, sockets: SocketFolder, fail: Callable[[BaseException], object]) -> None:
        """Returns at once. Any of its threads may call `fail`, which halts the cluster."""
        raise NotImplementedError

    def counts(self) -> list[Counts]:
        """For the metrics; asked from another thread, after `serve`."""
        return []
