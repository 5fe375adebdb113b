"""Runs several readers as one."""

from collections.abc import Iterable
from contextlib import ExitStack

from tailrace.actors.readers.reader import Reader
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.state.reader_state import ReaderCheckpoint, ReaderState


class ChainedReader(Reader):
    """Runs `readers` in turn. Each starts when the previous one has completed, and resumes from its last batch.

    `initialize()` and `destroy()` apply to all of them. If one fails, the chain fails and starts no other.
    """

    def __init__(self, readers: Iterable[Reader], name: str = "chain") -> None:
        super().__init__(name)
        self._readers = list(readers)
        self._remaining = iter(self._readers)
        self._current: Reader | None = None

    def initialize(self) -> None:
        for reader in self._readers:
            reader.initialize()

    def start(self) -> None:
        if self._transition(State.RUNNING):
            self._start_next()

    def poll(self) -> RawBatch | None:
        if self.state is State.STOPPED or self._current is None:
            return None
        if self._current.reason is Reason.FAILED:
            # The next reader must not start, since this one has not returned everything.
            self._complete(Reason.FAILED)
            return None
        if self._current.reason is not None:
            self._start_next()
            return None
        batch = self._current.poll()
        if batch is not None and self._current is not self._readers[-1]:
            self._checkpoint = self._checkpoint._replace(position=batch.position)
            self._checkpoint.reader_state.apply(batch.reader_state)
            self._checkpoint.reader_state.take_changes()
        return batch

    def stop(self) -> None:
        with self._lock:
            self._transition(State.STOPPING)
            current = self._current
        try:
            if current:
                current.stop()
        finally:
            super().stop()

    def destroy(self) -> None:
        with ExitStack() as stack:
            for reader in self._readers:
                stack.callback(reader.destroy)

    def _start_next(self) -> None:
        with self._lock:
            if self.state is not State.RUNNING:
                return
            self._current = reader = next(self._remaining, None)
        if reader is None:
            self._complete(Reason.FINISHED)
        else:
            reader.resume_from(ReaderCheckpoint(self._checkpoint.position, ReaderState(self._checkpoint.reader_state)))
            reader.start()
