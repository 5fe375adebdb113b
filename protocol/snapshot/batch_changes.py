"""What a batch of the log does to which tables, and the records by which a copy speaks of its table."""

from typing import NamedTuple

import msgpack

from tailrace.protocol.batch.format import RawBatch, Record
from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.binlog.events.header import place
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table

_OPS = (msgpack.packb("ddl"), msgpack.packb("truncate"))


class SnapshotOrigin(NamedTuple):
    """The fields that every record has after its type."""

    tx: str
    time: int
    file: str
    pos: int
    server_id: int


def is_at_or_past(position: Position, mark: Position) -> bool:
    return place(position.file, position.offset) >= place(mark.file, mark.offset)


def is_past(position: Position, mark: Position) -> bool:
    """A part of the transaction after `mark` is enough."""
    return (place(position.file, position.offset), position.rows) > (place(mark.file, mark.offset), 0)


def may_end_xa(batch: RawBatch) -> bool:
    """An XA transaction's COMMIT ends its batch, and has nil for its last field."""
    return batch.records.endswith(msgpack.packb(None))


def written_in(batch: RawBatch) -> set[Name]:
    """The tables that may have rows here, as the log spells them."""
    return {table_in(layout)[:2] for _, layout in batch.layouts}


@cached
def table_in(layout: bytes) -> Table:
    return Layout.unpack(layout).table


def ddl_in(batch: RawBatch) -> list[tuple[Change, str]]:
    """Each change to a table, with its statement. Nearly every batch has none, and is not unpacked."""
    if not any(op in batch.records for op in _OPS):
        return []
    unpacker = msgpack.Unpacker(max_buffer_size=len(batch.records), use_list=False, unicode_errors="surrogateescape")
    unpacker.feed(batch.records)
    found = []
    for record in unpacker:
        if record[0] == Record.DDL and record[9] is not None:
            op, db, table, sql, effects, *outcome = record[7:]
            found.append((Change(op, db, table, effects, DdlOutcome.unpack(outcome[0]) if outcome else None), sql))
    return found


def ddl_record(origin: SnapshotOrigin, ordinal: int, change: Change, sql: str) -> bytes:
    return msgpack.packb((Record.DDL, *origin, ordinal, *change.fields(sql)))
