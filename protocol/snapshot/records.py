"""Turns chunks of a table's rows into batch records, and extracts the keys that match them with the binlog's rows."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.batch.records import DdlRecord, RawRowsRecord, RecordHead, pack_records, read_records
from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.binlog.rows._rows import KeyReader
from tailrace.protocol.binlog.rows.decode import plan_of
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.binlog.rows.sizes import row_size
from tailrace.protocol.schema.effects import CASCADES
from tailrace.protocol.schema.table import Table

Key = bytes
"""A row's key, the same from a chunk as from the binlog (see binlog/rows/_keys.pxi). Only the server can order keys."""

REPEATS_CHANGES = "repeats_changes"
"""The effect of the truncate that table destinations get after a seek backwards. A snapshot follows it later."""

CASCADE_REPAIR = "-cascade"
"""This ends the `tx` of a snapshot that repairs a table after a cascade."""

_plan = cached(plan_of)


class Chunk(NamedTuple):
    """Rows of one table, as the server's binary protocol sent them."""

    body: bytes
    count: int  # type: ignore[assignment]
    last: Key | None
    """The key of the last row that was read. If the chunk is not `whole`, it has every row up to this key."""
    whole: bool
    """False if the byte limit ended the chunk before the end of its range."""
    layout: bytes


def layout_of(table: Table) -> bytes:
    """Return the packed layout of this table's chunks."""
    return Layout(table, ()).pack()


def max_rows(layout: bytes, size: int) -> int:
    """Return how many rows fill `size` bytes when decoded, however small they are (see binlog/rows/sizes.py)."""
    return max(1, size // row_size(layout).min_size)


def growth_of(chunk: Chunk) -> int:
    """Return how many bytes the chunk's rows gain when decoded."""
    return max(0, chunk.count * row_size(chunk.layout).min_size - len(chunk.body))


def split_chunk(chunk: Chunk, size: int) -> Iterator[Chunk]:
    """Yield the chunk in parts of at most `max_rows` rows. Each part keeps the `last` of the whole chunk."""
    body, left = chunk.body, chunk.count
    limit = max_rows(chunk.layout, size) if left > 1 else 1
    start = end = 0
    while left > limit:
        for _ in range(limit):
            end += 4 + int.from_bytes(body[end : end + 4], "little")
        yield chunk._replace(body=body[start:end], count=limit, whole=False)
        start, left = end, left - limit
    yield chunk._replace(body=body[start:], count=left)


def pack_chunk(
    chunk: Chunk,
    number: int,
    tx: str | None,
    time: int,
    file: str,
    pos: int,
    server_id: int,
    ordinal: int,
    marks: int = 0,
) -> bytes:
    """Return the chunk as a packed record. `number` stands for `chunk.layout` in the batch's layouts."""
    head, thread = (tx, time, file, pos, server_id), (0, time // 1_000_000, int(marks)) if marks else 0
    return pack_records(RawRowsRecord(*head, thread, number, 0, ordinal, chunk.count, chunk.body))


def is_cascade_repair(tx: str | None) -> bool:
    """Return whether a snapshot's record with this `tx` belongs to a repair after a cascade."""
    return tx is not None and tx.endswith(CASCADE_REPAIR)


def stale_notice(head: RecordHead, db: str, table: str) -> DdlRecord:
    """Return the record that tells a table destination that a cascade has left a table stale."""
    return DdlRecord(
        *head, 0, "ddl", db, table, "/* A foreign key's cascade may have changed this table. */", (CASCADES,)
    )


def row_keys(chunk: Chunk) -> list[Key]:
    """Return the key of each row in the chunk."""
    return KeyReader(_plan(chunk.layout)).of_result(chunk.body)


def last_key(layout: bytes, body: bytes) -> Key | None:
    """Return the key of the last row in a chunk's body, or None if the table has no key."""
    plan = _plan(layout)
    return KeyReader(plan).last(body) if plan.table.key else None


def without_keys(chunk: Chunk, keys: Container[Key]) -> Chunk:
    """Return the chunk without the rows of these keys. `last` and `whole` stay, since they say how far it read."""
    if not keys:
        return chunk
    body, count = KeyReader(_plan(chunk.layout)).without(chunk.body, keys)
    return chunk._replace(body=body, count=count)


def keys_that_differ(chunk: Chunk, later: Chunk) -> frozenset[Key]:
    """Return the keys of the chunk's rows that a later read of the same table lacks, or has with other values."""
    if chunk.body == later.body:
        return frozenset()
    same = set(_rows_of(later))
    return frozenset(key for key, row in zip(row_keys(chunk), _rows_of(chunk), strict=True) if row not in same)


def _rows_of(chunk: Chunk) -> Iterator[bytes]:
    body, end = bytes(chunk.body), 0
    for _ in range(chunk.count):
        start, end = end, end + 4 + int.from_bytes(body[end : end + 4], "little")
        yield body[start:end]


def keys_in(
    batch: RawBatch, db: str, table: str, event_types: Container[int] = range(1, 256)
) -> list[tuple[Key, bool]]:
    """Return the key of each row image of the table, in binlog order: the before image, then the after image.

    Each key comes with whether it is an after image that lacks some columns. Chunks have event type 0 and are left out.
    """
    readers = {
        number: KeyReader(plan) for number, layout in batch.layouts if (plan := _plan(layout)).table[:2] == (db, table)
    }
    keys = []
    for record in read_records(batch.records) if readers else ():
        if type(record) is RawRowsRecord and record.table_number in readers and record.event_type in event_types:
            keys += readers[record.table_number].of_event(record.body, record.event_type)
    return keys
