# What every compiled format builds on: a table's names, the loop over a batch's records, ids and messages.

cimport cython
from libc.string cimport memcmp

from tailrace.protocol._core.json_text cimport *
from tailrace.protocol._core.records cimport *
from tailrace.protocol._core.value_text cimport *

from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.formats import Message

include "_columns.pxi"

cdef object new_tuple = tuple.__new__


cdef class FormatTable:
    """What a format computes once for each table."""

    cdef object table
    cdef size_t count
    cdef list names         # each as `"name":`
    cdef vector[size_t] key

    def __init__(self, bytes packed):
        self.table = unpack_table(packed)
        names = [column.name for column in self.table.columns]
        self.count, self.names = len(names), [quoted(name) + b":" for name in names]
        for name in self.table.key:
            if name not in names:
                malformed("a table's key names a column that it lacks")
            self.key.push_back(names.index(name))

    cdef int raise_column_error(self, size_t column, const Head* head, error) except -1:
        """Raise `error` again, with the column and the binlog position at which it happened."""
        table = self.table
        where = f"{table.columns[column].name} of {table.db}.{table.name} at {text_of(&head.file)}:{head.pos}"
        raise error.with_context(f"cannot write column {where}: ") from None


cdef class BatchWriter:
    """Writes one batch, as lines or as messages. A subclass sets `records`, and writes ROWS and DDL records."""

    cdef RecordCursor records
    cdef Buffer out
    cdef list collected     # the messages, or None if lines are wanted

    def lines(self):
        reserve(&self.out, 4 * left(&self.records.source))
        self.write()
        return take_contents(&self.out)

    def messages(self):
        self.collected = []
        self.write()
        return self.collected

    cdef int write(self) except -1:
        cdef RecordCursor records = self.records
        while records.next():
            if records.head.type == RECORD_ROWS:
                self.rows(&records.source, &records.head, &records.rows, records.table)
            elif records.head.type == RECORD_DDL:
                self.ddl(&records.head, &records.ddl)
        return 0

    cdef int rows(self, Span* source, const Head* head, const RowsHead* rows, FormatTable table) except -1:
        raise NotImplementedError

    cdef int ddl(self, const Head* head, DdlBody* ddl) except -1:
        raise NotImplementedError


cdef inline object message_of(str id, table, key, value, tuple headers, partition_key):
    """This runs for every row, so it bypasses the NamedTuple's constructor, which is written in Python."""
    return new_tuple(Message, (id, table.db, table.name, key, value, headers, partition_key, None, None, None))


cdef bytes quoted(str name):
    cdef Buffer out
    cdef bytes text = name.encode()
    put_string(&out, text, len(text))
    return contents(&out)


cdef str id_of(const Head* head, const Item* ordinal, uint64_t index):
    if ordinal.type == ITEM_STR:
        return text_of(ordinal)
    if head.tx.type != ITEM_STR:
        malformed("a change belongs to no transaction")
    return f"{text_of(&head.tx)}:{ordinal.number + index}"


cdef inline bytes part_of(const Buffer* out, size_t start, size_t end):
    return PyBytes_FromStringAndSize(<const char*>out.data + start, end - start)


cdef inline bint has_value(vector[Span]& image, size_t column) noexcept:
    return not image.empty() and not is_absent(image[column])
