"""These are the column types of a table map, and the number of bytes that a value of each takes in a row."""

from enum import IntEnum

from tailrace.protocol.errors import MalformedError


class FieldType(IntEnum):
    """MySQL's enum_field_types, without the MYSQL_TYPE_ prefix."""

    TINY = 1
    SHORT = 2
    LONG = 3
    FLOAT = 4
    DOUBLE = 5
    TIMESTAMP = 7
    LONGLONG = 8
    INT24 = 9
    DATE = 10
    TIME = 11
    DATETIME = 12
    YEAR = 13
    VARCHAR = 15
    BIT = 16
    TIMESTAMP2 = 17
    DATETIME2 = 18
    TIME2 = 19
    TYPED_ARRAY = 20
    BLOB_COMPRESSED = 140
    VARCHAR_COMPRESSED = 141
    VECTOR = 242
    JSON = 245
    NEWDECIMAL = 246
    ENUM = 247
    SET = 248
    BLOB = 252
    STRING = 254
    GEOMETRY = 255


T = FieldType

INTEGERS = {T.TINY: 1, T.SHORT: 2, T.INT24: 3, T.LONG: 4, T.LONGLONG: 8}
OLD_TEMPORALS = {
    T.TIME: (3, 4, 4, 5, 5, 5, 6),
    T.DATETIME: (8, 6, 6, 7, 7, 7, 8),
    T.TIMESTAMP: (4, 5, 5, 6, 6, 7, 7),
}
"""These are the widths by scale. Only MariaDB has these types with a fraction, and its table map does not say so."""
NEW_TEMPORALS = {T.TIME2: 3, T.DATETIME2: 5, T.TIMESTAMP2: 4}
SHORT_STRINGS = (T.STRING, T.VARCHAR, T.VARCHAR_COMPRESSED)
BLOBS = (T.BLOB, T.BLOB_COMPRESSED, T.GEOMETRY, T.JSON, T.VECTOR)
"""The metadata of these types is the size of their length prefix."""

_FIXED_WIDTHS = {**INTEGERS, T.FLOAT: 4, T.DOUBLE: 8, T.YEAR: 1, T.DATE: 3}
_JSON_FLAG = 0x80


def _digit_bytes(digits: int) -> int:
    return digits // 9 * 4 + (digits % 9 + 1) // 2


def value_size(kind: FieldType, size: int, scale: int) -> bytes:
    """Return a length prefix's size and a fixed width, as two bytes. This mirrors table_def::calc_field_size."""
    prefix = width = 0
    if kind in _FIXED_WIDTHS:
        width = _FIXED_WIDTHS[kind]
    elif kind in SHORT_STRINGS:
        prefix = 1 if size < 256 else 2
    elif kind in BLOBS or kind is T.TYPED_ARRAY:
        prefix = size if size <= 4 else 0
    elif kind is T.BIT:
        width = (size + 7) // 8 if size <= 64 else 0
    elif kind in (T.ENUM, T.SET):
        width = size if size <= (2 if kind is T.ENUM else 8) else 0
    elif kind is T.NEWDECIMAL:
        width = _digit_bytes(size - scale) + _digit_bytes(scale) if scale <= size <= 65 else 0
    elif scale <= 6:
        width = OLD_TEMPORALS[kind][scale] if kind in OLD_TEMPORALS else NEW_TEMPORALS[kind] + (scale + 1) // 2
    if not prefix and not width:
        raise MalformedError(f"a table map gives a {kind.name} column an impossible size")
    return bytes((prefix | _JSON_FLAG * (kind is T.JSON), width))
