# Writes a geometry as well-known text (WKT), with the spacing of JTS, the library that Maxwell uses.

cdef extern from *:
    """
    static inline size_t tr_fixed(char* at, double number) {
        return std::to_chars(at, at + 400, number, std::chars_format::fixed).ptr - at;
    }
    """
    size_t fixed_double "tr_fixed"(char* at, double number) noexcept

cdef enum:
    WKB_POINT = 1
    WKB_LINESTRING = 2
    WKB_POLYGON = 3
    WKB_COLLECTION = 7
    MAX_WKB_DEPTH = 200

cdef tuple WKB_NAMES = (
    *(None, b"POINT ", b"LINESTRING ", b"POLYGON "),
    *(b"MULTIPOINT ", b"MULTILINESTRING ", b"MULTIPOLYGON ", b"GEOMETRYCOLLECTION "),
)


cdef inline uint64_t take_wkb(Span* wkb, int size, bint little) except? 0xFFFFFFFFFFFFFFFF:
    return take_le(wkb, size) if little else take_be(wkb, size)


cdef int put_coordinates(Buffer* out, Span* wkb, bint little) except -1:
    cdef double number
    cdef char* at
    cdef int axis
    for axis in range(2):
        if axis:
            put_byte(out, c' ')
        number = double_of(take_wkb(wkb, 8, little))
        at = <char*>reserve(out, 400)
        out.size += fixed_double(at, number)
    return 0


cdef int put_parts(Buffer* out, Span* wkb, uint64_t type, bint little, int depth) except -1:
    cdef uint64_t index, count = 1 if type == WKB_POINT else take_wkb(wkb, 4, little)
    if not count:
        return put_literal(out, b"EMPTY")
    for index in range(count):
        put_literal(out, b", " if index else b"(")
        if type <= WKB_LINESTRING:
            put_coordinates(out, wkb, little)
        elif type == WKB_POLYGON:
            put_parts(out, wkb, WKB_LINESTRING, little, depth)
        else:
            put_wkt(out, wkb, type == WKB_COLLECTION, depth + 1)
    return put_byte(out, c')')


cdef int put_wkt(Buffer* out, Span* wkb, bint named, int depth) except -1:
    cdef bint little = take(wkb, 1)[0]
    cdef uint64_t type = take_wkb(wkb, 4, little)
    if not WKB_POINT <= type <= WKB_COLLECTION:
        malformed("a geometry is of a type that MySQL does not have")
    if depth > MAX_WKB_DEPTH:
        malformed("a geometry is nested more than 200 deep")
    if named:
        put_bytes(out, WKB_NAMES[type])
    return put_parts(out, wkb, type, little, depth)
