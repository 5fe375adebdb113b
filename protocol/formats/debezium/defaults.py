"""Converts a column's default to a payload's value, for the `default` in Debezium's schemas."""

import re
import struct
from contextlib import suppress
from decimal import ROUND_HALF_UP, Context, Decimal

import msgpack

from tailrace.protocol.batch.format import Ext
from tailrace.protocol.schema.context import DdlContext, UnsupportedDdlError
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.tokens import Tokens
from tailrace.protocol.schema.types import BLOBS, NUMBERS

_SQL = DdlContext(Dialect(False, (8, 4, 0)), None, 0, "utf8mb4", "")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.I | re.A)
_NOW = re.compile(r"(CURRENT_TIMESTAMP|NOW|LOCALTIME|LOCALTIMESTAMP)\s*(\(\d?\))?", re.I)
_DATETIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d:\d\d(?:\.\d{1,6})?))?", re.A)
_DIGITS = Context(prec=100, rounding=ROUND_HALF_UP)


def packed_default(column: Column, *, has_timestamps: bool) -> bytes | None:
    """Return the packed default. Return None if there is none, or if only the server could evaluate it.

    `has_timestamps` adds two that Debezium has, though they may not be the column's. One is a TIMESTAMP's literal,
    taken as UTC. The other is the start of 1970, for a nullable DATETIME whose default is the current time.
    """
    with suppress(UnsupportedDdlError, ValueError, ArithmeticError):
        if column.default is None:
            return None
        literal = _literal(column)
        if column.type == "timestamp" and not has_timestamps and not str(literal).startswith("0"):
            return None
        if column.type == "datetime" and has_timestamps and _NOW.fullmatch(column.default):
            literal = "1970-01-01"
        if (value := _value(column, literal)) is not None:
            return msgpack.packb(value, use_single_float=column.type == "float")
    return None


def _literal(column: Column) -> str | bytes:
    text = column.default or ""
    if _NUMBER.fullmatch(text):
        return text
    if _NOW.fullmatch(text):
        return "0000-00-00"  # Debezium treats the two alike.
    if text.upper() in ("TRUE", "FALSE"):
        return str(int(text.upper() == "TRUE"))
    tokens = Tokens(text.encode(), _SQL)
    if tokens.word.startswith("_") or tokens.word == "N":
        tokens.take()
    is_bits = tokens.peek().kind == "bits"
    data = tokens.literal()
    if tokens.peek().kind != "end":
        raise tokens.unexpected()
    return data if is_bits else data.decode()


def _value(column: Column, literal: str | bytes) -> object:
    kind = column.type
    if kind in (*NUMBERS, "bit", "year"):
        return _number(column, Decimal(int.from_bytes(literal) if isinstance(literal, bytes) else literal))
    if kind in (*BLOBS, "binary", "varbinary"):
        data = literal if isinstance(literal, bytes) else literal.encode()
        return data.ljust(min(column.length or 0, 255), b"\0") if kind == "binary" else data
    text = literal.decode() if isinstance(literal, bytes) else literal
    if kind == "time":
        return msgpack.ExtType(int(Ext.TIME), text.encode())
    if kind in ("date", "datetime", "timestamp"):
        return _datetime(kind, text, column.scale or 0)
    if kind == "set":
        return text.split(",")
    return text


def _number(column: Column, number: Decimal) -> object:
    if column.type in ("float", "double"):
        return struct.unpack("f", struct.pack("f", number))[0] if column.type == "float" else float(number)
    rounded = _DIGITS.quantize(number, Decimal(1).scaleb(-(column.scale or 0)))
    if column.type == "decimal":
        return msgpack.ExtType(int(Ext.DECIMAL), f"{rounded:f}".encode())
    return None if column.type == "year" and 0 < rounded < 100 else int(rounded)


def _datetime(kind: str, text: str, scale: int) -> object:
    found = _DATETIME.fullmatch("0000-00-00" if text == "0" else text)
    if not found:
        return None
    clock = "" if kind == "date" else f"T{found[2] or '00:00:00'}"
    if kind == "timestamp":
        seconds, _, fraction = clock.partition(".")
        clock = f"{seconds}.{fraction:0<{scale}}Z" if scale else f"{seconds}Z"
    return msgpack.ExtType(int(Ext[kind.upper()]), f"{found[1]}{clock}".encode())
