# Decodes DATE, DATETIME, TIMESTAMP and TIME: the current formats, those before MySQL 5.6, and MariaDB 5.3's.

cdef enum:
    TIME_TEXT = 40
    TIME_ZERO_POINT = 3020400   # seconds: one more than 838:59:59


cdef struct MysqlTime:
    bint negative
    uint32_t year, month, day, hour, minute, second
    uint64_t micros


cdef inline char* write_date(char* at, const MysqlTime* time) except NULL:
    if time.year > 9999 or time.month > 12 or time.day > 31:
        malformed("a date is out of range")
    at = write_char(write_digits(at, time.year, 4), b"-")
    at = write_char(write_digits(at, time.month, 2), b"-")
    return write_digits(at, time.day, 2)


cdef inline char* write_time(char* at, const MysqlTime* time, int scale) except NULL:
    if time.hour > 838 or time.minute > 59 or time.second > 59 or time.micros > 999999:
        malformed("a time is out of range")
    if time.negative:
        at = write_char(at, b"-")
    at = write_char(write_digits(at, time.hour, 3 if time.hour > 99 else 2), b":")
    at = write_char(write_digits(at, time.minute, 2), b":")
    at = write_digits(at, time.second, 2)
    if not scale:
        return at
    at = write_char(at, b".")
    write_digits(at, <uint32_t>time.micros, 6)
    return at + scale


cdef inline int pack_temporal(Buffer* out, uint8_t code, const MysqlTime* time, int scale) except -1:
    cdef char[TIME_TEXT] text
    cdef char* at = text
    if code != EXT_TIME:
        at = write_date(at, time)
    if code == EXT_DATETIME or code == EXT_TIMESTAMP:
        if time.hour > 23:
            malformed("a time of day is out of range")
        at = write_char(at, b"T")
    if code != EXT_DATE:
        at = write_time(at, time, scale)
    if code == EXT_TIMESTAMP:
        at = write_char(at, b"Z")
    return pack_ext(out, code, text, at - <char*>text)


cdef inline MysqlTime packed_time(uint64_t bits, uint64_t micros, bint negative) noexcept:
    """Mirror TIME_from_longlong_time_packed."""
    return MysqlTime(negative, 0, 0, 0, <uint32_t>(bits >> 12), bits >> 6 & 63, bits & 63, micros)


cdef inline MysqlTime packed_datetime(uint64_t bits, uint64_t micros) noexcept:
    """Mirror TIME_from_longlong_datetime_packed."""
    cdef uint32_t months = <uint32_t>(bits >> 22), day = bits >> 17 & 31
    return MysqlTime(False, months // 13, months % 13, day, bits >> 12 & 31, bits >> 6 & 63, bits & 63, micros)


cdef inline MysqlTime counted_time(uint64_t seconds, uint64_t micros, bint negative) noexcept:
    return MysqlTime(negative, 0, 0, 0, <uint32_t>(seconds // 3600), seconds // 60 % 60, seconds % 60, micros)


cdef inline MysqlTime since_1970(uint32_t seconds, uint64_t micros) noexcept:
    """The result is in UTC. Zero is the zero date."""
    cdef MysqlTime time = counted_time(seconds % 86400, micros, False)
    if not seconds and not micros:
        return time
    cdef CivilDate date = civil_date(seconds // 86400)
    time.year, time.month, time.day = date.year, date.month, date.day
    return time


cdef inline uint64_t fraction_micros(uint64_t fraction, size_t size) noexcept:
    """Each byte of a fraction stands for two digits."""
    return fraction * POWERS_OF_TEN[6 - 2 * size]


cdef int pack_date(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef uint32_t bits = <uint32_t>take_le(&value, 3)
    cdef MysqlTime time = MysqlTime(False, bits >> 9, bits >> 5 & 15, bits & 31, 0, 0, 0, 0)
    return pack_temporal(out, EXT_DATE, &time, 0)


cdef int pack_datetime(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef uint64_t bits = take_be(&value, 5) ^ (<uint64_t>1 << 39)
    cdef MysqlTime time = packed_datetime(bits, fraction_micros(big_endian(value.at, left(&value)), left(&value)))
    return pack_temporal(out, EXT_DATETIME, &time, column.scale)


cdef int pack_timestamp(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef uint32_t seconds = <uint32_t>take_be(&value, 4)
    cdef MysqlTime time = since_1970(seconds, fraction_micros(big_endian(value.at, left(&value)), left(&value)))
    return pack_temporal(out, EXT_TIMESTAMP, &time, column.scale)


cdef int pack_time(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    """The whole value is one biased number, so a negative time's fraction borrows from its seconds."""
    cdef size_t tail = left(&value) - 3
    cdef int64_t number = <int64_t>big_endian(value.at, left(&value)) - (<int64_t>0x800000 << 8 * tail)
    cdef uint64_t bits = -number if number < 0 else number
    cdef uint64_t fraction = bits & ((<uint64_t>1 << 8 * tail) - 1)
    cdef MysqlTime time = packed_time(bits >> 8 * tail, fraction_micros(fraction, tail), number < 0)
    return pack_temporal(out, EXT_TIME, &time, column.scale)


cdef int pack_old_datetime(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef uint64_t number, days
    cdef MysqlTime time
    if column.scale:
        # Mirrors MariaDB's unpack_time: months have 32 days, and years 13 months.
        number = big_endian(value.at, left(&value)) * POWERS_OF_TEN[6 - column.scale]
        time = counted_time(number // 1000000 % 86400, number % 1000000, False)
        days = number // 1000000 // 86400
        time.year, time.month, time.day = days // 32 // 13, days // 32 % 13, days % 32
    else:
        number = take_le(&value, 8)
        days = number // 1000000
        time = MysqlTime(
            False, days // 10000, days // 100 % 100, days % 100,
            number // 10000 % 100, number // 100 % 100, number % 100, 0,
        )
    return pack_temporal(out, EXT_DATETIME, &time, column.scale)


cdef int pack_old_timestamp(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef uint32_t seconds = <uint32_t>(take_be(&value, 4) if column.scale else take_le(&value, 4))
    cdef MysqlTime time = since_1970(seconds, big_endian(value.at, left(&value)) * POWERS_OF_TEN[6 - column.scale])
    return pack_temporal(out, EXT_TIMESTAMP, &time, column.scale)


cdef int pack_old_time(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1:
    cdef int64_t number
    cdef uint64_t size
    cdef MysqlTime time
    if column.scale:
        number = <int64_t>big_endian(value.at, left(&value)) - <int64_t>TIME_ZERO_POINT * POWERS_OF_TEN[column.scale]
        size = <uint64_t>(-number if number < 0 else number) * POWERS_OF_TEN[6 - column.scale]
        time = counted_time(size // 1000000, size % 1000000, number < 0)
    else:
        number = sign_extended(take_le(&value, 3), 3)
        size = -number if number < 0 else number
        time = MysqlTime(number < 0, 0, 0, 0, size // 10000, size // 100 % 100, size % 100, 0)
    return pack_temporal(out, EXT_TIME, &time, column.scale)
