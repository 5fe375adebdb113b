"""The public base class for users' own sinks, and its adapter to the `Destination` interface."""

import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from tailrace.actors.handlers.calling import MethodCaller
from tailrace.actors.handlers.handler import NoResult
from tailrace.actors.handlers.loading import load_class, user_code_error
from tailrace.actors.sinks.base import RESUME_HINT, Destination, UnavailableError
from tailrace.actors.sinks.options import format_options
from tailrace.protocol.batch.events import Event, Events
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.formats import Format, listed
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch

_METHODS = ("open", "write", "flush", "close")
_OUTAGES = (UnavailableError, ConnectionError, TimeoutError)


class Sink:
    """A destination of your own: `--to module:Class?option=value`. Options arrive as string keyword arguments.

    The sink has its own process, and one thread calls every method. Batches come in commit order, at least once.
    Raise UnavailableError, ConnectionError or TimeoutError to be closed and reopened after a wait. The batches since
    the last `flush` then come again. Any other exception parks the destination, and nothing is lost.

    Any method may be `async`. All of them then run on the sink's own event loop, which outlasts `close`.
    """

    _encode: Callable[[Events], bytes] | None = None

    def open(self) -> NoResult:
        """Connect to the destination."""

    def write(self, events: Events) -> NoResult:
        """Deliver a batch, or buffer it until `flush`."""
        raise NotImplementedError

    def flush(self) -> NoResult:
        """Make the written batches durable. They are acknowledged when this returns."""

    def close(self) -> NoResult:
        """Disconnect, and drop what was not flushed. This follows each `open` that succeeded."""

    def lines(self, events: Iterable[Event]) -> bytes:
        """Return the events as JSON lines in the destination's format. Call this only inside `write`."""
        if self._encode is None:
            message = "Sink.lines() works only inside write(), in a running cluster."
            raise TailraceError(message, code="destination.invalid_sink")
        return self._encode(events if isinstance(events, Events) else Events(events))


def takes_argument(spec: str, name: str) -> bool:
    """Return whether the `__init__` of a user's sink accepts this keyword argument."""
    parameters = inspect.signature(load_class(spec, Sink)).parameters
    return name in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


class SinkAdapter(Destination):
    """Calls a user's sink, and reports its exceptions as an outage or as a failure of user code."""

    def __init__(self, spec: str, arguments: Mapping[str, str], format: Format, name: str) -> None:
        self._spec = spec
        self._format = format
        self._name = name
        self._is_open = False
        cls = load_class(spec, Sink)
        if cls.write is Sink.write:
            raise _invalid_sink(f"the sink {spec} has no write method.", "Define write(self, events).")
        for name in _METHODS:
            # Calling a generator runs none of it, so its batch would be acknowledged and never delivered.
            if inspect.isgeneratorfunction(method := getattr(cls, name)) or inspect.isasyncgenfunction(method):
                raise _invalid_sink(f"{name}() of the sink {spec} yields.", "Remove the yield.")
        try:
            inspect.signature(cls).bind(**arguments)
        except TypeError as error:
            message = f"the options of the sink {spec} do not match its __init__: {error}."
            hint = f"Besides those parameters, it takes name, {listed(format_options(format))}."
            raise UsageError(message, code="destination.invalid_option", hint=hint) from None
        self._caller = MethodCaller(cls, _METHODS)
        weakref.finalize(self, self._caller.close)
        try:
            # In a tuple, because a sink may be awaitable itself.
            self._sink: Sink = self._caller.call(lambda: (cls(**arguments),))[0]
        except BaseException as error:
            message = f"the sink {spec} raised {type(error).__name__} in __init__()."
            raise user_code_error(message, error, code="destination.sink_failed", hint=RESUME_HINT) from None

    def open(self, state: ResumeState) -> None:
        with self._translating_errors("open()"):
            self._caller.call(self._sink.open)
        self._is_open = True

    def write(self, stored: StoredBatch) -> None:
        if not stored.batch.summary.events:
            return
        self._sink._encode = lambda events: self._format.lines(stored._replace(batch=events.to_batch()))
        with self._translating_errors(f"write(), on the batch that ends at {stored.position}"):
            self._caller.call(self._sink.write, Events.from_batch(stored.batch))
        self._sink._encode = None

    def flush(self) -> None:
        with self._translating_errors("flush()"):
            self._caller.call(self._sink.flush)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            with suppress(UnavailableError), self._translating_errors("close()"):
                self._caller.call(self._sink.close)

    @contextmanager
    def _translating_errors(self, where: str) -> Iterator[None]:
        try:
            try:
                yield
            except BaseExceptionGroup as group:
                if outage := _outage_in(group):
                    raise outage from None
                raise
        except UnavailableError as error:
            message = f"{self._name} is unavailable: {error.message or 'it gave no cause'}"
            raise UnavailableError(message, retry_after=error.retry_after, hint=error.hint) from None
        except (ConnectionError, TimeoutError) as error:
            # A library's message may contain a URL with its password.
            raise UnavailableError(f"{self._name} is unavailable: it raised {type(error).__name__}.") from None
        except BaseException as error:
            message = f"the sink {self._spec} raised {type(error).__name__} in {where}."
            raise user_code_error(message, error, code="destination.sink_failed", hint=RESUME_HINT) from None


def _outage_in(error: BaseException) -> BaseException | None:
    """A task group wraps its tasks' exceptions. If all of them are outages, return the one with the longest wait."""
    if not isinstance(error, BaseExceptionGroup):
        return error if isinstance(error, _OUTAGES) else None
    outages = [_outage_in(each) for each in error.exceptions]
    return None if None in outages else max(outages, key=lambda each: getattr(each, "retry_after", -1))


def _invalid_sink(message: str, hint: str) -> UsageError:
    return UsageError(message, code="destination.invalid_sink", hint=hint)
