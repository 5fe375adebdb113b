import msgpack
import pytest

from tailrace.protocol.batch import records as r
from tailrace.protocol.batch.format import Ext, RawBatch
from tailrace.protocol.position import Position
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table

HEAD = r.RecordHead("0-1-7", 1_700_000_000_000_000, "binlog.000001", 4, 1)
TABLE = Table("shop", "orders", (Column("id", "int"),), ("id",))
OUTCOME = DdlOutcome(TABLE, sources=("id",))

STORED = [
    (r.BeginRecord(*HEAD), (0, *HEAD)),
    (r.RowsRecord(*HEAD, (9, 5), 3, 0, 0, (None, (1,))), (1, *HEAD, (9, 5), 3, 0, 0, (None, (1,)))),
    (r.CommitRecord(*HEAD, None), (2, *HEAD, None)),
    (r.DdlRecord(*HEAD, 0, "ddl", "shop", None, "DROP"), (3, *HEAD, 0, "ddl", "shop", None, "DROP", ())),
    (r.SnapshotStart.of(HEAD, 1, "a", "b", TABLE), (3, *HEAD, 1, "ddl", "a", "b", "", (), OUTCOME.pack())),
    (r.SnapshotEnd.of(HEAD, 2, "a", "b"), (3, *HEAD, 2, "ddl", "a", "b", "", ())),
    (r.HeartbeatRecord(*HEAD, True), (4, *HEAD, True)),
    (r.RawRowsRecord(*HEAD, 9, 3, 30, 0, 1, b"\xff"), (5, *HEAD, 9, 3, 30, 0, 1, b"\xff")),
]


@pytest.mark.parametrize(("record", "fields"), STORED, ids=[type(record).__name__ for record, _ in STORED])
def test_each_record_has_its_stored_bytes_and_reads_back_as_its_class(record, fields):
    assert r.pack_records(record) == msgpack.packb(fields)
    (read,) = r.read_records(msgpack.packb(fields))
    assert (type(read), read) == (type(record), record)


def test_split_gives_each_record_with_its_own_bytes():
    packed = r.pack_records(*(record for record, _ in STORED))
    assert list(r.split_records(packed)) == [(record, msgpack.packb(fields)) for record, fields in STORED]
    assert r.read_records(b"") == []


def test_text_that_is_not_utf8_keeps_its_bytes():
    packed = r.pack_records(r.BeginRecord(*HEAD)).replace(b"binlog", b"binl\xffg")
    assert r.pack_records(*r.read_records(packed)) == packed


def test_a_payload_gives_its_tables_and_converts_ext_values():
    rows = r.RowsRecord(*HEAD, 9, 3, 0, 0, (None, (msgpack.ExtType(Ext.DECIMAL, b"1.5"),)))
    payload = msgpack.packb([(3, TABLE.pack())]) + r.pack_records(rows, r.SnapshotStart.of(HEAD, 1, "a", "b", TABLE))
    tables, records = r.read_payload(payload, lambda code, data: data.decode())
    read, start = r.as_records(records)
    assert (tables, read.images, start.outcome) == ({3: TABLE.pack()}, (None, ("1.5",)), OUTCOME)


def test_changes_keep_their_indexes_among_all_records():
    rows, ddl = r.RowsRecord(*HEAD, 9, 3, 0, 0, (None, (1,))), r.SnapshotEnd.of(HEAD, 1, "a", "b")
    packed = r.pack_records(r.BeginRecord(*HEAD), rows, r.CommitRecord(*HEAD, 7), ddl)
    _, records = r.read_payload(msgpack.packb([]) + packed, lambda code, data: data)
    assert list(r.enumerate_changes(records, 10)) == [(11, rows), (13, ddl)]


def test_notes_is_an_alias_of_a_raw_batchs_reader_state():
    assert RawBatch((), b"", Position("binlog.000001", 4), reader_state={"key": b""}).notes == {"key": b""}
