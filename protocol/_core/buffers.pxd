# cython: cdivision=True
# Reads bytes and msgpack from a bounded `Span`, and writes them to a growing `Buffer`.
# Every read goes through `take`, so a false length raises MalformedError and allocates nothing.

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

# These mirror RecordType, Op and Ext in batch/format.py.
cdef enum:
    RECORD_BEGIN = 0
    RECORD_ROWS = 1
    RECORD_COMMIT = 2
    RECORD_DDL = 3
    RECORD_HEARTBEAT = 4
    RECORD_RAW_ROWS = 5

cdef enum:
    OP_INSERT = 0
    OP_UPDATE = 1
    OP_DELETE = 2
    OP_READ = 3

cdef enum:
    EXT_ABSENT = 0
    EXT_DECIMAL = 1
    EXT_DATE = 2
    EXT_DATETIME = 3
    EXT_TIMESTAMP = 4
    EXT_TIME = 5
    EXT_JSON = 6
    EXT_GEOMETRY = 7
    EXT_VECTOR = 8

cdef extern from *:
    """
    struct TrBuffer {
        uint8_t* data = nullptr;
        size_t size = 0, capacity = 0;
        TrBuffer() = default;
        TrBuffer(const TrBuffer&) = delete;
        TrBuffer& operator=(const TrBuffer&) = delete;
        ~TrBuffer() { free(data); }
    };
    """
    # A buffer starts empty, and frees its memory together with the function or the object that owns it.
    cppclass Buffer "TrBuffer":
        uint8_t* data
        size_t size, capacity

    const uint64_t END_OF_TIME "253402300800000000ULL"  # the start of the year 10000, in microseconds since 1970


cdef struct Span:
    const uint8_t* at
    const uint8_t* end


# These are in buffers.pyx. Inlined, they would make their callers too large to be inlined in turn.
cdef int malformed(str what) except -1
cdef int grow(Buffer* out, size_t more) except -1
cdef bytes take_contents(Buffer* out)


cdef inline Span span(const void* start, size_t size) noexcept:
    cdef Span made
    made.at = <const uint8_t*>start
    made.end = made.at + size
    return made


cdef inline Span span_of(bytes data):
    """The caller must keep `data` alive for as long as the span is used."""
    return span(<const char*>data, len(data))


cdef inline size_t left(const Span* source) noexcept:
    return source.end - source.at


cdef inline const uint8_t* take(Span* source, uint64_t size) except NULL:
    if size > left(source):
        malformed("the data ends before its stated length")
    source.at += size
    return source.at - size


cdef inline bytes bytes_of(Span source):
    return PyBytes_FromStringAndSize(<const char*>source.at, left(&source))


cdef inline uint64_t little_endian(const uint8_t* at, int size) noexcept:
    cdef uint64_t number = 0
    cdef int index
    for index in range(size):
        number |= <uint64_t>at[index] << (8 * index)
    return number


cdef inline uint64_t big_endian(const uint8_t* at, int size) noexcept:
    cdef uint64_t number = 0
    cdef int index
    for index in range(size):
        number = number << 8 | at[index]
    return number


cdef inline void set_little_endian(uint8_t* at, uint64_t number, int size) noexcept:
    cdef int index
    for index in range(size):
        at[index] = <uint8_t>(number >> (8 * index))


cdef inline uint64_t take_le(Span* source, int size) except? 0xFFFFFFFFFFFFFFFF:
    return little_endian(take(source, size), size)


cdef inline uint64_t take_be(Span* source, int size) except? 0xFFFFFFFFFFFFFFFF:
    return big_endian(take(source, size), size)


cdef inline uint64_t take_packed(Span* source) except? 0xFFFFFFFFFFFFFFFF:
    """Read one of MySQL's length-encoded integers (net_field_length_ll)."""
    cdef uint8_t first = take(source, 1)[0]
    if first < 251:
        return first
    if first == 251 or first == 255:
        malformed("a length-encoded integer has a bad first byte")
    return take_le(source, 2 if first == 252 else 3 if first == 253 else 8)


cdef inline void release(Buffer* out) noexcept:
    free(out.data)
    out.data = NULL
    out.size = out.capacity = 0


cdef inline uint8_t* reserve(Buffer* out, size_t more) except NULL:
    """Make room for `more` bytes, and return where it starts. The caller adds what it writes to `size`."""
    if more >= out.capacity - out.size:
        grow(out, more + 1)
    return out.data + out.size


cdef inline int put(Buffer* out, const void* data, size_t size) except -1:
    if size:
        memcpy(reserve(out, size), data, size)
        out.size += size
    return 0


cdef inline int put_byte(Buffer* out, uint8_t byte) except -1:
    reserve(out, 1)[0] = byte
    out.size += 1
    return 0


cdef inline bytes contents(const Buffer* out):
    return PyBytes_FromStringAndSize(<const char*>out.data, out.size)


cdef inline int pack_tagged(Buffer* out, uint8_t tag, uint64_t number, int size) except -1:
    cdef uint8_t* at = reserve(out, 9)
    cdef int index
    at[0] = tag
    for index in range(size):
        at[size - index] = <uint8_t>(number >> (8 * index))
    out.size += 1 + size
    return 0


cdef inline int pack_nil(Buffer* out) except -1:
    return put_byte(out, 0xC0)


cdef inline int pack_uint(Buffer* out, uint64_t number) except -1:
    if number < 0x80:
        return put_byte(out, <uint8_t>number)
    if number <= 0xFFFF:
        return pack_tagged(out, 0xCD, number, 2)
    if number <= 0xFFFFFFFFU:
        return pack_tagged(out, 0xCE, number, 4)
    return pack_tagged(out, 0xCF, number, 8)


cdef inline int pack_int(Buffer* out, int64_t number) except -1:
    if number >= 0:
        return pack_uint(out, number)
    if number >= -32:
        return put_byte(out, <uint8_t>number)
    return pack_tagged(out, 0xD3, <uint64_t>number, 8)


cdef inline int pack_length(Buffer* out, uint8_t tag8, size_t size) except -1:
    """Pack the header of a str, bin or ext. Each has three consecutive tags, for lengths of 1, 2 and 4 bytes."""
    if size <= 0xFF:
        return pack_tagged(out, tag8, size, 1)
    if size <= 0xFFFF:
        return pack_tagged(out, tag8 + 1, size, 2)
    if size > 0xFFFFFFFFU:
        malformed("a value is larger than 4 GB")
    return pack_tagged(out, tag8 + 2, size, 4)


cdef inline int pack_array(Buffer* out, uint32_t count) except -1:
    if count < 16:
        return put_byte(out, 0x90 | count)
    if count <= 0xFFFF:
        return pack_tagged(out, 0xDC, count, 2)
    return pack_tagged(out, 0xDD, count, 4)


cdef inline int pack_str(Buffer* out, const void* text, size_t size) except -1:
    if size < 32:
        put_byte(out, 0xA0 | <uint8_t>size)
    else:
        pack_length(out, 0xD9, size)
    return put(out, text, size)


cdef inline int pack_bin(Buffer* out, const void* data, size_t size) except -1:
    pack_length(out, 0xC4, size)
    return put(out, data, size)


cdef inline int pack_ext(Buffer* out, uint8_t code, const void* data, size_t size) except -1:
    pack_length(out, 0xC7, size)
    put_byte(out, code)
    return put(out, data, size)


cdef inline int pack_thread(Buffer* out, uint64_t thread_id, uint64_t second, uint64_t time, uint64_t row) except -1:
    """Pack the `thread` field of a record of rows (see batch/format.py)."""
    if second == time // 1000000 and not row:
        return pack_uint(out, thread_id)
    pack_array(out, 3 if row else 2)
    pack_uint(out, thread_id)
    pack_uint(out, second)
    return pack_uint(out, row) if row else 0


cdef enum ItemType:
    ITEM_NIL
    ITEM_BOOL
    ITEM_UINT
    ITEM_NEGATIVE
    ITEM_FLOAT32
    ITEM_FLOAT64
    ITEM_STR
    ITEM_BIN
    ITEM_EXT
    ITEM_ARRAY
    ITEM_MAP


cdef struct Item:
    ItemType type
    uint8_t code            # an ext's type code
    uint64_t number         # an integer, a bool, a float's bits, the size of `data`, or the count of an array or map
    const uint8_t* data     # the bytes of a str, bin or ext


cdef inline int unpack(Span* source, Item* item) except -1:
    """Read one msgpack item. For an array or a map, read only the count."""
    cdef uint8_t tag = take(source, 1)[0]
    cdef int size
    if tag < 0x80:
        item.type, item.number = ITEM_UINT, tag
    elif 0xA0 <= tag <= 0xBF:
        item.type, item.number = ITEM_STR, tag & 0x1F
        item.data = take(source, item.number)
    elif tag < 0xA0:
        item.type, item.number = ITEM_ARRAY if tag >= 0x90 else ITEM_MAP, tag & 0x0F
    elif tag == 0xC0:
        item.type, item.number = ITEM_NIL, 0
    elif 0xC7 <= tag <= 0xC9 or 0xD4 <= tag <= 0xD8:
        item.type = ITEM_EXT
        item.number = take_be(source, 1 << (tag - 0xC7)) if tag <= 0xC9 else <uint64_t>1 << (tag - 0xD4)
        item.code = take(source, 1)[0]
        item.data = take(source, item.number)
    elif 0xCC <= tag <= 0xCF:
        item.type, item.number = ITEM_UINT, take_be(source, 1 << (tag - 0xCC))
    elif 0xD9 <= tag <= 0xDB or 0xC4 <= tag <= 0xC6:
        item.type = ITEM_STR if tag >= 0xD9 else ITEM_BIN
        item.number = take_be(source, 1 << (tag - (0xD9 if tag >= 0xD9 else 0xC4)))
        item.data = take(source, item.number)
    elif tag == 0xCB:
        item.type, item.number = ITEM_FLOAT64, take_be(source, 8)
    elif tag == 0xCA:
        item.type, item.number = ITEM_FLOAT32, take_be(source, 4)
    elif 0xD0 <= tag <= 0xD3:
        size = 1 << (tag - 0xD0)
        item.number = <uint64_t>(<int64_t>(take_be(source, size) << (64 - 8 * size)) >> (64 - 8 * size))
        item.type = ITEM_NEGATIVE if <int64_t>item.number < 0 else ITEM_UINT
    elif tag >= 0xE0:
        item.type, item.number = ITEM_NEGATIVE, <uint64_t><int64_t><int8_t>tag
    elif tag >= 0xDC:
        item.type = ITEM_ARRAY if tag <= 0xDD else ITEM_MAP
        item.number = take_be(source, 4 if tag & 1 else 2)
    elif tag == 0xC1:
        malformed("a byte that msgpack never uses")
    else:
        item.type, item.number = ITEM_BOOL, tag & 1
    return 0


cdef inline int expect(Span* source, Item* item, ItemType wanted) except -1:
    return expect_either(source, item, wanted, wanted)


cdef inline int expect_either(Span* source, Item* item, ItemType one, ItemType other) except -1:
    unpack(source, item)
    if item.type != one and item.type != other:
        malformed("a record has a field of the wrong type")
    return 0


cdef inline uint64_t unpack_uint(Span* source) except? 0xFFFFFFFFFFFFFFFF:
    cdef Item item
    if left(source) and source.at[0] < 0x80:
        return take(source, 1)[0]
    expect(source, &item, ITEM_UINT)
    return item.number


cdef inline int64_t unpack_array(Span* source) except -1:
    cdef Item item
    expect(source, &item, ITEM_ARRAY)
    if item.number > left(source):
        malformed("an array is longer than the data that holds it")
    return item.number


cdef inline int skip(Span* source, uint64_t count) except -1:
    """Skip `count` whole items, without recursion."""
    cdef Item item
    while count:
        unpack(source, &item)
        count -= 1
        if item.type == ITEM_ARRAY:
            count += item.number
        elif item.type == ITEM_MAP:
            count += 2 * item.number
    return 0
