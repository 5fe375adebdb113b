# Canal's flat messages (MQMessageUtils.messageConverter), with their fields in the order that fastjson gives them.

from tailrace.protocol.formats.canal.column_types import column_types

cdef enum:
    FULL_MESSAGE = 128 << 10    # bytes of rows, after which a message takes no more
    NO_CODE = 0                 # JDBC's NULL, which no column has


cdef struct Codes:
    int ordinary
    int null
    int wide
    uint64_t wide_from


@cython.final
cdef class CanalShape(Shape):
    cdef bytes origin
    cdef list mysql_types
    cdef vector[Codes] codes
    cdef list key_names     # with their places, in the order of the columns

    def __init__(self, bytes packed):
        Shape.__init__(self, packed)
        types = column_types(self.table)
        self.origin = b'],"database":' + quoted(self.table.db) + b',"es":'
        self.mysql_types = [name + quoted(each.mysql_type) for name, each in zip(self.names, types)]
        self.key_names = [(place, self.names[place][:-1]) for place in sorted(self.key)]
        for each in types:
            self.codes.push_back(Codes(each.sql_type, each.null_sql_type, each.wide_sql_type, each.wide_from or 0))


cdef object canal_shapes = cached(CanalShape)


@cython.final
cdef class Canal(Output):
    cdef Buffer old
    cdef vector[int] codes      # of each column's last value in this message
    cdef vector[bint] changed   # in any row of this message so far
    cdef object localize
    cdef str partition_by
    cdef bytes batch_id, ending

    def __init__(self, stored, str partition_by not None, localize, ddl):
        self.stored, self.shapes, self.ddl = stored, canal_shapes, ddl
        self.partition_by, self.localize = partition_by, localize
        self.batch_id = b',"gtid":"","id":%d,"isDdl":false,"mysqlType":{' % stored.seq
        self.ending = b',"ts":%d,"type":"' % (stored.time // 1000)

    def __dealloc__(self):
        release(&self.old)

    cdef int rows(self, Span* source, const Head* head, const RowsHead* rows, Shape shape) except -1:
        cdef bint by_key = self.made is not None and self.partition_by == "primary_key" and not shape.key.empty()
        cdef uint64_t first, index = 0
        cdef size_t start
        cdef bytes ending = b'},"table":' + quoted(shape.table.name) + self.ending + CANAL_OPS[rows.op].encode() + b'"}'
        partition = None if self.made is None else partition_of(self.partition_by, shape.table.db, shape.table.name)
        while index < rows.count:
            first, start = index, self.out.size
            self.codes.assign(shape.count, NO_CODE)
            self.changed.assign(shape.count, False)
            self.old.size = 0
            put_literal(&self.out, b'{"data":[')
            put_byte(&self.old, c'[')
            while index == first or (
                not by_key and index < rows.count and self.out.size - start + self.old.size < FULL_MESSAGE
            ):
                self.next_row(source, shape)
                self.data(<CanalShape>shape, head, self.before if rows.op == OP_DELETE else self.after)
                if rows.op == OP_UPDATE:
                    self.changes(shape, head)
                index += 1
            self.describe(<CanalShape>shape, head, rows.op)
            put_bytes(&self.out, ending)
            if self.made is None:
                put_byte(&self.out, c'\n')
            else:
                key = self.row_key(shape, head) if by_key else b""
                self.move(id_of(head, &rows.ordinal, first), shape, None, partition + key)
        return 0

    cdef int data(self, CanalShape shape, const Head* head, vector[Span]& image) except -1:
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
            self.member(&self.out, shape, head, column, value)
            codes = &shape.codes[column]
            self.codes[column] = codes.null if value.at[0] == 0xC0 else codes.ordinary
            if codes.wide_from:
                unpack(&value, &item)
                if item.type == ITEM_UINT and item.number >= codes.wide_from:
                    self.codes[column] = codes.wide
        return put_byte(&self.out, c'}')

    cdef int changes(self, Shape shape, const Head* head) except -1:
        cdef size_t column
        put_separator(&self.old)
        put_byte(&self.old, c'{')
        for column in range(shape.count):
            if holds(self.before, column):
                if holds(self.after, column) and not is_same(self.before[column], self.after[column]):
                    self.changed[column] = True
                if self.changed[column]:
                    self.member(&self.old, shape, head, column, self.before[column])
        return put_byte(&self.old, c'}')

    cdef int member(self, Buffer* out, Shape shape, const Head* head, size_t column, Span value) except -1:
        put_separator(out)
        put_bytes(out, <bytes>shape.names[column])
        if value.at[0] == 0xC0:
            return put_literal(out, b"null")
        self.scratch.size = 0
        try:
            put_canal_text(&self.scratch, value, shape, column, self.localize)
            put_string(out, self.scratch.data, self.scratch.size)
        except MalformedError as error:
            shape.blame(column, head, error)
        return 0

    cdef int describe(self, CanalShape shape, const Head* head, uint64_t op) except -1:
        """From the end of `data` to that of `sqlType`. Only the columns that `data` has are named."""
        cdef Buffer* out = &self.out
        cdef size_t column
        cdef bint has_key = False
        put_bytes(out, shape.origin)
        put_uint(out, head.time // 1000000 * 1000)
        put_bytes(out, self.batch_id)
        for column in range(shape.count):
            if self.codes[column] != NO_CODE:
                put_separator(out)
                put_bytes(out, <bytes>shape.mysql_types[column])
        put_literal(out, b'},"old":')
        if op == OP_UPDATE:
            put(out, self.old.data, self.old.size)
        put_literal(out, b'],"pkNames":' if op == OP_UPDATE else b'null,"pkNames":')
        for column, name in shape.key_names:
            if self.codes[column] != NO_CODE:
                put_byte(out, c',' if has_key else c'[')
                put_bytes(out, name)
                has_key = True
        put_literal(out, b"]" if has_key else b"null")
        put_literal(out, b',"sql":"","sqlType":{')
        for column in range(shape.count):
            if self.codes[column] != NO_CODE:
                put_separator(out)
                put_bytes(out, <bytes>shape.names[column])
                put_int(out, self.codes[column])
        return 0

    cdef bytes row_key(self, Shape shape, const Head* head):
        cdef size_t column
        cdef Span* value
        self.scratch.size = 0
        for column in shape.key:
            put_byte(&self.scratch, 0)
            value = self.key_value(column)
            if value != NULL and value.at[0] != 0xC0:
                put_canal_text(&self.scratch, value[0], shape, column, None)
        return contents(&self.scratch)
