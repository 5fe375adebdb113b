from collections.abc import Iterable
from typing import Any

def read_inserts(payload: bytes, min_rows: int) -> tuple[dict[int, bytes], list[tuple[Any, ...]]] | None:
    """Return the tables and records of a batch that only adds rows, about `min_rows` or more a record; else None.

    The records are plain tuples, for `as_records`. A record's images stay packed, one after the other.
    """

def lines(images: bytes, columns: Iterable[tuple[str, int | None, bool]]) -> bytes | None:
    """Return COPY text, or None if a value needs conversion. Each column is (kind, scale, is in the key)."""
