# What every compiled format needs for names and messages. Needs _bytes.pxi, _records.pxi and _text.pxi.

from tailrace.protocol.formats import Message

cdef object new_tuple = tuple.__new__


cdef inline object message_of(str id, table, key, value, tuple headers, partition_key):
    """Made for every row, so it goes round the Python function that a NamedTuple has for a constructor."""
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
    """Where each column of the key is."""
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
