"""This module scans a binlog, without decoding its rows, for statements and for positions where a stream may start.

Every supported server opens each transaction with a GTID event, an anonymous one if GTIDs are off.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog._packets import find_events
from tailrace.protocol.binlog.events.gtid_event import GTID_EVENT_TYPES, read_tagged
from tailrace.protocol.binlog.events.header import ARTIFICIAL_F, HEADER, BinlogEvent, FormatDescription, follow_rotation
from tailrace.protocol.binlog.events.header import EventType as T
from tailrace.protocol.binlog.gtid import GtidSet, decode_gtids, source_name
from tailrace.protocol.binlog.transactions._scan import Skimmer
from tailrace.protocol.errors import MalformedError

STATEMENTS = (T.QUERY, T.QUERY_COMPRESSED)
_GTID_LISTS = bytes([T.PREVIOUS_GTIDS, T.GTID_LIST])
_BOUNDARIES = bytes([*GTID_EVENT_TYPES, *_GTID_LISTS, T.STOP, T.ROTATE, T.FORMAT_DESCRIPTION, T.BINLOG_CHECKPOINT])


def skim(skimmer: Skimmer, data: bytes, *, follow_rotations: bool = True) -> Iterator[BinlogEvent]:
    """Yield the events that `skimmer` stops at. While the caller holds one, `skimmer` gives its position."""
    at = 0
    try:
        while (at := skimmer.skim(data, at)) < len(data):
            event = BinlogEvent.at(data, at, skimmer.checksum)
            at += event.size
            if event.type == T.FORMAT_DESCRIPTION:
                skimmer.checksum = FormatDescription.of(event).checksum
            elif event.type == T.ROTATE and follow_rotations:
                follow_rotation(skimmer, event)
            else:
                yield event
    except MalformedError as error:
        raise errors.damaged(f"{skimmer.file}:{skimmer.start}", error, from_files=not follow_rotations) from None


class Boundary(NamedTuple):
    """The start of a transaction, or of an event that lies between transactions.

    `time` is in microseconds since 1970. If `precise`, it is when the transaction was logged; otherwise it is the
    second in which its last statement began. `previous` is set for the event that lists the GTIDs before this file.
    """

    offset: int
    time: int
    transaction: bool = False
    gtid: str | None = None
    precise: bool = False
    previous: GtidSet | None = None


class BoundaryScanner:
    """Finds the boundaries in what a server sends of one file. `offset` is how far the file has been read."""

    def __init__(self, offset: int) -> None:
        self.offset = offset
        self.left_file = False
        self._described = False

    def feed(self, events: bytes) -> Iterator[Boundary]:
        """Yield the boundaries among whole events. Set `left_file` and stop if the server moves to the next file."""
        for at in find_events(events, _BOUNDARIES):
            seconds, kind, server_id, size, end, flags = HEADER.unpack_from(events, at)
            self._described |= kind == T.FORMAT_DESCRIPTION
            if not end or flags & ARTIFICIAL_F:
                if kind == T.ROTATE and self._described:
                    self.left_file = True
                    return
                continue
            # The header has only the low 32 bits of the offset. A heartbeat's is that of the last event sent.
            step = (end - self.offset) % 2**32
            if kind == T.FORMAT_DESCRIPTION and end <= self.offset:
                continue
            self.offset += step
            if kind not in _BOUNDARIES:
                continue
            start, time, body = self.offset - size, seconds * 1_000_000, events[at + HEADER.size : at + size]
            if kind in GTID_EVENT_TYPES:
                try:
                    gtid, logged = _read_gtid(kind, server_id, body)
                except (struct.error, MalformedError):
                    raise MalformedError(f"the GTID event at offset {start} is damaged") from None
                yield Boundary(start, logged or time, True, gtid, bool(logged))
            elif kind in _GTID_LISTS:
                yield Boundary(start, time, previous=decode_gtids(body, mariadb=kind == T.GTID_LIST))
            else:
                yield Boundary(start, time)


def _read_gtid(kind: int, server_id: int, body: bytes) -> tuple[str | None, int]:
    """Return a transaction's GTID, and its immediate_commit_timestamp or 0."""
    if kind == T.MARIADB_GTID:
        number, domain = struct.unpack_from("<QI", body)
        return f"{domain}-{server_id}-{number}", 0
    if kind == T.TAGGED_GTID:
        source, number, logged, _ = read_tagged(body)
        return f"{source}:{number}", logged
    uuid, number = struct.unpack_from("<x16sQ", body)
    # MySQL 5.7's body ends at 42, or at 46 with its checksum. The timestamp's top bit is a flag.
    logged = int.from_bytes(body[42:49], "little") & 2**55 - 1 if len(body) >= 49 else 0
    return f"{source_name(uuid)}:{number}" if kind == T.GTID else None, logged
