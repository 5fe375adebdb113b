# The one cursor over a batch's records (see batch/format.py), and the functions that read the images of its rows.

from libcpp.vector cimport vector

from tailrace.protocol._core.buffers cimport *


cdef struct Head:
    uint64_t type
    Item tx                 # str or nil
    uint64_t time
    Item file               # str or nil
    uint64_t pos
    uint64_t server_id


cdef struct RowsHead:
    uint64_t thread_id
    uint64_t second         # the time in the event's header
    uint64_t row            # how many rows of the event come before this record
    uint64_t table
    uint64_t op
    Item ordinal            # the first row's; a str is the whole id of the record's only row
    uint64_t count          # of rows, each with two images


cdef struct RawRows:
    Span common             # the packed fields from tx to table, which a ROWS record has too
    uint64_t event_type, ordinal, count
    Span body


cdef struct DdlBody:
    Item ordinal            # a str is the whole id
    Item op
    Item db                 # str or nil
    Item table              # str or nil
    Item sql
    Span effects            # an array of str
    Item outcome            # bin or nil
    bint is_snapshot_boundary


# `while records.next():` visits each record. Then `head` is set, and so is the struct for the record's type.
# After a ROWS record, `source` is at its images. Read all of them or none before the next call.
cdef class RecordCursor:
    cdef bytes data
    cdef uint64_t refused_type  # RAW_ROWS in a payload, and ROWS among raw records
    cdef dict tables
    cdef Span source
    cdef const uint8_t* first_record
    cdef const uint8_t* images
    cdef Span record        # all of the current record; for ROWS, only the part before the images
    cdef Span body          # the fields after the head of a BEGIN, COMMIT or HEARTBEAT record
    cdef uint64_t body_fields
    cdef Head head
    cdef RowsHead rows
    cdef RawRows raw
    cdef DdlBody ddl
    cdef object table       # for ROWS and RAW_ROWS, the record's entry in `tables`

    cdef int next(self) except -1
    cdef void rewind(self) noexcept
    cdef object xid(self)
    cdef tuple unpacked(self)


cdef RecordCursor open_payload(bytes payload, prepare)
cdef RecordCursor open_raw_records(bytes records, dict tables)
cdef object unpack_table(bytes packed)
cdef str text_of(const Item* item)


cdef inline tuple head_fields(const Head* head):
    return text_of(&head.tx), head.time, text_of(&head.file), head.pos, head.server_id


cdef inline bytes data_of(const Item* item):
    """Return the bytes of a str, bin or ext, or None for nil."""
    return None if item.type == ITEM_NIL else PyBytes_FromStringAndSize(<const char*>item.data, item.number)


cdef inline int open_image(Span* source, size_t columns) except -1:
    """Return 0 for a nil image. Otherwise return 1, and leave `source` at the first of its values."""
    cdef Item item
    unpack(source, &item)
    if item.type == ITEM_NIL:
        return 0
    if item.type != ITEM_ARRAY or item.number != columns:
        malformed("an image does not have one value for each column of its table")
    return 1


cdef inline int split_image(Span* source, size_t columns, vector[Span]& values) except -1:
    """Find each value of the next image. Return 0 for a nil image, which has none."""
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
    """Return whether the value at the start of this span is `Ext.ABSENT`."""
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
