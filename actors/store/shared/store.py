"""The state store of a stream whose `--state` is a database's URL."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing

from tailrace.actors.store.base import StateStore
from tailrace.actors.store.checksums import checksum, unverified_head
from tailrace.actors.store.shared.batches import BatchTable
from tailrace.actors.store.shared.entries import EntryTable
from tailrace.actors.store.shared.session import LONG_STATEMENT, StoreSession
from tailrace.actors.store.shared.url import StateUrl
from tailrace.protocol.state.store_metadata import StoredBatch, StoreMetadata


class SharedStore(StateStore):
    """A `StateStore` in PostgreSQL or MySQL. It is the writer if it has a lease, as `Lease.try_acquire` returns one.

    Any method may also raise `state.unavailable`, and a writer's `state.fenced` or `state.went_back`.
    """

    def __init__(self, url: StateUrl, lease: tuple[int, str] | None) -> None:
        self._session = StoreSession(url, lease)
        self._entries = EntryTable(self._session)
        self._batches = BatchTable(self._session)
        self._saved_totals: tuple[int, int] | None = None

    def _read_metadata(self) -> StoreMetadata | None:
        session = self._session
        if not session.exists:
            return None
        select = f"SELECT stream, crc, metadata, entries, entry_crcs FROM {session.tables.streams} WHERE name = %s"
        rows = session.query(select, session.url.name)
        stream, crc, packed, count, crcs = rows[0] if rows else (None, -1, None, 0, 0)
        saved_count, saved_crcs = self._totals_of_last_commit()
        if packed is None:
            if stream is not None or crc is not None or saved_count or not self._batches.is_empty():
                raise session.damaged("its metadata is missing")
            return None
        if crc != checksum(packed):
            raise session.damaged("its metadata fails its checksum")
        if count > saved_count:
            raise session.damaged("an entry of the reader state is missing")
        if (count, crcs) != (saved_count, saved_crcs):
            self._entries.read()  # This gives a more exact error if a single entry is damaged.
            raise session.damaged("the saved reader state does not match the saved binlog position")
        return StoreMetadata.unpack(packed)

    def _totals_of_last_commit(self) -> tuple[int, int]:
        if self._saved_totals is None:
            self._saved_totals = self._entries.totals
        return self._saved_totals

    def read_entries(self) -> dict[str, bytes]:
        return self._entries.read() if self._session.exists else {}

    def read_batches(
        self, first: int, last: int, max_bytes: int, names: Collection[str] | None = None
    ) -> tuple[list[bytes], list[bytes]]:
        return self._batches.read(first, last, max_bytes, names)

    def read_audiences(self, first: int, last: int) -> dict[int, tuple[str, ...]]:
        limited = (head.without_events() for head in self._batches.heads(first, last, with_audience=True))
        return {stored.seq: stored.audience for stored in limited if stored}

    def read_heads(self, first: int, last: int) -> Iterator[tuple[int, int, StoredBatch | None]]:
        return ((each.seq, each.size, unverified_head(each.head)) for each in self._batches.heads(first, last))

    def size_of(self, first: int, last: int) -> int:
        return self._batches.size_of(first, last)

    def delete_batches(self, first: int, last: int) -> None:
        self._batches.delete(first, last)

    def append_batch(self, stored: StoredBatch) -> None:
        self._batches.append(stored)

    def update_entries(self, changes: Mapping[str, bytes | None]) -> None:
        self._totals_of_last_commit()
        self._entries.update(changes)

    def commit(self, metadata: StoreMetadata) -> None:
        """This also raises `metadata.generation` to the lease's."""
        self.free_batches(metadata)
        metadata.generation = max(metadata.generation, self._session.generation)
        packed, totals = metadata.pack(), self._entries.totals
        self._session.update_stream(
            {
                "generation": metadata.generation,
                "stream": metadata.stream if metadata.position else None,
                "crc": checksum(packed),
                "metadata": packed,
                "entries": totals[0],
                "entry_crcs": totals[1],
            }
        )
        self._entries.write()
        self._batches.write()
        self._session.commit()
        self._saved_totals = totals

    def shrink(self) -> None:
        self._session.reclaim(self._session.tables.batches)

    def close(self) -> None:
        self._session.close()


def clear_store(url: StateUrl, lease: tuple[int, str]) -> None:
    """Delete a stream, even a damaged one, and the record of its last run. Its generation and its lease stay."""
    with closing(StoreSession(url, lease)) as session:
        tables = session.tables
        tables.create_own()
        session.update_stream({"stream": None, "crc": None, "metadata": None, "entries": 0, "entry_crcs": 0})
        for table in (tables.entries, tables.batches):
            session.change(f"DELETE FROM {table}", extra_time=LONG_STATEMENT)
        session.commit()
        forget = f"UPDATE {tables.leases} SET last_run = NULL WHERE name = %s AND generation = %s"
        session.database.change(forget, url.name, session.generation)
        session.reclaim(tables.batches)
