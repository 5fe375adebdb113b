"""A seek or a skip omits or repeats changes. If the stream has a table destination, every table needs a snapshot."""

import logging
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from tailrace.actors.readers.snapshots.table_snapshot import record_head, truncate_record
from tailrace.actors.readers.stream.binlog_stream import BinlogStream
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.options import any_format_has
from tailrace.actors.sinks.registry import capabilities_of, table_cursors
from tailrace.actors.source.errors import ServerError
from tailrace.actors.source.hints import account_of
from tailrace.actors.source.server import SourceServer
from tailrace.actors.store import admin
from tailrace.protocol.batch.records import pack_records
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.queue import SnapshotQueue
from tailrace.protocol.snapshot.records import REPEATS_CHANGES
from tailrace.protocol.state.reader_state import ReaderCheckpoint, SnapshotRequest
from tailrace.protocol.state.store_metadata import StoreMetadata
from tailrace.protocol.table_filter import quote

log = logging.getLogger(__name__)

_DENIED = (1044, 1142, 1143)


class _Gap(NamedTuple):
    """A seek or a skip, and the position that the stream left."""

    command: str
    left: Position
    request_id: str | None = None
    """It is set if several runs may see this gap, so that its request is served only once."""
    replays: bool = False
    """The binlog that follows may have changes which destinations already hold."""


class GapRepair:
    """Keeps table destinations exact across a gap. One counts while it has a cursor, even if it is not in `--to`."""

    def __init__(self, config: PipelineConfig) -> None:
        self._config = config
        self.delivers_events = config.delivers_events
        self.shows_snapshot_marks = any_format_has(config, "snapshot.markers")
        self.backlog: dict[str, int] = {}
        """The store's latest counts for `SnapshotEmitter.backlog`. The dispatcher keeps them up to date."""

    def cursors(self) -> list[str]:
        """Return the stream's cursors."""
        return list(self._metadata().cursors)

    def table_destinations(self) -> list[str]:
        """Return the cursors of the stream's table destinations."""
        return table_cursors(self.cursors())

    def ignoring_cascades(self) -> list[str]:
        """Return the cursors of this run's table destinations that do not follow cascades."""
        destinations = zip(self._config.cursors, self._config.to, strict=True)
        return [cursor for cursor, url in destinations if capabilities_of(url).ignores_cascades]

    def last_batch(self) -> int:
        """Return the number of the store's latest batch."""
        return self._metadata().end

    def queue_snapshots(self, saved: ReaderCheckpoint, stream: BinlogStream, queue: SnapshotQueue) -> bytes:
        """Call this before the first batch since `saved` is emitted. Return records that must precede that batch."""
        if not (gap := _gap_between(saved, stream.checkpoint)):
            return b""
        destinations = zip(self._config.cursors, self._config.to, strict=True)
        may_be_stale = [cursor for cursor, url in destinations if capabilities_of(url).accepts_stale]
        exact = [cursor for cursor in self.table_destinations() if cursor not in may_be_stale]
        if not exact:
            for name in may_be_stale:
                log.warning("%s may differ from the source after this %s, as stale=accept allows.", name, gap.command)
            queue.on_gap()
            return b""
        history = stream.history
        known = {*Catalog(history.dialect, saved.reader_state).names(), *queue.state.snapshot.unlisted_tables}
        former = sorted(name for name in known if history.tables.captures(*name))
        _require_select(stream, former, gap, exact)
        queue.on_gap()
        request = SnapshotRequest.new("", tuple(former), tuple(exact))
        if queue.serve(request._replace(id=gap.request_id or request.id), history.tables, history.catalog.names()):
            log.warning("Every table gets a new snapshot after this %s, to keep %s exact.", gap.command, exact[0])
        # Old changes must not be applied to newer rows: a moved key may be taken, and a column may have another type.
        if not (gap.replays and former):
            return b""
        queue.state.snapshot.audience = request.audience
        return _truncates(former, stream, queue.next_number())

    def _metadata(self) -> StoreMetadata:
        metadata = admin.read_metadata(self._config.state)
        assert metadata
        return metadata


def _gap_between(saved: ReaderCheckpoint, now: ReaderCheckpoint) -> _Gap | None:
    left, before, after = saved.position, saved.reader_state.binlog, now.reader_state.binlog
    if left is None or now.position is None:
        return None
    if before.seek:
        went_back = after.id_generation != before.id_generation
        has_moved = went_back or now.position[:2] != left[:2] or after.file != before.file
        return _Gap("seek", left, replays=went_back and before.seek != "now") if has_moved else None
    if before.skip == (left.file, left.offset):
        return _Gap("skip", left, f"skip {before.id_generation} {left.file}:{left.offset}")
    return None


def _truncates(tables: Sequence[Name], stream: BinlogStream, number: int) -> bytes:
    position = stream.checkpoint.position
    assert position
    head, records = record_head(number, position, stream.server_id), []
    for ordinal, name in enumerate(tables):
        definition = stream.history.catalog.definition(*name)
        table = definition.visible() if definition else None
        records.append(truncate_record(head, ordinal, *name, table, (REPEATS_CHANGES,)))
    return pack_records(*records)


def _require_select(stream: BinlogStream, tables: Sequence[Name], gap: _Gap, cursors: Sequence[str]) -> None:
    """Without SELECT a snapshot would fail, and a table that the account cannot see would be reported as dropped."""
    with SourceServer.connect(stream.source) as server:
        for db, table in tables:
            try:
                server.query(f"SELECT * FROM {quote(db)}.{quote(table)} LIMIT 0")
            except ServerError as error:
                if error.errno in _DENIED:
                    raise _select_denied(server, (db, table), gap, cursors) from None


def _select_denied(server: SourceServer, name: Name, gap: _Gap, cursors: Sequence[str]) -> TailraceError:
    hints = [f"Allow it, and run again: GRANT SELECT ON {quote(name[0])}.* TO {account_of(server)};"]
    if gap.command == "seek" and not gap.left.rows:
        hints.append(f"To stay at the stream's position, run: {command('seek ' + shlex.quote(str(gap.left)))}")
    hints.append("To continue with wrong rows, put each table destination in --to, with stale=accept in its URL.")
    message = (
        f"after this {gap.command}, every table needs a new snapshot to keep {', '.join(cursors)} exact, but the "
        f"account may not read {'.'.join(name)!r}. The {gap.command} has not taken effect."
    )
    return TailraceError(message, code="snapshot.select_denied", hint="\n".join(hints))
