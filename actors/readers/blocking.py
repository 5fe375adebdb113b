"""Readers that produce nothing, and only delay the rest of a chain."""

import logging
import threading
import time
from datetime import timedelta

from tailrace.actors.readers.reader import PAUSE, Reader
from tailrace.protocol.lifecycle import Reason, State

logger = logging.getLogger(__name__)


class BlockingReader(Reader):
    """Produces nothing until it is stopped. `start()` logs `message`.

    `poll()` returns None: at once when STOPPED, and otherwise after a short pause, when it moves RUNNING to STOPPING.
    """

    def __init__(self, name: str, message: str) -> None:
        super().__init__(name)
        self._message = message
        self._woken = threading.Event()

    def start(self) -> None:
        if self._transition(State.RUNNING):
            logger.info("%s", self._message)

    def poll(self) -> None:
        if self.state is not State.STOPPED:
            self._woken.wait(self._pause())
            self._transition(State.STOPPING)

    def _pause(self) -> float:
        return PAUSE

    def _on_completed(self) -> None:
        self._woken.set()
        logger.info("the reader %r has completed", self.name)


class TimedBlockingReader(BlockingReader):
    """Produces nothing, and finishes in the first `poll()` after `timeout`, which counts from `start()`."""

    def __init__(self, name: str, timeout: timedelta) -> None:
        super().__init__(name, f"the reader {name!r} will wait for {timeout // timedelta(milliseconds=1)} ms")
        self._timeout = timeout.total_seconds()
        self._deadline: float | None = None

    def start(self) -> None:
        if self._deadline is None:
            self._deadline = time.monotonic() + self._timeout
        super().start()

    def poll(self) -> None:
        super().poll()
        if self.state is not State.STOPPED and not self._pause():
            self._complete(Reason.FINISHED)

    def _pause(self) -> float:
        assert self._deadline is not None
        return max(0.0, min(PAUSE, self._deadline - time.monotonic()))
