# Writes one value in its column's form or, if it does not fit that, in a fallback form.

# These mirror Form in fields.py.
cdef enum:
    FORM_INTEGER, FORM_WRAPPED, FORM_BOOLEAN, FORM_NONZERO, FORM_BITS, FORM_FLOAT, FORM_DOUBLE
    FORM_DECIMAL, FORM_DECIMAL_DOUBLE, FORM_DECIMAL_STRING, FORM_VARIABLE_DECIMAL
    FORM_STRING, FORM_BYTES, FORM_BASE64, FORM_BASE64_URL, FORM_HEX, FORM_JSON, FORM_SET
    FORM_TIME_MILLIS, FORM_TIME_MICROS, FORM_TIME_NANOS, FORM_ISO_TIME
    FORM_DATE, FORM_ISO_DATE, FORM_MILLIS, FORM_TRUNCATED_MILLIS, FORM_MICROS, FORM_NANOS, FORM_ISO_DATETIME, FORM_ZONED
    FORM_GEOMETRY, FORM_POINT, FORM_VECTOR
    FORM_DECLARED, FORM_OPTIONAL, FORM_ABSENT

cdef enum Outcome:
    DOES_NOT_FIT
    WRITTEN
    IS_NULL                 # A zero date in an optional field


cdef struct Field:
    uint8_t form
    uint8_t size
    int8_t branch           # NO_BRANCH unless the field is optional, also in JSON
    bint is_avro


include "_decimals.pxi"
include "_times.pxi"
include "_documents.pxi"


cdef inline int put_value(Buffer* out, const Field* field, Span* source, bint is_read) except -1:
    """Write the next value, and return its form. An absent value writes nothing."""
    cdef Item item
    cdef size_t start = out.size
    cdef int outcome = IS_NULL
    unpack(source, &item)
    if item.type != ITEM_NIL:
        emit_branch(out, field.is_avro, field.branch)
        outcome = put_as(out, field, &item, source, is_read)
        if outcome == WRITTEN:
            return FORM_DECLARED
        out.size = start
    if outcome == DOES_NOT_FIT:
        return put_fallback(out, field.is_avro, &item, source, is_read)
    emit_null(out, field.is_avro, field.branch)
    return FORM_OPTIONAL if field.branch == NO_BRANCH else FORM_DECLARED


cdef int put_fallback(Buffer* out, bint is_avro, const Item* item, Span* source, bint is_read) except -1:
    if item.type == ITEM_EXT and item.code == EXT_ABSENT:
        return FORM_ABSENT
    cdef Field fallback = Field(fallback_form(item), 64, 1, is_avro)
    emit_branch(out, is_avro, fallback.branch)
    if put_as(out, &fallback, item, source, is_read):
        return fallback.form
    if item.type != ITEM_EXT or not EXT_DECIMAL <= item.code <= EXT_TIME:
        malformed("a value is of an unknown type")
    emit_string(out, is_avro, item.data, item.number)
    return FORM_STRING


cdef uint8_t fallback_form(const Item* item) noexcept:
    """Choose a form that is readable without a schema: never a bare count of days, or digits without their scale."""
    if item.type == ITEM_UINT or item.type == ITEM_NEGATIVE:
        return FORM_INTEGER if fits(item, 64) else FORM_VARIABLE_DECIMAL
    if item.type == ITEM_FLOAT32 or item.type == ITEM_FLOAT64:
        return FORM_FLOAT if item.type == ITEM_FLOAT32 else FORM_DOUBLE
    if item.type == ITEM_BIN or item.type == ITEM_ARRAY:
        return FORM_BYTES if item.type == ITEM_BIN else FORM_SET
    if item.type != ITEM_EXT:
        return FORM_STRING
    if item.code == EXT_JSON:
        return FORM_BOOLEAN if is_boolean(item) else FORM_JSON
    if item.code == EXT_GEOMETRY or item.code == EXT_VECTOR:
        return FORM_GEOMETRY if item.code == EXT_GEOMETRY else FORM_VECTOR
    return FORM_VARIABLE_DECIMAL if item.code == EXT_DECIMAL else FORM_STRING


cdef inline bint fits(const Item* item, int bits) noexcept:
    """Return whether the item is a signed integer of this many bits."""
    if item.type == ITEM_UINT:
        return not item.number >> (bits - 1)
    return item.type == ITEM_NEGATIVE and not ~item.number >> (bits - 1)


cdef inline bint is_boolean(const Item* item) noexcept:
    if item.type != ITEM_EXT or item.code != EXT_JSON:
        return False
    if item.number == 4:
        return not memcmp(item.data, b"true", 4)
    return item.number == 5 and not memcmp(item.data, b"false", 5)


cdef int put_as(Buffer* out, const Field* field, const Item* item, Span* source, bint is_read) except -1:
    """Return an `Outcome`. Unless that is WRITTEN, nothing is written, and `source` has not moved."""
    cdef uint8_t form = field.form
    cdef bint is_avro = field.is_avro
    if form == FORM_STRING and item.type == ITEM_STR:
        emit_string(out, is_avro, item.data, item.number)
    elif (form == FORM_INTEGER and fits(item, field.size)) or (form == FORM_WRAPPED and item.type == ITEM_UINT):
        emit_integer(out, is_avro, <int64_t>item.number)
    elif FORM_DECIMAL <= form <= FORM_VARIABLE_DECIMAL:
        return put_number(out, field, item)
    elif item.type == ITEM_EXT:
        return put_ext(out, field, item, is_read)
    elif form == FORM_DOUBLE and item.type == ITEM_FLOAT64:
        emit_double(out, is_avro, double_of(item.number))
    elif form == FORM_DOUBLE and item.type == ITEM_FLOAT32:
        emit_double(out, is_avro, float_of(item.number))
    elif form == FORM_FLOAT and item.type == ITEM_FLOAT32:
        emit_float(out, is_avro, float_of(item.number))
    elif form == FORM_DOUBLE and fits(item, 54):
        emit_double(out, is_avro, <int64_t>item.number)
    elif form == FORM_FLOAT and fits(item, 25):
        emit_float(out, is_avro, <int64_t>item.number)
    elif form == FORM_BYTES and item.type == ITEM_BIN:
        emit_bytes(out, is_avro, item.data, item.number)
    elif FORM_BASE64 <= form <= FORM_HEX and item.type == ITEM_BIN:
        put_binary_as_text(out, field, item.data, item.number)
    elif form == FORM_SET and item.type == ITEM_ARRAY:
        put_joined(out, is_avro, source, item.number)
    elif form == FORM_BOOLEAN and item.type == ITEM_UINT and item.number < 2:
        emit_boolean(out, is_avro, item.number)
    elif form == FORM_NONZERO and (item.type == ITEM_UINT or item.type == ITEM_NEGATIVE):
        emit_boolean(out, is_avro, item.number != 0)
    elif form == FORM_BITS and item.type == ITEM_UINT and not item.number >> (field.size - 1) >> 1:
        put_bits(out, is_avro, item.number, (field.size + 7) >> 3)
    else:
        return DOES_NOT_FIT
    return WRITTEN


cdef inline int put_ext(Buffer* out, const Field* field, const Item* item, bint is_read) except -1:
    cdef uint8_t form = field.form
    cdef Span data = span(item.data, item.number)
    if FORM_TIME_MILLIS <= form <= FORM_ISO_TIME and item.code == EXT_TIME:
        return put_duration(out, field, data)
    if FORM_DATE <= form <= FORM_ZONED:
        return put_instant(out, field, item, is_read)
    if (form == FORM_GEOMETRY or form == FORM_POINT) and item.code == EXT_GEOMETRY:
        return put_connect_geometry(out, field.is_avro, data, form == FORM_POINT)
    if form == FORM_JSON and item.code == EXT_JSON:
        put_quoted_document(out, field.is_avro, data, is_read)
    elif form == FORM_VECTOR and item.code == EXT_VECTOR:
        put_floats(out, field.is_avro, data)
    elif (form == FORM_BOOLEAN or form == FORM_NONZERO) and is_boolean(item):
        emit_boolean(out, field.is_avro, item.data[0] == c't')
    else:
        return DOES_NOT_FIT
    return WRITTEN


cdef int put_binary_as_text(Buffer* out, const Field* field, const uint8_t* data, size_t size) except -1:
    cdef const char* digits = b"0123456789abcdef"
    cdef size_t start = out.size + 1, index
    if field.form == FORM_HEX:
        open_string(out)
        for index in range(size):
            put_byte(out, digits[data[index] >> 4])
            put_byte(out, digits[data[index] & 15])
    else:
        put_base64(out, data, size)
        out.size -= 1       # its closing quote
    if field.form == FORM_BASE64_URL:
        for index in range(start, out.size):
            if out.data[index] == c'+' or out.data[index] == c'/':
                out.data[index] = c'-' if out.data[index] == c'+' else c'_'
    return close_string(out, field.is_avro, start)


cdef int put_joined(Buffer* out, bint is_avro, Span* source, uint64_t count) except -1:
    cdef Item label
    cdef uint64_t index
    cdef size_t start = open_string(out)
    for index in range(count):
        if index:
            put_byte(out, c',')
        expect(source, &label, ITEM_STR)
        if is_avro:
            put_utf8(out, label.data, label.number)
        else:
            put_escaped(out, label.data, label.number)
    return close_string(out, is_avro, start)


cdef int put_bits(Buffer* out, bint is_avro, uint64_t bits, size_t size) except -1:
    cdef uint8_t data[8]
    set_little_endian(data, bits, size)
    return emit_bytes(out, is_avro, data, size)


cdef int put_floats(Buffer* out, bint is_avro, Span stored) except -1:
    if not is_avro:
        return put_vector(out, stored)
    if left(&stored):
        put_varint(out, left(&stored) >> 2)
    while left(&stored):
        put(out, take(&stored, 4), 4)
    return put_varint(out, 0)


cdef int put_connect_geometry(Buffer* out, bint is_avro, Span stored, bint is_point) except -1:
    cdef uint32_t srid = take_le(&stored, 4)
    cdef double x, y
    if is_point:
        if left(&stored) != 21 or memcmp(stored.at, b"\1\1\0\0\0", 5):
            return DOES_NOT_FIT
        x, y = double_of(little_endian(stored.at + 5, 8)), double_of(little_endian(stored.at + 13, 8))
        if not isfinite(x) or not isfinite(y):
            return DOES_NOT_FIT
        emit_syntax(out, is_avro, b'{"x":')
        emit_double(out, is_avro, x)
        emit_syntax(out, is_avro, b',"y":')
        emit_double(out, is_avro, y)
        emit_syntax(out, is_avro, b',"wkb":')
        emit_branch(out, is_avro, 1)
    else:
        emit_syntax(out, is_avro, b'{"wkb":')
    emit_bytes(out, is_avro, stored.at, left(&stored))
    emit_syntax(out, is_avro, b',"srid":')
    if srid:
        emit_branch(out, is_avro, 1)
        emit_integer(out, is_avro, <int32_t>srid)
    else:
        emit_null(out, is_avro, 1)
    emit_syntax(out, is_avro, b"}")
    return WRITTEN
