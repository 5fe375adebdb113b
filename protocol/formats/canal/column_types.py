"""Canal's two names for a column's type: the server's own, and a code from java.sql.Types."""

from functools import lru_cache
from typing import NamedTuple

from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import BLOBS, GEOMETRIES, TEXTS

_BIT, _TINYINT, _BIGINT, _CHAR, _DECIMAL, _INTEGER, _SMALLINT, _REAL, _DOUBLE = -7, -6, -5, 1, 3, 4, 5, 7, 8
_VARCHAR, _DATE, _TIME, _TIMESTAMP, _OTHER, _BLOB, _CLOB = 12, 91, 92, 93, 1111, 2004, 2005

_CODES = {
    "tinyint": _TINYINT,
    "smallint": _SMALLINT,
    "mediumint": _INTEGER,
    "int": _INTEGER,
    "bigint": _BIGINT,
    "bit": _BIT,
    "decimal": _DECIMAL,
    "float": _REAL,
    "double": _DOUBLE,
    "date": _DATE,
    "time": _TIME,
    "datetime": _TIMESTAMP,
    "timestamp": _TIMESTAMP,
    "char": _CHAR,
    "enum": _INTEGER,
    "set": _BIT,
    **dict.fromkeys(TEXTS, _CLOB),
    **dict.fromkeys(("binary", "varbinary", *BLOBS, *GEOMETRIES), _BLOB),
}
"""Every other type, including YEAR and JSON, is VARCHAR."""
_NULL_CODES = {"set": _BLOB, "json": _OTHER}
_WIDER = {
    "tinyint": (_SMALLINT, 2**7),
    "smallint": (_INTEGER, 2**15),
    "int": (_BIGINT, 2**31),
    "bigint": (_DECIMAL, 2**63),
}


class ColumnType(NamedTuple):
    """A column's `mysqlType`, and the JDBC codes that its `sqlType` can have."""

    sql_type: int
    """The JDBC code of an ordinary value."""
    mysql_type: str
    null_sql_type: int
    wide_sql_type: int
    """The code of an unsigned value from `wide_from` on, which the signed Java type cannot hold."""
    wide_from: int | None

    def sql_type_of(self, text: str | None) -> int:
        """Return the JDBC code for this value. In Canal the code depends on the value."""
        if text is None:
            return self.null_sql_type
        is_wide = self.wide_from is not None and len(text) <= 20 and text.isdecimal() and int(text) >= self.wide_from
        return self.wide_sql_type if is_wide else self.sql_type


@lru_cache(maxsize=1024)
def column_types(table: Table) -> tuple[ColumnType, ...]:
    """Return the type of each of the table's columns."""
    return tuple(map(_column_type, table.columns))


def _column_type(column: Column) -> ColumnType:
    if not isinstance(column.type, str) or not isinstance(column.declared, str | None):
        raise MalformedError("a batch holds a table definition that cannot be read")
    code = _CODES.get(column.type, _VARCHAR)
    wide, wide_from = _WIDER[column.type] if column.unsigned and column.type in _WIDER else (code, None)
    return ColumnType(code, _mysql_type(column), _NULL_CODES.get(column.type, code), wide, wide_from)


def _mysql_type(column: Column) -> str:
    if column.labels:
        labels = (label.replace("\\", "\\\\").replace("'", "''") for label in column.labels)
        return f"{column.type}('" + "','".join(labels) + "')"
    if column.declared:
        return column.declared
    size = column.length if column.length is not None else column.scale or None
    numbers = "" if size is None else f"({size})"
    if column.type == "decimal":
        # A column that a handler added has no size, and a bare `decimal` would mean ten digits and no fraction.
        numbers = f"({column.length or 65},{30 if column.scale is None else column.scale})"
    return column.type + numbers + " unsigned" * bool(column.unsigned)
