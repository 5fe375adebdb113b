"""The format of a batch, which is the only form in which events cross an actor or a socket.

A record is a msgpack array that starts `[type, tx, time, file, pos, server_id]`. `tx` names the transaction, `time` is
in microseconds since 1970 (0 if unknown), and `file` and `pos` are the position of the binlog event. Then follow:

    BEGIN
    ROWS       thread, table_number, op, ordinal, images
    COMMIT     xid or nil
    DDL        ordinal, "ddl" or "truncate", db or nil, table or nil, sql, effects[, packed DdlOutcome]
    HEARTBEAT  from_server                     (tx is nil)
    RAW_ROWS   thread, table_number, event_type, ordinal, row_count, body

- `table_number` refers to a table that the batch defines.
- `ordinal` is the first row's index in its transaction, before any filter. A DDL record takes an index too. An event's
  id is `{tx}:{ordinal}`. If a handler gave the event another id, `ordinal` is that whole id, as a str.
- `sql` is empty at the start of a table's snapshot, whose outcome has a definition, and at its end, which has none.
- `effects` lists the ways in which a statement changed rows without row events.
- `body` is a rows event from its column count to its last row, uncompressed. If `event_type` is 0, it is a chunk of a
  snapshot (see binlog/rows/_results.pxi).
- `thread` is the thread id. It is `[thread_id, second]` if the event's header, which says when the statement began, has
  another second than `time`. It is `[thread_id, second, row]` if the record starts after the event's first `row` rows.
  In a chunk of a snapshot, `row` holds the chunk's `SnapshotMark`s instead.
- `images` is a flat array of each row's before and after image, with nil for an image that `op` lacks. An image is an
  array with one value for each of the table's columns. A value's msgpack type says what it is:

    nil, int, str, bin     SQL's NULL; integers, YEAR and BIT; text and ENUM; bytes
    float 32, float 64     FLOAT, DOUBLE
    array of str           SET
    ext                    see `Ext`

A reader produces `RawBatch`es, whose rows are RAW_ROWS. A worker decodes them into `Batch`es, whose rows are ROWS.
Python reads records with records.py, and Cython with _core/records.pxd.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum, IntFlag
from typing import NamedTuple

from tailrace.protocol.position import Position


class RecordType(IntEnum):
    """The type of a record, which is its first field."""

    BEGIN = 0
    ROWS = 1
    COMMIT = 2
    DDL = 3
    HEARTBEAT = 4
    RAW_ROWS = 5


class Op(IntEnum):
    """What a ROWS record does to its rows. READ is a row of a snapshot."""

    INSERT = 0
    UPDATE = 1
    DELETE = 2
    READ = 3


class SnapshotMark(IntFlag):
    """What the first or the last row of a chunk is. If a handler splits the chunk, each record keeps its marks."""

    FIRST_IN_TABLE = 1
    FIRST = 2
    LAST_IN_TABLE = 4
    LAST = 8


class Ext(IntEnum):
    """The values that msgpack has no type for. DECIMAL to JSON hold the text of the `tailrace` format, unquoted."""

    ABSENT = 0
    """A column that the binlog lacks. The data is one zero byte."""
    DECIMAL = 1
    DATE = 2
    DATETIME = 3
    TIMESTAMP = 4
    TIME = 5
    JSON = 6
    """The document on one line, in UTF-8."""
    GEOMETRY = 7
    """As stored: a little-endian SRID of four bytes, then the WKB."""
    VECTOR = 8
    """As stored: little-endian 32-bit floats."""


class RawBatch(NamedTuple):
    """What a reader's `poll()` returns. It may hold no record, and only move the position."""

    layouts: Sequence[tuple[int, bytes]]
    """Each table number that the records use, with its packed `Layout`."""
    records: bytes
    position: Position
    """The binlog position after this batch."""
    reader_state: Mapping[str, bytes | None]
    """The changes to the reader state, in which None deletes a key. They become durable together with the batch."""
    time: int = 0
    """The time in microseconds of the last transaction that was read, captured or not; 0 if there is none."""
    growth: int = 0
    """An allowance in bytes for how much the rows grow when they are decoded (see binlog/rows/sizes.py)."""
    cascades: Sequence[bytes] = ()
    """Each packed `Cascade` that its transactions may have caused. A parent that is not captured has no record."""

    @property
    def size(self) -> int:
        """The batch's weight in the flow control window."""
        return len(self.records) + self.growth

    @property
    def notes(self) -> Mapping[str, bytes | None]:
        """A read-only alias of `reader_state`, for users of the public readers."""
        return self.reader_state


class Summary(NamedTuple):
    """What is known about a batch without reading its records. It is stored by field order."""

    begins: int = 0
    rows: int = 0
    commits: int = 0
    ddl: int = 0
    heartbeats: int = 0
    tables: Sequence[Sequence[str]] = ()
    """The database and name of each table that has rows here."""
    time: int = 0
    """The time of the last BEGIN, ROWS or COMMIT whose time is above zero, or 0."""
    idle: bool = False
    """A heartbeat from the server comes after every record with a time."""

    @property
    def events(self) -> int:
        """The number of events of all kinds."""
        return self.begins + self.rows + self.commits + self.ddl + self.heartbeats


class Batch(NamedTuple):
    """Decoded events, as the store keeps them."""

    payload: bytes
    """A msgpack array of `[number, packed Table]` pairs, then the records, one after the other."""
    summary: Summary
