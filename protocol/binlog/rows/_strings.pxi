# Decodes text, bytes, ENUM, SET, geometry and VECTOR.

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from libc.string cimport memset


cdef inline const uint8_t* past_ascii(const uint8_t* at, const uint8_t* end) noexcept:
    cdef uint64_t word
    while end - at >= 8:
        memcpy(&word, at, 8)
        if word & 0x8080808080808080ULL:
            break
        at += 8
    while at < end and at[0] < 0x80:
        at += 1
    return at


cdef bint is_utf8(Span text) noexcept:
    """The check is strict: no surrogates, no overlong forms, and nothing above U+10FFFF."""
    cdef const uint8_t* at = past_ascii(text.at, text.end)
    cdef uint8_t lead, lowest, highest
    cdef int size, index
    while at < text.end:
        lead = at[0]
        size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
        if lead < 0xC2 or lead > 0xF4 or text.end - at < size:
            return False
        lowest = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        highest = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        if not lowest <= at[1] <= highest:
            return False
        for index in range(2, size):
            if at[index] & 0xC0 != 0x80:
                return False
        at = past_ascii(at + size, text.end)
    return True


cdef int pack_converted(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    """`detail` turns bytes into a str."""
    cdef bytes text = (<str?>(<object>column.detail)(bytes_of(value))).encode("utf-8")
    return pack_str(out, <const char*>text, len(text))


cdef int pack_utf8(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    if is_utf8(value):
        return pack_str(out, value.at, left(&value))
    return pack_converted(out, value, column, scratch)


cdef int pack_extended_ascii(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    if past_ascii(value.at, value.end) == value.end:
        return pack_str(out, value.at, left(&value))
    return pack_converted(out, value, column, scratch)


cdef int pack_bytes(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    return pack_bin(out, value.at, left(&value))


cdef int pack_padded_bytes(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    """The binlog drops BINARY's trailing zero bytes."""
    if left(&value) > <size_t>column.size:
        malformed("a BINARY value is longer than its column")
    cdef size_t padding = column.size - left(&value)
    pack_length(out, 0xC4, column.size)
    put(out, value.at, left(&value))
    memset(reserve(out, padding), 0, padding)
    out.size += padding
    return 0


cdef inline int put_label(Buffer* out, const ColumnPlan* column, uint64_t index) except -1:
    """`detail` is a tuple of the labels, each packed already."""
    if index >= <uint64_t>len(<tuple>column.detail):
        malformed("an ENUM or SET holds a member that its definition lacks")
    label = (<tuple>column.detail)[index]
    return put(out, PyBytes_AS_STRING(label), PyBytes_GET_SIZE(label))


cdef int pack_enum(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef uint64_t number = little_endian(value.at, left(&value))
    return put_label(out, column, number - 1) if number else pack_str(out, NULL, 0)


cdef int pack_set(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef size_t index, bits = 8 * left(&value)
    cdef uint32_t count = 0
    for index in range(bits):
        count += bit_at(value.at, index)
    pack_array(out, count)
    for index in range(bits):
        if bit_at(value.at, index):
            put_label(out, column, index)
    return 0


cdef int pack_geometry(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef uint32_t no_srid = 0
    if not left(&value):
        # A NOT NULL column that was given no value is empty.
        return pack_ext(out, EXT_GEOMETRY, &no_srid, 4)
    if left(&value) < 4:
        malformed("a geometry is shorter than its SRID")
    return pack_ext(out, EXT_GEOMETRY, value.at, left(&value))


cdef int pack_vector(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef Span numbers = value
    while left(&numbers):
        take_finite(&numbers, 4)
    return pack_ext(out, EXT_VECTOR, value.at, left(&value))
