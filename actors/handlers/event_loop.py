"""The event loop of one handler or sink that has `async` methods."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

_CLOSE_SECONDS = 2.0
"""A task may ignore its cancellation, so `close` waits no longer than this."""


class EventLoopThread:
    """An event loop that also runs between calls, so that background tasks and keep-alives go on.

    One task makes every call. Context variables therefore last, and one method can leave what another has entered.
    """

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._calls: asyncio.Queue[tuple[Callable[[], object], SimpleQueue[object]] | None] = asyncio.Queue()
        self._one_caller = threading.Lock()
        self._outcome: SimpleQueue[object] = SimpleQueue()
        """Where the latest call gets its result in a tuple, or its exception."""
        self._running: SimpleQueue[object] | None = None
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._main, name="tailrace-event-loop", daemon=True)
        self._thread.start()

    def run(self, function: Callable[[], object]) -> object:
        """Call the function on the loop, await its result if necessary, and return that or raise its exception."""
        with self._one_caller:
            outcome = self._outcome = SimpleQueue[object]()
            if self._failure:
                raise self._failure
            self._soon(self._calls.put_nowait, (function, outcome))
            try:
                result = outcome.get()
            except BaseException:  # Ctrl-C must interrupt the method, or `stop` would wait behind it.
                self._soon(self._cancel, outcome)
                raise
        if isinstance(result, BaseException):
            raise result
        assert isinstance(result, tuple)
        return result[0]

    def close(self) -> None:
        """Cancel the remaining tasks and close the loop, as `asyncio.run` does."""
        self._soon(self._calls.put_nowait, None)
        if self._thread is not threading.current_thread():  # A finalizer may run on any thread.
            self._thread.join(_CLOSE_SECONDS)

    def _soon(self, callback: Callable[..., object], argument: object) -> None:
        with suppress(RuntimeError):  # The loop has failed and is closed. `_main` reports that.
            self._loop.call_soon_threadsafe(callback, argument)

    def _cancel(self, outcome: SimpleQueue[object]) -> None:
        if self._running is outcome:
            self._task.cancel()

    def _main(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._task = self._loop.create_task(self._serve())
        try:
            self._loop.run_until_complete(self._task)
        except BaseException as error:  # A background task has exited, stopped the loop, or cancelled this task.
            self._failure = error
            self._outcome.put(error)
        with suppress(BaseException):
            self._runner.close()

    async def _serve(self) -> None:
        while not self._failure and (call := await self._calls.get()):
            function, self._running = call
            try:
                self._running.put((await _result_of(function),))
            except BaseException as error:
                self._running.put(error)
            self._running = None
            del call, function  # They would keep the batch in memory until the next call.


async def _result_of(function: Callable[[], object]) -> object:
    result = function()
    if inspect.isawaitable(result):
        result = await result
    while inspect.iscoroutine(result):  # `return self.send(events)` lacks an `await`, and must still send.
        result = await result
    if inspect.isasyncgen(result):
        return [each async for each in result]
    return list(result) if inspect.isgenerator(result) else result
