"""Reads the heads of a stored batch's records, and cuts the batch between two records, without decoding any value."""

from collections import Counter
from collections.abc import Iterator

import msgpack

from tailrace.protocol.batch.format import Batch, RecordType, Summary
from tailrace.protocol.batch.records import RecordHead, RecordTuple

_HEAD = slice(1, 1 + len(RecordHead._fields))


def record_heads(batch: Batch) -> Iterator[tuple[RecordType, RecordHead]]:
    """Yield the type and the head of each record."""
    return ((record[0], RecordHead(*record[_HEAD])) for record, _, _ in _records(batch.payload))


def cut(batch: Batch, start: int, stop: int | None) -> Batch:
    """Return a batch of the records from the index `start` to before `stop`. Its summary names all the same tables."""
    if not start and stop is None:
        return batch
    payload = memoryview(batch.payload)
    parts, counts, time = [payload], Counter[int](), 0
    for index, (record, low, high) in enumerate(_records(batch.payload)):
        if index == 0:
            parts = [payload[:low]]
        if index == stop:
            break
        if index >= start:
            parts.append(payload[low:high])
            kind = record[0]
            counts[kind] += len(record[-1]) // 2 if kind == RecordType.ROWS else 1
            if kind in (RecordType.BEGIN, RecordType.ROWS, RecordType.COMMIT):
                time = RecordHead(*record[_HEAD]).time or time
    kinds = (RecordType.BEGIN, RecordType.ROWS, RecordType.COMMIT, RecordType.DDL, RecordType.HEARTBEAT)
    begins, rows, commits, ddl, heartbeats = (counts[kind] for kind in kinds)
    return Batch(b"".join(parts), Summary(begins, rows, commits, ddl, heartbeats, batch.summary.tables, time))


def _records(payload: bytes) -> Iterator[tuple[RecordTuple, int, int]]:
    """Yield each record with the offsets at which it starts and ends."""
    unpacker = msgpack.Unpacker(
        use_list=False, max_buffer_size=len(payload) + 1, unicode_errors="surrogateescape", ext_hook=lambda *_: None
    )
    unpacker.feed(payload)
    unpacker.skip()
    low = unpacker.tell()
    for record in unpacker:
        yield record, low, (low := unpacker.tell())
