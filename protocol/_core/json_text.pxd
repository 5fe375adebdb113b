# cython: cdivision=True
# Writes JSON text: strings, numbers, base64 and times.

from libc.math cimport isfinite
from libc.string cimport strlen

from tailrace.protocol._core.buffers cimport *

cdef extern from *:
    """
    #include <charconv>
    template <typename T> static inline size_t tr_scientific(char* at, T number) {
        return std::to_chars(at, at + 32, number, std::chars_format::scientific).ptr - at;
    }
    static inline size_t tr_decimal(char* at, uint64_t number) { return std::to_chars(at, at + 20, number).ptr - at; }
    static constexpr uint32_t tr_powers[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000, 1000000000};
    static constexpr struct TrEscapes {
        uint8_t of[256] = {};
        constexpr TrEscapes() {
            for (int b = 0; b < 256; b++)
                of[b] = b < 32 ? "uuuuuuuubtnufruuuuuuuuuuuuuuuuuu"[b] : b == 0x22 || b == 0x5C ? b : b > 127;
        }
    } tr_escapes;
    """
    size_t scientific_double "tr_scientific<double>"(char* at, double number) noexcept
    size_t scientific_float "tr_scientific<float>"(char* at, float number) noexcept
    size_t decimal_digits "tr_decimal"(char* at, uint64_t number) noexcept
    const char* HEX_DIGITS '"0123456789abcdef"'
    const char* BASE64_DIGITS '"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"'
    const uint32_t* POWERS_OF_TEN "tr_powers"
    # For each byte of a string: 0 if it is written as it is, 1 if it is not ASCII, or else the letter of its escape.
    const uint8_t* ESCAPES "tr_escapes.of"


cdef inline int put_literal(Buffer* out, const char* text) except -1:
    return put(out, text, strlen(text))


cdef inline int put_bytes(Buffer* out, bytes data) except -1:
    return put(out, <const char*>data, len(data))


cdef inline int put_uint(Buffer* out, uint64_t number) except -1:
    cdef char* at = <char*>reserve(out, 20)
    out.size += decimal_digits(at, number)
    return 0


cdef inline int put_int(Buffer* out, int64_t number) except -1:
    if number >= 0:
        return put_uint(out, number)
    put_byte(out, c'-')
    return put_uint(out, 0 - <uint64_t>number)


cdef inline int put_padded(Buffer* out, uint32_t number, int width) except -1:
    """Write the last `width` digits, with leading zeros."""
    cdef uint8_t* at = reserve(out, width)
    cdef int index
    for index in range(width - 1, -1, -1):
        at[index] = c'0' + number % 10
        number //= 10
    out.size += width
    return 0


cdef inline int put_scientific(Buffer* out, const char* text, size_t size) except -1:
    """Lay out `-d.ddde+XX` as Python's repr does, so that a parser sees a float and keeps the sign of zero."""
    cdef size_t mark = size - (4 if text[size - 4] == c'e' else 5)
    cdef size_t first = text[0] == c'-'
    cdef size_t fraction = mark - first - 2 if mark > first + 1 else 0
    cdef size_t exponent = 0, index
    cdef const char* digits = text + first + 2
    cdef bint small = text[mark + 1] == c'-'
    for index in range(mark + 2, size):
        exponent = exponent * 10 + (text[index] - c'0')
    if exponent > (4 if small else 15):
        return put(out, text, size)
    if small:
        put(out, text, first)
        put(out, b"0.000", 1 + exponent)
        put_byte(out, text[first])
        return put(out, digits, fraction)
    put(out, text, first + 1)
    if fraction > exponent:
        put(out, digits, exponent)
        put_byte(out, c'.')
        return put(out, digits + exponent, fraction - exponent)
    put(out, digits, fraction)
    put(out, b"000000000000000", exponent - fraction)
    return put(out, b".0", 2)


cdef inline int put_double(Buffer* out, double number) except -1:
    cdef char text[32]
    if not isfinite(number):
        malformed("JSON has no form for NaN or infinity")
    return put_scientific(out, text, scientific_double(text, number))


cdef inline int put_float(Buffer* out, float number) except -1:
    cdef char text[32]
    if not isfinite(number):
        malformed("JSON has no form for NaN or infinity")
    return put_scientific(out, text, scientific_float(text, number))


cdef inline int utf8_width(const uint8_t* at, size_t room) except -1:
    """Validate the non-ASCII character at `at` (table 3-7 of the Unicode standard), and return its length."""
    cdef uint8_t first = at[0]
    cdef size_t index, width = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    cdef uint8_t low = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
    cdef uint8_t high = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
    if first < 0xC2 or first > 0xF4 or width > room:
        malformed("a batch holds text that is not UTF-8")
    for index in range(1, width):
        if at[index] < low or at[index] > high:
            malformed("a batch holds text that is not UTF-8")
        low, high = 0x80, 0xBF
    return width


cdef inline int put_escape(Buffer* out, uint8_t byte) except -1:
    """Write the escape sequence for a quote, a backslash or a control character."""
    put_byte(out, c'\\')
    put_byte(out, ESCAPES[byte])
    if ESCAPES[byte] == c'u':
        put(out, b"00", 2)
        put_byte(out, HEX_DIGITS[byte >> 4])
        put_byte(out, HEX_DIGITS[byte & 15])
    return 0


cdef inline bint is_plain_word(const uint8_t* at) noexcept:
    """Return whether these eight bytes are ASCII, and none is a control character, a quote or a backslash."""
    cdef uint64_t word, ones = 0x0101010101010101
    memcpy(&word, at, 8)
    # Each subtraction sets the top bit of a byte that it takes below zero.
    word |= (word - ones * 0x20) | ((word ^ ones * c'"') - ones) | ((word ^ ones * c'\\') - ones)
    return not word & (ones << 7)


cdef inline int put_escaped(Buffer* out, const uint8_t* text, size_t size) except -1:
    """Write the contents of a JSON string, without the quotes."""
    cdef size_t start = 0, at = 0
    while True:
        while size - at >= 8 and is_plain_word(text + at):
            at += 8
        while at < size and not ESCAPES[text[at]]:
            at += 1
        if at == size:
            return put(out, text + start, size - start)
        if text[at] >= 0x80:
            at += utf8_width(text + at, size - at)
        else:
            put(out, text + start, at - start)
            put_escape(out, text[at])
            at += 1
            start = at


cdef inline int put_string(Buffer* out, const uint8_t* text, size_t size) except -1:
    put_byte(out, c'"')
    put_escaped(out, text, size)
    return put_byte(out, c'"')


cdef inline int put_base64(Buffer* out, const uint8_t* data, size_t size) except -1:
    """Write the bytes in base64, as a JSON string."""
    cdef size_t index = 0, length = (size + 2) // 3 * 4 + 2
    cdef uint8_t* at = reserve(out, length)
    cdef uint32_t group
    at[0] = at[length - 1] = c'"'
    while index < size:
        group = data[index] << 16
        if index + 1 < size:
            group |= data[index + 1] << 8
        if index + 2 < size:
            group |= data[index + 2]
        at[1] = BASE64_DIGITS[group >> 18]
        at[2] = BASE64_DIGITS[group >> 12 & 63]
        at[3] = BASE64_DIGITS[group >> 6 & 63] if index + 1 < size else c'='
        at[4] = BASE64_DIGITS[group & 63] if index + 2 < size else c'='
        at += 4
        index += 3
    out.size += length
    return 0


cdef inline int put_date(Buffer* out, uint32_t year, uint32_t month, uint32_t day) except -1:
    put_padded(out, year, 4)
    put_byte(out, c'-')
    put_padded(out, month, 2)
    put_byte(out, c'-')
    return put_padded(out, day, 2)


cdef inline int put_clock(Buffer* out, uint64_t seconds, uint32_t micros, int digits) except -1:
    """Write `HH:MM:SS` with 0 to 6 fractional digits. The hours may have more than two digits."""
    if seconds < 36000:
        put_byte(out, c'0')
    put_uint(out, seconds // 3600)
    put_byte(out, c':')
    put_padded(out, seconds // 60 % 60, 2)
    put_byte(out, c':')
    put_padded(out, seconds % 60, 2)
    if digits:
        put_byte(out, c'.')
        put_padded(out, micros // POWERS_OF_TEN[6 - digits], digits)
    return 0


cdef struct CivilDate:
    uint32_t year, month, day


cdef inline CivilDate civil_date(uint32_t days_since_1970) noexcept:
    # Years are counted from March of the year 0, so that a leap day ends its year.
    cdef uint32_t days = days_since_1970 + 719468
    cdef uint32_t of_era = days % 146097
    cdef uint32_t year = (of_era - of_era // 1460 + of_era // 36524 - of_era // 146096) // 365
    cdef uint32_t of_year = of_era - (365 * year + year // 4 - year // 100)
    cdef uint32_t month = (5 * of_year + 2) // 153
    year += days // 146097 * 400 + (month >= 10)
    return CivilDate(year, month + 3 if month < 10 else month - 9, of_year - (153 * month + 2) // 5 + 1)


cdef inline int put_timestamp(Buffer* out, uint64_t time) except -1:
    """Write microseconds since 1970, below `END_OF_TIME`, as `2026-03-01T09:30:00.123456Z` without quotes."""
    cdef uint64_t seconds = time // 1000000
    cdef CivilDate date = civil_date(seconds // 86400)
    put_date(out, date.year, date.month, date.day)
    put_byte(out, c'T')
    put_clock(out, seconds % 86400, time % 1000000, 6)
    return put_byte(out, c'Z')
