"""Says how a snapshot selects each column, and in which form the binary protocol then sends it."""

import struct
from collections.abc import Mapping
from typing import NamedTuple, Self

from tailrace.protocol import charsets
from tailrace.protocol.binlog.events.field_types import INTEGERS
from tailrace.protocol.binlog.events.field_types import FieldType as T
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.table_filter import quote

_GEOMETRIES = (
    *("geometry", "point", "linestring", "polygon"),
    *("multipoint", "multilinestring", "multipolygon", "geometrycollection"),
)
# The wire type of each column type, and its width if that is fixed. Any other column is sent as a string.
_WIRE_TYPES = {
    "tinyint": (T.TINY, 1),
    "smallint": (T.SHORT, 2),
    "mediumint": (T.INT24, 4),
    "int": (T.LONG, 4),
    "bigint": (T.LONGLONG, 8),
    "year": (T.YEAR, 2),
    "bit": (T.BIT, 0),
    "decimal": (T.NEWDECIMAL, 0),
    "float": (T.FLOAT, 4),
    "double": (T.DOUBLE, 8),
    "date": (T.DATE, 0),
    "datetime": (T.DATETIME, 0),
    "timestamp": (T.TIMESTAMP, 0),
    "time": (T.TIME, 0),
    "enum": (T.ENUM, 8),
    "set": (T.SET, 8),
    "json": (T.JSON, 0),
    "vector": (T.VECTOR, 0),
    **dict.fromkeys(_GEOMETRIES, (T.GEOMETRY, 0)),
}
_STRINGS = range(249, 255)  # From TINY_BLOB to STRING.
_SCALED = (T.NEWDECIMAL, T.DATETIME, T.TIMESTAMP, T.TIME)
_UNSIGNED_FLAG = 32


def field_of(column: Column) -> tuple[T, int, int]:
    """Return the column's type, width and scale in a result set."""
    kind, width = _WIRE_TYPES.get(column.type, (T.VARCHAR, 0))
    scale = column.scale or 0
    if not 0 <= scale <= (38 if kind is T.NEWDECIMAL else 6):
        raise MalformedError("a table's layout gives a column an impossible scale")
    return kind, width, scale


def selected(column: Column) -> str:
    """Return the SQL that selects a column. ENUM and SET come as numbers, as in the binlog; `| 0` makes them 64-bit."""
    name = quote(column.name)
    return f"CAST({name} AS UNSIGNED) | 0" if column.type in ("enum", "set") else name


class Sent(NamedTuple):
    """A result set's description of one of its columns."""

    collation: int
    type: int
    flags: int
    scale: int

    @classmethod
    def parse(cls, packet: bytes) -> Self:
        """Parse a Protocol::ColumnDefinition41 packet, whose last twelve bytes have a fixed layout."""
        if len(packet) < 13 or packet[-13] != 12:
            raise MalformedError("the server's description of a result's column is damaged")
        return cls(*struct.unpack("<H4xBHB2x", packet[-12:]))

    def fits(self, column: Column, collations: Mapping[int, str]) -> bool:
        """Return whether the server sends this column in the form that its known definition implies."""
        kind, _, scale = field_of(column)
        if kind in (T.ENUM, T.SET):
            return self.type == T.LONGLONG
        if kind is T.VARCHAR or (kind is T.VECTOR and self.type != T.VECTOR):  # MariaDB sends a VECTOR as bytes.
            if self.type not in _STRINGS or column.type in ("uuid", "inet4", "inet6"):
                return self.type in _STRINGS
            return charsets.charset_of(self.collation, collations) == (column.charset or "binary")
        if kind in INTEGERS and bool(self.flags & _UNSIGNED_FLAG) != column.unsigned:
            return False
        return self.type == kind and (kind not in _SCALED or self.scale == scale)
