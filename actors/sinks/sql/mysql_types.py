"""A column's type in a MySQL or MariaDB replica."""

from pymysql.converters import escape_string

from tailrace.actors.sinks.sql.values import kind_of
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import BLOBS, TEXTS

INDEX_BYTES = 3072

_NARROW = {"latin1": "latin1", "ascii": "ascii", "utf8mb3": "utf8mb3"}
"""Kept as they are, so that a row that fitted the source fits here. All else becomes utf8mb4."""
_WIDTHS = {"uuid": 36, "inet4": 15, "inet6": 45}


def key_bytes(column: Column) -> int:
    """At most how much of an index it takes."""
    if column.type in TEXTS + BLOBS or column.type == "json":
        return INDEX_BYTES + 1
    if kind_of(column) == "text" and not column.labels:
        return 4 * (column.length or _WIDTHS.get(column.type, 0))
    if column.type == "vector":
        return 4 * (column.length or 0)
    return (column.length or 0) if kind_of(column) == "bytes" else 32


def type_of(column: Column, table: Table, dialect: Dialect) -> str:
    kind, name, length = kind_of(column), column.type, column.length
    if kind == "text":
        return _text(column, column.name in table.key, dialect)
    if kind == "decimal":
        return f"decimal({length},{column.scale or 0})" if length else "decimal(65,30)"
    if kind in ("datetime", "timestamp", "time"):
        return f"{name}({column.scale or 0})"
    if name == "vector" and column.name in table.key:  # Only MariaDB lets a VECTOR be in a key.
        return f"varbinary({key_bytes(column)})"
    if name == "vector":
        return f"vector({length})" if not dialect.mariadb and dialect.version >= (9, 0, 0) else "mediumblob"
    if name in ("bit", "binary", "varbinary"):
        return f"{name}({length})"
    return name + " unsigned" * (column.unsigned and kind == "integer" and name != "year")


def _text(column: Column, in_key: bool, dialect: Dialect) -> str:
    name, length = column.type, column.length or 0
    if name in ("enum", "set"):
        # Strict mode refuses an ENUM's error value, so the empty text becomes a label.
        labels = dict.fromkeys((*column.labels, *[""] * (name == "enum")))
        listed = ",".join(f"'{escape_string(label)}'" for label in labels)
        return f"{name}({listed}) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
    if name in _WIDTHS:
        name, length = "varchar", _WIDTHS[name]
    if column.charset in _NARROW and not in_key:
        return f"{name}{'' if name in TEXTS else f'({length})'} CHARACTER SET {_NARROW[column.charset]}"
    if name in TEXTS:
        name = TEXTS[min(3, TEXTS.index(name) + (column.charset != "utf8mb4"))]
    elif column.charset != "utf8mb4" and length > 768:
        name = "mediumtext"
    elif in_key:
        name = "varchar"
    sized = name if name in TEXTS else f"{name}({length})"
    if not in_key:
        return f"{sized} CHARACTER SET utf8mb4"
    # Keys that differ in the source must differ here, whatever its collation: in case, and in trailing spaces.
    if dialect.mariadb or dialect.version >= (8, 0, 17):
        return f"{sized} CHARACTER SET utf8mb4 COLLATE utf8mb4_{'nopad' if dialect.mariadb else '0900'}_bin"
    return "longblob" if name in TEXTS else f"varbinary({4 * length})"
