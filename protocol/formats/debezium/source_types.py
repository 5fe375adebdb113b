"""A column's type as Debezium's DDL parser describes it, and the options that put it in the column's schema."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from tailrace.protocol.formats.debezium.selectors import expressions
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import BLOBS, TEXTS


def declared_type(column: Column) -> str:
    """Return the type without its labels. A column that is known from the binlog or from a handler declares none."""
    if column.type in ("enum", "set"):
        return column.type
    if column.declared:
        return column.declared
    if column.type == "decimal":
        numbers = f"({column.length or 65},{30 if column.scale is None else column.scale})"
    else:
        number = column.scale or (column.length if column.type not in (*TEXTS, *BLOBS) else None)
        numbers = f"({number})" if number else ""
    return column.type + numbers + " unsigned" * bool(column.unsigned)


class SourceType(NamedTuple):
    """A type such as `DECIMAL UNSIGNED`, with the numbers that it was given."""

    name: str
    length: int | None
    scale: int | None

    @classmethod
    def of(cls, column: Column) -> Self:
        """Describe a column's type."""
        declared = declared_type(column)
        length, scale = (*map(int, re.findall(r"\d+", declared.partition("(")[2])), None, None)[:2]
        if column.type in ("enum", "set"):
            length = 1 if column.type == "enum" else max(2 * len(column.labels) - 1, 0)
        return cls(re.sub(r"\(.*\)", "", declared).upper(), length, scale)


class PropagatedTypes(NamedTuple):
    """The options `column.propagate.source.type` and `datatype.propagate.source.type`."""

    columns: tuple[re.Pattern[str], ...]
    types: tuple[re.Pattern[str], ...]

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Check the options."""
        names = "column.propagate.source.type", "datatype.propagate.source.type"
        return cls(*(expressions(name, options.get(name, "")) for name in names))

    def parameters(self, table: Table, column: Column) -> dict[str, str]:
        """Return the parameters to add to the column's schema. As in Debezium, a masked column gets none."""
        if not (self.columns or self.types) or column.parameters:
            return {}
        kind, prefix = SourceType.of(column), f"{table.db}.{table.name}."
        is_named = any(each.fullmatch(prefix + column.name) for each in self.columns)
        if not (is_named or any(each.fullmatch(prefix + kind.name) for each in self.types)):
            return {}
        values = {"type": kind.name, "length": kind.length, "scale": kind.scale, "name": column.name}
        return {f"__debezium.source.column.{key}": str(value) for key, value in values.items() if value is not None}
