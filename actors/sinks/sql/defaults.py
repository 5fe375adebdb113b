"""What a column holds when the log's image of an insert leaves it out."""

import re

from tailrace.actors.sinks.sql.values import kind_of
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table

GENERATED_HINT = (
    "MariaDB 11 omits generated columns whatever binlog_row_image is. To go on, remove them with a `drop-columns` "
    "handler, and copy the replica again: run with a new --state folder, and add takeover=true to the replica's URL."
)


def default_of(table: Table, column: Column) -> object:
    """Only a default that the server stores as it is written; any other would be a guess."""
    text, kind = column.default, kind_of(column)
    # A definition from the log's metadata has no defaults, and no declarations.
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
    if column.generated:
        raise TailraceError(
            f"an insert into {table.db}.{table.name} lacks the generated column {column.name!r}, so the replica cannot "
            f"hold the row.\nThe source needs binlog_row_image=FULL. {GENERATED_HINT}"
        )
    raise TailraceError(
        f"an insert into {table.db}.{table.name} leaves the column {column.name!r} to a default that the log does not "
        "show, so the replica cannot hold the row.\nSet binlog_row_image=FULL on the source, and start a new stream."
    )
