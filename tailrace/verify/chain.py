"""Runs a stream's handlers outside its cluster, as far as that is safe."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from tailrace.actors.handlers.builtin.base import BuiltinHandler, BuiltinHandlerError, link
from tailrace.actors.handlers.builtin.routing import Outbox, RoutingHandler
from tailrace.actors.handlers.builtin.snapshot_requirements import HandlerRequirements
from tailrace.actors.handlers.calling import HANDLER_METHODS, MethodCaller
from tailrace.actors.handlers.handler import Handler
from tailrace.actors.handlers.loading import class_of, user_code_error
from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.protocol.batch.events import Event, Events
from tailrace.protocol.batch.format import Batch
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table
from tailrace.verify.limits import without_drops


class _Step(NamedTuple):
    """A handler that may change rows."""

    spec: HandlerSpec
    builtin: BuiltinHandler | None
    """The handler as the stream has it, or None for a user's."""
    runs: Handler | None
    """What runs in its place here, if anything."""


class TablePath(NamedTuple):
    """The way of one source table through the handlers."""

    target: Name | None
    """The name that the built-in handlers give it, or None if they drop it or route each row on its own."""
    specs: tuple[HandlerSpec, ...]
    """The built-in handlers that apply to it."""
    is_predictable: bool
    """Its rows can only reach `target`. With an outbox or a user's handler, the rows decide."""

    def has(self, use: str) -> bool:
        """Return whether the built-in handler with this name applies to the table."""
        return any(spec.use == use for spec in self.specs)


class HandlerChain:
    """The built-in handlers, and those of the user's that are `repeatable`. Use it as a context manager."""

    def __init__(self, specs: Sequence[str]) -> None:
        self.skipped: list[str] = []
        """The users' handlers that may change rows, and that are not run."""
        self.masks = HandlerRequirements(specs).masks
        """Tells whether a handler replaces the values of columns that have this name."""
        self._steps: list[_Step] = []
        chain = list(map(HandlerSpec.unpack, specs))
        for at, spec in enumerate(chain):
            cls = class_of(spec)
            if not spec.module:
                builtin, reduced = cls(**spec.options), without_drops(spec)
                assert isinstance(builtin, BuiltinHandler)
                builtin.later_specs = chain[at + 1 :]
                runs = builtin if reduced == spec else reduced and cls(**reduced.options)
                self._steps.append(_Step(spec, builtin, runs))
            elif cls.repeatable:
                with _user_code(spec, "when it was constructed"):
                    self._steps.append(_Step(spec, None, cls(**spec.arguments)))
            elif cls.before is not Handler.before or cls.retry is not Handler.retry:
                self.skipped.append(spec.use)
        link([step.builtin for step in self._steps if step.builtin])
        self._running = [(spec, runs, MethodCaller(runs, HANDLER_METHODS)) for spec, _, runs in self._steps if runs]
        self._stack = ExitStack()

    def __bool__(self) -> bool:
        return bool(self._steps or self.skipped)

    def __enter__(self) -> "HandlerChain":
        with ExitStack() as stack:
            for spec, handler, caller in self._running:
                stack.enter_context(closing(caller))
                _start_or_stop(spec, handler, caller, "start")
                stack.callback(_start_or_stop, spec, handler, caller, "stop")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def path_of(self, source: Name) -> TablePath:
        """Follow a source table's name through the handlers."""
        name, is_predictable = source, True
        specs: list[HandlerSpec] = []
        for spec, builtin, _ in self._steps:
            if builtin is None:
                is_predictable = False
            elif builtin.applies(*name):
                specs.append(spec)
                if (renamed := builtin.name_for(*name)) is None:
                    return TablePath(None, tuple(specs), is_predictable and not isinstance(builtin, Outbox))
                name = renamed
        return TablePath(name, tuple(specs), is_predictable)

    def may_reach(self, source: Name, target: Name) -> bool:
        """Return whether the rows of a table whose path is not predictable may get that name."""
        name = source
        for at, (_, builtin, _) in enumerate(self._steps):
            if builtin is None:
                break
            if isinstance(builtin, Outbox) and builtin.applies(*name):
                may_rename = any(isinstance(step.builtin, RoutingHandler | None) for step in self._steps[at:])
                return may_rename or builtin.may_name(name[0], Table(*target, ()))
            name = builtin.name_for(*name) or name
        return True

    def definition_of(self, table: Table) -> Table | None:
        """Return what the built-in handlers make of a table whose path is predictable."""
        result: Table | None = table
        for _, builtin, _ in self._steps:
            if result and builtin and builtin.applies(result.db, result.name):
                result = builtin.transform_table(result)
        return result

    def run(self, batch: Batch) -> Batch:
        """Return what the handlers' `before` hooks make of a batch."""
        events = Events.from_batch(batch)
        for spec, handler, caller in self._running:
            events = _before(spec, handler, caller, events)
        return events.to_batch()


def is_handler_error(error: TailraceError) -> bool:
    """Return whether a handler refused the rows, or failed on them."""
    return error.code.startswith("handler.")


def _before(spec: HandlerSpec, handler: Handler, caller: MethodCaller, events: Events) -> Events:
    with _user_code(spec, "in before()"):
        result: object = caller.call(handler.before, events)
        if hasattr(result, "__iter__") and not isinstance(result, Events | str | bytes | Mapping):
            result = list(result)
    if isinstance(result, Events):
        return result
    if isinstance(result, list) and all(isinstance(each, Event) for each in result):
        return Events(result)
    message = f"the handler {spec.use} did not return a list of events from before()."
    raise TailraceError(message, code="handler.invalid_result", hint="Fix it, and run again.")


def _start_or_stop(spec: HandlerSpec, handler: Handler, caller: MethodCaller, method: str) -> None:
    with _user_code(spec, f"in {method}()"):
        caller.call(getattr(handler, method))
    handler._running = method == "start"  # An override need not call the base method.


@contextmanager
def _user_code(spec: HandlerSpec, where: str) -> Iterator[None]:
    try:
        yield
    except (BuiltinHandlerError, KeyboardInterrupt):
        raise
    except BaseException as error:
        text = f"the handler {spec.use} raised {type(error).__name__} {where}."
        raise user_code_error(text, error, code="handler.raised", hint="Fix it, and run again.") from None
