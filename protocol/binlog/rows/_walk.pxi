# Skips rows, knowing only how many bytes each value takes.
#
#     open_rows(&body, &format, table_map.value_sizes(), event_type)
#     while left(&body):
#         skip_row(&body, &format)
#
# The value sizes are two bytes a column: the size of the length prefix (with flags), and the width if it has none.

cdef enum:
    SIZE_PREFIX = 0x07
    SIZE_COMPRESSED = 0x40     # only the scanner sets it
    SIZE_JSON = 0x80


cdef struct RowsFormat:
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
    """WRITE, UPDATE and DELETE have consecutive types in version 1, version 2, and MariaDB's two compressed ones."""
    if event_type == 39:
        return OP_UPDATE
    if 23 <= event_type <= 25:
        return event_type - 23
    if 30 <= event_type <= 32:
        return event_type - 30
    if 166 <= event_type <= 171:
        return (event_type - 166) % 3
    return malformed("an event that holds no rows was read as rows")


cdef int open_rows(Span* body, RowsFormat* format, bytes columns, int event_type) except -1:
    """Read a rows event from its column count up to its first row. `format` points into `columns` and `body`."""
    cdef size_t index, held, held_in_all = 0
    cdef int image
    format.columns = <const uint8_t*><const char*>columns
    format.count = len(columns) // 2
    format.op = op_of_event(event_type)
    format.images = 2 if format.op == OP_UPDATE else 1
    format.partial_json = event_type == 39
    if take_packed(body) != format.count:
        malformed("a rows event and its table map differ in their number of columns")
    format.json_count = 0
    if format.partial_json:
        for index in range(format.count):
            format.json_count += format.columns[2 * index] >> 7
    for image in range(format.images):
        format.present[image] = take(body, (format.count + 7) // 8)
        held = 0
        for index in range(format.count):
            held += bit_at(format.present[image], index)
        format.null_bytes[image] = (held + 7) // 8
        held_in_all += held
    if not held_in_all:
        # Such rows take no bytes, so they cannot be counted.
        raise MalformedError("a rows event holds no column at all", hint="Set binlog_row_image=FULL on the server.")
    return 0


cdef inline int take_diff_bits(Span* rows, const RowsFormat* format, int image, const uint8_t** bits) except -1:
    """Read what precedes an image: a bit for each JSON column, set for a diff (pack_row). Without any, give NULL."""
    cdef uint64_t options
    bits[0] = NULL
    if image and format.partial_json:
        options = take_packed(rows)
        if options > 1:
            malformed("a row has value options other than PARTIAL_JSON")
        if options:
            bits[0] = take(rows, (format.json_count + 7) // 8)
    return 0


cdef inline int take_value(Span* rows, const RowsFormat* format, size_t index, Span* value) except -1:
    """Read one column's bytes, without their length prefix."""
    cdef int prefix = format.columns[2 * index] & SIZE_PREFIX
    cdef uint64_t size = take_le(rows, prefix) if prefix else format.columns[2 * index + 1]
    value.at = take(rows, size)
    value.end = rows.at
    return 0


cdef inline uint32_t uncompressed_size(Span value) noexcept:
    """Return the size that a COMPRESSED value states (see mariadb_types.py), or 0. The decoder checks it."""
    if not left(&value) or value.at[0] >> 4 == 0 or value.at[0] & 7 >= left(&value):
        return 0
    return <uint32_t>big_endian(value.at + 1, value.at[0] & 7)


cdef inline int64_t skip_row(Span* rows, const RowsFormat* format) except -1:
    """Skip one row, with both images of an update. Return its uncompressed size, which is at least one byte."""
    cdef const uint8_t* start = rows.at
    cdef int64_t inflated = 0
    cdef const uint8_t* nulls
    cdef const uint8_t* diffs
    cdef size_t index, held
    cdef int image
    cdef Span value
    for image in range(format.images):
        take_diff_bits(rows, format, image, &diffs)
        nulls = take(rows, format.null_bytes[image])
        held = 0
        for index in range(format.count):
            if bit_at(format.present[image], index):
                if not bit_at(nulls, held):
                    take_value(rows, format, index, &value)
                    if format.columns[2 * index] & SIZE_COMPRESSED:
                        inflated += uncompressed_size(value)
                held += 1
    return rows.at - start + inflated
