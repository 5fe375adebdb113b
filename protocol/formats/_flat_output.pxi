# What Canal's and Maxwell's writers share: a table's columns, the walk over a batch, and lines or messages.

from libc.string cimport memcmp

from functools import lru_cache, partial

from tailrace.protocol.formats.statements import DdlStatement, partition_of
from tailrace.protocol.batch.table_cache import cached

cdef enum Kind:
    KIND_PLAIN
    KIND_BINARY
    KIND_ENUM
    KIND_YEAR

cdef dict KINDS = {"binary": KIND_BINARY, "enum": KIND_ENUM, "year": KIND_YEAR}


cdef class Shape:
    cdef object table
    cdef size_t count
    cdef list names         # each as `"name":`
    cdef list labels        # for each column, the place of each label
    cdef vector[Kind] kinds
    cdef vector[size_t] key

    def __init__(self, bytes packed):
        self.table = table = unpack_table(packed)
        self.count = len(table.columns)
        self.names = [quoted(column.name) + b":" for column in table.columns]
        self.key = key_of(table)
        self.labels = []
        for column in table.columns:
            self.kinds.push_back(KINDS.get(column.type, KIND_PLAIN))
            if not isinstance(column.labels, tuple) or not all([isinstance(label, str) for label in column.labels]):
                malformed("a batch holds a table definition that cannot be read")
            places = reversed(list(enumerate(column.labels)))
            self.labels.append({label.encode(): place for place, label in places})

    cdef object place_of(self, size_t column, const Item* label):
        return (<dict>self.labels[column]).get(PyBytes_FromStringAndSize(<const char*>label.data, label.number))

    cdef int blame(self, size_t column, const Head* head, error) except -1:
        raise MalformedError(
            f"cannot write column {self.table.columns[column].name} of {self.table.db}.{self.table.name} "
            f"at {text_of(&head.file)}:{head.pos}: {error}"
        ) from None


cdef inline size_t logged_size(const Item* item, Kind kind) noexcept:
    """Both tools give a BINARY as the log has it, without the zeros that pad it."""
    cdef size_t size = item.number
    while kind == KIND_BINARY and size and not item.data[size - 1]:
        size -= 1
    return size


cdef inline bint is_blank_geometry(const Item* item) noexcept:
    """What a NOT NULL column holds when it was given nothing: no bytes in the log, and only an SRID in a batch."""
    return item.type == ITEM_EXT and item.code == EXT_GEOMETRY and item.number == 4


cdef inline bint holds(vector[Span]& image, size_t column) noexcept:
    return not image.empty() and not is_absent(image[column])


cdef int is_same(Span one, Span other) except -1:
    """Of two values. A handler's may be packed in another width than the log's."""
    cdef Item first, second
    unpack(&one, &first)
    unpack(&other, &second)
    if first.type != second.type or first.number != second.number:
        return False
    if first.type == ITEM_EXT and first.code != second.code:
        return False
    if first.type == ITEM_STR or first.type == ITEM_BIN or first.type == ITEM_EXT:
        return memcmp(first.data, second.data, first.number) == 0
    return left(&one) == left(&other) and memcmp(one.at, other.at, left(&one)) == 0


cdef inline int put_separator(Buffer* out) except -1:
    """Before a member or an element, unless it is the first."""
    cdef uint8_t last = out.data[out.size - 1]
    return 0 if last == c'{' or last == c'[' else put_byte(out, c',')


cdef object read_statement(Span* source, const Head* head):
    cdef DdlBody ddl
    cdef Item outcome
    read_ddl(source, head, &ddl)
    cdef Span rest = span(ddl.effects.end, source.at - ddl.effects.end)
    packed = None
    if left(&rest):
        expect(&rest, &outcome, ITEM_BIN)
        packed = PyBytes_FromStringAndSize(<const char*>outcome.data, outcome.number)
    return DdlStatement(
        id_of(head, &ddl.ordinal, 0),
        *place_of(head),
        text_of(&ddl.op),
        text_of(&ddl.db) or "",
        text_of(&ddl.table),
        text_of(&ddl.sql),
        packed,
        ddl.ordinal.type == ITEM_UINT,
    )


cdef tuple place_of(const Head* head):
    return text_of(&head.tx), head.time, text_of(&head.file), head.pos, head.server_id


cdef object read_xid(Span* source, const Head* head):
    cdef Item xid
    if head.rest != 1:
        malformed("a COMMIT record has the wrong number of fields")
    expect_either(source, &xid, ITEM_UINT, ITEM_NIL)
    return xid.number if xid.type == ITEM_UINT else None


cdef class Output:
    cdef Buffer out
    cdef Buffer scratch
    cdef vector[Span] before
    cdef vector[Span] after
    cdef object stored
    cdef object shapes      # gives the Shape of a packed Table
    cdef object ddl
    cdef list made          # the messages, unless lines are wanted

    def __dealloc__(self):
        release(&self.out)
        release(&self.scratch)

    def lines(self):
        reserve(&self.out, 3 * len(self.stored.batch.payload))
        self.write()
        return take_contents(&self.out)

    def messages(self):
        self.made = []
        self.write()
        return self.made

    cdef int write(self) except -1:
        cdef bytes payload = self.stored.batch.payload
        cdef Span source = span_of(payload)
        cdef dict tables = read_tables(&source, self.shapes)
        cdef Head head
        cdef RowsHead rows
        self.look_ahead(source)
        while left(&source):
            read_head(&source, &head)
            if head.type == RECORD_ROWS:
                read_rows_head(&source, &head, &rows)
                self.rows(&source, &head, &rows, table_numbered(tables, rows.table))
            elif head.type != RECORD_DDL:
                skip(&source, head.rest)
            elif (message := self.ddl(read_statement(&source, &head))) is None:
                continue
            elif self.made is None:
                put_bytes(&self.out, message.value + b"\n")
            else:
                self.made.append(message)
        return 0

    cdef int look_ahead(self, Span source) except -1:
        return 0

    cdef int rows(self, Span* source, const Head* head, const RowsHead* rows, Shape shape) except -1:
        raise NotImplementedError

    cdef inline int next_row(self, Span* source, Shape shape) except -1:
        split_image(source, shape.count, self.before)
        return split_image(source, shape.count, self.after)

    cdef Span* key_value(self, size_t column) noexcept:
        """That of the row as it is now, or was when it was deleted. NULL if the log lacks it."""
        if holds(self.after, column):
            return &self.after[column]
        return &self.before[column] if holds(self.before, column) else NULL

    cdef int move(self, str id, Shape shape, key, partition_key) except -1:
        self.made.append(message_of(id, shape.table, key, take_contents(&self.out), (), partition_key))
        self.out.size = 0
        return 0
