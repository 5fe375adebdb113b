"""Reads and packs the records of a batch as named tuples. The module `format` specifies their fields and bytes.

Every record starts with the five fields of `RecordHead`, so `CommitRecord(*head, xid)` makes one. Each class repeats
them, because a named tuple cannot add fields to its base, and any other kind of object is slower to make.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import msgpack

from tailrace.protocol.batch.format import RecordType
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Table


class RecordHead(NamedTuple):
    """The fields that every record starts with: its transaction, and when and where the source wrote it."""

    tx: str | None
    time: int
    file: str
    pos: int
    server_id: int


class BeginRecord(RecordHead):
    """The start of a transaction."""

    __slots__ = ()


class CommitRecord(NamedTuple):
    """The end of a transaction."""

    tx: str | None
    time: int
    file: str
    pos: int
    server_id: int
    xid: int | None


class HeartbeatRecord(NamedTuple):
    """A sign that the stream is alive. It belongs to no transaction."""

    tx: str | None
    time: int
    file: str
    pos: int
    server_id: int
    from_server: bool


class RawRowsRecord(NamedTuple):
    """Rows that are not decoded yet: those of one binlog event or, if `event_type` is 0, of one snapshot chunk."""

    tx: str | None
    time: int
    file: str
    pos: int
    server_id: int
    thread: int | tuple[int, ...]
    table_number: int
    event_type: int
    ordinal: int
    row_count: int
    body: bytes


class RowsRecord(NamedTuple):
    """Decoded rows of one table, all with the same `Op`. `images` holds each row's before image, then its after."""

    tx: str | None
    time: int
    file: str
    pos: int
    server_id: int
    thread: int | tuple[int, ...]
    table_number: int
    op: int
    ordinal: int | str
    images: Any


class DdlRecord(NamedTuple):
    """What one DDL statement did to one table or, if `table` is None, to one database."""

    tx: str | None
    time: int
    file: str
    pos: int
    server_id: int
    ordinal: int | str
    op: str
    db: str | None
    table: str | None
    sql: str
    effects: tuple[str, ...] = ()
    packed_outcome: bytes | None = None

    @property
    def outcome(self) -> DdlOutcome | None:
        """What became of the table. It is unpacked on each access."""
        return None if self.packed_outcome is None else DdlOutcome.unpack(self.packed_outcome)


class SnapshotStart(DdlRecord):
    """Comes before the rows of a table's snapshot. It is stored as DDL with no SQL, whose outcome defines the table."""

    __slots__ = ()

    @classmethod
    def of(
        cls,
        head: RecordHead,
        ordinal: int,
        db: str,
        table: str,
        definition: Table,
        indexes: tuple[tuple[str, ...], ...] | None = None,
        charset: str | None = None,
    ) -> Self:
        """Return the record that starts a snapshot of `db`.`table`, whose rows have this definition."""
        sources = tuple(column.name for column in definition.columns)
        outcome = DdlOutcome(definition, sources=sources, indexes=indexes, charset=charset)
        return cls(*head, ordinal, "ddl", db, table, "", (), outcome.pack())


class SnapshotEnd(DdlRecord):
    """Comes after the rows of a table's snapshot. It is stored as DDL with no SQL and no definition."""

    __slots__ = ()

    @classmethod
    def of(cls, head: RecordHead, ordinal: int, db: str, table: str) -> Self:
        """Return the record that ends a snapshot of `db`.`table`."""
        return cls(*head, ordinal, "ddl", db, table, "")


AnyRecord = BeginRecord | RowsRecord | CommitRecord | DdlRecord | HeartbeatRecord | RawRowsRecord
RecordTuple = tuple[Any, ...]
"""A record as msgpack unpacks it: its type, and then its fields. `as_records` converts it to a named tuple."""

_CLASSES = (BeginRecord, RowsRecord, CommitRecord, DdlRecord, HeartbeatRecord, RawRowsRecord)  # in `RecordType`'s order
_ROWS, _DDL = int(RecordType.ROWS), int(RecordType.DDL)
_new: Any = tuple.__new__  # This is three times as fast as a NamedTuple's constructor.
_TYPES = {cls: number for number, cls in enumerate(_CLASSES)} | {SnapshotStart: _DDL, SnapshotEnd: _DDL}


def read_records(records: bytes) -> list[AnyRecord]:
    """Return the records of a `RawBatch`, or any others that are packed one after the other."""
    return as_records(_unpacker(records, unicode_errors="surrogateescape"))


def read_payload(
    payload: bytes, ext_hook: Callable[[int, bytes], object]
) -> tuple[dict[int, bytes], list[RecordTuple]]:
    """Return a `Batch`'s packed tables by number, and its records. `ext_hook` makes the value of each `Ext`."""
    unpacker = _unpacker(payload, ext_hook=ext_hook)
    return dict(next(unpacker)), list(unpacker)


def records_offset(payload: bytes) -> int:
    """Return the offset in a `Batch`'s payload at which its records start."""
    unpacker = _unpacker(payload)
    unpacker.skip()
    offset: int = unpacker.tell()
    return offset


def split_records(records: bytes) -> Iterator[tuple[AnyRecord, bytes]]:
    """Yield what `read_records` returns, each record together with its own bytes."""
    unpacker, start = _unpacker(records, unicode_errors="surrogateescape"), 0
    for fields in unpacker:
        yield as_records([fields])[0], records[start : (start := unpacker.tell())]


def as_records(unpacked: Iterable[RecordTuple]) -> list[AnyRecord]:
    """Convert plain tuples to named tuples. Their fields are not checked."""
    return [as_ddl_record(each) if each[0] == _DDL else _new(_CLASSES[each[0]], each[1:]) for each in unpacked]


def enumerate_changes(unpacked: Iterable[RecordTuple], start: int) -> Iterator[tuple[int, RowsRecord | DdlRecord]]:
    """Convert and yield only the rows and DDL records, each with its index counted from `start`.

    This is faster than `as_records` for small transactions, in which two of three records are a begin or a commit.
    """
    for at, each in enumerate(unpacked, start):
        if each[0] == _ROWS:
            yield at, _new(RowsRecord, each[1:])
        elif each[0] == _DDL:
            yield at, as_ddl_record(each)


def pack_records(*records: AnyRecord) -> bytes:
    """Pack records one after the other, as `read_records` takes them."""
    packer = msgpack.Packer(autoreset=False, unicode_errors="surrogateescape")
    for record in records:
        lacks_outcome = isinstance(record, DdlRecord) and record.packed_outcome is None
        packer.pack((_TYPES[type(record)], *(record[:-1] if lacks_outcome else record)))
    packed: bytes = packer.bytes()
    return packed


def as_ddl_record(fields: RecordTuple) -> DdlRecord:
    """Convert one DDL record from its plain tuple."""
    record = DdlRecord(*fields[1:])
    if record.sql:
        return record
    is_start = record.packed_outcome and DdlOutcome.has_definition(record.packed_outcome)
    return (SnapshotStart if is_start else SnapshotEnd)(*record)


def _unpacker(data: bytes, **options: Any) -> msgpack.Unpacker:
    unpacker = msgpack.Unpacker(use_list=False, max_buffer_size=len(data) + 1, **options)
    unpacker.feed(data)
    return unpacker
