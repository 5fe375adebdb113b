"""These functions format numbers and tables for the terminal."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tailrace.actors.runtime.log import printable
from tailrace.actors.sinks.registry import owner_of
from tailrace.protocol.plural import counted


def size(count: float) -> str:
    """Format a number of bytes, as in `1.5 MB`."""
    for unit in ("B", "KB", "MB", "GB"):
        if count < 1024:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TB"


def local_time(seconds: float) -> str:
    """Format a time that is given in seconds since 1970."""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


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
    notes = [", ".join(["parked"] * ("parked" in each) + cursor_notes(each)) for each in cursors]
    head = ("CURSOR", "BATCHES BEHIND", "ATTACHED", "NOTES" if any(notes) else "")
    return table([head, *((*row, note) for row, note in zip(rows, notes, strict=True))])


def cursor_notes(cursor: Mapping[str, Any]) -> list[str]:
    """Return the phrases that say which tables a cursor's destination does not have in full."""
    notes = []
    if count := cursor.get("snapshot_tables"):
        notes.append(f"snapshot: {counted(count, 'table')} to go")
    if count := cursor.get("stale_count"):
        notes.append(counted(count, "stale table"))
    return notes


def parked_destinations(status: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return the field `parked` of a status's cursors by destination. The clients of one destination share it."""
    return {owner_of(each["name"]): each["parked"] for each in status["cursors"] if "parked" in each}


def headline_notes(status: Mapping[str, Any]) -> list[str]:
    """Return the phrases that follow the cluster's state, if a destination is parked or differs from the source."""
    notes = []
    if parked := parked_destinations(status):
        notes.append(f"{counted(len(parked), 'destination')} parked")
    if stale := sum(each.get("stale_count") or 0 for each in status["cursors"]):
        notes.append(counted(stale, "stale table"))
    return notes
