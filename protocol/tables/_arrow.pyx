# cython: auto_pickle=False, cdivision=True
"""Converts packed row images to the buffers of Arrow arrays, without making a Python object for any value.

It converts only values that their column holds exactly. The caller decides what becomes of any other.
"""

cimport cython
from libc.string cimport memset

from tailrace.protocol._core.json_text cimport *
from tailrace.protocol._core.records cimport *
from tailrace.protocol._core.value_text cimport *

cdef enum Kind:
    SIGNED, DECIMAL, DATE, DATETIME, TIMESTAMP, TIME, UNSIGNED, BOOLEAN, FLOAT, JSON, TEXT, UUID, BYTES

# From DECIMAL to TIME, a kind is also the code of its ext. From JSON on, values have offsets.
KINDS = (
    "signed", "decimal", "date", "datetime", "timestamp", "time", "unsigned", "boolean", "float", "json", "text", "uuid",
    "bytes",
)

cdef enum Outcome:
    CONVERTED, WRONG_TYPE, OUT_OF_RANGE, INVALID_DATE, TOO_LARGE

_REFUSALS = (None, "wrong_type", "out_of_range", "invalid_date", "too_large")

cdef enum:
    LIMBS = 8               # of 32 bits, in a decimal256
    MAX_OFFSET = 0x7FFFFFFF


class RefusedValue(Exception):
    pass


def read_packed(bytes payload not None):
    cdef RecordCursor records = open_payload(payload, bytes)
    cdef const RowsHead* rows = &records.rows
    cdef bint partial = False
    cdef list found = []
    while records.next():
        if records.head.type != RECORD_ROWS:
            found.append(records.unpacked())
            continue
        partial |= skip_images(&records.source, 2 * rows.count)
        images = bytes_of(Span(records.images, records.source.at))
        ordinal = rows.ordinal.number if rows.ordinal.type == ITEM_UINT else text_of(&rows.ordinal)
        found.append((RECORD_ROWS, *head_fields(&records.head), rows.thread_id, rows.table, rows.op, ordinal, images))
    return records.tables, found, partial


cdef int skip_images(Span* source, uint64_t count) except -1:
    """Skip images, and return whether any of them lacks a column."""
    cdef Item item
    cdef bint partial = False
    while count:
        unpack(source, &item)
        count -= 1
        if item.type == ITEM_EXT:
            partial |= item.code == EXT_ABSENT
        elif item.type == ITEM_ARRAY:
            count += item.number
        elif item.type == ITEM_MAP:
            count += 2 * item.number
    return partial


cdef inline int put_number(Buffer* out, uint64_t number, int width) except -1:
    memcpy(reserve(out, 8), &number, 8)  # Arrow's buffers are little-endian, as every supported machine is.
    out.size += width
    return 0


cdef inline int put_bit(Buffer* out, size_t row, bint bit) except -1:
    if not row & 7:
        put_byte(out, 0)
    out.data[row >> 3] |= bit << (row & 7)
    return 0


cdef inline bint has_scale(Span fraction, size_t scale) noexcept:
    """Return whether all digits of a fraction after the first `scale` are zeros."""
    cdef size_t index
    for index in range(scale, left(&fraction)):
        if fraction.at[index] != c'0':
            return False
    return True


@cython.final
cdef class ArrayBuilder:
    """The buffers of one column."""

    cdef int kind, width
    cdef size_t precision, scale, nulls, absences
    cdef Buffer valid, absent, offsets, values

    def __init__(self, str kind, int width, size_t precision, size_t scale):
        self.kind, self.width, self.precision, self.scale = KINDS.index(kind), width, precision, scale
        if not 0 <= width <= (4 * LIMBS if self.kind == DECIMAL else 8) or max(precision, scale) > 76:
            raise ValueError("no Arrow type is that wide")
        if self.kind >= JSON:
            put_number(&self.offsets, 0, 4)

    cdef inline int add(self, Span* source, size_t row) except -1:
        """Append the next value, and return its `Outcome`."""
        cdef Item item
        cdef int outcome = CONVERTED
        unpack(source, &item)
        cdef bint is_absent = item.type == ITEM_EXT and item.code == EXT_ABSENT
        cdef bint is_null = is_absent or item.type == ITEM_NIL
        put_bit(&self.valid, row, not is_null)
        put_bit(&self.absent, row, is_absent)
        self.nulls += is_null
        self.absences += is_absent
        if self.kind >= JSON:
            outcome = CONVERTED if is_null else self.add_string(source, &item)
            put_number(&self.offsets, self.values.size, 4)
            return TOO_LARGE if self.values.size > MAX_OFFSET else outcome
        if self.kind == BOOLEAN:
            put_bit(&self.values, row, item.number == 1 and not is_null)
            return CONVERTED if is_null or (item.type == ITEM_UINT and item.number < 2) else WRONG_TYPE
        if is_null:
            memset(reserve(&self.values, self.width), 0, self.width)
            self.values.size += self.width
            return CONVERTED
        if self.kind == SIGNED or self.kind == UNSIGNED:
            return self.add_integer(&item)
        if self.kind == FLOAT:
            return self.add_float(&item)
        if item.type != ITEM_STR and not (item.type == ITEM_EXT and item.code == self.kind):
            return WRONG_TYPE
        if self.kind == DECIMAL:
            return self.add_decimal(span(item.data, item.number))
        if self.kind == TIME:
            return self.add_time(span(item.data, item.number))
        return self.add_instant(span(item.data, item.number))

    cdef inline int add_integer(self, const Item* item) except -1:
        cdef int bits = 8 * self.width - (self.kind == SIGNED)
        cdef bint is_negative = item.type == ITEM_NEGATIVE
        if not (is_negative or item.type == ITEM_UINT):
            return WRONG_TYPE
        if (is_negative and self.kind == UNSIGNED) or (bits < 64 and (~item.number if is_negative else item.number) >> bits):
            return OUT_OF_RANGE
        return put_number(&self.values, item.number, self.width)

    cdef inline int add_float(self, const Item* item) except -1:
        if item.type != ITEM_FLOAT32 and item.type != ITEM_FLOAT64:
            return WRONG_TYPE
        cdef double number = double_of(item.number) if item.type == ITEM_FLOAT64 else float_of(<uint32_t>item.number)
        cdef float narrow = <float>number
        if self.width == 8:
            return put(&self.values, &number, 8)
        return put(&self.values, &narrow, 4) if narrow == number else OUT_OF_RANGE

    cdef int add_decimal(self, Span text) except -1:
        """Write the unscaled integer in two's complement."""
        cdef Digits digits
        cdef uint32_t limbs[LIMBS]
        cdef size_t index, limb, used = 1
        cdef uint64_t carry
        if not parse_decimal(text, &digits):
            return WRONG_TYPE
        while accept(&digits.whole, c'0'):
            pass
        cdef size_t whole = left(&digits.whole), given = whole + left(&digits.fraction)
        if whole + self.scale > self.precision or not has_scale(digits.fraction, self.scale):
            return OUT_OF_RANGE
        memset(limbs, 0, sizeof(limbs))
        for index in range(whole + self.scale):
            carry = 0
            if index < given:
                carry = (digits.whole.at[index] if index < whole else digits.fraction.at[index - whole]) - c'0'
            for limb in range(used):
                carry += <uint64_t>limbs[limb] * 10
                limbs[limb] = <uint32_t>carry
                carry >>= 32
            if carry:
                limbs[used] = carry
                used += 1
        carry = 1
        for limb in range(LIMBS if digits.negative else 0):
            carry += <uint32_t>~limbs[limb]
            limbs[limb] = <uint32_t>carry
            carry >>= 32
        return put(&self.values, limbs, self.width)

    cdef inline int add_instant(self, Span text) except -1:
        cdef int at[8]
        if not parse_datetime(text, self.kind, at):
            return WRONG_TYPE
        if not is_valid_date(at[0], at[1], at[2]):
            return INVALID_DATE
        cdef int64_t days = days_since_1970(at[0], at[1], at[2])
        if self.kind == DATE:
            return put_number(&self.values, days, 4)
        return INVALID_DATE if at[3] > 23 else self.add_clock(24 * days + at[3], at[4], at[5], at[6], False)

    cdef int add_time(self, Span text) except -1:
        cdef int at[3]
        cdef int64_t hours = 0
        cdef bint is_negative = accept(&text, c'-')
        cdef Span digits = take_digits(&text)
        if not 2 <= left(&digits) <= 9 or not match_digits(&text, b":99:99", at):
            return WRONG_TYPE
        while left(&digits):
            hours = 10 * hours + take(&digits, 1)[0] - c'0'
        cdef int micros = take_micros(&text)
        return WRONG_TYPE if left(&text) else self.add_clock(hours, at[1], at[2], micros, is_negative)

    cdef inline int add_clock(self, int64_t hours, int minutes, int seconds, int micros, bint is_negative) except -1:
        if minutes > 59 or seconds > 59 or (self.scale < 6 and micros % POWERS_OF_TEN[6 - self.scale]):
            return OUT_OF_RANGE
        cdef int64_t count = ((hours * 60 + minutes) * 60 + seconds) * 1000000 + micros
        return put_number(&self.values, -count if is_negative else count, 8)

    cdef inline int add_string(self, Span* source, Item* item) except -1:
        cdef bint is_text_ext = item.type == ITEM_EXT and item.code <= EXT_JSON
        cdef bint fits
        if self.kind == TEXT and item.type != ITEM_STR and not is_text_ext:
            return self.add_spelled(source, item)
        if self.kind == UUID:
            return self.add_uuid(item)
        if self.kind == BYTES:
            fits = item.type == ITEM_BIN or (item.type == ITEM_EXT and not is_text_ext)
        else:
            fits = self.kind == TEXT or (is_text_ext and item.code == EXT_JSON)
        return put(&self.values, item.data, item.number) if fits else WRONG_TYPE

    cdef int add_spelled(self, Span* source, Item* item) except -1:
        """Write an integer as text, or a SET as its labels with commas between them."""
        cdef uint64_t index, count = item.number
        if item.type == ITEM_UINT:
            put_uint(&self.values, item.number)
        elif item.type == ITEM_NEGATIVE:
            put_int(&self.values, <int64_t>item.number)
        elif item.type == ITEM_ARRAY:
            for index in range(count):
                unpack(source, item)
                if item.type != ITEM_STR:
                    return WRONG_TYPE
                put(&self.values, b",", index > 0)
                put(&self.values, item.data, item.number)
        else:
            return WRONG_TYPE
        return CONVERTED

    cdef int add_uuid(self, const Item* item) except -1:
        """Take 16 bytes, or text in lower case with dashes."""
        cdef size_t index
        cdef uint8_t letter
        if item.type == ITEM_BIN and item.number == 16:
            for index in range(16):
                put(&self.values, b"-", index in (4, 6, 8, 10))
                put_byte(&self.values, HEX_DIGITS[item.data[index] >> 4])
                put_byte(&self.values, HEX_DIGITS[item.data[index] & 15])
            return CONVERTED
        if item.type != ITEM_STR or item.number != 36:
            return WRONG_TYPE
        for index in range(36):
            letter = item.data[index]
            if letter != c'-' if index in (8, 13, 18, 23) else not (c'0' <= letter <= c'9' or c'a' <= letter <= c'f'):
                return WRONG_TYPE
        return put(&self.values, item.data, 36)

    cdef tuple finish(self):
        buffers = [contents(&self.valid) if self.nulls else None, *[contents(&self.offsets)] * (self.kind >= JSON)]
        buffers.append(contents(&self.values))
        release(&self.values)
        return buffers, self.nulls, contents(&self.absent) if self.absences else None


def to_buffers(parts, columns):
    cdef list builders = [ArrayBuilder(*column) for column in columns]
    cdef Buffer is_before, changes, origins
    cdef Span source
    cdef size_t index, count = len(builders), rows = 0, images = 0, origin = 0
    cdef int outcome
    cdef bytes part
    for part in parts:
        source = span_of(part)
        while left(&source):
            if open_image(&source, count):
                for index in range(count):
                    outcome = (<ArrayBuilder>builders[index]).add(&source, rows)
                    if outcome != CONVERTED:
                        raise RefusedValue(index, _REFUSALS[outcome])
                put_bit(&is_before, rows, not images & 1)
                put_number(&changes, images >> 1, 4)
                put_number(&origins, origin, 4)
                rows += 1
            images += 1
        origin += 1
    arrays = [(<ArrayBuilder>builder).finish() for builder in builders]
    return rows, arrays, contents(&is_before), contents(&changes), contents(&origins)
