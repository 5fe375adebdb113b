"""This module builds a table's definition from its rows in information_schema. Fields have the columns' names."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tailrace.protocol.schema import encodings
from tailrace.protocol.schema.context import MODE_ANSI_QUOTES, DdlContext, UnsupportedDdlError
from tailrace.protocol.schema.create import ROW_END, ROW_START
from tailrace.protocol.schema.definition import Definition, Index, IndexPart
from tailrace.protocol.schema.dialect import Dialect, lower
from tailrace.protocol.schema.generated import read_names, with_resolved_inputs
from tailrace.protocol.schema.indexes import resolve
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.tokens import Tokens
from tailrace.protocol.schema.types import read_type


class TableRow(NamedTuple):
    """A row of information_schema.TABLES."""

    db: str
    name: str
    table_type: str
    engine: str | None
    table_collation: str | None


class ColumnRow(NamedTuple):
    """A row of information_schema.COLUMNS."""

    ordinal_position: int
    column_name: str
    column_type: str | bytes
    character_set_name: str | None
    is_nullable: str
    column_default: str | bytes | None
    column_key: str
    extra: str | None
    generation_expression: str | bytes | None


class IndexRow(NamedTuple):
    """A row of information_schema.STATISTICS."""

    index_name: str
    seq_in_index: int
    non_unique: int
    column_name: str | None
    sub_part: int | None
    index_type: str


def build(table: TableRow, columns: Sequence[ColumnRow], indexes: Sequence[IndexRow], dialect: Dialect) -> Definition:
    """Build a table's definition, or raise UnsupportedDdlError if the rows do not fully describe it."""
    columns = sorted(columns, key=lambda row: row.ordinal_position)
    if not columns or columns[-1].ordinal_position != len(columns):
        raise UnsupportedDdlError("some of its columns are not shown, as when the account lacks SELECT on them")
    built = list(with_resolved_inputs([_column(row, columns, dialect) for row in columns]))
    if table.table_type == "SEQUENCE":
        built = [column._replace(sequence=True) for column in built]
    versioned = table.table_type == "SYSTEM VERSIONED"
    implied = versioned and not any(row.generation_expression == "ROW END" for row in columns)
    if implied:
        built += [ROW_START, ROW_END]
    engine = table.engine.lower() if table.engine else None
    found = _indexes(indexes, built, dialect, engine)
    if implied:
        end = IndexPart(ROW_END.name)
        found = [i._replace(parts=(*i.parts, end)) if i.unique and end not in i.parts else i for i in found]
    # Without a PRIMARY KEY, the server marks the columns of the unique index that stands in for it.
    marked = {row.column_name for row in columns if row.column_key == "PRI"}
    if not (ordered := dialect.mariadb or dialect.version < (8, 0, 0)):
        found.sort(key=lambda index: (index.name != "PRIMARY", {part.column for part in index.parts} != marked))
    charset = encodings.of_collation(table.table_collation) if table.table_collation else None
    return Definition(
        table.db, table.name, tuple(built), tuple(found), charset, engine, versioned, ordered, mariadb=dialect.mariadb
    )


@lru_cache(4096)
def _typed(text: str | bytes, charset: str | None, dialect: Dialect) -> Column:
    sql = text.encode() if isinstance(text, str) else text
    found = read_type(Tokens(sql, DdlContext(dialect, None, 0, "utf8mb4", "")))
    charset = encodings.named(charset or "binary")
    if not found.labels:
        return found.column("", charset, mariadb=dialect.mariadb)
    # These labels have been through the column's character set already.
    labels = tuple(encodings.decode(each, charset) if isinstance(each, bytes) else each for each in found.labels)
    return Column("", found.name, charset=charset, labels=labels, declared=found.name)


def _column(row: ColumnRow, columns: Sequence[ColumnRow], dialect: Dialect) -> Column:
    extra = (row.extra or "").upper()
    return _typed(row.column_type, row.character_set_name, dialect)._replace(
        name=row.column_name,
        nullable=row.is_nullable == "YES",
        generated="virtual" if "VIRTUAL GENERATED" in extra else "stored" if "STORED GENERATED" in extra else None,
        default=_default(row, dialect),
        auto_increment="AUTO_INCREMENT" in extra,
        invisible="INVISIBLE" in extra,
        row_end="declared" if row.generation_expression == "ROW END" else None,
        inputs=_inputs(row.generation_expression, columns, dialect),
    )


def _inputs(expression: str | bytes | None, columns: Sequence[ColumnRow], dialect: Dialect) -> tuple[str, ...] | None:
    """Return the names in a generated column's expression, or all columns if that cannot be parsed."""
    if not expression or expression in ("ROW START", "ROW END"):
        return None
    sql = expression.encode() if isinstance(expression, str) else expression
    if not dialect.mariadb and dialect.version >= (8, 0, 0):
        sql = re.sub(rb"\\(.)", rb"\1", sql, flags=re.S)  # The expression is escaped as if it were in a string.
    try:
        names = read_names(Tokens(b"(%s)" % sql, DdlContext(dialect, None, MODE_ANSI_QUOTES, "utf8mb4", "")))
    except UnsupportedDdlError:
        return tuple(row.column_name for row in columns)
    # MySQL 8 shows each byte of a name in UTF-8 as a character of its own.
    garbled = {lower(row.column_name.encode().decode("latin-1")): row.column_name for row in columns}
    return (*names, *(garbled[name] for name in map(lower, names) if name in garbled))


def _default(row: ColumnRow, dialect: Dialect) -> str | None:
    """Return the default as SQL. MariaDB shows it as SQL, but MySQL shows a literal's bare value."""
    value = row.column_default
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if value is None or dialect.mariadb:
        return None if value == "NULL" else value
    kind = _typed(row.column_type, row.character_set_name, dialect).type
    if kind == "bit" or (kind in ("datetime", "timestamp") and value.startswith("CURRENT_TIMESTAMP")):
        return value
    if "DEFAULT_GENERATED" in (row.extra or ""):
        return f"({value})"
    if kind in ("binary", "varbinary") and dialect.version >= (8, 0, 0) and value.startswith("0x"):
        return value
    return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"


def _indexes(rows: Sequence[IndexRow], columns: Sequence[Column], dialect: Dialect, engine: str | None) -> list[Index]:
    by_name = {lower(column.name): column for column in columns}
    order = {name: at for at, name in enumerate(dict.fromkeys(row.index_name for row in rows))}
    rows = sorted(rows, key=lambda row: (order[row.index_name], row.seq_in_index))
    indexes = []
    for name, group in groupby(rows, key=lambda row: row.index_name):
        first, *_ = own = list(group)
        parts = (IndexPart(row.column_name, None if row.index_type == "SPATIAL" else row.sub_part) for row in own)
        unique = not int(first.non_unique)
        hashed = dialect.mariadb and unique and first.index_type == "HASH" and engine != "memory"
        resolved = tuple(resolve(part, by_name) for part in parts)
        indexes.append(Index(name, unique, resolved, hashed, fulltext=first.index_type == "FULLTEXT"))
    return indexes
