"""Tracks one Canal client's entries: those that are ready, those that were sent, and those that it acknowledged."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tailrace.protocol.batch.format import RecordType
from tailrace.protocol.canal.entries import entry
from tailrace.protocol.canal.packets import NO_BATCH, BadRequestError
from tailrace.protocol.formats.canal.format import TextRecord

REPLY_BYTES = 4 << 20
MAX_UNACKNOWLEDGED = 100_000


class EntryPosition(NamedTuple):
    """A point after the store's batch `seq` and `records` records of the next. The count ignores any filter."""

    seq: int
    records: int = 0


class ClientQueue:
    """One client's entries. The client chooses the size of its batches, so one may end inside a batch of the store."""

    def __init__(self, start: EntryPosition, ids: Iterator[int]) -> None:
        self._ids = ids
        self._sent: deque[tuple[int, EntryPosition]] = deque()
        """The id of each batch that is not acknowledged, and where it starts."""
        self._ready: deque[tuple[bytes, EntryPosition]] = deque()
        """Each entry that is not sent, and where it starts."""
        self._ready_bytes = 0
        self._read = start

    @property
    def after(self) -> int:
        """The number of the store's last batch that was added. `add` takes the next one."""
        return self._read.seq

    @property
    def done(self) -> EntryPosition:
        """Everything before this point is acknowledged or filtered out."""
        return self._sent[0][1] if self._sent else self._unsent

    @property
    def _unsent(self) -> EntryPosition:
        return self._ready[0][1] if self._ready else self._read

    def has(self, size: int) -> bool:
        """Return whether a reply of up to `size` entries would be full."""
        return len(self._ready) >= size or self._ready_bytes >= REPLY_BYTES

    def add(self, records: Sequence[TextRecord], wants: Callable[[TextRecord], bool]) -> None:
        """Queue the wanted records of the store's next batch. A transaction that is left empty is dropped."""
        seq, first = self._read
        wanted: list[int] = []
        for at in range(first, len(records)):
            if records[at].kind == RecordType.COMMIT and wanted and records[wanted[-1]].kind == RecordType.BEGIN:
                wanted.pop()
            elif wants(records[at]):
                wanted.append(at)
        for at in wanted:
            record = records[at]
            if record.kind == RecordType.BEGIN and at + 1 < len(records):
                record = record._replace(thread_id=records[at + 1].thread_id)
            encoded = entry(record)
            self._ready.append((encoded, EntryPosition(seq, at)))
            self._ready_bytes += len(encoded)
        self._read = EntryPosition(seq + 1)

    def take(self, size: int) -> tuple[int, list[bytes]]:
        """Return the id and the entries of a new batch of up to `size` entries."""
        if not self._ready:
            return NO_BATCH, []
        if len(self._sent) >= MAX_UNACKNOWLEDGED:
            raise BadRequestError(f"{MAX_UNACKNOWLEDGED} batches are not acknowledged. Acknowledge them, or roll back.")
        self._sent.append((next(self._ids), self._unsent))
        entries: list[bytes] = []
        taken = 0
        while self._ready and len(entries) < size and taken < REPLY_BYTES:
            entries.append(self._ready.popleft()[0])
            taken += len(entries[-1])
        self._ready_bytes -= taken
        return self._sent[-1][0], entries

    def acknowledge(self, batch: int) -> None:
        """Acknowledge a batch, which must be the oldest one that is waiting."""
        if not self.is_unacknowledged(batch):
            raise BadRequestError(
                f"batch {batch} is not waiting for an ack: it was acknowledged, rolled back or never sent."
            )
        if batch != self._sent[0][0]:
            raise BadRequestError(f"batch {batch} cannot be acknowledged before batch {self._sent[0][0]}.")
        self._sent.popleft()

    def is_unacknowledged(self, batch: int) -> bool:
        """Return whether this batch was sent and is not yet acknowledged."""
        return any(batch == sent for sent, _ in self._sent)

    def roll_back(self) -> None:
        """Go back to the first entry that is not acknowledged."""
        self._go_to(self.done)
        self._sent.clear()

    def discard_unsent(self) -> None:
        """Go back to the first entry that is not sent, so that another filter applies from there."""
        self._go_to(self._unsent)

    def _go_to(self, point: EntryPosition) -> None:
        self._read, self._ready_bytes = point, 0
        self._ready.clear()
