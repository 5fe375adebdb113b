"""Adapts values and table definitions to the edits that handlers make to rows."""

from collections.abc import Collection, Iterable, Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from tailrace.protocol.batch.values import JSON_NULL, Geometry
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table


class InvalidEventError(TailraceError):
    """A handler left an event that a batch cannot hold."""

    code = "handler.invalid_event"


class UnsupportedValueError(Exception):
    """A payload cannot hold a value. The text completes a sentence that starts "the value", and never quotes it."""


def simplify(value: Any) -> object:
    """Convert a value of a type that the encoder does not know to a type that it does."""
    if isinstance(value, Geometry):
        return value._asdict()
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Set):
        try:
            return sorted(value)
        except TypeError:
            raise UnsupportedValueError("is or holds a set that cannot be sorted") from None
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, time):
        return value.isoformat()
    if any(base.__module__ in ("uuid", "ipaddress") for base in type(value).__mro__):
        return str(value)
    raise UnsupportedValueError(f"is or holds an object of type {type(value).__name__}, which an event cannot hold")


# The first match gives the type of a column that a handler added.
_TYPES: tuple[tuple[type, Column], ...] = (
    (bool, Column("", "json")),
    (int, Column("", "bigint")),
    (float, Column("", "double")),
    (str, Column("", "longtext", charset="utf8mb4")),
    (bytes, Column("", "longblob")),
    (Decimal, Column("", "decimal")),
    (datetime, Column("", "datetime", scale=6)),
    (date, Column("", "date")),
    (timedelta, Column("", "time", scale=6)),
    (Geometry, Column("", "geometry")),
    (dict, Column("", "json")),
    (list, Column("", "json")),
    (type(JSON_NULL), Column("", "json")),
)


def column_for(name: str, sample: object) -> Column:
    """Infer a new column from its first value that is not None. If it has none, the column is text."""
    if sample is None:
        sample = ""
    for kind, column in _TYPES:
        if isinstance(sample, kind):
            if isinstance(sample, datetime) and sample.utcoffset() is not None:
                return column._replace(name=name, type="timestamp")
            if column.type == "bigint" and isinstance(sample, int) and not -(2**63) <= sample < 2**63:
                return column._replace(name=name, type="decimal", scale=0)
            return column._replace(name=name)
    return column_for(name, simplify(sample))


def column_of_type(name: str, kind: type) -> Column:
    """Return a new column for values of one Python type."""
    for each, column in _TYPES:
        if isinstance(kind, type) and issubclass(kind, each):
            return column._replace(name=name)
    raise TypeError(f"a column's type must be one of {', '.join(each.__name__ for each, _ in _TYPES[:-1])}")


def apply_column_edits(
    definition: Table, db: str, table: str, logged: Collection[str], present: Iterable[str]
) -> tuple[Table, tuple[str, ...]]:
    """Return a row's table without the columns that handlers removed, and the names of those that they added.

    `logged` are the columns that the row came with, and `present` are those in its images now. A column that is in
    neither was left out of the binlog, and stays in the table.
    """
    names = dict.fromkeys(present)
    for name in names:
        if not isinstance(name, str):
            raise InvalidEventError(f"a row of {db}.{table} has a column name of type {type(name).__name__}, not str.")
    columns = tuple(column for column in definition.columns if column.name in names or column.name not in logged)
    kept = {column.name for column in columns}
    key = tuple(name for name in definition.key if name in kept or name in names)
    edited = definition._replace(db=db, name=table, columns=columns, key=key)
    return edited, tuple(name for name in names if name not in kept)
