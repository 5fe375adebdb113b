# Reading the text that a payload holds for dates, times and decimals. Needs _bytes.pxi and _text.pxi.


cdef bint follows(Span* text, const char* pattern, int* fields) noexcept:
    """Take text such as `99:99`, where 9 is any digit. Each run of digits becomes one of `fields`."""
    fields[0] = 0
    while pattern[0]:
        if not left(text):
            return False
        if pattern[0] == c'9' and c'0' <= text.at[0] <= c'9':
            fields[0] = fields[0] * 10 + (text.at[0] - c'0')
        elif pattern[0] == text.at[0]:
            fields += 1
            fields[0] = 0
        else:
            return False
        pattern += 1
        text.at += 1
    return True


cdef inline bint took(Span* text, uint8_t letter) noexcept:
    if left(text) and text.at[0] == letter:
        text.at += 1
        return True
    return False


cdef inline bint at_digit(const Span* text) noexcept:
    return left(text) and c'0' <= text.at[0] <= c'9'


cdef int take_micros(Span* text) noexcept:
    cdef int micros = 0, digits = 0
    if took(text, c'.'):
        while digits < 6 and at_digit(text):
            digits += 1
            micros += (text.at[0] - c'0') * POWERS_OF_TEN[6 - digits]
            text.at += 1
    return micros


cdef bint parse_moment(Span text, uint8_t code, int* fields) noexcept:
    """Whether the text has the shape of this Ext. `fields` get the year, month … microsecond."""
    if code == EXT_DATE:
        return follows(&text, b"9999-99-99", fields) and not left(&text)
    if not follows(&text, b"9999-99-99T99:99:99", fields):
        return False
    fields[6] = take_micros(&text)
    return (code == EXT_DATETIME or took(&text, c'Z')) and not left(&text)


cdef bint is_plain_decimal(Span text) noexcept:
    took(&text, c'-')
    if not at_digit(&text):
        return False
    while at_digit(&text):
        text.at += 1
    if took(&text, c'.'):
        while at_digit(&text):
            text.at += 1
    return not left(&text)
