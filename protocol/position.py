"""A position says how far a stream has read in its source's binlog."""

from typing import NamedTuple


class Position(NamedTuple):
    """The end of the last complete transaction, and how much of the next transaction has been emitted."""

    file: str
    offset: int
    gtids: str | None = None
    """Every transaction up to here, as the server prints a GTID set. It is None if there are no GTIDs."""
    rows: int = 0
    """The number of source rows of the open transaction that have been emitted, counted before any filter."""

    def __str__(self) -> str:
        return f"{self.file}:{self.offset}" + (f" (+{self.rows} row{'s' * (self.rows > 1)})" if self.rows else "")
