"""Builds a new stream that starts at the oldest checkpoint, in which each cursor skips the changes that it has."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping

from tailrace.actors.handlers.builtin.snapshot_requirements import HandlerRequirements
from tailrace.actors.readers.stream.lookahead import LookAhead
from tailrace.actors.readers.stream.resume_point import ResumePoint, find_resume_point
from tailrace.actors.recovery.assessment import Assessment, SavedState
from tailrace.actors.recovery.points import known_points
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.source.errors import PurgedError, SourceConnectionError
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.actors.store.opening import origin_difference
from tailrace.protocol.binlog.events.header import position_key
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.binlog.transactions.recovery_targets import RECOVER_ALONE
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.state.reader_state import ReaderCheckpoint, ReaderState, RecoveryTarget, SnapshotRequest
from tailrace.protocol.state.recovery import (
    EVERY_TABLE,
    BinlogContext,
    RecoveredCursor,
    RecoveryPoint,
    UnfinishedSnapshots,
)
from tailrace.protocol.state.retention import Retention
from tailrace.protocol.state.store_metadata import Cursor, StoreMetadata
from tailrace.protocol.table_filter import TableFilter, quote

logger = logging.getLogger(__name__)

_SNAPSHOT_NUMBER_MARGIN = 1_000_000
"""Event ids hold a snapshot's number. The old stream may have used numbers that no checkpoint knows of."""


def rebuild(config: PipelineConfig, found: Assessment) -> tuple[StoreMetadata, ReaderState]:
    """Return the state of the new stream. This only reads the source."""
    points, records = known_points(config, found)
    if not records and not (points and found.saved):
        raise TailraceError(
            "no destination in --to has a checkpoint with a source position, so there is nothing to recover from.",
            code="recovery.no_checkpoint",
            hint="Check --to and --name. A checkpoint that a release without --recover wrote last cannot be used.\n"
            "To start a new stream, run without --recover.",
        )
    saved = [found.saved] if found.saved else []
    origins = [record.origin for record in records] or [each.metadata.origin for each in saved]
    for origin in origins:
        if difference := origin_difference(config, origin):
            message = f"the stream that wrote to the destinations {difference}."
            raise UsageError(message, code="state.origin_conflict", hint="Add --recover to the command that began it.")
    source = SourceUrl.parse(config.source[0], config.password)
    with SourceServer.connect(source) as server:
        server.check()
        patterns = config.tables.strip() or source.default_tables
        tables = TableFilter(patterns, ignore_case=bool(server.dialect.lower_case_table_names))
        resumed = aligned(_on_server(server, points, found.checkpoints), found.checkpoints)
        oldest = min(resumed.values(), key=lambda each: _order(each.position))
        start, catalog = _with_definitions(
            server, oldest._replace(state=ReaderState(oldest.state)), tables, found.saved
        )
    state = start.state
    if state.snapshot.unknown_until and not config.schema:
        _protect_kept_rows(config, [name for name in catalog.names() if tables.captures(*name)], catalog)
    for point in points.values():
        state.binlog.schema_files.update(point.context.schema_files)
    state.binlog.id_generation = max(point.context.id_generation for point in points.values())
    state.snapshot.patterns = (tables.text,) if config.snapshot != "never" else ()
    numbers = [*(each.last_snapshot for each in records), *(each.reader_state.snapshot.last_number for each in saved)]
    state.snapshot.last_number = max(numbers) + _SNAPSHOT_NUMBER_MARGIN
    seqs = [*(each.last for each in found.checkpoints.values()), *(each.seq for each in points.values())]
    seq = max([*seqs, *(each.metadata.end for each in saved)]) + 1
    metadata = StoreMetadata(os.urandom(16).hex(), origins[0], start.position, {}, seq, seq, seq)
    metadata.retention = Retention(deleted=seq)
    captured = [name for name in catalog.names() if tables.captures(*name)]
    for cursor in _cursors(config, points, found.saved):
        at, checkpoint = resumed.get(cursor, start), found.checkpoints.get(cursor)
        if cursor in resumed:
            pending = points[cursor].pending.joined(_newly_captured(points[cursor].context, captured))
            logger.info("%s resumes at %s%s.", cursor, at.position, _backfills_text(pending))
        else:
            pending = _without_position(config, cursor, is_new=not checkpoint and cursor not in points)
        metadata.cursors[cursor] = Cursor(seq)
        metadata.recovery.recovered[cursor] = RecoveredCursor(
            (checkpoint or Checkpoint("", 0))._replace(position=at.position)
        )
        if not checkpoint:
            metadata.recovery.points[cursor] = RecoveryPoint(seq, at.position, BinlogContext.of(at.state), pending)
        requests = tuple(_requests(cursor, pending))
        state.binlog.recovery_targets[cursor] = RecoveryTarget(at.position, at.state.binlog.file, requests)
    return metadata, state


def _on_server(
    server: SourceServer, points: Mapping[str, RecoveryPoint], checkpoints: Mapping[str, Checkpoint]
) -> dict[str, ResumePoint]:
    """Find each point in this server's binlog. A cursor without a checkpoint is left out if its point is purged."""
    resumed, errors = {}, []
    for cursor, point in points.items():
        context = point.context if point.position.rows else point.context._replace(open_transaction=None)
        try:
            saved = ReaderCheckpoint(point.position, context.as_state())
            resumed[cursor] = find_resume_point(server, saved, StartPosition.parse("now"))
        except TailraceError as error:
            if cursor in checkpoints or not isinstance(error, PurgedError):
                raise _not_on_server(cursor, error) from None
            errors.append(_not_on_server(cursor, error))
    if not resumed:
        raise errors[0]
    return resumed


def _not_on_server(cursor: str, error: TailraceError) -> TailraceError:
    """The usual hints name commands that need a stream's state."""
    if isinstance(error, SourceConnectionError):
        return error
    hint = (
        "Nothing is changed. If another server has that part of the binlog, connect to it.\n"
        "Otherwise leave that destination out of --to. To fill it again in a later run, add takeover=true to its URL."
    )
    return TailraceError(f"cannot recover {cursor}: {error.message}", code=error.code, hint=hint)


def _order(position: Position) -> tuple[object, int]:
    return position_key(position.file, position.offset), position.rows


def aligned(resumed: Mapping[str, ResumePoint], with_checkpoint: Collection[str]) -> dict[str, ResumePoint]:
    """Return the points that one stream can pass, although this server may have logged transactions in another order.

    A cursor without a checkpoint is left out if it does not fit, since a backfill can take the place of its position.
    """
    own = [point for cursor, point in resumed.items() if cursor in with_checkpoint]
    kept = {cursor: point for cursor, point in resumed.items() if cursor in with_checkpoint or _align([*own, point])}
    if not _align(kept.values()):
        cursor = next(cursor for cursor, point in kept.items() if point.needs_definitions)
        message = f"this server logged transactions in another order, so {cursor} is at no single position in it."
        raise TailraceError(message, code="recovery.cannot_align", hint=RECOVER_ALONE)
    return kept


def _align(points: Collection[ResumePoint]) -> bool:
    return len({each.position for each in points}) == 1 or not any(each.needs_definitions for each in points)


def _with_definitions(
    server: SourceServer, start: ResumePoint, tables: TableFilter, saved: SavedState | None
) -> tuple[ResumePoint, Catalog]:
    """Add the tables' definitions. If DDL has changed the server's since, a stale state may have older ones."""
    catalog = Catalog(server.dialect)
    look_ahead = LookAhead(server, catalog)
    for _ in look_ahead.load_all(server, start.position):
        pass
    # The catalog does not list the tables that were dropped with their database.
    may_lack_tables = any(map(tables.may_capture_in, look_ahead.changed_databases))
    if may_lack_tables or any(tables.captures(*name) and not catalog.definition(*name) for name in catalog.names()):
        if saved and (earlier := _saved_start(server, saved, start.position)):
            return earlier, catalog
        start.state.snapshot.unknown_until = server.status()[:2]
    start.state.apply(catalog.take_changes())
    return start, catalog


def _saved_start(server: SourceServer, saved: SavedState, latest: Position) -> ResumePoint | None:
    """Return the stale state's position and definitions, if the server's binlog leads from there to `latest`."""
    state = ReaderState(saved.reader_state)
    unknown_until = state.snapshot.unknown_until
    state.snapshot.clear()
    state.snapshot.unknown_until = unknown_until
    state.binlog.seek = state.binlog.skip = None
    state.binlog.recovery_targets.clear()
    try:
        point = find_resume_point(server, ReaderCheckpoint(saved.metadata.position, state), StartPosition.parse("now"))
    except TailraceError:
        return None
    return point if not point.needs_definitions and _order(point.position) <= _order(latest) else None


def _protect_kept_rows(config: PipelineConfig, captured: list[Name], catalog: Catalog) -> None:
    """An unknown table may be backfilled, which would remove rows that only the destinations still have."""
    requirements = HandlerRequirements(config.handler)
    for name in captured:
        if not catalog.definition(*name) and requirements.drops_deletes(*name):
            raise TailraceError(
                f"DDL has changed {'.'.join(name)!r} since the oldest checkpoint, so it needs a backfill. That would "
                "remove the deleted rows that a filter has kept.",
                code="recovery.needs_definition",
                hint="Nothing is changed. Put back a backup of the state folder, or give that table's definition "
                "before the DDL with --schema. Then run with --recover again.",
            )


def _cursors(config: PipelineConfig, points: Mapping[str, RecoveryPoint], saved: SavedState | None) -> list[str]:
    """Return this run's cursors, and any other whose position is known. A server's clients stand for the server."""
    declared = [client for clients in config.client_cursors.values() for client in clients]
    names = dict.fromkeys((*config.cursors, *config.consumer, *declared, *points))
    servers = {server for name in names if (server := config.server_of(name)) and server != name}
    for name in sorted(saved.metadata.cursors.keys() - names.keys() - servers) if saved else ():
        logger.warning("%s is not in --to, so its cursor is dropped. To bring it back, recover again with it.", name)
    return [name for name in names if name not in servers]


def _newly_captured(context: BinlogContext, captured: list[Name]) -> UnfinishedSnapshots:
    if not context.patterns:
        return UnfinishedSnapshots()
    former = TableFilter(context.patterns[-1], ignore_case=True)
    return UnfinishedSnapshots(tuple(name for name in captured if not former.captures(*name)))


def _without_position(config: PipelineConfig, cursor: str, *, is_new: bool) -> UnfinishedSnapshots:
    if is_new and config.snapshot == "never":
        logger.warning("No checkpoint knows of %s, so it gets the changes from the oldest checkpoint on.", cursor)
        return UnfinishedSnapshots()
    logger.warning("It is not known which changes %s has, so it gets a snapshot of every table.", cursor)
    return EVERY_TABLE


def _backfills_text(pending: UnfinishedSnapshots) -> str:
    names = [*(".".join(name) for name in (*pending.tables, *pending.targets)), *pending.patterns]
    if "" in names:
        return ", and gets a snapshot of every table"
    return f", and gets a snapshot of {', '.join(map(repr, dict.fromkeys(names)))}" if names else ""


def _requests(cursor: str, pending: UnfinishedSnapshots) -> Iterator[SnapshotRequest]:
    tables = [",".join(f"{quote(db)}.{quote(table)}" for db, table in pending.tables)] if pending.tables else []
    for patterns in (*tables, *pending.patterns):
        # The binlog has every delete since a known position, so a table that keeps deleted rows needs no truncate.
        yield SnapshotRequest.new(patterns, audience=(cursor,))._replace(removes_rows=not patterns)
    for target in pending.targets:
        yield SnapshotRequest.repair(cursor, target)._replace(removes_rows=False)
