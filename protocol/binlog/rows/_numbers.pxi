# Decodes integers, YEAR, BIT, FLOAT, DOUBLE and DECIMAL.

cdef enum:
    DECIMAL_TEXT = 96   # room for the 81 digits that a decimal inside JSON can have
    DECIMAL_BYTES = 48


cdef inline int64_t sign_extended(uint64_t number, int size) noexcept:
    return <int64_t>(number << (64 - 8 * size)) >> (64 - 8 * size)


cdef int pack_signed(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    return pack_int(out, sign_extended(little_endian(value.at, left(&value)), left(&value)))


cdef int pack_unsigned(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    return pack_uint(out, little_endian(value.at, left(&value)))


cdef int pack_year(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef uint64_t year = take_le(&value, 1)
    return pack_uint(out, year + 1900 if year else 0)


cdef int pack_bit(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    return pack_uint(out, big_endian(value.at, left(&value)))


cdef inline uint64_t take_finite(Span* source, int size) except? 0xFFFFFFFFFFFFFFFF:
    """Read a float's bits. No column holds NaN or infinity, and no format could deliver one once it was stored."""
    cdef uint64_t bits = take_le(source, size)
    cdef uint64_t exponent = 0x7F800000ULL if size == 4 else 0x7FF0000000000000ULL
    if bits & exponent == exponent:
        malformed("a floating-point number is not finite")
    return bits


cdef int pack_float(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    return pack_tagged(out, 0xCA, take_finite(&value, 4), 4)


cdef int pack_double(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    return pack_tagged(out, 0xCB, take_finite(&value, 8), 8)


cdef inline char* write_digit_group(char* at, Span* groups, int count) except NULL:
    cdef uint64_t group = take_be(groups, (count + 1) // 2 if count < 9 else 4)
    if group >= POWERS_OF_TEN[count]:
        malformed("a DECIMAL has more digits than its type")
    return write_digits(at, <uint32_t>group, count)


cdef int decimal_text(char* text, Span value, int precision, int scale) except -1:
    """Write a DECIMAL as text, and return its length.

    This mirrors bin2decimal: groups of nine digits run outward from the point, and all are inverted if it is negative.
    """
    cdef uint8_t[DECIMAL_BYTES] plain
    cdef char[DECIMAL_TEXT] digits
    cdef size_t size = left(&value), offset
    cdef int whole = precision - scale, index, first = 0
    if whole < 0 or precision > 81 or not 0 < size <= DECIMAL_BYTES:
        malformed("a DECIMAL has an impossible size")
    cdef uint8_t mask = 0 if value.at[0] & 0x80 else 0xFF
    cdef uint8_t any_bit = 0
    for offset in range(size):
        plain[offset] = value.at[offset] ^ mask ^ (0 if offset else 0x80)
        any_bit |= plain[offset]

    cdef Span groups = span(plain, size)
    cdef char* at = write_digit_group(digits, &groups, whole % 9)
    for index in range(whole // 9 + scale // 9):
        at = write_digit_group(at, &groups, 9)
    write_digit_group(at, &groups, scale % 9)

    at = write_char(text, b"-") if mask and any_bit else text
    while first < whole and digits[first] == b"0":
        first += 1
    if first == whole:
        at = write_char(at, b"0")
    memcpy(at, &digits[first], whole - first)
    at += whole - first
    if scale:
        at = write_char(at, b".")
        memcpy(at, &digits[whole], scale)
    return at + scale - text


cdef int pack_decimal(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef char[DECIMAL_TEXT] text
    return pack_ext(out, EXT_DECIMAL, text, decimal_text(text, value, column.size, column.scale))
