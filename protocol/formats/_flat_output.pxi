# What the Canal and Maxwell writers share: a table's columns, a row's values, and the DDL messages that Python makes.

from functools import lru_cache, partial

from tailrace.protocol.batch.records import as_ddl_record
from tailrace.protocol.formats.statements import partition_key_of

cdef enum Kind:
    KIND_PLAIN
    KIND_BINARY
    KIND_ENUM
    KIND_YEAR

cdef dict KINDS = {"binary": KIND_BINARY, "enum": KIND_ENUM, "year": KIND_YEAR}


cdef class FlatTable(FormatTable):
    cdef list labels        # for each column, the index of each label
    cdef vector[Kind] kinds

    def __init__(self, bytes packed):
        FormatTable.__init__(self, packed)
        self.labels = []
        for column in self.table.columns:
            self.kinds.push_back(KINDS.get(column.type, KIND_PLAIN))
            if not isinstance(column.labels, tuple) or not all([isinstance(label, str) for label in column.labels]):
                malformed("a batch holds a table definition that cannot be read")
            indexes = reversed(list(enumerate(column.labels)))
            self.labels.append({label.encode(): index for index, label in indexes})

    cdef object label_index(self, size_t column, const Item* label):
        return (<dict>self.labels[column]).get(data_of(label))


cdef inline size_t logged_size(const Item* item, Kind kind) noexcept:
    """Both tools give a BINARY value as the binlog has it, without its zero padding."""
    cdef size_t size = item.number
    while kind == KIND_BINARY and size and not item.data[size - 1]:
        size -= 1
    return size


cdef inline bint is_blank_geometry(const Item* item) noexcept:
    """A NOT NULL geometry that was given no value has no bytes in the binlog, and only an SRID in a batch."""
    return item.type == ITEM_EXT and item.code == EXT_GEOMETRY and item.number == 4


cdef int is_same(Span one, Span other) except -1:
    """Compare two values. A handler's value may be packed in another width than the binlog's."""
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
    """Write the comma before a member or an element, unless it is the first."""
    cdef uint8_t last = out.data[out.size - 1]
    return 0 if last == c'{' or last == c'[' else put_byte(out, c',')


cdef class FlatWriter(BatchWriter):
    cdef Buffer scratch
    cdef vector[Span] before, after
    cdef object ddl_message, last_ddl

    cdef int ddl(self, const Head* head, DdlBody* ddl) except -1:
        record = as_ddl_record(self.records.unpacked())
        message = self.ddl_message(id_of(head, &ddl.ordinal, 0), record, self.last_ddl)
        self.last_ddl = record
        if message is None:
            return 0
        if self.collected is None:
            return put_bytes(&self.out, message.value + b"\n")
        self.collected.append(message)
        return 0

    cdef inline int next_row(self, Span* source, FlatTable flat) except -1:
        split_image(source, flat.count, self.before)
        return split_image(source, flat.count, self.after)

    cdef Span* key_value(self, size_t column) noexcept:
        """Return the row's current value, or its last if it was deleted. Return NULL if the binlog lacks it."""
        if has_value(self.after, column):
            return &self.after[column]
        return &self.before[column] if has_value(self.before, column) else NULL

    cdef int emit(self, str id, FlatTable flat, key, partition_key) except -1:
        self.collected.append(message_of(id, flat.table, key, take_contents(&self.out), (), partition_key))
        return 0
