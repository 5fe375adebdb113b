"""Chooses a column's type in a MySQL or MariaDB destination."""

from pymysql.converters import escape_string

from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import BLOBS, TEXTS
from tailrace.protocol.tables.values import kind_of

MAX_INDEX_BYTES = 3072

_KEPT_CHARSETS = ("latin1", "ascii", "utf8mb3")
"""These character sets are kept, so that a row that fitted the source fits here. All others become utf8mb4."""
_WIDTHS = {"uuid": 36, "inet4": 15, "inet6": 45}


def key_bytes(column: Column) -> int:
    """Return the most bytes that the column can take in an index."""
    if column.type in TEXTS + BLOBS or column.type == "json":
        return MAX_INDEX_BYTES + 1
    if kind_of(column) == "text" and not column.labels:
        return 4 * (column.length or _WIDTHS.get(column.type, 0))
    if column.type == "vector":
        return 4 * (column.length or 0)
    return (column.length or 0) if kind_of(column) == "bytes" else 32


def type_of(column: Column, table: Table, dialect: Dialect) -> str:
    """Return the SQL for a column's type on a server of this dialect."""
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
    if column.charset in _KEPT_CHARSETS and not in_key:
        return f"{name}{'' if name in TEXTS else f'({length})'} CHARACTER SET {column.charset}"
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
