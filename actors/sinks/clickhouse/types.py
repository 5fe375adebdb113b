"""ClickHouse's type for each column, and the Arrow types in which its values travel there and back."""

import base64
from collections.abc import Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.actors.sinks.arrow.conversion import arrow_type, fraction_digits, from_rows
from tailrace.actors.sinks.clickhouse.connection import ClickHouseConnection, StatementError, to_stream
from tailrace.actors.sinks.clickhouse.names import literal, quoted, stored_name
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.values import RowSet, UnstorableValueError

_PLAIN = {pa.bool_(): "Bool", pa.float32(): "Float32", pa.float64(): "Float64", pa.date32(): "Date32"}
_HOUR = 3_600_000_000
_NARROW_DAYS = range((date(1900, 1, 1) - date(1970, 1, 1)).days, (date(2300, 1, 1) - date(1970, 1, 1)).days)
"""The days since 1970 that every version holds."""
_EXTREMES = {
    "date": ["0001-01-01", "9999-12-31"],
    "datetime": ["0001-01-01T00:00:00", "9999-12-31T23:59:59"],
    "timestamp": ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"],
    "time": ["-838:59:59", "838:59:59"],
}


def clickhouse_type(column: Column, *, is_key: bool = False) -> str:
    """Return a column's type in the data table. All columns but the key's may be NULL."""
    type = _bare_type(column) if is_key else f"Nullable({_bare_type(column)})"
    return f"LowCardinality({type})" if column.type in ("enum", "set") else type


def _bare_type(column: Column) -> str:
    type, digits = arrow_type(column), fraction_digits(column)
    if pa.types.is_integer(type):
        return f"{'U' * pa.types.is_unsigned_integer(type)}Int{type.bit_width}"
    if pa.types.is_decimal(type):
        return f"Decimal({type.precision}, {type.scale})"
    if pa.types.is_timestamp(type):
        # DATETIME has no time zone. In UTC, every value exists and is shown as it was written.
        return f"DateTime64({digits}, 'UTC')"
    if pa.types.is_duration(type):
        return f"Time64({digits})"
    return _PLAIN.get(type, "UUID" if column.type == "uuid" else "String")


def casts_exactly(old: Column, new: Column) -> bool:
    """Return whether ClickHouse keeps every value of `old` when it converts the column to `new`."""
    was, now = arrow_type(old), arrow_type(new)
    if pa.types.is_integer(was) and pa.types.is_integer(now) and now.bit_width > was.bit_width:
        return bool(pa.types.is_signed_integer(now) or pa.types.is_unsigned_integer(was))
    if pa.types.is_decimal(was) and pa.types.is_decimal(now):
        return bool(now.scale == was.scale and now.precision >= was.precision)
    return bool(was == now) and _bare_type(old) == _bare_type(new)


def to_clickhouse(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return values of `arrow_type` in a type that ClickHouse reads exactly. It takes a TIME as decimal seconds."""
    if not pa.types.is_duration(array.type):
        return array
    whole, seconds = array.cast(pa.int64()).cast(pa.decimal128(19, 0)), pa.decimal128(18, 6)
    return pa.chunked_array([chunk.view(seconds) for chunk in whole.chunks], seconds)


def selection(columns: Sequence[Column]) -> str:
    """Return the select list that reads these columns of a data table for `from_clickhouse`."""
    selected = []
    for index, column in enumerate(columns):
        form = {"time": "toInt64(toDecimal128({}, 6) * 1000000)", "uuid": "toString({})"}.get(column.type, "{}")
        selected.append(f"{form.format(quoted(stored_name(column.name)))} AS _part_of_row_{index}")
    return ", ".join(selected)


def from_clickhouse(columns: Sequence[Column], rows: pa.Table) -> pa.Table:
    """Return the result of a `selection` with the columns' names and their `arrow_type`."""
    cast = [array.cast(arrow_type(column)) for column, array in zip(columns, rows.columns, strict=True)]
    return pa.Table.from_arrays(cast, [column.name for column in columns])


def inline_table(columns: Sequence[Column], rows: pa.Table) -> str:
    """Return a table expression that has these rows, so that a statement can use values without spelling them."""
    names = [stored_name(column.name) for column in columns]
    data = to_stream(pa.Table.from_arrays([to_clickhouse(rows[column.name]) for column in columns], names))
    structure = ", ".join(f"{quoted(name)} {clickhouse_type(each)}" for name, each in zip(names, columns, strict=True))
    return f"format(ArrowStream, {literal(structure)}, base64Decode('{base64.b64encode(data).decode()}'))"


class ServerRanges:
    """Finds out which dates and times a server holds, by sending it the extreme values and having it print them."""

    def __init__(self, connection: ClickHouseConnection) -> None:
        self._connection = connection
        self._holds_all: dict[tuple[str, int | None], bool] = {}

    def check(self, column: Column, array: pa.ChunkedArray) -> None:
        """Raise an UnstorableValueError if the server would clamp one of these values, or lacks their type."""
        if column.type not in _EXTREMES:
            return
        numbers = array.cast(pa.int32() if column.type == "date" else pa.int64())
        low, high = (each.as_py() or 0 for each in pc.min_max(numbers).values())
        if column.type == "time":
            if max(-low, high) >= 1000 * _HOUR:
                raise UnstorableValueError("a TIME of 1,000 hours or more")
            if not self._holds(column):
                raise UnstorableValueError("a TIME, which needs a later version of ClickHouse,")
            return
        day = 1 if column.type == "date" else 24 * _HOUR
        if not ((low // day in _NARROW_DAYS and high // day in _NARROW_DAYS) or self._holds(column)):
            raise UnstorableValueError("a date outside the years 1900 to 2299, which needs ClickHouse 26.7,")

    def _holds(self, column: Column) -> bool:
        if (kind := (column.type, column.scale)) not in self._holds_all:
            probe, extremes = Column("probe", column.type, scale=column.scale), _EXTREMES[column.type]
            sent = inline_table([probe], from_rows(RowSet([probe], [extremes])))
            try:
                printed = [text for (text,) in self._connection.select(f"SELECT toString(probe) FROM {sent}")]
            except StatementError:
                printed = []
            wanted = [text.replace("T", " ").removesuffix("Z") for text in extremes]
            self._holds_all[kind] = [text.partition(".")[0] for text in printed] == wanted
        return self._holds_all[kind]
