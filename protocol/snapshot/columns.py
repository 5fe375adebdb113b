"""Says how a snapshot selects each column, and checks the form in which the server sends it."""

import struct
from collections.abc import Mapping
from typing import NamedTuple, Self

from tailrace.protocol import charsets
from tailrace.protocol.binlog.events.field_types import INTEGERS
from tailrace.protocol.binlog.events.field_types import FieldType as T
from tailrace.protocol.binlog.rows.result_forms import result_field
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.table_filter import quote

_STRINGS = range(249, 255)  # From TINY_BLOB to STRING.
_SCALED = (T.NEWDECIMAL, T.DATETIME, T.TIMESTAMP, T.TIME)
_UNSIGNED_FLAG = 32


def select_expression(column: Column) -> str:
    """Return the SQL that selects a column. ENUM and SET come as numbers, as in the binlog; `| 0` makes them 64-bit."""
    name = quote(column.name)
    return f"CAST({name} AS UNSIGNED) | 0" if column.type in ("enum", "set") else name


class ResultColumn(NamedTuple):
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
        kind, _, scale = result_field(column)
        if kind in (T.ENUM, T.SET):
            return self.type == T.LONGLONG
        if kind is T.VARCHAR or (kind is T.VECTOR and self.type != T.VECTOR):  # MariaDB sends a VECTOR as bytes.
            if self.type not in _STRINGS or column.type in ("uuid", "inet4", "inet6"):
                return self.type in _STRINGS
            return charsets.charset_of(self.collation, collations) == (column.charset or "binary")
        if kind in INTEGERS and bool(self.flags & _UNSIGNED_FLAG) != column.unsigned:
            return False
        return self.type == kind and (kind not in _SCALED or self.scale == scale)
