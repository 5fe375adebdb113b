# Writes decimals as Kafka Connect does: the unscaled integer in two's complement, big-endian, in the fewest bytes.

from cpython.conversion cimport PyOS_string_to_double

cdef enum:
    LIMBS = 16
    MAX_DIGITS = 150       # which leave the sign bit of the last limb free


cdef inline bint has_scale(const Digits* digits, size_t scale) noexcept:
    """Return whether `put_unscaled` can write the number without losing a digit."""
    cdef size_t index
    for index in range(scale, left(&digits.fraction)):
        if digits.fraction.at[index] != c'0':
            return False
    return left(&digits.whole) + scale <= MAX_DIGITS


cdef int put_unscaled(Buffer* out, bint is_avro, const Digits* digits, size_t scale) except -1:
    cdef uint32_t limbs[LIMBS + 1]
    cdef uint8_t data[4 * LIMBS + 4]
    cdef size_t whole = left(&digits.whole), given = whole + left(&digits.fraction), used = 1, index, limb
    cdef uint64_t carry
    limbs[0] = 0
    for index in range(whole + scale):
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
    limbs[used] = 0
    cdef size_t size = 4 * used + 1
    carry = 1
    for index in range(size):
        data[size - 1 - index] = <uint8_t>(limbs[index >> 2] >> 8 * (index & 3))
        if digits.negative:
            carry += <uint8_t>~data[size - 1 - index]
            data[size - 1 - index] = <uint8_t>carry
            carry >>= 8
    index = 0
    while index + 1 < size and data[index] == (0xFF if data[index + 1] & 0x80 else 0):
        index += 1
    return emit_bytes(out, is_avro, data + index, size - index)


cdef int put_number(Buffer* out, const Field* field, const Item* item) except -1:
    """Write an integer or a decimal in one of the decimal forms. Return an `Outcome`."""
    cdef char literal[MAX_DIGITS + 3]
    cdef Span text
    cdef Digits digits
    cdef uint64_t magnitude
    cdef size_t negative = item.type == ITEM_NEGATIVE
    if negative or item.type == ITEM_UINT:
        literal[0] = c'-'
        magnitude = 0 - item.number if negative else item.number
        text = span(literal, negative + decimal_digits(literal + negative, magnitude))
    elif item.type == ITEM_EXT and item.code == EXT_DECIMAL:
        text = span(item.data, item.number)
    else:
        return DOES_NOT_FIT
    if not parse_decimal(text, &digits):
        return DOES_NOT_FIT
    if field.form == FORM_DECIMAL_STRING:
        emit_string(out, field.is_avro, text.at, left(&text))
        return WRITTEN
    cdef size_t scale = field.size if field.form == FORM_DECIMAL else left(&digits.fraction)
    if not has_scale(&digits, scale):
        return DOES_NOT_FIT
    if field.form == FORM_DECIMAL:
        put_unscaled(out, field.is_avro, &digits, scale)
    elif field.form == FORM_DECIMAL_DOUBLE:
        memmove(literal, text.at, left(&text))
        literal[left(&text)] = 0
        emit_double(out, field.is_avro, PyOS_string_to_double(literal, NULL, NULL))
    else:
        emit_syntax(out, field.is_avro, b'{"scale":')
        emit_integer(out, field.is_avro, scale)
        emit_syntax(out, field.is_avro, b',"value":')
        put_unscaled(out, field.is_avro, &digits, scale)
        emit_syntax(out, field.is_avro, b"}")
    return WRITTEN
