"""The state store of a local state folder is one SQLite file. No other module opens that file."""

import os
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import Any

from tailrace.actors.runtime.folders import StateFolder, sync_folder, take_lock
from tailrace.actors.store.base import StateStore
from tailrace.actors.store.checksums import checksum, unverified_head
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.state.audiences import is_for
from tailrace.protocol.state.store_metadata import NO_EVENTS, StoredBatch, StoreMetadata

_SETUP = """
PRAGMA page_size = 65536;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = OFF;
PRAGMA wal_autocheckpoint = 256;
PRAGMA journal_size_limit = 67108864;
BEGIN;
CREATE TABLE IF NOT EXISTS ledger (one INTEGER PRIMARY KEY, crc INTEGER, value BLOB, notes INTEGER, crcs INTEGER);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, crc INTEGER, value BLOB);
CREATE TABLE IF NOT EXISTS batches (seq INTEGER PRIMARY KEY, size INTEGER, crc INTEGER, head BLOB, payload BLOB);
CREATE TABLE IF NOT EXISTS audiences (seq INTEGER PRIMARY KEY, crc INTEGER, head BLOB);
COMMIT;
"""
_LOCK_TIMEOUT = 10
_MIN_SIZE_TO_SHRINK = 16 << 20
_LARGE_PAYLOAD = 8 << 20
"""A payload of this size or more uses SQLite's blob I/O, because a statement would copy it once or twice."""


class SqliteStore(StateStore):
    """A `StateStore` in SQLite. The table `ledger` has the metadata, and `notes` has the reader state.

    For each batch with an audience, `audiences` has the head that other cursors get. It has a checksum of its own, so
    that the payload need not be read for them.
    """

    def __init__(self, folder: StateFolder, *, write: bool) -> None:
        self._folder = folder
        self._large_row: tuple[int, tuple[int, bytes, bytes]] | None = None
        """The large batch that was read last, by number. Replies that are sent at the same time share its payload."""
        with self._translate_errors(), ExitStack() as resources:
            if write:
                self._lock(resources)
                folder.upgrade_format()
            # Read the id first, because a running store writes it only after it has committed a position.
            self._stream = folder.stream()
            if self._stream is not None and not (folder.store.is_file() and folder.store.stat().st_size):
                raise self._damaged(f"{folder.store.name} is {'empty' if folder.store.is_file() else 'missing'}")
            # Connecting creates a missing file, which a read-only store must not do.
            path = folder.store if write or folder.store.exists() else ":memory:"
            self._sql = sqlite3.connect(path, isolation_level=None)
            resources.callback(self._sql.close)
            if write:
                self._sql.executescript(_SETUP)
                sync_folder(folder.path)
            else:
                self._sql.execute("BEGIN")  # All reads then see the same commit of a running store.
            self._resources = resources.pop_all()

    def _read_metadata(self) -> StoreMetadata | None:
        metadata = self._saved_metadata()
        if self._stream is not None and not (metadata and metadata.position and metadata.stream == self._stream):
            raise self._damaged("it lacks the stream that began in this folder")
        return metadata

    def _saved_metadata(self) -> StoreMetadata | None:
        if self._is_empty():
            return None
        if not (row := self._select("SELECT crc, value, notes, crcs FROM ledger")):
            if self._select("SELECT 1 FROM batches UNION ALL SELECT 1 FROM notes"):
                raise self._damaged("its metadata is missing")
            return None
        crc, packed, count, crcs = row
        if crc != checksum(packed):
            raise self._damaged("its metadata fails its checksum")
        if (count,) != self._select("SELECT count(*) FROM notes"):
            raise self._damaged("an entry of the reader state is missing")
        # A damaged WAL can leave pages of different commits side by side, each with valid checksums.
        if (crcs,) != self._select("SELECT total(crc) FROM notes"):
            self.read_entries()  # This gives a more exact error if a single entry is damaged.
            raise self._damaged("the saved reader state does not match the saved binlog position")
        return StoreMetadata.unpack(packed)

    def _is_empty(self) -> bool:
        return not self._select("SELECT 1 FROM sqlite_master")

    @cached_property
    def _totals(self) -> tuple[int, int]:
        """The number of entries and the sum of their checksums, which are saved with the metadata."""
        count, crcs = self._select("SELECT count(*), total(crc) FROM notes")
        return count, int(crcs)

    def read_entries(self) -> dict[str, bytes]:
        if self._is_empty():
            return {}
        with self._translate_errors():
            rows = self._sql.execute("SELECT CAST(name AS BLOB), crc, value FROM notes").fetchall()
        if (len(rows),) != self._select("SELECT count(*) FROM notes"):  # SQLite counts by the index.
            raise self._damaged("an entry of the reader state is missing")
        if any(crc != checksum(name, value) for name, crc, value in rows):
            raise self._damaged("an entry of the reader state fails its checksum")
        return {name.decode(): value for name, _, value in rows}

    def read_batches(
        self, first: int, last: int, max_bytes: int, names: Collection[str] | None = None
    ) -> tuple[list[bytes], list[bytes]]:
        heads: list[bytes] = []
        payloads: list[bytes] = []
        limited = {} if names is None else self._with_audience(first, last)
        with self._translate_errors():
            for seq in range(first, last + 1):
                if names is not None and seq in limited and not is_for(limited[seq].audience, names):
                    heads.append(limited[seq].head())
                    payloads.append(NO_EVENTS.payload)
                    continue
                row = self._batch_row(seq)
                stored = StoredBatch.of(*row[1:]) if row and row[0] == checksum(*row[1:]) else None
                if row is None or stored is None or stored.seq != seq:
                    if heads:
                        break
                    raise self._damaged(f"batch {seq} {'fails its checksum' if row else 'is missing'}")
                if names is not None and not is_for(stored.audience, names):
                    row = (0, stored.without_events().head(), NO_EVENTS.payload)
                heads.append(row[1])
                payloads.append(row[2])
                if (max_bytes := max_bytes - len(row[2])) <= 0:
                    break
        return heads, payloads

    def read_audiences(self, first: int, last: int) -> dict[int, tuple[str, ...]]:
        return {seq: stored.audience for seq, stored in self._with_audience(first, last).items()}

    @cached_property
    def _has_audiences(self) -> bool:
        """A store of format 1 lacks that table until it is opened for writing."""
        return bool(self._select("SELECT 1 FROM sqlite_master WHERE name = 'audiences'"))

    def _with_audience(self, first: int, last: int) -> dict[int, StoredBatch]:
        """Return these batches without their events. A damaged row is left out, since `batches` has the same facts."""
        if not self._has_audiences:
            return {}
        with self._translate_errors():
            select = "SELECT crc, head FROM audiences WHERE seq BETWEEN ? AND ? ORDER BY seq"
            rows = self._sql.execute(select, (first, last)).fetchall()
        intact = (StoredBatch.of(head, NO_EVENTS.payload) for crc, head in rows if crc == checksum(head))
        return {stored.seq: stored for stored in intact}

    def _batch_row(self, seq: int) -> tuple[int, bytes, bytes] | None:
        if self._large_row and self._large_row[0] == seq:
            return self._large_row[1]
        self._large_row = None
        select = "SELECT crc, head, CASE WHEN size < ? THEN payload END FROM batches WHERE seq = ?"
        row: tuple[int, bytes, bytes] | None = self._sql.execute(select, (_LARGE_PAYLOAD, seq)).fetchone()
        if row is None or row[2] is not None:
            return row
        with self._sql.blobopen("batches", "payload", seq, readonly=True) as blob:
            self._large_row = seq, (row[0], row[1], blob.read())
        return self._large_row[1]

    def append_batch(self, stored: StoredBatch) -> None:
        self._large_row = None
        if stored.audience:
            head = stored.without_events().head()
            self._write("INSERT INTO audiences VALUES (?, ?, ?)", stored.seq, checksum(head), head)
        head, payload = stored.head(), stored.batch.payload
        values = (stored.seq, len(payload), checksum(head, payload), head)
        if len(payload) < _LARGE_PAYLOAD:
            self._write("INSERT INTO batches VALUES (?, ?, ?, ?, ?)", *values, payload)
            return
        self._write("INSERT INTO batches VALUES (?, ?, ?, ?, zeroblob(?))", *values, len(payload))
        with self._translate_errors(), self._sql.blobopen("batches", "payload", stored.seq) as blob:
            blob.write(payload)

    def update_entries(self, changes: Mapping[str, bytes | None]) -> None:
        for name, value in changes.items():
            had, old = self._select("SELECT count(*), total(crc) FROM notes WHERE name = ?", name)
            crc = 0 if value is None else checksum(name.encode(), value)
            count, crcs = self._totals
            self._totals = count - had + (value is not None), crcs - int(old) + crc
            if value is None:
                self._write("DELETE FROM notes WHERE name = ?", name)
            else:
                self._write("REPLACE INTO notes VALUES (?, ?, ?)", name, crc, value)

    def read_heads(self, first: int, last: int) -> Iterator[tuple[int, int, StoredBatch | None]]:
        select = "SELECT seq, size, head FROM batches WHERE seq BETWEEN ? AND ? ORDER BY seq"
        with self._translate_errors(), closing(self._sql.execute(select, (first, last))) as rows:
            for seq, size, head in rows:
                yield seq, size if isinstance(size, int) else 0, unverified_head(head)

    def size_of(self, first: int, last: int) -> int:
        return int(self._select("SELECT total(size) FROM batches WHERE seq BETWEEN ? AND ?", first, last)[0])

    def delete_batches(self, first: int, last: int) -> None:
        if self._large_row and first <= self._large_row[0] <= last:
            self._large_row = None
        self._write("DELETE FROM batches WHERE seq BETWEEN ? AND ?", first, last)
        self._write("DELETE FROM audiences WHERE seq BETWEEN ? AND ?", first, last)

    def commit(self, metadata: StoreMetadata) -> None:
        self.free_batches(metadata)
        packed = metadata.pack()
        self._write("REPLACE INTO ledger VALUES (1, ?, ?, ?, ?)", checksum(packed), packed, *self._totals)
        self._write("COMMIT")
        if self._stream is None and metadata.position:
            self._folder.save_stream(metadata.stream)
            self._stream = metadata.stream

    def shrink(self) -> None:
        with suppress(sqlite3.Error):
            if self._folder.store.stat().st_size > _MIN_SIZE_TO_SHRINK:
                self._sql.execute("VACUUM")

    def close(self) -> None:
        self._resources.close()

    def _select(self, statement: str, *values: object) -> Any:
        """Return the first row, or None."""
        with self._translate_errors():
            return self._sql.execute(statement, values).fetchone()

    def _write(self, statement: str, *values: object) -> None:
        with self._translate_errors():
            if not self._sql.in_transaction:
                self._sql.execute("BEGIN IMMEDIATE")
            self._sql.execute(statement, values)

    def _lock(self, resources: ExitStack) -> None:
        """Wait for the store process of a killed run to exit. Other runs are already kept out by the `StateLock`."""
        resources.callback(os.close, descriptor := os.open(self._folder.path, os.O_RDONLY))
        if not take_lock(descriptor, _LOCK_TIMEOUT):
            message = f"the store in {self._folder.name} is in use by another process."
            raise TailraceError(message, code="state.store_locked", hint="End that process, and run again.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DataError, OverflowError):
            message = "one change is larger than the 1,000,000,000 bytes that the store can hold in a batch."
            hint = "Remove its largest columns with a handler, or leave its table out with --tables."
            raise TailraceError(message, code="state.batch_too_large", hint=hint) from None
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
                raise self._damaged(str(error)) from None
            message = f"the store in {self._folder.name} cannot be written: {error}."
            hint = "Free space on its disk, or repair the disk. Then run the same command again. Nothing is lost."
            raise TailraceError(message, code="state.write_failed", hint=hint) from None

    def _damaged(self, detail: str) -> TailraceError:
        name = self._folder.name
        message = f"the store in {name} is damaged: {detail}. Nothing damaged was delivered."
        hint = (
            "To rebuild it from the destinations' checkpoints, run with --recover.\n"
            f"Or restore the folder from a backup. Or discard it, and start a new stream: {command('reset', name)}"
        )
        return TailraceError(message, code="state.damaged", hint=hint)
