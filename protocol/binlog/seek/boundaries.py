"""The places in a server's log where a stream may start, found without reading any rows.

Every supported server opens each transaction with a GTID event, an anonymous one if GTIDs are off.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tailrace.protocol.binlog._packets import find_events
from tailrace.protocol.binlog.events.gtid_event import read_tagged
from tailrace.protocol.binlog.gtid import GtidSet, decode_gtids, source_name
from tailrace.protocol.errors import MalformedError

STOP_EVENT = 3
ROTATE_EVENT = 4
FORMAT_DESCRIPTION_EVENT = 15
GTID_LOG_EVENT = 33
ANONYMOUS_GTID_LOG_EVENT = 34
PREVIOUS_GTIDS_LOG_EVENT = 35
GTID_TAGGED_LOG_EVENT = 42
BINLOG_CHECKPOINT_EVENT = 161
MARIADB_GTID_EVENT = 162
GTID_LIST_EVENT = 163
LOG_EVENT_ARTIFICIAL_F = 0x20

_HEARTBEATS = (27, 41)
_OPENING = bytes([GTID_LOG_EVENT, ANONYMOUS_GTID_LOG_EVENT, GTID_TAGGED_LOG_EVENT, MARIADB_GTID_EVENT])
_LISTS = bytes([PREVIOUS_GTIDS_LOG_EVENT, GTID_LIST_EVENT])
_BETWEEN = _LISTS + bytes([STOP_EVENT, ROTATE_EVENT, FORMAT_DESCRIPTION_EVENT, BINLOG_CHECKPOINT_EVENT])
_HEADER = struct.Struct("<IBIIIH")


class Boundary(NamedTuple):
    """The start of a transaction, or of an event that lies between transactions."""

    offset: int
    time: int
    """Microseconds since 1970."""
    transaction: bool = False
    gtid: str | None = None
    precise: bool = False
    """`time` is when the transaction was logged. If not, it is the second in which its last statement began."""
    previous: GtidSet | None = None
    """All that was logged before this file, in the event that says so."""


class Boundaries:
    """Follows what a server sends of one file."""

    def __init__(self, offset: int) -> None:
        self.offset = offset
        """How far the file has been seen."""
        self.left_file = False
        self._described = False

    def feed(self, events: bytes) -> Iterator[Boundary]:
        for at in find_events(events, _OPENING + _BETWEEN):
            seconds, kind, server_id, size, end, flags = _HEADER.unpack_from(events, at)
            self._described |= kind == FORMAT_DESCRIPTION_EVENT
            if not end or flags & LOG_EVENT_ARTIFICIAL_F:
                if kind == ROTATE_EVENT and self._described:
                    self.left_file = True
                    return
                continue
            # The header has only the low 32 bits of the offset. A heartbeat's is that of the last event sent.
            step = (end - self.offset) % 2**32
            if kind == FORMAT_DESCRIPTION_EVENT and end <= self.offset:
                continue
            self.offset += step
            if kind in _HEARTBEATS or kind not in _OPENING + _BETWEEN:
                continue
            start, time, body = self.offset - size, seconds * 1_000_000, events[at + _HEADER.size : at + size]
            if kind in _OPENING:
                try:
                    gtid, logged = _opening(kind, server_id, body)
                except (struct.error, MalformedError):
                    raise MalformedError(f"the GTID event at offset {start} is damaged") from None
                yield Boundary(start, logged or time, True, gtid, bool(logged))
            elif kind in _LISTS:
                yield Boundary(start, time, previous=decode_gtids(body, mariadb=kind == GTID_LIST_EVENT))
            else:
                yield Boundary(start, time)


def _opening(kind: int, server_id: int, body: bytes) -> tuple[str | None, int]:
    """A transaction's GTID, and its immediate_commit_timestamp or 0."""
    if kind == MARIADB_GTID_EVENT:
        number, domain = struct.unpack_from("<QI", body)
        return f"{domain}-{server_id}-{number}", 0
    if kind == GTID_TAGGED_LOG_EVENT:
        source, number, logged, _ = read_tagged(body)
        return f"{source}:{number}", logged
    uuid, number = struct.unpack_from("<x16sQ", body)
    # MySQL 5.7's body ends at 42, or at 46 with its checksum. The timestamp's top bit is a flag.
    logged = int.from_bytes(body[42:49], "little") & 2**55 - 1 if len(body) >= 49 else 0
    return f"{source_name(uuid)}:{number}" if kind == GTID_LOG_EVENT else None, logged
