"""Where a stream goes on in a server's log: at its start, where it stopped, on a replica, or where a seek says."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import msgpack

from tailrace.actors.source import failover
from tailrace.actors.source.clusters import is_same_server
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.actors.source.search import PositionSearch
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.binlog.events.header import place
from tailrace.protocol.binlog.gtid import parse_gtids
from tailrace.protocol.binlog.seek.start_position import SEEK_NOTE, StartPosition
from tailrace.protocol.binlog.transactions.assembler import FILE_NOTE, HORIZON_NOTE, SKIP_NOTE
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position, ReaderCheckpoint

log = logging.getLogger(__name__)

SERVER_NOTE = "log/server"
"""The identity of the server that the position's file and offset belong to."""
HOST_NOTE = "log/host"
"""Where that server was last reached."""
ANONYMOUS_NOTE = "log/anonymous"
"""Present if that server gave its transactions no GTIDs, so that the position's set does not tell what was read."""
PARTIAL_NOTE = "log/partial"
"""The name of the transaction that the position's `rows` count in."""
ERA_NOTE = "log/era"
"""See `eras`."""


class ResumePoint(NamedTuple):
    position: Position
    notes: Mapping[str, bytes | None]
    """Changes, which must become durable together with the position."""
    needs_definitions: bool = False
    """The stream's definitions are not those of this place, and `notes` deletes them."""


def take_bearings(
    server: SourceServer, checkpoint: ReaderCheckpoint, start: StartPosition, *, is_torn: bool = False
) -> ResumePoint:
    """Raises TailraceError if the stream cannot go on here. With `is_torn`, the position's file broke off after it."""
    position, notes = checkpoint
    here: dict[str, bytes | None] = {
        SERVER_NOTE: server.identity.encode(),
        HOST_NOTE: str(server.source.hosts[0]).encode(),
        ANONYMOUS_NOTE: None if server.has_gtids else b"",
    }
    if position is None:
        return ResumePoint(server.locate(start), here | _horizon(server, start.kind == "gtid"), True)
    former = notes.get(SERVER_NOTE, server.identity.encode()).decode()
    is_same = is_same_server(former, server.identity)
    if SEEK_NOTE in notes:
        start = StartPosition.parse(notes[SEEK_NOTE].decode())
        found = _sought(server, start)
        era = int(notes.get(ERA_NOTE, 0)) + (not is_same or not _is_later(server, found, position))
        changes = _without(notes, "log/", "schema/") | here | _horizon(server, start.kind == "gtid")
        return ResumePoint(found, changes | {SEEK_NOTE: None, ERA_NOTE: b"%d" % era}, True)
    if is_same:
        server.confirm(position)
        if is_torn:
            position = PositionSearch(server).past_tear(position)
        return ResumePoint(position, {key: value for key, value in here.items() if notes.get(key) != value})
    if ANONYMOUS_NOTE in notes:
        position = position._replace(gtids=None)
    found, is_exact = failover.translate_position(server, position, former, notes.get(PARTIAL_NOTE, b"").decode())
    log.warning("The stream moves by its GTIDs to another server, at %s.", server.source.hosts[0])
    # Notes that name a file or an offset mean nothing on this server.
    changes = _without(notes, FILE_NOTE, SKIP_NOTE, *(() if is_exact else ("schema/",)))
    return ResumePoint(found, changes | here | _horizon(server, not is_exact), not is_exact)


def awaits_offset(checkpoint: ReaderCheckpoint, start: StartPosition) -> bool:
    """Whether the stream's place is yet to be found from a FILE:POS, which is another place in each server's log."""
    position, notes = checkpoint
    if position is None:
        return start.kind == "position"
    return SEEK_NOTE in notes and StartPosition.parse(notes[SEEK_NOTE].decode()).kind == "position"


def _sought(server: SourceServer, start: StartPosition) -> Position:
    try:
        return server.locate(start)
    except SourceConnectionError:
        raise
    except TailraceError as error:
        raise TailraceError(str(error).replace("--from ", "tailrace seek ")) from None


def _is_later(server: SourceServer, found: Position, left: Position) -> bool:
    """Whether no transaction after `found` can have the name of one before `left`."""
    before, after = (parse_gtids(each.gtids or "", mariadb=server.dialect.mariadb) for each in (left, found))
    return not left.rows and place(found.file, found.offset) >= place(left.file, left.offset) and before <= after


def _horizon(server: SourceServer, is_needed: bool) -> dict[str, bytes | None]:
    return {HORIZON_NOTE: msgpack.packb(server.status()[:2]) if is_needed else None}


def _without(notes: Mapping[str, bytes], *prefixes: str) -> dict[str, bytes | None]:
    return {key: None for key in notes if key.startswith(prefixes)}
