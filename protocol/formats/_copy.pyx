"""Writes rows in the text format of PostgreSQL's COPY, without making a Python object for any value.

It writes only values that the destination takes unchanged. The caller decides what becomes of any other.
"""

from libc.string cimport memcmp

from tailrace.protocol._core.json_text cimport *
from tailrace.protocol._core.records cimport *
from tailrace.protocol._core.value_text cimport *

from tailrace.protocol.errors import MalformedError

cdef enum Kind:
    INTEGER, DECIMAL, DATE, DATETIME, TIMESTAMP, TIME, JSON, FLOAT, TEXT, BYTES

# From DECIMAL to JSON, a kind is also the code of its ext.
KINDS = ("integer", "decimal", "date", "datetime", "timestamp", "time", "json", "float", "text", "bytes")


cdef struct Field:
    int kind
    size_t scale
    bint in_key


def read_inserts(bytes payload not None, size_t min_rows):
    cdef RecordCursor records = open_payload(payload, bytes)
    cdef const RowsHead* rows = &records.rows
    cdef size_t count = 0, runs = 0
    cdef list found = []
    while records.next():
        if records.head.type == RECORD_DDL:
            return None
        if records.head.type != RECORD_ROWS:
            found.append(records.unpacked())
            continue
        count, runs = count + rows.count, runs + 1
        if rows.op not in (OP_INSERT, OP_READ) or count < min_rows * (runs - 1):
            return None
        skip(&records.source, 2 * rows.count)
        images = bytes_of(Span(records.images, records.source.at))
        ordinal = rows.ordinal.number if rows.ordinal.type == ITEM_UINT else text_of(&rows.ordinal)
        found.append((RECORD_ROWS, *head_fields(&records.head), rows.thread_id, rows.table, rows.op, ordinal, images))
    return (records.tables, found) if count >= min_rows else None


cdef bint is_plain(Span text, const Field* field) noexcept:
    """Return whether a decimal or a time is valid, and has no more fractional digits than its column."""
    cdef int parts[6]
    cdef Span digits
    if field.kind == DECIMAL or field.kind == TIME:
        accept(&text, c'-')
        digits = take_digits(&text)
        if left(&digits) < (2 if field.kind == TIME else 1):
            return False
        if field.kind == TIME and not match_digits(&text, b":99:99", parts):
            return False
    elif not match_digits(&text, b"9999-99-99", parts) or not is_valid_date(parts[0], parts[1], parts[2]):
        return False
    elif field.kind == DATE:
        return not left(&text)
    elif not match_digits(&text, b"T99:99:99", parts):
        return False
    if accept(&text, c'.'):
        digits = take_digits(&text)
        if not 1 <= left(&digits) <= field.scale:
            return False
    return (field.kind != TIMESTAMP or accept(&text, c'Z')) and not left(&text)


cdef int put_field_text(Buffer* out, Span text, bint is_json) except -1:
    """Return 0 if the text contains a NUL."""
    cdef uint8_t* to = reserve(out, 2 * left(&text))
    cdef uint8_t byte
    while left(&text):
        byte = text.at[0]
        if byte >= 0x80:
            for _ in range(utf8_width(text.at, left(&text))):
                to[0] = text.at[0]
                to += 1
                text.at += 1
            continue
        if byte < 14 or byte == c'\\':
            if byte == 0 or (is_json and left(&text) >= 6 and not memcmp(text.at, b"\\u0000", 6)):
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
    """Return 0 if the value does not clearly fit its column."""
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
            put_byte(out, HEX_DIGITS[item.data[index] >> 4])
            put_byte(out, HEX_DIGITS[item.data[index] & 15])
    elif DECIMAL <= kind <= TIME and item.type == ITEM_EXT and item.code == kind:
        put(out, item.data, item.number)
        return is_plain(span(item.data, item.number), field)
    else:
        return 0
    return 1


def lines(bytes images not None, columns):
    cdef Span source = span_of(images)
    cdef Buffer out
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
