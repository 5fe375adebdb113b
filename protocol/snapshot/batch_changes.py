"""Tells which tables a binlog batch changes, and how positions compare with a snapshot's watermarks."""

import msgpack

from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.batch.records import DdlRecord, read_records
from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.binlog.events.header import position_key
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Change
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table

_DDL_OPS = (msgpack.packb("ddl"), msgpack.packb("truncate"))


def is_at_or_past(position: Position, other: Position) -> bool:
    """Return whether `position` has reached `other` in the same server's binlog."""
    return position_key(position.file, position.offset) >= position_key(other.file, other.offset)


def is_past(position: Position, other: Position) -> bool:
    """Return whether `position` includes any part of a transaction after `other`."""
    return (position_key(position.file, position.offset), position.rows) > (position_key(other.file, other.offset), 0)


def may_end_xa(batch: RawBatch) -> bool:
    """Return whether the batch may end with an XA COMMIT, which always ends its batch and has nil as its last field."""
    return batch.records.endswith(msgpack.packb(None))


def tables_with_rows(batch: RawBatch) -> set[Name]:
    """Return the tables that may have rows in the batch, spelled as in the binlog."""
    return {table_in(layout)[:2] for _, layout in batch.layouts}


@cached
def table_in(layout: bytes) -> Table:
    """Return the table that a packed layout describes."""
    return Layout.unpack(layout).table


def ddl_in(batch: RawBatch) -> list[tuple[Change, str]]:
    """Return each schema change to a table, with its SQL. Most batches have none, and are not unpacked."""
    if not any(op in batch.records for op in _DDL_OPS):
        return []
    return [
        (Change(record.op, record.db, record.table, record.effects, record.outcome), record.sql)
        for record in read_records(batch.records)
        if isinstance(record, DdlRecord) and record.db is not None and record.table is not None
    ]
