"""Writes the `tailrace` format: one line of JSON for each row and each DDL statement."""

cimport cython

from tailrace.protocol._core.json_text cimport *
from tailrace.protocol._core.records cimport *

include "../_columns.pxi"
include "../_messages.pxi"

from tailrace.protocol.batch.table_cache import cached

cdef tuple OPS = (b'","op":"insert"', b'","op":"update"', b'","op":"delete"', b'","op":"read"')


@cython.final
cdef class TableText:
    """The text that every line of one table repeats."""

    cdef object table
    cdef bytes prefix
    cdef list columns
    cdef vector[size_t] key

    def __init__(self, bytes packed):
        self.table = table = unpack_table(packed)
        self.prefix = b',"db":' + quoted(table.db) + b',"table":' + quoted(table.name) + b',"key":'
        self.columns = [quoted(column.name) + b":" for column in table.columns]
        self.key = key_of(table)


cdef object text_for = cached(TableText)


@cython.final
cdef class LineWriter:
    """Writes one batch."""

    cdef Buffer out
    cdef Buffer suffix
    cdef vector[Span] before
    cdef vector[Span] after
    cdef list messages      # if set, each line is moved there

    def __dealloc__(self):
        release(&self.out)
        release(&self.suffix)

    cdef bytes write(self, bytes payload):
        cdef RecordCursor records = open_payload(payload, text_for)
        if self.messages is None:
            reserve(&self.out, 3 * left(&records.source))
        while records.next():
            if records.head.type == RECORD_ROWS:
                self.rows(&records.source, &records.head, &records.rows, records.table)
            elif records.head.type == RECORD_DDL and not records.ddl.is_snapshot_boundary:
                self.ddl(&records.head, &records.ddl)
        return take_contents(&self.out)

    cdef int rows(self, Span* source, const Head* head, const RowsHead* rows, TableText names) except -1:
        cdef Buffer* out = &self.out
        cdef uint64_t index
        cdef bytes op = OPS[rows.op]
        cdef bint has_before, has_after
        cdef size_t key_start, key_end
        self.suffix.size = 0
        put_source_fields(&self.suffix, head)
        put_literal(&self.suffix, b"}\n")
        for index in range(rows.count):
            has_before = split_image(source, len(names.columns), self.before)
            has_after = split_image(source, len(names.columns), self.after)
            open_line(out, head, &rows.ordinal, index)
            put_bytes(out, op)
            put_bytes(out, names.prefix)
            key_start = out.size
            self.key(names, head)
            key_end = out.size
            put_literal(out, b',"before":')
            self.image(names, head, self.before, has_before)
            put_literal(out, b',"after":')
            self.image(names, head, self.after, has_after)
            put(out, self.suffix.data, self.suffix.size)
            if self.messages is not None:
                key = part_of(out, key_start, key_end) if out.data[key_start] == c'{' else None
                self.emit(id_of(head, &rows.ordinal, index), names.table.db, names.table.name, key)
        return 0

    cdef int emit(self, str id, db, table, key) except -1:
        self.messages.append(Message(id, db, table, key, part_of(&self.out, 0, self.out.size - 1)))
        self.out.size = 0
        return 0

    cdef int key(self, TableText names, const Head* head) except -1:
        cdef uint8_t separator = c'{'
        cdef size_t index
        for index in names.key:
            if not self.after.empty() and not is_absent(self.after[index]):
                self.member(names, head, separator, index, self.after[index])
            elif not self.before.empty() and not is_absent(self.before[index]):
                self.member(names, head, separator, index, self.before[index])
            else:
                continue
            separator = c','
        return put_byte(&self.out, c'}') if separator == c',' else put_literal(&self.out, b"null")

    cdef int image(self, TableText names, const Head* head, vector[Span]& values, bint present) except -1:
        cdef uint8_t separator = c'{'
        cdef size_t index
        if not present:
            return put_literal(&self.out, b"null")
        for index in range(values.size()):
            if not is_absent(values[index]):
                self.member(names, head, separator, index, values[index])
                separator = c','
        return put_byte(&self.out, c'}') if separator == c',' else put_literal(&self.out, b"{}")

    cdef inline int member(self, TableText names, const Head* head, uint8_t lead, size_t index, Span value) except -1:
        put_byte(&self.out, lead)
        put_bytes(&self.out, <bytes>names.columns[index])
        try:
            put_column(&self.out, &value)
        except MalformedError as error:
            raise_column_error(names.table, index, head, error)
        return 0

    cdef int ddl(self, const Head* head, DdlBody* ddl) except -1:
        cdef Buffer* out = &self.out
        open_line(out, head, &ddl.ordinal, 0)
        put_literal(out, b'","op":')
        put_text(out, &ddl.op)
        put_literal(out, b',"db":')
        put_text(out, &ddl.db)
        put_literal(out, b',"table":')
        put_text(out, &ddl.table)
        put_literal(out, b',"key":null,"before":null,"after":null')
        put_source_fields(out, head)
        put_literal(out, b',"sql":')
        put_text(out, &ddl.sql)
        put_literal(out, b',"effects":')
        cdef int64_t count = unpack_array(&ddl.effects)
        put_labels(out, &ddl.effects, count)
        put_literal(out, b"}\n")
        if self.messages is not None:
            self.emit(id_of(head, &ddl.ordinal, 0), text_of(&ddl.db) or "", text_of(&ddl.table), None)
        return 0


cdef int open_line(Buffer* out, const Head* head, const Item* ordinal, uint64_t index) except -1:
    """Write up to the closing quote of the id."""
    put_literal(out, b'{"id":"')
    if ordinal.type == ITEM_STR:
        return put_escaped(out, ordinal.data, ordinal.number)
    if head.tx.type != ITEM_STR:
        malformed("a change belongs to no transaction")
    put_escaped(out, head.tx.data, head.tx.number)
    put_byte(out, c':')
    return put_uint(out, ordinal.number + index)


cdef int put_source_fields(Buffer* out, const Head* head) except -1:
    if head.time:
        put_literal(out, b',"ts":"')
        put_timestamp(out, head.time)
        put_literal(out, b'","tx":')
    else:
        put_literal(out, b',"ts":null,"tx":')
    put_text(out, &head.tx)
    put_literal(out, b',"file":')
    put_text(out, &head.file)
    put_literal(out, b',"pos":')
    return put_uint(out, head.pos)


def lines(bytes payload not None):
    return LineWriter().write(payload)


def messages(bytes payload not None):
    cdef LineWriter writer = LineWriter()
    writer.messages = []
    writer.write(payload)
    return writer.messages
