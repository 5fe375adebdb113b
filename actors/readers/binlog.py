"""The reader of a live server's log."""

import tempfile
from collections import deque
from contextlib import ExitStack
from pathlib import Path

from tailrace.actors.readers.snapshots.coordinator import SnapshotCoordinator
from tailrace.actors.readers.snapshots.rate_limiter import RateLimiter
from tailrace.actors.readers.snapshots.repair import Repair
from tailrace.actors.readers.stepped import SteppedReader, Work
from tailrace.actors.readers.stream.binlog_stream import BinlogStream
from tailrace.actors.readers.stream.schema_file import read_schema_file
from tailrace.actors.source.dump import Replica
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.snapshot.queue import SnapshotQueue
from tailrace.protocol.snapshot.requests import SnapshotRequest
from tailrace.protocol.snapshot.requirements import SnapshotRequirements
from tailrace.protocol.table_filter import TableFilter


class BinlogReader(SteppedReader):
    """Hands over each committed change to `tables`, in commit order.

    `tables` defaults to the URL's database, else to all but the system's. `start` counts only in a new stream.
    With `until_end` it finishes once it has handed over all that was committed when it started.
    Transactions too large for memory wait in `folder`, or else in the system's temporary folder.
    Once started it outwaits any loss of its server; with `waits`, it does so from the first.

    It copies the tables that `orders` name, at up to `snapshot_rate` rows a second. With `takes_snapshots` it also
    copies those that come into the stream with rows, and with `has_replica` those whose rows DDL has changed.
    In a cluster, `repair` knows the stream's replicas, and has every table copied for them after a seek or a skip.
    `after` is the reader before it in a chain, whose checks and warnings it does not repeat.
    """

    _ends_with_copies = False

    def __init__(
        self,
        source: str | SourceUrl,
        *,
        tables: str = "",
        start: str = "now",
        until_end: bool = False,
        folder: Path | None = None,
        name: str = "binlog",
        replica: Replica | None = None,
        waits: bool = False,
        schema: Path | None = None,
        takes_snapshots: bool = False,
        has_replica: bool = False,
        demands: SnapshotRequirements | None = None,
        snapshot_rate: int | None = None,
        orders: deque[SnapshotRequest] | None = None,
        after: "BinlogReader | None" = None,
        repair: Repair | None = None,
    ) -> None:
        super().__init__(name, folder)
        self._source = SourceUrl.parse(source) if isinstance(source, str) else source
        self._tables = TableFilter(tables.strip() or self._source.default_tables).text
        self._start = StartPosition.parse(start)
        self._until_end = until_end
        self._replica = replica
        self._waits = waits
        self._schema = schema
        self._takes_snapshots = takes_snapshots
        self._after = after
        self._has_replica = has_replica
        self._repair = repair
        self._demands = demands
        self._pace = RateLimiter(snapshot_rate)
        self._orders = deque() if orders is None else orders
        self._follower: BinlogStream | None = None
        self._copier: SnapshotCoordinator | None = None

    def progress(self) -> dict[str, object] | None:
        """Of the copies under way, for `status`; any thread may ask."""
        return self._copier.progress() if self._copier else None

    def condition(self) -> dict[str, object] | None:
        """For `status`; any thread may ask."""
        return self._follower.condition() if self._follower else None

    def initialize(self) -> None:
        if not self._waits and not self._after:
            with SourceServer.connect(self._source) as server:
                server.check()
                if self._schema:
                    read_schema_file(self._schema, Catalog(server.dialect))

    def _prepare(self) -> Work:
        continues = bool(self._after and self._after._follower)
        self._follower = follower = BinlogStream(
            self._source,
            self._tables,
            self._start,
            self._checkpoint,
            self._open_spill,
            until_end=self._until_end,
            replica=self._replica,
            schema=None if continues else self._schema,
            continues=continues,
        )
        if self._after and self._after._follower:
            follower.warnings = self._after._follower.warnings
        if not self._waits and not continues:
            follower.connect()
        return self._copy_and_follow(follower)

    def _copy_and_follow(self, follower: BinlogStream) -> Work:
        saved, repair = self._checkpoint, self._repair
        has_replica = self._has_replica or bool(repair and repair.replicas())
        queue = SnapshotQueue(
            saved.notes, takes_snapshots=self._takes_snapshots, has_replica=has_replica, demands=self._demands
        )
        queue.last_batch = repair.last_batch if repair else None
        with ExitStack() as stack:
            folder = self._folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-copy-")))
            self._copier = SnapshotCoordinator(
                follower,
                queue,
                self._orders,
                self._pace,
                folder,
                ends=self._ends_with_copies,
                saved=saved,
                repair=repair,
            )
            yield from self._copier.run()
