"""Flow control keeps the batches between the reader and the store bounded and in order."""

from collections import deque
from typing import Generic, TypeVar

_T = TypeVar("_T")
_NEARLY_EMPTY_BYTES = 32 << 10


class Window:
    """A sliding window tracks the batches that have left the reader and are not yet durable.

    The limit on their sizes (`RawBatch.size`) bounds memory. The limit on their number makes a busy cluster cut fewer
    and larger batches.
    """

    def __init__(self, max_bytes: int, max_batches: int) -> None:
        self.max_bytes = max_bytes
        self.max_batches = max_batches
        self.sent = 0
        self.durable = 0
        self._sizes: deque[int] = deque()
        self._bytes = 0

    @property
    def open(self) -> bool:
        """The window is below both of its limits."""
        return self._bytes < self.max_bytes and len(self._sizes) < self.max_batches

    @property
    def is_nearly_empty(self) -> bool:
        """So few bytes are in flight that the fixed overhead of each batch dominates."""
        return self._bytes < _NEARLY_EMPTY_BYTES

    def fits(self, size: int) -> bool:
        """Return whether a batch of this size may be sent. One that is larger than the window is sent alone."""
        return not self._sizes or self._bytes + size <= self.max_bytes

    def send(self, size: int) -> int:
        """Add a batch to the window, and return its sequence number."""
        self._sizes.append(size)
        self._bytes += size
        self.sent += 1
        return self.sent

    def acknowledge(self, seq: int) -> None:
        """Remove the batches up to `seq`, which are durable."""
        while self.durable < min(seq, self.sent):
            self._bytes -= self._sizes.popleft()
            self.durable += 1


class Sequencer(Generic[_T]):
    """A reorder buffer returns the newest epoch's items in sequence order, each once."""

    def __init__(self) -> None:
        self.epoch = 0
        self.passed = 0
        self._waiting: dict[int, _T] = {}

    def raise_epoch(self, epoch: int) -> None:
        """Drop all items and restart the sequence, if this epoch is newer."""
        if epoch > self.epoch:
            self.epoch, self.passed = epoch, 0
            self._waiting.clear()

    def add(self, epoch: int, seq: int, item: _T) -> None:
        """Buffer an item, unless it is a duplicate or belongs to another epoch."""
        if epoch == self.epoch and seq > self.passed:
            self._waiting[seq] = item

    def take(self) -> _T | None:
        """Remove and return the next item, if it has arrived. The caller then calls `advance` or adds it again."""
        return self._waiting.pop(self.passed + 1, None)

    def advance(self) -> None:
        """Move on to the next sequence number."""
        self.passed += 1
