"""Where a stream stands in its source."""

from collections.abc import Mapping
from typing import NamedTuple


class Position(NamedTuple):
    """The end of the last whole transaction, and how much of the next one has been handed over."""

    file: str
    offset: int
    gtids: str | None = None
    """Every transaction up to here, as the server prints a GTID set; None where there are no GTIDs."""
    rows: int = 0
    """Source rows of the open transaction that are already handed over, counted before any filter."""

    def __str__(self) -> str:
        return f"{self.file}:{self.offset}" + (f" (+{self.rows} row{'s' * (self.rows > 1)})" if self.rows else "")


class ReaderCheckpoint(NamedTuple):
    """What is durable of a reader's work: all that it needs to go on."""

    position: Position | None
    """None in a new stream."""
    notes: Mapping[str, bytes]
    """The sum of the notes of every durable batch."""
