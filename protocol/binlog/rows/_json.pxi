# Converts MySQL's binary JSON (json_binary.h) to compact text, with each value as the server prints it.

cdef enum:
    JSON_SMALL_OBJECT = 0
    JSON_LARGE_OBJECT = 1
    JSON_SMALL_ARRAY = 2
    JSON_LARGE_ARRAY = 3
    JSON_LITERAL = 4
    JSON_INT16 = 5
    JSON_UINT16 = 6
    JSON_INT32 = 7
    JSON_UINT32 = 8
    JSON_INT64 = 9
    JSON_UINT64 = 10
    JSON_DOUBLE = 11
    JSON_STRING = 12
    JSON_OPAQUE = 15

cdef enum:
    MYSQL_TYPE_TIMESTAMP = 7
    MYSQL_TYPE_DATE = 10
    MYSQL_TYPE_TIME = 11
    MYSQL_TYPE_DATETIME = 12
    MYSQL_TYPE_NEWDECIMAL = 246

cdef enum:
    MAX_JSON_DEPTH = 200      # the server's own limit is 100
    BASE64_LINE = 57        # bytes that make one of the server's lines of 76 characters


cdef struct JsonWriter:
    Buffer* out
    # No two parts of a valid document overlap, so their sizes add up to no more than its own.
    # That limits the work on a damaged document whose offsets point to the same bytes.
    size_t budget
    int scale       # digits after the point of a whole double


cdef inline int spend(JsonWriter* writer, uint64_t size) except -1:
    if size > writer.budget:
        malformed("the parts of a JSON document overlap")
    writer.budget -= size
    return 0


cdef inline int end_at(Buffer* out, const char* at) noexcept:
    """Keep what was written into the reserved room, up to `at`."""
    out.size = <const uint8_t*>at - out.data
    return 0


cdef inline int take_counted(JsonWriter* writer, Span* source, Span* data) except -1:
    """Read bytes that follow their length, which is a varint."""
    cdef uint64_t size = 0
    cdef uint8_t byte
    cdef int index
    for index in range(5):
        byte = take(source, 1)[0]
        size |= <uint64_t>(byte & 0x7F) << 7 * index
        if byte < 0x80:
            data[0] = span(take(source, size), size)
            return spend(writer, size)
    return malformed("a length in a JSON document is too long")


cdef int write_json_string(Buffer* out, Span text) except -1:
    """Unlike `put_string`, this accepts invalid UTF-8, which `repair_utf8` replaces afterwards."""
    cdef const uint8_t* plain = text.at
    put_byte(out, b'"')
    while text.at < text.end:
        if ESCAPES[text.at[0]] > 1:
            put(out, plain, text.at - plain)
            put_escape(out, text.at[0])
            plain = text.at + 1
        text.at += 1
    put(out, plain, text.end - plain)
    return put_byte(out, b'"')


cdef int write_json_double(Buffer* out, uint64_t bits, int scale) except -1:
    """Mirror my_gcvt: write the shortest digits, with an exponent only far from 1."""
    cdef double number = double_of(bits)
    cdef char[32] shortest
    cdef char[20] digits
    cdef int count = 0, exponent = 0, index
    if not isfinite(number):
        malformed("a JSON document has a number that is not finite")
    cdef char* end = shortest + scientific_double(shortest, number)
    cdef char* read = shortest
    cdef char* at = <char*>reserve(out, 48)
    while read[0] != b"e":
        if read[0] == b"-":
            at = write_char(at, b"-")
        elif read[0] != b".":
            digits[count] = read[0]
            count += 1
        read += 1
    for index in range(2, end - read):
        exponent = 10 * exponent + read[index] - 48
    if read[1] == b"-":
        exponent = -exponent

    cdef bint scientific = exponent < -15 or (exponent >= 15 and count <= exponent + 1)
    cdef int point = 1 if scientific else exponent + 1
    for index in range(min(point - 1, 0), count if scientific else max(count, point + scale)):
        if index == point:
            at = write_char(at, b".")
        at = write_char(at, digits[index] if 0 <= index < count else <char>48)
    end_at(out, write_char(at, b"e") if scientific else at)
    return put_int(out, exponent) if scientific else 0


cdef int write_json_temporal(Buffer* out, uint8_t field_type, Span data) except -1:
    cdef int64_t number = <int64_t>take_le(&data, 8)
    cdef uint64_t bits = -<uint64_t>number if number < 0 else <uint64_t>number
    cdef char* at = write_char(<char*>reserve(out, TIME_TEXT), b'"')
    cdef MysqlTime time
    if field_type == MYSQL_TYPE_TIME:
        time = packed_time(bits >> 24, bits & 0xFFFFFF, number < 0)
        at = write_time(at, &time, 6)
    else:
        time = packed_datetime(bits >> 24, bits & 0xFFFFFF)
        at = write_date(at, &time)
        if field_type != MYSQL_TYPE_DATE:
            at = write_time(write_char(at, b" "), &time, 6)
    return end_at(out, write_char(at, b'"'))


cdef int write_json_base64(Buffer* out, uint8_t field_type, Span data) except -1:
    cdef size_t done = 0
    cdef int size, index
    cdef uint64_t group
    put_literal(out, b'"base64:type')
    put_uint(out, field_type)
    cdef char* at = write_char(<char*>reserve(out, 2 * left(&data) + 32), b":")
    while left(&data):
        if done and done % BASE64_LINE == 0:
            at = write_char(write_char(at, b"\\"), b"n")
        size = min(left(&data), <size_t>3)
        group = take_be(&data, size) << 8 * (3 - size)
        for index in range(4):
            at = write_char(at, BASE64_DIGITS[group >> (18 - 6 * index) & 63] if index <= size else <char>61)
        done += size
    return end_at(out, write_char(at, b'"'))


cdef int write_json_opaque(JsonWriter* writer, Span source) except -1:
    """Write a value of a column type that JSON lacks."""
    cdef uint8_t field_type = take(&source, 1)[0]
    cdef const uint8_t* digits
    cdef char* at
    cdef Span data
    take_counted(writer, &source, &data)
    if field_type == MYSQL_TYPE_NEWDECIMAL:
        digits = take(&data, 2)
        at = <char*>reserve(writer.out, DECIMAL_TEXT)
        return end_at(writer.out, at + decimal_text(at, data, digits[0], digits[1]))
    if field_type in (MYSQL_TYPE_DATE, MYSQL_TYPE_TIME, MYSQL_TYPE_DATETIME, MYSQL_TYPE_TIMESTAMP):
        return write_json_temporal(writer.out, field_type, data)
    return write_json_base64(writer.out, field_type, data)


cdef int write_json_container(JsonWriter* writer, uint8_t kind, Span source, int depth) except -1:
    """A container is a count, a size, an entry for each key, then one for each value. Offsets start at the count."""
    cdef bint is_object = kind <= JSON_LARGE_OBJECT
    cdef int width = 4 if kind & 1 else 2
    cdef Span entries = source, keys, part
    cdef uint64_t count = take_le(&entries, width), size = take_le(&entries, width), index
    cdef uint8_t value_kind
    if depth >= MAX_JSON_DEPTH:
        malformed("a JSON document is nested more than 200 deep")
    source = span(take(&source, size), size)
    keys = entries
    if is_object:
        take(&entries, count * (width + 2))
    spend(writer, count * (width + 1))
    put_byte(writer.out, b"{" if is_object else b"[")
    for index in range(count):
        if index:
            put_byte(writer.out, b",")
        if is_object:
            part = source
            take(&part, take_le(&keys, width))
            size = take_le(&keys, 2)
            spend(writer, size)
            write_json_string(writer.out, span(take(&part, size), size))
            put_byte(writer.out, b":")
        value_kind = take(&entries, 1)[0]
        if JSON_LITERAL <= value_kind <= (JSON_UINT32 if width == 4 else JSON_UINT16):
            part = span(take(&entries, width), width)   # It fits where its offset would be.
        else:
            part = source
            take(&part, take_le(&entries, width))
        write_json_value(writer, value_kind, part, depth + 1)
    return put_byte(writer.out, b"}" if is_object else b"]")


cdef int write_json_value(JsonWriter* writer, uint8_t kind, Span source, int depth) except -1:
    cdef uint64_t number
    cdef int size
    cdef Span text
    if kind <= JSON_LARGE_ARRAY:
        return write_json_container(writer, kind, source, depth)
    if kind == JSON_STRING:
        take_counted(writer, &source, &text)
        return write_json_string(writer.out, text)
    if JSON_INT16 <= kind <= JSON_UINT64:
        size = 2 << ((kind - JSON_INT16) >> 1)
        number = take_le(&source, size)
        return put_int(writer.out, sign_extended(number, size)) if kind & 1 else put_uint(writer.out, number)
    if kind == JSON_LITERAL:
        number = take_le(&source, 1)
        if number == 2:
            return put(writer.out, b"false", 5)
        if number < 2:
            return put(writer.out, <const char*>b"true" if number else <const char*>b"null", 4)
    elif kind == JSON_DOUBLE:
        return write_json_double(writer.out, take_le(&source, 8), writer.scale)
    elif kind == JSON_OPAQUE:
        return write_json_opaque(writer, source)
    return malformed("a JSON document has a value of an unknown type")


cdef inline int repair_utf8(Buffer* text) except -1:
    if not is_utf8(span(text.data, text.size)):
        repaired = charsets.decode(contents(text), "utf8mb4").encode()
        text.size = 0
        put_bytes(text, repaired)
    return 0


cdef int json_text(Buffer* text, Span document, int scale) except -1:
    """Replace what `text` holds with the document, in valid UTF-8."""
    cdef JsonWriter writer = JsonWriter(text, left(&document), scale)
    text.size = 0
    if not left(&document):
        # A NOT NULL column that was given no value is empty. The server reads it as null.
        return put(text, b"null", 4)
    cdef uint8_t kind = take(&document, 1)[0]
    write_json_value(&writer, kind, document, 0)
    return repair_utf8(text)


cdef int pack_json(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    json_text(scratch, value, column.scale)
    return pack_ext(out, EXT_JSON, scratch.data, scratch.size)


cdef int pack_changed_json(Buffer* out, Span before, Span diffs, const ColumnPlan* column, Buffer* scratch) except -1:
    """Apply a partial update. This mirrors Json_diff_vector::read_binary."""
    cdef list changes = []
    cdef uint8_t operation
    cdef uint64_t size
    cdef bytes path, value
    while left(&diffs):
        operation = take(&diffs, 1)[0]
        size = take_packed(&diffs)
        path, value = bytes_of(span(take(&diffs, size), size)), b"null"
        if operation != json_diff.Operation.REMOVE:
            size = take_packed(&diffs)
            json_text(scratch, span(take(&diffs, size), size), column.scale)
            value = contents(scratch)
        changes.append((operation, path, value))
    json_text(scratch, before, column.scale)
    if not changes:
        return pack_ext(out, EXT_JSON, scratch.data, scratch.size)
    value = json_diff.apply(contents(scratch), changes)
    return pack_ext(out, EXT_JSON, <const char*>value, len(value))
