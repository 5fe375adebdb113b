# The functions for names, ids and messages that every compiled format needs.

from tailrace.protocol.errors import MalformedError
from tailrace.protocol.formats import Message

cdef object new_tuple = tuple.__new__


cdef inline object message_of(str id, table, key, value, tuple headers, partition_key):
    """This runs for every row, so it bypasses the NamedTuple's constructor, which is written in Python."""
    return new_tuple(Message, (id, table.db, table.name, key, value, headers, partition_key, None))


cdef bytes quoted(str name):
    cdef Buffer out = Buffer(NULL, 0, 0)
    cdef bytes text = name.encode()
    try:
        put_string(&out, text, len(text))
        return contents(&out)
    finally:
        release(&out)


cdef vector[size_t] key_of(table) except *:
    """Return the index of each column of the primary key."""
    cdef vector[size_t] key
    names = [column.name for column in table.columns]
    for name in table.key:
        if name not in names:
            malformed("a table's key names a column that it lacks")
        key.push_back(names.index(name))
    return key


cdef str id_of(const Head* head, const Item* ordinal, uint64_t index):
    if ordinal.type == ITEM_STR:
        return text_of(ordinal)
    if head.tx.type != ITEM_STR:
        malformed("a change belongs to no transaction")
    return f"{text_of(&head.tx)}:{ordinal.number + index}"


cdef inline bytes part_of(const Buffer* out, size_t start, size_t end):
    return PyBytes_FromStringAndSize(<const char*>out.data + start, end - start)


cdef int raise_column_error(table, size_t column, const Head* head, error) except -1:
    """Raise `error` again, with the column and the binlog position at which it happened."""
    where = f"{table.columns[column].name} of {table.db}.{table.name} at {text_of(&head.file)}:{head.pos}"
    raise error.with_context(f"cannot write column {where}: ") from None
