"""The records of a large transaction, kept until its outcome is known."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import msgpack

from tailrace.protocol.binlog.errors import no_room

MOST_IN_MEMORY = 4 << 20

_PIECE = struct.Struct("<QQQq")


class Piece(NamedTuple):
    layouts: dict[int, bytes]
    records: bytes
    rows: int
    """The source rows of the transaction up to this piece's end."""
    growth: int | None = None
    """What its rows count for beyond their bytes (see sizes.py). A piece that was saved in a note has lost this."""


class TransactionBuffer:
    """Pieces in order: in memory at first, then in a file from `open_spill` that vanishes when it is closed."""

    def __init__(self, open_spill: Callable[[], IO[bytes]]) -> None:
        self._open_spill = open_spill
        self._file: IO[bytes] = io.BytesIO()
        self._spilled = False
        self.size = 0

    def add(self, piece: Piece) -> None:
        if self.size + len(piece.records) > MOST_IN_MEMORY:
            self.spill()
        try:
            self._write(piece)
        except OSError as error:
            raise no_room(error) from None

    def spill(self) -> None:
        if self._spilled:
            return
        try:
            memory, self._file, self._spilled = self._file, self._open_spill(), True
            memory.seek(0)
            self._file.write(memory.read(self.size))
            self._file.flush()
        except OSError as error:
            raise no_room(error) from None

    def _write(self, piece: Piece) -> None:
        layouts = msgpack.packb(list(piece.layouts.items()))
        growth = -1 if piece.growth is None else piece.growth
        for part in _PIECE.pack(len(layouts), len(piece.records), piece.rows, growth), layouts, piece.records:
            self.size += self._file.write(part)
        self._file.flush()

    def truncate(self, size: int) -> None:
        """Go back to an earlier `size`."""
        self.size = self._file.seek(size)

    def pieces(self, start: int = 0) -> Iterator[Piece]:
        """From an earlier `size` on."""
        self._file.seek(start)
        while self._file.tell() < self.size:
            layouts, records, rows, growth = _PIECE.unpack(self._file.read(_PIECE.size))
            tables = dict(msgpack.unpackb(self._file.read(layouts)))
            yield Piece(tables, self._file.read(records), rows, None if growth < 0 else growth)

    def clear(self) -> None:
        file, self._file, self._spilled, self.size = self._file, io.BytesIO(), False, 0
        with suppress(OSError):  # what a full disk did not take is no longer wanted
            file.close()
