"""Turns a table's records into Arrow rows, one for each event."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.actors.sinks.arrow.changes import SpillFile, SpillPlace
from tailrace.actors.sinks.arrow.conversion import from_packed
from tailrace.actors.sinks.parquet.layout import BEFORE, FileLayout, stored_name
from tailrace.protocol.batch.format import Op
from tailrace.protocol.batch.records import DdlRecord, RecordTuple
from tailrace.protocol.messages import pack, unpack
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.values import Values

_OPS = pa.array([op.name.lower() for op in Op])
_SEPARATOR = "\0"
_VALUE_BYTES = 8


class EventBuffer:
    """Holds the records of one layout, with their images still packed."""

    def __init__(self, layout: FileLayout, spill_file: SpillFile) -> None:
        self.layout = layout
        self._spill_file = spill_file
        self._spilled: list[SpillPlace] = []
        self._spilled_size = 0
        self.records: list[RecordTuple] = []
        self.offsets: list[int] = []
        """For each record, the `_seq` of any of its rows less that row's index among all `rows`."""
        self.rows = 0
        self.statements: list[tuple[int, DdlRecord]] = []
        """Each DDL or truncate event, with its `_seq`."""
        self.size = 0
        """About how many bytes of memory it holds."""

    @property
    def total_size(self) -> int:
        """About how many bytes `take` needs. In Arrow, a NULL takes as much room as a value."""
        return self.size + self._spilled_size + self.rows * len(self.layout.columns) * _VALUE_BYTES

    def spill(self) -> None:
        """Move the records to the temporary file."""
        if self.records:
            self._spilled.append(self._spill_file.write_bytes(pack((self.records, self.offsets))))
            self.records, self.offsets, self.size, self._spilled_size = [], [], 0, self._spilled_size + self.size

    def take(self, schema: pa.Schema, stream: str, convert: Callable[[Column, Values], Values]) -> pa.Table:
        """Return the events in order, and empty the buffer. It must have some. Raise a ColumnValueError for a value."""
        while self._spilled:
            self.records[:0], self.offsets[:0] = unpack(self._spill_file.read_bytes(self._spilled.pop()))
        parts = [self._row_columns(convert)] if self.rows else []
        parts += [_statement_columns(self.statements)] if self.statements else []
        tables = [_table(schema, columns, stream) for columns in parts]
        self.records, self.offsets, self.statements = [], [], []
        self.rows = self.size = self._spilled_size = 0
        return pa.concat_tables(tables).sort_by("_seq") if len(tables) > 1 else tables[0]

    def _row_columns(self, convert: Callable[[Column, Values], Values]) -> dict[str, pa.Array]:
        _, txs, times, files, positions, _, _, _, ops, ordinals, packed = zip(*self.records, strict=True)
        images = from_packed(self.layout.columns, packed, convert)
        values = [column.chunk(0) for column in images.rows.columns]
        absent, changes, parts = images.absent, images.changes, images.parts
        columns: dict[str, pa.Array] = {}
        if len(changes) > self.rows:
            last, before = _pair_images(changes)
            fields = [stored_name(column.name) for column in self.layout.columns]
            if values:
                earlier = [each.take(before) for each in values]
                columns[BEFORE] = pa.StructArray.from_arrays(earlier, fields, mask=before.is_null())
            if absent:
                columns["_before_absent"] = _absent_names(absent).take(before)
            values, absent = [each.take(last) for each in values], {name: absent[name].take(last) for name in absent}
            changes, parts = changes.take(last), parts.take(last)
        if len(changes) != self.rows:
            raise AssertionError(f"{len(changes)} rows were converted, but their batches counted {self.rows}")
        columns |= {stored_name(column.name): each for column, each in zip(self.layout.columns, values, strict=True)}
        if absent:
            columns["_absent"] = _absent_names(absent)
        tx = pa.array(txs, pa.string()).take(parts)
        return columns | {
            "_op": _OPS.take(pa.array(ops, pa.int8()).take(parts)),
            "_seq": pc.add(pa.array(self.offsets, pa.int64()).take(parts), changes),
            "_id": _ids(tx, ordinals, parts, pc.subtract(changes, pc.index_in(parts, parts))),
            "_ts": _timestamps(times).take(parts),
            "_tx": tx,
            "_file": pa.array(files, pa.string()).take(parts),
            "_pos": pa.array(positions, pa.int64()).take(parts),
        }


def _pair_images(changes: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the index of each change's last image, and that of its before image or NULL if it has only one."""
    ends = pc.run_end_encode(changes).run_ends
    starts = pa.concat_arrays([pa.array([0], ends.type), ends[:-1]])
    last = pc.subtract(ends, pa.scalar(1, ends.type))
    return last, pc.if_else(pc.less(starts, last), starts, None)


def _absent_names(absent: Mapping[str, pa.Array]) -> pa.Array:
    """Return the list of the columns that each image lacks, or NULL if it lacks none."""
    names = [pc.if_else(is_absent, stored_name(name) + _SEPARATOR, "") for name, is_absent in absent.items()]
    joined = pc.binary_join_element_wise(*names, "")
    joined = pc.if_else(pc.equal(joined, ""), None, joined)
    return pc.split_pattern(pc.utf8_slice_codeunits(joined, 0, -1), _SEPARATOR)


def _ids(tx: pa.Array, ordinals: Sequence[int | str], parts: pa.Array, indexes: pa.Array) -> pa.Array:
    """Return each row's id, given its record and its index there. An ordinal that is text is a handler's own id."""
    own = None
    if str in set(map(type, ordinals)):
        own = pa.array([each if isinstance(each, str) else None for each in ordinals], pa.string()).take(parts)
        ordinals = [0 if isinstance(each, str) else each for each in ordinals]
    numbers = pc.add(pa.array(ordinals, pa.int64()).take(parts), indexes)
    ids = pc.binary_join_element_wise(tx, numbers.cast(pa.string()), ":")
    return ids if own is None else pc.coalesce(own, ids)


def _timestamps(times: Sequence[int]) -> pa.Array:
    micros = pa.array(times, pa.int64())
    return pc.if_else(pc.equal(micros, 0), None, micros).cast(pa.timestamp("us", "UTC"))


def _statement_columns(statements: Sequence[tuple[int, DdlRecord]]) -> dict[str, Any]:
    seqs, records = zip(*statements, strict=True)
    return {
        "_op": [each.op for each in records],
        "_seq": seqs,
        "_id": [each.ordinal if isinstance(each.ordinal, str) else f"{each.tx}:{each.ordinal}" for each in records],
        "_ts": _timestamps([each.time for each in records]),
        "_tx": [each.tx for each in records],
        "_file": [each.file for each in records],
        "_pos": [each.pos for each in records],
        "_sql": [each.sql for each in records],
        "_effects": [each.effects for each in records],
    }


def _table(schema: pa.Schema, columns: Mapping[str, Any], stream: str) -> pa.Table:
    """Return a table in which the columns that are not given are NULL."""
    count = len(columns["_seq"])
    if stream:
        columns = {**columns, "_stream": pa.repeat(stream, count)}
    arrays = [columns[field.name] if field.name in columns else pa.nulls(count, field.type) for field in schema]
    return pa.Table.from_arrays(arrays, schema=schema)
