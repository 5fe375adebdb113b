"""This module estimates a row's size after decoding, so that batches are bounded by their decoded size.

A few bytes of binlog can become kilobytes. A NULL takes one bit there, but its column's name in JSON. A SET takes eight
bytes there, but up to 64 labels in an event. So each row image counts as its uncompressed bytes, and as at least an
eighth of what its table's definition can add to it. A full batch thus holds about 512 KB of binlog, and gains at most
about 4 MB from names, labels and objects. Text and numbers grow only by a small factor.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tailrace.protocol.batch.records import DdlRecord, RawRowsRecord, split_records
from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.binlog.events.field_types import FieldType
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.binlog.transactions.buffer import RecordRun
from tailrace.protocol.schema.table import Column

BATCH_SIZE = 512 << 10

_MAX_GROWTH_FACTOR = 8
_ROW_OVERHEAD = 512  # This covers a message's envelope, or a row's Python objects.
_VALUE_OVERHEAD = 48  # This covers a field in a message's schema, or a value's Python object.
_COPIES_OF_A_VALUE = 4
"""A decoded value's bytes are in the worker, the store and each sink at once. A name is only in what a sink formats."""
_MAX_ENUM_BYTES = 16 << 10
"""A value is one label, but a schema in each message has them all. Counting more would leave a batch too few rows."""
_COMPRESSED = (FieldType.VARCHAR_COMPRESSED, FieldType.BLOB_COMPRESSED)


class RowSize(NamedTuple):
    """The minimum size that one row image counts as, and the indexes of the columns that the binlog compresses."""

    min_size: int
    compressed: tuple[int, ...]


@cached
def row_size(packed: bytes) -> RowSize:
    """Return the size estimate for the rows of a packed `Layout`."""
    layout = Layout.unpack(packed)
    growth = _ROW_OVERHEAD + sum(map(_growth_of, layout.table.columns))
    compressed = tuple(index for index, (kind, _, _) in enumerate(layout.fields) if kind in _COMPRESSED)
    return RowSize(growth // _MAX_GROWTH_FACTOR, compressed)


def _growth_of(column: Column) -> int:
    growth = _VALUE_OVERHEAD + len(column.name.encode()) + len(column.default or "")
    labels = [len(label.encode()) + 1 for label in column.labels]
    if column.type == "set":
        return growth + _COPIES_OF_A_VALUE * sum(labels) + _VALUE_OVERHEAD * len(labels)
    if column.type == "enum":
        return growth + _COPIES_OF_A_VALUE * max(labels, default=0) + min(sum(labels), _MAX_ENUM_BYTES)
    if column.type == "binary":  # The binlog omits its padding.
        return growth + _COPIES_OF_A_VALUE * (column.length or 0)
    return growth


def split_with_growth(run: RecordRun) -> Iterator[RecordRun]:
    """Split a run whose growth is unknown into one run for each record, each with an upper bound on its growth."""
    end = 0
    for record, packed in split_records(run.records):
        end += len(packed)
        if isinstance(record, RawRowsRecord):
            min_size, compressed = row_size(run.layouts[record.table_number])
            rows = record.ordinal + record.row_count
            growth = BATCH_SIZE if compressed else 2 * record.row_count * min_size
        else:
            assert isinstance(record, DdlRecord)
            rows, growth = int(record.ordinal) + 1, 0
        yield RecordRun(run.layouts, packed, run.rows if end == len(run.records) else rows, growth)
