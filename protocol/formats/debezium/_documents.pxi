# Writes a JSON document as a string. Debezium uses the server's text in a snapshot, and its own text
# for the binlog.

from decimal import Decimal


cdef int put_quoted_document(Buffer* out, bint is_avro, Span text, bint is_read) except -1:
    cdef const uint8_t* start = text.at
    cdef uint8_t* at
    cdef uint8_t byte
    cdef bint in_string = False, is_escaped = False
    cdef size_t width
    cdef size_t opened = open_string(out)
    at = reserve(out, 2 * left(&text))
    while text.at < text.end:
        byte = text.at[0]
        if byte < 0x20:
            malformed("a JSON document holds a control character")
        if byte >= 0x80:
            width = utf8_width(text.at, left(&text))
            memcpy(at, text.at, width)
            at += width
            text.at += width
            continue
        text.at += 1
        if byte == c'"' or byte == c'\\':
            at[0] = c'\\'
            at += not is_avro
            in_string ^= byte == c'"' and not is_escaped
        elif not in_string:
            if byte == c' ':
                continue
            if is_read and (byte == c',' or byte == c':'):
                at[0] = byte
                at += 1
                byte = c' '
            elif byte == c'e' and not is_read and text.at - 1 > start and c'0' <= text.at[-2] <= c'9':
                out.size = at - out.data
                expand_exponent(out, &text, start)
                start = text.at
                at = reserve(out, 2 * left(&text))
                continue
        is_escaped = byte == c'\\' and not is_escaped
        at[0] = byte
        at += 1
    out.size = at - out.data
    return close_string(out, is_avro, opened)


cdef int expand_exponent(Buffer* out, Span* text, const uint8_t* start) except -1:
    """Write a double with all its digits, as Debezium does. `text` is past its `e`, and `out` has what precedes it."""
    cdef const uint8_t* first = text.at - 1
    while first > start and (c'0' <= first[-1] <= c'9' or first[-1] == c'.'):
        first -= 1
    out.size -= text.at - 1 - first
    if not accept(text, c'-'):
        accept(text, c'+')
    take_digits(text)
    literal = first[:text.at - first].decode()
    try:
        if Decimal(repr(float(literal))) == Decimal(literal):
            literal = f"{Decimal(float(literal)):f}"
    except (ValueError, ArithmeticError):
        malformed("a JSON document has a number that cannot be read")
    return put_bytes(out, literal.encode())
