# Walking the payload of a Batch (see batch.py). Needs _bytes.pxi.

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libcpp.vector cimport vector

from tailrace.protocol.schema.table import Table


cdef struct Head:
    uint64_t type
    uint64_t rest           # fields after the head
    Item tx                 # str or nil
    uint64_t time
    Item file               # str or nil
    uint64_t pos
    uint64_t server_id


cdef struct RowsHead:
    uint64_t thread_id
    uint64_t second         # of the event's header
    uint64_t row            # how many rows of the event come before this record
    uint64_t table
    uint64_t op
    Item ordinal            # the first row's; a str is the whole id of the record's only row
    uint64_t count          # rows; two images follow for each


cdef struct DdlBody:
    Item ordinal            # a str is the whole id
    Item op
    Item db                 # str or nil
    Item table              # str or nil
    Item sql
    Span effects            # an array of str


cdef inline int expect_either(Span* source, Item* item, ItemType one, ItemType other) except -1:
    unpack(source, item)
    if item.type != one and item.type != other:
        malformed("a record has a field of the wrong type")
    return 0


cdef str text_of(const Item* item):
    """Of a str, or of an ext that holds text; None for nil."""
    if item.type == ITEM_NIL:
        return None
    try:
        return PyUnicode_DecodeUTF8(<const char*>item.data, item.number, NULL)
    except UnicodeDecodeError:
        raise MalformedError("a batch holds text that is not UTF-8") from None


cdef object unpack_table(bytes packed):
    try:
        table = Table.unpack(packed)
        if all([isinstance(name, str) for name in (table.db, table.name, *table.key)]) and all(
            [isinstance(column.name, str) and isinstance(column.scale, (int, type(None))) for column in table.columns]
        ):
            hash(table)
            return table
    except (ValueError, TypeError):
        pass
    raise MalformedError("a batch holds a table definition that cannot be read")


cdef dict read_tables(Span* source, prepare):
    """Each table number of the batch, with what `prepare` makes of the packed Table."""
    cdef Item item
    cdef dict tables = {}
    for _ in range(unpack_array(source)):
        if unpack_array(source) != 2:
            malformed("a batch's list of tables does not hold pairs")
        number = unpack_uint(source)
        expect(source, &item, ITEM_BIN)
        tables[number] = prepare(PyBytes_FromStringAndSize(<const char*>item.data, item.number))
    return tables


cdef object table_numbered(dict tables, uint64_t number):
    table = tables.get(number)
    if table is None:
        malformed("a record names a table that its batch does not define")
    return table


cdef int read_head(Span* source, Head* head) except -1:
    cdef int64_t count = unpack_array(source)
    if count < 6:
        malformed("a record is too short")
    head.rest = count - 6
    head.type = unpack_uint(source)
    if head.type > RECORD_HEARTBEAT:
        malformed("a batch holds a record that is undecoded or of an unknown type")
    expect_either(source, &head.tx, ITEM_STR, ITEM_NIL)
    head.time = unpack_uint(source)
    if head.time >= END_OF_TIME:
        malformed("a record's time is after the year 9999")
    expect_either(source, &head.file, ITEM_STR, ITEM_NIL)
    head.pos = unpack_uint(source)
    head.server_id = unpack_uint(source)
    return 0


cdef int read_rows_head(Span* source, const Head* head, RowsHead* rows) except -1:
    if head.rest != 5:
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


cdef int read_ddl(Span* source, const Head* head, DdlBody* ddl) except -1:
    if head.rest != 6 and head.rest != 7:
        malformed("a DDL record has the wrong number of fields")
    expect_either(source, &ddl.ordinal, ITEM_UINT, ITEM_STR)
    expect(source, &ddl.op, ITEM_STR)
    expect_either(source, &ddl.db, ITEM_STR, ITEM_NIL)
    expect_either(source, &ddl.table, ITEM_STR, ITEM_NIL)
    expect(source, &ddl.sql, ITEM_STR)
    ddl.effects.at = source.at
    skip(source, 1)
    ddl.effects.end = source.at
    if head.rest == 7:
        skip(source, 1)     # the outcome
    return 0


cdef inline int open_image(Span* source, size_t columns) except -1:
    """0 for a nil image. Otherwise 1, and one value for each column follows."""
    cdef Item item
    unpack(source, &item)
    if item.type == ITEM_NIL:
        return 0
    if item.type != ITEM_ARRAY or item.number != columns:
        malformed("an image does not have one value for each column of its table")
    return 1


cdef int split_image(Span* source, size_t columns, vector[Span]& values) except -1:
    """Find each value of the next image. A nil image has none, and gives 0."""
    cdef size_t index
    if not open_image(source, columns):
        values.clear()
        return 0
    values.resize(columns)
    for index in range(columns):
        values[index].at = source.at
        skip(source, 1)
        values[index].end = source.at
    return 1


cdef inline bint is_absent(Span value) noexcept:
    """Of a span that starts with a value."""
    if left(&value) < 3:
        return False
    if value.at[0] == 0xD4:
        return value.at[1] == EXT_ABSENT
    return value.at[0] == 0xC7 and value.at[2] == EXT_ABSENT


cdef inline double double_of(uint64_t bits) noexcept:
    cdef double number
    memcpy(&number, &bits, 8)
    return number


cdef inline float float_of(uint32_t bits) noexcept:
    cdef float number
    memcpy(&number, &bits, 4)
    return number
