"""The loops over every row of a batch: a payload into events, and events into a payload.

The event classes are Python, and are passed in. A Row keeps its own bytes in an `Origin`, so that what nobody read is
never decoded and what nobody changed is written back as it came.
"""

include "../_core/bytes.pxi"
include "../_core/records.pxi"
include "../_core/json_text.pxi"
include "_to_python.pxi"
include "_from_python.pxi"

from sys import intern

import msgpack

from tailrace.protocol.batch.format import Summary
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.batch.table_cache import cached

cdef tuple OPS = ("insert", "update", "delete", "read")


@cython.final
cdef class Shape:
    """A table of a payload, made ready for its rows."""

    cdef bytes packed
    cdef object table
    cdef object db
    cdef object name
    cdef tuple names
    cdef dict blank         # copying it is quicker than growing a new dict

    def __init__(self, bytes packed not None):
        self.packed = packed
        self.table = unpack_table(packed)
        self.db, self.name = self.table.db, self.table.name
        self.names = tuple([intern(column.name) for column in self.table.columns])
        self.blank = dict.fromkeys(self.names)
        if len(self.blank) != len(self.names):
            malformed("a table has two columns of one name")

    def __reduce__(self):
        return shape_of, (self.packed,)

    cdef dict decode(self, Span source, list fixed):
        """Each value that cannot change in place is also added to `fixed`; `...` stands there for any other."""
        if not open_image(&source, len(self.names)):
            return None
        cdef dict image = self.blank.copy()
        for name in self.names:
            value = take_value(&source)
            fixed.append(... if type(value) is dict or type(value) is list else value)
            if value is ...:
                del image[name]
            else:
                image[name] = value
        return image

    cdef int names_all_of(self, image) except -1:
        """Whether an image is missing, unread, or has just this table's columns in their order."""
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


cdef object cached_shape = cached(Shape)


def shape_of(packed):
    return cached_shape(packed)


@cython.final
@cython.no_gc
cdef class Origin:
    """A row as its payload had it. It holds no part of the batch, so keeping a row keeps only that row."""

    cdef Shape shape
    cdef bytes images
    cdef Py_ssize_t middle  # where `after` starts
    cdef object tx
    cdef uint64_t ordinal
    cdef uint64_t time, second, row
    cdef list fixed_before, fixed_after     # a column that still holds this very object needs no encoding
    cdef object name        # the id, if it is not made of `tx` and `ordinal`

    cdef inline Span image(self, bint after):
        cdef Span both = span_of(self.images)
        if after:
            both.at += self.middle
        else:
            both.end = both.at + self.middle
        return both

    cdef object before(self):
        self.fixed_before = []
        return self.shape.decode(self.image(False), self.fixed_before)

    cdef object after(self):
        self.fixed_after = []
        return self.shape.decode(self.image(True), self.fixed_after)

    cdef object id(self):
        return f"{self.tx}:{self.ordinal}" if self.name is None else self.name

    cdef tuple logged(self, vector[Span]& found):
        """The columns that have a value in either image."""
        cdef Span source = span_of(self.images)
        cdef size_t index
        cdef list names = []
        for _ in range(2):
            if split_image(&source, len(self.shape.names), found):
                for index in range(found.size()):
                    if is_absent(found[index]):
                        break
                else:
                    return self.shape.names
                names += [self.shape.names[index] for index in range(found.size()) if not is_absent(found[index])]
        return tuple(names)


@cython.final
cdef class Lazy:
    """Stands before Row's `_before`, `_after` or `_id`, and fills it from the row's origin when it is first read."""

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
        cdef Origin origin = row._origin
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


cdef int read_rows(Span* source, const Head* head, dict shapes, type row_type, list events) except -1:
    cdef RowsHead rows
    cdef Origin origin
    cdef const uint8_t* start
    cdef uint64_t index
    read_rows_head(source, head, &rows)
    cdef Shape shape = table_numbered(shapes, rows.table)
    cdef object time = head.time, pos = head.pos, server_id = head.server_id, thread_id = rows.thread_id
    tx, file, op = text_of(&head.tx), text_of(&head.file), OPS[rows.op]
    name = text_of(&rows.ordinal) if rows.ordinal.type == ITEM_STR else None
    new = row_type.__new__
    for index in range(rows.count):
        origin = Origin.__new__(Origin)
        origin.shape, origin.tx, origin.name, origin.ordinal = shape, tx, name, rows.ordinal.number + index
        origin.time, origin.second, origin.row = head.time, rows.second, rows.row
        start = source.at
        skip(source, 1)
        origin.middle = source.at - start
        skip(source, 1)
        origin.images = PyBytes_FromStringAndSize(<const char*>start, source.at - start)
        row = new(row_type)
        row.tx, row.time, row.file, row.pos, row.server_id, row.thread_id = tx, time, file, pos, server_id, thread_id
        row.op, row.db, row.table, row.definition, row._origin = op, shape.db, shape.name, shape.table, origin
        row._before = row._after = row._id = ...
        events.append(row)
    return 0


def read(bytes payload not None, type row_type, event_of):
    cdef Span source = span_of(payload)
    cdef dict shapes = read_tables(&source, cached_shape)
    cdef list events = []
    cdef const uint8_t* start
    cdef Head head
    while left(&source):
        start = source.at
        read_head(&source, &head)
        if head.type == RECORD_ROWS:
            read_rows(&source, &head, shapes, row_type, events)
            continue
        skip(&source, head.rest)
        try:
            record = msgpack.unpackb(PyBytes_FromStringAndSize(<const char*>start, source.at - start), use_list=False)
        except (ValueError, TypeError):
            raise MalformedError("a batch holds a record that cannot be read") from None
        events.append(event_of(record))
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


def in_source_order(list events, type row_type, type ddl_type):
    """Whether all ids are plainly the source's and unique: rising within each transaction, which comes in one piece."""
    cdef Origin origin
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
