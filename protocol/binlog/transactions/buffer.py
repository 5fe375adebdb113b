"""Buffers the records and the savepoints of a transaction until it commits or rolls back."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import msgpack

from tailrace.protocol.binlog.errors import BinlogError, spill_failed

OpenSpill = Callable[[], IO[bytes]]
"""Opens a new file that vanishes when it is closed."""

MAX_BYTES_IN_MEMORY = 4 << 20
SAVEPOINTS_PER_PAGE = 4096

_HEADER = struct.Struct("<QQQq")


class RecordRun(NamedTuple):
    """A run of a transaction's records, with the table layouts that they use."""

    layouts: dict[int, bytes]
    records: bytes
    rows: int
    """The number of source rows of the transaction up to the end of this run."""
    growth: int | None = None
    """How many bytes its rows gain when decoded (see sizes.py). It is None if restored from the reader state."""


class TransactionBuffer:
    """Holds records in memory at first, then in a spill file."""

    def __init__(self, open_spill: OpenSpill) -> None:
        self._open_spill = open_spill
        self._file: IO[bytes] = io.BytesIO()
        self._spilled = False
        self.size = 0

    def add(self, piece: RecordRun) -> None:
        """Append records, and move to disk if they would exceed the memory limit."""
        if self.size + len(piece.records) > MAX_BYTES_IN_MEMORY:
            self.spill()
        layouts = msgpack.packb(list(piece.layouts.items()))
        growth = -1 if piece.growth is None else piece.growth
        try:
            for part in _HEADER.pack(len(layouts), len(piece.records), piece.rows, growth), layouts, piece.records:
                self.size += self._file.write(part)
            self._file.flush()
        except OSError as error:
            raise spill_failed(error) from None

    def spill(self) -> None:
        """Move the buffer to disk."""
        if self._spilled:
            return
        try:
            memory, self._file, self._spilled = self._file, self._open_spill(), True
            memory.seek(0)
            self._file.write(memory.read(self.size))
            self._file.flush()
        except OSError as error:
            raise spill_failed(error) from None

    def truncate(self, size: int) -> None:
        """Discard everything that was added since the buffer had this `size`."""
        self.size = self._file.seek(size)

    def pieces(self, start: int = 0) -> Iterator[RecordRun]:
        """Yield everything that was added since the buffer's `size` was `start`."""
        self._file.seek(start)
        while self._file.tell() < self.size:
            layouts, records, rows, growth = _HEADER.unpack(self._file.read(_HEADER.size))
            tables = dict(msgpack.unpackb(self._file.read(layouts)))
            yield RecordRun(tables, self._file.read(records), rows, None if growth < 0 else growth)

    def clear(self) -> None:
        """Empty the buffer and release its file."""
        file, self._file, self._spilled, self.size = self._file, io.BytesIO(), False, 0
        with suppress(OSError):  # A failed flush does not matter, since the data is discarded.
            file.close()


class Savepoints:
    """A stack of savepoints. As in the server, a rollback removes all later ones.

    The binlog omits RELEASE, and some frameworks never reuse a name, so all but the top can spill to disk.
    """

    def __init__(self, open_spill: OpenSpill) -> None:
        self._top: list[tuple[str, int, int]] = []
        self._pages = TransactionBuffer(open_spill)
        self._page_starts: list[int] = []

    def add(self, name: str, size: int, ordinal: int) -> None:
        """Push a savepoint, with the transaction buffer's size and the next row's ordinal."""
        if len(self._top) >= 2 * SAVEPOINTS_PER_PAGE:
            self._page_starts.append(self._pages.size)
            self._pages.add(RecordRun({}, msgpack.packb(self._top[:SAVEPOINTS_PER_PAGE]), 0))
            del self._top[:SAVEPOINTS_PER_PAGE]
        self._top.append((name, size, ordinal))

    def roll_back_to(self, name: str) -> tuple[int, int]:
        """Return the size and ordinal that were last added under this name."""
        while self._top or self._page_starts:
            if not self._top:
                start = self._page_starts.pop()
                self._top = list(msgpack.unpackb(next(self._pages.pieces(start)).records, use_list=False))
                self._pages.truncate(start)
            if self._top[-1][0] == name:
                return self._top[-1][1:]
            self._top.pop()
        message = "a transaction rolls back to a savepoint that is not in the binlog."
        raise BinlogError(message, code="binlog.missing_savepoint", can_skip=True)

    def clear(self) -> None:
        """Remove every savepoint."""
        self._top.clear()
        self._page_starts.clear()
        self._pages.clear()
