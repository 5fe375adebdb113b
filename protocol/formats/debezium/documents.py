"""Infers a Kafka Connect schema from a JSON document, as Debezium does to expand an outbox event's payload."""

import json
import math
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from tailrace.protocol.formats.debezium import names
from tailrace.protocol.formats.debezium.schemas import Schema, typed

_Shape = tuple[Any, ...]
"""A hashable type: `(TYPE,)`, `("array", shape)`, or `("struct", (name, shape), ...)`."""
_NULL, _EMPTY = ("null",), ("array", ("nothing",))
_NUMBERS = ("int32", "int64", "double")


class Expanded(NamedTuple):
    """A document as a value of its schema."""

    schema: Schema | None
    """The same object for documents of the same shape. If this is None, no schema fits and `value` is its JSON."""
    value: Any


class _UnfitError(Exception):
    """No schema can hold the document without changing it."""


class DocumentExpander:
    """Expands documents for one encoding. If that has no schemas, it also keeps empty arrays and every digit."""

    def __init__(self, member_names: str, *, keeps_nulls: bool, has_schema: bool, is_avro: bool) -> None:
        self._keeps_nulls, self._has_schema, self._is_avro = keeps_nulls, has_schema, is_avro
        self._name_of = lru_cache(4096)(lambda name: names.field_name(name, member_names))
        self._schema_of = lru_cache(1024)(lambda shape: _schema_of(shape, "payload"))
        self._decode = json.JSONDecoder(parse_float=self._float, parse_constant=_reject).decode

    def expand(self, text: str) -> Expanded | None:
        """Return None unless the text is a JSON object or array."""
        if not text.startswith(("{", "[")):
            return None
        try:
            document = self._decode(text)
        except (ValueError, RecursionError):
            return None
        try:
            if "\\ud" in text or "\\uD" in text:
                json.dumps(document, ensure_ascii=False, default=repr).encode()  # A surrogate may lack its partner.
            shape = self._shape_of(document)
            return Expanded(self._schema_of(shape), self._conformed(document, shape))
        except (_UnfitError, RecursionError, UnicodeEncodeError):
            with suppress(RecursionError):
                return Expanded(None, self._text_of(document))
        return None

    def _text_of(self, value: object) -> bytes:
        if isinstance(value, dict):
            members = ((self._text_of(name), each) for name, each in value.items())
            kept = (
                name + b":" + self._text_of(each) for name, each in members if self._keeps_nulls or each is not None
            )
            return b"{%s}" % b",".join(kept)
        if isinstance(value, list):
            return b"[%s]" % b",".join(map(self._text_of, value))
        return value if isinstance(value, bytes) else json.dumps(value).encode()

    def _float(self, digits: str) -> object:
        """Return the text itself, as bytes, if a double does not do."""
        if not math.isfinite(number := float(digits)):
            return digits.encode()
        if self._has_schema or repr(number) == digits:
            return number
        return number if number and Decimal(digits) == Decimal(repr(number)) else digits.encode()

    def _shape_of(self, value: object) -> _Shape:
        kind = type(value)
        if kind is str:
            return ("string",)
        if isinstance(value, dict):
            members = {self._name_of(name): self._shape_of(each) for name, each in value.items()}
            if len(members) < len(value) or (self._is_avro and "" in members):  # No mode gives "" a name.
                raise _UnfitError
            return ("struct", *[(name, shape) for name, shape in members.items() if self._is_kept(shape)])
        if isinstance(value, list):
            items = _EMPTY[1]
            for shape in dict.fromkeys(map(self._shape_of, value)):
                items = _merged(items, shape)
            return ("array", items)
        if kind is bool:
            return ("boolean",)
        if isinstance(value, int) and -(2**63) <= value < 2**63:
            return ("int32",) if -(2**31) <= value < 2**31 else ("int64",)
        if kind is float or (isinstance(value, int) and value.bit_length() < 1000):
            return ("double",)
        if value is None:
            return _NULL
        raise _UnfitError

    def _is_kept(self, shape: _Shape) -> bool:
        return self._keeps_nulls if shape == _NULL else not (self._has_schema and shape == _EMPTY)

    def _conformed(self, value: Any, shape: _Shape) -> object:
        """Give each object the members of its struct, in order."""
        if value is None:
            return None
        if shape[0] == "struct":
            renamed = {self._name_of(name): each for name, each in value.items()}
            return {name: self._conformed(renamed.get(name), member) for name, member in shape[1:]}
        if shape[0] == "array":
            return [self._conformed(each, shape[1]) for each in value]
        if shape[0] == "double" and self._has_schema and type(value) is int:
            if float(value) != value:
                raise _UnfitError
            return float(value)
        return value


def _reject(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _merged(one: _Shape, other: _Shape) -> _Shape:
    """Return the shape that holds the values of both."""
    if one == other or other[0] in ("null", "nothing"):
        return other if one[0] == "nothing" else one
    if one[0] in ("null", "nothing"):
        return other
    if one[0] in _NUMBERS and other[0] in _NUMBERS:
        return (max(one[0], other[0], key=_NUMBERS.index),)
    if one[0] == other[0] == "array":
        return ("array", _merged(one[1], other[1]))
    if one[0] == other[0] == "struct":
        members = dict(one[1:])
        for name, shape in other[1:]:
            members[name] = _merged(members.get(name, shape), shape)
        return ("struct", *members.items())
    raise _UnfitError


def _schema_of(shape: _Shape, name: str) -> Schema:
    """A struct is named by its path."""
    if shape[0] == "struct":
        fields = [_schema_of(member, f"{name}.{field}") | {"field": field} for field, member in shape[1:]]
        return {"type": "struct", "fields": fields, "optional": True, "name": name}
    if shape[0] == "array":
        return {"type": "array", "items": _schema_of(shape[1], name), "optional": True}
    return typed("bytes" if shape[0] in ("null", "nothing") else shape[0])
