"""Completes the partial row images that the binlog has unless binlog_row_image is FULL."""

import re

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.hints import GENERATED_HINT, then_restart
from tailrace.protocol.tables.values import ABSENT, Row, kind_of


def overlay(row: Row, change: Row) -> Row:
    """Return `change` with each absent value taken from `row`."""
    return tuple(old if new is ABSENT else new for old, new in zip(row, change, strict=True))


def fill_defaults(table: Table, row: Row) -> Row:
    """Return an inserted row with each absent value replaced by its column's default. Raise if that is not known."""
    pairs = zip(table.columns, row, strict=True)
    return tuple(_default(table, column) if value is ABSENT else value for column, value in pairs)


def _default(table: Table, column: Column) -> object:
    """Accept only a default that the server stores as it is written. Any other would be a guess."""
    text, kind = column.default, kind_of(column)
    # A definition from the binlog's metadata has no defaults, and no declarations.
    if text is None and column.nullable and not column.generated and any(each.declared for each in table.columns):
        return None
    if text is not None and (number := re.fullmatch(r"('?)(-?(?:0|[1-9][0-9]*))(?:\.([0-9]+))?\1", text)):
        whole, fraction, scale = number[2], number[3] or "", column.scale or 0
        if kind == "integer" and not fraction and column.type not in ("bit", "year"):
            return int(whole)
        if kind == "decimal" and len(fraction) <= scale and (whole != "-0" or fraction.strip("0")):
            return f"{whole}.{fraction.ljust(scale, '0')}" if scale else whole
    if text is not None and re.fullmatch(r"'[ -&(-\[\]-~]*(?<! )'", text):
        label = text[1:-1]
        if column.type in ("char", "varchar") or column.type.endswith("text") or label in column.labels:
            return label
    what = "a generated column" if column.generated else "whose default the binlog does not show"
    raise TailraceError(
        f"cannot store an insert into {table.db}.{table.name}: its row image lacks {column.name!r}, {what}.",
        code="table.missing_column",
        hint=then_restart("Set binlog_row_image=FULL on the source." + GENERATED_HINT * bool(column.generated)),
    )
