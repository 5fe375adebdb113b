"""A seek or a skip leaves out or repeats changes. If the stream has a replica, every table is then copied again."""

import logging
import shlex
import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import msgpack

from tailrace.actors.readers.stream.binlog_stream import BinlogStream
from tailrace.actors.readers.stream.resume_point import ERA_NOTE
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.sql import accepts_stale, cursor_of, replicas_among
from tailrace.actors.source.errors import ServerError
from tailrace.actors.source.server import SourceServer
from tailrace.actors.store.database import SqliteStore
from tailrace.protocol.binlog.seek.start_position import SEEK_NOTE
from tailrace.protocol.binlog.transactions.assembler import FILE_NOTE, SKIP_NOTE
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position, ReaderCheckpoint
from tailrace.protocol.schema.catalog import Catalog, Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.snapshot.batch_changes import SnapshotOrigin, ddl_record
from tailrace.protocol.snapshot.queue import SnapshotQueue
from tailrace.protocol.snapshot.requests import SnapshotRequest
from tailrace.protocol.state.store_metadata import StoreMetadata
from tailrace.protocol.table_filter import quote

log = logging.getLogger(__name__)

_DENIED = (1044, 1142, 1143)


class _Gap(NamedTuple):
    command: str
    left: Position
    order_id: str | None = None
    """Set if several runs may see this gap, so that its order counts once."""
    replays: bool = False
    """The log that follows may have changes which destinations already hold."""


class Repair:
    """A replica belongs to the stream for as long as it has a cursor, whether or not this run has it in `--to`."""

    def __init__(self, config: PipelineConfig) -> None:
        self._config = config
        self._folder = StateFolder(config.state)

    def replicas(self) -> list[str]:
        return replicas_among(self._metadata().cursors)

    def last_batch(self) -> int:
        return self._metadata().end

    def order_copies(self, saved: ReaderCheckpoint, follower: BinlogStream, queue: SnapshotQueue) -> bytes:
        """Call before the first batch since `saved` is handed over. Returns the records that must lead that batch."""
        if not (gap := _gap_between(saved, follower.checkpoint)):
            return b""
        urls = replicas_among(self._config.to)
        accepting = [cursor_of(url, self._folder) for url in urls if accepts_stale(url)]
        replicas = [name for name in self.replicas() if name not in accepting]
        if not replicas:
            for name in accepting:
                log.warning("%s may differ from the source after this %s, as stale=accept allows.", name, gap.command)
            queue.see_gap()
            return b""
        history = follower.history
        known = {*Catalog(history.dialect, saved.notes).names(), *queue.strays}
        former = sorted(name for name in known if history.tables.captures(*name))
        self._require_select(follower, former, gap, replicas)
        order = SnapshotRequest.new("", tuple(former))
        if queue.obey(order._replace(id=gap.order_id or order.id), history.tables, history.catalog.names()):
            log.warning("Every table is copied again after this %s, to keep %s exact.", gap.command, replicas[0])
        # Old changes must not meet newer rows: a key that they move may be taken, and a column may have another type.
        return _truncates(former, follower, queue.next_number()) if gap.replays else b""

    def _require_select(
        self, follower: BinlogStream, tables: Sequence[Name], gap: _Gap, replicas: Sequence[str]
    ) -> None:
        """Besides failing to copy such a table, the stream would take one that it cannot see for dropped."""
        with SourceServer.connect(follower.source) as server:
            for db, table in tables:
                try:
                    server.query(f"SELECT * FROM {quote(db)}.{quote(table)} LIMIT 0")
                except ServerError as error:
                    if error.errno in _DENIED:
                        raise _unreadable(server, (db, table), gap, replicas) from None

    def _metadata(self) -> StoreMetadata:
        with closing(SqliteStore(self._folder, write=False)) as database:
            metadata = database.metadata()
        assert metadata
        return metadata


def _gap_between(saved: ReaderCheckpoint, now: ReaderCheckpoint) -> _Gap | None:
    left, notes = saved
    if left is None or now.position is None:
        return None
    if SEEK_NOTE in notes:
        went_back = int(now.notes[ERA_NOTE]) != int(notes.get(ERA_NOTE, 0))
        has_moved = went_back or now.position[:2] != left[:2] or now.notes.get(FILE_NOTE) != notes.get(FILE_NOTE)
        return _Gap("seek", left, replays=went_back and notes[SEEK_NOTE] != b"now") if has_moved else None
    if SKIP_NOTE in notes and msgpack.unpackb(notes[SKIP_NOTE]) == [left.file, left.offset]:
        return _Gap("skip", left, f"skip {int(notes.get(ERA_NOTE, 0))} {left.file}:{left.offset}")
    return None


def _truncates(tables: Sequence[Name], follower: BinlogStream, number: int) -> bytes:
    """Each record has the table's definition at the new position, if that is known."""
    position = follower.checkpoint.position
    assert position
    origin = SnapshotOrigin(
        f"snapshot-{number}", time.time_ns() // 1000, position.file, position.offset, follower.server_id
    )
    records = []
    for ordinal, (db, name) in enumerate(tables):
        definition = follower.history.catalog.definition(db, name)
        table = definition.visible() if definition else None
        outcome = DdlOutcome(table, sources=table and tuple(column.name for column in table.columns))
        sql = f"TRUNCATE TABLE {quote(db)}.{quote(name)}"
        records.append(ddl_record(origin, ordinal, Change("truncate", db, name, (), outcome), sql))
    return b"".join(records)


def _unreadable(server: SourceServer, name: Name, gap: _Gap, replicas: Sequence[str]) -> TailraceError:
    user, _, host = server.query("SELECT CURRENT_USER()")[0][0].rpartition("@")
    lines = [
        f"after this {gap.command}, every table must be copied again to keep {', '.join(replicas)} exact, but the "
        f"account may not read {'.'.join(name)!r}. The {gap.command} has not taken effect.",
        f"Allow it, and run again: GRANT SELECT ON {quote(name[0])}.* TO {quote(user)}@{quote(host)};",
    ]
    if gap.command == "seek" and not gap.left.rows:
        lines.append(f"To stay where the stream stood, run: tailrace seek {shlex.quote(str(gap.left))}")
    lines.append("To go on with wrong rows, have each replica in --to, with stale=accept in its URL.")
    return TailraceError("\n".join(lines))
