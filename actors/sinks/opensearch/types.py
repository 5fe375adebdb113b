"""The mapping of each column type. A document's `_source` has the exact value whatever the mapping indexes."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tailrace.actors.sinks.arrow.conversion import arrow_type
from tailrace.protocol.schema.table import Column

FieldMapping = Mapping[str, Any]

_MARK = {"tailrace": "column"}
"""The `meta` of a field that Tailrace has mapped."""
_MAX_TERM_CHARACTERS = 8191
"""Lucene refuses a term of more than 32,766 bytes."""
_SHORT_TERM_CHARACTERS = 256
_DOUBLE_DIGITS = 15
"""Two decimals of up to this many digits never have the same double."""
_KEYWORD_TYPES = ("char", "enum", "set", "uuid", "inet4", "inet6", "decimal", "time", "binary", "varbinary")


def mapping_of(column: Column) -> FieldMapping:
    """Return the mapping that a column gets unless the user has given it one."""
    return {**_searched_as(column), "meta": _MARK}


def _searched_as(column: Column) -> FieldMapping:
    type = arrow_type(column)
    if pa.types.is_integer(type):
        return {"type": "unsigned_long" if type == pa.uint64() else "long"}
    if pa.types.is_boolean(type):
        return {"type": "boolean"}
    if pa.types.is_floating(type):
        return {"type": column.type}
    if pa.types.is_decimal(type):
        number = {"type": "double", "coerce": True}
        return number if type.precision <= _DOUBLE_DIGITS else {"type": "keyword", "fields": {"double": number}}
    if pa.types.is_date(type) or pa.types.is_timestamp(type):
        return {"type": "date"}
    if column.type in _KEYWORD_TYPES:
        return {"type": "keyword", "ignore_above": _MAX_TERM_CHARACTERS}
    if pa.types.is_binary(type):
        return {"type": "binary"}
    if column.type == "json":
        return {"type": "text"}
    limit = _MAX_TERM_CHARACTERS if column.type == "varchar" else _SHORT_TERM_CHARACTERS
    return {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": limit}}}


def is_column(mapping: FieldMapping) -> bool:
    """Return whether Tailrace mapped this field, and no user has mapped it again."""
    return mapping.get("meta") == _MARK


def suits(mapping: FieldMapping, column: Column) -> bool:
    """Return whether a mapping indexes at least what the column's own mapping would."""
    wanted = mapping_of(column)
    # The subfield of a wide decimal takes only numbers.
    return _covers(mapping, wanted) and (column.type == "decimal" or "double" not in mapping.get("fields", {}))


def _covers(mapping: FieldMapping, wanted: FieldMapping) -> bool:
    if mapping.get("type") != wanted["type"] or mapping.get("ignore_above", 1 << 31) < wanted.get("ignore_above", 0):
        return False
    return all(
        _covers(mapping.get("fields", {}).get(name, {}), each) for name, each in wanted.get("fields", {}).items()
    )


def keeps_documents(old: Column, new: Column) -> bool:
    """Return whether the documents and ids that were written for `old` are right for `new`."""
    return old.name == new.name and _spelling(old) == _spelling(new) and suits(mapping_of(old), new)


def _spelling(column: Column) -> object:
    type = arrow_type(column)
    if pa.types.is_integer(type):
        return "integer"
    if pa.types.is_decimal(type):
        return "decimal", type.scale
    return type, column.scale if pa.types.is_temporal(type) else None


def term_field(field: str, mapping: FieldMapping, column: Column, longest: int) -> str | None:
    """Return a field in which a `terms` query finds every row with one of some values, if that is certain.

    `longest` is the number of bytes in the longest value.
    """
    if not (is_column(mapping) and suits(mapping, column)) or longest > _SHORT_TERM_CHARACTERS:
        return None
    if mapping["type"] == "text":
        return f"{field}.keyword" if "fields" in mapping_of(column) else None
    is_exact = mapping["type"] in ("long", "unsigned_long", "boolean", "keyword") or column.type in ("decimal", "date")
    return field if is_exact else None
