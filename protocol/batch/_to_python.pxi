# Converts a payload's values to Python objects.

from cpython.conversion cimport PyOS_string_to_double
from cpython.datetime cimport date_new, datetime_new, import_datetime, timedelta_new
from libc.string cimport memcmp

from datetime import timezone
from decimal import Decimal as _Decimal
from json import JSONDecoder

from tailrace.protocol.batch import values

import_datetime()

cdef object Decimal = _Decimal
cdef object UTC = timezone.utc
cdef object Geometry = values.Geometry
cdef object JsonNumber = values.JsonNumber
cdef object JSON_NULL = values.JSON_NULL


cdef double widen(float number) except? -1:
    """Return the double that has this float's shortest digits: 0.1, not 0.10000000149011612."""
    cdef char text[33]
    if not isfinite(number):
        return number
    text[scientific_float(text, number)] = 0
    return PyOS_string_to_double(text, NULL, NULL)


def _json_number(str text):
    cdef Buffer out
    cdef double number = float(text)
    cdef bytes encoded = text.encode()
    if isfinite(number):
        put_double(&out, number)
        if out.size == <size_t>len(encoded) and memcmp(out.data, <const char*>encoded, out.size) == 0:
            return number
    return JsonNumber(text)


cdef object scan_json = JSONDecoder(parse_float=_json_number).scan_once


cdef object document_of(str text):
    try:
        document, end = scan_json(text, 0)
    except (StopIteration, ValueError, RecursionError):
        end = -1
    if end != len(text):
        malformed("a JSON document cannot be parsed")
    return JSON_NULL if document is None else document


cdef object datetime_of(uint8_t code, const int* at):
    """Return a date or a datetime, or None if the calendar has no such day."""
    try:
        if code == EXT_DATE:
            return date_new(at[0], at[1], at[2])
        return datetime_new(at[0], at[1], at[2], at[3], at[4], at[5], at[6], UTC if code == EXT_TIMESTAMP else None)
    except ValueError:
        return None


cdef object duration_of(Span text):
    cdef int sign = -1 if accept(&text, c'-') else 1
    cdef int64_t hours = 0
    cdef int fields[3]
    while at_digit(&text) and hours < 2400000000:
        hours = hours * 10 + (take(&text, 1)[0] - c'0')
    cdef bint is_valid = match_digits(&text, b":99:99", fields)
    cdef int micros = take_micros(&text)
    if not is_valid or left(&text) or hours // 24 >= 999999999:
        malformed("a time cannot be parsed")
    return timedelta_new(sign * (hours // 24), sign * (hours % 24 * 3600 + fields[1] * 60 + fields[2]), sign * micros)


cdef object ext_value(const Item* item):
    cdef Span data = span(item.data, item.number)
    cdef Digits digits
    cdef int fields[7]
    if item.code == EXT_DECIMAL:
        # Given a well-formed str, the constructor is exact and consults no context.
        if not parse_decimal(data, &digits):
            malformed("a decimal cannot be parsed")
        return Decimal(text_of(item))
    if EXT_DATE <= item.code <= EXT_TIMESTAMP:
        if not parse_datetime(data, item.code, fields):
            malformed("a date cannot be parsed")
        parsed = datetime_of(item.code, fields)
        return text_of(item) if parsed is None else parsed
    if item.code == EXT_JSON:
        return document_of(text_of(item))
    if item.code == EXT_TIME:
        return duration_of(data)
    if item.code == EXT_GEOMETRY:
        srid = take_le(&data, 4)
        return Geometry(srid, bytes_of(data))
    if item.code == EXT_VECTOR:
        return [widen(float_of(take_le(&data, 4))) for _ in range((item.number + 3) // 4)]
    malformed("a value is of an unknown type")


cdef object take_value(Span* source):
    """Read the next value. An absent one gives `...`."""
    cdef Item item
    unpack(source, &item)
    if item.type == ITEM_UINT:
        return item.number
    if item.type == ITEM_STR or item.type == ITEM_NIL:
        return text_of(&item)
    if item.type == ITEM_EXT:
        return ... if item.code == EXT_ABSENT else ext_value(&item)
    if item.type == ITEM_NEGATIVE:
        return <int64_t>item.number
    if item.type == ITEM_FLOAT64:
        return double_of(item.number)
    if item.type == ITEM_FLOAT32:
        return widen(float_of(item.number))
    if item.type == ITEM_BIN:
        return data_of(&item)
    if item.type != ITEM_ARRAY:
        malformed("a value is of an unknown type")
    cdef list labels = []
    for _ in range(item.number):
        expect(source, &item, ITEM_STR)
        labels.append(text_of(&item))
    return labels
