# Writes dates and times as Debezium does. A function returns an `Outcome`, and writes only if that is WRITTEN.

cdef int64_t MICROS_A_DAY = 86400000000
cdef int64_t MAX_MICROS_IN_NANOS = 9223372036854775


@cython.cdivision(True)
cdef int put_instant(Buffer* out, const Field* field, const Item* item, bint is_read) except -1:
    cdef uint8_t form = field.form
    cdef uint8_t code = EXT_DATE if form <= FORM_ISO_DATE else EXT_TIMESTAMP if form == FORM_ZONED else EXT_DATETIME
    cdef Span text = span(item.data, item.number)
    cdef int at[7]
    if item.code != code or not parse_datetime(text, code, at):
        return DOES_NOT_FIT
    if not is_valid_date(at[0], at[1], at[2]):
        if field.branch != NO_BRANCH:
            return IS_NULL
        text = span(b"1970-01-01T00:00:00Z", 10 if code == EXT_DATE else 20 if code == EXT_TIMESTAMP else 19)
        parse_datetime(text, code, at)
    if form == FORM_ZONED:
        text.end -= 1
        # In a snapshot, Debezium leaves out the zeros at the end.
        return put_iso(out, field.is_avro, text, 19 if is_read else left(&text))
    if form == FORM_ISO_DATE or form == FORM_ISO_DATETIME:
        return put_iso(out, field.is_avro, text, 19)
    cdef int64_t count = days_since_1970(at[0], at[1], at[2])
    if code == EXT_DATETIME:
        count = count * 86400 + at[3] * 3600 + at[4] * 60 + at[5]
        if form == FORM_MILLIS and at[6] % 1000:
            return DOES_NOT_FIT
        count = count * 1000 + at[6] // 1000 if form <= FORM_TRUNCATED_MILLIS else count * 1000000 + at[6]
    if form == FORM_NANOS:
        if not -MAX_MICROS_IN_NANOS <= count <= MAX_MICROS_IN_NANOS:
            return DOES_NOT_FIT
        count *= 1000
    emit_integer(out, field.is_avro, count)
    return WRITTEN


cdef int put_iso(Buffer* out, bint is_avro, Span text, size_t kept) except -1:
    """Write the text and a Z. The zeros that end a fraction are left out, except in the first `kept` characters."""
    while left(&text) > kept and (text.end[-1] == c'0' or text.end[-1] == c'.'):
        text.end -= 1
    cdef size_t start = open_string(out)
    put(out, text.at, left(&text))
    put_byte(out, c'Z')
    close_string(out, is_avro, start)
    return WRITTEN


@cython.cdivision(True)
cdef int put_duration(Buffer* out, const Field* field, Span text) except -1:
    cdef Span whole = text
    cdef int sign = -1 if accept(&text, c'-') else 1
    cdef int64_t hours = 0
    cdef int at[3]
    while at_digit(&text) and hours < 100000000:
        hours = hours * 10 + (take(&text, 1)[0] - c'0')
    if not match_digits(&text, b":99:99", at):
        return DOES_NOT_FIT
    cdef int64_t count = sign * ((hours * 3600 + at[1] * 60 + at[2]) * 1000000 + take_micros(&text))
    if left(&text):
        return DOES_NOT_FIT
    if field.form == FORM_TIME_MILLIS or field.form == FORM_ISO_TIME:  # These are times of day.
        if not 0 <= count < MICROS_A_DAY + (field.form == FORM_TIME_MILLIS):  # Kafka Connect allows 24:00:00.
            return DOES_NOT_FIT
        if field.form == FORM_ISO_TIME:
            return put_iso(out, field.is_avro, whole, 8)
        count //= 1000
    elif field.form == FORM_TIME_NANOS:
        if not -MAX_MICROS_IN_NANOS <= count <= MAX_MICROS_IN_NANOS:
            return DOES_NOT_FIT
        count *= 1000
    emit_integer(out, field.is_avro, count)
    return WRITTEN
