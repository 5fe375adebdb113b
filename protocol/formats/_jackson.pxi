# Writes Kafka keys exactly as Jackson does, the JSON library of Debezium and Maxwell. A key's bytes choose its
# partition, and log compaction compares them.

cdef const char* UPPER_HEX_DIGITS = b"0123456789ABCDEF"


cdef int put_jackson(Buffer* out, Span text) except -1:
    """Copy Tailrace's JSON. Hex digits in escapes become upper case, and a character above U+FFFF two escapes."""
    cdef const uint8_t* start = text.at
    cdef const uint8_t* at
    cdef uint32_t code
    while text.at < text.end:
        if left(&text) >= 8 and is_ascii_word(text.at):
            text.at += 8
            continue
        if text.at[0] < 0xF0 and text.at[0] != c'\\':
            text.at += 1
            continue
        put(out, start, text.at - start)
        if text.at[0] >= 0xF0:
            at = take(&text, 4)
            code = ((at[0] & 7) << 18 | (at[1] & 63) << 12 | (at[2] & 63) << 6 | at[3] & 63) - 0x10000
            put_code_unit(out, 0xD800 | code >> 10)
            put_code_unit(out, 0xDC00 | code & 0x3FF)
        else:
            at = take(&text, 2)
            put(out, at, 2)
            if at[1] == c'u':
                at = take(&text, 4)
                for code in range(4):
                    put_byte(out, at[code] - 32 if at[code] >= c'a' else at[code])
        start = text.at
    return put(out, start, text.at - start)


cdef inline bint is_ascii_word(const uint8_t* at) noexcept:
    """Return whether these eight bytes are ASCII, and none is a backslash."""
    cdef uint64_t word, ones = 0x0101010101010101
    memcpy(&word, at, 8)
    # A backslash becomes 0, and then borrows its top bit.
    return not (word | ((word ^ ones * c'\\') - ones)) & (ones << 7)


cdef int put_code_unit(Buffer* out, uint32_t unit) except -1:
    cdef int shift
    put_literal(out, b"\\u")
    for shift in range(12, -4, -4):
        put_byte(out, UPPER_HEX_DIGITS[unit >> shift & 15])
    return 0


def jackson_text(bytes text not None):
    cdef Buffer out
    put_jackson(&out, span_of(text))
    return contents(&out)
