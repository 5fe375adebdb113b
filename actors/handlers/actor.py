"""Each handler runs in its own actor, and the actors form a chain."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from tailrace.actors.handlers.builtin.base import BuiltinHandlerError
from tailrace.actors.handlers.calling import HANDLER_METHODS, MethodCaller
from tailrace.actors.handlers.handler import Handler
from tailrace.actors.handlers.loading import user_code_error
from tailrace.actors.runtime.actor import Actor, Ref, failure_of
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.runtime.meter import Meter
from tailrace.protocol.batch.events import Event, Events
from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.lifecycle import State
from tailrace.protocol.messages import Failed, Transition
from tailrace.protocol.position import Position


@dataclass(slots=True)
class Job:
    """A job takes one batch through one hook of the chain. It belongs to the actor that received it last."""

    epoch: int
    seq: int
    since: Position | None
    events: Events | None
    """This is None for a batch that only advances the position. No hook is called for such a batch."""
    hook: str = "before"
    failure: Failed | None = None
    rows: int = 0
    """This is the count on entering the chain. Counting again would mean iterating over the events."""

    @property
    def where(self) -> str:
        """This phrase names the batch in an error."""
        return f"the batch after {self.since}" if self.since else "the first batch"

    def fail(self, error: TailraceError) -> None:
        """Record an error. Unless the batch is already stored, the failure says that it never will be."""
        self.failure = failure_of(error)._replace(usage=False, seq=None if self.hook == "after" else self.seq)

    def encoded(self) -> Batch | None:
        """Return the events in their stored form. If they cannot be encoded, fail the job."""
        try:
            return None if self.events is None or self.failure else self.events.to_batch()
        except TailraceError as error:
            self.fail(error.with_context(f"the handlers' result for {self.where} cannot be stored: "))
            return None


class ChainCommand(Enum):
    """This message starts or stops each handler of a chain in turn."""

    START = "start"
    STOP = "stop"


def message_fields(batch: Batch | None) -> tuple[Summary, list[bytes]]:
    """Return a batch's summary and payloads, as messages carry them."""
    return (batch.summary, [batch.payload]) if batch else (Summary(), [])


class HandlerActor(Actor):
    """This actor runs one handler. It passes each message to `following`: the next handler, or the chain's owner."""

    def __init__(
        self, handler: Handler, name: str, following: Ref, context: ProcessContext, busy: dict[str, Any]
    ) -> None:
        super().__init__(context.supervisor)
        self._handler = handler
        self._caller = MethodCaller(handler, HANDLER_METHODS)
        self._class = type(handler).__name__
        self._name = name
        self._following = following
        self._busy = busy
        self._meter = Meter(context.gauges, "handler", name, busy=self.busy.seconds)
        self._running = False
        self._failed_epoch: int | None = None

    def handle(self, message: Job | ChainCommand) -> None:
        if message is ChainCommand.START:
            if not self._start_or_stop("start"):
                return
            self._running = True
            self._report(State.RUNNING)
        elif message is ChainCommand.STOP:
            if self._running:
                self._running = False
                self._report(State.STOPPING)
                self._start_or_stop("stop")
                self._caller.close()
                self._report(State.STOPPED)
        elif message.hook == "before" and message.epoch == self._failed_epoch:
            return
        elif message.events is not None and not message.failure:
            self._run(message)
            if message.hook == "before":
                self._meter.count(message.rows, 0)
        self._following.tell(message)

    def _report(self, state: State) -> None:
        self.parent.tell(Transition(self._name, "handler", state))

    def _start_or_stop(self, method: str) -> bool:
        try:
            self._caller.call(getattr(self._handler, method))
        except BaseException as error:
            text = f"the handler {self._class} raised {type(error).__name__} in {method}()."
            hint = "Fix it, and run again."
            self.parent.tell(failure_of(user_code_error(text, error, code="handler.raised", hint=hint)))
            return False
        # An override need not call the base method.
        self._handler._running = method == "start"
        return True

    def _run(self, job: Job) -> None:
        self._busy[self._name] = (time.monotonic(), job.hook)
        try:
            result = self._caller.call(getattr(self._handler, job.hook), job.events)
            if hasattr(result, "__iter__") and not isinstance(result, Events | str | bytes | Mapping):
                result = list(result)
        except BuiltinHandlerError as error:
            job.fail(error.with_context(f"in {job.where}, "))
            self._failed_epoch = job.epoch
        except BaseException as error:
            self._fail(job, f"raised {type(error).__name__}", error)
        else:
            self._accept(job, result)
        finally:
            del self._busy[self._name]

    def _accept(self, job: Job, result: object) -> None:
        if isinstance(result, Events):
            job.events = result
        elif not isinstance(result, list):
            self._fail(job, f"returned {'None' if result is None else type(result).__name__}, not a list of events,")
        elif others := [item for item in result if not isinstance(item, Event)]:
            self._fail(job, f"returned a {type(others[0]).__name__} among its events")
        else:
            job.events = Events(result)

    def _fail(self, job: Job, what: str, error: BaseException | None = None) -> None:
        """No batch after a failed one can be stored, so this handler skips the rest of the epoch."""
        outcome = "with the next batch, since that one is stored" if job.hook == "after" else "there, with nothing lost"
        text = f"the handler {self._class} {what} in {job.hook}(), on {job.where}."
        hint = f"Fix it and run the same command. The stream resumes {outcome}."
        if error:
            job.fail(user_code_error(text, error, code="handler.raised", hint=hint))
        else:
            job.fail(TailraceError(text, code="handler.invalid_result", hint=hint))
        if job.hook != "after":
            self._failed_epoch = job.epoch


def start_chain(handlers: Sequence[Handler], owner: Ref, context: ProcessContext) -> Ref:
    """Start an actor for each handler, and return the first. Its messages pass through all, and return to `owner`."""
    busy: dict[str, Any] = {}
    context.gauges["busy"] = lambda: [(name, hook, time.monotonic() - at) for name, (at, hook) in busy.copy().items()]
    seen: Counter[str] = Counter()
    names = []
    for handler in handlers:
        seen[name := f"{context.name}/{type(handler).__name__}"] += 1
        names.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
        context.supervisor.tell(Transition(names[-1], "handler", State.STOPPED))
    first = owner
    for handler, name in zip(reversed(handlers), reversed(names), strict=True):
        first = HandlerActor.start(handler, name, first, context, busy)
    return first
