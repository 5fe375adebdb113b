"""Waits for a server in short steps, so that the reader can be stopped in the meantime."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.protocol.errors import TailraceError

log = logging.getLogger(__name__)

_WARNING_INTERVAL = 60.0
_STALL_THRESHOLD = 3

T = TypeVar("T")


def in_background(call: Callable[[], T], discard: Callable[[T], object] = lambda _: None) -> Generator[None, None, T]:
    """Run `call` on a thread, and yield until it returns. If the generator is closed first, `discard` the result."""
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

    code = "source.stalled"


class StallDetector:
    """Counts the connections that were lost in a row at one position inside a transaction."""

    def __init__(self) -> None:
        self._position: tuple[str, int] | None = None
        self._count = 0

    def on_disconnect(self, error: SourceConnectionError, position: tuple[str, int]) -> SourceConnectionError:
        """Return the error to report, which names the likely cause once the disconnects repeat."""
        self._position, self._count = position, self._count + 1 if position == self._position else 1
        if self._count < _STALL_THRESHOLD or type(error) is not SourceConnectionError:
            return error
        return StalledError(
            f"{error.message} {self._count} connections in a row ended before the event at {position[0]}:{position[1]} "
            "had arrived, and a server sends an event only from its start.",
            hint="Check whether a proxy, VPN or firewall limits how long a connection lasts or how much it carries.",
        )

    def has_advanced(self, position: tuple[str, int]) -> bool:
        """Return whether the binlog has been read past the position of the disconnects."""
        return self._position is not None and position[0] == self._position[0] and position[1] > self._position[1]


class ReconnectBackoff:
    """Covers one outage, from the disconnect until the binlog advances. It warns at once, then once a minute."""

    def __init__(self) -> None:
        self.cause = ""
        self._started_at = time.monotonic()
        self._next_warning = self._started_at
        # The jitter keeps many streams from reaching a restarted server all at once.
        self._backoff = Backoff(0.1, 10.0, jitter=True)
        self._is_stalled = False

    @property
    def seconds(self) -> float:
        """How long the outage has lasted."""
        return time.monotonic() - self._started_at

    def back_off(self, error: TailraceError) -> Iterator[None]:
        """Wait before the next attempt, and yield after each short sleep."""
        # Only a stalled connection needs the user to act.
        self.cause = f"{error.message} {error.hint}" if isinstance(error, StalledError) else error.message
        now = time.monotonic()
        if isinstance(error, StalledError) and not self._is_stalled:
            self._is_stalled, self._next_warning = True, now
        if now >= self._next_warning:
            self._next_warning = now + _WARNING_INTERVAL
            since = f" for {self.seconds:.0f} s" if self.seconds >= _WARNING_INTERVAL else ""
            log.warning("The source is disconnected%s: %s Trying again until it is back.", since, self.cause)
        deadline = now + self._backoff.next_delay()
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, PAUSE))
            yield None
