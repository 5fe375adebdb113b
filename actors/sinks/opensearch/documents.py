"""Converts Arrow rows to the lines of a bulk request, and documents back to Arrow rows."""

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.actors.sinks.arrow.changes import DELETED
from tailrace.actors.sinks.arrow.conversion import ColumnValueError, arrow_type, from_rows, timestamp_texts, to_rows
from tailrace.actors.sinks.opensearch.names import field_name
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.values import RowSet, UnstorableValueError, map_values

_MAX_ID_BYTES = 512
_REQUEST_BYTES = 4 << 20
_CONVERTED_BYTES = 2 << 20
"""Rows are converted in parts of about this size, because their text is several times larger."""


def bulk_bodies(schema: Table, rows: pa.Table, version: int) -> Iterator[bytes]:
    """Yield the bodies of the bulk requests that write these rows. With the column `DELETED`, some may be deletes."""
    step = max(1, rows.num_rows * _CONVERTED_BYTES // max(1, rows.nbytes))
    for at in range(0, rows.num_rows, step):
        yield from _split(_lines(schema, rows.slice(at, step), version).combine_chunks())


def _lines(schema: Table, rows: pa.Table, version: int) -> pa.ChunkedArray:
    ids = _escaped(document_ids(schema, rows))
    action = ids, f'","version":{version},"version_type":"external_gte"}}}}\n'
    members: list[object] = []
    for column in schema.columns:
        name = json.dumps(field_name(column.name), ensure_ascii=False)
        members += (f"{',' if members else '{'}{name}:", _json(column, rows[column.name]))
    lines = _joined('{"index":{"_id":"', *action, *members, "}\n")
    if DELETED in rows.column_names and pc.any(rows[DELETED]).as_py():
        return pc.if_else(rows[DELETED], _joined('{"delete":{"_id":"', *action), lines)
    return lines


def _split(lines: pa.StringArray) -> Iterator[bytes]:
    """Yield the texts joined, in parts that exceed `_REQUEST_BYTES` only for a single row."""
    _, offsets, data = lines.buffers()
    ends = memoryview(offsets).cast("B").cast("i")
    start, end = ends[lines.offset], ends[lines.offset + len(lines)]
    if end - start <= _REQUEST_BYTES or len(lines) == 1:
        yield data[start:end].to_pybytes()
    else:
        yield from _split(lines[: len(lines) // 2])
        yield from _split(lines[len(lines) // 2 :])


def document_ids(schema: Table, rows: pa.Table) -> pa.ChunkedArray:
    """Return each row's `_id`: its key as text, with `|` between several columns.

    An id that the server would refuse becomes `~` and a digest. So does one that starts with `~`, so that none collide.
    """
    columns = {column.name: column for column in schema.columns}
    ids, *others = texts = [as_texts(columns[name], rows[name]) for name in schema.key]
    if others:
        escaped = (pc.replace_substring(pc.replace_substring(each, "%", "%25"), "|", "%7C") for each in texts)
        ids = pc.binary_join_element_wise(*escaped, "|")
    sizes = pc.binary_length(ids)
    is_digested = pc.or_(pc.or_(pc.equal(sizes, 0), pc.greater(sizes, _MAX_ID_BYTES)), pc.starts_with(ids, "~"))
    if pc.any(is_digested).as_py():
        digests = [f"~{hashlib.sha256(id.encode()).hexdigest()}" for id in ids.filter(is_digested).to_pylist()]
        return pc.replace_with_mask(ids, is_digested.combine_chunks(), pa.array(digests))
    return ids


def as_texts(column: Column, array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column's values as documents spell them, without quotes or escapes."""
    if pa.types.is_timestamp(array.type):
        return timestamp_texts(column, array)
    if pa.types.is_binary(array.type):
        return pa.chunked_array([map_values(b64encode, array.to_pylist())], pa.string())
    if not pa.types.is_duration(array.type):
        texts = array.cast(pa.string())
        if pa.types.is_floating(array.type):
            # Without a point, a reader would take the number for an integer, and -0 for 0.
            return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")), _joined(texts, ".0"), texts)
        # Arrow gives a small decimal an exponent.
        if not (pa.types.is_decimal(array.type) and pc.any(pc.match_substring(texts, "E")).as_py()):
            return texts
    return pa.chunked_array(to_rows([column], pa.table({column.name: array})).values, pa.string())


def _json(column: Column, array: pa.ChunkedArray) -> pa.ChunkedArray:
    texts, type = as_texts(column, array), array.type
    if not (pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_boolean(type)):
        texts = _joined('"', _escaped(texts) if pa.types.is_string(type) else texts, '"')
    return texts.fill_null("null") if texts.null_count else texts


def _escaped(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Escape what JSON forbids in a string. Most such characters are in no value, which one search of all shows."""
    data = bytes(pa.concat_arrays(texts.chunks).buffers()[2] or b"")
    for code in (*b'\\"', *range(32)):
        if code in data:
            texts = pc.replace_substring(texts, chr(code), json.dumps(chr(code))[1:-1])
    return texts


def _joined(*parts: object) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*parts, "")


def rows_of(columns: Sequence[Column], documents: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Convert documents whose fractions were parsed as text. Raise a ColumnValueError for one that a user changed."""
    fields = [field_name(column.name) for column in columns]
    values = ([document.get(field) for document in documents] for field in fields)
    return pa.Table.from_arrays(list(map(_array, columns, values)), [column.name for column in columns])


def _array(column: Column, values: Sequence[Any]) -> pa.ChunkedArray:
    type = arrow_type(column)
    try:
        if pa.types.is_floating(type):
            # By way of a double, the text of a FLOAT would be rounded twice.
            return pa.chunked_array([map_values(str, values)], pa.string()).cast(type)
        if pa.types.is_binary(type):
            return pa.chunked_array([map_values(b64decode, values)], type)
        if pa.types.is_boolean(type):
            return pa.chunked_array([values], type)
        return from_rows(RowSet([column], [values]))[0]
    except (ValueError, TypeError, OverflowError):
        raise ColumnValueError(column, UnstorableValueError("a value of another type than the column's")) from None
