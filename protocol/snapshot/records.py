"""Chunks of a table's rows, as records of a batch; and the keys by which they are matched with the log's rows."""

from collections.abc import Container, Iterator
from typing import NamedTuple

import msgpack

from tailrace.protocol.batch.format import RawBatch, Record
from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.binlog.rows._rows import Keys, Plan
from tailrace.protocol.binlog.rows.decode import plan_of
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.binlog.rows.sizes import row_size
from tailrace.protocol.schema.table import Table

Key = bytes
"""A row's key, the same from a chunk as from the log (see binlog/_keys.pxi). Only the server can order keys."""

_plan = cached(plan_of)


class Chunk(NamedTuple):
    body: bytes
    count: int  # type: ignore[assignment]
    last: Key | None
    """The key of the last row that was read; if it is not `whole`, that through which it has every row."""
    whole: bool
    """False if it was cut by bytes."""
    layout: bytes


def layout_of(table: Table) -> bytes:
    return Layout(table, ()).pack()


def most_rows(layout: bytes, size: int) -> int:
    """How many rows count for `size`, however few bytes they have (see binlog/sizes.py)."""
    return max(1, size // row_size(layout).least)


def growth_of(chunk: Chunk) -> int:
    """What its rows count for beyond their bytes."""
    return max(0, chunk.count * row_size(chunk.layout).least - len(chunk.body))


def split(chunk: Chunk, size: int) -> Iterator[Chunk]:
    """Its rows, in parts of at most `most_rows`. A part's `last` is still that of the whole chunk."""
    body, left = chunk.body, chunk.count
    most = most_rows(chunk.layout, size) if left > 1 else 1
    start = end = 0
    while left > most:
        for _ in range(most):
            end += 4 + int.from_bytes(body[end : end + 4], "little")
        yield chunk._replace(body=body[start:end], count=most, whole=False)
        start, left = end, left - most
    yield chunk._replace(body=body[start:], count=left)


def record_of(
    chunk: Chunk, number: int, tx: str, time: int, file: str, pos: int, server_id: int, ordinal: int
) -> bytes:
    """`number` pairs with `chunk.layout` in the batch's layouts."""
    fields = (Record.RAW_ROWS, tx, time, file, pos, server_id, 0, number, 0, ordinal, chunk.count, chunk.body)
    return msgpack.packb(fields)


def row_keys(chunk: Chunk) -> list[Key]:
    return Keys(_plan(chunk.layout)).of_result(chunk.body)


def last_key(layout: bytes, body: bytes) -> Key | None:
    plan = _plan(layout)
    return Keys(plan).last(body) if plan.table.key else None


def without(chunk: Chunk, keys: Container[Key]) -> Chunk:
    """`last` and `whole` stay, since they say how far the table was read."""
    if not keys:
        return chunk
    body, count = Keys(_plan(chunk.layout)).without(chunk.body, keys)
    return chunk._replace(body=body, count=count)


def keys_in(batch: RawBatch, db: str, table: str) -> list[tuple[Key, bool]]:
    """The key of each image of the table's rows, in the log's order: before, then after.

    With each comes whether the image leaves a row of which it lacks some columns; that is never so for `before`.
    """
    plans: dict[int, Plan] = {}
    for number, layout in batch.layouts:
        if (plan := _plan(layout)).table[:2] == (db, table):
            plans[number] = plan
    if not plans:
        return []
    readers = {number: Keys(plan) for number, plan in plans.items()}
    records = msgpack.Unpacker(use_list=False, raw=True, max_buffer_size=len(batch.records) + 1)
    records.feed(batch.records)
    keys = []
    for record in records:
        if record[0] == Record.RAW_ROWS and record[7] in readers and record[8]:
            keys += readers[record[7]].of_event(record[11], record[8])
    return keys
