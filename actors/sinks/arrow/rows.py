"""Applies row changes to a buffer, and answers lookups from that buffer and the destination's committed rows."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from tailrace.actors.sinks.arrow.changes import DELETED, ChangeBuffer, marked
from tailrace.actors.sinks.arrow.conversion import (
    ColumnValueError,
    arrow_type,
    from_packed,
    from_rows,
    row_keys,
    to_rows,
)
from tailrace.actors.sinks.arrow.interface import ArrowTables
from tailrace.actors.sinks.arrow.reshaping import reshape
from tailrace.actors.sinks.arrow.steps import shard_match
from tailrace.actors.sinks.tables.settings import TableSettings
from tailrace.actors.sinks.tables.writer import ReadableTableWriter
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.payload import Packing
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.protocol.tables.values import Row, RowSet, UnstorableValueError, Values, check_dates, check_values

_MAX_MATCH_ROWS = 10_000


class ArrowRowWriter(ArrowTables, ReadableTableWriter):
    """The half of `ArrowWriter` that handles rows.

    A table as the planner knows it may differ from the stored one, which always has a key, and which for a shard has
    the columns and types of all shards. The buffer holds rows as the stored table has them.
    """

    packing = Packing.ALL
    keyless_tables = applies_cascades = True

    def __init__(self, name: str, settings: TableSettings) -> None:
        super().__init__(name, settings)
        self._buffer = ChangeBuffer()
        self._is_repeatable = True
        """Whether the uncommitted changes depend on no stored row and no new row id."""

    @abstractmethod
    def _stored(self, table: DestinationTable) -> DestinationTable:
        """Return the table as the destination has it."""

    @abstractmethod
    def _accessing(self, stored: DestinationTable) -> AbstractContextManager[None]:
        """Turn a failure into an UnavailableError if the table was dropped or changed, so that it is planned again."""

    # Values

    def convert_values(self, table: DestinationTable, column: Column, values: Values) -> Values:
        return check_dates(column, values, self.settings.zero_dates)

    def stores_alike(self, table: DestinationTable, old: Column, new: Column) -> bool:
        return bool(arrow_type(old) == arrow_type(new) and old.type == new.type and old.scale == new.scale)

    def _arrow(self, table: DestinationTable, rows: RowSet) -> pa.Table:
        try:
            return from_rows(rows)
        except ColumnValueError as error:
            raise self.unstorable(table, error.column, error.cause) from None

    def _reshaped(self, table: DestinationTable, rows: pa.Table, *arguments: Any) -> pa.Table:
        try:
            return reshape(rows, *arguments)
        except ColumnValueError as error:
            raise self.unstorable(table, error.column, error.cause) from None

    def _fit(
        self,
        stored: DestinationTable,
        rows: pa.Table,
        columns: Sequence[Column],
        sources: Mapping[str, str] | None = None,
        values: Mapping[str, object] | None = None,
    ) -> pa.Table:
        """Give rows with these columns those of the stored table, and refuse any value that it cannot store."""
        rows = self._reshaped(stored, rows, columns, stored.schema.columns, sources, values)
        for column, array in zip(stored.schema.columns, rows.columns, strict=True):
            try:
                if array.null_count and column.name in stored.schema.key:
                    raise UnstorableValueError("NULL in a key")
                self.check_array(stored, column, array)
            except UnstorableValueError as error:
                raise self.unstorable(stored, column, error) from None
        return rows

    def _check_fills(self, stored: DestinationTable, fills: Mapping[str, object]) -> None:
        """Refuse a value for existing rows now, because a schema change that has begun can only be finished."""
        columns = tuple(column for column in stored.schema.columns if fills.get(column.name) is not None)
        filled = stored._replace(schema=stored.schema._replace(columns=columns))
        self._fit(filled, pa.table({"": [None]}), (), None, fills)

    # Changes that need no lookup

    def encode_packed(self, table: DestinationTable, images: bytes) -> bytes | None:
        return images

    def load_packed(self, table: DestinationTable, parts: Sequence[bytes]) -> bool:
        def convert(column: Column, values: Values) -> Values:
            return self.convert_values(table, column, check_values(column, values))

        stored, columns = self._stored(table), table.schema.columns
        try:
            images = from_packed(columns, parts, convert)
            rows = self._fit(stored, images.rows, columns)
        except (ColumnValueError, TailraceError):
            return False  # The value may be in a before image, or in a row that a later change replaces.
        self._is_repeatable &= bool(table.schema.key)
        self._buffer.add(stored, rows.append_column(DELETED, images.is_before))
        return True

    def upsert(self, table: DestinationTable, rows: RowSet) -> None:
        self._add(table, rows, deleted=False)

    def delete(self, table: DestinationTable, keys: RowSet) -> None:
        self._add(table, keys, deleted=True)

    def append(self, table: DestinationTable, rows: RowSet) -> None:
        self._is_repeatable = False
        self._add(table, rows, deleted=False)

    def _add(self, table: DestinationTable, rows: RowSet, *, deleted: bool) -> None:
        stored = self._stored(table)
        self._buffer.add(stored, marked(self._fit(stored, self._arrow(table, rows), rows.columns), deleted=deleted))

    # Lookups

    def _current(
        self, stored: DestinationTable, match: pa.Table | None, wanted: Sequence[Column]
    ) -> Iterator[pa.Table]:
        """Yield the rows that equal a row of `match`, with at least the wanted columns and the key."""
        names = {*(each.name for each in wanted), *stored.schema.key, *(() if match is None else match.column_names)}
        columns = [column for column in stored.schema.columns if column.name in names]
        with self._accessing(stored):
            committed = self.scan(stored, columns, match)
            found = self._buffer.of(stored).applied_to(committed, match, [column.name for column in columns])
            yield from (rows for rows in found if rows.num_rows)

    def _find(self, table: DestinationTable, match: RowSet, wanted: Sequence[Column]) -> Iterator[pa.Table]:
        """Do the same for a table as the planner knows it. `match` has no row twice."""
        self._is_repeatable = False
        stored, rows = self._stored(table), self._match(table, match)
        for at in range(0, rows.num_rows, _MAX_MATCH_ROWS):
            yield from self._current(stored, rows.slice(at, _MAX_MATCH_ROWS), wanted)

    def _match(self, table: DestinationTable, match: RowSet) -> pa.Table:
        types = {column.name: column for column in self._stored(table).schema.columns}
        columns = [types[column.name] for column in match.columns]
        return self._reshaped(table, self._arrow(table, match), match.columns, columns)

    def _as_given(self, table: DestinationTable, rows: pa.Table, columns: Sequence[Column]) -> RowSet:
        """Return stored rows with the values that `upsert` got."""
        return to_rows(columns, self._reshaped(table, rows, self._stored(table).schema.columns, columns))

    def _remove(self, stored: DestinationTable, rows: pa.Table) -> None:
        self._buffer.add(stored, marked(reshape(rows, stored.key_columns, stored.schema.columns), deleted=True))

    def has_rows(self, table: DestinationTable, column: Column | None = None) -> bool:
        stored = self._stored(table)
        if column and column.name not in (each.name for each in stored.schema.columns):
            return False
        found = self._current(stored, shard_match(table.shard), [column] if column else [])
        return any(not column or rows[column.name].null_count < rows.num_rows for rows in found)

    def read_rows(self, table: DestinationTable) -> Iterator[RowSet]:
        for rows in self.scan(self._stored(table), table.schema.columns, None):
            for at in range(0, rows.num_rows, _MAX_MATCH_ROWS):
                yield to_rows(table.schema.columns, rows.slice(at, _MAX_MATCH_ROWS))

    # Partial row images, and tables without a key

    def update(self, table: DestinationTable, key: RowSet, changed: RowSet) -> None:
        self.update_each(table, [(key, changed)])

    def update_each(self, table: DestinationTable, updates: Sequence[tuple[RowSet, RowSet]]) -> None:
        if not updates:
            return
        columns, names = table.schema.columns, table.schema.key
        given = [next(iter(key)) for key, _ in updates]
        keys = self._spelled(table, given)
        rows: dict[Row, dict[str, Any]] = {}
        for found in self._find(table, _row_set(table.key_columns, list(dict.fromkeys(keys))), columns):
            rows |= {tuple(map(row.get, names)): row for row in self._as_given(table, found, columns).dicts()}
        earlier = list(rows)
        for key, (_, changed) in zip(keys, updates, strict=True):
            if row := rows.pop(key, None):
                row |= next(changed.dicts())
                moved = tuple(map(row.get, names))
                rows[key if moved == key else self._spelled(table, [moved])[0]] = row
        if gone := [key for key in earlier if key not in rows]:
            self.delete(table, _row_set(table.key_columns, gone))
        if rows:
            self.upsert(table, _row_set(columns, [tuple(row.values()) for row in rows.values()]))

    def _spelled(self, table: DestinationTable, keys: Sequence[Row]) -> list[Row]:
        """Return keys as a lookup spells them. A handler may have left out the zeros at the end of a fraction."""
        return list(to_rows(table.key_columns, self._arrow(table, _row_set(table.key_columns, keys))))

    def delete_matching(self, table: DestinationTable, row: RowSet, count: int) -> None:
        self.delete_each_matching(table, row, [count])

    def delete_each_matching(self, table: DestinationTable, rows: RowSet, counts: Sequence[int]) -> None:
        stored, names, left = self._stored(table), [column.name for column in rows.columns], Counter[object]()
        for key, count in zip(_comparable(self._match(table, rows), names), counts, strict=True):
            left[key] += count
        for found in self._find(table, rows, ()):
            wanted = []
            for key in _comparable(found, names):
                wanted.append(left[key] > 0)
                left[key] -= 1
            self._remove(stored, found.filter(wanted))

    def replace_rows(self, table: DestinationTable, rows: RowSet) -> None:
        stored = self._stored(table)
        for found in self._current(stored, shard_match(table.shard), ()):
            self._remove(stored, found)
        self.append(table, rows)

    # Cascades

    def select_where(
        self, table: DestinationTable, match: RowSet, columns: Sequence[Column], limit: int
    ) -> RowSet | None:
        pieces = []
        for found in self._find(table, match, columns):
            pieces.append(found)
            if sum(each.num_rows for each in pieces) >= limit:
                break
        return self._as_given(table, pa.concat_tables(pieces).slice(0, limit), columns) if pieces else None

    def delete_where(self, table: DestinationTable, match: RowSet) -> None:
        for found in self._find(table, match, ()):
            self._remove(self._stored(table), found)

    def update_where(self, table: DestinationTable, match: RowSet, changed: RowSet) -> None:
        stored, values = self._stored(table), next(changed.dicts())
        for found in self._find(table, match, columns := stored.schema.columns):
            self._remove(stored, found)
            self._buffer.add(stored, marked(self._fit(stored, found, columns, None, values), deleted=False))


def _row_set(columns: Sequence[Column], rows: Sequence[Row]) -> RowSet:
    return RowSet(columns, list(zip(*rows, strict=True)))


def _comparable(rows: pa.Table, names: Sequence[str]) -> list[object]:
    """Naming a single column twice gives bytes, as several columns do."""
    keys: list[object] = row_keys(rows, [*names, names[0]]).to_pylist()
    return keys
