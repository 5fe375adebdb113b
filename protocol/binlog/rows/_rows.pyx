# cython: language_level=3, cdivision=True, auto_pickle=False
"""Row bytes to msgpack: RAW_ROWS records become ROWS records."""

import msgpack

from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol import charsets
from tailrace.protocol.binlog.rows import json_diff
from tailrace.protocol.binlog.rows import mariadb_types
from tailrace.protocol.binlog.events.field_types import INTEGERS, FieldType
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.snapshot import columns as sent_columns

from libc.string cimport memmove

include "../../_core/bytes.pxi"
include "_walk.pxi"
include "_column.pxi"
include "_numbers.pxi"
include "_temporal.pxi"
include "_strings.pxi"
include "_json.pxi"
include "_json_text.pxi"
include "_results.pxi"
include "_plan.pxi"
include "_images.pxi"
include "_keys.pxi"


cdef struct RawRows:
    Span common     # the packed fields from tx to table, which a ROWS record has too
    uint64_t table, event_type, ordinal, count
    Span body


def decode_records(dict plans, bytes records):
    """`plans` has a Plan for each table number that the records use."""
    return Decoding(plans).run(records)


cdef class Decoding:
    """One batch's output and summary, as they grow."""

    cdef dict plans
    cdef dict tables
    cdef Buffer out, scratch, values
    cdef uint64_t[RECORD_RAW_ROWS] counts
    cdef uint64_t time
    cdef bint idle

    def __cinit__(self, dict plans):
        self.plans = plans
        self.tables = {}

    def __dealloc__(self):
        release(&self.out)
        release(&self.scratch)
        release(&self.values)

    cdef run(self, bytes records):
        cdef Span source = span_of(records)
        cdef bytes tables = msgpack.packb([(number, plan.packed_table) for number, plan in self.plans.items()])
        reserve(&self.out, len(tables) + 2 * len(records))
        put(&self.out, <const char*>tables, len(tables))
        while left(&source):
            self.record(&source)
        summary = Summary(
            self.counts[<int>RECORD_BEGIN],
            self.counts[<int>RECORD_ROWS],
            self.counts[<int>RECORD_COMMIT],
            self.counts[<int>RECORD_DDL],
            self.counts[<int>RECORD_HEARTBEAT],
            tuple(self.tables),
            self.time,
            self.idle,
        )
        return Batch(take_contents(&self.out), summary)

    cdef int record(self, Span* source) except -1:
        cdef const uint8_t* start = source.at
        cdef int64_t size = unpack_array(source)
        cdef uint64_t kind = unpack_uint(source), time, offset
        cdef Item file, item
        cdef RawRows raw
        if size < 6 or kind > RECORD_RAW_ROWS or kind == RECORD_ROWS:
            malformed("a reader's batch has a record of an unknown kind")
        raw.common.at = source.at
        skip(source, 1)
        time = unpack_uint(source)
        unpack(source, &file)
        unpack(source, &item)
        offset = item.number
        skip(source, 1)
        if time >= END_OF_TIME:
            malformed("a transaction's time is after the year 9999")

        if kind == RECORD_RAW_ROWS:
            if size != 12 or file.type != ITEM_STR:
                malformed("a record of rows has the wrong fields")
            skip(source, 1)
            raw.table = unpack_uint(source)
            raw.common.end = source.at
            raw.event_type = unpack_uint(source)
            raw.ordinal = unpack_uint(source)
            raw.count = unpack_uint(source)
            expect(source, &item, ITEM_BIN)
            raw.body = span(item.data, item.number)
            if not self.located_rows(&raw, span(file.data, file.number), offset):
                return 0
        else:
            if kind == RECORD_HEARTBEAT and size > 6 and left(source) and source.at[0] == 0xC3:
                self.idle = True
            skip(source, size - 6)
            put(&self.out, start, source.at - start)
            self.counts[kind] += 1
        if time and kind != RECORD_HEARTBEAT and kind != RECORD_DDL:
            self.time, self.idle = time, False
        return 0

    cdef int located_rows(self, RawRows* raw, Span file, uint64_t offset) except -1:
        """Whether any row came of it. A failure is given its table and position."""
        cdef uint64_t earlier = self.counts[<int>RECORD_ROWS]
        cdef Plan plan = self.plans.get(raw.table)
        if plan is None:
            malformed("a record of rows names a table that its batch does not define")
        try:
            if plan.sent:
                self.sent_rows(plan, raw)
            else:
                self.rows(plan, raw)
        except TailraceError as error:
            name, where = f"{plan.table.db}.{plan.table.name}", bytes_of(file).decode(errors="replace")
            hint = DAMAGE_REMEDY if isinstance(error, MalformedError) and not plan.sent else ""
            raise type(error)(f"cannot read a row of {name!r} at {where}:{offset}: {error}.{hint}") from None
        if self.counts[<int>RECORD_ROWS] == earlier:
            return False
        self.tables[plan.table[:2]] = None
        return True

    cdef int rows(self, Plan plan, RawRows* raw) except -1:
        cdef RowShape shape
        cdef uint64_t index
        open_rows(&raw.body, &shape, plan.shape, <uint8_t>raw.event_type)
        if raw.count > min(left(&raw.body), <size_t>0x7FFFFFFF):
            malformed("a rows event has fewer rows than were counted")
        cdef Value* first = <Value*>reserve(&self.values, 2 * shape.count * sizeof(Value))
        cdef Value* before = <Value*>NULL if shape.op == OP_INSERT else first
        cdef Value* after = <Value*>NULL if shape.op == OP_DELETE else first + (shape.images - 1) * shape.count
        if raw.count and not plan.versioned:
            self.open_record(raw, shape.op, raw.ordinal, raw.count)
        for index in range(raw.count):
            take_image(&raw.body, &shape, 0, first)
            if shape.images == 2:
                take_image(&raw.body, &shape, 1, after)
            if plan.versioned:
                self.versioned_row(plan, raw, raw.ordinal + index, before, after)
            else:
                self.row(plan, before, after)
        if left(&raw.body):
            malformed("a rows event has more rows than were counted")
        return 0

    cdef int sent_rows(self, Plan plan, RawRows* raw) except -1:
        cdef Value* values = <Value*>reserve(&self.values, plan.count * sizeof(Value))
        if raw.event_type or raw.count > min(left(&raw.body), <size_t>0x7FFFFFFF):
            malformed("a chunk does not hold the rows that its record says")
        if raw.count:
            self.open_record(raw, OP_READ, raw.ordinal, raw.count)
        for _ in range(raw.count):
            take_sent_row(&raw.body, plan.columns, plan.count, values)
            self.row(plan, NULL, values)
        if left(&raw.body):
            malformed("a chunk has more rows than were counted")
        return 0

    cdef int open_record(self, const RawRows* raw, int op, uint64_t ordinal, uint64_t count) except -1:
        pack_array(&self.out, 11)
        pack_uint(&self.out, RECORD_ROWS)
        put(&self.out, raw.common.at, left(&raw.common))
        pack_uint(&self.out, op)
        pack_uint(&self.out, ordinal)
        self.counts[<int>RECORD_ROWS] += count
        return pack_array(&self.out, 2 * count)

    cdef int row(self, Plan plan, const Value* before, const Value* after) except -1:
        pack_image(&self.out, plan, before, NULL, &self.scratch)
        return pack_image(&self.out, plan, after, before, &self.scratch)

    cdef int versioned_row(self, Plan plan, const RawRows* raw, uint64_t ordinal, Value* before, Value* after) except -1:
        """The change to the table's current rows. The log has a delete as an update that ends the row's period."""
        cdef size_t row_end = plan.row_end
        cdef bint was = before != NULL and is_current(&before[row_end])
        cdef bint remains = was
        if after == NULL:
            remains = False
        elif before == NULL or after[row_end].state != VALUE_ABSENT:
            remains = is_current(&after[row_end])
        if not was and not remains:
            return 0
        self.open_record(raw, OP_UPDATE if was and remains else OP_DELETE if was else OP_INSERT, ordinal, 1)
        return self.row(plan, before if was else NULL, after if remains else NULL)


DAMAGE_REMEDY = (
    " The log is damaged, or the table was changed without the change being logged."
    " Leave the table out with --tables, or go on from a later position and copy it again."
)
