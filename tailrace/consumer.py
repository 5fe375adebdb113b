"""A Python program reads a stream through a `Consumer`, which `connect` returns."""

import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self, TypeVar

from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.store.client import CursorClient
from tailrace.actors.store.location import StateLocation, locate
from tailrace.protocol.batch.events import Events
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.position import Position
from tailrace.protocol.state.store_metadata import StoredBatch, check_consumer_name

_E = TypeVar("_E", bound=Events)
CONNECT_INTERVAL = 0.05
_MAX_JOINED_BYTES = 128 << 10
_WORTH_WAITING_FOR = ("cluster.not_running", "cluster.elsewhere", "state.unavailable")


class Delivery(Events):
    """A batch of events for a consumer. It is delivered again unless it, or a later batch, is acknowledged."""

    position: Position
    """The position after this batch. It is between two transactions if its `rows` is 0."""
    _consumer: "Consumer"
    _seq: int

    def ack(self) -> bool:
        """Acknowledge this batch and all earlier ones, and return True when that is durable.

        Return False if the cluster has already stopped. Its next run then delivers the batch again.
        """
        return self._consumer._acknowledge(self._seq)


class Consumer:
    """A reader of one cursor of a running cluster. Create it with `connect`, and use it from one thread.

    Iterating yields each `Delivery` in commit order, and ends when the cluster does. As a context manager, it closes
    itself. Delivery is at least once: a batch that is not acknowledged goes to the cursor's next consumer.
    """

    def __init__(self, sockets: SocketFolder, name: str) -> None:
        self._client = CursorClient(sockets, name)
        try:
            self._client.open()
        except BaseException:
            self._client.close()
            raise
        self._delivered = self._passed = self._client.acked
        """The last batch that `get` returned, and the last that it read. Those in between are for other cursors."""
        self._is_in_transaction = False

    @property
    def ended(self) -> bool:
        """Whether the cluster has finished or was stopped, and has no more batches for this consumer."""
        return self._client.ended is not None

    def get(self, timeout: float | None = None) -> Delivery | None:
        """Return the next batch. Return None after `timeout` seconds without one, or when the cluster has ended.

        Raise `TailraceError` if the cluster halts (`cluster.halted`) or dies (`cluster.gone`), or if the cursor is
        dropped (`cursor.dropped`) or taken by another consumer (`cursor.taken_over`).
        """
        if (taken := self._take(Delivery, timeout)) is None:
            return None
        delivery, stored = taken
        delivery.position, delivery._consumer, delivery._seq = stored.position, self, stored.seq
        return delivery

    def _take(self, cls: type[_E], timeout: float | None) -> tuple[_E, StoredBatch] | None:
        """Return the events of the next delivery, and the last of its stored batches."""
        stored = self._next(time.monotonic() + (float("inf") if timeout is None else timeout))
        if stored is None:
            if self._client.ended is Reason.FAILED:
                hint = "The cluster's log has the cause. Its next run delivers everything that is not acknowledged."
                raise TailraceError("the cluster has halted.", code="cluster.halted", hint=hint)
            return None
        delivery, size = cls.from_batch(stored.batch), len(stored.batch.payload)
        # Join small batches, or a consumer with a fixed cost for each batch could never catch up.
        while (queued := self._client.waiting) and (size := size + len(queued.batch.payload)) <= _MAX_JOINED_BYTES:
            delivery.extend(Events.from_batch(queued.batch))
            stored = queued
            self._client.get(0)
        self._delivered = self._passed = stored.seq
        self._is_in_transaction = bool(stored.position.rows)
        return delivery, stored

    def _next(self, deadline: float) -> StoredBatch | None:
        """Pass the batches that are for other cursors. They are acknowledged together with the delivery before them."""
        while stored := self._client.get(max(0.0, deadline - time.monotonic())):
            ends_transaction = self._is_in_transaction and not stored.position.rows
            if stored.batch.summary.events or not stored.audience or ends_transaction:
                return stored
            self._passed = stored.seq
            if not self._client.waiting:
                if self._client.acked >= self._delivered:
                    self._acknowledge(self._passed)
                if time.monotonic() >= deadline:
                    break
        return None

    def _acknowledge(self, seq: int) -> bool:
        try:
            self._client.ack(self._passed if seq == self._delivered else seq)
        except TailraceError:
            if not self._client.closed:
                raise
            return False
        return True

    def rollback(self) -> None:
        """Deliver every batch that is not acknowledged again, starting with the next `get`."""
        self._client.rewind(self._client.acked)
        self._delivered = self._passed = self._client.acked

    def close(self) -> None:
        """Disconnect without acknowledging anything. The store keeps the cursor and its batches."""
        self._client.close()

    def __iter__(self) -> Iterator[Delivery]:
        while (delivery := self.get()) is not None:
            yield delivery

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    if not TYPE_CHECKING:

        def __aiter__(self, *_):
            message = "a consumer from connect() would block the event loop."
            hint = "Write `async with tailrace.connect_async(...) as consumer`, and `await batch.ack()`."
            raise UsageError(message, code="cursor.not_async", hint=hint)

        __aenter__ = __aexit__ = __aiter__


def connect(state: str | os.PathLike[str] = ".tailrace", *, name: str, timeout: float = 10) -> Consumer:
    """Return a consumer of the cursor `name` in the cluster that runs on `state`, a state folder or database.

    It continues after the cursor's last acknowledged batch, and takes the cursor over from any other consumer.
    Raise `TailraceError` if no cluster runs within `timeout` seconds (`cluster.not_running`), or if the cursor is new
    and the store has already freed the start of the stream (`cursor.new_to_stream`). With a state database, the holder
    must be on this machine by then (`cluster.elsewhere`).
    """
    check_consumer_name(name)
    location = locate(state)
    deadline = time.monotonic() + timeout
    while not (sockets := find_sockets(location, name, deadline)):
        time.sleep(CONNECT_INTERVAL)
    return Consumer(sockets, name)


def find_sockets(location: StateLocation, name: str, deadline: float) -> SocketFolder | None:
    """Look for the cluster once. Return None if it may still come before `deadline`."""
    try:
        if sockets := location.find_cluster():
            return sockets
        raise location.not_running(f"--consumer {name}")
    except TailraceError as error:
        if error.code not in _WORTH_WAITING_FOR or time.monotonic() >= deadline:
            raise
    return None
