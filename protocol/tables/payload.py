"""Reads a batch for a table destination, with each value close to the form in which a database takes it."""

from enum import Enum, auto
from typing import Any, NamedTuple

import msgpack

from tailrace.protocol.batch.format import Ext
from tailrace.protocol.batch.records import RecordTuple, read_payload
from tailrace.protocol.formats import _copy
from tailrace.protocol.tables import _arrow
from tailrace.protocol.tables.values import ABSENT, Json

_JSON = int(Ext.JSON)
_MIN_PACKED_ROWS = 32
"""The number of rows in a record from which it pays to leave them packed."""


class Packing(Enum):
    """Which row images of a batch stay packed, as bytes."""

    NONE = auto()
    INSERTS = auto()
    """Those of a batch that only adds many rows."""
    ALL = auto()


class _ValueDecoder:
    """Decodes `Ext` values, and notes whether any was absent."""

    partial = False

    def decode(self, code: int, data: bytes) -> object:
        """Return the value of one `Ext`."""
        if code == _JSON:
            return Json(data, "utf-8")
        if code:
            return data.decode() if code < _JSON else data
        self.partial = True
        return ABSENT


class Payload(NamedTuple):
    """A batch's packed tables by number, its records as plain tuples, and whether a row image may lack a column."""

    tables: dict[int, bytes]
    records: list[RecordTuple]
    partial: bool

    @classmethod
    def read(cls, payload: bytes, packing: Packing = Packing.NONE) -> "Payload":
        """Decode a batch, except for the images that stay packed."""
        if packing is Packing.ALL:
            return cls(*_arrow.read_packed(payload))
        if packing is Packing.INSERTS and (found := _copy.read_inserts(payload, _MIN_PACKED_ROWS)):
            return cls(*found, False)
        decoder = _ValueDecoder()
        return cls(*read_payload(payload, decoder.decode), decoder.partial)


def unpack_images(packed: bytes) -> tuple[list[Any], bool]:
    """Decode the images that `Payload.read` kept as bytes, and return whether any of them lacks a column."""
    decoder = _ValueDecoder()
    unpacker = msgpack.Unpacker(use_list=False, ext_hook=decoder.decode, max_buffer_size=len(packed))
    unpacker.feed(packed)
    return list(unpacker), decoder.partial
