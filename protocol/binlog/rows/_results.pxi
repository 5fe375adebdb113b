# Packs the rows of a result set in the binary protocol to the same bytes as the binlog's rows.
#
# A body is a sequence of rows, each after its length in four bytes. A row is a zero byte, a bit for each NULL (from
# the third bit on), and the other values.

cdef int pack_result_decimal(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    """The server sends text, which has leading zeros under ZEROFILL."""
    cdef bint negative = left(&value) and value.at[0] == b"-"
    cdef bint any_digit = False
    cdef size_t index, point
    value.at += negative
    while left(&value) > 1 and value.at[0] == b"0" and value.at[1] != b".":
        value.at += 1
    if not <size_t>(column.scale + 1 if column.scale else 0) < left(&value) < DECIMAL_TEXT:
        malformed("a DECIMAL has an impossible size")
    point = left(&value) - column.scale - 1 if column.scale else left(&value)
    for index in range(left(&value)):
        if value.at[index] != b"." if index == point else not 48 <= value.at[index] <= 57:
            malformed("a DECIMAL does not have the digits of its type")
        any_digit |= value.at[index] > 48
    scratch.size = 0
    if negative and any_digit:
        put_byte(scratch, b"-")
    put(scratch, value.at, left(&value))
    return pack_ext(out, EXT_DECIMAL, scratch.data, scratch.size)


cdef inline int take_clock(Span* value, MysqlTime* time) except -1:
    """The server leaves out trailing parts that are zero."""
    cdef const uint8_t* clock
    if left(value):
        clock = take(value, 3)
        time.hour, time.minute, time.second = time.hour + clock[0], clock[1], clock[2]
    if left(value):
        time.micros = take_le(value, 4)
    return 0


cdef inline int pack_result_temporal(Buffer* out, uint8_t code, Span value, int scale) except -1:
    cdef MysqlTime time = MysqlTime(False, 0, 0, 0, 0, 0, 0, 0)
    if left(&value):
        time.year = take_le(&value, 2)
        time.month = take_le(&value, 1)
        time.day = take_le(&value, 1)
    take_clock(&value, &time)
    return pack_temporal(out, code, &time, scale)


cdef int pack_result_date(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    return pack_result_temporal(out, EXT_DATE, value, 0)


cdef int pack_result_datetime(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    return pack_result_temporal(out, EXT_DATETIME, value, column.scale)


cdef int pack_result_timestamp(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    """The session's time zone is UTC."""
    return pack_result_temporal(out, EXT_TIMESTAMP, value, column.scale)


cdef int pack_result_time(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef MysqlTime time = MysqlTime(False, 0, 0, 0, 0, 0, 0, 0)
    if left(&value):
        time.negative = take_le(&value, 1) != 0
        time.hour = 24 * min(take_le(&value, 4), <uint64_t>1000)
    take_clock(&value, &time)
    return pack_temporal(out, EXT_TIME, &time, column.scale)


cdef int pack_result_bit(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    if left(&value) > 8:
        malformed("a BIT value has more than 64 bits")
    return pack_bit(out, value, column, scratch)


cdef int pack_result_address(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    """Pack MariaDB's UUID, INET4 or INET6."""
    if past_ascii(value.at, value.end) != value.end:
        malformed("a UUID or an address is not ASCII")
    return pack_str(out, value.at, left(&value))


cdef inline int take_result_row(Span* body, const ColumnPlan* columns, size_t count, Value* values) except -1:
    """Find each column's value in the next row."""
    cdef uint64_t size = take_le(body, 4)
    cdef Span row = span(take(body, size), size)
    cdef const uint8_t* nulls = take(&row, 1 + (count + 9) // 8) + 1
    cdef size_t index
    for index in range(count):
        if bit_at(nulls, index + 2):
            values[index].state = VALUE_NULL
        else:
            size = columns[index].size or take_packed(&row)
            values[index].state, values[index].data = VALUE_WHOLE, span(take(&row, size), size)
    if left(&row):
        malformed("a row of a result is longer than its columns")
    return 0


cdef enum:
    PACKET_HEADER = 4
    FULL_PACKET = 0xFFFFFF      # a packet of this size is continued by the next one


cdef class ResultRows:
    cdef Buffer out             # whole rows, then the start of an unfinished one
    cdef size_t whole           # where that one starts
    cdef uint8_t header[PACKET_HEADER]
    cdef size_t header_size
    cdef size_t missing         # bytes of the current packet's payload
    cdef bint continued
    cdef uint8_t sequence
    cdef bint in_order
    cdef readonly bytes closing

    def __cinit__(self, uint8_t sequence):
        self.sequence = sequence
        self.in_order = True

    @property
    def size(self):
        return self.whole

    def feed(self, bytes data not None):
        cdef Span source = span_of(data)
        cdef size_t size
        while left(&source) and self.closing is None:
            if self.header_size < PACKET_HEADER:
                size = min(PACKET_HEADER - self.header_size, left(&source))
                memcpy(&self.header[self.header_size], take(&source, size), size)
                self.header_size += size
                if self.header_size < PACKET_HEADER:
                    break
                if not self.continued:
                    put(&self.out, self.header, 4)  # Room for the row's length.
                self.missing = little_endian(self.header, 3)
                self.continued = self.missing == FULL_PACKET
                self.in_order = self.in_order and self.header[3] == self.sequence
                self.sequence += 1
            size = min(self.missing, left(&source))
            put(&self.out, take(&source, size), size)
            self.missing -= size
            if not self.missing:
                self.header_size = 0
                if not self.continued:
                    self.end_message()

    cdef int end_message(self) except -1:
        cdef uint8_t* start = self.out.data + self.whole
        cdef size_t size = self.out.size - self.whole - 4
        # A server that shuts down restarts the sequence for its last packet.
        if size and (start[4] == 0xFF or (start[4] == 0xFE and size < 9 and self.in_order)):
            self.closing = bytes_of(span(start + 4, size))
        elif not size or start[4] or not self.in_order or size > 0xFFFFFFFFU:
            self.closing = b""
        else:
            set_little_endian(start, size, 4)
            self.whole = self.out.size
        return 0

    def take(self, size_t max_bytes):
        cdef size_t size = 0, count = 0, after
        while size < self.whole:
            after = size + 4 + little_endian(self.out.data + size, 4)
            if count and after > max_bytes:
                break
            size, count = after, count + 1
        if not count:
            return b"", 0
        body = bytes_of(span(self.out.data, size))
        memmove(self.out.data, self.out.data + size, self.out.size - size)
        self.out.size -= size
        self.whole -= size
        return body, count
