"""The base class of every reader, and its lifecycle."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.lifecycle import TRANSITIONS, Reason, State
from tailrace.protocol.state.reader_state import ReaderCheckpoint, ReaderState

if TYPE_CHECKING:
    from tailrace.protocol.batch.events import Events

PAUSE = 0.1
"""The usual time, in seconds, for which `poll()` waits when it has nothing to return."""


class Reader:
    """A source of batches, which `name` identifies in logs and in `status`. In a cluster, its own actor calls it.

    One thread calls, in this order: `initialize()`, `resume_from()` unless the stream is new, `start()`, `poll()` until
    the state is STOPPED, and `destroy()`. Any thread may call `stop()` or read the properties, at any time.

    The state is STOPPED before `start()`, then RUNNING. It is STOPPING while a reader that has finished, or was told to
    stop, still has records to return. Then the reader completes: it is STOPPED for good, and has a `reason`.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._state = State.STOPPED
        self._reason: Reason | None = None
        self._callback: Callable[[], object] | None = None
        self._observer: Callable[[State], object] | None = None
        """The hosting actor sets this, to report each transition."""
        self._lock = threading.RLock()
        self._checkpoint = ReaderCheckpoint(None, ReaderState())

    @property
    def name(self) -> str:
        """The name that the reader was given."""
        return self._name

    @property
    def state(self) -> State:
        """STOPPED, RUNNING or STOPPING."""
        return self._state

    @property
    def reason(self) -> Reason | None:
        """Why the reader completed, or None if it has not."""
        return self._reason

    def upon_completion(self, callback: Callable[[], object]) -> None:
        """Call `callback` once, on the thread that completes the reader, or now if it has completed.

        A reader takes only one callback. A second raises RuntimeError.
        """
        with self._lock:
            if self._callback is not None:
                raise RuntimeError(f"the reader {self.name!r} already has a completion callback")
            self._callback = callback
            completed = self._reason is not None
        if completed:
            callback()

    def initialize(self) -> None:
        """Check that the source can be read, and raise TailraceError if not. This writes nothing."""

    def resume_from(self, checkpoint: ReaderCheckpoint) -> None:
        """Continue after the batches of an earlier run or reader. `checkpoint` is a pair (position, reader_state).

        The position is the last batch's. The state merges every batch's `reader_state`, in which None deletes a key.
        """
        position, stored = checkpoint
        self._checkpoint = ReaderCheckpoint(position, ReaderState(stored))

    def start(self) -> None:
        """Move to RUNNING. A reader that has completed stays STOPPED."""
        self._transition(State.RUNNING)

    def poll(self) -> RawBatch | None:
        """Return the next batch, or None if there is none after a short wait. A batch may only move the position."""
        raise NotImplementedError

    def decode(self, batch: RawBatch) -> "Events":
        """Return the events of a batch that `poll()` returned."""
        from tailrace.protocol.batch.events import Events
        from tailrace.protocol.binlog.rows.decode import Decoder

        return Events.from_batch(Decoder().decode(batch.layouts, batch.records))

    def stop(self) -> None:
        """Complete now. What was read but not yet returned is read again by the next run."""
        self._complete(Reason.STOPPED)

    def destroy(self) -> None:
        """Release connections and files."""

    def _transition(self, state: State) -> bool:
        """Move to `state` if the lifecycle allows it, and return whether it did."""
        with self._lock:
            if self._reason is not None or state not in TRANSITIONS[self._state]:
                return False
            self._state = state
            if self._observer:
                self._observer(state)
            return True

    def _complete(self, reason: Reason) -> None:
        """Move to STOPPED for good. Only the first call runs the callback."""
        with self._lock:
            if self._reason is not None:
                return
            self._transition(State.STOPPED)
            self._reason = reason
            callback = self._callback
        try:
            if callback is not None:
                callback()
        finally:
            self._on_completed()

    def _on_completed(self) -> None:
        """This hook runs once, after the callback, even if that raised."""
