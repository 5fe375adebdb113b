"""This module gives the form in which the binary protocol sends each column of a snapshot's result set."""

from tailrace.protocol.binlog.events.field_types import FieldType as T
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.types import GEOMETRIES

# The field type, and the width if it is fixed. All other columns are sent as strings.
_FIELDS = {
    "tinyint": (T.TINY, 1),
    "smallint": (T.SHORT, 2),
    "mediumint": (T.INT24, 4),
    "int": (T.LONG, 4),
    "bigint": (T.LONGLONG, 8),
    "year": (T.YEAR, 2),
    "bit": (T.BIT, 0),
    "decimal": (T.NEWDECIMAL, 0),
    "float": (T.FLOAT, 4),
    "double": (T.DOUBLE, 8),
    "date": (T.DATE, 0),
    "datetime": (T.DATETIME, 0),
    "timestamp": (T.TIMESTAMP, 0),
    "time": (T.TIME, 0),
    "enum": (T.ENUM, 8),
    "set": (T.SET, 8),
    "json": (T.JSON, 0),
    "vector": (T.VECTOR, 0),
    **dict.fromkeys(GEOMETRIES, (T.GEOMETRY, 0)),
}


def result_field(column: Column) -> tuple[T, int, int]:
    """Return the column's field type, width and scale in a result set."""
    kind, width = _FIELDS.get(column.type, (T.VARCHAR, 0))
    scale = column.scale or 0
    if not 0 <= scale <= (38 if kind is T.NEWDECIMAL else 6):
        raise MalformedError("a table's layout gives a column an impossible scale")
    return kind, width, scale
