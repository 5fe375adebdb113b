"""Writes lines to standard output, a named pipe or a device. A line counts as delivered once it is written."""

import os
import re
import select
import stat

from tailrace.actors.runtime.log import printable
from tailrace.actors.sinks.base import Destination, SinkStopped, translating_write_errors
from tailrace.protocol.formats import Format
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch

_TOKEN = re.compile(r'"op":"(\w+)"|"[^"\\]*(?:\\.[^"\\]*)*":?|[^",:{}\[\]\n]+')
_OP_COLOURS = {"insert": "1;32", "read": "1;32", "update": "1;33", "delete": "1;31"}


def _highlight(found: re.Match[str]) -> str:
    token = found[0]
    if found[1]:
        colour = _OP_COLOURS.get(found[1], "1;35")
    else:
        colour = "2" if token.endswith(":") or token == "null" else "0" if token.startswith('"') else "36"
    return f"\x1b[{colour}m{token}\x1b[0m"


class PipeSink(Destination):
    """Has no checkpoint. Its resume token counts the lines of the next batch that were written before a stop."""

    def __init__(self, format: Format, path: str | None = None) -> None:
        self._format = format
        self._path = path
        self._descriptor = 1

    def open(self, state: ResumeState) -> None:
        if self._path:
            with translating_write_errors(self._path):
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_NOCTTY)
        self._lines_written = int(state.resume_token or 0)
        self._may_block = not stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        self._writable = select.poll()
        self._writable.register(self._descriptor, select.POLLOUT)
        self._terminal = os.isatty(self._descriptor)
        self._coloured = self._terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def write(self, stored: StoredBatch) -> None:
        lines = self._format.lines(stored)
        if self._terminal:
            text = printable(lines.decode())
            lines = (_TOKEN.sub(_highlight, text) if self._coloured else text).encode()
        with translating_write_errors(self._path or "standard output"):
            self._write_lines(lines)

    def _write_lines(self, lines: bytes) -> None:
        at = 0
        for _ in range(self._lines_written):
            at = lines.find(b"\n", at) + 1 or len(lines)
        while at < len(lines):
            end = len(lines)
            if self._may_block:
                # A pipe writes up to PIPE_BUF bytes atomically, so a stop never leaves half a line.
                end = lines.rfind(b"\n", at, at + select.PIPE_BUF) + 1 or lines.index(b"\n", at) + 1
                self._wait_until_writable()
            self._write_all(memoryview(lines)[at:end])
            self._lines_written += lines.count(b"\n", at, end) if end < len(lines) else 0
            at = end
        self._lines_written = 0

    def flush(self) -> bytes | None:
        return b"%d" % self._lines_written if self._lines_written else None

    def _wait_until_writable(self) -> None:
        while not self.stopping():
            if self._writable.poll(100):
                return
        raise SinkStopped

    def _write_all(self, rest: memoryview) -> None:
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                self._writable.poll()
            except (BrokenPipeError, ConnectionResetError):
                raise SinkStopped from None

    def idle(self) -> None:
        """Detect a closed pipe, so that `| head` ends the run even if no further line is written."""
        poller = select.poll()
        poller.register(self._descriptor, 0)
        if any(flags & (select.POLLERR | select.POLLHUP) for _, flags in poller.poll(0)):
            raise SinkStopped
