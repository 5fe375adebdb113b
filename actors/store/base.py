"""The interface that every state store implements."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager

from tailrace.protocol.batch.cutting import record_heads
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.retention import without
from tailrace.protocol.state.store_metadata import StoredBatch, StoreMetadata


class StateStore(AbstractContextManager["StateStore"]):
    """The durable state of one stream: its metadata, its reader state and its batches. One thread uses an instance.

    A store has one writer at a time. Opening it for writing creates it if necessary, and fences other writers until
    `close`. All changes since the last `commit` form one transaction. The writer sees them at once, but a crash or a
    `close` before the next `commit` discards them all.

    A read-only instance changes nothing and never blocks the writer. All of its reads see the same commit. If no store
    exists yet, it reads as empty.

    Any method may raise `TailraceError`. Data that fails its checksum raises `state.damaged`, and is never returned.
    """

    def read_metadata(self, *, even_if_moved: bool = False) -> StoreMetadata | None:
        """Return the metadata of the last commit, or None if there has been no commit. Refuse a moved stream."""
        if (metadata := self._read_metadata()) and metadata.move and not even_if_moved:
            raise metadata.move.refusal()
        return metadata

    @abstractmethod
    def _read_metadata(self) -> StoreMetadata | None: ...

    @abstractmethod
    def read_entries(self) -> dict[str, bytes]:
        """Return the reader state as its stored keys and values."""

    @abstractmethod
    def read_batches(
        self, first: int, last: int, max_bytes: int, names: Collection[str] | None = None
    ) -> tuple[list[bytes], list[bytes]]:
        """Return the heads and payloads of the batches from `first` to `last`, and always at least one batch.

        The result ends early once it has `max_bytes` of payload, or just before a damaged batch. With `names`, which
        are a cursor's as for `audiences.is_for`, a batch for other cursors is returned without its events.
        """

    @abstractmethod
    def read_audiences(self, first: int, last: int) -> dict[int, tuple[str, ...]]:
        """Return the audience of each batch from `first` to `last` that has one, in order."""

    @abstractmethod
    def read_heads(self, first: int, last: int) -> Iterator[tuple[int, int, StoredBatch | None]]:
        """Yield the number, payload size and head of each batch in this range, for `free_batches` to judge its age.

        This alone verifies no checksum. A head has an empty payload, and is None if it cannot be unpacked.
        """

    @abstractmethod
    def size_of(self, first: int, last: int) -> int:
        """Return the bytes of payload in this range of batches."""

    @abstractmethod
    def delete_batches(self, first: int, last: int) -> None:
        """Delete, in the transaction, the batches that exist in this range."""

    @abstractmethod
    def append_batch(self, stored: StoredBatch) -> None:
        """Add a batch to the transaction. The caller records it in the metadata that it commits."""

    @abstractmethod
    def update_entries(self, changes: Mapping[str, bytes | None]) -> None:
        """Add changes of the reader state to the transaction. A value of None deletes its key."""

    def free_batches(self, metadata: StoreMetadata, now: int | None = None, *, room: int = 0) -> bool:
        """Delete the acknowledged batches that are not retained, update `metadata`, and return whether it changed.

        Retained batches give way to undelivered ones, and to `room` more bytes. With `now`, in microseconds since
        1970, they also expire.
        """
        retention = metadata.retention
        before = metadata.freed, retention.deleted
        if (last := metadata.min_acked) > metadata.freed:
            size = self.size_of(metadata.freed + 1, last)
            metadata.freed, metadata.size, retention.size = last, metadata.size - size, retention.size + size
        is_within_limits = retention.since and retention.keeps(retention.since, metadata.size + room, now)
        if retention.deleted < metadata.freed and not is_within_limits:
            self._shorten_retention(metadata, now, room)
        if before == (metadata.freed, retention.deleted):
            return False
        retention.forget_replays(metadata.freed)
        if retention.held or before[1] < retention.deleted:
            for first, last in without(1, retention.deleted, retention.needed(metadata.freed)):
                retention.held -= self.size_of(first, last)
                self.delete_batches(first, last)
        return True

    def _shorten_retention(self, metadata: StoreMetadata, now: int | None, room: int) -> None:
        """Move `deleted` on to just before the oldest batch that stays."""
        retention, needed, unneeded = metadata.retention, metadata.retention.needed(metadata.freed), 0
        retention.since = 0
        for seq, size, head in self.read_heads(retention.deleted + 1, metadata.freed):
            if head and retention.keeps(head.time, metadata.size + room, now):
                retention.since = head.time
                break
            retention.deleted, retention.size = seq, retention.size - size
            if any(low <= seq <= high for low, high in needed):
                retention.held += size
            else:
                unneeded += size
            if head:
                time = self._latest_time(head) if retention.seconds else max(head.time, head.batch.summary.time)
                retention.deleted_position, retention.deleted_time = head.position, max(retention.deleted_time, time)
        else:
            retention.deleted = metadata.freed
        retention.held += unneeded  # The caller subtracts what it deletes.

    def _latest_time(self, head: StoredBatch) -> int:
        """Return the time of a batch's latest change. Its summary leaves out DDL."""
        if not head.batch.summary.ddl:
            return head.batch.summary.time
        try:
            _, (payload,) = self.read_batches(head.seq, head.seq, 0)
        except TailraceError:  # Damage to a delivered batch must not halt the stream.
            return head.time
        return max(record.time for _, record in record_heads(head.batch._replace(payload=payload)))

    @abstractmethod
    def commit(self, metadata: StoreMetadata) -> None:
        """Free the acknowledged batches, and commit the transaction atomically with `metadata`.

        When this returns, the commit survives a power failure. If it raises, the instance may only be closed.
        """

    @abstractmethod
    def shrink(self) -> None:
        """Release the space of freed batches if that is worthwhile. Call it between transactions. It never fails."""

    @abstractmethod
    def close(self) -> None:
        """Discard uncommitted changes, and let another writer open the store."""

    def __exit__(self, *_: object) -> None:
        self.close()
