"""Tracks the savepoints of the open transaction."""

from collections.abc import Callable
from typing import IO

import msgpack

from tailrace.protocol.binlog.errors import BinlogError
from tailrace.protocol.binlog.transactions.buffer import RecordRun, TransactionBuffer

PAGE_SIZE = 4096


class Savepoints:
    """A stack of savepoints. As in the server, a rollback removes all later ones.

    The binlog omits RELEASE, and some frameworks never reuse a name, so all but the top can spill to disk.
    """

    def __init__(self, open_spill: Callable[[], IO[bytes]]) -> None:
        self._top: list[tuple[str, int, int]] = []
        self._pages = TransactionBuffer(open_spill)
        self._page_starts: list[int] = []

    def add(self, name: str, size: int, ordinal: int) -> None:
        """Push a savepoint, with the transaction buffer's size and the next row's ordinal."""
        if len(self._top) >= 2 * PAGE_SIZE:
            self._page_starts.append(self._pages.size)
            self._pages.add(RecordRun({}, msgpack.packb(self._top[:PAGE_SIZE]), 0))
            del self._top[:PAGE_SIZE]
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
