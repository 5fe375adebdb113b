"""Real rows and table maps that are truncated or garbled are either read or refused with a TailraceError."""

import random

import msgpack
import pytest

from tailrace.protocol.batch.events import Events
from tailrace.protocol.batch.format import RecordType
from tailrace.protocol.binlog.events.gtid_event import GtidEvent
from tailrace.protocol.binlog.events.header import HEADER, MAGIC, BinlogEvent, EventType
from tailrace.protocol.binlog.events.table_map import TableMap
from tailrace.protocol.binlog.rows._rows import RowPlan
from tailrace.protocol.binlog.rows.decode import Decoder
from tailrace.protocol.binlog.rows.layout import Layout
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.formats.tailrace import _tailrace
from tailrace.protocol.schema.dialect import Dialect
from tests.protocol.binlog.logs import log_of
from tests.protocol.binlog.test_layout import COLUMNS
from tests.support.errors import raises

DOCUMENT = (
    "JSON_OBJECT('secret',JSON_ARRAY(1,70000,1.50,2e0,NULL,DATE '2030-01-02',X'FF'),'o',JSON_OBJECT('k','secret'))"
)
OWN = {
    "mysql96": {"doc JSON": DOCUMENT, "vec VECTOR(2)": "STRING_TO_VECTOR('[1,2]')"},
    "mariadb": {"z TEXT COMPRESSED": "REPEAT('secret',40)", "u BINARY(5)": "'s'"},
}


@pytest.fixture(scope="module", params=OWN)
def logged(request):
    """The layouts, the records of rows, and the body of a table map."""
    columns = COLUMNS | OWN[request.param]
    with log_of(request.param, binlog_row_metadata="FULL") as log:
        log.sql(f"CREATE TABLE t (id INT PRIMARY KEY, {','.join(columns)})")
        log.insert([columns.values()])
        if request.param == "mysql96":
            log.sql("SET binlog_row_value_options='PARTIAL_JSON'")
            log.sql("UPDATE t SET doc=JSON_REMOVE(JSON_SET(doc,'$.o.k','s'),'$.secret[1]')")
        log.sql("DELETE FROM t")
        batches = log.raw()
        dialect = Dialect.of(log.sql("SELECT VERSION()")[0][0])
        data = (log.server.datadir / batches[-1].position.file).read_bytes()
    unpacker = msgpack.Unpacker()
    unpacker.feed(b"".join(batch.records for batch in batches))
    records = [record for record in unpacker if record[0] == RecordType.RAW_ROWS]
    at = len(MAGIC)
    while (header := HEADER.unpack_from(data, at))[1] != EventType.TABLE_MAP:
        at += header[3]
    layouts = [layout for batch in batches for layout in batch.layouts]
    return layouts, records, data[at + HEADER.size : at + header[3] - 4], dialect


def garbled(data, count):
    chance = random.Random(7)
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            copy[chance.randrange(len(copy))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
        yield bytes(copy)


def test_a_row_that_is_cut_short_or_too_long_is_refused_with_its_table_and_position(logged):
    layouts, records, *_ = logged
    decoder = Decoder()
    assert len(records) >= 2
    for *head, body in records:
        for damaged in [body + b"\0", *(body[:size] for size in range(len(body)))]:
            with raises("data.malformed", ".t'", f"{head[3]}:{head[4]}", "--tables", kind=MalformedError):
                decoder.decode(layouts, msgpack.packb([*head, damaged]))


def test_a_garbled_row_is_refused_at_once_or_else_can_be_delivered(logged):
    """What the decoder accepts is stored, so a later stage that refused it would fail on every run."""
    layouts, records, *_ = logged
    decoder, lines = Decoder(), _tailrace.lines
    refusals = []
    for *head, body in records:
        for damaged in garbled(body, 3000):
            try:
                batch = decoder.decode(layouts, msgpack.packb([*head, damaged]))
            except TailraceError as error:
                refusals.append(str(error))
                continue
            (row,) = Events.from_batch(batch).rows()
            assert any([row.before, row.after])
            assert lines(batch.payload).decode().count("\n") == 1
    assert len(refusals) > 1000
    assert not [text for text in refusals if "secret" in text]


def test_a_garbled_record_is_read_or_refused(logged):
    layouts, records, *_ = logged
    decoder = Decoder()
    refused = 0
    whole = msgpack.packb(records[0])
    for damaged in garbled(whole[:80], 3000):
        try:
            decoder.decode(layouts, damaged + whole[80:])
        except TailraceError:
            refused += 1
    assert refused > 500


def test_a_garbled_table_map_is_read_or_refused(logged):
    *_, body, dialect = logged
    known = Layout.of(TableMap.parse(body, dialect), None, {}).table
    refused = 0
    for at, damaged in enumerate([*(body[:size] for size in range(len(body))), *garbled(body, 3000)]):
        try:
            RowPlan(Layout.unpack(Layout.of(TableMap.parse(damaged, dialect), known if at % 2 else None, {}).pack()))
        except TailraceError:
            refused += 1
    assert refused > 1500


def test_a_time_that_no_format_can_write_is_refused_before_it_is_stored(logged):
    layouts, ((kind, tx, _, *rest), *_), *_ = logged
    with raises("data.malformed", "9999", kind=MalformedError):
        Decoder().decode(layouts, msgpack.packb([kind, tx, 2**62, *rest]))


def test_two_columns_of_one_name_are_refused_before_they_are_stored(logged):
    ((number, packed), *_), *_ = logged
    layout = Layout.unpack(packed)
    first, second, *rest = layout.table.columns
    table = layout.table._replace(columns=(first, second._replace(name=first.name), *rest))
    with raises("schema.duplicate_column", "--tables", kind=MalformedError):
        Decoder().decode([(number, layout._replace(table=table).pack())], b"")


@pytest.mark.parametrize(("kind", "mariadb"), [(EventType.MARIADB_GTID, False), (EventType.GTID, True)])
def test_a_gtid_event_of_the_other_kind_of_server_is_refused(kind, mariadb):
    event = BinlogEvent.at(HEADER.pack(0, kind, 1, HEADER.size + 42, 0, 0) + b"\1" * 42, 0, False)
    assert GtidEvent.of(event, mariadb=not mariadb).number
    with raises("data.malformed", "GTID", kind=MalformedError):
        GtidEvent.of(event, mariadb=mariadb)
