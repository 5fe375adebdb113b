"""This module scans a binlog quickly, without decoding its rows."""

from collections.abc import Iterator

from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog.events.header import BinlogEvent, EventType, FormatDescription, follow_rotation
from tailrace.protocol.binlog.transactions._scan import Skimmer
from tailrace.protocol.errors import MalformedError

STATEMENTS = (EventType.QUERY, EventType.QUERY_COMPRESSED)


def skim(skimmer: Skimmer, data: bytes, *, follow_rotations: bool = True) -> Iterator[BinlogEvent]:
    """Yield the events that `skimmer` stops at. While the caller holds one, `skimmer` gives its position."""
    at = 0
    try:
        while (at := skimmer.skim(data, at)) < len(data):
            event = BinlogEvent.at(data, at, skimmer.checksum)
            at += event.size
            if event.type == EventType.FORMAT_DESCRIPTION:
                skimmer.checksum = FormatDescription.of(event).checksum
            elif event.type == EventType.ROTATE and follow_rotations:
                follow_rotation(skimmer, event)
            else:
                yield event
    except MalformedError as error:
        raise errors.damaged(f"{skimmer.file}:{skimmer.start}", error, from_files=not follow_rotations) from None
