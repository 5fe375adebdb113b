"""Each rule changes a column as one of Debezium's column settings does, or as Kafka Connect's MaskField does."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from tailrace.actors.handlers.builtin import options
from tailrace.protocol.batch.values import JSON_NULL
from tailrace.protocol.java_regex import compiled
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.types import BLOBS

_STRINGS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum", "set", "uuid", "inet4", "inet6")
_INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")
_ZEROS = {"date": date(1970, 1, 1), "datetime": datetime(1970, 1, 1), "time": timedelta(), "year": 0, "bit": 0}
"""Debezium writes each of these values as 0, or as false."""
_MAX_STARS = 65535
_LONGEST_TIMESTAMP = len("2026-03-01T09:30:00.123456Z")
_DIGESTS = {"SHA": "sha1", "SHA-512/224": "sha512_224", "SHA-512/256": "sha512_256"}
_SERIALIZED = b"\xac\xed\x00\x05"
"""Java's ObjectOutputStream starts with these bytes."""

Convert = Callable[[Any, bool], object]
"""It takes a value, and whether that comes from a snapshot."""


class RuleResult(NamedTuple):
    """A column's new definition, and what becomes of its values. Without `convert`, they stay as they are."""

    column: Column
    convert: Convert | None = None


class ColumnPattern(NamedTuple):
    """A regular expression over `DATABASE.TABLE.COLUMN`, as written and compiled."""

    text: str
    compiled: re.Pattern[str]


class UnsupportedColumnError(Exception):
    """A rule cannot do to a column of this type what Debezium does."""


def expressions(option: str, value: object) -> list[ColumnPattern]:
    """Parse one Java regular expression or a list of them. They ignore case, as in Debezium."""
    texts = [options.text(option, each) for each in (value if isinstance(value, list) and value else [value])]
    try:
        return [ColumnPattern(text, compiled(text, ignore_case=True)) for text in texts]
    except ValueError as error:
        raise ValueError(f"has an expression in {option} that {error}") from None


class ColumnRule:
    """A rule has the columns that it applies to. Each kind of rule is a subclass."""

    keys: tuple[str, ...]
    """The first of these keys of a rule's table selects the subclass."""

    def __init__(self, written: Mapping[str, Any]) -> None:
        if unknown := written.keys() - {"columns", *self.keys}:
            raise ValueError(f"has no {min(unknown)!r} in a rule with {self.keys[0]}")
        self.columns = expressions("a rule's columns", written.get("columns"))

    def change(self, column: Column) -> RuleResult:
        """Return what the rule does to a column that it matches."""
        raise NotImplementedError


def rule_for(written: object) -> ColumnRule:
    """Parse one of the handler's `rules`."""
    for kind in (TruncateRule, MaskRule, HashRule, ReplaceRule):
        if isinstance(written, dict) and kind.keys[0] in written:
            return kind(written)
    raise ValueError("takes a list of tables for rules, each with columns and one of truncate, mask, hash and replace")


class MaskRule(ColumnRule):
    """`column.mask.with.N.chars` replaces text with stars, and NULL too."""

    keys = ("mask",)

    def __init__(self, written: Mapping[str, Any]) -> None:
        super().__init__(written)
        self._stars = "*" * _count("mask", written["mask"], _MAX_STARS)

    def change(self, column: Column) -> RuleResult:
        column = column._replace(parameters=(("masked", "true"),))
        if column.type not in _STRINGS:
            return RuleResult(column)
        return _as_text(column, len(self._stars), lambda value, is_read: self._stars)


class HashRule(ColumnRule):
    """`column.mask.hash` replaces text with a salted digest in hex, which is cut to the column's length."""

    keys = ("hash", "salt", "version")

    def __init__(self, written: Mapping[str, Any]) -> None:
        super().__init__(written)
        name, salt = options.text("hash", written["hash"]).upper(), written.get("salt")
        if not re.fullmatch(r"MD5|SHA|SHA-?(1|224|256|384|512)|SHA-512/(224|256)|SHA3-(224|256|384|512)", name):
            raise ValueError("takes MD5, or a SHA-1, SHA-2 or SHA-3 algorithm such as SHA-256, for hash")
        if not isinstance(salt, str) or not salt:
            raise ValueError("needs a salt in a rule with hash")
        self._algorithm = _DIGESTS.get(name) or name.replace("SHA3-", "SHA3_").replace("-", "").lower()
        self._salt = salt.encode(errors="replace")
        if written.get("version", 1) not in (1, 2):
            raise ValueError("takes 1 or 2 for the version of a hash")
        self._encode = _serialized if written.get("version", 1) == 1 else str.encode

    def change(self, column: Column) -> RuleResult:
        column = column._replace(parameters=(("masked", "true"),))
        if column.type not in _STRINGS:
            return RuleResult(column)
        length = _length_of(column) or None

        def hashed(value: object, is_read: bool) -> str | None:
            if value is None:
                return None
            return hashlib.new(self._algorithm, self._salt + self._encode(_text_of(value))).hexdigest()[:length]

        return _as_text(column, 0, hashed)


class TruncateRule(ColumnRule):
    """`column.truncate.to.N.chars` shortens text and binary strings."""

    keys = ("truncate", "bytes")

    def __init__(self, written: Mapping[str, Any]) -> None:
        super().__init__(written)
        self._chars = _count("truncate", written["truncate"], 2**31 - 1)
        self._bytes = _count("bytes", written.get("bytes", self._chars), 2**31 - 1)

    def change(self, column: Column) -> RuleResult:
        if (length := _length_of(column)) is not None and length <= self._chars:
            return RuleResult(column)
        column = column._replace(parameters=(("truncateLength", str(self._chars)),))
        if column.type in _STRINGS:
            return _as_text(column, 0, lambda value, is_read: None if value is None else self._cut(_text_of(value)))
        if column.type in (*BLOBS, "binary", "varbinary"):
            return RuleResult(column, lambda value, is_read: None if value is None else value[: self._bytes])
        if column.type == "json":
            text = column._replace(type="longtext", charset="utf8mb4", declared="json")
            return RuleResult(text, lambda value, is_read: None if value is None else self._cut(_json(value, is_read)))
        if column.type == "timestamp" and self._chars < _LONGEST_TIMESTAMP:
            raise UnsupportedColumnError
        return RuleResult(column)

    def _cut(self, text: str) -> str:
        """Java counts UTF-16 units. Half of a character is dropped."""
        text = text[: self._chars]
        return text if text.isascii() else text.encode("utf-16-le")[: 2 * self._chars].decode("utf-16-le", "ignore")


class ReplaceRule(ColumnRule):
    """MaskField replaces text and numbers with a constant. An empty one gives empty text or 0. NULL stays NULL."""

    keys = ("replace",)

    def __init__(self, written: Mapping[str, Any]) -> None:
        super().__init__(written)
        if not isinstance(written["replace"], str):
            raise ValueError("takes text in quotes for replace")
        self._text: str = written["replace"]

    def change(self, column: Column) -> RuleResult:
        constant = self._constant_for(column)

        def replaced(value: object, is_read: bool) -> Any:
            return None if value is None else constant

        return _as_text(column, len(self._text), replaced) if column.type in _STRINGS else RuleResult(column, replaced)

    def _constant_for(self, column: Column) -> object:
        if column.type in _STRINGS:
            return self._text
        if re.fullmatch(r"|[-+]?[0-9]{1,30}(\.[0-9]{1,30})?", self._text):
            number = Decimal(self._text or 0)
            if column.type in _INTEGERS and number == int(number):
                return int(number)
            if column.type in ("float", "double", "decimal"):
                return number if column.type == "decimal" else float(number)
        if not self._text and column.type in _ZEROS:
            return _ZEROS[column.type]
        raise UnsupportedColumnError


def _count(option: str, value: object, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(f"takes a whole number from 0 to {most} for {option}")
    return value


def _length_of(column: Column) -> int | None:
    """Return the length that Debezium gives a column, if any."""
    if column.type in ("enum", "set"):
        return 1 if column.type == "enum" else max(2 * len(column.labels) - 1, 0)
    if column.type in ("char", "varchar", "binary", "varbinary", "bit", "decimal"):
        return column.length
    if width := re.search(r"\(([0-9]+)", column.declared or ""):
        return int(width[1])
    return (column.scale or None) if column.type in ("datetime", "timestamp", "time") else None


def _as_text(column: Column, length: int, convert: Callable[[Any, bool], str | None]) -> RuleResult:
    """Return the change of a string column whose values become text, which may have `length` characters."""
    if column.type == "set":
        return RuleResult(column, lambda *given: None if (text := convert(*given)) is None else text.split(","))
    if column.type in ("char", "varchar") and (column.length or 0) < length:
        column = column._replace(type="varchar", length=length, declared=f"varchar({length})")
    return RuleResult(column, convert)


def _text_of(value: object) -> str:
    return ",".join(value) if isinstance(value, list) else str(value)


def _serialized(text: str) -> bytes:
    """Return a string as Java serializes it, which is in modified UTF-8: each UTF-16 unit is encoded by itself."""
    units = re.sub("[\U00010000-\U0010ffff]", lambda found: _surrogates(ord(found[0]) - 0x10000), text)
    data = units.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")
    size = b"\x74" + len(data).to_bytes(2) if len(data) <= 0xFFFF else b"\x7c" + len(data).to_bytes(8)
    return _SERIALIZED + size + data


def _surrogates(offset: int) -> str:
    return chr(0xD800 + (offset >> 10)) + chr(0xDC00 + (offset & 0x3FF))


def _json(value: object, is_read: bool) -> str:
    """Return a document's text. In a snapshot it has the server's spaces."""
    comma, colon = (", ", ": ") if is_read else (",", ":")
    if isinstance(value, dict):
        return "{" + comma.join(_json(key, is_read) + colon + _json(each, is_read) for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + comma.join(_json(each, is_read) for each in value) + "]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    return "null" if value is JSON_NULL else json.dumps(value, ensure_ascii=False, default=str)
