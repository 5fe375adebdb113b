"""The user's orders to copy tables again."""

import os
from collections.abc import Mapping
from typing import NamedTuple, Self

import msgpack

from tailrace.protocol.schema.context import Name

ORDER_NOTE = "copy/order/"
"""With its id: an order that was given while no cluster ran."""
SERVED_NOTE = "copy/served"
"""The ids of the latest orders whose tables are on the agenda, each with its patterns that matched no table."""


class SnapshotRequest(NamedTuple):
    id: str
    patterns: str
    """As `--tables` takes them; empty for every captured table."""
    former: tuple[Name, ...] = ()
    """The tables that there were before a gap in the log. Those that did not outlast it are reported as dropped."""

    @classmethod
    def new(cls, patterns: str, former: tuple[Name, ...] = ()) -> Self:
        return cls(os.urandom(8).hex(), patterns, former)

    def pack(self) -> bytes:
        return msgpack.packb(self)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(*msgpack.unpackb(packed, use_list=False))


def waiting_in(notes: Mapping[str, bytes]) -> list[SnapshotRequest]:
    """Returns the snapshot requests that were made while no cluster ran."""
    return [SnapshotRequest.unpack(notes[key]) for key in sorted(notes) if key.startswith(ORDER_NOTE)]


def served_in(note: bytes | None) -> dict[str, list[str]]:
    return dict(msgpack.unpackb(note)) if note else {}
