"""Chooses the column types of a table in a MySQL or MariaDB destination, so that its rows fit the server's limits."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from pymysql.converters import escape_string

from tailrace.protocol import charsets
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import BLOBS, GEOMETRIES, TEXTS, longest_text
from tailrace.protocol.tables.values import AS_BOOLEAN, kind_of

MAX_INDEX_BYTES = 3072
_MAX_ROW_BYTES = 65_500
"""The server's limit on a row without its large objects is 65,535 bytes. This leaves room for a row id."""
_MAX_RECORD_BYTES = 8_080
"""InnoDB's limit on the part of a row that stays in its page is 8,126 bytes. This leaves room for its own fields."""
_MAX_LABELS = 65535
_OFF_PAGE_BYTES = 41
"""The most that a value takes in the page, if InnoDB may move it out. It may if the column can hold over 255 bytes."""

_KEPT_CHARSETS = ("latin1", "ascii", "utf8mb3")
"""These character sets are always kept. All others become utf8mb4, unless the row then cannot fit."""
_WIDTHS = {"uuid": 36, "inet4": 15, "inet6": 45}
_BYTES = {"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "year": 1, "float": 4, "enum": 2}
_BYTES |= {"date": 3, "time": 3, "timestamp": 4, "datetime": 5}


class MysqlType(NamedTuple):
    """A column's type in the destination. Its text is the SQL for it."""

    name: str
    length: int = 0
    """The characters or bytes of a CHAR, VARCHAR, BINARY or VARBINARY."""
    charset: str = ""
    collation: str = ""
    arguments: str = ""
    """The SQL that follows the name of any other type."""
    fixed_bytes: int = 0
    """The size of a value, in a type that is neither a string nor a large object."""

    def __str__(self) -> str:
        length = f"({self.length})" * self.name.endswith(("char", "binary"))
        charset = f" CHARACTER SET {self.charset}" * bool(self.charset)
        return self.name + length + self.arguments + charset + f" COLLATE {self.collation}" * bool(self.collation)

    @property
    def is_large_object(self) -> bool:
        """Whether the server stores the values apart from their row."""
        return self.name in (*TEXTS, *BLOBS, *GEOMETRIES, "json", "vector")

    @property
    def is_string(self) -> bool:
        """Whether an index may hold a prefix of the values."""
        return self.name.endswith(("char", "binary", "text", "blob"))

    @property
    def character_bytes(self) -> int:
        """The most bytes that one character takes."""
        return charsets.describe(self.charset or "binary").max_bytes

    @property
    def max_bytes(self) -> int:
        """The most bytes that a value takes. For a large object, this is only some number above any index's limit."""
        return _MAX_ROW_BYTES if self.is_large_object else self.fixed_bytes or self.length * self.character_bytes

    @property
    def row_bytes(self) -> int:
        """What the column counts towards the server's limit on a row."""
        return (
            12 if self.is_large_object else self.max_bytes + self.name.startswith("var") * (1 + (self.max_bytes > 255))
        )

    @property
    def record_bytes(self) -> int:
        """The most that a column outside the primary key takes in InnoDB's page."""
        is_variable = self.is_large_object or self.name.startswith("var") or self.charset.startswith("utf8")
        return _OFF_PAGE_BYTES if is_variable and self.max_bytes > 255 else self.max_bytes + self.is_string


def has_primary_key(table: Table) -> bool:
    """Return whether the table has a key that is short enough for a primary key. A longer one gets a prefix index."""
    keyed = (column for column in table.columns if column.name in table.key)
    return bool(table.key) and sum(map(_key_bytes, keyed)) <= MAX_INDEX_BYTES


def _without_labels(column: Column) -> Column:
    """Return an ENUM or SET as text if its labels cannot be declared. The server would trim a trailing space."""
    if len(column.labels) < _MAX_LABELS and not any(label.endswith(" ") for label in column.labels):
        return column
    return column._replace(type="varchar", length=longest_text(column), charset=None, labels=())


def _key_bytes(column: Column) -> int:
    column = _without_labels(column)
    if column.type in TEXTS + BLOBS or column.type == "json":
        return MAX_INDEX_BYTES + 1
    if kind_of(column) == "text" and not column.labels:
        return 4 * (_WIDTHS.get(column.type) or column.length or 0)
    if column.type == "vector":
        return 4 * (column.length or 0)
    return (column.length or 0) if kind_of(column) == "bytes" else 32


@lru_cache(maxsize=64)
def types_of(table: Table, dialect: Dialect) -> Mapping[str, MysqlType]:
    """Return the type of each column by its name. It is the one that `usual_type` gives, if the row then fits."""
    usual = {column.name: usual_type(column, column.name in table.key, dialect) for column in table.columns}
    primary_key = table.key if has_primary_key(table) else ()
    if _shrink(types := dict(usual), primary_key):
        return types
    # Hundreds of short texts fit a page only in a character set that is as compact as the source's.
    for column in table.columns:
        is_compact = column.charset not in (None, "binary") and charsets.describe(column.charset or "").max_bytes < 4
        if is_compact and usual[column.name].length and column.name not in table.key:
            usual[column.name] = usual[column.name]._replace(charset=column.charset or "")
    _shrink(usual, primary_key)
    return usual


def _shrink(types: dict[str, MysqlType], primary_key: tuple[str, ...]) -> bool:
    """Let the server store the longest strings apart from the row, until any row fits. Return whether it does."""
    null_flags = len(types) // 8 + 1
    strings = [name for name, type in types.items() if type.length and name not in primary_key]
    # Of equal columns the last go first, so that a new column seldom changes the type of an old one.
    strings = sorted(strings, key=lambda name: types[name].max_bytes)[::-1]
    record = sum(type.max_bytes + 2 if name in primary_key else type.record_bytes for name, type in types.items())
    for name in strings:
        if record + null_flags > _MAX_RECORD_BYTES and (old := types[name]).record_bytes > _OFF_PAGE_BYTES:
            length = max(old.length, 255 // old.character_bytes + 1)
            types[name] = old._replace(name="varchar" if old.charset else "varbinary", length=length)
            record -= old.record_bytes - _OFF_PAGE_BYTES
    row = sum(type.row_bytes for type in types.values())
    for name in strings:
        if row + null_flags > _MAX_ROW_BYTES:
            old = types[name]
            large = (TEXTS if old.charset else BLOBS)[1 + (old.max_bytes > 65535)]
            types[name] = old._replace(name=large, length=0)
            row -= old.row_bytes - types[name].row_bytes
            record += _OFF_PAGE_BYTES - old.record_bytes
    return record + null_flags <= _MAX_RECORD_BYTES


def usual_type(column: Column, in_key: bool, dialect: Dialect) -> MysqlType:
    """Return a column's type on a server of this dialect, whatever the table's other columns are."""
    kind, name, length, scale = kind_of(column), column.type, column.length or 0, column.scale or 0
    if kind == "text":
        return _text(_without_labels(column), in_key, dialect)
    if kind == "decimal":
        length, scale = (length, scale) if length else (65, 30)
        size = sum((4 * digits + 8) // 9 for digits in (length - scale, scale))
        return MysqlType(name, arguments=f"({length},{scale})", fixed_bytes=size)
    if kind in ("datetime", "timestamp", "time"):
        return MysqlType(name, arguments=f"({scale})", fixed_bytes=_BYTES[name] + (scale + 1) // 2)
    if name == "vector" and in_key:  # Only MariaDB lets a VECTOR be in a key.
        return MysqlType("varbinary", 4 * length)
    if name == "vector":
        has_vectors = not dialect.mariadb and dialect.version >= (9, 0, 0)
        return MysqlType(name, arguments=f"({length})") if has_vectors else MysqlType("mediumblob")
    if name == "bit":
        return MysqlType(name, arguments=f"({length})", fixed_bytes=(length + 7) // 8)
    if kind in ("bytes", "json"):
        return MysqlType(name, length if name.endswith("binary") else 0)
    if column.declared == AS_BOOLEAN:
        return MysqlType("tinyint", arguments="(1)", fixed_bytes=1)
    unsigned = column.unsigned and kind == "integer" and name != "year"
    return MysqlType(name, arguments=" unsigned" * unsigned, fixed_bytes=_BYTES.get(name, 8))


def _text(column: Column, in_key: bool, dialect: Dialect) -> MysqlType:
    name, length = column.type, column.length or 0
    if name in ("enum", "set"):
        # Strict mode refuses an ENUM's error value, so the empty text becomes a label.
        labels = dict.fromkeys((*column.labels, *[""] * (name == "enum")))
        listed = ",".join(f"'{escape_string(label)}'" for label in labels)
        return MysqlType(name, 0, "utf8mb4", "utf8mb4_bin", f"({listed})", _BYTES.get(name, 8))
    if name in _WIDTHS:
        name, length = "varchar", _WIDTHS[name]
    if column.charset in _KEPT_CHARSETS and not in_key:
        return MysqlType(name, 0 if name in TEXTS else length, column.charset)
    if name in TEXTS:
        name, length = TEXTS[min(3, TEXTS.index(name) + (column.charset != "utf8mb4"))], 0
    elif column.charset != "utf8mb4" and length > 768:
        name, length = "mediumtext", 0
    elif in_key:
        name = "varchar"
    if not in_key:
        return MysqlType(name, length, "utf8mb4")
    # Keys that differ in the source must differ here, whatever its collation: in case, and in trailing spaces.
    if dialect.mariadb or dialect.version >= (8, 0, 17):
        return MysqlType(name, length, "utf8mb4", f"utf8mb4_{'nopad' if dialect.mariadb else '0900'}_bin")
    return MysqlType("longblob") if name in TEXTS else MysqlType("varbinary", 4 * length)
