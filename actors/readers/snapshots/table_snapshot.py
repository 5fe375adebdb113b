"""What the snapshot of a table with a key shares with that of a table without one."""

import logging
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.actors.readers.snapshots.marks import SnapshotMarks
from tailrace.actors.readers.snapshots.pool import ConnectionPool, RateLimiter
from tailrace.actors.readers.snapshots.watermarks import Watermark
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.batch.format import Op, RawBatch
from tailrace.protocol.batch.records import DdlRecord, RecordHead, RowsRecord, SnapshotEnd, SnapshotStart, pack_records
from tailrace.protocol.plural import counted
from tailrace.protocol.position import Position
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.effects import DROPS_ROWS
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import ChangedKeys
from tailrace.protocol.snapshot.cascades import Exposure
from tailrace.protocol.snapshot.keys import image_of
from tailrace.protocol.snapshot.queue import Audience, SnapshotQueue
from tailrace.protocol.snapshot.records import CASCADE_REPAIR, Chunk, Key, growth_of, pack_chunk, stale_notice
from tailrace.protocol.state.reader_state import QueuedSnapshot
from tailrace.protocol.table_filter import quote

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 20
"""The target size of a decoded chunk. A read is cut off at four times this size."""
_MAX_BACKLOG = 4
_STALL_SECONDS = 5.0


def record_head(number: int, position: Position, server_id: int) -> RecordHead:
    """Return the first fields of a record of the snapshot with this number."""
    return RecordHead(f"snapshot-{number}", time.time_ns() // 1000, position.file, position.offset, server_id)


def truncate_record(
    head: RecordHead, ordinal: int, db: str, name: str, table: Table | None, effects: tuple[str, ...] = ()
) -> DdlRecord:
    """Return a record that empties a table in the destinations. `table` is its definition, if that is known."""
    outcome = DdlOutcome(table, sources=table and tuple(column.name for column in table.columns))
    sql = f"TRUNCATE TABLE {quote(db)}.{quote(name)}"
    return DdlRecord(*head, ordinal, "truncate", db, name, sql, effects, outcome.pack())


@dataclass
class SnapshotEmitter:
    """Makes a snapshot's batches at the stream's current position. Other threads only read `watermark`."""

    queue: SnapshotQueue
    rate_limiter: RateLimiter
    spool_folder: Path
    watermark: Watermark
    server_id: int = 0
    secret: bytes = field(default_factory=lambda: os.urandom(32), repr=False)
    """The key for the spool files of tables with redacted columns. It is never saved."""
    outcome_of: Callable[[Name], DdlOutcome] = lambda name: DdlOutcome()
    """Describes a table at the stream's position, as far as it is known."""
    backlog: Mapping[str, int] = field(default_factory=dict)
    """For each cursor that is being read, how many of the stored batches for it alone it has not acknowledged."""
    marks: SnapshotMarks | None = None
    """It is set only if a destination shows the marks."""
    _full_since: dict[str, float] = field(default_factory=dict)
    _stalled: set[str] = field(default_factory=set)

    def find_stalled(self) -> None:
        """Note the cursors that have not kept up for a while, as when their destination is down."""
        now, full = time.monotonic(), [name for name, count in dict(self.backlog).items() if count >= _MAX_BACKLOG]
        self._full_since = {cursor: self._full_since.get(cursor, now) for cursor in full}
        self._stalled = {cursor for cursor, since in self._full_since.items() if now > since + _STALL_SECONDS}

    def has_room_for(self, snapshot: QueuedSnapshot) -> bool:
        """Return whether the audience keeps up. Other changes would wait behind chunks that pile up in the store."""
        return all(self.backlog.get(name, 0) < _MAX_BACKLOG or name in self._stalled for name in snapshot.audience)

    def is_stalled(self, snapshot: QueuedSnapshot) -> bool:
        """Return whether the whole audience is stalled. A stalled cursor does not hold up the rest of an audience."""
        return bool(snapshot.audience) and self._stalled.issuperset(snapshot.audience)

    @property
    def position(self) -> Position:
        """The stream's current position."""
        return self.watermark.position

    def begin(self, snapshot: QueuedSnapshot, table: Table | None) -> tuple[QueuedSnapshot, bytes]:
        """Return the snapshot with its number, and its first records. Without `table`, they drop the table."""
        snapshot = snapshot._replace(number=self.queue.next_number())
        if snapshot.is_by_key:
            return snapshot, b""
        db, name, head = snapshot.db, snapshot.table, self._head(snapshot)
        keeps_rows = (
            snapshot.follows_cascade and table and table.key and self.queue.requirements.drops_deletes(db, name)
        )
        records = [truncate_record(head, 0, db, name, table)] if snapshot.truncates and not keeps_rows else []
        if table:
            known = self.outcome_of((db, name))
            records.append(SnapshotStart.of(head, len(records), db, name, table, known.indexes, known.charset))
        else:
            sql, outcome = f"DROP TABLE {quote(db)}.{quote(name)}", DdlOutcome(exists=False).pack()
            records.append(DdlRecord(*head, len(records), "ddl", db, name, sql, (DROPS_ROWS,), outcome))
        return snapshot._replace(ordinal=len(records)), pack_records(*records)

    def deletes(self, snapshot: QueuedSnapshot, table: Table, keys: Collection[Key]) -> tuple[QueuedSnapshot, bytes]:
        """Return the snapshot with these deletes counted, and their record. It must start a batch with a chunk."""
        images = [image for key in keys for image in (image_of(table, key), None)]
        record = RowsRecord(*self._head(snapshot), 0, 0, Op.DELETE, snapshot.ordinal, images)
        return snapshot._replace(ordinal=snapshot.ordinal + len(keys)), pack_records(record)

    def batch(
        self,
        snapshot: QueuedSnapshot,
        chunk: Chunk | None = None,
        start_records: bytes = b"",
        *,
        is_last: bool = False,
        ends_table: bool = False,
    ) -> RawBatch:
        """Return a batch with the chunk's rows. It saves `snapshot`, with those rows counted, as the progress.

        With `ends_table`, no row follows the chunk. With `is_last`, the snapshot is complete.
        """
        layouts, records, growth = [], start_records, 0
        if chunk and (chunk.count or start_records):
            layouts.append((0, chunk.layout))
        if chunk and chunk.count:
            growth = growth_of(chunk)
            marks = self.marks.of_chunk(snapshot, ends_table=ends_table) if self.marks else 0
            records += pack_chunk(chunk, 0, *self._head(snapshot), snapshot.ordinal, marks)
            snapshot = snapshot._replace(ordinal=snapshot.ordinal + chunk.count, rows=snapshot.rows + chunk.count)
        name = self.queue.put(snapshot)
        if is_last:
            self.queue.complete(name)
            if not (snapshot.is_dropped or snapshot.is_by_key):
                end = SnapshotEnd.of(self._head(snapshot), snapshot.ordinal, snapshot.db, snapshot.table)
                records += pack_records(end)
                whose = f" for {', '.join(snapshot.audience)}" * bool(snapshot.audience)
                log.info("The snapshot of %r%s is complete: %s.", snapshot.label, whose, counted(snapshot.rows, "row"))
        if records and snapshot.audience:
            self.queue.state.snapshot.audience = snapshot.audience
        return RawBatch(layouts, records, self.position, self.queue.state.take_changes(), growth=growth)

    def stale_notice(self, repair: QueuedSnapshot, audience: Audience) -> RawBatch:
        """Return a batch that tells these table destinations that a table is stale until this repair is complete."""
        head = record_head(self.queue.next_number(), self.position, self.server_id)
        if audience:
            self.queue.state.snapshot.audience = audience
        record = stale_notice(head, repair.db, repair.table)
        return RawBatch((), pack_records(record), self.position, self.queue.state.take_changes())

    def _head(self, snapshot: QueuedSnapshot) -> RecordHead:
        head = record_head(snapshot.number, self.position, self.server_id)
        return head._replace(tx=f"{head.tx}{CASCADE_REPAIR}") if snapshot.follows_cascade else head


class TableSnapshot:
    """The running snapshot of one table. It can be discarded at any time, since the queue holds its progress."""

    def __init__(self, emitter: SnapshotEmitter, pool: ConnectionPool, snapshot: QueuedSnapshot, table: Table) -> None:
        self._emitter = emitter
        self._pool = pool
        self._name = emitter.queue.name(snapshot.db, snapshot.table)
        self._table = table
        self._is_closed = False
        self._started = time.monotonic(), snapshot.rows
        self.estimate: int | None = None

    @property
    def snapshot(self) -> QueuedSnapshot:
        """The table's entry in the queue."""
        return self._emitter.queue.snapshots[self._name]

    def advance(self) -> Iterator[RawBatch | None]:
        """Between transactions, emit what is ready and start more reads. Raise ChunkReadError if one failed."""
        raise NotImplementedError

    def before_batch(self, batch: RawBatch, *, has_rows: bool) -> Iterator[RawBatch | None]:
        """Emit what must precede this binlog batch. `has_rows` says whether the batch may change the table."""
        return iter(())

    def on_batch(self, batch: RawBatch, changed_keys: ChangedKeys | None) -> None:
        """Handle a binlog batch that has rows of the table, just before it is emitted."""
        raise NotImplementedError

    def on_cascade(self, batch: RawBatch, exposures: Sequence[Exposure]) -> None:
        """Handle a binlog batch whose cascades may change the table, just before it is emitted."""
        raise NotImplementedError

    def close(self) -> None:
        """Abandon the reads that are in progress."""
        self._is_closed = True

    def stats(self, snapshot: QueuedSnapshot) -> dict[str, object]:
        """Return the progress for `status`. Any thread may call this."""
        since, first = self._started
        rows = self._rows_read(snapshot)
        rate = (rows - first) / max(time.monotonic() - since, 0.001)
        total = self.estimate if self.estimate is None else max(self.estimate, rows)
        left = round((total - rows) / rate) if total and total > rows and rate > 0 else None
        progress = {"rows": rows, "estimate": total, "rate": round(rate), "seconds_left": left}
        return {"table": snapshot.label, **progress, "audience": list(snapshot.audience)}

    def _rows_read(self, snapshot: QueuedSnapshot) -> int:
        return snapshot.rows

    def _is_wanted(self) -> bool:
        return not (self._is_closed or self._pool.is_closed)

    def _read_table_status(self, server: SourceServer) -> str:
        """Set the estimated row count, and return the table's engine."""
        sql = "SELECT TABLE_NAME, TABLE_ROWS, ENGINE FROM information_schema.TABLES"
        found = server.query(f"{sql} WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s", (self._table.db, self._table.name))
        _, rows, engine = max(found, key=lambda row: row[0] == self._table.name, default=(None, 0, ""))
        self.estimate = int(rows or 0)
        return str(engine).lower()
