"""A cache for what is computed once for each table, and not for each batch."""

from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_MAX_BYTES = 16 << 20
"""This holds the packed definitions of about 20,000 ordinary tables. A limit on their number would not limit memory."""


def cached(make: Callable[[bytes], _T]) -> Callable[[bytes], _T]:
    """Memoize a function of a packed table or layout. The cache is emptied when its keys exceed `_MAX_BYTES`."""
    cache: dict[bytes, _T] = {}
    size = 0

    def get(packed: bytes) -> _T:
        nonlocal size
        if (found := cache.get(packed)) is None:
            found = make(packed)
            if (size := size + len(packed)) > _MAX_BYTES:
                cache.clear()
                size = len(packed)
            cache[packed] = found
        return found

    return get
