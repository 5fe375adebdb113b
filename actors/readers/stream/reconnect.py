"""Waiting for a server in short steps, so that a reader can be stopped meanwhile."""

import logging
import random
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.source.errors import SourceConnectionError

log = logging.getLogger(__name__)

FIRST_WAIT, LONGEST_WAIT = 0.1, 10.0
_BETWEEN_WARNINGS = 60.0
_SUSPICIOUS_LOSSES = 3

T = TypeVar("T")


def in_background(call: Callable[[], T], discard: Callable[[T], object] = lambda _: None) -> Generator[None, None, T]:
    """Yields until `call` has returned. If the generator is closed first, the result goes to `discard`."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="connecting", daemon=True).start()
    try:
        while not wait([future], PAUSE).done:
            yield None
    except GeneratorExit:
        future.add_done_callback(lambda done: done.exception() or discard(done.result()))
        raise
    return future.result()


class StalledError(SourceConnectionError):
    """One connection after another is lost before the same event has arrived."""


class Losses:
    """Counts the connections that were lost in a row at one place inside a transaction."""

    def __init__(self) -> None:
        self._place: tuple[str, int] | None = None
        self._count = 0

    def count(self, error: SourceConnectionError, place: tuple[str, int]) -> SourceConnectionError:
        """Returns the error to report, which names the likely cause once the losses repeat."""
        self._place, self._count = place, self._count + 1 if place == self._place else 1
        if self._count < _SUSPICIOUS_LOSSES or type(error) is not SourceConnectionError:
            return error
        return StalledError(
            f"{_first_line(error)}. {self._count} connections in a row ended before the event at {place[0]}:{place[1]} "
            "had arrived, and a server sends an event only from its start. "
            "Check whether a proxy, VPN or firewall limits how long a connection lasts or how much it carries"
        )

    def are_behind(self, place: tuple[str, int]) -> bool:
        """Whether the log has been read past the place of the losses."""
        return self._place is not None and place[0] == self._place[0] and place[1] > self._place[1]


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")


class ReconnectBackoff:
    """From the loss of a link until the log flows again. It warns at once, and then once a minute."""

    def __init__(self) -> None:
        self.cause = ""
        self._began = time.monotonic()
        self._next_warning = self._began
        self._wait = FIRST_WAIT
        self._is_stalled = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def back_off(self, error: Exception) -> Iterator[None]:
        self.cause = _first_line(error)
        now = time.monotonic()
        if isinstance(error, StalledError) and not self._is_stalled:
            self._is_stalled, self._next_warning = True, now
        if now >= self._next_warning:
            self._next_warning = now + _BETWEEN_WARNINGS
            since = f" for {self.seconds:.0f} s" if self.seconds >= _BETWEEN_WARNINGS else ""
            log.warning("The source is disconnected%s: %s. Trying again until it is back.", since, self.cause)
        # The jitter keeps many streams from reaching a restarted server all at once.
        deadline = now + self._wait * random.uniform(0.5, 1)
        self._wait = min(2 * self._wait, LONGEST_WAIT)
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, PAUSE))
            yield None
