"""Every store notices damage by the same checksum."""

import zlib
from contextlib import suppress

from tailrace.protocol.state.store_metadata import StoredBatch


def checksum(*parts: object) -> int:
    """Return the CRC-32 of the parts, or -1, which is no valid checksum, if damage has changed a part's type."""
    crc = 0
    for part in parts:
        if not isinstance(part, bytes):
            return -1
        crc = zlib.crc32(part, crc)
    return crc


def unverified_head(head: bytes) -> StoredBatch | None:
    """Unpack a head whose checksum is unknown. Return None unless it has the numbers that retention compares."""
    with suppress(ValueError, TypeError):
        stored = StoredBatch.of(head, b"")
        if isinstance(stored.time, int) and isinstance(stored.batch.summary.time, int):
            return stored
    return None
