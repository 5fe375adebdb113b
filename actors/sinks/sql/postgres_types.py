"""The names, types and values of a source's tables in PostgreSQL."""

import json
import re

from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.sql.writer import shorten_name
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import TableName
from tailrace.protocol.tables.values import (
    AS_BOOLEAN,
    RowSet,
    UnstorableValueError,
    Values,
    check_dates,
    join_texts,
    kind_of,
    map_values,
)

MAX_NAME_BYTES = 63
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_BITS = {"tinyint": 8, "smallint": 16, "year": 16, "mediumint": 24, "int": 32, "bigint": 64}
_TYPES = {"float": "real", "double": "double precision", "date": "date", "time": "interval", "json": "jsonb"}
_ESCAPED_NUL = re.compile(r"(\\\\)|\\u0000")


def quote(name: str) -> str:
    """Return a name as SQL."""
    return '"' + name.replace('"', '""') + '"'


def qualified(name: TableName) -> str:
    """Return the name of a table or an index, with its schema, as SQL."""
    return ".".join(map(quote, name))


def column_name(name: str) -> str:
    """Return the name that a source's column has in the catalog."""
    return shorten_name(name + "_" * (name in _SYSTEM_COLUMNS), MAX_NAME_BYTES)


def column_sql(name: str) -> str:
    """Return the name of a source's column as SQL."""
    return quote(column_name(name))


def type_of(column: Column) -> str:
    """Return the SQL for a column's type."""
    kind = kind_of(column)
    if column.declared == AS_BOOLEAN:
        return "boolean"
    if kind == "integer":
        bits = (column.length or 64) + 1 if column.type == "bit" else _BITS[column.type]
        bits += column.unsigned and column.type not in ("bit", "year")
        return "smallint" if bits <= 16 else "integer" if bits <= 32 else "bigint" if bits <= 64 else "numeric(20)"
    if kind == "decimal":
        return f"numeric({column.length},{column.scale or 0})" if column.length else "numeric"
    if kind in ("datetime", "timestamp"):
        return f"{'timestamptz' if kind == 'timestamp' else 'timestamp'}({column.scale or 0})"
    return "uuid" if column.type == "uuid" else _TYPES.get(column.type, "bytea" if kind == "bytes" else "text")


def cast(old: Column, new: Column) -> str:
    """Return the SQL that converts the values of the column `new`, which still has the type of `old`."""
    value, types = column_sql(new.name), (type_of(old), type_of(new))
    if types[0] == "boolean":
        value += "::integer"
    elif types[1] == "boolean":
        value += "::text"  # From a number, 2 would become true.
    elif types == ("bytea", "uuid"):
        value = f"encode({value}, 'hex')"
    elif types == ("uuid", "bytea"):
        value = f"uuid_send({value})"
    return f"{value}::{types[1]}"


def as_text(value: object) -> str:
    """Return a value that is not None as the text that the server reads."""
    return "\\x" + value.hex() if isinstance(value, bytes) else str(value)


def literal(value: object) -> str:
    """Return a value as SQL, for DDL, which takes no parameters."""
    return "NULL" if value is None else "'" + as_text(value).replace("'", "''") + "'"


def json_array(column: Column, values: Values) -> str:
    """Return a column's values as one parameter, for `json_array_elements_text`."""
    if kind_of(column) == "float":
        values = map_values(repr, values)  # JSON has no number for infinity or NaN.
    return json.dumps(values, default=as_text, ensure_ascii=False, separators=(",", ":"))


def convert_values(url: SqlUrl, column: Column, values: Values, in_key: bool) -> Values:
    """Apply the options `zero-dates` and `nul` to a column's values."""
    kind = kind_of(column)
    if kind in ("text", "json") and ("\0" if kind == "text" else "\\u0000") in join_texts(values):
        if kind == "text" and url.nul == "drop" and in_key:
            what = "a NUL character in a key, which without it may equal another row's key,"
            raise UnstorableValueError(what, "nul=replace, in place of nul=drop", as_text_helps=False)
        replacement = "\ufffd" if url.nul == "replace" else ""
        if kind == "text":
            clean = map_values(lambda text: text.replace("\0", replacement), values)
        else:
            clean = map_values(lambda text: _ESCAPED_NUL.sub(lambda found: found[1] or replacement, text), values)
        if url.nul == "halt" and clean != list(values):
            setting = "nul=replace to store U+FFFD for it, or nul=drop"
            raise UnstorableValueError("a NUL character", setting, as_text_helps=kind == "json")
        return clean
    return check_dates(column, values, url.settings.zero_dates)


def copy_lines(rows: RowSet) -> bytes:
    """Return the rows in COPY's text format."""
    line = "\t".join(["%s"] * len(rows.columns)) + "\n"
    return "".join(map(line.__mod__, zip(*map(_fields, rows.columns, rows.values), strict=True))).encode()


def _fields(column: Column, values: Values) -> Values:
    """Return values that `str` turns into the fields of COPY's text format."""
    kind = kind_of(column)
    if kind == "bytes":
        return ["\\N" if value is None else "\\\\x" + value.hex() for value in values]
    if kind in ("text", "json") and any(map(join_texts(values, "").__contains__, "\\\t\n\r")):
        # No value has a NUL any more, so all can be escaped as one text.
        text = "\0".join([value or "" for value in values])
        text = text.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")
        return ["\\N" if value is None else field for value, field in zip(values, text.split("\0"), strict=True)]
    return ["\\N" if value is None else value for value in values] if None in values else values
