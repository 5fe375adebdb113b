# cython: cdivision=True
# Parses the text that a payload holds for dates, times and decimals.

from tailrace.protocol._core.buffers cimport *
from tailrace.protocol._core.json_text cimport POWERS_OF_TEN


cdef inline bint match_digits(Span* text, const char* pattern, int* fields) noexcept:
    """Consume text that matches a pattern such as `99:99`, where 9 is any digit. Store each number in `fields`."""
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


cdef inline bint accept(Span* text, uint8_t letter) noexcept:
    if left(text) and text.at[0] == letter:
        text.at += 1
        return True
    return False


cdef inline bint at_digit(const Span* text) noexcept:
    return left(text) and c'0' <= text.at[0] <= c'9'


cdef inline Span take_digits(Span* text) noexcept:
    cdef Span digits = text[0]
    while at_digit(text):
        text.at += 1
    digits.end = text.at
    return digits


cdef inline int take_micros(Span* text) noexcept:
    cdef int micros = 0, digits = 0
    if accept(text, c'.'):
        while digits < 6 and at_digit(text):
            digits += 1
            micros += (text.at[0] - c'0') * POWERS_OF_TEN[6 - digits]
            text.at += 1
    return micros


cdef inline bint parse_datetime(Span text, uint8_t code, int* fields) noexcept:
    """Return whether the text has the syntax of this `Ext`. `fields` gets seven numbers, from year to microsecond."""
    if code == EXT_DATE:
        return match_digits(&text, b"9999-99-99", fields) and not left(&text)
    if not match_digits(&text, b"9999-99-99T99:99:99", fields):
        return False
    fields[6] = take_micros(&text)
    return (code == EXT_DATETIME or accept(&text, c'Z')) and not left(&text)


cdef inline bint is_valid_date(int year, int month, int day) noexcept:
    cdef bint leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    cdef int last = 28 + leap if month == 2 else 30 if month in (4, 6, 9, 11) else 31
    return year > 0 and 1 <= month <= 12 and 1 <= day <= last


cdef inline int64_t days_since_1970(int year, int month, int day) noexcept:
    # Years are counted from March, so that a leap day ends its year.
    year -= month < 3
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5 + day - 719469


cdef struct Digits:
    bint negative
    Span whole
    Span fraction


cdef inline bint parse_decimal(Span text, Digits* digits) noexcept:
    """Return whether the text is a decimal without an exponent, and find its digits."""
    digits.negative = accept(&text, c'-')
    digits.whole = take_digits(&text)
    accept(&text, c'.')
    digits.fraction = take_digits(&text)
    return left(&digits.whole) and not left(&text)
