# Writes numbers and times as Debezium, Canal and Maxwell do.

from libc.math cimport fabs

cdef extern from *:
    """
    static inline size_t tr_two_digits(char* at, double number) {
        return std::to_chars(at, at + 32, number, std::chars_format::scientific, 1).ptr - at;
    }
    """
    size_t two_digits "tr_two_digits"(char* at, double number) noexcept


cdef inline int put_java_float(Buffer* out, const Item* item) except -1:
    cdef bint single = item.type == ITEM_FLOAT32
    return put_java_number(out, float_of(item.number) if single else double_of(item.number), single)


cdef int put_java_number(Buffer* out, double number, bint single) except -1:
    """Mirror toString of Java 19 and later: plain from 0.001 up to ten million, and otherwise like `1.0E7`."""
    cdef char text[32]
    if not isfinite(number):
        malformed("JSON has no form for NaN or infinity")
    cdef size_t size = scientific_float(text, <float>number) if single else scientific_double(text, number)
    # Where one digit would do, Java takes the nearest two. Only for the smallest numbers is the second not 0.
    if text[1 + (text[0] == c'-')] == c'e' and 0 < fabs(number) < (1e-40 if single else 1e-320):
        size = two_digits(text, <float>number if single else number)
    cdef size_t mark = size - (4 if text[size - 4] == c'e' else 5), index
    cdef int exponent = 0
    for index in range(mark + 2, size):
        exponent = exponent * 10 + (text[index] - c'0')
    if text[mark + 1] == c'-':
        exponent = -exponent
    if -3 <= exponent < 7:
        return put_scientific(out, text, size)
    put(out, text, mark)
    put_literal(out, b"E" if mark > 2 else b".0E")
    return put_int(out, exponent)


cdef int put_sql_time(Buffer* out, const Item* item) except -1:
    """Write a DATETIME or TIMESTAMP as the server prints it, with a space and no zone. Nothing is escaped."""
    cdef size_t start = out.size
    if item.number < 19 or item.data[10] != c'T':
        malformed("a time is not of the form that a batch holds")
    put(out, item.data, item.number - (item.data[item.number - 1] == c'Z'))
    out.data[start + 10] = c' '
    return 0
