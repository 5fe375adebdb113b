"""The public base class for users' own sinks."""

from collections.abc import Callable, Iterable

from tailrace.protocol.batch.events import Event, Events
from tailrace.protocol.errors import TailraceError


class Sink:
    """A destination of your own: `--to module:Class?option=value`. Options arrive as string keyword arguments.

    The sink has its own process, and one thread calls every method. Batches come in commit order, at least once.
    Raise UnavailableError, ConnectionError or TimeoutError to be closed and reopened after a wait. The batches since
    the last `flush` then come again. Any other exception halts the cluster, and nothing is lost.
    """

    _encode: Callable[[Events], bytes] | None = None

    def open(self) -> None:
        """Connect to the destination."""

    def write(self, events: Events) -> None:
        """Deliver a batch, or buffer it until `flush`."""
        raise NotImplementedError

    def flush(self) -> None:
        """Make the written batches durable. They are acknowledged when this returns."""

    def close(self) -> None:
        """Disconnect, and drop what was not flushed. This follows each `open` that succeeded."""

    def lines(self, events: Iterable[Event]) -> bytes:
        """Return the events as JSON lines in the destination's format. Call this only inside `write`."""
        if self._encode is None:
            message = "Sink.lines() works only inside write(), in a running cluster."
            raise TailraceError(message, code="destination.invalid_sink")
        return self._encode(events if isinstance(events, Events) else Events(events))
