"""What is worked out once for each table, and not for each batch."""

from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_MOST_BYTES = 16 << 20
"""Of packed definitions: some 20,000 ordinary tables. A bound on their number would not bound memory."""


def cached(make: Callable[[bytes], _T]) -> Callable[[bytes], _T]:
    kept: dict[bytes, _T] = {}
    size = 0

    def get(packed: bytes) -> _T:
        nonlocal size
        if (found := kept.get(packed)) is None:
            found = make(packed)
            if (size := size + len(packed)) > _MOST_BYTES:
                kept.clear()
                size = len(packed)
            kept[packed] = found
        return found

    return get
