"""Keeps event ids unique in a stream that was moved to a log whose transactions' names it may have used already.

An id is a transaction's name and an ordinal. Each such move begins an era, whose ordinals lie above all before it.
"""

import msgpack

from tailrace.protocol.batch.format import Record

ORDINALS_AN_ERA = 10**12
_ORDINAL_AT = {Record.RAW_ROWS: 9, Record.DDL: 6}


def in_era(records: bytes, era: int) -> bytes:
    """A raw batch's records, with the ordinals of that era."""
    if not era:
        return records
    unpacker = msgpack.Unpacker(max_buffer_size=max(len(records), 1), unicode_errors="surrogateescape")
    unpacker.feed(records)
    packer = msgpack.Packer(autoreset=False, unicode_errors="surrogateescape")
    for record in unpacker:
        if at := _ORDINAL_AT.get(record[0]):
            record[at] += era * ORDINALS_AN_ERA
        packer.pack(record)
    packed: bytes = packer.bytes()
    return packed
