"""Keeps heartbeats out of the store."""

from collections.abc import Iterable

from tailrace.actors.handlers.handler import Handler
from tailrace.protocol.batch.events import Event, Events, Kind


class HeartbeatHandler(Handler):
    """Drops heartbeats. A batch that has none is returned as the very same object, with its rows untouched."""

    def before(self, events: Iterable[Event]) -> Iterable[Event]:
        if isinstance(events, Events) and not events.summary.heartbeats:
            return events
        given = list(events)
        kept = [event for event in given if getattr(event, "kind", None) is not Kind.HEARTBEAT]
        return events if len(kept) == len(given) else kept
