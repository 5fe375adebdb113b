"""The store's accounts: what it holds, who has taken what, and whether more fits."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.messages import pack, unpack
from tailrace.protocol.position import Position

STANDARD_OUTPUT = "-"
SERVED = "canal:"
"""Starts the cursor of a destination that clients connect to. It keeps the stream until the first has its own."""
MOST_CLIENTS = 32


def client_cursor(destination: str, client: int) -> str:
    return f"{destination}/{client}"


def owner_of(cursor: str) -> str:
    """For a client's cursor, its destination; any other is its own."""
    return cursor.partition("/")[0] if cursor.startswith(SERVED) else cursor


def check_consumer_name(name: str) -> str:
    """A destination's cursor is `-` or has a colon, so a consumer can never take one."""
    if not re.fullmatch(r"\w[\w.-]{0,199}", name):
        raise UsageError(
            f"{name!r} cannot name a consumer. Use up to 200 letters, digits, dots, dashes or underscores."
        )
    return name


class StoredBatch(NamedTuple):
    seq: int
    position: Position
    """Where the stream stands after this batch; between two transactions if its `rows` is 0."""
    batch: Batch
    time: int = 0
    """When the store took it, in microseconds since 1970."""
    xid: int | None = None
    """That of the transaction that it leaves open, whose COMMIT is in a later batch."""

    def head(self) -> bytes:
        return pack((self.seq, self.position, self.batch.summary, self.time, self.xid))

    @classmethod
    def of(cls, head: bytes, payload: bytes) -> Self:
        seq, position, summary, *rest = unpack(head)
        return cls(seq, Position(*position), Batch(payload, Summary(*summary)), *rest)


class Cursor(NamedTuple):
    seq: int
    """The last batch that is acknowledged."""
    mark: bytes | None = None
    """What the destination noted with that acknowledgement, such as its file's size."""


@dataclass
class StoreMetadata:
    """Saved whole with every commit of the store, so a new field goes last and has a default."""

    stream: str
    """Random, so that a destination can tell this stream from any other."""
    origin: Mapping[str, str]
    """The settings that decided where the stream began."""
    position: Position | None = None
    cursors: dict[str, Cursor] = field(default_factory=dict)
    end: int = 0
    """The last batch stored."""
    last_whole: int = 0
    """The last batch that ends between two transactions."""
    freed: int = 0
    """The last batch deleted."""
    size: int = 0

    def pack(self) -> bytes:
        return pack(tuple(vars(self).values()))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        stream, origin, position, cursors, *counts = unpack(packed)
        cursors = {name: Cursor(*cursor) for name, cursor in cursors.items()}
        return cls(stream, origin, position and Position(*position), cursors, *counts)

    def worth_keeping(self, summary: Summary, position: Position) -> bool:
        """A batch with no events is kept only if it closes the transaction that the one before left open."""
        return bool(summary.events) or (not position.rows and self.last_whole < self.end)

    def admits(self, size: int, limit: int, waiting: Collection[str]) -> bool:
        """Whether a batch fits. `waiting` names the cursors whose readers have had every batch and ask for more.

        Some acknowledge only whole transactions. When such readers alone hold the oldest batch, and the store has no
        transaction's end for them, refusing would stop both sides for good.
        """
        if self.end == self.freed or self.size + size <= limit:
            return True
        oldest = [name for name, cursor in self.cursors.items() if cursor.seq == self.freed]
        return bool(oldest) and self.last_whole <= self.freed and all(name in waiting for name in oldest)

    def append(self, size: int, position: Position) -> int:
        self.end += 1
        self.size += size
        if not position.rows:
            self.last_whole = self.end
        return self.end

    @property
    def needless(self) -> int:
        """The last batch that every cursor has passed. With no cursor, all is kept for the first to come."""
        return min((cursor.seq for cursor in self.cursors.values()), default=self.freed)

    def clients_of(self, destination: str) -> list[str]:
        return [name for name in self.cursors if name != destination == owner_of(name)]

    def add(self, name: str) -> None:
        """A new cursor starts at the oldest batch still stored. One that exists keeps its place, but not its mark."""
        if self.clients_of(name):
            return
        if (owner := owner_of(name)) != name and name not in self.cursors:
            if len(self.clients_of(owner)) >= MOST_CLIENTS:
                raise TailraceError(
                    f"{owner} has its limit of {MOST_CLIENTS} client ids. To free one, run: tailrace cursors drop NAME"
                )
            self.cursors.pop(owner, None)
        self.cursors[name] = Cursor(self.cursors[name].seq if name in self.cursors else self.freed)

    def drop(self, name: str) -> None:
        if self.cursors.pop(name, None) is None:
            raise TailraceError(f"there is no cursor {name!r}. To list them, run: tailrace cursors")

    def acknowledge(self, name: str, seq: int, mark: bytes | None) -> None:
        """A late repeat of an older acknowledgement changes nothing."""
        if seq > self.end:
            raise TailraceError(f"{name!r} acknowledged batch {seq}, but the store has only {self.end}.")
        if seq >= self.cursors[name].seq:
            self.cursors[name] = Cursor(seq, mark)
