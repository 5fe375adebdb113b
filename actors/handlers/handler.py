"""The contract that every handler keeps."""

from collections.abc import Iterable

from tailrace.protocol.batch.events import Event, Events
from tailrace.protocol.errors import TailraceError


class RuleError(TailraceError):
    """A built-in handler halts the stream. Its host puts the position between the cause and the remedy."""

    def __init__(self, cause: str, hint: str) -> None:
        super().__init__(f"{cause}.\n{hint}")
        self.cause, self.hint = cause, hint


class Handler:
    """Passes every batch through; override the hooks that you need.

    A plain object. In a cluster each worker process makes its own, and an actor calls all of its methods from one
    thread. Options from `tailrace.toml` arrive as keyword arguments.

    A hook may edit `events` in place, or return any list of events; it must not return None.
    """

    ordered: bool = False
    """If true, this handler and those after it run in one process, and see every batch in commit order."""

    _running = False

    @property
    def running(self) -> bool:
        return self._running

    def start(self) -> None:
        """Called before the first batch: the place to open connections."""
        self._running = True

    def stop(self) -> None:
        """Called after the last batch, unless the process is killed."""
        self._running = False

    def before(self, events: Events) -> Iterable[Event]:
        """Called once, before the batch is offered to the store. The result replaces the batch.

        After a crash, the same events may come again.
        """
        return events

    def retry(self, events: Events) -> Iterable[Event]:
        """Called after each offer that found the store full, following a short wait. The result replaces the batch."""
        return events

    def after(self, events: Events) -> Iterable[Event]:
        """Called once the batch is durable. The result goes to the next handler.

        After a crash, a batch may be missed: side effects that must happen belong in a sink or a consumer.
        """
        return events
