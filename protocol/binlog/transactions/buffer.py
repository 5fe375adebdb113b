"""Buffers the records of a large transaction until it commits or rolls back."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import msgpack

from tailrace.protocol.binlog.errors import spill_failed

MAX_BYTES_IN_MEMORY = 4 << 20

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
    """Holds records in memory at first, then in a file from `open_spill` that vanishes when it is closed."""

    def __init__(self, open_spill: Callable[[], IO[bytes]]) -> None:
        self._open_spill = open_spill
        self._file: IO[bytes] = io.BytesIO()
        self._spilled = False
        self.size = 0

    def add(self, piece: RecordRun) -> None:
        """Append records, and move to disk if they would exceed the memory limit."""
        if self.size + len(piece.records) > MAX_BYTES_IN_MEMORY:
            self.spill()
        try:
            self._write(piece)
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

    def _write(self, piece: RecordRun) -> None:
        layouts = msgpack.packb(list(piece.layouts.items()))
        growth = -1 if piece.growth is None else piece.growth
        for part in _HEADER.pack(len(layouts), len(piece.records), piece.rows, growth), layouts, piece.records:
            self.size += self._file.write(part)
        self._file.flush()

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
