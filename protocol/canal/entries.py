"""Encodes a record as the Entry that Canal's LogEventConvert makes for the same event."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tailrace.protocol.batch.format import RecordType
from tailrace.protocol.canal.protobuf import blob, number, text, varint
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats.canal.column_types import ColumnType, column_types
from tailrace.protocol.formats.canal.format import TextImage, TextRecord
from tailrace.protocol.schema.table import Table

_ENTRY_TYPES = {RecordType.BEGIN: 1, RecordType.ROWS: 2, RecordType.DDL: 2, RecordType.COMMIT: 3}
_EVENTS = ("INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "ERASE", "QUERY", "TRUNCATE", "RENAME", "CINDEX", "DINDEX")
_EVENT_TYPES = {name: code for code, name in enumerate(_EVENTS, 1)}
_COMMON_HEADER = number(1, 1) + text(5, "UTF-8") + number(7, 2)
"""The version, the encoding, and MYSQL as the source's type."""
_GTID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}:.+|\d+-\d+-\d+")
_BEFORE, _AFTER = b"\x0a", b"\x12"
_UPDATED = number(5, True)
_MAX_ENTRY_BYTES = 2**31 - (64 << 20)
"""A frame's length is a Java int, and other entries may share the frame."""


class _Column(NamedTuple):
    """The fields of a Column that do not depend on its text."""

    type: ColumnType
    null: bytes
    before_text: bytes
    before_wide_text: bytes


def entry(record: TextRecord) -> bytes:
    """Return the record as a serialized Entry."""
    header = [
        _COMMON_HEADER,
        text(2, record.file or ""),
        number(3, record.pos),
        number(4, record.server_id),
        number(6, record.time // 1000),
        text(8, record.db),
        text(9, record.table),
        text(13, record.tx) if record.tx and _GTID.fullmatch(record.tx) else b"",
    ]
    if record.kind == RecordType.BEGIN:
        value = number(4, record.thread_id)
    elif record.kind == RecordType.COMMIT:
        value = text(2, str(record.xid or 0))
    else:
        header.append(number(11, _EVENT_TYPES[record.type]))
        value = number(2, _EVENT_TYPES[record.type]) + number(10, record.definition is None)
        if record.definition is None:
            value += text(11, record.sql) + text(14, record.db)
        else:
            header.append(blob(12, text(1, "rowsCount") + text(2, str(len(record.rows)))))
            columns = _columns(record.definition)
            value += b"".join([blob(12, _row(columns, before, after)) for before, after in record.rows])
    if len(value) > _MAX_ENTRY_BYTES:
        what = f"the change to {record.db}.{record.table} at {record.file}:{record.pos}"
        hint = "Leave the table out of the client's filter."
        raise TailraceError(f"{what} is too large for a Canal client.", code="canal.entry_too_large", hint=hint)
    return blob(1, b"".join(header)) + number(2, _ENTRY_TYPES[record.kind]) + blob(3, value)


@lru_cache(256)
def _columns(table: Table) -> list[_Column]:
    columns = []
    for index, (column, kind) in enumerate(zip(table.columns, column_types(table), strict=True)):
        always = number(1, index) + text(3, column.name) + number(4, column.name in table.key)
        always += text(10, kind.mysql_type)
        null = always + number(2, kind.null_sql_type) + number(6, True)
        # Each ends with the tag of field 8, the text.
        usual, wide = (always + number(2, code) + b"\x30\x00\x42" for code in (kind.sql_type, kind.wide_sql_type))
        columns.append(_Column(kind, null, usual, wide))
    return columns


def _row(columns: Sequence[_Column], before: TextImage | None, after: TextImage | None) -> bytes:
    """A column of the after image is `updated` unless the before image has the same value."""
    parts: list[bytes] = []
    for tag, image, earlier in ((_BEFORE, before, before), (_AFTER, after, before or [...] * len(columns))):
        if image is None or earlier is None:
            continue
        for (kind, null, head, wide_head), value, old in zip(columns, image, earlier, strict=True):
            if isinstance(value, str):
                if kind.wide_from is not None and kind.sql_type_of(value) != kind.sql_type:
                    head = wide_head
                data = value.encode()
                body = head + varint(len(data)) + data
            elif value is None:
                body = null
            else:
                continue
            if value != old:
                body += _UPDATED
            parts += (tag, varint(len(body)), body)
    return b"".join(parts)
