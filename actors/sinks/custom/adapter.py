"""Runs a user's sink under the contract of our own."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from tailrace.actors.handlers.loading import blame, load_class
from tailrace.actors.sinks.base import Destination, ResumeState, UnavailableError
from tailrace.actors.sinks.custom import sink
from tailrace.actors.sinks.options import format_options
from tailrace.protocol.batch.events import Events
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import Format
from tailrace.protocol.state.store_metadata import StoredBatch

_DEFERRING = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
"""Calling such a method runs none of it, so its batch would be acknowledged and never delivered."""


class SinkAdapter(Destination):
    def __init__(self, spec: str, arguments: Mapping[str, str], format: Format, name: str) -> None:
        self._spec = spec
        self._format = format
        self._name = name
        self._is_open = False
        cls = load_class(spec, sink.Sink)
        if cls.write is sink.Sink.write:
            raise UsageError(f"the sink {spec} has no write(self, events). Define it.")
        for method in ("open", "write", "flush", "close"):
            if any(defers(getattr(cls, method)) for defers in _DEFERRING):
                raise UsageError(f"{method}() of the sink {spec} is async or yields. Make it a plain method.")
        try:
            inspect.signature(cls).bind(**arguments)
        except TypeError as error:
            raise UsageError(
                f"the options of the sink {spec} do not fit its __init__: {error}.\n"
                f"Besides those, it takes name, {', '.join(format_options(format))}."
            ) from None
        try:
            self._sink = cls(**arguments)
        except BaseException as error:
            text = f"the sink {spec} raised {type(error).__name__} when it was made.\nFix it, and run again."
            raise blame(text, error) from None

    def open(self, place: ResumeState) -> None:
        with self._blaming("open()"):
            self._sink.open()
        self._is_open = True

    def write(self, stored: StoredBatch) -> None:
        if not stored.batch.summary.events:
            return
        self._sink._encode = lambda events: self._format.lines(stored._replace(batch=events.to_batch()))
        with self._blaming(f"write(), on the batch that ends at {stored.position}"):
            self._sink.write(Events.from_batch(stored.batch))
        self._sink._encode = None

    def flush(self) -> None:
        with self._blaming("flush()"):
            self._sink.flush()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            with suppress(UnavailableError), self._blaming("close()"):
                self._sink.close()

    @contextmanager
    def _blaming(self, where: str) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            text = f"{self._name} is unavailable: {str(error) or 'it gave no cause'}"
            raise UnavailableError(text, retry_after=error.retry_after) from None
        except (ConnectionError, TimeoutError) as error:
            # A library's text may hold a URL with its password.
            raise UnavailableError(f"{self._name} is unavailable: it raised {type(error).__name__}.") from None
        except BaseException as error:
            text = f"the sink {self._spec} raised {type(error).__name__} in {where}."
            raise blame(f"{text}\nFix it and run the same command: it resumes with nothing lost.", error) from None
