# Tells whether a rows event has made InnoDB change other rows, which the binlog lacks.

from libcpp.vector cimport vector

cdef enum:
    STMT_END_F = 0x01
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


@cython.final
cdef class StatementCascades:
    """Finds a delete whose row was read before a cascade of the same statement changed it.

    A multi-table DELETE logs such a row with its outdated values. That matters in a table without a key.
    """

    cdef set parents, updated   # by table id: those whose deletes have cascaded, and those with logged cascades
    cdef bint is_used

    def __cinit__(self):
        self.parents, self.updated = set(), set()

    cdef inline bint may_be_outdated(self, uint64_t table_id, int op, uint64_t flags) except -1:
        if not self.is_used or op != OP_DELETE or flags & NO_FOREIGN_KEY_CHECKS_F:
            return False
        return table_id in self.updated or len(self.parents) > (table_id in self.parents)

    cdef inline int add(self, uint64_t table_id, int op, uint64_t flags, bint has_cascaded) except -1:
        """Note a rows event. MySQL 9.6 logs a cascaded row with both flags."""
        if flags & STMT_END_F:
            return self.clear()
        if has_cascaded and op == OP_DELETE:
            self.parents.add(table_id)
        elif op == OP_UPDATE and flags & NO_FOREIGN_KEY_CHECKS_F and flags & USE_SQL_FOREIGN_KEY_F:
            self.updated.add(table_id)
        else:
            return 0
        self.is_used = True
        return 0

    cdef inline int clear(self) except -1:
        if self.is_used:
            self.is_used = False
            self.parents.clear()
            self.updated.clear()
        return 0
