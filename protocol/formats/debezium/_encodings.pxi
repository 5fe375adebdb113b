# Writes the primitive types of Kafka Connect, in JSON or in Avro's binary encoding.

from libc.string cimport memmove

cdef enum:
    NO_BRANCH = -1          # The field is not a union. See branch_of in avro.py.


cdef inline int put_varint(Buffer* out, int64_t number) except -1:
    cdef uint64_t zigzag = <uint64_t>number << 1 ^ <uint64_t>(number >> 63)
    cdef uint8_t* at = reserve(out, 10)
    while zigzag > 0x7F:
        at[0] = zigzag & 0x7F | 0x80
        at += 1
        zigzag >>= 7
    at[0] = zigzag
    out.size = at + 1 - out.data
    return 0


cdef inline int emit_branch(Buffer* out, bint is_avro, int branch) except -1:
    """Precedes a value that is not null."""
    return put_byte(out, 2 * branch) if is_avro and branch != NO_BRANCH else 0


cdef inline int emit_null(Buffer* out, bint is_avro, int branch) except -1:
    return put_byte(out, 2 if branch == 0 else 0) if is_avro else put_literal(out, b"null")


cdef inline int emit_integer(Buffer* out, bint is_avro, int64_t number) except -1:
    return put_varint(out, number) if is_avro else put_int(out, number)


cdef inline int emit_boolean(Buffer* out, bint is_avro, bint truth) except -1:
    if is_avro:
        return put_byte(out, truth)
    return put_literal(out, <const char*>b"true" if truth else <const char*>b"false")


cdef inline int emit_double(Buffer* out, bint is_avro, double number) except -1:
    """Avro's numbers are little-endian, like every machine that Tailrace runs on."""
    return put(out, &number, 8) if is_avro else put_double(out, number)


cdef inline int emit_float(Buffer* out, bint is_avro, float number) except -1:
    return put(out, &number, 4) if is_avro else put_float(out, number)


cdef inline int emit_bytes(Buffer* out, bint is_avro, const uint8_t* data, size_t size) except -1:
    if not is_avro:
        return put_base64(out, data, size)
    put_varint(out, size)
    return put(out, data, size)


cdef inline int emit_string(Buffer* out, bint is_avro, const uint8_t* text, size_t size) except -1:
    if not is_avro:
        return put_string(out, text, size)
    put_varint(out, size)
    return put_utf8(out, text, size)


cdef inline int emit_syntax(Buffer* out, bint is_avro, const char* text) except -1:
    """Write punctuation or a field's name, which only JSON has."""
    return 0 if is_avro else put_literal(out, text)


cdef inline int put_utf8(Buffer* out, const uint8_t* text, size_t size) except -1:
    cdef size_t at = 0
    while at < size:
        if size - at >= 8 and is_ascii_word(text + at):
            at += 8
        else:
            at += 1 if text[at] < 0x80 else utf8_width(text + at, size - at)
    return put(out, text, size)


cdef inline Py_ssize_t open_string(Buffer* out) except -1:
    """Start a string whose size is not known yet, and return the offset of its text for `close_string`."""
    put_byte(out, c'"')
    return out.size


cdef inline int close_string(Buffer* out, bint is_avro, size_t start) except -1:
    """In Avro, the size replaces the opening quote."""
    cdef size_t size = out.size - start, width = 1
    if not is_avro:
        return put_byte(out, c'"')
    while size >> 7 * width - 1:
        width += 1
    reserve(out, 10)
    if width > 1:
        memmove(out.data + start + width - 1, out.data + start, size)
    out.size = start - 1
    put_varint(out, size)
    out.size += size
    return 0
