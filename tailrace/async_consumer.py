"""An asyncio program reads a stream through an `AsyncConsumer`, which `connect_async` returns."""

import asyncio
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from tailrace.actors.store.location import StateLocation, locate
from tailrace.consumer import CONNECT_INTERVAL, Consumer, find_sockets
from tailrace.protocol.batch.events import Events
from tailrace.protocol.errors import UsageError
from tailrace.protocol.position import Position
from tailrace.protocol.state.store_metadata import StoredBatch, check_consumer_name

_T = TypeVar("_T")
_POLL_SECONDS = 0.05
"""The thread waits this long at a time for a batch. Another task's `ack` may have to wait behind that."""
_CLOSE_SECONDS = 2.0
"""The thread may be waiting for a store that does not answer, so `close` waits no longer than this."""


class AsyncDelivery(Events):
    """A `Delivery` whose `ack` is awaited."""

    position: Position
    """The position after this batch. It is between two transactions if its `rows` is 0."""
    _consumer: "AsyncConsumer"
    _seq: int

    async def ack(self) -> bool:
        """Acknowledge this batch and all earlier ones, and return True when that is durable.

        Return False if the cluster has already stopped, or the consumer is closed. The batch then comes again.
        """
        return await self._consumer._acknowledge(self._seq)


class _ConsumerThread:
    """The thread that owns a consumer's socket. It runs each call to its end, in order, even if nobody waits for it."""

    consumer: Consumer | None = None

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._is_closed = False
        threading.Thread(target=self._serve, name="tailrace-consumer", daemon=True).start()

    def submit(self, function: Callable[[], _T]) -> Future[_T]:
        future: Future[_T] = Future()
        future.set_running_or_notify_cancel()  # It can no longer be cancelled.
        self._calls.put((function, future))
        return future

    def connect(self, location: StateLocation, name: str, deadline: float) -> bool:
        if not self.consumer and (sockets := find_sockets(location, name, deadline)):
            self.consumer = Consumer(sockets, name)
        return self.consumer is not None

    def close(self) -> None:
        self._is_closed = True
        if self.consumer:
            self.consumer.close()

    def _serve(self) -> None:
        while not self._is_closed:
            function, future = self._calls.get()
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
            del function, future  # They would keep a batch in memory until the next call.


class AsyncConsumer:
    """A `Consumer` for asyncio. Create it with `connect_async`, and use it from the tasks of one event loop.

    No method blocks the loop. Cancelling `get` or an `async for` loses no batch and acknowledges none.
    """

    def __init__(self, state: str | os.PathLike[str], name: str, timeout: float) -> None:
        self._state, self._name, self._timeout = state, name, timeout
        self._thread = thread = _ConsumerThread()
        self._close = weakref.finalize(self, thread.submit, thread.close)
        self._close.atexit = False
        self._fetch: Future[tuple[AsyncDelivery, StoredBatch] | None] | None = None
        """The request for the next batch. If `get` is cancelled, it stays here for the next `get`."""
        self._ended = False

    @property
    def ended(self) -> bool:
        """Whether no more batches will come: the cluster has finished or was stopped, or the consumer is closed."""
        return self._ended or not self._close.alive

    async def get(self, timeout: float | None = None) -> AsyncDelivery | None:
        """Return the next batch. Return None after `timeout` seconds without one, or when the consumer has ended.

        Raise what `Consumer.get` raises.
        """
        if not self._thread.consumer and self._close.alive:
            await self._connect()
        consumer = self._thread.consumer
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while consumer and self._close.alive:
            wait = max(0.0, min(deadline - time.monotonic(), _POLL_SECONDS))
            fetch = self._fetch = self._fetch or self._thread.submit(partial(consumer._take, AsyncDelivery, wait))
            # Meanwhile another task may take this batch, or roll it back.
            if await _is_done(fetch, None if timeout is None else wait + _POLL_SECONDS) and fetch is self._fetch:
                self._fetch = None
                if taken := fetch.result():
                    delivery, stored = taken
                    delivery.position, delivery._consumer, delivery._seq = stored.position, self, stored.seq
                    return delivery
                self._ended = consumer.ended
            if self._ended or time.monotonic() >= deadline:
                break
        return None

    async def rollback(self) -> None:
        """Deliver every batch that is not acknowledged again, starting with the next `get`."""
        if self._thread.consumer and self._close.alive:
            self._fetch, self._ended = None, False
            await self._call(self._thread.consumer.rollback)

    async def close(self) -> None:
        """Disconnect without acknowledging anything. The store keeps the cursor and its batches."""
        self._fetch = None
        if closing := self._close():
            await _is_done(closing, _CLOSE_SECONDS)

    async def _acknowledge(self, seq: int) -> bool:
        assert self._thread.consumer
        return self._close.alive and await self._call(partial(self._thread.consumer._acknowledge, seq))

    async def _call(self, function: Callable[[], _T]) -> _T:
        await _is_done(future := self._thread.submit(function), None)
        return future.result()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def _connect(self) -> None:
        deadline = time.monotonic() + self._timeout
        location = await self._call(partial(locate, self._state))
        connect = partial(self._thread.connect, location, self._name, deadline)
        while self._close.alive and not await self._call(connect):
            await asyncio.sleep(CONNECT_INTERVAL)

    async def __aenter__(self) -> Self:
        if not self._close.alive:  # Its `async for` would end at once, as if the cluster had finished.
            message = f"the consumer {self._name} is closed, or has failed to connect."
            raise UsageError(message, code="cursor.closed", hint="Call connect_async again for each attempt.")
        try:
            await self._connect()
        except BaseException:
            self._close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AsyncDelivery:
        if (delivery := await self.get()) is None:
            raise StopAsyncIteration
        return delivery


async def _is_done(future: Future[Any], timeout: float | None) -> bool:
    """Wait for a call on the thread. Its result or exception stays in `future`, also if this wait is cancelled."""
    waiter = asyncio.wrap_future(future)
    try:
        await asyncio.wait([waiter], timeout=timeout)
    finally:
        if not waiter.cancel():
            waiter.exception()  # Otherwise asyncio logs it as never retrieved.
    return future.done()


def connect_async(state: str | os.PathLike[str] = ".tailrace", *, name: str, timeout: float = 10) -> AsyncConsumer:
    """Return a consumer for asyncio. `async with` or `await` connects it, and raises what `connect` raises."""
    check_consumer_name(name)
    return AsyncConsumer(state, name, timeout)
