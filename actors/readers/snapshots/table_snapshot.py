"""What the copy of a table with a key shares with that of one without."""

import logging
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from tailrace.actors.readers.snapshots.pool import ConnectionPool
from tailrace.actors.readers.snapshots.rate_limiter import RateLimiter
from tailrace.actors.readers.snapshots.watermarks import Watermark
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.plural import counted
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.effects import DROPS_ROWS
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import SnapshotOrigin, ddl_record
from tailrace.protocol.snapshot.changed_keys import ChangedKeys
from tailrace.protocol.snapshot.queue import QueuedSnapshot, SnapshotQueue, sql_name
from tailrace.protocol.snapshot.records import Chunk, growth_of, record_of

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 20
"""What a chunk should come to, with its growth on decoding. It is cut off at four times that."""


@dataclass
class Outlet:
    """Where the stream stands, and the way to put a copy's records there. Other threads only read `mark`."""

    queue: SnapshotQueue
    pace: RateLimiter
    mark: Watermark
    server_id: int = 0
    secret: bytes = field(default_factory=lambda: os.urandom(32), repr=False)
    """Encrypts the files of tables with hidden columns. It is never saved."""

    @property
    def position(self) -> Position:
        return self.mark.position

    def notes(self) -> RawBatch:
        return RawBatch((), b"", self.position, self.queue.take_notes())

    def begin(self, copy: QueuedSnapshot, table: Table | None) -> tuple[QueuedSnapshot, bytes]:
        """The copy with its number, and its first records. Without `table`, they say that it is gone."""
        copy = self.queue.begin(copy)
        name, origin = (copy.db, copy.table), self._origin(copy)
        outcome = DdlOutcome(table, sources=table and tuple(column.name for column in table.columns))
        changes = [(Change("truncate", *name, (), outcome), f"TRUNCATE TABLE {sql_name(copy)}")] * copy.clears
        if table:
            changes.append((Change("ddl", *name, (), outcome), ""))
        else:
            changes.append(
                (Change("ddl", *name, (DROPS_ROWS,), DdlOutcome(exists=False)), f"DROP TABLE {sql_name(copy)}")
            )
        records = b"".join(ddl_record(origin, ordinal, *each) for ordinal, each in enumerate(changes))
        return copy._replace(ordinal=len(changes)), records

    def batch(
        self, copy: QueuedSnapshot, chunk: Chunk | None = None, opening: bytes = b"", *, is_last: bool = False
    ) -> RawBatch:
        """Makes `copy`, with the chunk counted in, the state that goes with this batch."""
        layouts, records, growth = [], opening, 0
        if chunk and chunk.count:
            layouts.append((0, chunk.layout))
            growth = growth_of(chunk)
            records += record_of(chunk, 0, *self._origin(copy), copy.ordinal)
            copy = copy._replace(ordinal=copy.ordinal + chunk.count, rows=copy.rows + chunk.count)
        name = self.queue.put(copy)
        if is_last:
            self.queue.drop(name)
            if not copy.is_gone:
                records += ddl_record(self._origin(copy), copy.ordinal, Change("ddl", copy.db, copy.table), "")
                log.info("Copied %r: %s.", copy.label, counted(copy.rows, "row"))
        return RawBatch(layouts, records, self.position, self.queue.take_notes(), growth=growth)

    def _origin(self, copy: QueuedSnapshot) -> SnapshotOrigin:
        position = self.position
        return SnapshotOrigin(
            f"snapshot-{copy.number}", time.time_ns() // 1000, position.file, position.offset, self.server_id
        )


class TableSnapshot:
    """The work under way on one table. It can be thrown away at any moment, since the agenda has all that lasts."""

    def __init__(self, outlet: Outlet, pool: ConnectionPool, copy: QueuedSnapshot, table: Table) -> None:
        self._outlet = outlet
        self._pool = pool
        self._name = outlet.queue.name(copy.db, copy.table)
        self._table = table
        self._is_closed = False
        self._began = time.monotonic(), copy.rows
        self.estimate: int | None = None

    @property
    def copy(self) -> QueuedSnapshot:
        return self._outlet.queue.copies[self._name]

    def advance(self) -> Iterator[RawBatch | None]:
        """Between transactions: hand over what is ready, and start what there is room for. Raises Setback."""
        raise NotImplementedError

    def before(self, batch: RawBatch, *, is_touched: bool) -> Iterator[RawBatch | None]:
        """Hand over what has to precede this batch of the log."""
        return iter(())

    def see(self, batch: RawBatch, touches: ChangedKeys | None) -> None:
        """This batch of the log, which has rows of the table, is handed over next."""
        raise NotImplementedError

    def close(self) -> None:
        self._is_closed = True

    def figures(self, copy: QueuedSnapshot) -> dict[str, object]:
        """For `status`; any thread may ask."""
        since, first = self._began
        rows = self._rows_read(copy)
        rate = (rows - first) / max(time.monotonic() - since, 0.001)
        total = self.estimate if self.estimate is None else max(self.estimate, rows)
        left = round((total - rows) / rate) if total and total > rows and rate > 0 else None
        return {"table": copy.label, "rows": rows, "estimate": total, "rate": round(rate), "seconds_left": left}

    def _rows_read(self, copy: QueuedSnapshot) -> int:
        return copy.rows

    def _is_wanted(self) -> bool:
        return not (self._is_closed or self._pool.is_closed)

    def _look_up(self, server: SourceServer) -> str:
        """Sets the estimate, and gives the table's engine."""
        sql = "SELECT TABLE_NAME, TABLE_ROWS, ENGINE FROM information_schema.TABLES"
        found = server.query(f"{sql} WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s", (self._table.db, self._table.name))
        _, rows, engine = max(found, key=lambda row: row[0] == self._table.name, default=(None, 0, ""))
        self.estimate = int(rows or 0)
        return str(engine).lower()
