"""Describes a table for the schema change topic: as an entry of `tableChanges`, and as a CREATE TABLE statement."""

import re
from collections.abc import Iterator
from typing import Any

from tailrace.protocol.formats.debezium.source_types import SourceType, declared_type
from tailrace.protocol.schema.key_copies import without_copies
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import BLOBS, GEOMETRIES, TEXTS
from tailrace.protocol.table_filter import quote

_JDBC_TYPES = {
    **dict.fromkeys(("tinyint", "smallint"), 5),
    **dict.fromkeys(("mediumint", "int", "year"), 4),
    **dict.fromkeys(("char", "enum", "set"), 1),
    **dict.fromkeys(("varchar", *TEXTS), 12),
    **dict.fromkeys(BLOBS, 2004),
    "bigint": -5,
    "decimal": 3,
    "float": 6,
    "double": 8,
    "bit": -7,
    "binary": -2,
    "varbinary": -3,
    "date": 91,
    "time": 92,
    "datetime": 93,
    "timestamp": 2014,
}
"""The constants of java.sql.Types that Debezium gives the types."""
_JDBC_OTHER = 1111
_NOW = re.compile(r"(CURRENT_TIMESTAMP|NOW|LOCALTIME|LOCALTIMESTAMP)\s*(\(\d?\))?", re.I)
_QUOTED = re.compile(r"(?:_\w+\s*|[bn])?(['\"])(.*)\1", re.I | re.S)
_UNQUOTED = re.compile(r"[-+]?[\d.][\w.+-]*|x'\w*'|TRUE|FALSE", re.I)


def table_change(kind: str, db: str, name: str, table: Table | None, charset: str | None) -> dict[str, Any]:
    """Return an entry of `tableChanges`. `kind` is CREATE, ALTER or DROP, which has no `table`."""
    table = table and without_copies(table)
    described = table and {
        "defaultCharsetName": charset,
        "primaryKeyColumnNames": list(table.key),
        "columns": [_described(column, position) for position, column in enumerate(_shown(table), 1)],
        "comment": None,
    }
    id = ".".join('"' + part.replace('"', '""') + '"' for part in (db, name))
    return {"type": kind, "id": id, "table": described}


def _shown(table: Table) -> Iterator[Column]:
    """A mask of Debezium's leaves a column its default and its labels, which are values of that column."""
    for column in table.columns:
        if "masked" not in dict(column.parameters):
            yield column
        elif column.labels:
            yield column._replace(type="text", declared="text", labels=(), default=None)
        else:
            yield column._replace(default=None)


def _described(column: Column, position: int) -> dict[str, Any]:
    type_name, length, scale = SourceType.of(column)
    return {
        "name": column.name,
        "jdbcType": _JDBC_TYPES.get(column.type, _JDBC_OTHER),
        "nativeType": None,
        "typeName": type_name,
        "typeExpression": type_name,
        "charsetName": column.charset,
        "length": length,
        "scale": scale,
        "position": position,
        "optional": bool(column.nullable),
        "autoIncremented": bool(column.auto_increment),
        "generated": bool(column.auto_increment),
        "comment": None,
        "defaultValueExpression": _default_expression(column.default or ""),
        "enumValues": _labels(column) if column.type in ("enum", "set") else None,
    }


def _labels(column: Column) -> list[str]:
    return ["'" + label.replace("\\", "\\\\").replace("'", "''") + "'" for label in column.labels]


def _default_expression(default: str) -> str | None:
    """Debezium gives a literal as it is spelled, but without its quotes, and gives no expression."""
    if _NOW.fullmatch(default):
        return "1970-01-01 00:00:00"
    if found := _QUOTED.fullmatch(default):
        return found[2]
    return default if _UNQUOTED.fullmatch(default) else None


def create_statement(name: str, table: Table, charset: str | None) -> str:
    """Return a statement for a table that can hold these rows. So a generated column becomes an ordinary one."""
    table = without_copies(table)
    types = {column.name: column.type for column in table.columns}
    # The key's prefixes are not known, and these types need one.
    key = () if any(types[each] in (*TEXTS, *BLOBS, *GEOMETRIES) for each in table.key) else table.key
    lines = [_clause(column, charset, leads_key=(column.name,) == key[:1]) for column in _shown(table)]
    lines += [f"PRIMARY KEY ({','.join(map(quote, key))})"] * bool(key)
    body = ",\n  ".join(lines)
    options = f" DEFAULT CHARSET={charset}" if charset else ""
    return f"CREATE TABLE IF NOT EXISTS {quote(name)} (\n  {body}\n){options}"


def _clause(column: Column, charset: str | None, *, leads_key: bool) -> str:
    words = [quote(column.name), declared_type(column) + (f"({','.join(_labels(column))})" if column.labels else "")]
    if column.charset not in (None, charset):
        words.append(f"CHARACTER SET {column.charset}")
    if not column.nullable or column.type == "timestamp":
        words.append("NULL" if column.nullable else "NOT NULL")
    if _default_expression(column.default or "") is not None:
        words.append(f"DEFAULT {column.default}")
    if column.auto_increment and leads_key:
        words.append("AUTO_INCREMENT")
    return " ".join(words)
