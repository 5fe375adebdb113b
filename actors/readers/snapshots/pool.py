"""The connections that copies read on, each with a thread of its own."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from tailrace.actors.source.chunks import Chunks
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position

CONNECTIONS = 4

T = TypeVar("T")


class Setback(Exception):
    """A read failed. DDL before `end`, the log's end just afterwards, may be why."""

    def __init__(self, error: TailraceError, end: Position | None = None) -> None:
        super().__init__(error)
        self.error = error
        self.end = end


class ConnectionPool:
    """For one server. Tasks come from one thread, and only while there is room, so none waits for another."""

    def __init__(self, source: SourceUrl, identity: str) -> None:
        self.source = source
        self.is_closed = False
        self._identity = identity
        self._inboxes: dict[queue.SimpleQueue[Any], Future[Any]] = {}

    @property
    def has_room(self) -> bool:
        return len(self._inboxes) < CONNECTIONS or any(future.done() for future in self._inboxes.values())

    def submit(self, task: Callable[[Chunks], T]) -> Future[T]:
        """A TailraceError of the task's comes back as a Setback."""
        inbox = next((inbox for inbox, future in self._inboxes.items() if future.done()), None)
        if inbox is None:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name="copying", daemon=True).start()
        future: Future[T] = Future()
        self._inboxes[inbox] = future
        inbox.put((task, future))
        return future

    def close(self) -> None:
        self.is_closed = True
        for inbox in self._inboxes:
            inbox.put(None)

    def _serve(self, inbox: queue.SimpleQueue[Any]) -> None:
        chunks: Chunks | None = None
        for task, future in iter(inbox.get, None):
            try:
                chunks = chunks or Chunks(self.source)
                self._check(chunks.server)
                result = task(chunks)
                self._check(chunks.server)
                future.set_result(result)
                del result
            except Exception as error:
                # It may be in a transaction, or in the middle of an answer.
                _close(chunks)
                chunks = None
                future.set_exception(Setback(error, self._end(error)) if isinstance(error, TailraceError) else error)
            del task, future
        _close(chunks)

    def _check(self, server: SourceServer) -> None:
        if server.identity != self._identity:
            raise SourceConnectionError(f"another server than that of the log answers at {self.source.hosts[0]}.")

    def _end(self, error: TailraceError) -> Position | None:
        if not isinstance(error, SourceConnectionError):
            with suppress(TailraceError), SourceServer.connect(self.source) as server:
                return Position(*server.status()[:2])
        return None


def _close(chunks: Chunks | None) -> None:
    if chunks:
        with suppress(Exception):
            chunks.close()
