"""Standard output, a named pipe or a device: a line counts as delivered once it is written."""

import os
import re
import select
import stat

from tailrace.actors.runtime.log import printable
from tailrace.actors.sinks.base import Destination, ResumeState, SinkClosed, SinkInterrupted
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import Format
from tailrace.protocol.state.store_metadata import StoredBatch

_TOKEN = re.compile(r'"op":"(\w+)"|"[^"\\]*(?:\\.[^"\\]*)*":?|[^",:{}\[\]\n]+')
_OP_COLOURS = {"insert": "1;32", "read": "1;32", "update": "1;33", "delete": "1;31"}


def _paint(found: re.Match[str]) -> str:
    token = found[0]
    if found[1]:
        colour = _OP_COLOURS.get(found[1], "1;35")
    else:
        colour = "2" if token.endswith(":") or token == "null" else "0" if token.startswith('"') else "36"
    return f"\x1b[{colour}m{token}\x1b[0m"


class StreamSink(Destination):
    """The cursor's mark counts the lines of the next batch that were written before a stop."""

    def __init__(self, format: Format, path: str | None = None) -> None:
        self._format = format
        self._path = path
        self._descriptor = 1

    def open(self, place: ResumeState) -> None:
        if self._path:
            try:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_NOCTTY)
            except OSError as error:
                raise self._unwritable(error) from None
        self._done = int(place.mark or 0)
        self._may_block = not stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        self._room = select.poll()
        self._room.register(self._descriptor, select.POLLOUT)
        self._terminal = os.isatty(self._descriptor)
        self._coloured = self._terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def write(self, stored: StoredBatch) -> None:
        lines = self._format.lines(stored)
        if self._terminal:
            text = printable(lines.decode())
            lines = (_TOKEN.sub(_paint, text) if self._coloured else text).encode()
        at = 0
        for _ in range(self._done):
            at = lines.find(b"\n", at) + 1 or len(lines)
        while at < len(lines):
            end = len(lines)
            if self._may_block:
                # A pipe takes this much whole or not at all, so a stop never leaves half of a line.
                end = lines.rfind(b"\n", at, at + select.PIPE_BUF) + 1 or lines.index(b"\n", at) + 1
                self._await_room()
            self._put(memoryview(lines)[at:end])
            self._done += lines.count(b"\n", at, end) if end < len(lines) else 0
            at = end
        self._done = 0

    def flush(self) -> bytes | None:
        return b"%d" % self._done if self._done else None

    def _await_room(self) -> None:
        while not self.stopping():
            if self._room.poll(100):
                return
        raise SinkInterrupted

    def _put(self, rest: memoryview) -> None:
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                self._room.poll()
            except (BrokenPipeError, ConnectionResetError):
                raise SinkClosed from None
            except OSError as error:
                raise self._unwritable(error) from None

    def idle(self) -> None:
        """`| head` must end the run even if no further line is ever written."""
        poller = select.poll()
        poller.register(self._descriptor, 0)
        if any(flags & (select.POLLERR | select.POLLHUP) for _, flags in poller.poll(0)):
            raise SinkClosed

    def _unwritable(self, error: OSError) -> TailraceError:
        return TailraceError(
            f"{self._path or 'standard output'} cannot be written: {error.strerror}.\n"
            "Fix that, and run the same command: it resumes with nothing lost."
        )
