# Tells whether a rows event has made InnoDB change other rows, which the binlog lacks.

from libcpp.vector cimport vector

cdef enum:
    NO_FOREIGN_KEY_CHECKS_F = 0x02
    USE_SQL_FOREIGN_KEY_F = 0x10    # from MySQL 9.6: the server itself cascades, and logs those rows


cdef bint changes_column(Span rows, const RowsFormat* format, const uint8_t* watched) except -1:
    """Return whether any of these updates may change a watched column. `watched` has a byte for each column."""
    cdef vector[Span] old = vector[Span](format.count)
    cdef const uint8_t* nulls
    cdef const uint8_t* diffs
    cdef size_t index, held
    cdef int image
    cdef Span value
    while left(&rows):
        for image in range(2):
            take_diff_bits(&rows, format, image, &diffs)
            nulls = take(&rows, format.null_bytes[image])
            held = 0
            for index in range(format.count):
                if not bit_at(format.present[image], index):
                    continue
                value = span(NULL, 0)
                if not bit_at(nulls, held):
                    take_value(&rows, format, index, &value)
                held += 1
                if not image:
                    old[index] = value
                elif watched[index] and not (bit_at(format.present[0], index) and is_same(old[index], value)):
                    return True
    return False


cdef inline bint is_same(Span one, Span other) noexcept:
    if one.at == NULL or other.at == NULL:
        return one.at == other.at
    return left(&one) == left(&other) and memcmp(one.at, other.at, left(&one)) == 0
