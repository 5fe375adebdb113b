"""Each target makes one input from its `rng`, and gives it to the code that users' bytes reach."""

import json
import tempfile
import zlib
from contextlib import closing, suppress
from pathlib import Path

import msgpack

from tailrace.actors.readers.file import FileReader
from tailrace.protocol import messages
from tailrace.protocol.batch.events import Events
from tailrace.protocol.batch.format import Batch, RecordType, Summary
from tailrace.protocol.batch.records import as_records
from tailrace.protocol.binlog._packets import Packets, find_events
from tailrace.protocol.binlog.events.header import HEADER, MAGIC, BinlogEvent, EventType, FormatDescription
from tailrace.protocol.binlog.gtid import decode_gtids, parse_gtids
from tailrace.protocol.binlog.rows._rows import ResultRows
from tailrace.protocol.binlog.rows.decode import Decoder, plan_of
from tailrace.protocol.binlog.schema_history import SchemaHistory
from tailrace.protocol.binlog.transactions.assembler import TransactionAssembler
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import format_for, split_format
from tailrace.protocol.lifecycle import State
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.records import Chunk, keys_in, pack_chunk, row_keys, without_keys
from tailrace.protocol.state.store_metadata import StoredBatch
from tailrace.protocol.table_filter import TableFilter
from tailrace.protocol.tables import _arrow
from tailrace.protocol.tables.values import kind_of
from tests.protocol import test_messages
from tests.support.fuzz.mutations import altered, damaged_events, damaged_values, events_in, garbled, sealed, values_in

NAMES = ("file", "stream", "rows", "json", "work", "batch", "arrow", "chunk", "result", "gtids", "messages")


class Targets:
    def __init__(self, logs, folder):
        self._path = Path(folder) / "binlog.000001"
        self._decoder = Decoder()
        self._chunks = [Chunk(*fields) for fields in msgpack.unpackb(logs.pop("chunks"))]
        self._logs = [events_in(data) for data in logs.values()]
        self._events = [event for events in self._logs for event in events]
        read = {name: self._read(data) for name, data in logs.items()}
        self._raw = [batch for batches in read.values() for batch in batches if batch.layouts]
        self._json = [batch for name in read if "/json" in name for batch in read[name] if batch.layouts]
        self._payloads = [self._decoder.decode(batch.layouts, batch.records).payload for batch in self._raw]
        self._gtids = sorted({batch.position.gtids or "" for batch in self._raw})
        lists = (EventType.PREVIOUS_GTIDS, EventType.GTID_LIST)
        self._gtid_lists = [event[HEADER.size :] for event in self._events if event[4] in lists]

    def _read(self, data, **options):
        self._path.write_bytes(data)
        reader, batches = FileReader(self._path, **options), []
        try:
            reader.start()
            while reader.state is not State.STOPPED:
                batches.append(reader.poll())
        finally:
            reader.destroy()
        return [batch for batch in batches if batch]

    def _deliver(self, layouts, records):
        """What the decoder accepts is stored, so a later stage that refused it would do so forever."""
        batch = self._decoder.decode(layouts, records)
        try:
            _format(batch.payload)
            _messages(batch.payload, [*_ROW_FORMATS, _ALL_TOPICS])
            _rewrite(batch)
        except TailraceError as error:
            raise AssertionError("a batch was decoded, and cannot be delivered") from error

    def file(self, rng):
        """Framing, and each kind of event, with `--from` and `--tables` too."""
        data = MAGIC + b"".join(sealed(damaged_events(rng, rng.choice(self._logs), self._events)))
        if rng.random() < 0.05:
            data = garbled(rng, data)
        start = rng.choice(["earliest"] * 8 + ["2001-01-01T00:00:00Z", f"{self._path.name}:{len(data)}"])
        for batch in self._read(data, start=start, tables=rng.choice(["", "", "", "other.*"])):
            self._deliver(batch.layouts, batch.records)

    def stream(self, rng):
        """The same from a server: in packets, which arrive cut anywhere."""
        events = rng.choice(self._logs)
        dialect = FormatDescription.of(BinlogEvent.at(next(sealed(events)), 0, True)).dialect
        in_packets = rng.random() < 0.4
        events = sealed(events if in_packets else damaged_events(rng, events, self._events))
        wire = [(len(e) + 1).to_bytes(3, "little") + bytes([n % 256, 0]) + e for n, e in enumerate(events, 1)]
        if in_packets:
            at = rng.randrange(len(wire))
            wire[at] = garbled(rng, wire[at])
        data, packets = b"".join(wire), Packets()
        step = max(rng.choice([61, 1000, 1 << 20]), len(data) // 200)
        history = SchemaHistory(Catalog(dialect, {}), dialect, TableFilter(""), {})
        start = Position(self._path.name, len(MAGIC))
        with closing(TransactionAssembler(history, start, {}, tempfile.TemporaryFile, checksum=True)) as transactions:
            for at in range(0, len(data), step):
                whole = packets.feed(data[at : at + step])
                find_events(whole, bytes([EventType.ROTATE]))
                for batch in filter(None, transactions.feed(whole)):
                    self._deliver(batch.layouts, batch.records)
        if packets.closing is not None:
            raise TailraceError("the stream was closed")

    def rows(self, rng, batches=None):
        """Row images, with the count that the scanner found before the damage."""
        layouts, records, *_ = raw = rng.choice(batches or self._raw)
        *head, body = rng.choice([record for record in values_in(records) if record[0] == RecordType.RAW_ROWS])
        damaged = garbled(rng, body)
        if rng.random() < 0.7:  # Most changes of length get no further than the walk over the row.
            damaged = (damaged + body[len(damaged) :])[: len(body)]
        records = msgpack.packb([*head, damaged])
        with suppress(TailraceError):
            keys_in(raw._replace(records=records), *plan_of(dict(layouts)[head[7]]).table[:2])
        self._deliver(layouts, records)

    def chunk(self, rng):
        """A snapshot's rows, or their layout."""
        chunk = rng.choice(self._chunks)
        if rng.random() < 0.2:
            chunk = chunk._replace(layout=damaged_values(rng, chunk.layout))
        else:
            chunk = chunk._replace(body=(garbled(rng, chunk.body) + chunk.body)[: len(chunk.body)])
        with suppress(TailraceError):
            without_keys(chunk, set(row_keys(chunk)[::2]))
        record = pack_chunk(chunk, 1, "copy", 1, "file", 4, 1, 0, marks=rng.randrange(16))
        _offer(self._decoder.decode([(1, chunk.layout)], record).payload)
        if chunk.layout in {each.layout for each in self._chunks}:
            self._deliver([(1, chunk.layout)], record)

    def result(self, rng):
        """The same rows in packets, which arrive cut anywhere."""
        chunk, wire, at = rng.choice(self._chunks), [], 0
        while at < len(chunk.body):
            end = at + 4 + int.from_bytes(chunk.body[at : at + 4], "little")
            wire.append(chunk.body[at : at + 3] + bytes([len(wire) % 256]) + chunk.body[at + 4 : end])
            at = end
        wire.append(b"\5\0\0" + bytes([len(wire) % 256]) + b"\xfe\0\0\0\0")
        if damaged := rng.random() < 0.8:
            at = rng.randrange(len(wire))
            wire[at] = garbled(rng, wire[at])
        data, rows, step, taken = b"".join(wire), ResultRows(0), rng.choice([3, 61, 1 << 20]), b""
        for at in range(0, len(data), step):
            rows.feed(data[at : at + step])
            while rows.size:
                body, count = rows.take(rng.choice([1, 100, 1 << 20]))
                record = pack_chunk(chunk._replace(body=body, count=count), 1, "copy", 1, "file", 4, 1, 0)
                self._deliver([(1, chunk.layout)], record)
                taken += body
        assert damaged or (taken == chunk.body and rows.closing)
        if not rows.closing:
            raise TailraceError("the result was broken off")

    def work(self, rng):
        """The records and layouts that a reader sends to a worker."""
        layouts, records, *_ = rng.choice(self._raw)
        if rng.random() < 0.5:
            layouts = [(number, damaged_values(rng, packed)) for number, packed in layouts]
        else:
            records = damaged_values(rng, records)
        _offer(self._decoder.decode(layouts, records).payload)

    def json(self, rng):
        """Binary documents, and the differences of partial updates."""
        self.rows(rng, self._json)

    def batch(self, rng):
        """A decoded batch, as formats, handlers and consumers read it."""
        _offer(damaged_values(rng, rng.choice(self._payloads)))

    def arrow(self, rng):
        """A decoded batch, as it is converted to Arrow. Now and then a column has the wrong type."""
        payload = rng.choice(self._payloads)
        with suppress(TailraceError):
            _arrow.read_packed(damaged_values(rng, payload))
        tables, records, _ = _arrow.read_packed(payload)
        record = rng.choice(as_records(each for each in records if each[0] == RecordType.ROWS))
        kinds = [kind_of(column) for column in Table.unpack(tables[record.table_number]).columns]
        columns = [_ARROW_COLUMNS[kind if rng.random() < 0.98 else rng.choice([*_ARROW_COLUMNS])] for kind in kinds]
        try:
            _arrow.to_buffers([garbled(rng, record.images) if rng.random() < 0.8 else record.images], columns)
        except _arrow.RefusedValue:
            raise TailraceError("a value does not fit its column") from None

    def gtids(self, rng):
        mariadb = rng.random() < 0.5
        if rng.random() < 0.5:
            found = decode_gtids(garbled(rng, rng.choice(self._gtid_lists)), mariadb=mariadb)
        else:
            found = parse_gtids(garbled(rng, rng.choice(self._gtids).encode()).decode("latin-1"), mariadb=mariadb)
        try:
            assert parse_gtids(str(found), mariadb=mariadb) == found
        except TailraceError as error:
            raise AssertionError("a GTID set would be saved, and cannot be read again") from error

    def messages(self, rng):
        head, *frames = messages.encode(test_messages.example(rng.choice(test_messages.TYPES)))
        value = msgpack.unpackb(head, unicode_errors="replace")
        head = garbled(rng, head) if rng.random() < 0.5 else msgpack.packb(altered(rng, value))
        messages.decode([head, *frames][: rng.choice([0, 1, 9, 9, 9, 9])])


def _debezium(options):
    format = format_for(
        *split_format(f"debezium?field.name.adjustment.mode=avro&schema.name.adjustment.mode=avro&{options}")
    )
    format.schema_id = lambda request: 1
    return format


_FORMATS = [format_for("tailrace", {})]
_FORMATS += [format_for("canal", {"timezone": "+08:00"}), format_for("maxwell", {"output_ddl": "true"})]
_FORMATS += [format_for("debezium", {"schemas": "true", "skipped.operations": "none"})]
# Each batch also goes to one of these, as messages.
_OPTIONS = [
    "serializer=avro&skipped.operations=none",
    "serializer=avro&unwrap=true&unwrap.add.fields=op,gtid,id&time.precision.mode=isostring&binary.handling.mode=hex",
    "serializer=avro&key.serializer=json&time.precision.mode=connect&binary.handling.mode=base64-url-safe&boolean=true"
    "&message.key.columns=.*:.*&header.serializer=simple&decimal.handling.mode=string",
    "schemas=true&key.serializer=avro&unwrap=true&unwrap.delete.tombstone.handling.mode=rewrite-with-tombstone"
    "&unwrap.add.headers=op,file,gtid&unwrap.route.by.field=v&time.precision.mode=nanoseconds&snapshot.markers=true"
    "&message.key.columns=.*:.*&column.propagate.source.type=.*",
    "key.serializer=string&message.key.columns=.*:.*&time.precision.mode=connect&header.serializer=simple",
]
_ROW_FORMATS = [_debezium(each) for each in _OPTIONS]
# These topics read records in Python, and trust the store's checksums. So they get only batches from the decoder.
_ALL_TOPICS = _debezium("serializer=avro&provide.transaction.metadata=true&include.schema.changes=true")
_ARROW_COLUMNS = {kind: (kind, 0, 0, 0) for kind in ("text", "bytes", "json", "uuid", "boolean")}
_ARROW_COLUMNS |= {kind: (kind, 8, 0, 6) for kind in ("float", "datetime", "timestamp", "time", "unsigned")}
_ARROW_COLUMNS |= {"integer": ("signed", 8, 0, 0), "date": ("date", 4, 0, 0), "decimal": ("decimal", 32, 76, 30)}


def _stored(payload):
    return StoredBatch(1, Position("binlog.000001", 4), Batch(payload, Summary()))


def _messages(payload, formats):
    format = formats[zlib.crc32(payload) % len(formats)]
    format.state = ""
    try:
        format.messages(_stored(payload))
    except TailraceError as error:
        if error.code not in ("format.duplicate_field", "format.key_column_absent"):  # Other options avoid these.
            raise


def _offer(payload):
    """Give the payload to each reader of batches, even if an earlier one refused it."""
    for format in _FORMATS:
        with suppress(TailraceError):
            format.lines(_stored(payload))
    with suppress(TailraceError):
        _messages(payload, _ROW_FORMATS)
    _rewrite(Batch(payload, Summary()))


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def _format(payload):
    for format in _FORMATS:
        for line in format.lines(_stored(payload)).decode().split("\n")[:-1]:
            json.loads(line, parse_constant=_refuse_constant)


def _rewrite(batch):
    """Act as a handler that reads every value and changes each row."""
    events = Events.from_batch(batch)
    for event in list(events):
        for name in ("id", "key", "ts"):
            getattr(event, name, None)
        for image in filter(None, (getattr(event, "before", None), getattr(event, "after", None))):
            image["added"] = 1
    events.to_batch()
