"""Chooses the type of a merged table's column, whose shards may each have another type."""

from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.types import BYTES, INTEGERS, STRINGS
from tailrace.protocol.tables.column_options import option_of
from tailrace.protocol.tables.schema_diff import widens
from tailrace.protocol.tables.values import AS_TEXT, kind_of

_DIGITS = dict(zip(INTEGERS, (3, 5, 8, 10, 20), strict=True))
_MAX_DIGITS = 65
_MAX_LENGTH = 4000
"""A longer string becomes a large object."""
_TEXTS = (*STRINGS, "enum")


def common_type(old: Column, new: Column) -> Column | None:
    """Return a type that holds the values of both columns unchanged, which is `old` if that does; or else None."""
    kinds = {kind_of(old), kind_of(new)}
    if option_of(old) or option_of(new):
        return old if option_of(old) == option_of(new) else None
    if widens(new, old) or widens(old, new):
        return old if widens(new, old) else new
    if all(each.type in (*INTEGERS, "decimal") for each in (old, new)):
        return _number(old, new)
    if old.type == new.type and kinds <= {"datetime", "timestamp", "time", "float", "json"}:
        return old if (old.scale or 0) >= (new.scale or 0) else new
    if old.type == new.type and old.labels:
        return old._replace(labels=tuple(dict.fromkeys(old.labels + new.labels)))
    if old.type in _TEXTS and new.type in _TEXTS:
        return _string(old, new, "varchar", "longtext", "utf8mb4")
    if old.type in BYTES and new.type in BYTES:
        return _string(old, new, "varbinary", "longblob", None)
    return None


def common_text(old: Column, new: Column) -> Column | None:
    """Return a text column, if every database spells the values of both columns there as events do; or else None."""
    for each in (old, new):
        if option_of(each) not in (None, AS_TEXT) or each.type not in (*INTEGERS, *_TEXTS, "decimal", "date"):
            return None
    return Column(old.name, "longtext", charset="utf8mb4", declared=AS_TEXT)


def _number(old: Column, new: Column) -> Column | None:
    if all(each.type in INTEGERS and not (each.unsigned and each.type == "bigint") for each in (old, new)):
        return Column(old.name, "bigint")
    if any(each.type == "decimal" and not each.length for each in (old, new)):
        return Column(old.name, "decimal")
    scale = max(old.scale or 0, new.scale or 0)
    length = scale + max(_DIGITS.get(each.type) or (each.length or 0) - (each.scale or 0) for each in (old, new))
    return Column(old.name, "decimal", length=length, scale=scale) if length <= _MAX_DIGITS else None


def _string(old: Column, new: Column, short: str, long: str, charset: str | None) -> Column:
    lengths = [each.length or 0 for each in (old, new) if each.type.endswith(("char", "binary"))]
    if len(lengths) == 2 and max(lengths) <= _MAX_LENGTH:
        return Column(old.name, short, length=max(lengths), charset=charset)
    return Column(old.name, long, charset=charset)
