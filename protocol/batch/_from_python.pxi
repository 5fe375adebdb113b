# Packs Python objects as a payload's values. Each is packed by its own type, and takes its column's precision
# if that loses nothing.

from cpython.datetime cimport (
    PyDate_Check, PyDateTime_Check, PyDelta_Check, date_day, date_month, date_year, datetime_hour, datetime_microsecond,
    datetime_minute, datetime_second, timedelta_days, timedelta_microseconds, timedelta_seconds,
)
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport INFINITY, nextafterf
from libc.string cimport memchr, memmove

from tailrace.protocol.batch.definitions import UnsupportedValueError, simplify

cdef extern from "Python.h":
    const char* PyUnicode_AsUTF8AndSize(object text, Py_ssize_t* size) except NULL

cdef enum:
    MAX_DEPTH = 200         # MySQL's own limit is 100
    MAX_EXPONENT = 1000     # of a Decimal that is written out in full


# The column types that affect how a value is packed.
cdef enum Family:
    FAMILY_OTHER
    FAMILY_FLOAT
    FAMILY_DECIMAL
    FAMILY_DATE
    FAMILY_DATETIME
    FAMILY_TIMESTAMP
    FAMILY_TIME
    FAMILY_SET
    FAMILY_JSON
    FAMILY_VECTOR


cdef dict FAMILIES = {
    "float": FAMILY_FLOAT, "decimal": FAMILY_DECIMAL, "date": FAMILY_DATE, "datetime": FAMILY_DATETIME,
    "timestamp": FAMILY_TIMESTAMP, "time": FAMILY_TIME, "set": FAMILY_SET, "json": FAMILY_JSON, "vector": FAMILY_VECTOR,
}


cdef struct DeclaredType:
    Family family
    int scale               # -1 if there is none


cdef DeclaredType UNDECLARED = DeclaredType(FAMILY_OTHER, -1)


cdef DeclaredType declared_type(column) except *:
    scale = column.scale if column.scale is not None and 0 <= column.scale <= 65 else -1
    return DeclaredType(FAMILIES.get(column.type, FAMILY_OTHER), scale)


cdef Span utf8(text) except *:
    """The span is valid for as long as the str lives."""
    cdef Py_ssize_t size
    cdef const char* data
    try:
        data = PyUnicode_AsUTF8AndSize(text, &size)
    except UnicodeEncodeError:
        raise UnsupportedValueError("holds a lone surrogate, which UTF-8 cannot encode") from None
    return span(data, size)


cdef inline int pack_text(Buffer* out, text) except -1:
    cdef Span data = utf8(text)
    return pack_str(out, data.at, left(&data))


cdef inline int put_ascii(Buffer* out, text) except -1:
    cdef Span data = utf8(text)
    return put(out, data.at, left(&data))


cdef inline Py_ssize_t open_ext(Buffer* out) except -1:
    """Leave room for the header of a short ext, whose data is written next."""
    reserve(out, 3)
    out.size += 3
    return out.size


cdef int close_ext(Buffer* out, size_t start, uint8_t code) except -1:
    cdef size_t size = out.size - start
    cdef size_t more = 0 if size <= 0xFF else 1 if size <= 0xFFFF else 3
    # pack_length must find its room without moving the buffer.
    reserve(out, 16)
    if more:
        memmove(out.data + start + more, out.data + start, size)
    out.size = start - 3
    pack_length(out, 0xC7, size)
    put_byte(out, code)
    out.size += size
    return 0


cdef inline double finite(double number) except? -1:
    if not isfinite(number):
        raise UnsupportedValueError("is or holds NaN or infinity")
    return number


cdef int narrow(double number, float* narrowed) except -1:
    """Convert to a 32-bit float, and return whether that represents the same number."""
    cdef float near = <float>number
    narrowed[0] = near
    if near == number or widen(near) == number:
        return 1
    # Rounding the digits twice, to a double and then to a float, can land on the neighbour.
    narrowed[0] = nextafterf(near, INFINITY if number > near else -INFINITY)
    return widen(narrowed[0]) == number


cdef int pack_float(Buffer* out, double number, DeclaredType column) except -1:
    cdef float narrowed
    cdef uint32_t short_bits
    cdef uint64_t bits
    finite(number)
    if column.family == FAMILY_FLOAT and narrow(number, &narrowed):
        memcpy(&short_bits, &narrowed, 4)
        return pack_tagged(out, 0xCA, short_bits, 4)
    memcpy(&bits, &number, 8)
    return pack_tagged(out, 0xCB, bits, 8)


cdef int put_decimal(Buffer* out, value, int scale) except -1:
    text = str(value) if type(value) is Decimal else Decimal.__str__(value)
    cdef Span digits = utf8(text)
    cdef Digits parsed
    if not parse_decimal(digits, &parsed):
        if not value.is_finite():
            raise UnsupportedValueError("is or holds NaN or infinity")
        if abs(value.adjusted()) > MAX_EXPONENT:
            raise UnsupportedValueError(f"is or holds a Decimal with an exponent beyond {<int>MAX_EXPONENT}")
        text = Decimal.__format__(value, "f")
        digits = utf8(text)
    cdef const uint8_t* point = <const uint8_t*>memchr(digits.at, c'.', left(&digits))
    cdef Py_ssize_t places = digits.end - point - 1 if point else 0
    while 0 <= scale < places and digits.end[-1] == c'0':
        places -= 1
        digits.end -= 1 if places else 2
    put(out, digits.at, left(&digits))
    if places == 0 < scale:
        put_byte(out, c'.')
    for _ in range(places, scale):
        put_byte(out, c'0')
    return 0


cdef inline int digits_for(uint32_t micros, DeclaredType column) noexcept:
    cdef int digits = max(column.scale, 0)
    if not FAMILY_DATETIME <= column.family <= FAMILY_TIME or digits > 6:
        return 6
    return 6 if micros % POWERS_OF_TEN[6 - digits] else digits


cdef int put_temporal(Buffer* out, value, DeclaredType column) except -1:
    """Write a date, datetime or timedelta, and return its Ext."""
    cdef int64_t seconds
    cdef uint32_t micros
    cdef bint aware = False
    if PyDelta_Check(value):
        seconds = <int64_t>timedelta_days(value) * 86400 + timedelta_seconds(value)
        micros = timedelta_microseconds(value)
        if not -999999999 < timedelta_days(value) < 999999999:
            raise UnsupportedValueError("is out of range")
        if seconds < 0:
            put_byte(out, c'-')
            seconds, micros = -seconds - (micros > 0), (1000000 - micros) % 1000000
        put_clock(out, seconds, micros, digits_for(micros, column))
        return EXT_TIME
    if PyDateTime_Check(value):
        zone = value.tzinfo
        aware = zone is UTC or (zone is not None and value.utcoffset() is not None)
        if aware and zone is not UTC:
            try:
                value = value.astimezone(UTC)
            except OverflowError:
                raise UnsupportedValueError("is out of range in UTC") from None
    put_date(out, date_year(value), date_month(value), date_day(value))
    if not PyDateTime_Check(value):
        return EXT_DATE
    put_byte(out, c'T')
    seconds = datetime_hour(value) * 3600 + datetime_minute(value) * 60 + datetime_second(value)
    micros = datetime_microsecond(value)
    put_clock(out, seconds, micros, digits_for(micros, column))
    if aware:
        put_byte(out, c'Z')
    return EXT_TIMESTAMP if aware else EXT_DATETIME


cdef int put_json_int(Buffer* out, value) except -1:
    cdef int overflow
    cdef int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow)
    if not overflow:
        return put_int(out, number)
    if value.bit_length() > 3 * MAX_EXPONENT:
        raise UnsupportedValueError(f"is or holds an int of more than {3 * <int>MAX_EXPONENT} bits")
    return put_ascii(out, int.__repr__(value))


cdef int put_json_object(Buffer* out, dict members, int depth) except -1:
    cdef bint first = True
    put_byte(out, c'{')
    for name, member in members.items():
        if not first:
            put_literal(out, b", ")
        first = False
        if isinstance(name, str):
            put_json(out, name, depth)
        elif isinstance(name, int):
            put_byte(out, c'"')
            put_json(out, name, depth)
            put_byte(out, c'"')
        else:
            raise UnsupportedValueError(f"has a key of type {type(name).__name__}")
        put_literal(out, b": ")
        put_json(out, member, depth + 1)
    return put_byte(out, c'}')


cdef int put_json(Buffer* out, value, int depth) except -1:
    cdef Span text
    cdef bint first = True
    if isinstance(value, str):
        text = utf8(value)
        return put_string(out, text.at, left(&text))
    if value is None or value is JSON_NULL:
        return put_literal(out, b"null")
    if value is True:
        return put_literal(out, b"true")
    if value is False:
        return put_literal(out, b"false")
    if isinstance(value, int):
        return put_json_int(out, value)
    if isinstance(value, float):
        if type(value) is JsonNumber:
            return put_ascii(out, repr(value))
        return put_double(out, finite(value))
    if depth >= MAX_DEPTH:
        raise UnsupportedValueError(f"is nested more than {<int>MAX_DEPTH} deep, or holds itself")
    if type(value) is dict:
        return put_json_object(out, value, depth)
    if type(value) is list:
        put_byte(out, c'[')
        for member in <list>value:
            if not first:
                put_literal(out, b", ")
            first = False
            put_json(out, member, depth + 1)
        return put_byte(out, c']')
    if isinstance(value, Decimal):
        return put_decimal(out, value, -1)
    if isinstance(value, bytes):
        return put_base64(out, <bytes>value, len(<bytes>value))
    if PyDate_Check(value) or PyDelta_Check(value):
        put_byte(out, c'"')
        put_temporal(out, value, UNDECLARED)
        return put_byte(out, c'"')
    return put_json(out, simplify(value), depth)


cdef int pack_document(Buffer* out, value) except -1:
    cdef size_t start = open_ext(out)
    put_json(out, value, 0)
    return close_ext(out, start, EXT_JSON)


cdef int put_little_endian(Buffer* out, uint32_t number) except -1:
    set_little_endian(reserve(out, 4), number, 4)
    out.size += 4
    return 0


cdef int pack_list(Buffer* out, list members, DeclaredType column) except -1:
    cdef size_t start
    cdef float narrowed
    cdef uint32_t bits
    if column.family == FAMILY_SET and all([isinstance(member, str) for member in members]):
        pack_array(out, len(members))
        for member in members:
            pack_text(out, member)
        return 0
    if column.family == FAMILY_VECTOR:
        start = open_ext(out)
        for member in members:
            if not isinstance(member, float) or not narrow(finite(member), &narrowed):
                break
            memcpy(&bits, &narrowed, 4)
            put_little_endian(out, bits)
        else:
            return close_ext(out, start, EXT_VECTOR)
        out.size = start - 3
    return pack_document(out, members)


cdef int pack_string(Buffer* out, value, DeclaredType column) except -1:
    """An invalid date, such as the zero date, is a str in Python. It is packed as a date again."""
    cdef Span text = utf8(value)
    cdef int fields[7]
    cdef uint8_t code
    if FAMILY_DATE <= column.family <= FAMILY_TIMESTAMP:
        code = EXT_DATE + (column.family - FAMILY_DATE)
        if parse_datetime(text, code, fields) and datetime_of(code, fields) is None:
            return pack_ext(out, code, text.at, left(&text))
    return pack_str(out, text.at, left(&text))


cdef int pack_value(Buffer* out, value, DeclaredType column) except -1:
    cdef int overflow
    cdef int64_t number
    cdef size_t start
    cdef uint8_t code
    if value is None:
        return pack_nil(out)
    if column.family == FAMILY_JSON or value is True or value is False or value is JSON_NULL or type(value) is dict:
        return pack_document(out, value)
    if isinstance(value, str):
        return pack_string(out, value, column)
    if isinstance(value, int):
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow:
            return pack_int(out, number)
        return pack_uint(out, value) if overflow > 0 and value.bit_length() == 64 else pack_document(out, value)
    if isinstance(value, bytes):
        return pack_bin(out, <const char*><bytes>value, len(<bytes>value))
    if type(value) is list:
        return pack_list(out, value, column)
    if type(value) is JsonNumber:
        return pack_document(out, value)
    if isinstance(value, float):
        return pack_float(out, value, column)
    start = open_ext(out)
    if type(value) is not Decimal and (PyDate_Check(value) or PyDelta_Check(value)):
        code = put_temporal(out, value, column)
    elif isinstance(value, Decimal):
        put_decimal(out, value, column.scale if column.family == FAMILY_DECIMAL else -1)
        code = EXT_DECIMAL
    elif isinstance(value, Geometry):
        if not (isinstance(value.srid, int) and 0 <= value.srid <= 0xFFFFFFFF and isinstance(value.wkb, bytes)):
            raise UnsupportedValueError("needs an unsigned srid of 32 bits, and bytes for its wkb")
        put_little_endian(out, value.srid)
        put_bytes(out, bytes(value.wkb))
        code = EXT_GEOMETRY
    else:
        out.size = start - 3
        return pack_value(out, simplify(value), column)
    return close_ext(out, start, code)
