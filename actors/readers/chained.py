"""Readers in turn."""

from collections.abc import Iterable
from contextlib import ExitStack

from tailrace.actors.readers.reader import Reader
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.position import ReaderCheckpoint


class ChainedReader(Reader):
    """Starts each reader when the one before has completed, from where that one left the stream."""

    def __init__(self, readers: Iterable[Reader], name: str = "chain") -> None:
        super().__init__(name)
        self._readers = list(readers)
        self._coming = iter(self._readers)
        self._current: Reader | None = None
        self._position = self._checkpoint.position
        self._notes: dict[str, bytes] = {}

    def initialize(self) -> None:
        for reader in self._readers:
            reader.initialize()

    def start(self) -> None:
        if self._move(State.RUNNING):
            self._position, self._notes = self._checkpoint.position, dict(self._checkpoint.notes)
            self._start_next()

    def poll(self) -> RawBatch | None:
        if self.state is State.STOPPED or self._current is None:
            return None
        if self._current.reason is Reason.FAILED:
            # The next reader would begin as if this one had handed over everything.
            self._complete(Reason.FAILED)
            return None
        if self._current.reason is not None:
            self._start_next()
            return None
        batch = self._current.poll()
        if batch is not None and self._current is not self._readers[-1]:
            self._remember(batch)
        return batch

    def stop(self) -> None:
        with self._lock:
            self._move(State.STOPPING)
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
            self._current = reader = next(self._coming, None)
        if reader is None:
            self._complete(Reason.FINISHED)
        else:
            reader.resume_from(ReaderCheckpoint(self._position, dict(self._notes)))
            reader.start()

    def _remember(self, batch: RawBatch) -> None:
        self._position = batch.position
        for name, note in batch.notes.items():
            if note is None:
                self._notes.pop(name, None)
            else:
                self._notes[name] = note
