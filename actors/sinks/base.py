"""The interface between the sink actor and a destination."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.meter import Counts
from tailrace.actors.sinks.fence import WriterFence
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.checkpoint import Checkpoint, ResumeState
from tailrace.protocol.state.reader_state import SnapshotRequest
from tailrace.protocol.state.store_metadata import StoredBatch

RESUME_HINT = "Fix that, and run the same command again. It resumes with nothing lost."


class Capabilities(NamedTuple):
    """All that code outside a destination's package may know about the destination."""

    keeps_tables: bool = False
    """It keeps tables equal to the source's, so it needs a snapshot whenever the binlog cannot give a table's rows."""
    accepts_stale: bool = False
    """Its tables may differ from the source's after a `seek` or a `skip`, so that no snapshot is taken for it."""
    commit_interval: float = 2.0
    """The longest time, in seconds, between two flushes while batches keep coming."""
    writes_stdout: bool = False
    """Its process needs the run's standard output."""
    inherits_descriptors: bool = False
    """Its process needs the run's other open file descriptors."""
    serves_clients: bool = False
    """Its sink is a `ServerDestination`."""
    client_cursors: tuple[str, ...] = ()
    """The cursors of clients that must get the stream from its start, even if they connect later."""
    duplicate_hint: str = ""
    """How to keep two entries of `--to` whose cursors would have the same name."""
    ignores_cascades: bool = False
    """Its tables keep the rows that a foreign-key cascade changes as they were, so that no repair is taken for that."""
    uses_local_disk: bool = False
    """It keeps files on this machine, which a standby on another machine would not have."""
    commit_every: float = 0.0
    """The seconds for which a written batch waits for its flush, unless someone waits for it. See `CommitSchedule`."""


class SinkStopped(Exception):
    """The output's reader has gone, or a stop interrupted a write. The batch is not acknowledged, and the run ends."""


class UnavailableError(TailraceError):
    """The destination may work later. The sink is closed, and reopened at its last acknowledgement after a wait."""

    code = "destination.unavailable"

    def __init__(self, text: str = "", *, retry_after: float = 0, hint: str = "") -> None:
        super().__init__(text, hint=hint)
        self.retry_after = retry_after
        """The shortest wait in seconds, if the destination asked for one."""


class RewindRequested(Exception):
    """The sink asks to be closed and reopened at its last acknowledgement, without a wait."""


class Destination:
    """The base class of every sink. Only `write` is required.

    The sink actor's thread makes every call, in this order: `check`, `open`, any number of `write`, `flush` and `idle`,
    then `close`. Batches come in commit order, and those that were not acknowledged come again after the next `open`.
    After an UnavailableError the actor calls `close`, waits, and calls `open`. Any other error parks the sink.
    """

    fence: WriterFence | None = None
    """Set by a sink that keeps a checkpoint. The actor flushes and acknowledges nothing until it `is_verified`."""

    heartbeat_interval: float = 0.0
    """Set by a sink that wants calls of `heartbeat`, to the seconds between them."""

    stopping: Callable[[], bool] = staticmethod(lambda: False)
    """Set by the actor. Returns whether the cluster is stopping. A call that may wait long should poll it."""

    flush_now: Callable[[], None] = staticmethod(lambda: None)
    """Set by the actor, for use in `write`. Calls `flush`, and saves its result with the previous batch's cursor."""

    commit_is_due: Callable[[], bool] = staticmethod(lambda: True)
    """Set by the actor, for use in `write`. Returns False while `Capabilities.commit_every` defers the next flush."""

    request_snapshot: Callable[[SnapshotRequest], int] = staticmethod(lambda _: 0)
    """Set by the actor, for use in `open`, `write` and `flush`. Returns when the request is durable.

    Its result is the last batch that was fetched before that, and whose `recovery` therefore lacks the request.
    A request whose id is saved or was lately served does nothing. A stream of binlog files raises `snapshot.no_server`.
    """

    def check(self) -> None:
        """Raise a TailraceError if the destination cannot be used. Write nothing."""

    def probe(self, state: ResumeState | None) -> None:
        """Connect and raise what `open` would, but write nothing. `doctor` calls this on its own thread, after `check`.

        `state` is None while a cluster runs, because the checkpoint would move during the comparison.
        """

    def read_checkpoint(self) -> Checkpoint | None:
        """Connect, and return the destination's checkpoint if it has one. Write nothing. `--recover` calls this."""
        return None

    def digest_of(self, stored: StoredBatch) -> int:
        """Return the digest that the checkpoint has once this batch is written."""
        return zlib.crc32(stored.batch.payload)

    def open(self, state: ResumeState) -> None:
        """Connect, and prepare for the batch after `state.seq`. A sink with a checkpoint asks its `WriterFence`."""

    def resumes_after(self, state: ResumeState) -> int:
        """Return the batch after which writing resumes. Called after `open`, so a sink can skip what it already has."""
        return self.fence.resumes_after if self.fence else state.seq

    def write(self, stored: StoredBatch) -> None:
        """Accept a batch. It need not be durable until `flush` returns. One for other cursors has no events."""
        raise NotImplementedError

    def heartbeat(self, time: float) -> None:
        """Accept a heartbeat. The batches so far have every change up to this Unix time. A `flush` follows."""

    def flush(self) -> bytes | None:
        """Make the written batches durable. Return the resume token, which the store saves with the cursor."""
        return None

    def delivered(self, written: int) -> int:
        """Return the last batch to acknowledge, given the last one written. Called after `flush`.

        A sink may hold back an open source transaction. It must not hold back a batch that ends at a transaction
        boundary, or a full store would wait for it forever.
        """
        return written

    def stale_tables(self) -> list[str]:
        """Return the tables that may differ from the source's until a snapshot. Another thread calls this."""
        return []

    def idle(self) -> None:
        """Check the connection, if that is useful. Called about once a second while there is nothing to write."""

    def close(self) -> None:
        """Release connections and files. This may follow an `open` that failed, and `open` may follow it."""


class ServerDestination(Destination):
    """A destination whose clients each fetch from their own cursor. It gets `check`, `serve`, `counts` and `close`."""

    def serve(self, sockets: SocketFolder, fail: Callable[[BaseException], object]) -> None:
        """Start serving on other threads, and return. Any of them may call `fail`, which parks the sink."""
        raise NotImplementedError

    def counts(self) -> list[Counts]:
        """Return counters for the metrics. Called from another thread, after `serve`."""
        return []


@contextmanager
def translating_write_errors(name: object, hint: str = RESUME_HINT) -> Iterator[None]:
    """Report an OSError as a failure to write the file `name`."""
    try:
        yield
    except OSError as error:
        message = f"{name} cannot be written: {error.strerror}."
        raise TailraceError(message, code="file.write_failed", hint=hint) from None


def folder_or_parent(root: Path, scheme: str) -> Path:
    """Return a destination's folder, or its parent if it is still to be created. A missing parent is likely a typo."""
    folder = root if os.path.lexists(root) else root.parent
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.lexists(folder) else "does not exist"
        hint = f"Create that folder, or give --to another path. For a relative path, write {scheme}://./FOLDER."
        raise TailraceError(f"{folder} {problem}.", code="file.no_folder", hint=hint)
    return folder
