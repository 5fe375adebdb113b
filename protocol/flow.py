"""How batches stay bounded and in order between the reader and the store."""

from collections import deque
from typing import Generic, TypeVar

_T = TypeVar("_T")
_LITTLE = 32 << 10


class Window:
    """The batches that have left the reader and are not yet durable.

    Their sizes (`RawBatch.size`) bound memory. The count makes a busy cluster cut fewer, larger batches.
    """

    def __init__(self, most_bytes: int, most_batches: int) -> None:
        self.most_bytes = most_bytes
        self.most_batches = most_batches
        self.sent = 0
        self.durable = 0
        self._sizes: deque[int] = deque()
        self._bytes = 0

    @property
    def open(self) -> bool:
        return self._bytes < self.most_bytes and len(self._sizes) < self.most_batches

    @property
    def trickles(self) -> bool:
        """All that is under way is so little that the cost lies in the number of batches."""
        return self._bytes < _LITTLE

    def fits(self, size: int) -> bool:
        """A batch that is larger than the window passes alone."""
        return not self._sizes or self._bytes + size <= self.most_bytes

    def send(self, size: int) -> int:
        """Take a batch in, and give it its number."""
        self._sizes.append(size)
        self._bytes += size
        self.sent += 1
        return self.sent

    def acknowledge(self, seq: int) -> None:
        while self.durable < min(seq, self.sent):
            self._bytes -= self._sizes.popleft()
            self.durable += 1


class Sequencer(Generic[_T]):
    """Gives items back in the order of their numbers, each once, and only those of the newest epoch."""

    def __init__(self) -> None:
        self.epoch = 0
        self.passed = 0
        self._waiting: dict[int, _T] = {}

    def raise_epoch(self, epoch: int) -> None:
        if epoch > self.epoch:
            self.epoch, self.passed = epoch, 0
            self._waiting.clear()

    def add(self, epoch: int, seq: int, item: _T) -> None:
        if epoch == self.epoch and seq > self.passed:
            self._waiting[seq] = item

    def take(self) -> _T | None:
        """The item whose turn it is. Unless `advance()` follows, it must be added again."""
        return self._waiting.pop(self.passed + 1, None)

    def advance(self) -> None:
        self.passed += 1
