"""This module parses the GTID event that opens a transaction, and tracks the set of executed GTIDs."""

from typing import NamedTuple, Self

from tailrace.protocol.binlog.events.header import BinlogEvent, EventType
from tailrace.protocol.binlog.gtid import decode_gtids, parse_gtids, source_name
from tailrace.protocol.errors import MalformedError

GTID_EVENT_TYPES = (EventType.GTID, EventType.ANONYMOUS_GTID, EventType.TAGGED_GTID, EventType.MARIADB_GTID)

_FL_STANDALONE = 1
_HAS_ORIGINAL = 1 << 55
_NO_LIMIT = 2**64 - 1


class GtidEvent(NamedTuple):
    """The event that opens a transaction.

    `prefix` is the GTID up to its number, or empty for an anonymous transaction. `key` is the bytes by which the
    scanner recognises that prefix, or empty if it cannot. `time` is the original commit time in microseconds, or 0.
    `is_group` means that the event also stands for BEGIN, as MariaDB's does unless a single statement follows.
    """

    prefix: str
    number: int
    key: bytes = b""
    time: int = 0
    is_group: bool = False

    @classmethod
    def of(cls, event: BinlogEvent, *, mariadb: bool) -> Self:
        """Parse an event whose type is in GTID_EVENT_TYPES."""
        if mariadb != (event.type == EventType.MARIADB_GTID):
            raise MalformedError("a GTID event is of another kind of server than its binlog")
        if event.type == EventType.MARIADB_GTID:
            number, domain, flags = event.fields("<QIB")
            key = event.body[8:12] + event.header[5:9]
            return cls(f"{domain}-{event.server_id}-", number, key, is_group=not flags & _FL_STANDALONE)
        if event.type == EventType.TAGGED_GTID:
            source, number, immediate, original = read_tagged(event.body)
            gtid_event = cls(f"{source}:", number, time=original or immediate)
        else:
            (number,), uuid = event.fields("<17xQ"), event.body[1:17]
            time = int.from_bytes(event.body[42:49], "little") if len(event.body) >= 49 else 0
            if time & _HAS_ORIGINAL:
                time = int.from_bytes(event.body[49:56], "little") or time ^ _HAS_ORIGINAL
            if event.type == EventType.ANONYMOUS_GTID:
                return cls("", 0, time=time)
            gtid_event = cls(f"{source_name(uuid)}:", number, uuid, time)
        if not 0 < number < 2**63 - 1:
            raise MalformedError("a GTID has a number that no server would give")
        return gtid_event

    @property
    def gtid(self) -> str:
        """The GTID as the server prints it."""
        return f"{self.prefix}{self.number}"


class ExecutedGtids:
    """A position's GTID set. It grows by runs, which are consecutive numbers of one source that the scanner counts."""

    def __init__(self, text: str | None, mariadb: bool) -> None:
        self._mariadb = mariadb
        self._set = parse_gtids(text or "", mariadb=mariadb)
        self._text = text
        self._is_stale = False
        self._source = ""

    def text(self) -> str | None:
        """Return the set's text, or None if the stream has no GTIDs."""
        if self._is_stale:
            self._text, self._is_stale = str(self._set), False
        return self._text

    def has(self, gtid: str) -> bool:
        """Return whether the set has this GTID."""
        return self._set.contains(gtid)

    def adopt(self, event: BinlogEvent) -> None:
        """Start the set from a file's list of previous GTIDs if there is none yet, as when GTIDs are turned on."""
        if self.text() is None and (previous := decode_gtids(event.body, mariadb=self._mariadb)):
            self._set, self._is_stale = previous, True

    def start_run(self, gtid_event: GtidEvent, *, may_repeat: bool) -> int:
        """Start a run at this GTID. Return the first number, from this one on, that may already be in the set."""
        self._source = gtid_event.prefix[:-1]
        ranges = self._set.ranges() if may_repeat else ()
        ahead = (first for source, first, last in ranges if source == self._source and last >= gtid_event.number)
        return min(ahead, default=_NO_LIMIT)

    def add_run(self, numbers: range) -> None:
        """Add these numbers of the current run's source to the set."""
        if numbers:
            self._set.add_range(self._source, numbers[0], numbers[-1])
            self._is_stale = True


def read_tagged(body: bytes) -> tuple[str, int, int, int]:
    """Return the source, number, and immediate and original commit times. This mirrors Gtid_event::define_fields."""
    at = 0

    def number() -> int:
        # The count of low one bits in the first byte is the count of further bytes.
        nonlocal at
        if at >= len(body):
            raise MalformedError("a tagged GTID event is too short")
        start, size = at, (~body[at] & body[at] + 1).bit_length()
        at += size
        return int.from_bytes(body[start:at], "little") >> min(size, 8)

    def field(wanted: int) -> int:
        if number() != wanted:
            raise MalformedError("a tagged GTID event lacks a field")
        return number()

    number(), number(), number(), field(0)
    uuid = bytes(byte & 0xFF for byte in [field(1), *(number() for _ in range(15))])
    sequence = field(2) >> 1  # The low bit is the sign.
    size = field(3)
    tag, at = body[at : at + size], at + size
    field(4), field(5)
    immediate = field(6)
    original = number() if number() == 7 else 0
    return source_name(uuid, tag), sequence, immediate, original
