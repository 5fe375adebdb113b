"""Converts rows to Arrow and back. Every row reaches Arrow through one compiled function."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgpack
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.protocol.batch.format import Ext
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables import _arrow
from tailrace.protocol.tables.payload import unpack_images
from tailrace.protocol.tables.values import (
    ABSENT,
    AS_BOOLEAN,
    RowSet,
    UnstorableValueError,
    Values,
    check_values,
    invalid_date,
    kind_of,
    map_values,
)

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "year": 16, "mediumint": 32, "int": 32, "bigint": 64, "bit": 64}
_TYPES = {
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "time": pa.duration("us"),
}
_REFUSALS = {
    "wrong_type": "a value of another type than the column's",
    "out_of_range": "a value outside the column's range or precision",
    "too_large": "more than 2 GB of values at once",
}
_PACKED_ABSENT = msgpack.ExtType(Ext.ABSENT, b"\0")


class ColumnValueError(Exception):
    """A column has a value that its Arrow type cannot hold exactly."""

    def __init__(self, column: Column, cause: UnstorableValueError) -> None:
        self.column, self.cause = column, cause


class Images(NamedTuple):
    """Row images in Arrow, in their order. Each array has one value for each row of `rows`."""

    rows: pa.Table
    """One row for each before image and each after image."""
    is_before: pa.BooleanArray
    changes: pa.Int32Array
    """The index of each image's change, counted over all parts. The two images of an update have the same one."""
    parts: pa.Int32Array
    """The index of each image's part."""
    absent: dict[str, pa.BooleanArray]
    """For each column that some partial image lacks, the rows that lack it. It is NULL in these."""


def arrow_type(column: Column) -> pa.DataType:
    """Return the Arrow type that holds every valid value of a column."""
    if column.declared == AS_BOOLEAN:
        return pa.bool_()
    if bits := _INTEGER_BITS.get(column.type):
        is_unsigned = column.unsigned or column.type in ("year", "bit")
        return pa.type_for_alias(f"{'u' * is_unsigned}int{bits}")
    # A decimal that a handler has added has no precision, so only text holds all its values.
    if column.type == "decimal" and column.length:
        return (pa.decimal128 if column.length <= 38 else pa.decimal256)(column.length, column.scale or 0)
    return _TYPES.get(column.type) or (pa.binary() if kind_of(column) == "bytes" else pa.string())


def arrow_schema(columns: Sequence[Column]) -> pa.Schema:
    """Return the Arrow schema of rows with these columns, all of which are nullable."""
    return pa.schema([(column.name, arrow_type(column)) for column in columns])


def from_packed(
    columns: Sequence[Column], parts: Sequence[bytes], convert: Callable[[Column, Values], Values] = check_values
) -> Images:
    """Convert the packed images of some records, or raise a ColumnValueError.

    If a value does not fit its column as it is, as a handler's may not, all values first pass through `convert`.
    """
    try:
        return _convert(columns, parts, json_kind="json")
    except ColumnValueError:
        return _convert(columns, [_repack(columns, part, convert) for part in parts], json_kind="text")


def from_rows(rows: RowSet) -> pa.Table:
    """Convert rows as `TableWriter.encode` returns them, or raise a ColumnValueError."""
    return _convert(rows.columns, [_pack(list(chain.from_iterable(zip(repeat(None), rows))))], json_kind="text").rows


def to_rows(columns: Sequence[Column], table: pa.Table) -> RowSet:
    """Reverse `from_rows` for these columns of a table."""
    return RowSet(columns, [_python_values(column, table[column.name]) for column in columns])


def timestamp_texts(column: Column, array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the values of a DATETIME or a TIMESTAMP as events spell them."""
    digits = fraction_digits(column)
    text = pc.replace_substring(array.cast(pa.timestamp("us")).cast(pa.string()), " ", "T")
    text = pc.utf8_slice_codeunits(text, 0, 20 + digits if digits else 19)
    return pc.binary_join_element_wise(text, "Z", "") if array.type.tz else text


def row_keys(table: pa.Table, names: Sequence[str]) -> pa.ChunkedArray:
    """Return one value for each row, which two rows share only if they are equal in these columns. NULL equals NULL."""
    if len(names) == 1:
        return table[names[0]]
    parts: list[pa.ChunkedArray] = []
    for name in names:
        data = _as_bytes(table[name])
        parts += (_as_bytes(pc.binary_length(data)), data)
    return pc.binary_join_element_wise(*parts, pa.scalar(b":"), null_handling="replace")


def _as_bytes(array: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.int64())
    return array if array.type == pa.binary() else array.cast(pa.string()).cast(pa.binary())


def _convert(columns: Sequence[Column], parts: Sequence[bytes], json_kind: str) -> Images:
    types = list(map(arrow_type, columns))
    try:
        count, built, *extras = _arrow.to_buffers(parts, map(_layout, columns, types, repeat(json_kind)))
    except _arrow.RefusedValue as error:
        index, reason = error.args
        cause = invalid_date() if reason == "invalid_date" else UnstorableValueError(_REFUSALS[reason])
        raise ColumnValueError(columns[index], cause) from None

    def array(type: pa.DataType, buffers: Sequence[bytes | None], nulls: int = 0) -> pa.Array:
        return pa.Array.from_buffers(
            type, count, [each if each is None else pa.py_buffer(each) for each in buffers], nulls
        )

    arrays = [array(type, buffers, nulls) for type, (buffers, nulls, _) in zip(types, built, strict=True)]
    rows = pa.Table.from_arrays(arrays, [column.name for column in columns])
    try:
        rows.validate(full=True)
    except pa.ArrowInvalid:
        raise MalformedError("a batch holds text that is not UTF-8") from None
    absent = {
        each.name: array(pa.bool_(), [None, bits]) for each, (*_, bits) in zip(columns, built, strict=True) if bits
    }
    is_before, changes, origins = ([None, each] for each in extras)
    return Images(rows, array(pa.bool_(), is_before), array(pa.int32(), changes), array(pa.int32(), origins), absent)


def _layout(column: Column, type: pa.DataType, json_kind: str) -> tuple[str, int, int, int]:
    """Describe a column for the compiled function."""
    if type == pa.bool_():
        return "boolean", 0, 0, 0
    if type in (pa.string(), pa.binary()):
        kind = "bytes" if type == pa.binary() else {"json": json_kind, "uuid": "uuid"}.get(column.type, "text")
        return kind, 0, 0, 0
    if pa.types.is_integer(type):
        return "signed" if pa.types.is_signed_integer(type) else "unsigned", type.byte_width, 0, 0
    if pa.types.is_decimal(type):
        return "decimal", type.byte_width, type.precision, type.scale
    return kind_of(column), type.byte_width, 0, fraction_digits(column)


def fraction_digits(column: Column) -> int:
    """Return the number of digits that a time has after the point of its seconds."""
    return 6 if column.scale is None else column.scale


def _pack(images: Sequence[Any]) -> bytes:
    packer = msgpack.Packer(autoreset=False)
    for image in images:
        packer.pack(image)
    packed: bytes = packer.bytes()
    return packed


def _repack(columns: Sequence[Column], part: bytes, convert: Callable[[Column, Values], Values]) -> bytes:
    images, _ = unpack_images(part)
    converted = []
    for column, values in zip(columns, zip(*filter(None, images), strict=True), strict=False):
        try:
            fitting = convert(column, [None if value is ABSENT else value for value in values])
        except UnstorableValueError as error:
            raise ColumnValueError(column, error) from None
        converted.append([_PACKED_ABSENT if old is ABSENT else new for old, new in zip(values, fitting, strict=True)])
    rows = zip(*converted, strict=True)
    return _pack([image and next(rows) for image in images])


def _python_values(column: Column, array: pa.ChunkedArray) -> Values:
    """Return a column's values as a `RowSet` has them."""
    digits = fraction_digits(column)
    if array.type == pa.bool_():
        array = array.cast(pa.int8())
    elif array.type == pa.date32():
        array = array.cast(pa.string())
    elif pa.types.is_timestamp(array.type):
        array = timestamp_texts(column, array)
    elif pa.types.is_duration(array.type):
        return map_values(lambda micros: _time_text(micros, digits), array.cast(pa.int64()).to_pylist())
    elif pa.types.is_decimal(array.type):
        return map_values(lambda number: format(number, "f"), array.to_pylist())
    values: Values = array.to_pylist()
    return values


def _time_text(micros: int, digits: int) -> str:
    seconds, fraction = divmod(abs(micros), 1_000_000)
    clock = f"{'-' * (micros < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}.{fraction:06}"[: len(clock) + 1 + digits] if digits else clock
