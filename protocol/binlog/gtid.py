"""This module parses, decodes and prints the GTID sets of MySQL and MariaDB.

A GTID is text, as its server prints it: a source and a number. The source is `uuid` or `uuid:tag` in MySQL, where a
colon comes before the number, and `domain-server` in MariaDB, where a dash does.
"""

import re
import struct
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import itemgetter
from typing import Self

from tailrace.protocol.errors import MalformedError

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TAG = re.compile(r"[a-z_][a-z0-9_]{0,31}")
_RANGE = re.compile(r"([0-9]{1,19})(?:-([0-9]{1,19}))?")
_MARIADB = re.compile(r"([0-9]{1,10})-([0-9]{1,10})-([0-9]{1,20})")
_MAX_NUMBER = 2**63 - 2
_FIRST, _LAST = itemgetter(0), itemgetter(1)


class GtidSet(ABC):
    """A mutable set of GTIDs. MySQL's and MariaDB's sets are never mixed."""

    @abstractmethod
    def add(self, gtid: str) -> None:
        """Add one GTID."""

    @abstractmethod
    def add_range(self, source: str, first: int, last: int) -> None:
        """Add the numbers from `first` to `last`, both included."""

    @abstractmethod
    def contains(self, gtid: str) -> bool:
        """Return whether the set has this GTID."""

    @abstractmethod
    def ranges(self) -> Iterator[tuple[str, int, int]]:
        """Yield the arguments with which `add_range` would build this set, in the order of its text."""

    @abstractmethod
    def __le__(self, other: "GtidSet") -> bool: ...

    def update(self, other: "GtidSet") -> None:
        """Add all of `other`, as transactions that came later."""
        for each in other.ranges():
            self.add_range(*each)

    def __bool__(self) -> bool:
        return any(self.ranges())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GtidSet) and list(self.ranges()) == list(other.ranges())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class MysqlGtidSet(GtidSet):
    """A MySQL GTID set. Each source's ranges are sorted, and neither overlap nor touch."""

    def __init__(self) -> None:
        self._ranges: dict[str, list[tuple[int, int]]] = {}

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a set as the server prints it."""
        result = cls()
        for part in filter(None, map(str.strip, text.lower().split(","))):
            uuid, *items = map(str.strip, part.split(":"))
            if not _UUID.fullmatch(uuid) or not items or not _RANGE.fullmatch(items[-1]):
                raise MalformedError(f"{part[:100]!r} is not a server's UUID with transaction numbers")
            source = uuid
            for item in items:
                if match := _RANGE.fullmatch(item):
                    result.add_range(source, int(match[1]), int(match[2] or match[1]))
                elif _TAG.fullmatch(item):
                    source = f"{uuid}:{item}"
                else:
                    raise MalformedError(f"{item[:100]!r} is neither a range of transaction numbers nor a tag")
        return result

    @classmethod
    def decode(cls, body: bytes) -> Self:
        """Decode a binary set. This mirrors Gtid_set::add_gtid_encoding."""
        result = cls()
        (count,), at = struct.unpack_from("<Q", body), 8
        tagged = count >> 56
        if tagged > 1:
            raise MalformedError(f"a GTID set has the unknown format {tagged}")
        for _ in range(count >> 8 & 2**48 - 1 if tagged else count):
            (uuid,), at, tag = struct.unpack_from("16s", body, at), at + 16, b""
            if tagged:
                size = struct.unpack_from("B", body, at)[0] >> 1
                tag, at = body[at + 1 : at + 1 + size], at + 1 + size
            source = source_name(uuid, tag)
            (ranges,), at = struct.unpack_from("<Q", body, at), at + 8
            for _ in range(ranges):
                (first, beyond), at = struct.unpack_from("<QQ", body, at), at + 16
                result.add_range(source, first, beyond - 1)
        return result

    def add(self, gtid: str) -> None:
        source, _, number = gtid.rpartition(":")
        self.add_range(source, int(number), int(number))

    def add_range(self, source: str, first: int, last: int) -> None:
        if not 1 <= first <= last <= _MAX_NUMBER:
            raise MalformedError(f"{first}-{last} is not a range of transaction numbers")
        ranges = self._ranges.setdefault(source, [])
        if ranges and ranges[-1][1] == first - 1:
            ranges[-1] = (ranges[-1][0], last)
            return
        low, high = bisect_left(ranges, first - 1, key=_LAST), bisect_right(ranges, last + 1, key=_FIRST)
        if low < high:
            first, last = min(first, ranges[low][0]), max(last, ranges[high - 1][1])
        ranges[low:high] = [(first, last)]

    def contains(self, gtid: str) -> bool:
        source, _, number = gtid.rpartition(":")
        return self._covers(source, int(number), int(number))

    def _covers(self, source: str, first: int, last: int) -> bool:
        ranges = self._ranges.get(source, [])
        index = bisect_right(ranges, first, key=_FIRST)
        return index > 0 and last <= ranges[index - 1][1]

    def ranges(self) -> Iterator[tuple[str, int, int]]:
        return ((source, *each) for source, ranges in sorted(self._ranges.items()) for each in ranges)

    def __le__(self, other: GtidSet) -> bool:
        return isinstance(other, MysqlGtidSet) and all(other._covers(*each) for each in self.ranges())

    def __str__(self) -> str:
        """Return the set as the server prints it, without the line break after each comma."""
        parts: dict[str, str] = {}
        for source, ranges in sorted(self._ranges.items()):
            uuid, tag = source[:36], source[36:]
            numbers = "".join(f":{first}" if first == last else f":{first}-{last}" for first, last in ranges)
            parts[uuid] = parts.get(uuid, uuid) + tag + numbers
        return ",".join(parts.values())


class MariadbGtidSet(GtidSet):
    """A MariaDB GTID position. Each domain's latest transaction stands for all before it in that domain."""

    def __init__(self) -> None:
        self.latest: dict[int, tuple[int, int]] = {}  # Each domain maps to a server id and a sequence number.

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a position as the server prints it."""
        result = cls()
        for part in filter(None, map(str.strip, text.split(","))):
            match = _MARIADB.fullmatch(part)
            if not match or max(int(match[1]), int(match[2])) >> 32 or int(match[3]) >> 64:
                raise MalformedError(f"{part[:100]!r} is not a GTID of the form domain-server-sequence")
            if int(match[1]) in result.latest:
                raise MalformedError(f"the domain {match[1]} is given twice")
            result.add(part)
        return result

    @classmethod
    def decode(cls, body: bytes) -> Self:
        """Decode a Gtid_list_log_event, which lists each server of a domain, with the latest one last."""
        result = cls()
        for index in range(struct.unpack_from("<I", body)[0] & 2**28 - 1):
            domain, server, number = struct.unpack_from("<IIQ", body, 4 + 16 * index)
            result.latest[domain] = (server, number)
        return result

    def add(self, gtid: str) -> None:
        domain, server, number = map(int, gtid.split("-"))
        self.latest[domain] = (server, number)

    def add_range(self, source: str, first: int, last: int) -> None:
        self.add(f"{source}-{last}")

    def contains(self, gtid: str) -> bool:
        """Require the same server id. Without gtid_strict_mode, another server's new GTID can have a lower number."""
        domain, server, number = map(int, gtid.split("-"))
        latest = self.latest.get(domain)
        return latest is not None and server == latest[0] and number <= latest[1]

    def ranges(self) -> Iterator[tuple[str, int, int]]:
        return ((f"{domain}-{server}", 1, number) for domain, (server, number) in sorted(self.latest.items()))

    def __le__(self, other: GtidSet) -> bool:
        return isinstance(other, MariadbGtidSet) and all(
            domain in other.latest and (latest == other.latest[domain] or latest[1] < other.latest[domain][1])
            for domain, latest in self.latest.items()
        )

    def __str__(self) -> str:
        return ",".join(f"{source}-{last}" for source, _, last in self.ranges())


def parse_gtids(text: str, *, mariadb: bool) -> GtidSet:
    """Parse a set, or raise MalformedError. An empty text is the empty set."""
    return MariadbGtidSet.parse(text) if mariadb else MysqlGtidSet.parse(text)


def decode_gtids(body: bytes, *, mariadb: bool) -> GtidSet:
    """Decode the body of a PREVIOUS_GTIDS or GTID_LIST event. A checksum at its end is ignored."""
    try:
        return MariadbGtidSet.decode(body) if mariadb else MysqlGtidSet.decode(body)
    except struct.error:
        raise MalformedError("a GTID set ends before its stated length") from None


def source_name(uuid: bytes, tag: bytes = b"") -> str:
    """Return the text of a MySQL source, from the 16 bytes of its UUID and its tag."""
    text, name = uuid.hex(), tag.decode("latin1")
    if name and not _TAG.fullmatch(name):
        raise MalformedError("a GTID has a tag that no server would accept")
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}" + (f":{name}" if name else "")
