# Writes Canal's flat messages (MQMessageUtils.messageConverter), with their fields in fastjson's order.

from tailrace.protocol.formats.canal.column_types import column_types

cdef enum:
    MAX_MESSAGE_BYTES = 128 << 10    # bytes of rows, after which a message takes no more
    NO_CODE = 0                      # JDBC's NULL, which no column has


cdef struct Codes:
    int ordinary
    int null
    int wide
    uint64_t wide_from


@cython.final
cdef class CanalTable(FlatTable):
    cdef bytes table_fields
    cdef list mysql_types
    cdef vector[Codes] codes
    cdef list key_names     # with their indexes, in the order of the columns

    def __init__(self, bytes packed):
        FlatTable.__init__(self, packed)
        types = column_types(self.table)
        self.table_fields = b'],"database":' + quoted(self.table.db) + b',"es":'
        self.mysql_types = [name + quoted(each.mysql_type) for name, each in zip(self.names, types)]
        self.key_names = [(index, self.names[index][:-1]) for index in sorted(self.key)]
        for each in types:
            self.codes.push_back(Codes(each.sql_type, each.null_sql_type, each.wide_sql_type, each.wide_from or 0))


cdef object canal_tables = cached(CanalTable)


@cython.final
cdef class CanalWriter(FlatWriter):
    cdef Buffer old
    cdef vector[int] codes      # the JDBC code of each column's last value in this message
    cdef vector[bint] changed   # whether the column changed in any row of this message so far
    cdef object localize
    cdef str partition_by
    cdef bytes batch_id, suffix

    def __init__(self, stored, str partition_by not None, localize, ddl_message):
        self.records, self.ddl_message = open_payload(stored.batch.payload, canal_tables), ddl_message
        self.partition_by, self.localize = partition_by, localize
        self.batch_id = b',"gtid":"","id":%d,"isDdl":false,"mysqlType":{' % stored.seq
        self.suffix = b',"ts":%d,"type":"' % (stored.time // 1000)

    cdef int rows(self, Span* source, const Head* head, const RowsHead* rows, FormatTable prepared) except -1:
        cdef CanalTable flat = <CanalTable>prepared
        cdef bint by_key = self.collected is not None and self.partition_by == "primary_key" and not flat.key.empty()
        cdef uint64_t first, index = 0
        cdef size_t start
        table = flat.table
        cdef bytes suffix = b'},"table":' + quoted(table.name) + self.suffix + CANAL_OPS[rows.op].encode() + b'"}'
        partition = None if self.collected is None else partition_key_of(self.partition_by, table.db, table.name)
        while index < rows.count:
            first, start = index, self.out.size
            self.codes.assign(flat.count, NO_CODE)
            self.changed.assign(flat.count, False)
            self.old.size = 0
            put_literal(&self.out, b'{"data":[')
            put_byte(&self.old, c'[')
            while index == first or (
                not by_key and index < rows.count and self.out.size - start + self.old.size < MAX_MESSAGE_BYTES
            ):
                self.next_row(source, flat)
                self.data(flat, head, self.before if rows.op == OP_DELETE else self.after)
                if rows.op == OP_UPDATE:
                    self.changes(flat, head)
                index += 1
            self.describe(flat, head, rows.op)
            put_bytes(&self.out, suffix)
            if self.collected is None:
                put_byte(&self.out, c'\n')
            else:
                key = self.row_key(flat, head) if by_key else b""
                self.emit(id_of(head, &rows.ordinal, first), flat, None, partition + key)
        return 0

    cdef int data(self, CanalTable flat, const Head* head, vector[Span]& image) except -1:
        cdef size_t column
        cdef Codes* codes
        cdef Span value
        cdef Item item
        put_separator(&self.out)
        put_byte(&self.out, c'{')
        for column in range(image.size()):
            value = image[column]
            if is_absent(value):
                continue
            self.member(&self.out, flat, head, column, value)
            codes = &flat.codes[column]
            self.codes[column] = codes.null if value.at[0] == 0xC0 else codes.ordinary
            if codes.wide_from:
                unpack(&value, &item)
                if item.type == ITEM_UINT and item.number >= codes.wide_from:
                    self.codes[column] = codes.wide
        return put_byte(&self.out, c'}')

    cdef int changes(self, FlatTable flat, const Head* head) except -1:
        cdef size_t column
        put_separator(&self.old)
        put_byte(&self.old, c'{')
        for column in range(flat.count):
            if has_value(self.before, column):
                if has_value(self.after, column) and not is_same(self.before[column], self.after[column]):
                    self.changed[column] = True
                if self.changed[column]:
                    self.member(&self.old, flat, head, column, self.before[column])
        return put_byte(&self.old, c'}')

    cdef int member(self, Buffer* out, FlatTable flat, const Head* head, size_t column, Span value) except -1:
        put_separator(out)
        put_bytes(out, <bytes>flat.names[column])
        if value.at[0] == 0xC0:
            return put_literal(out, b"null")
        self.scratch.size = 0
        try:
            put_canal_text(&self.scratch, value, flat, column, self.localize)
            put_string(out, self.scratch.data, self.scratch.size)
        except MalformedError as error:
            flat.raise_column_error(column, head, error)
        return 0

    cdef int describe(self, CanalTable flat, const Head* head, uint64_t op) except -1:
        """Write from the end of `data` to the end of `sqlType`. Only the columns that `data` has are listed."""
        cdef Buffer* out = &self.out
        cdef size_t column
        cdef bint has_key = False
        put_bytes(out, flat.table_fields)
        put_uint(out, head.time // 1000000 * 1000)
        put_bytes(out, self.batch_id)
        for column in range(flat.count):
            if self.codes[column] != NO_CODE:
                put_separator(out)
                put_bytes(out, <bytes>flat.mysql_types[column])
        put_literal(out, b'},"old":')
        if op == OP_UPDATE:
            put(out, self.old.data, self.old.size)
        put_literal(out, b'],"pkNames":' if op == OP_UPDATE else b'null,"pkNames":')
        for column, name in flat.key_names:
            if self.codes[column] != NO_CODE:
                put_byte(out, c',' if has_key else c'[')
                put_bytes(out, name)
                has_key = True
        put_literal(out, b"]" if has_key else b"null")
        put_literal(out, b',"sql":"","sqlType":{')
        for column in range(flat.count):
            if self.codes[column] != NO_CODE:
                put_separator(out)
                put_bytes(out, <bytes>flat.names[column])
                put_int(out, self.codes[column])
        return 0

    cdef bytes row_key(self, FlatTable flat, const Head* head):
        cdef size_t column
        cdef Span* value
        self.scratch.size = 0
        for column in flat.key:
            put_byte(&self.scratch, 0)
            value = self.key_value(column)
            if value != NULL and value.at[0] != 0xC0:
                put_canal_text(&self.scratch, value[0], flat, column, None)
        return contents(&self.scratch)
