# Writes one value in its column's form or, if a handler has changed its type, in a fallback form.

from libc.string cimport memmove

# These mirror Form in schemas.py.
cdef enum:
    FORM_INTEGER, FORM_WRAPPED, FORM_BOOLEAN, FORM_BITS, FORM_FLOAT, FORM_DOUBLE
    FORM_DECIMAL, FORM_DECIMAL_DOUBLE, FORM_DECIMAL_STRING, FORM_VARIABLE_DECIMAL
    FORM_STRING, FORM_BYTES, FORM_JSON, FORM_SET
    FORM_DATE, FORM_TIME, FORM_MILLIS, FORM_MICROS, FORM_ZONED
    FORM_GEOMETRY, FORM_POINT, FORM_VECTOR
    FORM_DECLARED, FORM_OPTIONAL, FORM_ABSENT


cdef struct Field:
    uint8_t form
    uint8_t size
    bint optional


include "_decimals.pxi"
include "_times.pxi"
include "_documents.pxi"


cdef inline int put_value(Buffer* out, const Field* field, Span* source, bint is_read) except -1:
    """Write the next value, and return its form. An absent value writes nothing."""
    cdef Item item
    cdef Field fallback
    unpack(source, &item)
    if item.type == ITEM_NIL:
        put_literal(out, b"null")
        return FORM_DECLARED if field.optional else FORM_OPTIONAL
    if put_as(out, field, &item, source, is_read):
        return FORM_DECLARED
    if item.type == ITEM_EXT and item.code == EXT_ABSENT:
        return FORM_ABSENT
    fallback = Field(fallback_form(&item), 64, True)
    if put_as(out, &fallback, &item, source, is_read):
        return fallback.form
    if item.type != ITEM_EXT or not EXT_DECIMAL <= item.code <= EXT_TIME:
        malformed("a value is of an unknown type")
    put_string(out, item.data, item.number)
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
    """Return 0 if the value does not fit the field. Then nothing is written, and `source` has not moved."""
    cdef uint8_t form = field.form
    if form == FORM_STRING and item.type == ITEM_STR:
        put_string(out, item.data, item.number)
    elif (form == FORM_INTEGER and fits(item, field.size)) or (form == FORM_WRAPPED and item.type == ITEM_UINT):
        put_int(out, <int64_t>item.number)
    elif FORM_DECIMAL <= form <= FORM_VARIABLE_DECIMAL:
        return put_number(out, field, item)
    elif item.type == ITEM_EXT:
        return put_ext(out, field, item, is_read)
    elif form == FORM_DOUBLE and item.type == ITEM_FLOAT64:
        put_double(out, double_of(item.number))
    elif form == FORM_DOUBLE and item.type == ITEM_FLOAT32:
        put_double(out, float_of(item.number))
    elif form == FORM_FLOAT and item.type == ITEM_FLOAT32:
        put_float(out, float_of(item.number))
    elif (form == FORM_DOUBLE and fits(item, 54)) or (form == FORM_FLOAT and fits(item, 25)):
        put_double(out, <int64_t>item.number)
    elif form == FORM_BYTES and item.type == ITEM_BIN:
        put_base64(out, item.data, item.number)
    elif form == FORM_SET and item.type == ITEM_ARRAY:
        put_joined(out, source, item.number)
    elif form == FORM_BOOLEAN and item.type == ITEM_UINT and item.number < 2:
        put_literal(out, <const char*>b"true" if item.number else <const char*>b"false")
    elif form == FORM_BITS and item.type == ITEM_UINT and not item.number >> (field.size - 1) >> 1:
        put_bits(out, item.number, (field.size + 7) >> 3)
    else:
        return 0
    return 1


cdef inline int put_ext(Buffer* out, const Field* field, const Item* item, bint is_read) except -1:
    cdef uint8_t form = field.form
    cdef Span data = span(item.data, item.number)
    if form == FORM_TIME:
        return item.code == EXT_TIME and put_duration(out, data)
    if FORM_DATE <= form <= FORM_ZONED:
        return put_instant(out, field, item, is_read)
    if (form == FORM_GEOMETRY or form == FORM_POINT) and item.code == EXT_GEOMETRY:
        return put_connect_geometry(out, data, form == FORM_POINT)
    if form == FORM_JSON and item.code == EXT_JSON:
        put_quoted_document(out, data, is_read)
    elif form == FORM_VECTOR and item.code == EXT_VECTOR:
        put_vector(out, data)
    elif form == FORM_BOOLEAN and is_boolean(item):
        put(out, item.data, item.number)
    else:
        return 0
    return 1


cdef int put_joined(Buffer* out, Span* source, uint64_t count) except -1:
    cdef Item label
    cdef uint64_t index
    put_byte(out, c'"')
    for index in range(count):
        if index:
            put_byte(out, c',')
        expect(source, &label, ITEM_STR)
        put_escaped(out, label.data, label.number)
    return put_byte(out, c'"')


cdef int put_bits(Buffer* out, uint64_t bits, size_t size) except -1:
    cdef uint8_t data[8]
    set_little_endian(data, bits, size)
    return put_base64(out, data, size)


cdef int put_connect_geometry(Buffer* out, Span stored, bint is_point) except -1:
    cdef uint32_t srid = take_le(&stored, 4)
    cdef double x, y
    if is_point:
        if left(&stored) != 21 or memcmp(stored.at, b"\1\1\0\0\0", 5):
            return 0
        x, y = double_of(little_endian(stored.at + 5, 8)), double_of(little_endian(stored.at + 13, 8))
        if not isfinite(x) or not isfinite(y):
            return 0
        put_literal(out, b'{"x":')
        put_double(out, x)
        put_literal(out, b',"y":')
        put_double(out, y)
    put_byte(out, c',' if is_point else c'{')
    put_literal(out, b'"wkb":')
    put_base64(out, stored.at, left(&stored))
    put_literal(out, b',"srid":')
    if srid:
        put_int(out, <int32_t>srid)
    else:
        put_literal(out, b"null")
    put_byte(out, c'}')
    return 1
