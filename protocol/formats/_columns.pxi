# Writes a column's value in the JSON form of the `tailrace` format.


cdef int put_text(Buffer* out, const Item* item) except -1:
    """Write a str or nil."""
    if item.type == ITEM_NIL:
        return put_literal(out, b"null")
    return put_string(out, item.data, item.number)


cdef int put_labels(Buffer* out, Span* source, uint64_t count) except -1:
    cdef Item item
    cdef uint64_t index
    put_byte(out, c'[')
    for index in range(count):
        if index:
            put_byte(out, c',')
        expect(source, &item, ITEM_STR)
        put_string(out, item.data, item.number)
    return put_byte(out, c']')


cdef int put_document(Buffer* out, const uint8_t* text, size_t size) except -1:
    """Copy a JSON document. Its syntax is trusted, but it must not break the line or the line's encoding."""
    cdef size_t at = 0
    if size == 0:
        malformed("a JSON document is empty")
    while at < size:
        if text[at] < 0x20:
            malformed("a JSON document holds a control character")
        at += 1 if text[at] < 0x80 else utf8_width(text + at, size - at)
    return put(out, text, size)


cdef int put_geometry(Buffer* out, Span stored) except -1:
    put_literal(out, b'{"srid":')
    put_uint(out, take_le(&stored, 4))
    put_literal(out, b',"wkb":')
    put_base64(out, stored.at, left(&stored))
    return put_byte(out, c'}')


cdef int put_vector(Buffer* out, Span stored) except -1:
    put_byte(out, c'[')
    while left(&stored):
        put_float(out, float_of(take_le(&stored, 4)))
        if left(&stored):
            put_byte(out, c',')
    return put_byte(out, c']')


cdef int put_column(Buffer* out, Span* source) except -1:
    """Write the next value, which must not be absent."""
    cdef Item item
    unpack(source, &item)
    if item.type == ITEM_UINT:
        return put_uint(out, item.number)
    if item.type == ITEM_STR:
        return put_string(out, item.data, item.number)
    if item.type == ITEM_NIL:
        return put_literal(out, b"null")
    if item.type == ITEM_NEGATIVE:
        return put_int(out, <int64_t>item.number)
    if item.type == ITEM_FLOAT64:
        return put_double(out, double_of(item.number))
    if item.type == ITEM_FLOAT32:
        return put_float(out, float_of(item.number))
    if item.type == ITEM_BIN:
        return put_base64(out, item.data, item.number)
    if item.type == ITEM_ARRAY:
        return put_labels(out, source, item.number)
    if item.type == ITEM_EXT:
        if EXT_DECIMAL <= item.code <= EXT_TIME:
            return put_string(out, item.data, item.number)
        if item.code == EXT_JSON:
            return put_document(out, item.data, item.number)
        if item.code == EXT_GEOMETRY:
            return put_geometry(out, span(item.data, item.number))
        if item.code == EXT_VECTOR:
            return put_vector(out, span(item.data, item.number))
    return malformed("a value is of an unknown type")
