"""The contract that every reader keeps."""

import threading
from collections.abc import Callable

from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.lifecycle import TRANSITIONS, Reason, State
from tailrace.protocol.position import ReaderCheckpoint

PAUSE = 0.1
"""The usual time, in seconds, for which `poll()` waits when there is nothing to hand over."""


class Reader:
    """A source of batches. A plain object: in a cluster, an actor of its own calls it.

    The calls come in this order, from one thread: `initialize()`, `resume_from()` (left out, the stream is new),
    `start()`, `poll()` until the state is STOPPED, `destroy()`. Only `stop()` may come from any thread, at any time.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._state = State.STOPPED
        self._reason: Reason | None = None
        self._callback: Callable[[], object] | None = None
        self._observer: Callable[[State], object] | None = None
        self._lock = threading.RLock()
        self._checkpoint = ReaderCheckpoint(None, {})

    @property
    def name(self) -> str:
        return self._name

    @property
    def state(self) -> State:
        return self._state

    @property
    def reason(self) -> Reason | None:
        """Why the reader completed, or None if it has not."""
        return self._reason

    def upon_completion(self, callback: Callable[[], object]) -> None:
        """Call `callback` once, on the thread that completes the reader; at once if it already has completed."""
        with self._lock:
            if self._callback is not None:
                raise RuntimeError(f"the reader {self.name!r} already has a completion callback")
            self._callback = callback
            completed = self._reason is not None
        if completed:
            callback()

    def initialize(self) -> None:
        """Check that the source can be read, and raise TailraceError if not. Writes nothing."""

    def resume_from(self, checkpoint: ReaderCheckpoint) -> None:
        """Go on from what earlier runs, or the readers before this one, made durable."""
        self._checkpoint = checkpoint

    def start(self) -> None:
        self._move(State.RUNNING)

    def poll(self) -> RawBatch | None:
        """The next batch, or None if there is none after a short wait."""
        raise NotImplementedError

    def stop(self) -> None:
        """Complete now. What was read but not handed over is read again by the next run."""
        self._complete(Reason.STOPPED)

    def destroy(self) -> None:
        """Release connections and files."""

    def _observe(self, observer: Callable[[State], object]) -> None:
        """For the hosting actor, which reports each transition."""
        self._observer = observer

    def _move(self, state: State) -> bool:
        """Make a transition if the lifecycle has it. A reader that has completed never runs again."""
        with self._lock:
            if self._reason is not None or state not in TRANSITIONS[self._state]:
                return False
            self._state = state
            if self._observer:
                self._observer(state)
            return True

    def _complete(self, reason: Reason) -> None:
        """Move to STOPPED for good. Only the first call fires the callback."""
        with self._lock:
            if self._reason is not None:
                return
            self._move(State.STOPPED)
            self._reason = reason
            callback = self._callback
        try:
            if callback is not None:
                callback()
        finally:
            self._on_completed()

    def _on_completed(self) -> None:
        """Runs once, after the callback, even if that raised."""
