# DATE, DATETIME, TIMESTAMP and TIME: in today's formats, those before MySQL 5.6, and MariaDB 5.3's with a fraction.

cdef enum:
    MOMENT_TEXT = 40
    TIME_ZERO_POINT = 3020400   # seconds: one more than 838:59:59


cdef struct Moment:
    bint negative
    uint32_t year, month, day, hour, minute, second
    uint64_t micros


cdef inline char* write_date(char* at, const Moment* moment) except NULL:
    if moment.year > 9999 or moment.month > 12 or moment.day > 31:
        malformed("a date is out of range")
    at = write_char(write_digits(at, moment.year, 4), b"-")
    at = write_char(write_digits(at, moment.month, 2), b"-")
    return write_digits(at, moment.day, 2)


cdef inline char* write_time(char* at, const Moment* moment, int scale) except NULL:
    if moment.hour > 838 or moment.minute > 59 or moment.second > 59 or moment.micros > 999999:
        malformed("a time is out of range")
    if moment.negative:
        at = write_char(at, b"-")
    at = write_char(write_digits(at, moment.hour, 3 if moment.hour > 99 else 2), b":")
    at = write_char(write_digits(at, moment.minute, 2), b":")
    at = write_digits(at, moment.second, 2)
    if not scale:
        return at
    at = write_char(at, b".")
    write_digits(at, <uint32_t>moment.micros, 6)
    return at + scale


cdef inline int pack_moment(Buffer* out, uint8_t code, const Moment* moment, int scale) except -1:
    cdef char[MOMENT_TEXT] text
    cdef char* at = text
    if code != EXT_TIME:
        at = write_date(at, moment)
    if code == EXT_DATETIME or code == EXT_TIMESTAMP:
        if moment.hour > 23:
            malformed("a time of day is out of range")
        at = write_char(at, b"T")
    if code != EXT_DATE:
        at = write_time(at, moment, scale)
    if code == EXT_TIMESTAMP:
        at = write_char(at, b"Z")
    return pack_ext(out, code, text, at - <char*>text)


cdef inline Moment packed_time(uint64_t bits, uint64_t micros, bint negative) noexcept:
    """Mirrors TIME_from_longlong_time_packed."""
    return Moment(negative, 0, 0, 0, <uint32_t>(bits >> 12), bits >> 6 & 63, bits & 63, micros)


cdef inline Moment packed_datetime(uint64_t bits, uint64_t micros) noexcept:
    """Mirrors TIME_from_longlong_datetime_packed."""
    cdef uint32_t months = <uint32_t>(bits >> 22)
    return Moment(False, months // 13, months % 13, bits >> 17 & 31, bits >> 12 & 31, bits >> 6 & 63, bits & 63, micros)


cdef inline Moment counted_time(uint64_t seconds, uint64_t micros, bint negative) noexcept:
    return Moment(negative, 0, 0, 0, <uint32_t>(seconds // 3600), seconds // 60 % 60, seconds % 60, micros)


cdef inline Moment since_1970(uint32_t seconds, uint64_t micros) noexcept:
    """In UTC; zero is the zero date. Years are counted from March, so that a leap day comes last."""
    cdef Moment moment = counted_time(seconds % 86400, micros, False)
    if not seconds and not micros:
        return moment
    cdef uint32_t days = seconds // 86400 + 719468
    cdef uint32_t of_era = days % 146097
    cdef uint32_t year = (of_era - of_era // 1460 + of_era // 36524 - of_era // 146096) // 365
    cdef uint32_t of_year = of_era - (365 * year + year // 4 - year // 100)
    cdef uint32_t month = (5 * of_year + 2) // 153
    moment.day = of_year - (153 * month + 2) // 5 + 1
    moment.month = month + 3 if month < 10 else month - 9
    moment.year = days // 146097 * 400 + year + (month >= 10)
    return moment


cdef inline uint64_t fraction_micros(uint64_t fraction, size_t size) noexcept:
    """Each byte of a fraction stands for two digits."""
    return fraction * POWERS_OF_TEN[6 - 2 * size]


cdef int pack_date(Buffer* out, Span value, const Col* column, Buffer* scratch) except -1:
    cdef uint32_t bits = <uint32_t>take_le(&value, 3)
    cdef Moment moment = Moment(False, bits >> 9, bits >> 5 & 15, bits & 31, 0, 0, 0, 0)
    return pack_moment(out, EXT_DATE, &moment, 0)


cdef int pack_datetime(Buffer* out, Span value, const Col* column, Buffer* scratch) except -1:
    cdef uint64_t bits = take_be(&value, 5) ^ (<uint64_t>1 << 39)
    cdef Moment moment = packed_datetime(bits, fraction_micros(big_endian(value.at, left(&value)), left(&value)))
    return pack_moment(out, EXT_DATETIME, &moment, column.scale)


cdef int pack_timestamp(Buffer* out, Span value, const Col* column, Buffer* scratch) except -1:
    cdef uint32_t seconds = <uint32_t>take_be(&value, 4)
    cdef Moment moment = since_1970(seconds, fraction_micros(big_endian(value.at, left(&value)), left(&value)))
    return pack_moment(out, EXT_TIMESTAMP, &moment, column.scale)


cdef int pack_time(Buffer* out, Span value, const Col* column, Buffer* scratch) except -1:
    """The whole value is one biased number, so a negative time's fraction borrows from its seconds."""
    cdef size_t tail = left(&value) - 3
    cdef int64_t number = <int64_t>big_endian(value.at, left(&value)) - (<int64_t>0x800000 << 8 * tail)
    cdef uint64_t bits = -number if number < 0 else number
    cdef uint64_t fraction = bits & ((<uint64_t>1 << 8 * tail) - 1)
    cdef Moment moment = packed_time(bits >> 8 * tail, fraction_micros(fraction, tail), number < 0)
    return pack_moment(out, EXT_TIME, &moment, column.scale)


cdef int pack_old_datetime(Buffer* out, Span value, const Col* column, Buffer* scratch) except -1:
    cdef uint64_t number, days
    cdef Moment moment
    if column.scale:
        # Mirrors MariaDB's unpack_time: months have 32 days, and years 13 months.
        number = big_endian(value.at, left(&value)) * POWERS_OF_TEN[6 - column.scale]
        moment = counted_time(number // 1000000 % 86400, number % 1000000, False)
        days = number // 1000000 // 86400
        moment.year, moment.month, moment.day = days // 32 // 13, days // 32 % 13, days % 32
    else:
        number = take_le(&value, 8)
        days = number // 1000000
        moment = Moment(
            False, days // 10000, days // 100 % 100, days % 100,
            number // 10000 % 100, number // 100 % 100, number % 100, 0,
        )
    return pack_moment(out, EXT_DATETIME, &moment, column.scale)


cdef int pack_old_timestamp(Buffer* out, Span value, const Col* column, Buffer* scratch) except -1:
    cdef uint32_t seconds = <uint32_t>(take_be(&value, 4) if column.scale else take_le(&value, 4))
    cdef Moment moment = since_1970(seconds, big_endian(value.at, left(&value)) * POWERS_OF_TEN[6 - column.scale])
    return pack_moment(out, EXT_TIMESTAMP, &moment, column.scale)


cdef int pack_old_time(Buffer* out, Span value, const Col* column, Buffer* scratch) except -1:
    cdef int64_t number
    cdef uint64_t size
    cdef Moment moment
    if column.scale:
        number = <int64_t>big_endian(value.at, left(&value)) - <int64_t>TIME_ZERO_POINT * POWERS_OF_TEN[column.scale]
        size = <uint64_t>(-number if number < 0 else number) * POWERS_OF_TEN[6 - column.scale]
        moment = counted_time(size // 1000000, size % 1000000, number < 0)
    else:
        number = sign_extended(take_le(&value, 3), 3)
        size = -number if number < 0 else number
        moment = Moment(number < 0, 0, 0, 0, size // 10000, size // 100 % 100, size % 100, 0)
    return pack_moment(out, EXT_TIME, &moment, column.scale)
