"""The `tailrace` format: one line of JSON for each row and each DDL statement."""

include "../../_core/bytes.pxi"
include "../../_core/records.pxi"
include "../../_core/json_text.pxi"
include "../_columns.pxi"
include "../_messages.pxi"

from tailrace.protocol.batch.table_cache import cached

cdef tuple OPS = (b'","op":"insert"', b'","op":"update"', b'","op":"delete"', b'","op":"read"')


@cython.final
cdef class Names:
    """The text that every line of one table repeats."""

    cdef object table
    cdef bytes opening
    cdef list columns
    cdef vector[size_t] key

    def __init__(self, bytes packed):
        self.table = table = unpack_table(packed)
        self.opening = b',"db":' + quoted(table.db) + b',"table":' + quoted(table.name) + b',"key":'
        self.columns = [quoted(column.name) + b":" for column in table.columns]
        self.key = key_of(table)


cdef object names_of = cached(Names)


@cython.final
cdef class Lines:
    cdef Buffer out
    cdef Buffer ending
    cdef vector[Span] before
    cdef vector[Span] after
    cdef list messages      # if set, each line is moved there

    def __dealloc__(self):
        release(&self.out)
        release(&self.ending)

    cdef bytes write(self, bytes payload):
        cdef Span source = span_of(payload)
        cdef dict tables = read_tables(&source, names_of)
        cdef Head head
        if self.messages is None:
            reserve(&self.out, 3 * left(&source))
        while left(&source):
            read_head(&source, &head)
            if head.type == RECORD_ROWS:
                self.rows(&source, &head, tables)
            elif head.type == RECORD_DDL:
                self.ddl(&source, &head)
            else:
                skip(&source, head.rest)
        return take_contents(&self.out)

    cdef int rows(self, Span* source, const Head* head, dict tables) except -1:
        cdef Buffer* out = &self.out
        cdef RowsHead rows
        cdef uint64_t index
        read_rows_head(source, head, &rows)
        cdef Names names = table_numbered(tables, rows.table)
        cdef bytes op = OPS[rows.op]
        cdef bint has_before, has_after
        cdef size_t key_start, key_end
        self.ending.size = 0
        put_place(&self.ending, head)
        put_literal(&self.ending, b"}\n")
        for index in range(rows.count):
            has_before = split_image(source, len(names.columns), self.before)
            has_after = split_image(source, len(names.columns), self.after)
            open_line(out, head, &rows.ordinal, index)
            put_bytes(out, op)
            put_bytes(out, names.opening)
            key_start = out.size
            self.key(names, head)
            key_end = out.size
            put_literal(out, b',"before":')
            self.image(names, head, self.before, has_before)
            put_literal(out, b',"after":')
            self.image(names, head, self.after, has_after)
            put(out, self.ending.data, self.ending.size)
            if self.messages is not None:
                key = part_of(out, key_start, key_end) if out.data[key_start] == c'{' else None
                self.move(id_of(head, &rows.ordinal, index), names.table.db, names.table.name, key)
        return 0

    cdef int move(self, str id, db, table, key) except -1:
        self.messages.append(Message(id, db, table, key, part_of(&self.out, 0, self.out.size - 1)))
        self.out.size = 0
        return 0

    cdef int key(self, Names names, const Head* head) except -1:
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

    cdef int image(self, Names names, const Head* head, vector[Span]& values, bint present) except -1:
        cdef uint8_t separator = c'{'
        cdef size_t index
        if not present:
            return put_literal(&self.out, b"null")
        for index in range(values.size()):
            if not is_absent(values[index]):
                self.member(names, head, separator, index, values[index])
                separator = c','
        return put_byte(&self.out, c'}') if separator == c',' else put_literal(&self.out, b"{}")

    cdef inline int member(self, Names names, const Head* head, uint8_t separator, size_t index, Span value) except -1:
        put_byte(&self.out, separator)
        put_bytes(&self.out, <bytes>names.columns[index])
        try:
            put_column(&self.out, &value)
        except MalformedError as error:
            raise MalformedError(
                f"cannot write column {names.table.columns[index].name} of {names.table.db}.{names.table.name} "
                f"at {text_of(&head.file)}:{head.pos}: {error}"
            ) from None
        return 0

    cdef int ddl(self, Span* source, const Head* head) except -1:
        cdef Buffer* out = &self.out
        cdef DdlBody ddl
        read_ddl(source, head, &ddl)
        if not ddl.sql.number:  # It only announces a table's copy.
            return 0
        open_line(out, head, &ddl.ordinal, 0)
        put_literal(out, b'","op":')
        put_text(out, &ddl.op)
        put_literal(out, b',"db":')
        put_text(out, &ddl.db)
        put_literal(out, b',"table":')
        put_text(out, &ddl.table)
        put_literal(out, b',"key":null,"before":null,"after":null')
        put_place(out, head)
        put_literal(out, b',"sql":')
        put_text(out, &ddl.sql)
        put_literal(out, b',"effects":')
        cdef int64_t count = unpack_array(&ddl.effects)
        put_labels(out, &ddl.effects, count)
        put_literal(out, b"}\n")
        if self.messages is not None:
            self.move(id_of(head, &ddl.ordinal, 0), text_of(&ddl.db) or "", text_of(&ddl.table), None)
        return 0


cdef int open_line(Buffer* out, const Head* head, const Item* ordinal, uint64_t index) except -1:
    """Up to the id's closing quote."""
    put_literal(out, b'{"id":"')
    if ordinal.type == ITEM_STR:
        return put_escaped(out, ordinal.data, ordinal.number)
    if head.tx.type != ITEM_STR:
        malformed("a change belongs to no transaction")
    put_escaped(out, head.tx.data, head.tx.number)
    put_byte(out, c':')
    return put_uint(out, ordinal.number + index)


cdef int put_place(Buffer* out, const Head* head) except -1:
    if head.time:
        put_literal(out, b',"ts":"')
        put_moment(out, head.time)
        put_literal(out, b'","tx":')
    else:
        put_literal(out, b',"ts":null,"tx":')
    put_text(out, &head.tx)
    put_literal(out, b',"file":')
    put_text(out, &head.file)
    put_literal(out, b',"pos":')
    return put_uint(out, head.pos)


def lines(bytes payload not None):
    return Lines().write(payload)


def messages(bytes payload not None):
    cdef Lines writer = Lines()
    writer.messages = []
    writer.write(payload)
    return writer.messages
