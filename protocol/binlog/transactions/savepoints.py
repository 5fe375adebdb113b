"""The savepoints of the open transaction."""

from collections.abc import Callable
from typing import IO

import msgpack

from tailrace.protocol.binlog.errors import BinlogError
from tailrace.protocol.binlog.transactions.buffer import Piece, TransactionBuffer

MOST_AT_HAND = 4096


class Savepoints:
    """A stack, as in the server, where a rollback ends all later savepoints.

    The log lacks RELEASE, and some frameworks never use a name twice, so all but the top is held like rows.
    """

    def __init__(self, open_spill: Callable[[], IO[bytes]]) -> None:
        self._top: list[tuple[str, int, int]] = []
        self._held = TransactionBuffer(open_spill)
        self._starts: list[int] = []

    def add(self, name: str, size: int, ordinal: int) -> None:
        if len(self._top) >= 2 * MOST_AT_HAND:
            self._starts.append(self._held.size)
            self._held.add(Piece({}, msgpack.packb(self._top[:MOST_AT_HAND]), 0))
            del self._top[:MOST_AT_HAND]
        self._top.append((name, size, ordinal))

    def roll_back_to(self, name: str) -> tuple[int, int]:
        """The size and ordinal that were last added under this name."""
        while self._top or self._starts:
            if not self._top:
                start = self._starts.pop()
                self._top = list(msgpack.unpackb(next(self._held.pieces(start)).records, use_list=False))
                self._held.truncate(start)
            if self._top[-1][0] == name:
                return self._top[-1][1:]
            self._top.pop()
        raise BinlogError("a transaction rolls back to a savepoint that the log lacks", "", can_skip=True)

    def clear(self) -> None:
        self._top.clear()
        self._starts.clear()
        self._held.clear()
