"""The event that opens a transaction, and the set of those that have ended."""

from typing import NamedTuple, Self

from tailrace.protocol.binlog.events.header import BinlogEvent, EventType
from tailrace.protocol.binlog.gtid import decode_gtids, parse_gtids, source_name
from tailrace.protocol.errors import MalformedError

OPENINGS = (EventType.GTID, EventType.ANONYMOUS_GTID, EventType.TAGGED_GTID, EventType.MARIADB_GTID)

_FL_STANDALONE = 1
_HAS_ORIGINAL = 1 << 55
_NO_LIMIT = 2**64 - 1


class GtidEvent(NamedTuple):
    prefix: str
    """The GTID up to its number; empty for an anonymous transaction."""
    number: int
    key: bytes = b""
    """How the scanner knows the prefix; empty where it cannot."""
    time: int = 0
    """The original commit's, in microseconds, or 0 if the event lacks it."""
    is_group: bool = False
    """MariaDB's stands for a BEGIN too, unless one statement follows."""

    @classmethod
    def of(cls, event: BinlogEvent, *, mariadb: bool) -> Self:
        if mariadb != (event.type == EventType.MARIADB_GTID):
            raise MalformedError("a GTID event is of another kind of server than its log")
        if event.type == EventType.MARIADB_GTID:
            number, domain, flags = event.fields("<QIB")
            key = event.body[8:12] + event.header[5:9]
            return cls(f"{domain}-{event.server_id}-", number, key, is_group=not flags & _FL_STANDALONE)
        if event.type == EventType.TAGGED_GTID:
            source, number, immediate, original = read_tagged(event.body)
            opening = cls(f"{source}:", number, time=original or immediate)
        else:
            (number,), uuid = event.fields("<17xQ"), event.body[1:17]
            time = int.from_bytes(event.body[42:49], "little") if len(event.body) >= 49 else 0
            if time & _HAS_ORIGINAL:
                time = int.from_bytes(event.body[49:56], "little") or time ^ _HAS_ORIGINAL
            if event.type == EventType.ANONYMOUS_GTID:
                return cls("", 0, time=time)
            opening = cls(f"{source_name(uuid)}:", number, uuid, time)
        if not 0 < number < 2**63 - 1:
            raise MalformedError("a GTID has a number that no server would give")
        return opening

    @property
    def gtid(self) -> str:
        return f"{self.prefix}{self.number}"


class ExecutedGtids:
    """A position's GTID set. It grows by runs: consecutive numbers of one source, which the scanner counts."""

    def __init__(self, text: str | None, mariadb: bool) -> None:
        self._mariadb = mariadb
        self._set = parse_gtids(text or "", mariadb=mariadb)
        self._text = text
        self._is_stale = False
        self._source = ""

    def text(self) -> str | None:
        if self._is_stale:
            self._text, self._is_stale = str(self._set), False
        return self._text

    def has(self, gtid: str) -> bool:
        return self._set.contains(gtid)

    def adopt(self, event: BinlogEvent) -> None:
        """A file's list of all before it starts the set, where GTIDs have just been turned on or nothing else has."""
        if self.text() is None and (previous := decode_gtids(event.body, mariadb=self._mariadb)):
            self._set, self._is_stale = previous, True

    def start_run(self, opening: GtidEvent, *, may_repeat: bool) -> int:
        """Returns the first number, from this one on, that may be in the set."""
        self._source = opening.prefix[:-1]
        ranges = self._set.ranges() if may_repeat else ()
        ahead = (first for source, first, last in ranges if source == self._source and last >= opening.number)
        return min(ahead, default=_NO_LIMIT)

    def add_run(self, numbers: range) -> None:
        if numbers:
            self._set.add_range(self._source, numbers[0], numbers[-1])
            self._is_stale = True


def read_tagged(body: bytes) -> tuple[str, int, int, int]:
    """Source, number, and the immediate and original commit times. Mirrors Gtid_event::define_fields."""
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
    sequence = field(2) >> 1  # the low bit is the sign
    size = field(3)
    tag, at = body[at : at + size], at + size
    field(4), field(5)
    immediate = field(6)
    original = number() if number() == 7 else 0
    return source_name(uuid, tag), sequence, immediate, original
