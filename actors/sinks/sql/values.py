"""Values as a replica holds them: None, int, float, str or bytes.

The work is done a column at a time, so that a column in which nothing is amiss costs no Python call for each value.
"""

import json
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from typing import Any

from tailrace.actors.sinks.sql.payload import Json
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.types import BLOBS, GEOMETRIES

Values = Sequence[Any]

_KINDS = {
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit"), "integer"),
    **dict.fromkeys(("binary", "varbinary", "vector", *BLOBS, *GEOMETRIES), "bytes"),
    **dict.fromkeys(("float", "double"), "float"),
    **{name: name for name in ("decimal", "date", "datetime", "timestamp", "time", "json")},
}
_DAY, _CLOCK = "[0-9]{4}-[0-9]{2}-[0-9]{2}", "[0-9]{2,}:[0-9]{2}:[0-9]{2}"
_SHAPES = {
    "decimal": "-?[0-9]++%s",
    "date": _DAY + "%.0s",
    "datetime": f"{_DAY}T{_CLOCK}%s",
    "timestamp": f"{_DAY}T{_CLOCK}%sZ",
    "time": f"-?{_CLOCK}%s",
}
_TYPES = {"integer": int, "float": float, "bytes": bytes, "json": Json}
_NONE = type(None)


class UnstorableValueError(Exception):
    """What is wrong with a value, without quoting it, and any setting besides `as-text` that lets it pass."""

    def __init__(self, what: str, setting: str = "", text_helps: bool = True) -> None:
        self.what, self.setting, self.text_helps = what, setting, text_helps


def kind_of(column: Column) -> str:
    return _KINDS.get(column.type, "text")


def each(change: Callable[[Any], Any], values: Values) -> Values:
    if None in values:
        return [None if value is None else change(value) for value in values]
    return list(map(change, values))


def joined(values: Values, between: str = "\n") -> str:
    """The texts that are not empty."""
    return between.join(filter(None, values))


def checked(column: Column, values: Values) -> Values:
    """Refuses what a database would round or reinterpret. Only a handler can make such a value."""
    kind = kind_of(column)
    if not set(map(type, values)) <= {_TYPES.get(kind, str), _NONE}:
        values = each(lambda value: _converted(kind, value), values)
    if kind in _SHAPES and ("" in values or not _shape(kind, column.scale).fullmatch(joined(values, ";") + ";")):
        raise UnstorableValueError(f"a value that is no {column.type} of the column's precision")
    return values


@cache
def _shape(kind: str, scale: int | None) -> re.Pattern[str]:
    fraction = "" if scale == 0 else rf"(?>\.[0-9]{{1,{scale or 30}}}+)?+"
    return re.compile(f"(?>{_SHAPES[kind] % fraction};)++|;")


def _converted(kind: str, value: Any) -> Any:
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
    raise UnstorableValueError("a value of another type than the column's")


def respelled(column: Column, text: str) -> str:
    """A time as a server prints it in UTC, as events spell it."""
    whole, _, fraction = text.removesuffix("+00").replace(" ", "T").partition(".")
    fraction = f".{fraction.ljust(column.scale, '0')}" if column.scale else ""
    return whole + fraction + "Z" * (column.type == "timestamp")


def document(text: str) -> str:
    """One spelling for all texts of the same document."""

    def spelled(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{json.dumps(name)}:{spelled(value[name])}" for name in sorted(value)) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(spelled, value)) + "]"
        if isinstance(value, Decimal):
            digits = format(value, "f") if value else "0"
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        return json.dumps(value)

    try:
        return spelled(json.loads(text, parse_float=Decimal, parse_int=Decimal))
    except (ValueError, RecursionError):
        return text
