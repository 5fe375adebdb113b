"""The base class of the binlog readers, which are written as one generator."""

import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import IO

from tailrace.actors.readers.reader import Reader
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.lifecycle import Reason, State

ReadLoop = Generator[RawBatch | None, None, None]
"""Yields batches, and None after each wait."""


class SteppedReader(Reader):
    """A reader whose `poll()` takes one step of a `ReadLoop`. It spills to `folder`, or to the system's if None."""

    def __init__(self, name: str, folder: Path | None) -> None:
        super().__init__(name)
        self._folder = folder
        self._loop: ReadLoop | None = None
        self._failure: Exception | None = None

    def _prepare(self) -> ReadLoop:
        """Return the loop, or raise the error that keeps the reader from starting."""
        raise NotImplementedError

    def start(self) -> None:
        if self._loop is None and self.reason is None:
            self._loop = self._prepare()
            super().start()

    def poll(self) -> RawBatch | None:
        if self._loop is None or self.state is State.STOPPED:
            return None
        if self._failure:
            raise self._failure
        try:
            return next(self._loop)
        except StopIteration:
            pass
        except Exception as error:
            # A generator that has raised looks finished, and a failed reader must not.
            self._failure = error
            raise
        self._transition(State.STOPPING)
        self._complete(Reason.FINISHED)
        return None

    def destroy(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.close()

    def _open_spill(self) -> IO[bytes]:
        """Open a file without a name, so that a killed run leaves nothing behind."""
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self._folder)
