"""The interface that every state store implements."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager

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

    @abstractmethod
    def read_metadata(self) -> StoreMetadata | None:
        """Return the metadata of the last commit, or None if there has been no commit."""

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
    def append_batch(self, stored: StoredBatch) -> None:
        """Add a batch to the transaction. The caller records it in the metadata that it commits."""

    @abstractmethod
    def update_entries(self, changes: Mapping[str, bytes | None]) -> None:
        """Add changes of the reader state to the transaction. A value of None deletes its key."""

    @abstractmethod
    def free_batches(self, metadata: StoreMetadata) -> None:
        """Delete, in the transaction, the batches that every cursor has acknowledged, and update `metadata`."""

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
