"""A batch's records as tuples, with each value close to the form in which a database takes it."""

from typing import Any, NamedTuple

import msgpack

from tailrace.protocol.batch.format import Ext
from tailrace.protocol.formats import _copy

Row = tuple[Any, ...]
"""None, int, float, str (decimals and times too, as events spell them), bytes, a SET's tuple, `Json` or `ABSENT`."""

ABSENT = object()

_JSON = int(Ext.JSON)
_BULK_ROWS = 32
"""In a record, from which it pays to leave them packed."""


class Json(str):
    """A document's text."""

    __slots__ = ()


class Payload(NamedTuple):
    tables: dict[int, bytes]
    records: list[tuple[Any, ...]]
    """As protocol/batch/format.py lays them out."""
    partial: bool
    """Whether some image may lack a column."""

    @classmethod
    def read(cls, payload: bytes, bulk: bool = False) -> "Payload":
        """With `bulk`, a batch that only adds many rows has bytes for its images: see `unpacked`."""
        if bulk and (found := _copy.additions(payload, _BULK_ROWS)):
            return cls(*found, True)
        (tables, *records), partial = unpacked(payload)
        return cls(dict(tables), records, partial)


def unpacked(packed: bytes) -> tuple[list[Any], bool]:
    """The items, and whether any lacks a column."""
    partial = False

    def value_of(code: int, data: bytes) -> object:
        nonlocal partial
        if code == _JSON:
            return Json(data, "utf-8")
        if code:
            return data.decode() if code < _JSON else data
        partial = True
        return ABSENT

    unpacker = msgpack.Unpacker(use_list=False, ext_hook=value_of, max_buffer_size=len(packed))
    unpacker.feed(packed)
    items = list(unpacker)
    return items, partial
