# cython: cdivision=True, auto_pickle=False
"""Decodes row bytes to msgpack: RAW_ROWS records become ROWS records. See _rows.pyi for the contract."""

from libc.string cimport memmove

from tailrace.protocol._core.json_text cimport *
from tailrace.protocol._core.records cimport *
from tailrace.protocol._core.value_text cimport accept, take_digits

import msgpack

from tailrace.protocol import charsets
from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol.binlog.events.field_types import INTEGERS, FieldType
from tailrace.protocol.binlog.rows import json_diff, mariadb_types, text_keys
from tailrace.protocol.binlog.rows.result_forms import result_field
from tailrace.protocol.errors import MalformedError, TailraceError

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

DAMAGE_HINT = (
    "The binlog is damaged, or the table was altered without the change being logged. Leave the table out with "
    "--tables, or continue from a later position, which loses the changes in between, and snapshot the table again."
)


def decode_records(dict plans, bytes records):
    return BatchDecoder().run(plans, records)


cdef class BatchDecoder:
    """Builds the payload and the summary of one batch."""

    cdef dict tables
    cdef Buffer out, scratch, values
    cdef uint64_t[RECORD_RAW_ROWS] counts
    cdef uint64_t time
    cdef bint idle

    def __cinit__(self):
        self.tables = {}

    cdef run(self, dict plans, bytes records):
        cdef RecordCursor cursor = open_raw_records(records, plans)
        cdef bytes tables = msgpack.packb([(number, (<RowPlan?>plan).packed_table) for number, plan in plans.items()])
        reserve(&self.out, len(tables) + 2 * len(records))
        put_bytes(&self.out, tables)
        while cursor.next():
            self.record(cursor)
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

    cdef int record(self, RecordCursor cursor) except -1:
        cdef const Head* head = &cursor.head
        if head.type != RECORD_RAW_ROWS:
            self.idle |= head.type == RECORD_HEARTBEAT and left(&cursor.body) and cursor.body.at[0] == 0xC3  # true
            put(&self.out, cursor.record.at, left(&cursor.record))
            self.counts[head.type] += 1
        elif not self.raw_rows(cursor.table, head, &cursor.raw):
            return 0
        if head.time and head.type != RECORD_HEARTBEAT and head.type != RECORD_DDL:
            self.time, self.idle = head.time, False
        return 0

    cdef int raw_rows(self, RowPlan plan, const Head* head, RawRows* raw) except -1:
        """Decode one record, and return whether it gave any row. An error is given the table and the position."""
        cdef uint64_t earlier = self.counts[<int>RECORD_ROWS]
        try:
            if plan.is_result:
                self.result_rows(plan, raw)
            else:
                self.rows(plan, raw)
        except TailraceError as error:
            name, file = f"{plan.table.db}.{plan.table.name}", data_of(&head.file).decode(errors="replace")
            hint = DAMAGE_HINT if isinstance(error, MalformedError) and not plan.is_result else ""
            raise error.with_context(f"cannot read a row of {name!r} at {file}:{head.pos}: ", hint=hint) from None
        if self.counts[<int>RECORD_ROWS] == earlier:
            return False
        self.tables[plan.table[:2]] = None
        return True

    cdef int rows(self, RowPlan plan, RawRows* raw) except -1:
        cdef RowsFormat format
        cdef uint64_t index
        open_rows(&raw.body, &format, plan.value_sizes, <uint8_t>raw.event_type)
        if raw.count > min(left(&raw.body), <size_t>0x7FFFFFFF):
            malformed("a rows event has fewer rows than were counted")
        cdef Value* first = <Value*>reserve(&self.values, 2 * format.count * sizeof(Value))
        cdef Value* before = <Value*>NULL if format.op == OP_INSERT else first
        cdef Value* after = <Value*>NULL if format.op == OP_DELETE else first + (format.images - 1) * format.count
        if raw.count and not plan.versioned:
            self.open_record(raw, format.op, raw.ordinal, raw.count)
        for index in range(raw.count):
            take_image(&raw.body, &format, 0, first)
            if format.images == 2:
                take_image(&raw.body, &format, 1, after)
            if plan.versioned:
                self.versioned_row(plan, raw, raw.ordinal + index, before, after)
            else:
                self.row(plan, before, after)
        if left(&raw.body):
            malformed("a rows event has more rows than were counted")
        return 0

    cdef int result_rows(self, RowPlan plan, RawRows* raw) except -1:
        cdef Value* values = <Value*>reserve(&self.values, plan.count * sizeof(Value))
        if raw.event_type or raw.count > min(left(&raw.body), <size_t>0x7FFFFFFF):
            malformed("a chunk does not hold the rows that its record says")
        if raw.count:
            self.open_record(raw, OP_READ, raw.ordinal, raw.count)
        for _ in range(raw.count):
            take_result_row(&raw.body, plan.columns.data(), plan.count, values)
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

    cdef int row(self, RowPlan plan, const Value* before, const Value* after) except -1:
        pack_image(&self.out, plan, before, NULL, &self.scratch)
        return pack_image(&self.out, plan, after, before, &self.scratch)

    cdef int versioned_row(self, RowPlan plan, RawRows* raw, uint64_t ordinal, Value* before, Value* after) except -1:
        """Write the change to the table's current rows. The binlog has a delete as an update that ends the period."""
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
