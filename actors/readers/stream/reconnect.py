"""Detects that the stream must reconnect, and waits for a server in short steps, so that it can still be stopped."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from typing import TypeVar

from tailrace.actors.readers.reader import PAUSE
from tailrace.actors.readers.stepped import ReadLoop
from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.actors.source.replication import Replication, logs_replicated_changes
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position

log = logging.getLogger(__name__)

REPLICA_CHECK_INTERVAL = 10.0
"""The seconds between two checks by `watch_replication`. Each check opens a short connection."""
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


class ReconnectBackoff:
    """Covers one outage, from the disconnect until the binlog advances. It warns at once, then once a minute."""

    def __init__(self) -> None:
        self.cause = ""
        self._started_at = time.monotonic()
        self._next_warning = self._started_at
        # The jitter keeps many streams from reaching a restarted server all at once.
        self._backoff = Backoff(0.1, 10.0, jitter=True)
        self._lost_at: tuple[str, int] | None = None
        self._losses = 0
        self._is_stalled = False

    @property
    def seconds(self) -> float:
        """How long the outage has lasted."""
        return time.monotonic() - self._started_at

    def count_loss(self, error: SourceConnectionError, position: tuple[str, int]) -> SourceConnectionError:
        """Count a disconnect inside a transaction. Return `error`, or a StalledError if it repeats at one position."""
        self._lost_at, self._losses = position, self._losses + 1 if position == self._lost_at else 1
        if self._losses < _STALL_THRESHOLD or type(error) is not SourceConnectionError:
            return error
        return StalledError(
            f"{error.message} {self._losses} connections in a row ended before the event at {Position(*position)} "
            "had arrived, and a server sends an event only from its start.",
            hint="Check whether a proxy, VPN or firewall limits how long a connection lasts or how much it carries.",
        )

    def has_advanced(self, position: tuple[str, int]) -> bool:
        """Return whether the binlog has been read past the last disconnect that was counted."""
        return self._lost_at is not None and position[0] == self._lost_at[0] and position[1] > self._lost_at[1]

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


def watch_replication(source: SourceUrl, steps: ReadLoop) -> ReadLoop:
    """Pass `steps` on. Raise SourceConnectionError if the server becomes a replica that does not log its changes."""
    stopped, is_replica = threading.Event(), threading.Event()

    def watch() -> None:
        while not stopped.wait(REPLICA_CHECK_INTERVAL):
            # An unreachable server is noticed by the binlog's own connection.
            with suppress(TailraceError), SourceServer.connect(source) as server:
                if logs_replicated_changes(server):
                    return
                if any(Replication(server).errors()):
                    is_replica.set()

    threading.Thread(target=watch, name="replica-watch", daemon=True).start()
    try:
        with closing(steps):
            for step in steps:
                yield step
                if is_replica.is_set():
                    message = f"the server at {source.hosts[0]} has become a replica, with log_slave_updates OFF."
                    raise SourceConnectionError(message, code="source.replica_updates_not_logged")
    finally:
        stopped.set()
