"""Standard error shows the progress of snapshots: a bar for each table on a terminal, and log lines elsewhere."""

import logging
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tailrace.actors.runtime.log import CLEAR_BELOW, is_terminal, printable
from tailrace.protocol.plural import counted

logger = logging.getLogger(__name__)

_LOG_INTERVAL = 10.0
_BAR_WIDTH = 20


def describe_progress(table: Mapping[str, Any]) -> str:
    """Describe the progress of one table's snapshot. The total is only the server's estimate."""
    rows, estimate, left = table["rows"], table["estimate"], table["seconds_left"]
    count = f"{rows:,} of about {counted(estimate, 'row')}" if estimate and estimate > rows else counted(rows, "row")
    rest = "" if left is None else f", {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
    return f"{count}, {table['rate']:,} a second{rest}"


def progress_bar(table: Mapping[str, Any]) -> str:
    """Return the progress bar of one table's snapshot."""
    filled = min(_BAR_WIDTH * table["rows"] // (table["estimate"] or sys.maxsize), _BAR_WIDTH - 1)
    return f"[{'#' * filled:-<{_BAR_WIDTH}}]"


class ProgressDisplay:
    """The terminal's cursor stays above the bars, so any process's log line overwrites them until the next report."""

    def __init__(self, *, shares_terminal: bool) -> None:
        self._draws = is_terminal() and not shares_terminal
        self._is_drawn = False
        self._last_line: float | None = None

    def show(self, snapshot: Mapping[str, Any] | None) -> None:
        """Show the field `snapshot` of a status report. None clears the bars."""
        if self._draws:
            self._draw(snapshot or {"tables": (), "waiting": 0})
        elif not snapshot:
            self._last_line = None
        elif self._last_line is None or time.monotonic() - self._last_line >= _LOG_INTERVAL:
            self._last_line = time.monotonic()
            for table in snapshot["tables"]:
                logger.info("Snapshotting %r: %s.", table["table"], describe_progress(table))

    def _draw(self, snapshot: Mapping[str, Any]) -> None:
        lines = [f"{progress_bar(each)} {each['table']!r} {describe_progress(each)}" for each in snapshot["tables"]]
        if snapshot["waiting"]:
            lines.append(f"Tables waiting: {snapshot['waiting']:,}")
        if lines or self._is_drawn:
            self._is_drawn = bool(lines)
            # With wrapping off, a line takes one row however wide it is.
            text = "".join(f"{printable(line)}\n" for line in lines)
            drawn = f"\x1b[?7l{text}\x1b[?7h\x1b[{len(lines)}A" if lines else ""
            with suppress(OSError):
                os.write(2, f"{CLEAR_BELOW}{drawn}".encode())
