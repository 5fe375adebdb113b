"""Sinks and consumers read a running store through a `CursorClient`."""

import os
import time
from collections import deque
from collections.abc import Callable
from itertools import repeat

from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.state.reader_state import SnapshotRequest
from tailrace.protocol.state.store_metadata import StoredBatch

_RESEND_INTERVAL = 1.0
"""Requests that were queued for a store that died are lost silently, so an unanswered request is sent again."""
_MAX_READ_AHEAD = 8 << 20
"""After a batch larger than this, the next one is not requested until the caller wants it."""


class CursorClient:
    """A client of one cursor. It keeps one request in flight, so that the store reads while the caller works."""

    def __init__(self, sockets: SocketFolder, name: str) -> None:
        self._sockets = sockets
        self._key = (name, os.urandom(8))
        self._channel = Channel.connect(sockets.store)
        self._batches: deque[StoredBatch] = deque()
        self._opened: m.Opened | None = None
        self._end: m.End | None = None
        self._asked_at: float | None = None
        self._is_probing = False
        self._received = 0
        self._saved: m.Acked | None = None
        self._saved_request: str | None = None
        self._source_time: tuple[int, float] | None = None
        self.acked = 0
        self.awaited = 0
        """The last batch that the store has asked a sink with `commit-every` to commit."""

    def open(self) -> m.Opened:
        """Take over the cursor from any earlier client, and return what it has acknowledged."""
        self._request(m.Open(*self._key), lambda: self._opened is not None)
        assert self._opened
        self._received = self.acked = self._opened.seq
        return self._opened

    @property
    def ended(self) -> Reason | None:
        """The reason why no more batches will come, or None while more may."""
        return self._end.reason if self._end and not self._batches else None

    @property
    def closed(self) -> bool:
        """Whether the store has said that it accepts no more acknowledgements."""
        return bool(self._end and self._end.closed)

    def get(self, timeout: float) -> StoredBatch | None:
        """Return the next batch. Return None after `timeout` seconds, at the stream's end, or if `awaited` rises."""
        deadline, awaited = time.monotonic() + timeout, self.awaited
        while not self._batches and not self._end and self.awaited == awaited:
            self._ask()
            if not self._receive(min(deadline - time.monotonic(), _RESEND_INTERVAL)) and time.monotonic() >= deadline:
                return None
        if len(self._batches) == 1 and len(self._batches[0].batch.payload) <= _MAX_READ_AHEAD:
            self._ask()
        return self._batches.popleft() if self._batches else None

    @property
    def waiting(self) -> StoredBatch | None:
        """The batch that `get` would return without waiting, if there is one."""
        return self._batches[0] if self._batches else None

    def ack(self, seq: int, resume_token: bytes | None = None) -> None:
        """Acknowledge every batch up to `seq`, save `resume_token`, and return when both are durable."""
        request = m.Ack(*self._key, seq, resume_token)
        self._request(
            request, lambda: self.acked >= seq if resume_token is None else self._saved == (seq, resume_token)
        )

    def request_snapshot(self, request: SnapshotRequest) -> int:
        """Ask the reader for a snapshot, and wait until that is durable. Return the last batch received before."""
        self._request(m.Command("snapshot", request._asdict()), lambda: self._saved_request == request.id)
        return self._received

    def source_time(self) -> tuple[int, float]:
        """Return a batch, and a Unix time up to which the batches up to that one have every change. It may be 0."""
        self._source_time = None
        self._request(m.Command("source_time"), lambda: self._source_time is not None or self.closed)
        return self._source_time or (0, 0.0)

    def rewind(self, seq: int) -> None:
        """Make `get` return the batches after `seq` again."""
        self._batches.clear()
        self._received, self._asked_at, self._is_probing = seq, None, False
        if not self.closed:
            self._end = None

    def close(self) -> None:
        """Release the cursor and close the socket. A second call does nothing."""
        if not self._channel.socket.closed:
            self._channel.send(m.Close(*self._key))
            self._channel.close(flush=not self.closed and self._sockets.alive())

    def _ask(self) -> None:
        if self._end:
            return
        if self._asked_at is None:
            self._send_get()
        elif time.monotonic() - self._asked_at >= _RESEND_INTERVAL and not self._receive(0):
            self._require_cluster()
            # A store that is only busy with a large batch would send it once for each repeat. It answers in order,
            # so the request is repeated only if no batch comes before the answer to this one.
            self._asked_at, self._is_probing = time.monotonic(), True
            self._channel.send(m.Command("cursors"))

    def _send_get(self) -> None:
        self._asked_at, self._is_probing = time.monotonic(), False
        self._channel.send(m.Get(*self._key, self._received))

    def _request(self, request: m.Message, answered: Callable[[], bool]) -> None:
        """Send the request, and repeat it until `answered()` is true."""
        if not answered():
            self._channel.send(request)
        while not answered():
            if self.closed:
                raise self._gone()
            if not self._receive(_RESEND_INTERVAL):
                self._require_cluster()
                self._channel.send(request)

    def _receive(self, timeout: float) -> bool:
        message = self._channel.receive(timeout)
        match message:
            case m.Batches(self._received, heads, recovery, payloads):
                self._batches.extend(map(StoredBatch.of, heads, payloads, recovery or repeat("")))
                self._received += len(heads)
                self._asked_at, self._is_probing = None, False
            case m.Answer({"id": str(id)}):
                self._saved_request = id
            case m.Answer({"seq": int(seq), "time": float(source_time)}):
                self._source_time = seq, source_time
            case m.Answer() if self._is_probing:
                self._send_get()
            case m.Acked(seq):
                self.acked, self._saved = max(self.acked, seq), message
            case m.CommitAwaited(seq):
                self.awaited = seq
            case m.Opened():
                self._opened = message
            case m.End(closed=True):
                self._batches.clear()
                self._end = message
            case m.End(after=self._received):
                self._end = message
            case m.Failed(text, code=code, hint=hint):
                raise TailraceError(text, code=code, hint=hint)
            case m.Refused(text):  # The store could not decode a request.
                raise TailraceError(text, code="control.refused")
        return message is not None

    def _require_cluster(self) -> None:
        if not self._sockets.alive():
            raise self._gone()

    def _gone(self) -> TailraceError:
        hint = f"Start it again. It then delivers everything that {self._key[0]!r} has not acknowledged."
        return TailraceError("the cluster has gone.", code="cluster.gone", hint=hint)
