"""Rows in the text format of PostgreSQL's COPY, made with no Python object for a value.

Only values that a replica takes just as they are get written. What becomes of any other is not decided here.
"""

include "../_core/bytes.pxi"
include "../_core/records.pxi"
include "../_core/json_text.pxi"

cdef enum Kind:
    INTEGER, DECIMAL, DATE, DATETIME, TIMESTAMP, TIME, JSON, FLOAT, TEXT, BYTES

# From DECIMAL to JSON, a kind is also the code of its ext.
KINDS = ("integer", "decimal", "date", "datetime", "timestamp", "time", "json", "float", "text", "bytes")


cdef struct Field:
    int kind
    size_t scale
    bint in_key


def additions(bytes payload not None, size_t least):
    cdef Span source = span_of(payload)
    cdef Head head
    cdef RowsHead rows
    cdef const uint8_t* start
    cdef size_t count = 0, runs = 0
    cdef list records = []
    tables = read_tables(&source, bytes)
    while left(&source):
        read_head(&source, &head)
        if head.type == RECORD_DDL:
            return None
        if head.type != RECORD_ROWS:
            skip(&source, head.rest)
            records.append((head.type, text_of(&head.tx)))
            continue
        read_rows_head(&source, &head, &rows)
        count, runs = count + rows.count, runs + 1
        if rows.op not in (OP_INSERT, OP_READ) or count < least * (runs - 1):
            return None
        start = source.at
        skip(&source, 2 * rows.count)
        images = PyBytes_FromStringAndSize(<const char*>start, source.at - start)
        records.append((head.type, text_of(&head.tx), None, None, None, None, None, rows.table, rows.op, None, images))
    return (tables, records) if count >= least else None


cdef bint passes(Span* text, const char* pattern) noexcept:
    """Moves past the pattern, in which 9 is any digit, if the text starts with all of it."""
    cdef const uint8_t* at = text.at
    while pattern[0]:
        if at == text.end or not (c'0' <= at[0] <= c'9' if pattern[0] == c'9' else at[0] == pattern[0]):
            return False
        at += 1
        pattern += 1
    text.at = at
    return True


cdef size_t pass_digits(Span* text) noexcept:
    cdef const uint8_t* start = text.at
    while left(text) and c'0' <= text.at[0] <= c'9':
        text.at += 1
    return text.at - start


cdef inline int two_digits(const uint8_t* at) noexcept:
    return (at[0] - c'0') * 10 + at[1] - c'0'


cdef bint passes_day(Span* text) noexcept:
    cdef const uint8_t* at = text.at
    if not passes(text, b"9999-99-99"):
        return False
    cdef int year = two_digits(at) * 100 + two_digits(at + 2), month = two_digits(at + 5), day = two_digits(at + 8)
    cdef bint leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    cdef int last = 28 + leap if month == 2 else 30 if month in (4, 6, 9, 11) else 31
    return year > 0 and 1 <= month <= 12 and 1 <= day <= last


cdef bint is_plain(Span text, const Field* field) noexcept:
    """Whether a decimal or a time exists, and has no more digits after the point than its column."""
    if field.kind == DATE:
        return passes_day(&text) and not left(&text)
    if field.kind == DECIMAL:
        passes(&text, b"-")
        if not pass_digits(&text):
            return False
    elif field.kind == TIME:
        passes(&text, b"-")
        if pass_digits(&text) < 2 or not passes(&text, b":99:99"):
            return False
    elif not (passes_day(&text) and passes(&text, b"T99:99:99")):
        return False
    if passes(&text, b".") and not 1 <= pass_digits(&text) <= field.scale:
        return False
    return (field.kind != TIMESTAMP or passes(&text, b"Z")) and not left(&text)


cdef int put_field_text(Buffer* out, Span text, bint is_json) except -1:
    """0 if it has a NUL."""
    cdef uint8_t* to = reserve(out, 2 * left(&text))
    cdef uint8_t byte
    cdef Span ahead
    while left(&text):
        byte = text.at[0]
        if byte >= 0x80:
            for _ in range(utf8_width(text.at, left(&text))):
                to[0] = text.at[0]
                to += 1
                text.at += 1
            continue
        if byte < 14 or byte == c'\\':
            ahead = text
            if byte == 0 or (is_json and passes(&ahead, b"\\u0000")):
                return 0
            if byte in (c'\\', c'\t', c'\n', c'\r'):
                to[0] = c'\\'
                to += 1
                byte = c't' if byte == c'\t' else c'n' if byte == c'\n' else c'r' if byte == c'\r' else byte
        to[0] = byte
        to += 1
        text.at += 1
    out.size = to - out.data
    return 1


cdef int put_field(Buffer* out, const Item* item, const Field* field) except -1:
    """0 if the value is not plainly one of its column."""
    cdef const char* digits = b"0123456789abcdef"
    cdef int kind = field.kind
    cdef size_t index
    if item.type == ITEM_NIL and not field.in_key:
        put_literal(out, b"\\N")
    elif kind == INTEGER and item.type == ITEM_UINT:
        put_uint(out, item.number)
    elif kind == INTEGER and item.type == ITEM_NEGATIVE:
        put_int(out, <int64_t>item.number)
    elif kind == FLOAT and item.type == ITEM_FLOAT64:
        put_double(out, double_of(item.number))
    elif kind == FLOAT and item.type == ITEM_FLOAT32:
        put_double(out, float_of(<uint32_t>item.number))
    elif (kind == TEXT and item.type == ITEM_STR) or (kind == JSON and item.type == ITEM_EXT and item.code == EXT_JSON):
        return put_field_text(out, span(item.data, item.number), kind == JSON)
    elif kind == BYTES and (item.type == ITEM_BIN or (item.type == ITEM_EXT and item.code > EXT_JSON)):
        put_literal(out, b"\\\\x")
        for index in range(item.number):
            put_byte(out, digits[item.data[index] >> 4])
            put_byte(out, digits[item.data[index] & 15])
    elif DECIMAL <= kind <= TIME and item.type == ITEM_EXT and item.code == kind:
        put(out, item.data, item.number)
        return is_plain(span(item.data, item.number), field)
    else:
        return 0
    return 1


def lines(bytes images not None, columns):
    cdef Span source = span_of(images)
    cdef Buffer out = Buffer(NULL, 0, 0)
    cdef vector[Field] fields
    cdef Item item
    cdef size_t index
    for kind, scale, in_key in columns:
        fields.push_back(Field(KINDS.index(kind), 30 if scale is None else max(scale, 0), in_key))
    try:
        reserve(&out, 2 * left(&source))
        while left(&source):
            skip(&source, 1)
            if not open_image(&source, fields.size()):
                return None
            for index in range(fields.size()):
                unpack(&source, &item)
                if not put_field(&out, &item, &fields[index]):
                    return None
                put_byte(&out, c'\t' if index + 1 < fields.size() else c'\n')
        return take_contents(&out)
    except MalformedError:
        return None
    finally:
        release(&out)
