"""This module turns a batch whose rows are binlog bytes into one whose rows are values."""

from collections.abc import Iterable

from tailrace.protocol.batch.format import Batch
from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.binlog.rows._rows import RowPlan, decode_records
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.errors import MalformedError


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
        return decode_records({number: self._plan(packed) for number, packed in layouts}, records)
