"""This module defines the base class of all handlers."""

from collections.abc import Iterable

from tailrace.protocol.batch.events import Event, Events
from tailrace.protocol.errors import TailraceError


class BuiltinHandlerError(TailraceError):
    """A built-in handler refuses to continue. Unlike a user's exception, its text is safe to save."""


class Handler:
    """A handler passes every batch through unchanged. Override the hooks that you need.

    A handler is a plain object. In a cluster each worker process creates its own, and calls all of its methods from one
    thread. Options from `tailrace.toml` arrive as keyword arguments.

    A hook may edit `events` in place, or return any list of events. It must not return None.
    """

    ordered: bool = False
    """If true, this handler and those after it run in one process, and see every batch in commit order."""

    _running = False

    @property
    def running(self) -> bool:
        """The handler has started and has not stopped."""
        return self._running

    def start(self) -> None:
        """Prepare for the first batch, for example by opening connections."""
        self._running = True

    def stop(self) -> None:
        """Clean up after the last batch. This is not called if the process is killed."""
        self._running = False

    def before(self, events: Events) -> Iterable[Event]:
        """Return the events to store in place of this batch. This runs once, but a crash may repeat a batch."""
        return events

    def retry(self, events: Events) -> Iterable[Event]:
        """Return the events to offer again. This runs after a short wait, each time that the store is full."""
        return events

    def after(self, events: Events) -> Iterable[Event]:
        """Observe a batch once it is durable. The result goes to the next handler.

        A crash may skip this call, so side effects that must happen belong in a sink or a consumer.
        """
        return events
