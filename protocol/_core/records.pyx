# cython: auto_pickle=False
"""The cursor with which every compiled module reads a batch's records. See records.pxd for its use."""

from cpython.unicode cimport PyUnicode_DecodeUTF8

import msgpack

from tailrace.protocol.errors import MalformedError
from tailrace.protocol.schema.table import Table


cdef RecordCursor open_payload(bytes payload, prepare):
    """Open a `Batch`'s payload. `prepare` turns each packed Table into the object that `table` then holds."""
    cdef Item item
    cdef RecordCursor cursor = open_raw_records(payload, {})
    for _ in range(unpack_array(&cursor.source)):
        if unpack_array(&cursor.source) != 2:
            malformed("a batch's list of tables does not hold pairs")
        number = unpack_uint(&cursor.source)
        expect(&cursor.source, &item, ITEM_BIN)
        cursor.tables[number] = prepare(data_of(&item))
    cursor.refused_type, cursor.first_record = RECORD_RAW_ROWS, cursor.source.at
    return cursor


cdef RecordCursor open_raw_records(bytes records, dict tables):
    """Open a `RawBatch`'s records. `tables` maps each table number to the object that `table` then holds."""
    cdef RecordCursor cursor = RecordCursor.__new__(RecordCursor)
    cursor.data, cursor.tables, cursor.source = records, tables, span_of(records)
    cursor.refused_type, cursor.first_record = RECORD_ROWS, cursor.source.at
    return cursor


cdef class RecordCursor:
    cdef int next(self) except -1:
        """Read and validate the next record. Return 0 at the end."""
        cdef Span* source = &self.source
        if source.at == self.images:
            skip(source, 2 * self.rows.count)
        self.images = NULL
        if not left(source):
            return 0
        self.record.at = source.at
        cdef int64_t fields = unpack_array(source) - 6
        if fields < 0:
            malformed("a record is too short")
        self.head.type = unpack_uint(source)
        if self.head.type > RECORD_RAW_ROWS or self.head.type == self.refused_type:
            malformed("a batch holds a record that is undecoded, decoded twice or of an unknown type")
        self.raw.common.at = source.at
        read_head(source, &self.head)
        if self.head.type == RECORD_ROWS:
            read_rows_head(source, fields, &self.head, &self.rows)
            self.table, self.images = table_numbered(self.tables, self.rows.table), source.at
        elif self.head.type == RECORD_RAW_ROWS:
            self.table = table_numbered(self.tables, read_raw_rows(source, fields, &self.head, &self.raw))
        elif self.head.type == RECORD_DDL:
            read_ddl(source, fields, &self.ddl)
        else:
            self.body.at, self.body_fields = source.at, fields
            skip(source, fields)
            self.body.end = source.at
        self.record.end = source.at
        return 1

    cdef void rewind(self) noexcept:
        self.source.at = self.first_record
        self.images = NULL

    cdef object xid(self):
        """Return the xid of the current COMMIT record, or None."""
        cdef Span body = self.body
        cdef Item xid
        if self.body_fields != 1:
            malformed("a COMMIT record has the wrong number of fields")
        expect_either(&body, &xid, ITEM_UINT, ITEM_NIL)
        return xid.number if xid.type == ITEM_UINT else None

    cdef tuple unpacked(self):
        """Return the current record, which must not be ROWS, as a plain tuple."""
        try:
            return msgpack.unpackb(bytes_of(self.record), use_list=False)
        except (ValueError, TypeError):
            raise MalformedError("a batch holds a record that cannot be read") from None


cdef inline int read_head(Span* source, Head* head) except -1:
    expect_either(source, &head.tx, ITEM_STR, ITEM_NIL)
    head.time = unpack_uint(source)
    if head.time >= END_OF_TIME:
        malformed("a record's time is after the year 9999")
    expect_either(source, &head.file, ITEM_STR, ITEM_NIL)
    head.pos = unpack_uint(source)
    head.server_id = unpack_uint(source)
    return 0


cdef int read_rows_head(Span* source, uint64_t fields, const Head* head, RowsHead* rows) except -1:
    if fields != 5:
        malformed("a record of rows has the wrong number of fields")
    cdef int64_t parts = unpack_array(source) if left(source) and 0x92 <= source.at[0] <= 0x93 else 1
    rows.thread_id = unpack_uint(source)
    rows.second = unpack_uint(source) if parts > 1 else head.time // 1000000
    rows.row = unpack_uint(source) if parts > 2 else 0
    if rows.second >= END_OF_TIME // 1000000:
        malformed("a record's time is after the year 9999")
    rows.table = unpack_uint(source)
    rows.op = unpack_uint(source)
    expect_either(source, &rows.ordinal, ITEM_UINT, ITEM_STR)
    rows.count = unpack_array(source)
    if rows.op > OP_READ or rows.count % 2 or (rows.ordinal.type == ITEM_STR and rows.count != 2):
        malformed("a record of rows has an unknown op or the wrong number of images")
    if rows.ordinal.number >> 63:
        malformed("a record of rows has an ordinal that no transaction reaches")
    rows.count //= 2
    return 0


cdef uint64_t read_raw_rows(Span* source, uint64_t fields, const Head* head, RawRows* raw) except? 0xFFFFFFFFFFFFFFFF:
    """Return the record's table number."""
    cdef Item body
    if fields != 6 or head.file.type != ITEM_STR:
        malformed("a record of rows has the wrong fields")
    skip(source, 1)     # the thread
    cdef uint64_t table = unpack_uint(source)
    raw.common.end = source.at
    raw.event_type = unpack_uint(source)
    raw.ordinal = unpack_uint(source)
    raw.count = unpack_uint(source)
    expect(source, &body, ITEM_BIN)
    raw.body = span(body.data, body.number)
    return table


cdef int read_ddl(Span* source, uint64_t fields, DdlBody* ddl) except -1:
    if fields != 6 and fields != 7:
        malformed("a DDL record has the wrong number of fields")
    expect_either(source, &ddl.ordinal, ITEM_UINT, ITEM_STR)
    expect(source, &ddl.op, ITEM_STR)
    expect_either(source, &ddl.db, ITEM_STR, ITEM_NIL)
    expect_either(source, &ddl.table, ITEM_STR, ITEM_NIL)
    expect(source, &ddl.sql, ITEM_STR)
    ddl.is_snapshot_boundary = not ddl.sql.number
    ddl.effects.at = source.at
    skip(source, 1)
    ddl.effects.end = source.at
    ddl.outcome.type = ITEM_NIL
    return expect_either(source, &ddl.outcome, ITEM_BIN, ITEM_NIL) if fields == 7 else 0


cdef inline object table_numbered(dict tables, uint64_t number):
    table = tables.get(number)
    if table is None:
        malformed("a record names a table that its batch does not define")
    return table


cdef object unpack_table(bytes packed):
    """Unpack a Table, and check the types of the fields that compiled code relies on."""
    try:
        table = Table.unpack(packed)
        names = [table.db, table.name, *table.key, *[column.name for column in table.columns]]
        has_scales = all([isinstance(column.scale, (int, type(None))) for column in table.columns])
        if isinstance(table.key, tuple) and has_scales and all([isinstance(name, str) for name in names]):
            hash(table)
            return table
    except (ValueError, TypeError):
        pass
    raise MalformedError("a batch holds a table definition that cannot be read")


cdef str text_of(const Item* item):
    """Return the text of a str or of an ext that holds text, or None for nil."""
    if item.type == ITEM_NIL:
        return None
    try:
        return PyUnicode_DecodeUTF8(<const char*>item.data, item.number, NULL)
    except UnicodeDecodeError:
        raise MalformedError("a batch holds text that is not UTF-8") from None
