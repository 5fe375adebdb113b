from collections.abc import Iterable
from typing import Any

class RefusedValue(Exception):
    """Its arguments are the column's index, and one of `wrong_type`, `out_of_range`, `invalid_date` and `too_large`."""

def read_packed(payload: bytes) -> tuple[dict[int, bytes], list[tuple[Any, ...]], bool]:
    """Return a batch's tables, its records as plain tuples, and whether any row image lacks a column.

    A record's images stay packed, one after the other.
    """

def to_buffers(
    parts: Iterable[bytes], columns: Iterable[tuple[str, int, int, int]]
) -> tuple[int, list[tuple[list[bytes | None], int, bytes | None]], bytes, bytes, bytes]:
    """Convert each image that is not nil to a row. A column is (kind, bytes in a value, precision, scale).

    Return the number of rows; for each column its Arrow buffers, its number of NULLs, and a bitmap of the rows that
    lack it, if there are any; a bitmap of the before images; and for each row, as int32, the index of its change and
    that of its part.
    """
