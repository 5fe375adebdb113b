# Writes dates and times as Debezium does. If a value does not fit, a function writes nothing and returns 0.


@cython.cdivision(True)
cdef int put_instant(Buffer* out, const Field* field, const Item* item, bint is_read) except -1:
    cdef uint8_t form = field.form
    cdef uint8_t code = EXT_DATE if form == FORM_DATE else EXT_TIMESTAMP if form == FORM_ZONED else EXT_DATETIME
    cdef Span text = span(item.data, item.number)
    cdef int at[7]
    cdef int64_t count
    if item.code != code or not parse_datetime(text, code, at):
        return 0
    if not is_valid_date(at[0], at[1], at[2]):
        if field.optional:
            put_literal(out, b"null")
        else:
            put_literal(out, <const char*>b'"1970-01-01T00:00:00Z"' if code == EXT_TIMESTAMP else <const char*>b"0")
        return 1
    if code == EXT_TIMESTAMP:
        text.end -= 1
        # In a snapshot, Debezium leaves out the zeros at the end.
        while is_read and left(&text) > 19 and (text.end[-1] == c'0' or text.end[-1] == c'.'):
            text.end -= 1
        put_byte(out, c'"')
        put(out, text.at, left(&text))
        put_literal(out, b'Z"')
        return 1
    count = days_since_1970(at[0], at[1], at[2])
    if code == EXT_DATETIME:
        count = count * 86400 + at[3] * 3600 + at[4] * 60 + at[5]
        if field.form == FORM_MILLIS and at[6] % 1000:
            return 0
        count = count * 1000 + at[6] // 1000 if field.form == FORM_MILLIS else count * 1000000 + at[6]
    put_int(out, count)
    return 1


cdef int put_duration(Buffer* out, Span text) except -1:
    cdef int sign = -1 if accept(&text, c'-') else 1
    cdef int64_t hours = 0
    cdef int at[3]
    while at_digit(&text) and hours < 100000000:
        hours = hours * 10 + (take(&text, 1)[0] - c'0')
    if not match_digits(&text, b":99:99", at):
        return 0
    cdef int micros = take_micros(&text)
    if left(&text):
        return 0
    put_int(out, sign * ((hours * 3600 + at[1] * 60 + at[2]) * 1000000 + micros))
    return 1
