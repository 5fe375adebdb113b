"""This handler keeps heartbeats out of the store."""

from collections.abc import Iterable

from tailrace.actors.handlers.handler import Handler
from tailrace.protocol.batch.events import Event, Events, Kind


class HeartbeatHandler(Handler):
    """This handler drops heartbeats. It returns a batch that has none as the same object, without decoding it."""

    def before(self, events: Iterable[Event]) -> Iterable[Event]:
        if isinstance(events, Events) and not events.summary.heartbeats:
            return events
        given = list(events)
        kept = [event for event in given if getattr(event, "kind", None) is not Kind.HEARTBEAT]
        return events if len(kept) == len(given) else kept
