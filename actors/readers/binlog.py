"""The reader of a live server's binlog."""

import tempfile
from collections import deque
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tailrace.actors.readers.snapshots.coordinator import SnapshotCoordinator
from tailrace.actors.readers.snapshots.marks import SnapshotMarks
from tailrace.actors.readers.snapshots.pool import RateLimiter
from tailrace.actors.readers.snapshots.repair import GapRepair
from tailrace.actors.readers.snapshots.table_snapshot import SnapshotEmitter
from tailrace.actors.readers.snapshots.watermarks import Watermark
from tailrace.actors.readers.stepped import ReadLoop, SteppedReader
from tailrace.actors.readers.stream.binlog_stream import BinlogStream
from tailrace.actors.readers.stream.schema_file import load_schema_file
from tailrace.actors.source.dump import ReplicaOptions
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.queue import SnapshotQueue
from tailrace.protocol.snapshot.requirements import SnapshotRequirements
from tailrace.protocol.state.reader_state import SnapshotRequest
from tailrace.protocol.table_filter import TableFilter


class BinlogReader(SteppedReader):
    """Returns each committed change on a MySQL or MariaDB server, in commit order. `Reader` gives the order of calls.

    Once started, it waits out any loss of its server, and resumes from the last batch that it returned.

    - `source`: the server's `mysql://` URL.
    - `tables`: patterns as for `--tables`. The default is the URL's database, or else all but the system databases.
    - `start`: where a new stream starts, as for `--from`. It is ignored after `resume_from()`.
    - `until_end`: finish after everything that was committed when the reader started.
    - `folder`: where data that is too large for memory is kept. The default is the system's temporary folder.
    - `replica`: the server id and the timeout of the binlog connection.
    - `waits`: also wait for a server that is unreachable at the start, instead of raising.
    - `starts_late`: `start()` may come long after `initialize()`, so it waits for the server as with `waits`.
    - `schema`: a file of SQL, as for `--schema`, that defines the tables which the server cannot describe.
    - `takes_snapshots`: snapshot each table that enters the stream with existing rows.
    - `has_replica`: there is a table destination, so snapshot each table whose rows DDL has changed.
    - `demands`: what the handlers require of snapshots.
    - `snapshot_rate`: the most rows per second that snapshots read.
    - `orders`: a deque of snapshot requests, to which any thread may append.
    - `after`: the previous reader in a chain, whose checks and warnings are not repeated.
    - `repair`: in a cluster, it snapshots every table for the table destinations after a seek or a skip.
    """

    _ends_after_snapshots = False
    _delivers_events = True

    def __init__(
        self,
        source: str | SourceUrl,
        *,
        tables: str = "",
        start: str = "now",
        until_end: bool = False,
        folder: Path | None = None,
        name: str = "binlog",
        replica: ReplicaOptions | None = None,
        waits: bool = False,
        starts_late: bool = False,
        schema: Path | None = None,
        takes_snapshots: bool = False,
        has_replica: bool = False,
        demands: SnapshotRequirements | None = None,
        snapshot_rate: int | None = None,
        orders: deque[SnapshotRequest] | None = None,
        after: "BinlogReader | None" = None,
        repair: GapRepair | None = None,
    ) -> None:
        super().__init__(name, folder)
        self._source = SourceUrl.parse(source) if isinstance(source, str) else source
        self._tables = TableFilter(tables.strip() or self._source.default_tables).text
        self._new_stream = partial(
            BinlogStream,
            self._source,
            self._tables,
            StartPosition.parse(start),
            until_end=until_end,
            replica=replica,
            requirements=demands,
            takes_snapshots=takes_snapshots,
        )
        self._waits = waits
        self._starts_late = starts_late
        self._schema = schema
        self._takes_snapshots = takes_snapshots
        self._after = after
        self._explained: set[Name] = after._explained if after else set()
        self._is_followed = False
        if after:
            after._is_followed = True
        self._has_table_destination = has_replica
        self._repair = repair
        self._requirements = demands
        self._rate_limiter = RateLimiter(snapshot_rate)
        self._requests = deque() if orders is None else orders
        self._stream: BinlogStream | None = None
        self._coordinator: SnapshotCoordinator | None = None

    def progress(self) -> dict[str, object] | None:
        """Return the progress of the snapshots as in `status`, or None if there are none. Any thread may call this."""
        return self._coordinator.progress() if self._coordinator and self.reason is None else None

    def may_miss_cascades(self, name: Name) -> bool:
        """Return whether the batches may not list every cascade into a table, since a foreign key is uncertain."""
        return bool(self._stream and self._stream.may_miss_cascades(name))

    def condition(self) -> dict[str, object] | None:
        """Return the state of the connection as in `status`, or None before `start()`. Any thread may call this."""
        return self._stream.condition() if self._stream else None

    def initialize(self) -> None:
        if not self._waits and not self._after:
            with SourceServer.connect(self._source) as server:
                server.check()
                if self._schema:
                    load_schema_file(self._schema, Catalog(server.dialect))

    def _prepare(self) -> ReadLoop:
        previous = self._after._stream if self._after else None
        stream = self._new_stream(self._checkpoint, self._open_spill, schema=self._schema, previous=previous)
        self._stream, repair = stream, self._repair
        stream.delivers_events = repair.delivers_events if repair else self._delivers_events
        stream.has_table_destination = lambda: (
            self._has_table_destination or bool(repair and repair.table_destinations())
        )
        if not (self._waits or self._starts_late or previous):
            stream.connect()
        return self._run(stream)

    def _run(self, stream: BinlogStream) -> ReadLoop:
        saved, repair = self._checkpoint, self._repair
        queue = SnapshotQueue(
            saved.reader_state,
            takes_snapshots=self._takes_snapshots,
            has_table_destination=self._has_table_destination,
            table_destinations=repair.table_destinations if repair else tuple,
            requirements=self._requirements,
            last_batch=repair.last_batch if repair else None,
            ignoring_cascades=repair.ignoring_cascades() if repair else (),
        )
        with ExitStack() as stack:
            folder = self._folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-snapshot-")))
            watermark = Watermark(saved.position or stream.checkpoint.position or Position("", 0), 0)
            emitter = SnapshotEmitter(
                queue, self._rate_limiter, folder, watermark, backlog=repair.backlog if repair else {}
            )
            if repair and repair.shows_snapshot_marks:
                emitter.marks = SnapshotMarks(queue, repair.table_destinations)
            self._coordinator = SnapshotCoordinator(stream, emitter, self._requests, saved, repair, self._explained)
            yield from self._coordinator.run(ends_when_done=self._ends_after_snapshots, is_followed=self._is_followed)
