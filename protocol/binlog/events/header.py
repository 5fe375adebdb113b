"""This module parses the common event header, and the small events that describe a binlog file."""

import re
import struct
import zlib
from enum import IntEnum
from typing import NamedTuple, Self

from tailrace.protocol.binlog.transactions._scan import Frames
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.dialect import Dialect

MAGIC = b"\xfebin"
HEADER = struct.Struct("<IBIIIH")
MAX_EVENT_BYTES = (1 << 31) - 1
"""A row is at most max_allowed_packet, which is 1 GB, and an update holds two rows."""

BINLOG_IN_USE_F = 0x01
ARTIFICIAL_F = 0x20
RELAY_LOG_F = 0x40
IGNORABLE_F = 0x80


class EventType(IntEnum):
    """MySQL's Log_event_type. MariaDB's own types start at 160."""

    QUERY = 2
    STOP = 3
    ROTATE = 4
    INTVAR = 5
    APPEND_BLOCK = 9
    DELETE_FILE = 11
    RAND = 13
    USER_VAR = 14
    FORMAT_DESCRIPTION = 15
    XID = 16
    BEGIN_LOAD_QUERY = 17
    EXECUTE_LOAD_QUERY = 18
    TABLE_MAP = 19
    INCIDENT = 26
    HEARTBEAT = 27
    IGNORABLE = 28
    ROWS_QUERY = 29
    GTID = 33
    ANONYMOUS_GTID = 34
    PREVIOUS_GTIDS = 35
    TRANSACTION_CONTEXT = 36
    VIEW_CHANGE = 37
    XA_PREPARE = 38
    TRANSACTION_PAYLOAD = 40
    HEARTBEAT_V2 = 41
    TAGGED_GTID = 42
    ANNOTATE_ROWS = 160
    BINLOG_CHECKPOINT = 161
    MARIADB_GTID = 162
    GTID_LIST = 163
    START_ENCRYPTION = 164
    QUERY_COMPRESSED = 165
    WRITE_ROWS_COMPRESSED_V1 = 166
    UPDATE_ROWS_COMPRESSED_V1 = 167
    DELETE_ROWS_COMPRESSED_V1 = 168
    PARTIAL_ROW_DATA = 172
    SLICE = 250  # No binlog has this. It is a part of a large TRANSACTION_PAYLOAD; see transaction_payload.py.


class BinlogEvent(NamedTuple):
    """One event. Its `body` excludes the checksum, except in a FORMAT_DESCRIPTION_EVENT."""

    seconds: int
    type: int
    server_id: int
    flags: int
    header: bytes
    body: bytes
    size: int

    @classmethod
    def at(cls, data: bytes, index: int, checksum: bool) -> Self:
        """Return the event at `index`. The caller must have checked that a whole event lies there."""
        seconds, kind, server_id, size, _, flags = HEADER.unpack_from(data, index)
        trailer = 4 if checksum and kind not in (EventType.FORMAT_DESCRIPTION, EventType.SLICE) else 0
        body_at = index + HEADER.size
        return cls(seconds, kind, server_id, flags, data[index:body_at], data[body_at : index + size - trailer], size)

    def fields(self, layout: str, at: int = 0) -> tuple[int, ...]:
        """Unpack a struct format from the body, or raise MalformedError if the body is too short."""
        try:
            return struct.unpack_from(layout, self.body, at)
        except struct.error:
            raise MalformedError(f"an event of type {self.type} is too short") from None

    def repack(self, kind: int, body: bytes) -> bytes:
        """Return a new event that has this one's time and server id, and no checksum."""
        return HEADER.pack(self.seconds, kind, self.server_id, HEADER.size + len(body), 0, self.flags) + body


class FormatDescription(NamedTuple):
    """A FORMAT_DESCRIPTION_EVENT, which is the first event of each file."""

    dialect: Dialect
    checksum: bool
    at_startup: bool
    """The server had just started. It clears this flag for a replica that starts later in the file."""

    @classmethod
    def of(cls, event: BinlogEvent) -> Self:
        """Parse the event, and verify its checksum."""
        version, created, header_size = event.fields("<H50xIB5x")
        dialect = Dialect.of(event.body[2:52].partition(b"\0")[0].decode("ascii", "replace"))
        algorithm = event.body[-5]
        if version != 4 or header_size != HEADER.size or dialect.version < (5, 6, 1):
            raise MalformedError("the binlog is in a format older than MySQL 5.6's")
        if algorithm > 1:
            raise MalformedError("the binlog has an unknown kind of checksum")
        # The checksum is computed as if the file were closed, since closing it rewrites only the flag.
        closed = event.header[:-2] + (event.flags & ~BINLOG_IN_USE_F).to_bytes(2, "little")
        if algorithm and zlib.crc32(closed + event.body[:-4]) != int.from_bytes(event.body[-4:], "little"):
            raise MalformedError("an event fails its checksum")
        return cls(dialect, bool(algorithm), bool(created))


def follow_rotation(frames: Frames, event: BinlogEvent) -> None:
    """Move `frames` to the file and offset that a ROTATE_EVENT names."""
    (offset,) = event.fields("<Q")
    frames.file, frames.offset = event.body[8:].decode("utf-8", "replace"), offset


def file_number(file: str) -> int | None:
    """Return the number at the end of a binlog file's name, or None."""
    found = re.search(r"\.(\d{6,18})\Z", file)
    return int(found[1]) if found else None


def position_key(file: str, offset: int) -> tuple[int, int]:
    """Return a key that sorts the positions in one server's binlog."""
    return file_number(file) or 0, offset


def inflate(data: bytes) -> bytes:
    """Mirror MariaDB's binlog_buf_uncompress. A byte gives the length's width; then come the length and zlib data."""
    if not data or data[0] & 0xF0 != 0x80 or not 1 <= data[0] & 7 <= 4:
        raise MalformedError("a compressed event has a bad header")
    start = 1 + (data[0] & 7)
    size = min(int.from_bytes(data[1:start], "big"), MAX_EVENT_BYTES)
    stream = zlib.decompressobj()
    try:
        plain = stream.decompress(data[start:], size + 1)
    except zlib.error:
        raise MalformedError("a compressed event cannot be unpacked") from None
    if len(plain) != size or not stream.eof:
        raise MalformedError("a compressed event is not of its stated length")
    return plain


def inflate_rows(event: BinlogEvent) -> bytes:
    """Return the uncompressed form of a rows event. MariaDB compresses what follows the column bitmaps."""
    (first,) = event.fields("<B", 8)
    count, at = (first, 9) if first < 251 else (event.fields("<H", 9)[0], 11)
    op = event.type - EventType.WRITE_ROWS_COMPRESSED_V1
    at += (count + 7) // 8 * (2 if event.type == EventType.UPDATE_ROWS_COMPRESSED_V1 else 1)
    return event.repack(23 + op, event.body[:at] + inflate(event.body[at:]))
