"""This module turns a batch whose rows are binlog bytes into one whose rows are values."""

from collections.abc import Iterable

from tailrace.protocol.batch.format import Batch, Op, RecordType
from tailrace.protocol.batch.records import RowsRecord, records_offset, split_records
from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.binlog.rows._rows import RowPlan, decode_records
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.table import Table

_ROWS_START = bytes([0x90 | len(RowsRecord._fields) + 1, RecordType.ROWS])


def plan_of(packed: bytes) -> RowPlan:
    """Compile a packed `Layout` into the plan by which its rows are decoded."""
    try:
        plan = RowPlan(Layout.unpack(packed))
        hash(plan.table)  # Its names become keys.
        names = {column.name for column in plan.table.columns}
    except (ValueError, TypeError, OverflowError, LookupError) as error:
        raise MalformedError("a table's layout is damaged") from error
    if len(names) < len(plan.table.columns):
        table = f"{plan.table.db}.{plan.table.name}"
        message, hint = f"the binlog gives {table!r} two columns of one name.", "Leave the table out with --tables."
        raise MalformedError(message, code="schema.duplicate_column", hint=hint)
    return plan


class Decoder:
    """Decodes batches. Its only state is a cache, so every decoder returns the same bytes for a batch."""

    def __init__(self) -> None:
        self._plan = cached(plan_of)

    def decode(self, layouts: Iterable[tuple[int, bytes]], records: bytes) -> Batch:
        """Decode records, given the packed layout for each table number."""
        plans = {number: self._plan(packed) for number, packed in layouts}
        if records.startswith(_ROWS_START) and 0 in plans:
            record, packed = next(split_records(records))
            if isinstance(record, RowsRecord) and record.op == Op.DELETE and str(record.tx).startswith("snapshot-"):
                return _with_deletes(decode_records(plans, records[len(packed) :]), record, packed, plans[0].table)
        return decode_records(plans, records)


def _with_deletes(batch: Batch, record: RowsRecord, packed: bytes, table: Table) -> Batch:
    """A snapshot by key starts with deletes that need no decoding. Put them before the batch's first record."""
    payload, summary = batch
    start = records_offset(payload)
    summary = summary._replace(rows=summary.rows + len(record.images) // 2, tables=(table[:2],), time=record.time)
    return Batch(payload[:start] + packed + payload[start:], summary)
