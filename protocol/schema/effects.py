"""These are the ways in which DDL changes a table's rows without any row event."""

from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.types import INTEGERS

DROPS_ROWS = "drops_rows"
BRINGS_ROWS = "brings_rows"
FILLS_COLUMN = "fills_column"
CONVERTS_VALUES = "converts_values"
CASCADES = "cascades"
"""Only table destinations get this effect. A cascade has changed the table's rows, and a snapshot of it follows."""

_TEXTS = ("varchar", "tinytext", "text", "mediumtext", "longtext")
_BYTES = ("varbinary", "tinyblob", "blob", "mediumblob", "longblob")


def keeps_values(old: Column, new: Column) -> bool:
    """Return whether every value that `old` can hold is certain to be delivered unchanged once the column is `new`."""
    if new.generated or (old.nullable and not new.nullable) or (new.auto_increment and not old.auto_increment):
        return False
    if old.type in INTEGERS and new.type in INTEGERS:
        growth = INTEGERS.index(new.type) - INTEGERS.index(old.type)
        return growth >= 0 if old.unsigned == new.unsigned else old.unsigned and growth > 0
    if old.charset != new.charset or old.scale != new.scale or new.unsigned > old.unsigned:
        return False
    if old.type != new.type:
        for family in (_TEXTS, _BYTES):
            if old.type in family and new.type in family:
                return family.index(new.type) > max(family.index(old.type), 1)
        return False
    if old.type in ("float", "double"):
        return old.declared == new.declared
    if old.type in ("binary", "vector"):
        return old.length == new.length
    return (new.length or 0) >= (old.length or 0) and new.labels[: len(old.labels)] == old.labels
