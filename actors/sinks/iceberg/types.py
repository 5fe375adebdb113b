"""The Iceberg type of each column, and the schemas that are made of them."""

from collections.abc import Mapping
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import types
from pyiceberg.schema import Schema

from tailrace.actors.sinks.arrow.conversion import arrow_type
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.values import UnstorableValueError

MAX_DIGITS = 38
_DAY = 86_400_000_000
_TYPES: dict[pa.DataType, types.IcebergType] = {
    pa.bool_(): types.BooleanType(),
    **dict.fromkeys((pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32()), types.IntegerType()),
    **dict.fromkeys((pa.uint32(), pa.int64()), types.LongType()),
    pa.uint64(): types.DecimalType(20, 0),
    pa.float32(): types.FloatType(),
    pa.float64(): types.DoubleType(),
    pa.date32(): types.DateType(),
    pa.timestamp("us"): types.TimestampType(),
    pa.timestamp("us", "UTC"): types.TimestamptzType(),
    pa.duration("us"): types.TimeType(),
    pa.string(): types.StringType(),
    pa.binary(): types.BinaryType(),
}


def iceberg_type(column: Column) -> types.IcebergType:
    """Return a column's type. It holds every value of the column, except those that `require_storable` refuses."""
    type = arrow_type(column)
    if pa.types.is_decimal(type):
        return types.DecimalType(min(type.precision, MAX_DIGITS), min(type.scale, MAX_DIGITS))
    if column.type == "bit" and (column.length or 64) < 64:
        return types.LongType()
    return _TYPES[type]


def require_storable(column: Column, array: pa.ChunkedArray) -> None:
    """Raise an UnstorableValueError if the column's Iceberg type cannot hold one of these values."""
    if pa.types.is_duration(array.type):
        low, high = pc.min_max(array.cast(pa.int64())).as_py().values()
        if low is not None and not 0 <= low <= high < _DAY:
            raise UnstorableValueError("a TIME that is not a time of day")
    elif pa.types.is_decimal256(array.type):
        scale = min(array.type.scale, MAX_DIGITS)
        if not _fits(array, pa.decimal128(MAX_DIGITS, scale)):
            raise UnstorableValueError(f"a number with more than {MAX_DIGITS - scale} digits before the point")
    elif array.type == pa.uint64() and iceberg_type(column) == types.LongType() and not _fits(array, pa.int64()):
        raise UnstorableValueError("a value outside the column's range")


def _fits(array: pa.ChunkedArray, type: pa.DataType) -> bool:
    try:
        array.cast(type)
    except pa.ArrowInvalid:
        return False
    return True


def cast(array: pa.ChunkedArray, type: pa.DataType) -> pa.ChunkedArray:
    """Convert values between a column's Arrow type and its type in a file. Arrow raises if a value would change."""
    if array.type == type:
        return array
    if pa.types.is_duration(array.type) or pa.types.is_duration(type):
        array = array.cast(pa.int64())
    elif pa.types.is_integer(array.type) and pa.types.is_decimal(type):
        array = array.cast(pa.decimal128(MAX_DIGITS, 0))
    return array.cast(type)


def promotes(old: types.IcebergType, new: types.IcebergType) -> bool:
    """Return whether Iceberg lets a field go from one type to the other, while its files stay as they are."""
    if isinstance(old, types.DecimalType) and isinstance(new, types.DecimalType):
        return old.scale == new.scale and old.precision <= new.precision
    return old == new or (str(old), str(new)) in (("int", "long"), ("float", "double"))


def schema_for(table: Table, earlier: Mapping[str, types.NestedField], last_id: int) -> Schema:
    """Return a table's schema. A column keeps the id of its `earlier` field if it can, or gets one after `last_id`."""
    ids, fields = count(last_id + 1), []
    has_identifier = not any(arrow_type(each) in (pa.float32(), pa.float64()) for each in _key_columns(table))
    for column in table.columns:
        type, old = iceberg_type(column), earlier.get(column.name)
        id = old.field_id if old and promotes(old.field_type, type) else next(ids)
        is_identifier = has_identifier and column.name in table.key
        fields.append(types.NestedField(id, column.name, type, required=is_identifier, doc=old.doc if old else None))
    return Schema(*fields, identifier_field_ids=[field.field_id for field in fields if field.required])


def _key_columns(table: Table) -> list[Column]:
    return [column for column in table.columns if column.name in table.key]
