# Writes a value as Canal's text, in UTF-8 and unescaped (LogEventConvert.parseOneRow).

from tailrace.protocol.batch.format import RecordType

cdef tuple CANAL_OPS = ("INSERT", "UPDATE", "DELETE", "INSERT")
cdef tuple RECORDS = tuple(RecordType)


cdef int put_latin1(Buffer* out, const uint8_t* data, size_t size) except -1:
    cdef uint8_t* at = reserve(out, 2 * size)
    cdef size_t index
    for index in range(size):
        if data[index] < 0x80:
            at[0] = data[index]
            at += 1
        else:
            at[0], at[1] = 0xC0 | data[index] >> 6, 0x80 | data[index] & 0x3F
            at += 2
    out.size = at - out.data
    return 0


cdef int put_spaced(Buffer* out, const uint8_t* text, size_t size) except -1:
    """Write a JSON document with a space after each comma and colon, as the server prints it."""
    cdef size_t start = 0, at = 0
    cdef bint in_string = False
    while at < size:
        if text[at] == c'"':
            in_string = not in_string
        elif in_string:
            at += text[at] == c'\\'
        elif (text[at] == c',' or text[at] == c':') and at + 1 < size and text[at + 1] != c' ':
            put(out, text + start, at + 1 - start)
            put_byte(out, c' ')
            start = at + 1
        at += 1
    return put(out, text + start, size - start)


cdef int put_set_bits(Buffer* out, Span* labels, uint64_t count, FlatTable flat, size_t column) except -1:
    """Write a SET as its bits. If a handler gave a label that the column lacks, join the labels by commas instead."""
    cdef Item label
    cdef uint64_t index, bits = 0
    cdef size_t start = out.size
    cdef bint known = True
    for index in range(count):
        expect(labels, &label, ITEM_STR)
        number = flat.label_index(column, &label)
        if number is None or number > 63:
            known = False
        else:
            bits |= <uint64_t>1 << <int>number
        if index:
            put_byte(out, c',')
        put(out, label.data, label.number)
    if known:
        out.size = start
        put_uint(out, bits)
    return 0


cdef int put_local_time(Buffer* out, const Item* item, localize) except -1:
    cdef size_t start = out.size
    put_sql_time(out, item)
    if localize is None or item.code != EXT_TIMESTAMP:
        return 0
    cdef bytes local = localize(PyBytes_FromStringAndSize(<const char*>item.data, 19))
    memcpy(out.data + start, <const char*>local, min(len(local), out.size - start))
    return 0


cdef int put_canal_text(Buffer* out, Span value, FlatTable flat, size_t column, localize) except -1:
    """The value must be neither NULL nor absent."""
    cdef Item item
    cdef Kind kind = flat.kinds[column]
    unpack(&value, &item)
    if item.type == ITEM_UINT:
        return put_literal(out, b"0000") if kind == KIND_YEAR and not item.number else put_uint(out, item.number)
    if item.type == ITEM_STR:
        if kind == KIND_ENUM:
            number = flat.label_index(column, &item)
            if number is not None or not item.number:
                return put_uint(out, 0 if number is None else number + 1)
        return put(out, item.data, item.number)
    if item.type == ITEM_NEGATIVE:
        return put_int(out, <int64_t>item.number)
    if item.type == ITEM_FLOAT32 or item.type == ITEM_FLOAT64:
        return put_java_float(out, &item)
    if item.type == ITEM_BIN:
        return put_latin1(out, item.data, logged_size(&item, kind))
    if item.type == ITEM_ARRAY:
        return put_set_bits(out, &value, item.number, flat, column)
    if item.type == ITEM_EXT:
        if item.code == EXT_DATETIME or item.code == EXT_TIMESTAMP:
            return put_local_time(out, &item, localize)
        if EXT_DECIMAL <= item.code <= EXT_TIME:
            return put(out, item.data, item.number)
        if item.code == EXT_JSON:
            return put_spaced(out, item.data, item.number)
        if item.code == EXT_GEOMETRY:
            return 0 if is_blank_geometry(&item) else put_latin1(out, item.data, item.number)
        if item.code == EXT_VECTOR:
            return put_vector(out, span(item.data, item.number))
    return malformed("a value is of an unknown type")


cdef list canal_image(Buffer* scratch, Span* source, FlatTable flat, const Head* head, localize):
    cdef list texts = []
    cdef Span value
    cdef Item text
    cdef size_t column = 0
    if not open_image(source, flat.count):
        return None
    try:
        for column in range(flat.count):
            value.at = source.at
            skip(source, 1)
            value.end = source.at
            if value.at[0] == 0xC0:
                texts.append(None)
            elif is_absent(value):
                texts.append(...)
            else:
                scratch.size = 0
                put_canal_text(scratch, value, flat, column, localize)
                text.type, text.data, text.number = ITEM_STR, scratch.data, scratch.size
                texts.append(text_of(&text))
    except MalformedError as error:
        flat.raise_column_error(column, head, error)
    return texts


def canal_records(bytes payload not None, localize):
    cdef RecordCursor records = open_payload(payload, canal_tables)
    cdef const Head* head = &records.head
    cdef Buffer scratch
    cdef FlatTable flat
    cdef list found = [], pairs
    while records.next():
        common = (RECORDS[head.type], *head_fields(head))
        if head.type == RECORD_ROWS:
            flat, op, pairs = records.table, CANAL_OPS[records.rows.op], []
            for _ in range(records.rows.count):
                before = canal_image(&scratch, &records.source, flat, head, localize)
                pairs.append((before, canal_image(&scratch, &records.source, flat, head, localize)))
            table = flat.table
            found.append((*common, op, table.db, table.name, table, pairs, records.rows.thread_id))
        elif head.type == RECORD_DDL:
            found.append(as_ddl_record(records.unpacked()))
        elif head.type == RECORD_COMMIT:
            found.append((*common, "", "", "", None, (), 0, records.xid()))
        elif head.type == RECORD_BEGIN:
            found.append(common)
    return found
