"""A user's handler or sink is called through a `MethodCaller`, so that any of its methods may be `async`."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailrace.actors.handlers.event_loop import EventLoopThread

HANDLER_METHODS = ("start", "stop", "before", "retry", "after")


class MethodCaller:
    """Calls the methods of one object, one at a time, and waits for each to finish.

    If one of the named methods is `async`, all of them run on an event loop that lasts until `close`. Otherwise they
    run on the caller's thread, and asyncio is not imported.
    """

    def __init__(self, owner: object, methods: tuple[str, ...]) -> None:
        found = [getattr(owner, name) for name in methods]
        self._is_async = any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in found)
        self._loop: EventLoopThread | None = None

    def call(self, method: Callable[..., object], *arguments: object) -> Any:
        """Return the method's result, or raise its exception. What an `async` generator yields comes as a list."""
        if self._is_async:
            return self._on_loop(lambda: method(*arguments))
        result = method(*arguments)
        # A decorator can hide that a method is async. Its body has not run yet.
        if inspect.isawaitable(result) or inspect.isasyncgen(result):
            return self._on_loop(lambda: result)
        return result

    def close(self) -> None:
        """End the event loop, if there is one, and cancel the tasks that are left on it."""
        if loop := self._loop:
            self._loop = None
            loop.close()

    def _on_loop(self, function: Callable[[], object]) -> object:
        if self._loop is None:
            from tailrace.actors.handlers.event_loop import EventLoopThread

            self._loop = EventLoopThread()
        return self._loop.run(function)
