"""Writes the `tailrace` format: one line of JSON for each row and each DDL statement."""

include "../_batch_writer.pxi"

cdef tuple OPS = (b'","op":"insert"', b'","op":"update"', b'","op":"delete"', b'","op":"read"')


@cython.final
cdef class TailraceTable(FormatTable):
    cdef bytes prefix

    def __init__(self, bytes packed):
        FormatTable.__init__(self, packed)
        self.prefix = b',"db":' + quoted(self.table.db) + b',"table":' + quoted(self.table.name) + b',"key":'


cdef object tailrace_tables = cached(TailraceTable)


@cython.final
cdef class LineWriter(BatchWriter):
    cdef Buffer suffix
    cdef vector[Span] before, after

    def __init__(self, bytes payload not None):
        self.records = open_payload(payload, tailrace_tables)

    cdef int rows(self, Span* source, const Head* head, const RowsHead* rows, FormatTable table) except -1:
        cdef Buffer* out = &self.out
        cdef uint64_t index
        cdef bytes op = OPS[rows.op]
        cdef bint has_before, has_after
        cdef size_t key_start, key_end
        self.suffix.size = 0
        put_source_fields(&self.suffix, head)
        put_literal(&self.suffix, b"}\n")
        for index in range(rows.count):
            has_before = split_image(source, table.count, self.before)
            has_after = split_image(source, table.count, self.after)
            open_line(out, head, &rows.ordinal, index)
            put_bytes(out, op)
            put_bytes(out, (<TailraceTable>table).prefix)
            key_start = out.size
            self.key(table, head)
            key_end = out.size
            put_literal(out, b',"before":')
            self.image(table, head, self.before, has_before)
            put_literal(out, b',"after":')
            self.image(table, head, self.after, has_after)
            put(out, self.suffix.data, self.suffix.size)
            if self.collected is not None:
                key = part_of(out, key_start, key_end) if out.data[key_start] == c'{' else None
                self.emit(id_of(head, &rows.ordinal, index), table.table.db, table.table.name, key)
        return 0

    cdef int emit(self, str id, db, table, key) except -1:
        self.collected.append(Message(id, db, table, key, part_of(&self.out, 0, self.out.size - 1)))
        self.out.size = 0
        return 0

    cdef int key(self, FormatTable table, const Head* head) except -1:
        cdef uint8_t separator = c'{'
        cdef size_t index
        for index in table.key:
            if has_value(self.after, index):
                self.member(table, head, separator, index, self.after[index])
            elif has_value(self.before, index):
                self.member(table, head, separator, index, self.before[index])
            else:
                continue
            separator = c','
        return put_byte(&self.out, c'}') if separator == c',' else put_literal(&self.out, b"null")

    cdef int image(self, FormatTable table, const Head* head, vector[Span]& values, bint present) except -1:
        cdef uint8_t separator = c'{'
        cdef size_t index
        if not present:
            return put_literal(&self.out, b"null")
        for index in range(values.size()):
            if not is_absent(values[index]):
                self.member(table, head, separator, index, values[index])
                separator = c','
        return put_byte(&self.out, c'}') if separator == c',' else put_literal(&self.out, b"{}")

    cdef inline int member(self, FormatTable table, const Head* head, uint8_t lead, size_t index, Span value) except -1:
        put_byte(&self.out, lead)
        put_bytes(&self.out, <bytes>table.names[index])
        try:
            put_column(&self.out, &value)
        except MalformedError as error:
            table.raise_column_error(index, head, error)
        return 0

    cdef int ddl(self, const Head* head, DdlBody* ddl) except -1:
        cdef Buffer* out = &self.out
        if ddl.is_snapshot_boundary:
            return 0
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
        if self.collected is not None:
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


def lines(payload):
    return LineWriter(payload).lines()


def messages(payload):
    return LineWriter(payload).messages()
