# Converts a JSON document as the server prints it to the text that _json.pxi gives. Formats copy that text without
# parsing it, so it is validated here.

from libc.string cimport memcmp, strchr


cdef inline int not_json() except -1:
    return malformed("a JSON document is not valid")


cdef inline int copy_if(Buffer* out, Span* text, uint8_t wanted) except -1:
    if not left(text) or text.at[0] != wanted:
        return False
    put_byte(out, take(text, 1)[0])
    return True


cdef inline int copy_word(Buffer* out, Span* text, const char* word, size_t size) except -1:
    if left(text) < size or memcmp(text.at, word, size):
        return False
    put(out, take(text, size), size)
    return True


cdef inline int copy_digits(Buffer* out, Span* text) except -1:
    cdef Span digits = take_digits(text)
    return put(out, digits.at, left(&digits)) if left(&digits) else not_json()


cdef int copy_json_string(Buffer* out, Span* text) except -1:
    """The server uses only one-letter escapes and those of control characters, and leaves some of those unescaped."""
    cdef const uint8_t* start
    cdef uint8_t byte
    cdef bint is_code
    if not copy_if(out, text, b'"'):
        not_json()
    while True:
        start = text.at
        while left(text) and text.at[0] >= 0x20 and text.at[0] != b'"' and text.at[0] != b"\\":
            text.at += 1
        put(out, start, text.at - start)
        byte = take(text, 1)[0]
        if byte == b'"':
            return put_byte(out, byte)
        if byte < 0x20:
            put_escape(out, byte)
        else:
            put_byte(out, b"\\")
            is_code = copy_word(out, text, b"u000", 4) or copy_word(out, text, b"u001", 4)
            byte = take(text, 1)[0]
            if not byte or strchr(HEX_DIGITS if is_code else <const char*>b'"\\bfnrt', byte) == NULL:
                not_json()
            put_byte(out, byte)


cdef int copy_json_value(Buffer* out, Span* text, int depth) except -1:
    cdef bint is_object
    accept(text, b" ")
    if left(text) and text.at[0] == b'"':
        return copy_json_string(out, text)
    is_object = copy_if(out, text, b"{")
    if is_object or copy_if(out, text, b"["):
        if depth >= MAX_JSON_DEPTH:
            malformed("a JSON document is nested more than 200 deep")
        if copy_if(out, text, b"}" if is_object else b"]"):
            return 0
        while True:
            if is_object:
                accept(text, b" ")
                copy_json_string(out, text)
                if not copy_if(out, text, b":"):
                    not_json()
            copy_json_value(out, text, depth + 1)
            if not copy_if(out, text, b","):
                return 0 if copy_if(out, text, b"}" if is_object else b"]") else not_json()
    if copy_word(out, text, b"null", 4) or copy_word(out, text, b"true", 4) or copy_word(out, text, b"false", 5):
        return 0
    copy_if(out, text, b"-")
    if not copy_if(out, text, b"0"):
        copy_digits(out, text)
    if copy_if(out, text, b"."):
        copy_digits(out, text)
    if copy_if(out, text, b"e"):
        copy_if(out, text, b"-")
        copy_digits(out, text)
    return 0


cdef int pack_result_json(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    scratch.size = 0
    copy_json_value(scratch, &value, 0)
    if left(&value):
        not_json()
    repair_utf8(scratch)
    return pack_ext(out, EXT_JSON, scratch.data, scratch.size)
