"""The least and greatest values of columns: from Parquet's statistics, to and from manifests, and against keys.

A bound is compared as an int (also a decimal's digits, a date or a time), a float, or bytes (also text).
"""

import struct
from bisect import bisect_left
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.manifest import DataFile

Bounds = tuple[Any, Any]

_LAYOUTS = {
    "boolean": "<?",
    "float": "<f",
    "double": "<d",
    **dict.fromkeys(("int", "date"), "<i"),
    **dict.fromkeys(("long", "time", "timestamp", "timestamptz"), "<q"),
}
_NUMBERS = ("int", "long", "date", "time", "timestamp", "timestamptz")
_BYTES = ("string", "binary")


def chunk_bounds(type: types.IcebergType, chunk: pq.ColumnChunkMetaData) -> Bounds | None:
    """Return the bounds of a column in one row group, or None if they are not known."""
    statistics = chunk.statistics
    if statistics is None or not statistics.has_min_max:
        return None
    low, high = statistics.min_raw, statistics.max_raw
    if isinstance(type, types.DecimalType):
        return (_digits(low), _digits(high)) if isinstance(low, bytes) else (low, high)
    if str(type).startswith("time") and "microseconds" not in str(statistics.logical_type):
        return None
    return (low, high) if str(type) in (*_LAYOUTS, *_BYTES) else None


def encode_bound(type: types.IcebergType, value: Any) -> bytes:
    """Return a bound as a manifest has it."""
    if isinstance(type, types.DecimalType):
        return int.to_bytes(value, max(value, ~value).bit_length() // 8 + 1, "big", signed=True)
    return value if isinstance(value, bytes) else struct.pack(_LAYOUTS[str(type)], value)


def _digits(data: bytes) -> int:
    return int.from_bytes(data, "big", signed=True)


def _decode_bound(type: types.IcebergType, data: bytes) -> Any:
    """A `long` has four bytes in the files that were written while it was an `int`."""
    if isinstance(type, types.DecimalType):
        return _digits(data)
    return data if str(type) in _BYTES else int.from_bytes(data, "little", signed=True)


class _WantedValues:
    """The values that one column has in the wanted rows."""

    def __init__(self, field: types.NestedField, values: pa.ChunkedArray) -> None:
        self.field = field
        if str(field.field_type) in _NUMBERS:
            values = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64())
        self._values = values.cast(pa.large_binary()) if str(field.field_type) in _BYTES else values
        self._low, self._high = map(self._comparable, pc.min_max(self._values).values())

    @cached_property
    def _sorted(self) -> pa.Array:
        return self._values.combine_chunks().sort()

    def _comparable(self, scalar: pa.Scalar) -> Any:
        if pa.types.is_decimal(scalar.type):
            numerator, denominator = scalar.as_py().as_integer_ratio()
            return numerator * 10**scalar.type.scale // denominator
        return scalar.as_py()

    def overlaps(self, low: Any, high: Any) -> bool:
        if high < self._low or low > self._high:
            return False
        if low <= self._low or high >= self._high:
            return True
        return bool(self._comparable(self._sorted[bisect_left(self._sorted, low, key=self._comparable)]) <= high)


class KeyRanges:
    """Tells from their bounds which files and row groups cannot have any of some wanted rows."""

    def __init__(self, wanted: Mapping[types.NestedField, pa.ChunkedArray]) -> None:
        """`wanted` has the values of some columns in those rows, in the types of the files."""
        self._columns = [
            _WantedValues(field, values)
            for field, values in wanted.items()
            if len(values) and not values.null_count and _is_ordered(field.field_type)
        ]

    def may_be_in_file(self, file: DataFile) -> bool:
        """Return False only if no row of a data file is wanted."""
        for column in self._columns:
            ends = [(each or {}).get(column.field.field_id) for each in (file.lower_bounds, file.upper_bounds)]
            known = [_decode_bound(column.field.field_type, end) for end in ends if end is not None]
            if len(known) == 2 and not column.overlaps(*known):
                return False
        return True

    def may_be_in_group(self, group: pq.RowGroupMetaData, indexes: Mapping[int, int]) -> bool:
        """Return False only if no row of a row group is wanted. `indexes` has the column of each field id."""
        for column in self._columns:
            if (index := indexes.get(column.field.field_id)) is not None:
                bounds = chunk_bounds(column.field.field_type, group.column(index))
                if bounds and not column.overlaps(*bounds):
                    return False
        return True


def _is_ordered(type: types.IcebergType) -> bool:
    return isinstance(type, types.DecimalType) or str(type) in (*_NUMBERS, *_BYTES)
