"""Keeps event ids unique after a seek to a binlog whose transaction names the stream may have used already.

An id is a transaction's name and an ordinal. Each such seek starts a generation, with ordinals above all earlier ones.
"""

import msgpack

from tailrace.protocol.batch.format import RecordType
from tailrace.protocol.batch.records import DdlRecord, RawRowsRecord

ORDINALS_PER_GENERATION = 10**12
# Every batch passes through here, and editing the unpacked arrays is faster than replacing named records.
_ORDINAL_AT = {
    kind: 1 + record._fields.index("ordinal")
    for kind, record in ((RecordType.RAW_ROWS, RawRowsRecord), (RecordType.DDL, DdlRecord))
}


def shift_ordinals(records: bytes, generation: int) -> bytes:
    """Return a raw batch's records with the ordinals of this id generation."""
    if not generation:
        return records
    unpacker = msgpack.Unpacker(max_buffer_size=max(len(records), 1), unicode_errors="surrogateescape")
    unpacker.feed(records)
    packer = msgpack.Packer(autoreset=False, unicode_errors="surrogateescape")
    for record in unpacker:
        if at := _ORDINAL_AT.get(record[0]):
            record[at] += generation * ORDINALS_PER_GENERATION
        packer.pack(record)
    packed: bytes = packer.bytes()
    return packed
