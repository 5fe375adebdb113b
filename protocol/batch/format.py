"""Batches, the only thing that crosses an actor or a socket, and the records inside them.

A record is a msgpack array that starts `[type, tx, time, file, pos, server_id]`. `tx` names the transaction, `time` is
in microseconds since 1970 (0 if unknown), and `file` and `pos` say where the log's event starts. The rest is:

    BEGIN
    ROWS       thread_id, table, op, ordinal, images
    COMMIT     xid or nil
    DDL        ordinal, "ddl" or "truncate", db or nil, table or nil, sql, effects[, packed Outcome]
    HEARTBEAT  from_server                     (tx is nil)
    RAW_ROWS   thread_id, table, event_type, ordinal, count, body

`table` is a number that the batch defines. `ordinal` is the first row's place in its transaction, from 0, before any
filter; a DDL record takes a place too. An event's id is `{tx}:{ordinal}`. `effects` lists the ways in which a statement
changed rows without row events. `body` is a rows event from its column count to its last row, uncompressed;
with `event_type` 0 it is a chunk of a snapshot (see binlog/_results.pxi).
`thread_id` is the pair `[thread_id, second]` where the event's header has another second than `time`: that in which its
statement began. It is `[thread_id, second, row]` where the record starts after the event's first `row` rows.
`images` is a flat array, before and after for each row, with nil for an image that `op` lacks. An image is an array
with one value for each of the table's columns, and a value says what it is:

    nil, int, str, bin     SQL's NULL; integers, YEAR and BIT; text and ENUM; bytes
    float 32, float 64     FLOAT, DOUBLE
    array of str           SET
    ext                    see `Ext`

A reader hands over `RawBatch`es, whose rows are RAW_ROWS. A worker decodes them into `Batch`es, whose rows are ROWS.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Self

from tailrace.protocol.position import Position

XID_NOTE = "log/xid"
"""Comes with each batch that ends inside a transaction: the xid of its COMMIT, in decimal digits, if it has one."""


class Record(IntEnum):
    BEGIN = 0
    ROWS = 1
    COMMIT = 2
    DDL = 3
    HEARTBEAT = 4
    RAW_ROWS = 5


class Op(IntEnum):
    INSERT = 0
    UPDATE = 1
    DELETE = 2
    READ = 3


class Ext(IntEnum):
    """Values that msgpack has no type for. From DECIMAL to JSON they hold the text of the `tailrace` format, bare."""

    ABSENT = 0
    """A column that the log lacks; one zero byte."""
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


class _RawBatch(NamedTuple):
    """What a reader's `poll()` returns. It may hold no record, and only move the position."""

    layouts: Sequence[tuple[int, bytes]]
    """Each table number that the records use, with its packed `Layout`."""
    records: bytes
    position: Position
    """Where the stream stands after this batch."""
    reader_state: Mapping[str, bytes | None]
    """Changes to what the reader remembers (None deletes); they become durable together with the batch."""
    time: int = 0
    """When the last transaction that it passes was written, captured or not, in microseconds; 0 if there is none."""
    growth: int = 0
    """What its rows count for beyond their bytes, since they grow when they are decoded (see binlog/sizes.py)."""

    @property
    def size(self) -> int:
        return len(self.records) + self.growth

    @property
    def notes(self) -> Mapping[str, bytes | None]:
        """A read-only alias of `reader_state`, for users of the public readers."""
        return self.reader_state


class RawBatch(_RawBatch):  # TRANSITIONAL: only for `_replace(notes=...)`
    __slots__ = ()

    def _replace(self, **fields: Any) -> Self:
        return super()._replace(**{"reader_state" if name == "notes" else name: each for name, each in fields.items()})


class Summary(NamedTuple):
    """What can be known of a batch without looking at its rows."""

    begins: int = 0
    rows: int = 0
    commits: int = 0
    ddl: int = 0
    heartbeats: int = 0
    tables: Sequence[Sequence[str]] = ()
    """The database and name of each table that has rows here."""
    time: int = 0
    """That of the last BEGIN, ROWS or COMMIT whose time is above zero, or 0."""
    idle: bool = False
    """A heartbeat from the server comes after every record with a time."""

    @property
    def events(self) -> int:
        return self.begins + self.rows + self.commits + self.ddl + self.heartbeats


class Batch(NamedTuple):
    """Decoded events, as the store keeps them."""

    payload: bytes
    """A msgpack array of `[number, packed Table]` pairs, then the records, one after the other."""
    summary: Summary
