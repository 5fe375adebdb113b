"""A destination that refuses a change is parked: its process ends, its cursor stays, and the others go on."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any

from tailrace.actors.runtime.actor import error_of
from tailrace.actors.runtime.actor_registry import ActorRegistry
from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.log import is_json
from tailrace.actors.runtime.process import Process, ProcessSpec
from tailrace.actors.sinks.registry import owner_of
from tailrace.actors.supervisor.process_table import ProcessTable
from tailrace.protocol import messages as m
from tailrace.protocol.errors import command
from tailrace.protocol.lifecycle import State

logger = logging.getLogger(__name__)

FIRST_WAIT, LONGEST_WAIT = 10.0, 300.0
_OPEN_SECONDS = 2.0
"""A sink that has nothing to write works again once it has been open for this long."""


@dataclass
class ParkedDestination:
    """The supervisor keeps this for a parked destination, until a retry has got past the refusal."""

    spec: ProcessSpec
    failure: m.Failed
    since: float = field(default_factory=time.monotonic)
    backoff: Backoff = field(default_factory=lambda: Backoff(FIRST_WAIT, LONGEST_WAIT))
    refused: int = 0
    """The refused change is in this batch or an earlier one."""
    retry_at: float = 0.0
    retried_from: int = 0
    """The cursor was at this batch when the latest retry began."""
    opened_at: float | None = None
    is_requested: bool = False
    """The user asked for the latest retry, and so is told if it fails."""


class Parking:
    """This parks destinations and retries them. It also ends the sink of a destination whose cursor is dropped."""

    def __init__(self, config: PipelineConfig, processes: ProcessTable, registry: ActorRegistry) -> None:
        self.parked: dict[str, ParkedDestination] = {}
        self._dropped: dict[str, ProcessSpec] = {}
        self._config = config
        self._processes = processes
        self._registry = registry

    def is_retry(self, process: Process) -> bool:
        """Return whether the process is the sink of a parked destination."""
        return process.spec.role == "sink" and process.spec.name in self.parked

    def others_work(self, name: str, progress: m.Progress) -> bool:
        """Return whether a consumer, or a destination besides this one, still takes the stream."""
        if set(self._config.cursors) - {name, *self.parked, *self._dropped}:
            return True
        consumers = {*self._config.consumer, *progress.attached}.intersection(progress.cursors)
        return any(owner_of(cursor) not in self._config.cursors for cursor in consumers)

    def park(self, process: Process, failure: m.Failed) -> None:
        """Park the destination of a sink that has ended. An error that a retry repeats is not logged again."""
        name = process.spec.name
        self._release(process)
        if failure.code == "cursor.dropped":
            self._drop(process.spec)
            return
        earlier = self.parked[name].failure if name in self.parked else None
        parked = self.parked.setdefault(name, ParkedDestination(process.spec, failure))
        parked.failure = failure._replace(seq=None, usage=False)
        parked.refused = max(parked.refused, failure.seq or 0)
        parked.retry_at = time.monotonic() + parked.backoff.next_delay()
        if not earlier or (earlier.code, earlier.text) != (failure.code, failure.text):
            _log_error(name, failure)
            self._registry.notify(name, "sink", "parked", failure.text)
        elif parked.is_requested:
            logger.warning("The destination %r stays parked, with the same error.", name)
        parked.is_requested = False

    def retry_now(self, progress: m.Progress) -> None:
        """Retry each parked destination at once, and start each one whose dropped cursor has been added again."""
        for parked in self.parked.values():
            parked.retry_at, parked.is_requested = 0.0, True
            parked.backoff.reset()
        for name in [name for name in self._dropped if _cursors_of(name, progress)]:
            self._processes.spawn(self._dropped.pop(name), is_restart=False)

    def advance(self, progress: m.Progress, *, may_retry: bool) -> None:
        """Start the retries that are due, and unpark the destinations that work again. Call this at any time."""
        now = time.monotonic()
        for name, parked in list(self.parked.items()):
            process = self._processes.current[parked.spec]
            if not (cursors := _cursors_of(name, progress)):
                # A retry would add the cursor again.
                process.kill()
                self._drop(parked.spec)
            elif not process.ended:
                if self._works(parked, process, min(cursors.values()), progress.end):
                    self.unpark(process)
            elif may_retry and now >= parked.retry_at and process.peer not in self._processes.by_peer:
                # The earlier process has exited, so it holds no lock or port.
                parked.retried_from, parked.opened_at = min(cursors.values()), None
                self._processes.spawn(parked.spec, is_restart=False)

    def _works(self, parked: ParkedDestination, process: Process, seq: int, end: int) -> bool:
        if not (process.started and process.opened) or seq < parked.refused:
            return False
        parked.opened_at = parked.opened_at or time.monotonic()
        has_nothing_to_write = seq == end or parked.spec.name in self._config.client_cursors
        has_stayed_open = time.monotonic() - parked.opened_at > _OPEN_SECONDS and not process.stats.get("unavailable")
        return seq > parked.retried_from or (has_nothing_to_write and has_stayed_open)

    def unpark(self, process: Process) -> None:
        """Record that the destination of this sink works again, if it was parked."""
        if self.parked.pop(name := process.spec.name, None):
            logger.info("The destination %r works again, and is no longer parked.", name)
            self._registry.notify(name, "sink", "unparked", "")
            self._processes.record(process, State.RUNNING)

    def blocking_failure(self, progress: m.Progress) -> m.Failed | None:
        """Return the failure of a parked destination that keeps a full store from freeing its oldest batch, if any."""
        oldest = min(progress.cursors.values(), default=0)
        for name, parked in self.parked.items():
            if oldest in _cursors_of(name, progress).values() and self._processes.current[parked.spec].ended:
                hint = f"The store became full of changes for {name!r}, so no destination has reached the end."
                return parked.failure._replace(hint=error_of(parked.failure).with_context(hint=hint).hint)
        return None

    def status_of(self, name: str) -> dict[str, Any] | None:
        """Return the field `parked` of a destination's cursors in `status`, or None if it is not parked."""
        if not (parked := self.parked.get(name)):
            return None
        now, is_waiting = time.monotonic(), self._processes.current[parked.spec].ended
        return {
            "seconds": round(now - parked.since, 1),
            "error": str(error_of(parked.failure)),
            "code": parked.failure.code,
            "retry_in_seconds": round(max(parked.retry_at - now, 0.0), 1) if is_waiting else None,
        }

    def _release(self, process: Process) -> None:
        """A sink that has failed does not close its cursor, so the store would show it as attached."""
        self._processes.record(process, State.STOPPED)
        for store in self._processes.with_role("store"):
            store.send(m.Command("detach", {"cursor": process.spec.name}))

    def _drop(self, spec: ProcessSpec) -> None:
        self.parked.pop(spec.name, None)
        self._dropped[spec.name] = spec
        text = "The cursor %r was dropped, so the run goes on without that destination. Remove it from --to."
        logger.warning(text, spec.name)
        self._registry.notify(spec.name, "sink", "dropped", "")


def _cursors_of(destination: str, progress: m.Progress) -> dict[str, int]:
    """Return the destination's cursor, or those of its clients, with the last batch that each has acknowledged."""
    return {name: seq for name, seq in progress.cursors.items() if owner_of(name) == destination}


def _log_error(name: str, failure: m.Failed) -> None:
    error = error_of(failure)
    outlook = f"The store keeps its changes, and it is retried now and then. To retry it at once: {command('resume')}"
    if is_json():
        details = {"error": error, "traceback": failure.traceback}
        logger.error("The destination %r is parked: %s %s", name, error.message, outlook, extra=details)
    else:
        lines = (str(error), f"code: {error.code}", failure.traceback.rstrip(), outlook)
        logger.error("The destination %r is parked: %s", name, "\n".join(filter(None, lines)))
