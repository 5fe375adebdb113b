from collections.abc import Callable
from typing import Any

from tailrace.protocol.batch.event_types import Ddl, Event, Kind, Row
from tailrace.protocol.batch.format import Summary

class PackedRow:
    """A row's bytes as they were in the payload."""

class LazyField:
    """A descriptor for a Row's `before`, `after` or `id`, which decodes the value when it is first read."""

    def __init__(self, name: str) -> None: ...

def read(payload: bytes, row_type: type[Row], event_of: Callable[[tuple[Any, ...]], Event]) -> list[Event]:
    """Return a payload's events. `event_of` makes the event for any record but ROWS."""

def write(
    events: list[Event], row_type: type[Row], record_of: Callable[[object], tuple[int, tuple[object, ...]]]
) -> bytes:
    """Return the events' payload. For any but a Row, `record_of` gives the record's type and its own fields."""

def select(events: list[Event], row_type: type[Row], wanted: Callable[[str, str], bool]) -> list[Row]:
    """Return the rows whose database and table are `wanted`."""

def has_source_ids(events: list[Event], row_type: type[Row], ddl_type: type[Ddl]) -> bool:
    """Return whether the ids are certainly unique: all are the source's, and they rise in each unbroken transaction."""

def summarize(events: list[Event], kinds: type[Kind]) -> Summary:
    """Count the events by kind, and find their tables and their latest time."""

def ordinal_of(name: str | None, tx: str | None) -> int | str:
    """Return what a record stores for this id: the ordinal if it is `{tx}:{ordinal}`, or else the id itself."""
