"""What the readers of a log share: their work is one generator, and `poll()` takes a step of it."""

import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import IO

from tailrace.actors.readers.reader import Reader
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.lifecycle import Reason, State

Work = Generator[RawBatch | None, None, None]


class SteppedReader(Reader):
    def __init__(self, name: str, folder: Path | None) -> None:
        super().__init__(name)
        self._folder = folder
        self._work: Work | None = None
        self._failure: Exception | None = None

    def _prepare(self) -> Work:
        """Raise what keeps the reader from starting, or return its work, which yields after every wait."""
        raise NotImplementedError

    def start(self) -> None:
        if self._work is None and self.reason is None:
            self._work = self._prepare()
            super().start()

    def poll(self) -> RawBatch | None:
        if self._work is None or self.state is State.STOPPED:
            return None
        if self._failure:
            raise self._failure
        try:
            return next(self._work)
        except StopIteration:
            pass
        except Exception as error:
            # A generator that has raised looks finished; this reader never must.
            self._failure = error
            raise
        self._move(State.STOPPING)
        self._complete(Reason.FINISHED)
        return None

    def destroy(self) -> None:
        work, self._work = self._work, None
        if work is not None:
            work.close()

    def _open_spill(self) -> IO[bytes]:
        """The file has no name, so a killed run leaves nothing."""
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self._folder)
