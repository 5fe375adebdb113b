"""Works out the value that a column's default gives a row, where that is certain. Any other would be a guess."""

import re
import struct
import unicodedata
from datetime import date
from typing import Any

from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.types import BLOBS, BYTES, INTEGERS, STRINGS, TEXTS

UNKNOWN: Any = object()
"""Stands for a default that only the server knows, such as CURRENT_TIMESTAMP."""

# The meaning of a backslash depends on sql_mode, and information_schema shows some characters as question marks.
_QUOTED = re.compile(r"(?:_utf8mb4)?'((?:[^'\\?\x00-\x1f\ud800-\udfff\U00010000-\U0010ffff]|'')*)'")
_NUMBER = re.compile(r"\+?(-?)0*([0-9]+)(?:\.([0-9]*?)0*)?")
_BITS = re.compile(r"[bB]'([01]+)'|0b([01]+)")
_HEX = re.compile(r"[xX]'((?:[0-9a-fA-F]{2})*)'|0x((?:[0-9a-fA-F]{2})+)")
_DATE = re.compile(r"([1-9][0-9]{3}-[0-9]{2}-[0-9]{2})(?: (.*))?")
_TIME = re.compile(r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(?:\.(?P<fraction>[0-9]*?)0*)?")


def constant_default(column: Column, *, is_from_ddl: bool = False) -> Any:
    """Return the value as a row image has it, with decimals and times as text, or else UNKNOWN.

    Without `is_from_ddl`, the column may come from information_schema, which rounds a FLOAT and cuts bytes short.
    """
    if column.generated or column.auto_increment:
        return UNKNOWN
    if column.default is None:
        return None if column.nullable else _implicit(column)
    sql = column.default
    if is_expression := sql.startswith("(") and sql.endswith(")"):
        sql = sql[1:-1].strip()
    sql = {"TRUE": "1", "FALSE": "0"}.get(sql.upper(), sql)
    if is_expression and not _always_fits(column, sql):
        return UNKNOWN
    quoted = _QUOTED.fullmatch(sql)
    text = quoted[1].replace("''", "'") if quoted else None
    if column.type in STRINGS or column.labels:
        return UNKNOWN if text is None else _text(column, text)
    if column.type in BYTES:
        return _bytes(column, sql, text) if is_from_ddl or text == "" else UNKNOWN
    if column.type in ("date", "datetime", "time"):
        return UNKNOWN if text is None else _moment(column, text)
    if column.type == "bit" and (bits := _BITS.fullmatch(sql)):
        return int(bits[1] or bits[2], 2)
    if not (number := _NUMBER.fullmatch(sql if text is None or column.type == "bit" else text)):
        return UNKNOWN
    sign, whole, fraction = number[1], number[2], number[3] or ""
    is_zero = whole == "0" and not fraction
    if (is_zero and sign) or (column.type == "float" and not (is_from_ddl or is_zero)):
        return UNKNOWN
    return _number(column, sign + whole, fraction)


def added_values(outcome: DdlOutcome) -> dict[str, Any] | None:
    """Return the value that DDL gave existing rows in each new column, or None if some value is not certain."""
    if not outcome.definition or outcome.sources is None:
        return None
    pairs = zip(outcome.definition.columns, outcome.sources, strict=False)
    values = {column.name: constant_default(column, is_from_ddl=True) for column, source in pairs if source is None}
    return None if any(value is UNKNOWN for value in values.values()) else values


def _always_fits(column: Column, sql: str) -> bool:
    """The server refuses a literal default that does not fit its column, but clips an expression's value."""
    if column.type in INTEGERS:
        return bool(re.fullmatch("[0-9]{1,2}", sql))
    return column.type in (*TEXTS, *BLOBS) and len(sql) < 64


def _implicit(column: Column) -> Any:
    """Return the value of a NOT NULL column without a default. A zero date is left to the server."""
    if column.type in (*INTEGERS, "bit", "year"):
        return 0
    if column.type == "enum":
        return column.labels[0]
    if column.type in STRINGS or column.type == "set":
        return _text(column, "")
    if column.type in BYTES:
        return _bytes(column, "", "")
    return _moment(column, "00:00:00") if column.type == "time" else _number(column, "0", "")


def _number(column: Column, whole: str, fraction: str) -> Any:
    if column.type == "decimal" and len(fraction) <= (scale := column.scale or 0):
        return f"{whole}.{fraction.ljust(scale, '0')}" if scale else whole
    if column.type in ("float", "double") and not (fraction and "," in (column.declared or "")) and len(whole) < 16:
        value = float(f"{whole}.{fraction}")
        return struct.unpack("f", struct.pack("f", value))[0] if column.type == "float" else value
    is_year = column.type == "year" and len(whole) == 4
    return int(whole) if not fraction and (is_year or column.type in (*INTEGERS, "bit")) else UNKNOWN


def _text(column: Column, text: str) -> Any:
    # Of labels that the column's collation takes for equal, the server stores the first.
    bare = {
        unicodedata.normalize("NFKD", label.casefold()).encode("ascii", "ignore") or label for label in column.labels
    }
    if len(bare) < len(column.labels):
        return UNKNOWN
    if column.type == "enum":
        return text if text in column.labels else UNKNOWN
    if column.type == "set":
        members = set(text.split(",")) if text else set()
        return tuple(each for each in column.labels if each in members) if members <= set(column.labels) else UNKNOWN
    fits_charset = column.charset in ("utf8mb3", "utf8mb4") or (text.isascii() and column.charset != "swe7")
    return text if fits_charset and not text.endswith(" ") else UNKNOWN


def _bytes(column: Column, sql: str, text: str | None) -> Any:
    if found := _HEX.fullmatch(sql):
        value = bytes.fromhex(found[1] or found[2] or "")
    elif text is not None and text.isascii():
        value = text.encode()
    else:
        return UNKNOWN
    return value.ljust(column.length or 0, b"\0") if column.type == "binary" else value


def _moment(column: Column, text: str) -> Any:
    day, clock = "", text
    if column.type != "time":
        if not (found := _DATE.fullmatch(text)):
            return UNKNOWN
        day, clock = found[1], found[2] or "00:00:00"
        try:
            date.fromisoformat(day)
        except ValueError:
            return UNKNOWN
        if column.type == "date":
            return UNKNOWN if found[2] else day
    scale = column.scale or 0
    if not (time := _TIME.fullmatch(clock)) or len(fraction := time["fraction"] or "") > scale:
        return UNKNOWN
    return f"{day}T" * bool(day) + clock[:8] + f".{fraction.ljust(scale, '0')}" * bool(scale)
