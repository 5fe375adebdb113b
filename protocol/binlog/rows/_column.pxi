# What the decoders of all column types share: a column's plan, and writing digits.

from cpython.object cimport PyObject


cdef enum:
    VALUE_ABSENT = 0
    VALUE_NULL = 1
    VALUE_WHOLE = 2
    VALUE_DIFF = 3


cdef struct Value:
    int state
    Span data


cdef struct ColumnPlan


# Packs one value that is not NULL. A type of fixed width gets exactly that many bytes; `scratch` is free to use.
ctypedef int (*PackValue)(Buffer* out, Span value, const ColumnPlan* column, Buffer* scratch) except -1


cdef struct ColumnPlan:
    PackValue pack
    PackValue pack_key  # see _keys.pxi
    int size            # in a result: the width, or 0 where each value gives its own
    int scale
    bint compressed
    PyObject* detail    # what the type's function needs: labels, or a conversion. The plan keeps it alive.


cdef inline char* write_digits(char* at, uint32_t number, int count) noexcept:
    """Write the last `count` digits, with leading zeros."""
    cdef int index
    for index in range(count - 1, -1, -1):
        at[index] = <char>(48 + number % 10)
        number //= 10
    return at + count


cdef inline char* write_char(char* at, char character) noexcept:
    at[0] = character
    return at + 1
