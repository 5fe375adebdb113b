"""The base class of users' own sinks."""

from collections.abc import Callable, Iterable

from tailrace.protocol.batch.events import Event, Events
from tailrace.protocol.errors import TailraceError


class Sink:
    """A destination of your own: `--to module:Class?option=value`. Options arrive as keyword arguments, in text.

    It has a process to itself, and one thread calls every method. Batches come in commit order, at least once. To be
    closed and opened again after a wait, raise UnavailableError, ConnectionError or TimeoutError; what followed the
    last `flush` then comes again. Any other exception halts the cluster, with nothing lost.
    """

    _encode: Callable[[Events], bytes] | None = None

    def open(self) -> None:
        """Connect."""

    def write(self, events: Events) -> None:
        """Deliver a batch, or keep it for `flush`."""
        raise NotImplementedError

    def flush(self) -> None:
        """Make all that was written durable. It is acknowledged when this returns."""

    def close(self) -> None:
        """Disconnect, and drop what was not flushed. It follows each `open` that returned."""

    def lines(self, events: Iterable[Event]) -> bytes:
        """Inside `write`: these events as lines of JSON, in the destination's format."""
        if self._encode is None:
            raise TailraceError("Sink.lines() works only inside write(), in a running cluster.")
        return self._encode(events if isinstance(events, Events) else Events(events))
