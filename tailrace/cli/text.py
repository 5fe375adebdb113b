"""These functions format numbers and tables for the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tailrace.actors.runtime.log import printable


def size(count: float) -> str:
    """Format a number of bytes, as in `1.5 MB`."""
    for unit in ("B", "KB", "MB", "GB"):
        if count < 1024:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TB"


def cell(value: object) -> str:
    """Return a value as one line without control characters."""
    return printable(str(value)).replace("\n", "\\n").replace("\t", "\\t")


def table(rows: Iterable[Sequence[object]]) -> str:
    """Align rows in columns."""
    cells = [list(map(cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def cursor_table(cursors: Sequence[Mapping[str, Any]]) -> str:
    """Format the `cursors` of a status."""
    rows = [(each["name"], each["batches_behind"], "yes" if each["attached"] else "no") for each in cursors]
    return table([("CURSOR", "BATCHES BEHIND", "ATTACHED"), *rows])
