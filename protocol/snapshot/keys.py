"""Converts between the keys that a table destination has, and those by which a snapshot reads rows again."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgpack

from tailrace.protocol import charsets
from tailrace.protocol.batch.format import Ext
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import BYTES, INTEGERS, STRINGS
from tailrace.protocol.snapshot.ranges import PLAIN
from tailrace.protocol.snapshot.records import Key

MAX_REQUESTED_KEYS = 10_000
"""One request names at most this many rows."""

_EXTS = {
    "decimal": Ext.DECIMAL,
    "date": Ext.DATE,
    "datetime": Ext.DATETIME,
    "timestamp": Ext.TIMESTAMP,
    "time": Ext.TIME,
}
_ABSENT = msgpack.ExtType(Ext.ABSENT, b"\0")


def pack_keys(columns: Sequence[str], keys: Iterable[tuple[Any, ...]]) -> bytes:
    """Pack keys for `SnapshotRequest.keys`. They have the destination's key columns, and the values of row images."""
    return msgpack.packb((columns, list(keys)))


def unpack_keys(packed: bytes) -> list[dict[str, Any]]:
    """Reverse `pack_keys`, and return each key's values by column."""
    columns, keys = msgpack.unpackb(packed)
    return [dict(zip(columns, key, strict=True)) for key in keys]


def key_of(table: Table, values: Mapping[str, Any]) -> Key | None:
    """Return the very bytes that `row_keys` gives for the row with these key values, or None if they are not known."""
    if not table.key or values.keys() != set(table.key) or len(table.key) > 15:
        return None
    columns = {column.name: column for column in table.columns}
    parts = [_pack_part(columns[name], values[name]) for name in table.key]
    return bytes([0x90 | len(parts)]) + b"".join(parts) if all(parts) else None


def possibly_among(keys: Iterable[Key], changed: Iterable[Key]) -> set[Key]:
    """Return the `keys` that may be an inserted row's, whose image omits key columns that got their defaults."""
    incomplete = [parts for parts in map(msgpack.unpackb, changed) if None in parts]
    if not incomplete:
        return set()
    whole = {key: msgpack.unpackb(key) for key in keys}
    return {
        key
        for key, parts in whole.items()
        if any(all(one in (None, part) for one, part in zip(each, parts, strict=True)) for each in incomplete)
    }


def image_of(table: Table, key: Key) -> tuple[object, ...]:
    """Return a row image that has only the columns of this key, in the form in which msgpack packs it."""
    values = dict(zip(table.key, msgpack.unpackb(key), strict=True))
    return tuple(_value(each, values[each.name]) if each.name in values else _ABSENT for each in table.columns)


def _value(column: Column, part: Any) -> object:
    if column.type == "enum":
        return ("", *column.labels)[part]
    if column.type == "set":
        return [label for at, label in enumerate(column.labels) if part >> at & 1]
    return charsets.decode(part, column.charset) if column.type in STRINGS and column.charset else part


def _pack_part(column: Column, value: Any) -> bytes:
    """Return no bytes for a value that does not determine what the source stores."""
    if column.type == "enum" and value in column.labels:
        return _pack_integer(column.labels.index(value) + 1)
    if column.type in (*INTEGERS, "year", "bit") and type(value) is int and -(2**63) <= value < 2**64:
        return _pack_integer(value)
    if column.type in BYTES and isinstance(value, bytes):
        return _pack_length(0xC4, len(value)) + value
    if not isinstance(value, str):
        return b""
    if column.type in _EXTS and PLAIN.fullmatch(value.replace("T", " ").removesuffix("Z")):
        return _pack_length(0xC7, len(value)) + bytes([_EXTS[column.type]]) + value.encode()
    # A question mark may stand for bytes that have no character.
    if column.type in STRINGS and "?" not in value:
        is_ascii = value.isascii() and column.charset and charsets.extends_ascii(column.charset)
        if is_ascii or column.charset in ("utf8mb3", "utf8mb4"):
            return _pack_length(0xC4, len(encoded := value.encode())) + encoded
    return b""


def _pack_integer(number: int) -> bytes:
    """The compiled core does not always choose msgpack's shortest form, and this must match it."""
    if -32 <= number < 0x80:
        return struct.pack("b", number)
    if number < 0:
        return struct.pack(">Bq", 0xD3, number)
    tag, size = (0xCD, 2) if number <= 0xFFFF else (0xCE, 4) if number <= 0xFFFFFFFF else (0xCF, 8)
    return bytes([tag]) + number.to_bytes(size)


def _pack_length(tag: int, length: int) -> bytes:
    width = (length > 0xFF) + (length > 0xFFFF)
    return bytes([tag + width]) + length.to_bytes(1 << width)
