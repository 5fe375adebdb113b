# Writes a value as Maxwell's JSON (the asJSON method of each ColumnDef).


cdef int put_decimal_number(Buffer* out, const Item* item) except -1:
    """The text is written without quotes, so it must be a valid JSON number."""
    cdef Digits digits
    if not parse_decimal(span(item.data, item.number), &digits):
        malformed("a DECIMAL is not a number")
    if item.data[item.number - 1] == c'.' or (digits.whole.at[0] == c'0' and left(&digits.whole) > 1):
        malformed("a DECIMAL ends with its point, or has a leading zero")
    return put(out, item.data, item.number)


cdef int put_maxwell_geometry(Buffer* out, Span stored) except -1:
    """Write WKT. An invalid geometry is written as base64: it is stored already, so an error would repeat forever."""
    cdef size_t start = out.size
    take(&stored, 4)    # the SRID
    cdef Span wkb = stored
    try:
        put_byte(out, c'"')
        put_wkt(out, &wkb, True, 0)
        return put_byte(out, c'"')
    except MalformedError:
        out.size = start
        return put_base64(out, stored.at, left(&stored))


cdef inline bint is_zero_date(const Item* item) noexcept:
    """Maxwell treats a date with a zero year, month or day as the zero date."""
    if item.type != ITEM_EXT or not EXT_DATE <= item.code <= EXT_TIMESTAMP or item.number < 10:
        return False
    return not (memcmp(item.data, b"0000", 4) and memcmp(item.data + 5, b"00", 2) and memcmp(item.data + 8, b"00", 2))


cdef int put_maxwell_value(
    Buffer* out, Buffer* scratch, Span value, FlatTable flat, size_t column, bint null_zerodates
) except -1:
    """Write the value, and return whether it is other than null."""
    cdef Span rest = value
    cdef Item item
    unpack(&rest, &item)
    cdef bint is_null = item.type == ITEM_NIL or is_blank_geometry(&item) or (null_zerodates and is_zero_date(&item))
    if item.type == ITEM_STR and not item.number and flat.kinds[column] == KIND_ENUM:
        is_null = flat.label_index(column, &item) is None
    if is_null:
        put_literal(out, b"null")
    elif item.type == ITEM_FLOAT32 or item.type == ITEM_FLOAT64:
        put_java_float(out, &item)
    elif item.type == ITEM_BIN:
        put_base64(out, item.data, logged_size(&item, flat.kinds[column]))
    elif item.type != ITEM_EXT:
        put_column(out, &value)
    elif item.code == EXT_DECIMAL:
        put_decimal_number(out, &item)
    elif item.code == EXT_DATETIME or item.code == EXT_TIMESTAMP:
        scratch.size = 0
        put_sql_time(scratch, &item)
        put_string(out, scratch.data, scratch.size)
    elif item.code == EXT_GEOMETRY:
        put_maxwell_geometry(out, span(item.data, item.number))
    else:
        put_column(out, &value)
    return not is_null
