"""A dump request has 32 bits for its offset. To start beyond that, the file is read from its start and trimmed."""

import zlib

from tailrace.protocol.binlog.events.header import HEADER, BinlogEvent, EventType, FormatDescription
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET
from tailrace.protocol.binlog.transactions._scan import Skimmer
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.position import Position

LARGE_OFFSET = 1 << 32


class LargeOffsetStart:
    """Turns what a server sends from the start of a file into what it would send from `position`."""

    def __init__(self, position: Position, checksum: bool) -> None:
        self._position = position
        self._skimmer = Skimmer(position.file, FIRST_OFFSET, checksum)
        self._is_described = False

    def feed(self, data: bytes) -> bytes:
        """Take whole events, and return those that a dump from the position would have."""
        skimmer, offset = self._skimmer, self._position.offset
        if skimmer.offset == offset:
            return data
        head, at = b"", 0
        while not self._is_described and at < len(data):
            event = BinlogEvent.at(data, at, skimmer.checksum)
            if event.type == EventType.ROTATE:
                head += self._rotation(event)
            elif event.type == EventType.FORMAT_DESCRIPTION:
                head += data[at : at + event.size]
                skimmer.checksum, self._is_described = FormatDescription.of(event).checksum, True
                skimmer.offset += event.size
            at += event.size
        at = skimmer.skip_to(data, at, offset)
        if skimmer.offset > offset:
            raise MalformedError(f"no event starts at {self._position.file}:{offset}")
        return head + data[at:]

    def _rotation(self, event: BinlogEvent) -> bytes:
        rotation = event.header + self._position.offset.to_bytes(8, "little") + event.body[8:]
        return rotation + zlib.crc32(rotation).to_bytes(4, "little")[: event.size - HEADER.size - len(event.body)]
