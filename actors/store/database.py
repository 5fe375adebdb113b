"""The store on disk: one SQLite file, in which batches, notes and the ledger become durable together."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from tailrace.actors.runtime.folders import StateFolder, sync_folder, take_lock
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.store_metadata import StoredBatch, StoreMetadata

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
COMMIT;
"""
_LOCK_SECONDS = 10
_WORTH_SHRINKING = 16 << 20
_LARGE_PAYLOAD = 8 << 20
"""From this size on a payload goes through SQLite's blob I/O, since a statement would copy all of it once or twice."""


def _checksum(*parts: object) -> int:
    """Damage can change a value's type too; that gives a number which no checksum has."""
    crc = 0
    for part in parts:
        if not isinstance(part, bytes):
            return -1
        crc = zlib.crc32(part, crc)
    return crc


class SqliteStore:
    """Changes join one transaction, which `commit()` syncs. Nothing is returned unless its checksum holds."""

    def __init__(self, folder: StateFolder, *, write: bool = True) -> None:
        self._folder = folder
        self._tally: tuple[int, int] | None = None
        self._lock = self._take_lock() if write else None
        with self._reporting(), ExitStack() as undo:
            undo.callback(self._unlock)
            # Read first: a running store writes it only after the position that it vouches for.
            self._stream = folder.stream()
            if self._stream is not None and not (folder.store.is_file() and folder.store.stat().st_size):
                raise self._damaged(f"{folder.store.name} is {'empty' if folder.store.is_file() else 'missing'}")
            self._sql = sqlite3.connect(folder.store, isolation_level=None)
            undo.callback(self._sql.close)
            if write:
                self._sql.executescript(_SETUP)
                sync_folder(folder.path)
            else:
                self._sql.execute("BEGIN")  # so that all reads see one commit of a running store
            undo.pop_all()

    def metadata(self) -> StoreMetadata | None:
        metadata = self._saved_ledger()
        if self._stream is not None and not (metadata and metadata.position and metadata.stream == self._stream):
            raise self._damaged("it lacks the stream that began in this folder")
        return metadata

    def _saved_ledger(self) -> StoreMetadata | None:
        with self._reporting():
            if not self._sql.execute("SELECT 1 FROM sqlite_master").fetchone():
                return None
            row = self._sql.execute(
                "SELECT crc, value, notes = (SELECT count(*) FROM notes), crcs = (SELECT total(crc) FROM notes) "
                "FROM ledger"
            ).fetchone()
            if not row and self._sql.execute("SELECT 1 FROM batches UNION ALL SELECT 1 FROM notes").fetchone():
                raise self._damaged("its ledger is missing")
        if row and row[0] != _checksum(row[1]):
            raise self._damaged("its ledger fails its checksum")
        if row and not row[2]:
            raise self._damaged("a note of the reader's is missing")
        # A damaged WAL can leave pages of different commits side by side, each with checksums that hold.
        if row and not row[3]:
            self.notes()  # names the damage better, if it is to one note
            raise self._damaged("the reader's notes are not those of its position")
        return StoreMetadata.unpack(row[1]) if row else None

    def _notes_tally(self) -> tuple[int, int]:
        """Their count and the sum of their checksums, which the ledger vouches for."""
        if self._tally is None:
            with self._reporting():
                count, crcs = self._sql.execute("SELECT count(*), total(crc) FROM notes").fetchone()
            self._tally = count, int(crcs)
        return self._tally

    def notes(self) -> dict[str, bytes]:
        with self._reporting():
            rows = self._sql.execute("SELECT CAST(name AS BLOB), crc, value FROM notes").fetchall()
            (indexed,) = self._sql.execute("SELECT count(*) FROM notes").fetchone()
        if len(rows) != indexed:
            raise self._damaged("a note of the reader's is missing")
        if any(crc != _checksum(name, value) for name, crc, value in rows):
            raise self._damaged("a note of the reader's fails its checksum")
        return {name.decode(): value for name, _, value in rows}

    def read(self, first: int, last: int, most_bytes: int) -> tuple[list[bytes], list[bytes]]:
        """The heads and payloads of the batches from `first` on: at least one."""
        heads: list[bytes] = []
        payloads: list[bytes] = []
        with self._reporting():
            for seq in range(first, last + 1):
                row = self._batch_row(seq)
                if row is None or row[0] != _checksum(*row[1:]) or StoredBatch.of(row[1], b"").seq != seq:
                    if heads:
                        break
                    raise self._damaged(f"batch {seq} {'fails its checksum' if row else 'is missing'}")
                heads.append(row[1])
                payloads.append(row[2])
                if (most_bytes := most_bytes - len(row[2])) <= 0:
                    break
        return heads, payloads

    def _batch_row(self, seq: int) -> tuple[int, bytes, bytes] | None:
        select = "SELECT crc, head, CASE WHEN size < ? THEN payload END FROM batches WHERE seq = ?"
        row: tuple[int, bytes, bytes] | None = self._sql.execute(select, (_LARGE_PAYLOAD, seq)).fetchone()
        if row is None or row[2] is not None:
            return row
        with self._sql.blobopen("batches", "payload", seq, readonly=True) as blob:
            return row[0], row[1], blob.read()

    def append(self, stored: StoredBatch) -> None:
        head, payload = stored.head(), stored.batch.payload
        values = (stored.seq, len(payload), _checksum(head, payload), head)
        if len(payload) < _LARGE_PAYLOAD:
            self._change("INSERT INTO batches VALUES (?, ?, ?, ?, ?)", (*values, payload))
            return
        self._change("INSERT INTO batches VALUES (?, ?, ?, ?, zeroblob(?))", (*values, len(payload)))
        with self._reporting(), self._sql.blobopen("batches", "payload", stored.seq) as blob:
            blob.write(payload)

    def note(self, notes: Mapping[str, bytes | None]) -> None:
        for name, value in notes.items():
            with self._reporting():
                had, old = self._sql.execute("SELECT count(*), total(crc) FROM notes WHERE name=?", (name,)).fetchone()
            crc = 0 if value is None else _checksum(name.encode(), value)
            count, crcs = self._notes_tally()
            self._tally = count - had + (value is not None), crcs - int(old) + crc
            if value is None:
                self._change("DELETE FROM notes WHERE name = ?", (name,))
            else:
                self._change("REPLACE INTO notes VALUES (?, ?, ?)", (name, crc, value))

    def free(self, metadata: StoreMetadata) -> None:
        """Delete the batches that every cursor has passed."""
        if (last := metadata.needless) > metadata.freed:
            with self._reporting():
                (size,) = self._sql.execute("SELECT total(size) FROM batches WHERE seq <= ?", (last,)).fetchone()
            self._change("DELETE FROM batches WHERE seq <= ?", (last,))
            metadata.freed, metadata.size = last, metadata.size - int(size)

    def commit(self, metadata: StoreMetadata) -> None:
        self.free(metadata)
        packed = metadata.pack()
        values = (_checksum(packed), packed, *self._notes_tally())
        self._change("REPLACE INTO ledger VALUES (1, ?, ?, ?, ?)", values)
        with self._reporting():
            self._sql.execute("COMMIT")
        if self._stream is None and metadata.position:
            self._folder.begin(metadata.stream)
            self._stream = metadata.stream

    def shrink(self) -> None:
        """Give an emptied store's room back to the disk; while it runs, SQLite only uses that room again."""
        with suppress(sqlite3.Error):
            if self._folder.store.stat().st_size > _WORTH_SHRINKING:
                self._sql.execute("VACUUM")

    def close(self) -> None:
        self._sql.close()
        self._unlock()

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _change(self, statement: str, values: tuple[object, ...]) -> None:
        with self._reporting():
            if not self._sql.in_transaction:
                self._sql.execute("BEGIN IMMEDIATE")
            self._sql.execute(statement, values)

    def _take_lock(self) -> int:
        """The supervisor's lock keeps other runs out; this one waits for the store of a killed run to go too."""
        descriptor = os.open(self._folder.path, os.O_RDONLY)
        if not take_lock(descriptor, _LOCK_SECONDS):
            os.close(descriptor)
            raise TailraceError(
                f"the store in {self._folder.name} is in use by another process. End it, and run again."
            )
        return descriptor

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DataError, OverflowError):
            raise TailraceError(
                "one change is larger than the 1,000,000,000 bytes that the store holds in a batch.\n"
                "Leave its table out with --tables, or its largest columns with a handler."
            ) from None
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
                raise self._damaged(str(error)) from None
            raise TailraceError(
                f"the store in {self._folder.name} cannot be written: {error}.\n"
                "Make room on its disk, or fix the disk, and run the same command: it resumes with nothing lost."
            ) from None

    def _damaged(self, how: str) -> TailraceError:
        return TailraceError(
            f"the store in {self._folder.name} is damaged: {how}. Nothing damaged was delivered.\n"
            f"Restore the folder from a backup, or start a new stream: tailrace reset{self._folder.flag}"
        )
