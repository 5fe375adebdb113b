"""This module warns of keys that differ in the source, but may be equal once their text is converted to Unicode.

Some character sets have several codes for one character, as cp932 has x'8790' and x'81e0'. Most have codes that Unicode
lacks, which all become `?`. Events carry the server's own conversion, so nothing later can tell such keys apart.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from tailrace.protocol import charsets
from tailrace.protocol.schema.table import Column, Table

log = logging.getLogger(__name__)


def watched(detail: Any, table: Table, column: Column) -> Any:
    """Return what packs a key column's values. For text, that is a decoder which warns when it loses bytes."""
    if len(set(column.labels)) < len(column.labels):
        _warn(table.db, table.name, column.name, column.charset)
    if column.labels or not (charset := column.charset) or not callable(detail):
        return detail
    decode: Callable[[bytes], str] = detail

    def decode_key(data: bytes) -> str:
        if charsets.loses_bytes(data, text := decode(data), charset):
            _warn(table.db, table.name, column.name, charset)
        return text

    return decode_key


@cache
def _warn(db: str, table: str, column: str, charset: str | None) -> None:
    """The cache makes this warn only once for each column."""
    log.warning(
        "The key column %s.%s.%s has a %s character that is not distinct in Unicode. Rows whose keys differ only in "
        "such characters get the same key in events, so a table destination keeps only one of them.\n"
        "To keep them all, make that column VARBINARY in the source, or give the table another primary key. "
        "Table destinations then follow by themselves.",
        *(db, table, column, charset),
    )
