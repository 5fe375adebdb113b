"""The loops over every row of a batch: they turn a payload into events, and events into a payload.

The event classes are written in Python, and are passed in. A Row keeps its own bytes in a `PackedRow`, so an image that
nobody reads is never decoded, and a value that nobody changes is written back unchanged.
"""

cimport cython

from tailrace.protocol._core.json_text cimport *
from tailrace.protocol._core.records cimport *
from tailrace.protocol._core.value_text cimport *

include "_to_python.pxi"
include "_from_python.pxi"

from sys import intern

import msgpack

from tailrace.protocol.batch.format import Summary
from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.schema.table import Table

cdef tuple OPS = ("insert", "update", "delete", "read")


@cython.final
cdef class RowDecoder:
    """Decodes the images of one table's rows."""

    cdef bytes packed
    cdef object table
    cdef object db
    cdef object name
    cdef tuple names
    cdef dict template      # copying it is faster than growing a new dict

    def __init__(self, bytes packed not None):
        self.packed = packed
        self.table = unpack_table(packed)
        self.db, self.name = self.table.db, self.table.name
        self.names = tuple([intern(column.name) for column in self.table.columns])
        self.template = dict.fromkeys(self.names)
        if len(self.template) != len(self.names):
            malformed("a table has two columns of one name")

    def __reduce__(self):
        return decoder_of, (self.packed,)

    cdef dict decode(self, Span source, list immutable):
        """Decode an image. Append each immutable value to `immutable`, and `...` in place of any other."""
        if not open_image(&source, len(self.names)):
            return None
        cdef dict image = self.template.copy()
        for name in self.names:
            value = take_value(&source)
            immutable.append(... if type(value) is dict or type(value) is list else value)
            if value is ...:
                del image[name]
            else:
                image[name] = value
        return image

    cdef int has_same_columns(self, image) except -1:
        """Return whether an image is missing, unread, or has exactly this table's columns in their order."""
        cdef Py_ssize_t index = 0
        if image is None or image is ...:
            return 1
        if len(<dict>image) != len(self.names):
            return 0
        for name in <dict>image:
            if name is not self.names[index]:
                return 0
            index += 1
        return 1


cdef object cached_decoder = cached(RowDecoder)


def decoder_of(packed):
    return cached_decoder(packed)


@cython.final
@cython.no_gc
cdef class PackedRow:
    """A row's bytes as they were in the payload. They are a copy, so a kept row does not keep its batch alive."""

    cdef RowDecoder decoder
    cdef bytes images
    cdef Py_ssize_t middle  # where `after` starts
    cdef object tx
    cdef uint64_t ordinal
    cdef uint64_t time, second, row
    cdef list old_before, old_after    # a column that still holds the same object needs no encoding
    cdef object name        # the id, if it is not made of `tx` and `ordinal`

    cdef inline Span image(self, bint after):
        cdef Span both = span_of(self.images)
        if after:
            both.at += self.middle
        else:
            both.end = both.at + self.middle
        return both

    cdef object before(self):
        self.old_before = []
        return self.decoder.decode(self.image(False), self.old_before)

    cdef object after(self):
        self.old_after = []
        return self.decoder.decode(self.image(True), self.old_after)

    cdef object id(self):
        return f"{self.tx}:{self.ordinal}" if self.name is None else self.name

    cdef tuple logged(self, vector[Span]& found):
        """Return the names of the columns that have a value in either image."""
        cdef Span source = span_of(self.images)
        cdef size_t index
        cdef list names = []
        for _ in range(2):
            if split_image(&source, len(self.decoder.names), found):
                for index in range(found.size()):
                    if is_absent(found[index]):
                        break
                else:
                    return self.decoder.names
                names += [self.decoder.names[index] for index in range(found.size()) if not is_absent(found[index])]
        return tuple(names)


@cython.final
cdef class LazyField:
    cdef str slot
    cdef int which

    def __init__(self, str name):
        self.slot = intern(f"_{name}")
        self.which = ("before", "after", "id").index(name)

    def __get__(self, row, owner):
        if row is None:
            return self
        value = getattr(row, self.slot)
        if value is not ...:
            return value
        cdef PackedRow origin = row._origin
        if origin is None:
            return None
        if self.which == 2:
            return origin.id()
        value = origin.after() if self.which else origin.before()
        setattr(row, self.slot, value)
        return value

    def __set__(self, row, value):
        setattr(row, self.slot, None if value is ... else value)


include "_writer.pxi"


cdef int read_rows(RecordCursor records, type row_type, list events) except -1:
    cdef Span* source = &records.source
    cdef const Head* head = &records.head
    cdef const RowsHead* rows = &records.rows
    cdef RowDecoder decoder = records.table
    cdef PackedRow origin
    cdef const uint8_t* start
    cdef uint64_t index
    cdef object time = head.time, pos = head.pos, server_id = head.server_id, thread_id = rows.thread_id
    tx, file, op = text_of(&head.tx), text_of(&head.file), OPS[rows.op]
    name = text_of(&rows.ordinal) if rows.ordinal.type == ITEM_STR else None
    new = row_type.__new__
    for index in range(rows.count):
        origin = PackedRow.__new__(PackedRow)
        origin.decoder, origin.tx, origin.name, origin.ordinal = decoder, tx, name, rows.ordinal.number + index
        origin.time, origin.second, origin.row = head.time, rows.second, rows.row
        start = source.at
        skip(source, 1)
        origin.middle = source.at - start
        skip(source, 1)
        origin.images = PyBytes_FromStringAndSize(<const char*>start, source.at - start)
        row = new(row_type)
        row.tx, row.time, row.file, row.pos, row.server_id, row.thread_id = tx, time, file, pos, server_id, thread_id
        row.op, row.db, row.table, row.definition, row._origin = op, decoder.db, decoder.name, decoder.table, origin
        row._before = row._after = row._id = ...
        events.append(row)
    return 0


def read(bytes payload not None, type row_type, event_of):
    cdef RecordCursor records = open_payload(payload, cached_decoder)
    cdef list events = []
    while records.next():
        if records.head.type == RECORD_ROWS:
            read_rows(records, row_type, events)
        else:
            events.append(event_of(records.unpacked()))
    return events


def select(list events, type row_type, wanted):
    cdef list rows = []
    cdef bint matches = False
    db = table = MISSING
    for event in events:
        if isinstance(event, row_type):
            if event.db is not db or event.table is not table:
                db, table = event.db, event.table
                matches = wanted(db, table)
            if matches:
                rows.append(event)
    return rows


def has_source_ids(list events, type row_type, type ddl_type):
    cdef PackedRow origin
    cdef set ended = set()
    cdef uint64_t ordinal = 0
    tx = None
    for event in events:
        if isinstance(event, row_type):
            origin = event._origin
            if origin is None or event._id is not ... or origin.name is not None:
                return False
            if origin.tx != tx:
                ended.add(tx)
                tx = origin.tx
                if tx in ended:
                    return False
            elif origin.ordinal <= ordinal:
                return False
            ordinal = origin.ordinal
        elif isinstance(event, ddl_type):
            return False
    return True


def summarize(list events, kinds):
    cdef Py_ssize_t begins = 0, rows = 0, commits = 0, ddl = 0, heartbeats = 0
    cdef bint idle = False
    cdef dict tables = {}
    begin, row, commit, statement, heartbeat = kinds.BEGIN, kinds.ROW, kinds.COMMIT, kinds.DDL, kinds.HEARTBEAT
    db = table = MISSING
    time = 0
    for event in events:
        kind = getattr(event, "kind", None)
        if kind is row:
            rows += 1
            if event.db is not db or event.table is not table:
                db, table = event.db, event.table
                tables[db, table] = None
        elif kind is begin:
            begins += 1
        elif kind is commit:
            commits += 1
        else:
            if kind is statement:
                ddl += 1
            elif kind is heartbeat:
                heartbeats += 1
                idle = idle or event.from_server
            continue
        if event.time > 0:
            time, idle = event.time, False
    return Summary(begins, rows, commits, ddl, heartbeats, tuple(tables), time, idle)
