"""Builds SQL for ranges and lists of a table's keys, in forms for which the server uses the key's index."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgpack

from tailrace.protocol import charsets
from tailrace.protocol.batch.format import Ext
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.snapshot.records import Key
from tailrace.protocol.table_filter import quote

_MAX_LISTED = 4096
_ONE_WEIGHT = re.compile(r"\w+_bin|(utf|ucs|ascii|latin1)\w*_general(_nopad)?_c[is]|latin1_swedish(_nopad)?_ci")
PLAIN = re.compile(r"[-0-9a-f:. ]+")


class KeyPart(NamedTuple):
    """One column of the index that a snapshot reads by."""

    column: Column
    descending: bool = False
    is_indexed: bool = True
    """Whether the index may be used for a range of this column."""


def is_in_order(column: Column, collation: str | None, *, is_prefix: bool) -> bool:
    """Return whether an index sorts a column's values as they compare. If not, a range on the index misses rows."""
    if collation and column.type == "char" and "_nopad_" in collation:
        return False  # MariaDB indexes these values with padding, and compares them without.
    # If a character can have several weights, `ch` may sort after `h` although its prefix `c` sorts before it.
    return not is_prefix or collation is None or bool(_ONE_WEIGHT.fullmatch(collation))


def order(parts: Sequence[KeyPart], after: Key | None) -> str:
    """Return the ORDER BY list. It omits a leading ENUM or SET with one value left, which would cause a filesort."""
    values, first = _values(parts, after) if after else [], 0
    while first < len(values) - 1 and _compare(parts[first], values[first], not parts[first].descending) == "FALSE":
        first += 1
    return ", ".join(quote(part.column.name) + " DESC" * part.descending for part in parts[first:])


def between(parts: Sequence[KeyPart], after: Key | None, through: Key | None) -> str:
    """Return the condition for a range of keys, part by part, since a row comparison scans the whole index."""
    sides = [_bound(parts, _values(parts, key), upward) for key, upward in ((after, True), (through, False)) if key]
    return " AND ".join(f"({side})" for side in sides) or "TRUE"


def among(parts: Sequence[KeyPart], keys: Iterable[Key]) -> str:
    """Return the condition for a list of keys. A key of which the binlog lacked a part matches no row."""
    rows = [values for key in keys if None not in (values := _values(parts, key))]
    if not rows:
        return "FALSE"
    column = parts[0].column
    if len(parts) == 1 and column.type.endswith("int"):
        return f"{quote(column.name)} IN ({', '.join(_literal(column, value) for (value,) in rows)})"
    parts = [KeyPart(part.column) for part in parts]  # Equal values have equal prefixes, so any index will do.
    return " OR ".join(" AND ".join(map(_equal, parts, values)) for values in rows)


def _values(parts: Sequence[KeyPart], key: Key) -> list[Any]:
    values = msgpack.unpackb(key)
    if not isinstance(values, list) or len(values) != len(parts):
        raise MalformedError("a saved key has the wrong number of parts for its table")
    return values


def _bound(parts: Sequence[KeyPart], values: Sequence[Any], upward: bool) -> str:
    """Return the condition for keys after these values or, without `upward`, for keys up to and including them."""
    equal = list(map(_equal, parts, values))
    terms = [
        " AND ".join([*equal[:at], _compare(part, value, upward != part.descending)])
        for at, (part, value) in enumerate(zip(parts, values, strict=True))
    ]
    return " OR ".join(terms if upward else [*terms, " AND ".join(equal)])


def _equal(part: KeyPart, value: Any) -> str:
    column = part.column
    if column.type == "set" and value >> 63:
        return f"CAST({quote(column.name)} AS UNSIGNED) = {value:d}"
    return f"{_operand(part)} = {_literal(column, value)}"


def _operand(part: KeyPart) -> str:
    return quote(part.column.name) if part.is_indexed else f"CONCAT({quote(part.column.name)})"


def _compare(part: KeyPart, value: Any, greater: bool) -> str:
    column, name, sign = part.column, _operand(part), ">" if greater else "<"
    if column.type not in ("enum", "set"):
        return f"{name} {sign} {_literal(column, value)}"
    # An index on ENUM or SET is sorted by number, and the server uses it only for equality.
    end = len(column.labels) + 1 if column.type == "enum" else 1 << len(column.labels)
    if end > _MAX_LISTED:
        return f"CAST({name} AS UNSIGNED) {sign} {value:d}"
    numbers = range(value + 1, end) if greater else range(value)
    return f"{name} IN ({', '.join(map(str, numbers))})" if numbers else "FALSE"


def _literal(column: Column, value: Any) -> str:
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        return f"{value:.17e}"
    if isinstance(value, bytes):
        charset = column.charset or "binary"
        charsets.describe(charset)  # This raises unless it names a character set.
        return f"_{charset} x'{value.hex()}'"  # The column's collation takes precedence over a literal's.
    is_number = isinstance(value, msgpack.ExtType) and value.code == Ext.DECIMAL
    if isinstance(value, msgpack.ExtType):
        if value.code in (Ext.GEOMETRY, Ext.VECTOR):
            return f"x'{value.data.hex()}'"
        value = value.data.decode("latin-1").replace("T", " ").removesuffix("Z")
    if not isinstance(value, str) or not PLAIN.fullmatch(value):
        raise MalformedError(f"a key has a value that its column {column.name!r} cannot hold")
    return value if is_number else f"'{value}'"
