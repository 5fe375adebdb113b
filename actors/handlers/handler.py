"""This module defines the base class of all handlers, and the first and last handler of every chain."""

import time
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar

from tailrace.protocol.batch.events import Event, Events, Kind
from tailrace.protocol.batch.format import Summary

_TIMED = (Kind.BEGIN, Kind.ROW, Kind.COMMIT)
_Batch = TypeVar("_Batch", bound=Iterable[object] | None)

# `Any` lets a subclass override a method with `async def`. Naming the awaitable would do that too, but then every
# plain subclass that uses the result of `super().before(events)` would fail its type check.
HookResult: TypeAlias = Iterable[Event] | Any
NoResult: TypeAlias = Any | None


class Handler:
    """A handler passes every batch through unchanged. Override the hooks that you need.

    A handler is a plain object. In a cluster each worker process creates its own, and calls all of its methods from one
    thread. Options from `tailrace.toml` arrive as keyword arguments.

    A hook may edit `events` in place, or return any list of events. It must not return None.

    Any method may be `async`. All methods of that handler then run on its own event loop, one call at a time.
    """

    ordered: bool = False
    """If true, this handler and those after it run in one process, and see every batch in commit order."""
    repeatable: bool = False
    """If true, `tailrace verify` may run `before` again: it has no side effect, and depends only on each row."""

    _running = False

    @property
    def running(self) -> bool:
        """The handler has started and has not stopped."""
        return self._running

    def start(self) -> NoResult:
        """Prepare for the first batch, for example by opening connections."""
        self._running = True
        return None

    def stop(self) -> NoResult:
        """Clean up after the last batch. This is not called if the process is killed."""
        self._running = False
        return None

    def before(self, events: Events) -> HookResult:
        """Return the events to store in place of this batch. This runs once, but a crash may repeat a batch."""
        return events

    def retry(self, events: Events) -> HookResult:
        """Return the events to offer again. This runs after a short wait, each time that the store is full."""
        return events

    def after(self, events: Events) -> HookResult:
        """Observe a batch once it is durable. The result goes to the next handler.

        A crash may skip this call, so side effects that must happen belong in a sink or a consumer.
        """
        return events


def execute_time(summary: Summary) -> float | None:
    """Return the Unix time at which the source wrote a batch. For an idle source, that is now."""
    return time.time() if summary.idle else summary.time / 1e6 or None


class PrometheusHandler(Handler):
    """This handler counts transactions, and keeps the Unix time at which the source wrote the latest event."""

    def __init__(self) -> None:
        self.transactions = 0
        self.latest_execute_time = time.time()

    def before(self, events: _Batch) -> _Batch:
        summary = events.summary if isinstance(events, Events) else _summarize(events)
        self.transactions += summary.commits
        self.latest_execute_time = execute_time(summary) or self.latest_execute_time
        return events


def _summarize(events: Iterable[object] | None) -> Summary:
    commits, latest, idle = 0, 0, False
    for event in events or ():
        kind = getattr(event, "kind", None)
        commits += kind is Kind.COMMIT
        if kind in _TIMED and (at := getattr(event, "time", 0)) > 0:
            latest, idle = at, False
        elif kind is Kind.HEARTBEAT and getattr(event, "from_server", False):
            idle = True
    return Summary(commits=commits, time=latest, idle=idle)


class HeartbeatHandler(Handler):
    """This handler drops heartbeats. It returns a batch that has none as the same object, without decoding it."""

    def before(self, events: Iterable[Event]) -> Iterable[Event]:
        if isinstance(events, Events) and not events.summary.heartbeats:
            return events
        given = list(events)
        kept = [event for event in given if getattr(event, "kind", None) is not Kind.HEARTBEAT]
        return events if len(kept) == len(given) else kept
