"""TRANSITIONAL: use protocol/state/reader_state.py."""

from collections.abc import Mapping
from typing import Self

import msgpack

from tailrace.protocol.state import reader_state

ORDER_NOTE = "copy/order/"
SERVED_NOTE = "copy/served"


class SnapshotRequest(reader_state.SnapshotRequest):
    def pack(self) -> bytes:
        return msgpack.packb(self)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(*msgpack.unpackb(packed, use_list=False))


def waiting_in(notes: Mapping[str, bytes]) -> list[SnapshotRequest]:
    return [SnapshotRequest.unpack(notes[key]) for key in sorted(notes) if key.startswith(ORDER_NOTE)]


def served_in(note: bytes | None) -> dict[str, list[str]]:
    return dict(msgpack.unpackb(note)) if note else {}
