"""Finds where a stream continues on a server: at its start, at its position, after a failover, or after a seek."""

import logging
from typing import NamedTuple

from tailrace.actors.source import failover
from tailrace.actors.source.clusters import is_same_server
from tailrace.actors.source.search import PositionSearch
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.binlog.gtid import parse_gtids
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.position import Position
from tailrace.protocol.snapshot.batch_changes import is_at_or_past
from tailrace.protocol.state.reader_state import ReaderCheckpoint, ReaderState

log = logging.getLogger(__name__)


class ResumePoint(NamedTuple):
    """A position on one server, and the reader state that must become durable together with it."""

    position: Position
    state: ReaderState
    needs_definitions: bool
    """The saved table definitions do not apply at this position, so `state` has none."""


def find_resume_point(
    server: SourceServer, checkpoint: ReaderCheckpoint, start: StartPosition, *, is_truncated: bool = False
) -> ResumePoint:
    """Return where the stream continues on this server, or raise TailraceError if it cannot.

    `start` applies to a new stream. With `is_truncated`, the position's file ends inside an event after it.
    """
    position, state = checkpoint.position, ReaderState(checkpoint.reader_state)
    binlog = state.binlog
    former = binlog.server or server.identity
    is_same = is_same_server(former, server.identity)
    needs_definitions = True
    if position is None:
        found = server.locate(start)
        binlog.gtid_dedup_until = server.status()[:2] if start.kind == "gtid" else None
    elif binlog.seek:
        start = StartPosition.parse(binlog.seek)
        try:
            found = server.locate(start, option=command("seek"))
        except UsageError as error:  # An earlier `seek` gave this position, so this run's usage is not wrong.
            raise TailraceError(error.message, code=error.code, hint=error.hint) from None
        generation = binlog.id_generation + (not is_same or not _is_later(server, found, position))
        binlog.clear()
        binlog.id_generation = generation
        binlog.gtid_dedup_until = server.status()[:2] if start.kind == "gtid" else None
    elif is_same:
        server.confirm(position)
        found = PositionSearch(server).skip_truncated_tail(position) if is_truncated else position
        needs_definitions = False
    elif binlog.recovery_targets:
        message = f"the source has failed over to {server.source.hosts[0]} before the recovery was complete."
        raise TailraceError(message, code="recovery.interrupted", hint="Run again with --recover. Nothing is lost.")
    else:
        position = position._replace(gtids=None) if binlog.is_anonymous else position
        found, is_exact = failover.translate_position(server, position, former, binlog.open_transaction or "")
        log.warning("The stream fails over by its GTIDs to another server, at %s.", server.source.hosts[0])
        # The old server's files and offsets mean nothing on this one.
        binlog.file = binlog.skip = None
        binlog.gtid_dedup_until = None if is_exact else server.status()[:2]
        needs_definitions = not is_exact
    if needs_definitions:
        state.schema.clear()
    binlog.server, binlog.host, binlog.is_anonymous = server.identity, str(server.source.hosts[0]), not server.has_gtids
    return ResumePoint(found, state, needs_definitions)


def starts_at_offset(checkpoint: ReaderCheckpoint, start: StartPosition) -> bool:
    """Return whether the stream is about to start from a FILE:POS, which means something else on each server."""
    if checkpoint.position is None:
        return start.kind == "position"
    seek = checkpoint.reader_state.binlog.seek
    return seek is not None and StartPosition.parse(seek).kind == "position"


def _is_later(server: SourceServer, found: Position, left: Position) -> bool:
    """Return whether no transaction after `found` can have the name of one before `left`."""
    before, after = (parse_gtids(each.gtids or "", mariadb=server.dialect.mariadb) for each in (left, found))
    return not left.rows and is_at_or_past(found, left) and before <= after
