# Passing over rows knowing only how many bytes each value takes. Include _bytes.pxi first.
#
#     open_rows(&body, &shape, table_map.shape(), event_type)
#     while left(&body):
#         skip_row(&body, &shape)
#
# A shape has two bytes a column: the size of the value's length prefix (with flags), and its width if it has none.

cdef enum:
    SHAPE_PREFIX = 0x07
    SHAPE_COMPRESSED = 0x40     # only the scanner sets it
    SHAPE_JSON = 0x80


cdef struct RowShape:
    const uint8_t* columns
    size_t count
    size_t json_count
    int op
    int images                  # two in an update, otherwise one
    bint partial_json           # a PARTIAL_UPDATE_ROWS_EVENT
    const uint8_t* present[2]   # for each image, a bit for each column that it holds
    size_t null_bytes[2]


cdef inline bint bit_at(const uint8_t* bits, size_t index) noexcept:
    return bits[index >> 3] >> (index & 7) & 1


cdef inline int op_of_event(int event_type) except -1:
    """Each family has WRITE, UPDATE and DELETE in a row: version 1, version 2, and MariaDB's compressed two."""
    if event_type == 39:
        return OP_UPDATE
    if 23 <= event_type <= 25:
        return event_type - 23
    if 30 <= event_type <= 32:
        return event_type - 30
    if 166 <= event_type <= 171:
        return (event_type - 166) % 3
    return malformed("an event that holds no rows was read as rows")


cdef int open_rows(Span* body, RowShape* shape, bytes columns, int event_type) except -1:
    """Read a rows event from its column count up to its first row. `shape` points into `columns` and `body`."""
    cdef size_t index, held, held_in_all = 0
    cdef int image
    shape.columns = <const uint8_t*><const char*>columns
    shape.count = len(columns) // 2
    shape.op = op_of_event(event_type)
    shape.images = 2 if shape.op == OP_UPDATE else 1
    shape.partial_json = event_type == 39
    if take_packed(body) != shape.count:
        malformed("a rows event and its table map differ in their number of columns")
    shape.json_count = 0
    if shape.partial_json:
        for index in range(shape.count):
            shape.json_count += shape.columns[2 * index] >> 7
    for image in range(shape.images):
        shape.present[image] = take(body, (shape.count + 7) // 8)
        held = 0
        for index in range(shape.count):
            held += bit_at(shape.present[image], index)
        shape.null_bytes[image] = (held + 7) // 8
        held_in_all += held
    if not held_in_all:
        # Such rows take no bytes, so they cannot be counted.
        malformed("a rows event holds no column at all; set binlog_row_image=FULL on the server")
    return 0


cdef inline int take_diff_bits(Span* rows, const RowShape* shape, int image, const uint8_t** bits) except -1:
    """What precedes an image: NULL, or a bit for each JSON column of the table, set where it is a diff (pack_row)."""
    cdef uint64_t options
    bits[0] = NULL
    if image and shape.partial_json:
        options = take_packed(rows)
        if options > 1:
            malformed("a row has value options other than PARTIAL_JSON")
        if options:
            bits[0] = take(rows, (shape.json_count + 7) // 8)
    return 0


cdef inline int take_value(Span* rows, const RowShape* shape, size_t index, Span* value) except -1:
    """One column's bytes, without their length prefix."""
    cdef int prefix = shape.columns[2 * index] & SHAPE_PREFIX
    cdef uint64_t size = take_le(rows, prefix) if prefix else shape.columns[2 * index + 1]
    value.at = take(rows, size)
    value.end = rows.at
    return 0


cdef inline uint32_t uncompressed_size(Span value) noexcept:
    """What a COMPRESSED value states (see mariadb_types.py); 0 if it is stored as it is. The decoder checks it."""
    if not left(&value) or value.at[0] >> 4 == 0 or value.at[0] & 7 >= left(&value):
        return 0
    return <uint32_t>big_endian(value.at + 1, value.at[0] & 7)


cdef inline int64_t skip_row(Span* rows, const RowShape* shape) except -1:
    """Pass over one row: both images, in an update. Gives its size uncompressed, which is at least one byte."""
    cdef const uint8_t* start = rows.at
    cdef int64_t inflated = 0
    cdef const uint8_t* nulls
    cdef const uint8_t* diffs
    cdef size_t index, held
    cdef int image
    cdef Span value
    for image in range(shape.images):
        take_diff_bits(rows, shape, image, &diffs)
        nulls = take(rows, shape.null_bytes[image])
        held = 0
        for index in range(shape.count):
            if bit_at(shape.present[image], index):
                if not bit_at(nulls, held):
                    take_value(rows, shape, index, &value)
                    if shape.columns[2 * index] & SHAPE_COMPRESSED:
                        inflated += uncompressed_size(value)
                held += 1
    return rows.at - start + inflated
