"""Builds the statements that write rows to MySQL and MariaDB. Values are literals in them, for speed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tailrace.protocol.schema.table import Column
from tailrace.protocol.table_filter import quote
from tailrace.protocol.tables.values import RowSet, Values, kind_of, map_values

ER_DATA_OUT_OF_RANGE = 1690
"""The error with which `upserts` fail if a unique index matches a row that has another key."""

_MAX_STATEMENT_LENGTH = 200_000
"""Rows share a statement up to this length. With far more keys than that, the optimizer scans the table."""
_MAX_TERMS = 200
"""The most rows in a statement that has an OR or a UNION for each."""


def literal(value: Any, column: Column | None = None) -> str:
    """Return the SQL for a value, which is one of `column` if that is given."""
    if column:
        return str(next(iter(_literals(column, [value]))))
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, float):
        return repr(value) if "e" in repr(value) else f"{value!r}e0"
    return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'" if isinstance(value, str) else str(value)


def _literals(column: Column, values: Values) -> Iterable[object]:
    kind = kind_of(column)
    if kind in ("integer", "decimal"):
        return ["NULL" if value is None else value for value in values] if None in values else values
    return map(literal, map_values(lambda text: text[:-1], values) if kind == "timestamp" else values)


def _format_rows(rows: RowSet, template: str, max_rows: int | None = None) -> Iterator[list[str]]:
    """Yield the template filled with each row, as many rows at a time as one statement should have."""
    part: list[str] = []
    size = 0
    for text in map(template.__mod__, zip(*map(_literals, rows.columns, rows.values), strict=True)):
        size += len(text)
        if part and (size > _MAX_STATEMENT_LENGTH or len(part) == max_rows):
            yield part
            part, size = [], len(text)
        part.append(text)
    if part:
        yield part


def _names(rows: RowSet) -> list[str]:
    return [quote(column.name) for column in rows.columns]


def inserts(table: str, rows: RowSet) -> Iterator[str]:
    """Yield the statements that insert the rows. Here and below, `table` is a quoted name."""
    head = f"INSERT INTO {table} ({', '.join(_names(rows))}) VALUES "
    return (head + ",".join(part) for part in _format_rows(rows, f"({','.join(['%s'] * len(rows.columns))})"))


def upserts(table: str, key: Sequence[str], rows: RowSet) -> Iterator[str]:
    """Yield the statements that insert each row, or update the one with its primary key.

    The server would also update a row that only a user's unique index matches. The first assignment changes nothing,
    and overflows for such a row.
    """
    keyed = list(map(quote, key))
    is_same_row = " AND ".join(f"{name} = VALUES({name})" for name in keyed)
    guard = f"{keyed[0]} = IF(~0 + (NOT ({is_same_row})), {keyed[0]}, {keyed[0]})"
    sets = ", ".join([guard, *(f"{name} = VALUES({name})" for name in _names(rows) if name not in keyed)])
    return (f"{insert} ON DUPLICATE KEY UPDATE {sets}" for insert in inserts(table, rows))


def text_bytes(name: str) -> str:
    """Return the SQL for a text column's bytes in UTF-8, which no collation takes for those of another text."""
    return f"CAST(CONVERT({quote(name)} USING utf8mb4) AS BINARY)"


def conditions(keys: RowSet) -> Iterator[str]:
    """Yield conditions that together select the rows with these keys."""
    names = _names(keys)
    if len(names) == 1:
        return (f"{names[0]} IN ({','.join(part)})" for part in _format_rows(keys, "%s", 2000))
    # Older servers use no index for a list of rows in a DELETE.
    template = " AND ".join(f"{name.replace('%', '%%')} = %s" for name in names)
    return map(" OR ".join, _format_rows(keys, template, _MAX_TERMS))


def lookups(table: str, keys: RowSet) -> Iterator[str]:
    """Yield the queries that return the index in `keys` of each key that the table has."""
    names = [column.name for column in keys.columns]
    numbered = RowSet([*keys.columns, Column("", "int")], [*keys.values, range(len(keys.values[0]))])
    return (f"SELECT given.c{len(names)} FROM {join}" for join in _joins(table, names, numbered))


def updates(table: str, key: Sequence[str], rows: RowSet) -> Iterator[str]:
    """Yield the statements that update the rows with these rows' keys. The key needs no unique index."""
    columns = [(at, column.name) for at, column in enumerate(rows.columns) if column.name not in key]
    if sets := ", ".join(f"live.{quote(name)} = given.c{at}" for at, name in columns):
        yield from (f"UPDATE {join} SET {sets}" for join in _joins(table, key, rows))


def _joins(table: str, key: Sequence[str], rows: RowSet) -> Iterator[str]:
    """Join the rows, as `given` with the columns c0, c1 and so on, to the table's rows, as `live`."""
    names = [column.name for column in rows.columns]
    matches = " AND ".join(f"live.{quote(name)} = given.c{names.index(name)}" for name in key)
    template = "SELECT " + ",".join(f"{_typed(column)} c{at}" for at, column in enumerate(rows.columns))
    for part in _format_rows(rows, template, _MAX_TERMS):
        yield f"({' UNION ALL '.join(part)}) AS given STRAIGHT_JOIN {table} AS live ON {matches}"


def matches(table: str, hint: str, rows: RowSet, collated: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield tables to select from, each with a condition. Together they find the table's rows that equal one of these.

    `hint` names an index. The `collated` columns have a collation by which different texts may be equal.
    Several rows are joined with the table, because for a list of values the optimizer may read a whole index instead.
    """
    names = [*_names(rows), *map(text_bytes, collated)]
    given = rows.select([*(column.name for column in rows.columns), *collated])
    first = list(map(literal, next(iter(given)), given.columns))
    if len(rows.values[0]) == 1:
        yield f"{table}{hint}", " AND ".join(f"{name} = {value}" for name, value in zip(names, first, strict=True))
        return
    # The first SELECT has no row. It gives each text the collation of its column, without which the index is of no use.
    types = [
        f"{name if column.name in collated and at < len(rows.columns) else _typed(column) % value} _tailrace_{at}"
        for at, (name, column, value) in enumerate(zip(names, given.columns, first, strict=True))
    ]
    head = f"SELECT {', '.join(types)} FROM {table} WHERE FALSE"
    where = " AND ".join(f"{name} = _tailrace_{at}" for at, name in enumerate(names))
    for part in _format_rows(given, "SELECT " + ",".join(map(_typed, given.columns)), _MAX_TERMS):
        yield f"({' UNION ALL '.join([head, *part])}) AS _tailrace_match STRAIGHT_JOIN {table}{hint}", where


def _typed(column: Column) -> str:
    """Without a cast, MySQL 5.7 makes a UNION of numbers signed, and a text of one may not match a date or time."""
    if column.type == "bit" or (column.type == "bigint" and column.unsigned):
        return "CAST(%s AS UNSIGNED)"
    if column.type == "decimal" and column.length:
        return f"CAST(%s AS decimal({column.length},{column.scale or 0}))"
    if column.type in ("time", "datetime"):
        return f"CAST(%s AS {column.type}({column.scale or 0}))"
    return "CAST(%s AS date)" if column.type == "date" else "%s"
