"""This handler collects the stats that monitoring needs from the events."""

import time
from collections.abc import Iterable
from typing import TypeVar

from tailrace.actors.handlers.handler import Handler
from tailrace.protocol.batch.events import Events, Kind
from tailrace.protocol.batch.format import Summary

_TIMED = (Kind.BEGIN, Kind.ROW, Kind.COMMIT)
_Batch = TypeVar("_Batch", bound=Iterable[object] | None)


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
