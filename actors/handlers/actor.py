"""The actor that hosts one handler, and a chain of them."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from tailrace.actors.handlers.handler import Handler, RuleError
from tailrace.actors.handlers.loading import blame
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
    """One batch on its way through one hook of the chain. It belongs to the actor that was told it last."""

    epoch: int
    seq: int
    since: Position | None
    events: Events | None
    """None for a batch that only moves the position; no hook is called for it."""
    hook: str = "before"
    failure: Failed | None = None
    rows: int = 0
    """As it entered the chain; to count them again would take a pass over the events."""

    @property
    def where(self) -> str:
        return f"the batch after {self.since}" if self.since else "the first batch"

    def fail(self, error: TailraceError) -> None:
        self.failure = failure_of(error)._replace(seq=None if self.hook == "after" else self.seq)

    def encoded(self) -> Batch | None:
        """The events as the store keeps them. If that cannot be, the job has failed."""
        try:
            return None if self.events is None or self.failure else self.events.to_batch()
        except TailraceError as error:
            self.fail(TailraceError(f"the handlers left something in {self.where} that cannot be stored: {error}"))
            return None


class Switch(Enum):
    START = "start"
    STOP = "stop"


def parts(batch: Batch | None) -> tuple[Summary, list[bytes]]:
    """A batch as messages carry it."""
    return (batch.summary, [batch.payload]) if batch else (Summary(), [])


class HandlerActor(Actor):
    """Owns one handler. Each job and switch goes on to `following`: the next handler, or the chain's owner."""

    def __init__(
        self, handler: Handler, name: str, following: Ref, context: ProcessContext, busy: dict[str, Any]
    ) -> None:
        super().__init__(context.supervisor)
        self._handler = handler
        self._class = type(handler).__name__
        self._name = name
        self._following = following
        self._busy = busy
        self._meter = Meter(context.gauges, "handler", name, busy=self.busy.seconds)
        self._running = False
        self._failed_epoch: int | None = None

    def handle(self, message: Job | Switch) -> None:
        if message is Switch.START:
            if not self._switch("start"):
                return
            self._running = True
            self._report(State.RUNNING)
        elif message is Switch.STOP:
            if self._running:
                self._running = False
                self._report(State.STOPPING)
                self._switch("stop")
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

    def _switch(self, method: str) -> bool:
        try:
            getattr(self._handler, method)()
        except BaseException as error:
            text = f"the handler {self._class} raised {type(error).__name__} in {method}().\nFix it, and run again."
            self.parent.tell(failure_of(blame(text, error)))
            return False
        # An override need not call the base method.
        self._handler._running = method == "start"
        return True

    def _run(self, job: Job) -> None:
        self._busy[self._name] = (time.monotonic(), job.hook)
        try:
            result = getattr(self._handler, job.hook)(job.events)
            if hasattr(result, "__iter__") and not isinstance(result, Events | str | bytes | Mapping):
                result = list(result)
        except RuleError as error:
            job.fail(TailraceError(f"{error.cause}, in {job.where}.\n{error.hint}"))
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
        elif strays := [item for item in result if not isinstance(item, Event)]:
            self._fail(job, f"returned a {type(strays[0]).__name__} among its events")
        else:
            job.events = Events(result)

    def _fail(self, job: Job, what: str, error: BaseException | None = None) -> None:
        """Nothing after a failed batch can be stored, so this handler is spared the rest."""
        outcome = "with the next, since that one is stored" if job.hook == "after" else "there, with nothing lost"
        text = (
            f"the handler {self._class} {what} in {job.hook}(), on {job.where}.\n"
            f"Fix it and run the same command: the stream resumes {outcome}."
        )
        job.fail(blame(text, error) if error else TailraceError(text))
        if job.hook != "after":
            self._failed_epoch = job.epoch


def start_chain(handlers: Sequence[Handler], owner: Ref, context: ProcessContext) -> Ref:
    """An actor for each handler. What the first is told comes back to `owner` when it has passed them all."""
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
