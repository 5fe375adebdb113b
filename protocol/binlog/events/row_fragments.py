"""This module joins PARTIAL_ROW_DATA_EVENTs, into which MariaDB 12.3 splits a large rows event."""

from tailrace.protocol.binlog.events.header import HEADER, MAX_EVENT_BYTES, BinlogEvent, EventType, inflate_rows
from tailrace.protocol.errors import MalformedError

_FL_ORIG_EVENT_SIZE = 0x01
_ROWS_V1 = range(23, 26)
_COMPRESSED_ROWS_V1 = range(EventType.WRITE_ROWS_COMPRESSED_V1, EventType.DELETE_ROWS_COMPRESSED_V1 + 1)


class RowFragmentJoiner:
    """Joins the consecutive fragments, numbered from 1, of an event above binlog_row_event_fragment_threshold."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._count = self._bytes_left = 0

    def take(self, event: BinlogEvent) -> bytes | None:
        """Add a fragment. After the last one, return the rows event, uncompressed and without a checksum."""
        count, number, flags = event.fields("<IIB")
        at = 9
        if flags & _FL_ORIG_EVENT_SIZE and not self._parts:
            (self._bytes_left,), self._count, at = event.fields("<Q", at), count, at + 8
        if (count, number) != (self._count, len(self._parts) + 1):
            raise MalformedError("the fragments of a rows event are out of order")
        self._parts.append(event.body[at:])
        self._bytes_left -= len(self._parts[-1])
        if not 0 <= self._bytes_left <= MAX_EVENT_BYTES or (number == count and self._bytes_left):
            raise MalformedError("the fragments of a rows event do not add up to its stated length")
        if number < count:
            return None
        data = b"".join(self._parts)
        self.clear()
        return _rows_event(data)

    def check_complete(self) -> None:
        """Raise if a fragment is missing. Call this at each event that can end a transaction."""
        if self._parts:
            raise MalformedError("a transaction ends before the last fragment of a rows event")

    def clear(self) -> None:
        """Discard any fragments."""
        self._parts.clear()
        self._count = self._bytes_left = 0


def _rows_event(data: bytes) -> bytes:
    """The size in the joined event's header counts a checksum that the fragments leave out."""
    if len(data) < HEADER.size or data[4] not in (*_ROWS_V1, *_COMPRESSED_ROWS_V1):
        raise MalformedError("the fragments of a rows event hold another kind of event")
    event = BinlogEvent.at(data, 0, checksum=False)._replace(body=data[HEADER.size :])
    return event.repack(event.type, event.body) if event.type in _ROWS_V1 else inflate_rows(event)
