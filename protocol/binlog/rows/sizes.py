"""What a row counts for in a batch, so that batches are bounded by their decoded size.

A few bytes of the log can become kilobytes: a NULL takes one bit there and its column's name in JSON, and a SET takes
eight bytes there and up to 64 labels in an event. So each image of a row counts as its uncompressed bytes, but as no
less than an eighth of what its table's definition can add to it. A full batch thus holds about 512 KB of the log's
bytes, and gains about 4 MB at most from names, labels and objects. Text and numbers grow only by a small factor.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tailrace.protocol.batch.records import DdlRecord, RawRowsRecord, split_records
from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.binlog.events.field_types import FieldType
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.binlog.transactions.buffer import Piece
from tailrace.protocol.schema.table import Column

BATCH_SIZE = 512 << 10

_GROWTH_ALLOWED = 8
_ROW_OVERHEAD = 512
"""A message's envelope, or a row's Python objects."""
_VALUE_OVERHEAD = 48
"""A field of a message's schema, or a value's Python object."""
_COPIES_OF_A_VALUE = 4
"""A decoded value's bytes are in the worker, the store and each sink at once. A name is only in what a sink formats."""
_MOST_ENUM_BYTES = 16 << 10
"""A value is one label, but a schema in each message has them all. Counting more would leave a batch too few rows."""
_COMPRESSED = (FieldType.VARCHAR_COMPRESSED, FieldType.BLOB_COMPRESSED)


class RowSize(NamedTuple):
    least: int
    """What one image counts for at least."""
    compressed: tuple[int, ...]
    """The places of the columns whose values the log has compressed."""


@cached
def row_size(packed: bytes) -> RowSize:
    """Of a packed `Layout`."""
    layout = Layout.unpack(packed)
    growth = _ROW_OVERHEAD + sum(map(_growth_of, layout.table.columns))
    compressed = tuple(place for place, (kind, _, _) in enumerate(layout.fields) if kind in _COMPRESSED)
    return RowSize(growth // _GROWTH_ALLOWED, compressed)


def _growth_of(column: Column) -> int:
    growth = _VALUE_OVERHEAD + len(column.name.encode()) + len(column.default or "")
    labels = [len(label.encode()) + 1 for label in column.labels]
    if column.type == "set":
        return growth + _COPIES_OF_A_VALUE * sum(labels) + _VALUE_OVERHEAD * len(labels)
    if column.type == "enum":
        return growth + _COPIES_OF_A_VALUE * max(labels, default=0) + min(sum(labels), _MOST_ENUM_BYTES)
    if column.type == "binary":  # The log leaves out its padding.
        return growth + _COPIES_OF_A_VALUE * (column.length or 0)
    return growth


def measured(piece: Piece) -> Iterator[Piece]:
    """Each record of a piece whose growth is not known, as a piece with an upper bound for its own."""
    end = 0
    for record, packed in split_records(piece.records):
        end += len(packed)
        if isinstance(record, RawRowsRecord):
            least, compressed = row_size(piece.layouts[record.table_number])
            rows, growth = record.ordinal + record.row_count, BATCH_SIZE if compressed else 2 * record.row_count * least
        else:
            assert isinstance(record, DdlRecord)
            rows, growth = int(record.ordinal) + 1, 0
        yield Piece(piece.layouts, packed, piece.rows if end == len(piece.records) else rows, growth)
