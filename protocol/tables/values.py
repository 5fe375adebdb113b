"""Rows and values as table destinations take them.

Values are checked a column at a time, so a column with nothing wrong in it costs no Python call for each value.
"""

import json
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache
from itertools import compress
from typing import Any
from uuid import UUID

from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.types import BLOBS, GEOMETRIES

Row = tuple[Any, ...]
"""A row image. It holds None, int, float, str (also for decimals and times), bytes, a SET's tuple, `Json` or ABSENT."""
Values = Sequence[Any]
"""One column's values in several rows."""
ABSENT = object()
"""Stands for a column that a partial row image lacks."""
AS_TEXT = "as-text"
"""The stored `Column.declared` of a column that the option `as-text` applies to."""
AS_BOOLEAN = "as-boolean"
"""Likewise for `as-boolean`. The column's type is `tinyint`, and its values are 0 and 1."""
AS_UUID = "as-uuid"
"""Likewise for `as-uuid`. The column's type is `uuid`, and its values are text in lower case, with dashes."""


class Json(str):
    """The text of a JSON document."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class RowSet:
    """One or more rows, held by column. Iterating over it yields each row as a tuple.

    A value is None, an int, a float, bytes or a str. Decimals, dates, times and JSON are text, as events spell them.
    A FLOAT is its exact value, such as 0.10000000149011612, for which `shortest_float` gives 0.1.
    """

    columns: Sequence[Column]
    values: Sequence[Values]

    def __iter__(self) -> Iterator[Row]:
        return zip(*self.values, strict=True)

    def dicts(self) -> Iterator[dict[str, Any]]:
        """Yield each row as a dict by column name."""
        names = [column.name for column in self.columns]
        return (dict(zip(names, row, strict=True)) for row in self)

    def where(self, wanted: Sequence[bool]) -> "RowSet":
        """Return the rows for which `wanted` is true."""
        return RowSet(self.columns, [list(compress(values, wanted)) for values in self.values])

    def select(self, names: Sequence[str]) -> "RowSet":
        """Return the same rows with only these columns, in this order."""
        indexes = list(map([column.name for column in self.columns].index, names))
        return RowSet([self.columns[index] for index in indexes], [self.values[index] for index in indexes])


_KINDS = {
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit"), "integer"),
    **dict.fromkeys(("binary", "varbinary", "vector", *BLOBS, *GEOMETRIES), "bytes"),
    **dict.fromkeys(("float", "double"), "float"),
    **{name: name for name in ("decimal", "date", "datetime", "timestamp", "time", "json")},
}
_DATE, _TIME = "[0-9]{4}-[0-9]{2}-[0-9]{2}", "[0-9]{2,}:[0-9]{2}:[0-9]{2}"
_PATTERNS = {
    "decimal": "-?[0-9]++%s",
    "date": _DATE + "%.0s",
    "datetime": f"{_DATE}T{_TIME}%s",
    "timestamp": f"{_DATE}T{_TIME}%sZ",
    "time": f"-?{_TIME}%s",
}
_TYPES = {"integer": int, "float": float, "bytes": bytes, "json": Json}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}", re.I | re.A)
_POSSIBLY_INVALID_DATE = re.compile(r"-(?:00|02-(?:29|3)|(?:04|06|09|11)-31)")
_NONE = type(None)
_FLOAT32 = struct.Struct("f")


class UnstorableValueError(Exception):
    """A destination cannot store a value exactly. `what` must not quote it. `setting` is an option that helps."""

    def __init__(self, what: str, setting: str = "", as_text_helps: bool = True) -> None:
        self.what, self.setting, self.as_text_helps = what, setting, as_text_helps


def invalid_date() -> UnstorableValueError:
    """Return the error for a date that no calendar has, in a destination with the option `zero-dates`."""
    return UnstorableValueError("a zero or impossible date", "zero-dates=null to store NULL instead")


def kind_of(column: Column) -> str:
    """Return integer, float, decimal, text, bytes, json, date, datetime, timestamp or time."""
    return _KINDS.get(column.type, "text")


def map_values(change: Callable[[Any], Any], values: Values) -> Values:
    """Apply `change` to each value that is not None."""
    if None in values:
        return [None if value is None else change(value) for value in values]
    return list(map(change, values))


def join_texts(values: Values, separator: str = "\n") -> str:
    """Join the texts that are not empty, so that one search covers them all."""
    return separator.join(filter(None, values))


def check_values(column: Column, values: Values) -> Values:
    """Convert values to the column's type. Refuse any that would be rounded or reinterpreted, as a handler's may be."""
    kind = kind_of(column)
    if column.declared == AS_UUID:
        return map_values(_uuid_text, values)
    if not set(map(type, values)) <= {_TYPES.get(kind, str), _NONE}:
        values = map_values(lambda value: _convert(kind, value), values)
    pattern = kind in _PATTERNS and _pattern(kind, column.scale)
    if pattern and ("" in values or not pattern.fullmatch(join_texts(values, ";") + ";")):
        raise UnstorableValueError(f"a value that is not a {column.type} of the column's precision")
    if column.declared == AS_BOOLEAN and not set(values) <= {0, 1, None}:
        raise UnstorableValueError("a number other than 0 or 1 as a boolean")
    return values


@cache
def _pattern(kind: str, scale: int | None) -> re.Pattern[str]:
    fraction = "" if scale == 0 else rf"(?>\.[0-9]{{1,{scale or 30}}}+)?+"
    return re.compile(f"(?>{_PATTERNS[kind] % fraction};)++|;")


def check_dates(column: Column, values: Values, zero_dates: str) -> Values:
    """Refuse a date that no calendar has or, if the option `zero-dates` is `null`, put None in its place."""
    if kind_of(column) not in ("date", "datetime", "timestamp"):
        return values
    if "0000-" not in (text := join_texts(values)) and not _POSSIBLY_INVALID_DATE.search(text):
        return values
    valid = map_values(_valid_date_or_none, values)
    if valid.count(None) > values.count(None) and zero_dates != "null":
        raise invalid_date()
    return valid


def _valid_date_or_none(text: str) -> str | None:
    try:
        date.fromisoformat(text[:10])
    except ValueError:
        return None
    return text


def _uuid_text(value: Any) -> str:
    if isinstance(value, bytes) and len(value) == 16:
        return str(UUID(bytes=value))
    if isinstance(value, str) and _UUID.fullmatch(value):
        return str(UUID(value))
    raise UnstorableValueError("a value that is not a UUID")


def _convert(kind: str, value: Any) -> Any:
    if type(value) is _TYPES.get(kind, str):
        return value
    if kind == "json" and not isinstance(value, bytes):
        return json.dumps(value, ensure_ascii=False)
    if kind == "text" and not isinstance(value, bytes):
        return ",".join(value) if isinstance(value, tuple) else str(value)
    if kind == "bytes" and isinstance(value, str):
        return value.encode()
    if kind == "decimal" and isinstance(value, int | float):
        return format(Decimal(repr(value)), "f")
    if kind == "float" and isinstance(value, int) and float(value) == value:
        return float(value)
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    if kind == "integer" and isinstance(value, str) and re.fullmatch("0|-?[1-9][0-9]{0,19}", value):
        return int(value)
    raise UnstorableValueError("a value of another type than the column's", as_text_helps=not isinstance(value, bytes))


def shortest_float(number: float) -> float:
    """Return a FLOAT with the digits that events give it."""
    try:
        bits = _FLOAT32.pack(number)
        if _FLOAT32.unpack(bits)[0] == number:
            for digits in range(1 if abs(number) < 1.2e-38 else 6, 10):
                if abs(short := float(f"{number:.{digits}g}")) < 3.4028235677e38 and _FLOAT32.pack(short) == bits:
                    return short
    except OverflowError:
        pass
    return number


def normalize_time(column: Column, text: str) -> str:
    """Convert a time that a server printed in UTC to the spelling of events."""
    whole, _, fraction = text.removesuffix("+00").replace(" ", "T").partition(".")
    fraction = f".{fraction.ljust(column.scale, '0')}" if column.scale else ""
    return whole + fraction + "Z" * (column.type == "timestamp")


def canonical_json(text: str) -> str:
    """Return a spelling that is the same for all texts of one JSON document."""

    def spell(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{json.dumps(name)}:{spell(value[name])}" for name in sorted(value)) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(spell, value)) + "]"
        if isinstance(value, Decimal):
            digits = format(value, "f") if value else "0"
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        return json.dumps(value)

    try:
        return spell(json.loads(text, parse_float=Decimal, parse_int=Decimal))
    except (ValueError, RecursionError):
        return text
