"""A batch as handlers and consumers see it: a list of events that is decoded only when it is first used."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from functools import lru_cache
from typing import Any, Self, overload

from tailrace.protocol.batch import _events
from tailrace.protocol.batch.definitions import InvalidEventError
from tailrace.protocol.batch.event_types import Begin, Commit, Ddl, Event, Heartbeat, Kind, Row
from tailrace.protocol.batch.format import Batch, RecordType, Summary
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.table_filter import TableFilter

__all__ = ["Begin", "Commit", "Ddl", "Event", "Events", "Heartbeat", "Kind", "Row"]


class Events(MutableSequence[Event]):
    """A mutable list of events. Its length and its `summary` are known without decoding them."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._batch: Batch | None = None
        self._list = list(events)

    @classmethod
    def from_batch(cls, batch: Batch) -> Self:
        """Wrap a batch without decoding it."""
        events = cls()
        events._batch = batch
        return events

    def to_batch(self) -> Batch:
        """Encode the events as they are now. If they were never decoded, return the batch that they came from."""
        if self._batch is not None:
            return self._batch
        events = self._list if _events.has_source_ids(self._list, Row, Ddl) else _assign_ids(self._list)
        return Batch(_events.write(events, Row, _record), self.summary)

    @property
    def summary(self) -> Summary:
        """The counts by kind, the tables and the latest time. An object without a kind is left out."""
        return _events.summarize(self._list, Kind) if self._batch is None else self._batch.summary

    def rows(self, pattern: str = "") -> list[Row]:
        """Return the rows of the tables that match patterns such as `shop.*,!shop.tmp_*`, or of all tables."""
        wanted = _matcher(pattern)
        if self._batch is not None and not any(wanted(*table) for table in self._batch.summary.tables):
            return []
        return _events.select(self._decoded(), Row, wanted)

    def _decoded(self) -> list[Event]:
        if self._batch is not None:
            self._list = _events.read(self._batch.payload, Row, _event)
            self._batch = None
        return self._list

    def __len__(self) -> int:
        return len(self._list) if self._batch is None else self._batch.summary.events

    def __iter__(self) -> Iterator[Event]:
        return iter(self._decoded())

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> "Events": ...
    def __getitem__(self, index: int | slice) -> "Event | Events":
        return Events(self._decoded()[index]) if isinstance(index, slice) else self._decoded()[index]

    @overload
    def __setitem__(self, index: int, value: Event) -> None: ...
    @overload
    def __setitem__(self, index: slice, value: Iterable[Event]) -> None: ...
    def __setitem__(self, index: Any, value: Any) -> None:
        self._decoded()[index] = value

    def __delitem__(self, index: int | slice) -> None:
        del self._decoded()[index]

    def insert(self, index: int, value: Event) -> None:
        """Insert an event before `index`."""
        self._decoded().insert(index, value)

    def clear(self) -> None:
        """Remove all events, without decoding them."""
        self._batch, self._list = None, []

    def sort(self, *, key: Callable[[Any], Any], reverse: bool = False) -> None:
        """Sort in place, as `list.sort` does."""
        self._decoded().sort(key=key, reverse=reverse)

    def copy(self) -> "Events":
        """Return a new list of the same event objects."""
        return Events(self)

    __copy__ = copy

    def __add__(self, other: Iterable[Event]) -> "Events":
        return Events([*self, *other])

    def __radd__(self, other: Iterable[Event]) -> "Events":
        return Events([*other, *self])

    def __eq__(self, other: object) -> bool:
        return self._decoded() == list(other) if isinstance(other, Events | list) else NotImplemented

    def __repr__(self) -> str:
        return f"Events({self._decoded()!r})"


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str, str], bool]:
    if not pattern.strip():
        return lambda db, table: True
    return lru_cache(maxsize=4096)(TableFilter(pattern).captures)


def _event(record: tuple[Any, ...]) -> Event:
    """Validate any record but ROWS, and return its event."""
    kind, tx, time, file, pos, server_id, *rest = record
    head = {"tx": tx, "time": time, "file": file, "pos": pos, "server_id": server_id}
    match kind, rest:
        case RecordType.BEGIN, []:
            return Begin(**head)
        case RecordType.COMMIT, [xid]:
            return Commit(**head, xid=xid)
        case RecordType.HEARTBEAT, [from_server]:
            return Heartbeat(**head, from_server=from_server)
        case RecordType.DDL, [ordinal, op, db, table, sql, tuple(effects), *packed] if len(packed) < 2:
            name = ordinal if isinstance(ordinal, str) else f"{tx}:{ordinal}"
            outcome = DdlOutcome.unpack(packed[0]) if packed else None
            return Ddl(**head, id=name, op=op, db=db, table=table, sql=sql, effects=effects, outcome=outcome)
    raise MalformedError(f"a batch holds a record of type {kind} that cannot be read")


def _record(event: object) -> tuple[int, tuple[object, ...]]:
    """Validate any event but a Row, and return its record's type and the fields after the record's head."""
    if isinstance(event, Begin):
        return RecordType.BEGIN, ()
    if isinstance(event, Commit):
        if event.xid is not None and not (isinstance(event.xid, int) and 0 <= event.xid < 2**64):
            raise InvalidEventError("a Commit's xid must be None or an unsigned int of 64 bits.")
        return RecordType.COMMIT, (event.xid,)
    if isinstance(event, Heartbeat):
        return RecordType.HEARTBEAT, (bool(event.from_server),)
    if isinstance(event, Ddl):
        if event.op not in ("ddl", "truncate"):
            raise InvalidEventError("a Ddl's op must be 'ddl' or 'truncate'.")
        names = [name for name in (event.db, event.table) if name is not None]
        if not isinstance(event.effects, tuple | list) or not all(
            isinstance(text, str) for text in (*names, event.sql, *event.effects)
        ):
            raise InvalidEventError("a Ddl's db, table and sql must each be a str, and its effects a tuple of str.")
        ordinal = _events.ordinal_of(event.id, event.tx)
        if not isinstance(event.outcome, DdlOutcome | None):
            raise InvalidEventError("a Ddl's outcome must be None, or that of a Ddl.")
        packed = [event.outcome.pack()] if event.outcome else []
        return RecordType.DDL, (ordinal, event.op, event.db, event.table, event.sql, event.effects, *packed)
    raise InvalidEventError(
        f"a batch holds an object of type {type(event).__name__}, which is not a Begin, Row, Commit, Ddl or Heartbeat."
    )


def _assign_ids(events: list[Event]) -> list[Event]:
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
