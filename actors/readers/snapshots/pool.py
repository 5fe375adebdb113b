"""Limits the load that snapshots put on the source: the number of connections, and the rows per second."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from tailrace.actors.readers.snapshots.watermarks import binlog_end
from tailrace.actors.source.chunks import ChunkReader
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position

POOL_SIZE = 4
_MAX_BURST_SECONDS = 0.25

T = TypeVar("T")


class ChunkReadError(Exception):
    """A read failed. The cause may be DDL before `end`, the binlog's end just after the failure."""

    def __init__(self, error: TailraceError, end: Position | None = None) -> None:
        super().__init__(error)
        self.error = error
        self.end = end


class ConnectionPool:
    """Connections to one server, each with a thread. One caller submits tasks while `has_room`, so that none waits."""

    def __init__(self, source: SourceUrl, identity: str) -> None:
        self.source = source
        self.is_closed = False
        self._identity = identity
        self._inboxes: dict[queue.SimpleQueue[Any], Future[Any]] = {}

    @property
    def has_room(self) -> bool:
        """Whether a task would start at once."""
        return len(self._inboxes) < POOL_SIZE or any(future.done() for future in self._inboxes.values())

    def submit(self, task: Callable[[ChunkReader], T]) -> Future[T]:
        """Start a task. The future wraps a TailraceError in a ChunkReadError."""
        inbox = next((inbox for inbox, future in self._inboxes.items() if future.done()), None)
        if inbox is None:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name="snapshot", daemon=True).start()
        future: Future[T] = Future()
        self._inboxes[inbox] = future
        inbox.put((task, future))
        return future

    def close(self) -> None:
        """Close each connection once its task ends."""
        self.is_closed = True
        for inbox in self._inboxes:
            inbox.put(None)

    def _serve(self, inbox: queue.SimpleQueue[Any]) -> None:
        chunks: ChunkReader | None = None
        for task, future in iter(inbox.get, None):
            try:
                chunks = chunks or ChunkReader(self.source)
                self._check(chunks.server)
                result = task(chunks)
                self._check(chunks.server)
                future.set_result(result)
                del result
            except Exception as error:
                # The connection may be inside a transaction or a result set.
                _close(chunks)
                chunks = None
                future.set_exception(self._with_end(error) if isinstance(error, TailraceError) else error)
            del task, future
        _close(chunks)

    def _check(self, server: SourceServer) -> None:
        if server.identity != self._identity:
            message = f"the server at {self.source.hosts[0]} is not the one whose binlog is being read."
            raise SourceConnectionError(message, code="source.different_server")

    def _with_end(self, error: TailraceError) -> ChunkReadError:
        if not isinstance(error, SourceConnectionError):
            with suppress(TailraceError), SourceServer.connect(self.source) as server:
                return ChunkReadError(error, binlog_end(server))
        return ChunkReadError(error)


def _close(chunks: ChunkReader | None) -> None:
    if chunks:
        with suppress(Exception):
            chunks.close()


class RateLimiter:
    """Applies `--snapshot-rate` to all snapshots together. Any thread may use it."""

    def __init__(self, rows_per_second: int | None) -> None:
        self._limit = rows_per_second
        self._due = time.monotonic()
        self._lock = threading.Lock()

    @property
    def is_ready(self) -> bool:
        """Whether more rows may be read now."""
        return time.monotonic() >= self._due

    def limit(self, rows: int) -> int:
        """Return how many of these rows may be read at once."""
        return max(1, min(rows, int(self._limit * _MAX_BURST_SECONDS))) if self._limit else rows

    def consume(self, rows: int) -> None:
        """Count these rows as read. A negative number gives back rows that were counted and not read."""
        if self._limit:
            with self._lock:
                self._due = max(self._due, time.monotonic()) + rows / self._limit
