"""Gives an id and a binlog position to the events that handlers create or duplicate."""

import copy
import os
from collections import Counter
from collections.abc import Sequence

from tailrace.protocol.batch.definitions import InvalidEventError
from tailrace.protocol.batch.event_types import Begin, Commit, Ddl, Event, Row


def assign_ids(events: Sequence[Event]) -> list[Event]:
    """Return the events, with a copy in place of each one whose id is missing or already used.

    A new id extends that of an event in the same batch, which no other batch has, so it is unique in the stream.
    """
    given = [event.id for event in events if isinstance(event, Row | Ddl) and event.id is not None]
    if not all(isinstance(name, str) for name in given):
        raise InvalidEventError("an event's id must be a str or None.")
    taken = set(given)
    used: set[str] = set()
    counts: Counter[str] = Counter()
    prefix = f"{given[0]}-" if given else f"{os.urandom(16).hex()}+"
    neighbour = next((event for event in events if _has_position(event)), None)
    result = []
    for event in events:
        if isinstance(event, Row | Ddl):
            name = event.id
            if name is not None:
                prefix = f"{name}+"
            if name is None or name in used:
                while name is None or name in taken:
                    counts[prefix] += 1
                    name = f"{prefix}{counts[prefix]}"
                taken.add(name)
                event = copy.copy(event)
                event.id = name
            used.add(name)
            if event.tx is None and neighbour is not None:
                event = _with_position_of(event, neighbour)
        if _has_position(event):
            neighbour = event
        result.append(event)
    return result


def _has_position(event: Event) -> bool:
    return isinstance(event, Begin | Row | Commit | Ddl) and event.tx is not None


def _with_position_of(event: Event, neighbour: Event) -> Event:
    event = copy.copy(event)
    for name in ("tx", "time", "file", "pos", "server_id"):
        setattr(event, name, getattr(event, name) or getattr(neighbour, name))
    return event
