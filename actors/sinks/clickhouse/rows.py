"""Writes rows and tombstones to data tables, and reads the current rows."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.actors.sinks.arrow import changes
from tailrace.actors.sinks.clickhouse.catalog import ClickHouseCatalog, DataTable
from tailrace.actors.sinks.clickhouse.connection import ClickHouseConnection
from tailrace.actors.sinks.clickhouse.names import DELETED, VERSION, quoted, stored_list, stored_name
from tailrace.actors.sinks.clickhouse.types import from_clickhouse, inline_table, selection, to_clickhouse
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import TableName

_PIECE_BYTES = 4 << 20
_MAX_FILTER_BYTES = 4 << 20


class DataRows:
    """The rows of a server's data tables."""

    def __init__(self, connection: ClickHouseConnection, catalog: ClickHouseCatalog) -> None:
        self._connection, self._catalog = connection, catalog

    def load(self, name: TableName, pieces: Iterable[pa.Table]) -> None:
        """Fill a new table. The rows get the version 0, below any later change."""
        for piece in _joined(pieces):
            self._connection.insert(name, _as_stored(piece))

    def write(self, name: TableName, pieces: Iterable[pa.Table], version: int) -> int:
        """Insert pieces of `Changes` with versions above `version`, and return their size."""
        size = 0
        for index, piece in enumerate(pieces):
            is_deleted = piece[changes.DELETED]
            # A row outranks a tombstone of its piece, because ClickHouse takes the keys 0.0 and -0.0 for one.
            low, high = (pa.scalar(version + 2 * index + step, pa.uint64()) for step in (1, 2))
            rows = _as_stored(piece.drop_columns(changes.DELETED)).append_column(
                VERSION, pc.if_else(is_deleted, low, high)
            )
            self._connection.insert(name, rows.append_column(DELETED, is_deleted.cast(pa.uint8())))
            size += rows.nbytes
        return size

    def merge(self, data: DataTable, pending: TableName, version: int, size: int) -> None:
        """Insert the changes that `write` has put into a pending table. A repeat inserts the same rows again.

        ClickHouse merges rows only within a partition, and a query may skip partitions. So where rows can move, each
        partition that has an earlier version of a changed row gets a tombstone. Each is then right by itself.
        """
        target, source = quoted(*data.name), quoted(*pending)
        columns = ", ".join(
            map(quoted, self._catalog.columns(pending, "default_kind NOT IN ('MATERIALIZED', 'ALIAS')"))
        )
        insert = f"INSERT INTO {target} ({columns or '*'}) SELECT {columns or '*'} FROM {source}"
        if not data.rows_can_move:
            self._connection.run(insert, size=size, has_values=True)
            return
        # FINAL leaves out the pending tombstones, which lack the partition's columns.
        self._connection.run(f"{insert} FINAL", size=size, has_values=True)
        key, placing = (
            ", ".join(map(quoted, self._catalog.columns(data.name, condition)))
            for condition in ("is_in_sorting_key", "(is_in_sorting_key OR is_in_partition_key)")
        )
        self._connection.run(
            f"INSERT INTO {target} ({placing}, {VERSION}, {DELETED}) SELECT {placing}, {version}, 1 FROM {target}"
            f" WHERE ({key}) IN (SELECT {key} FROM {source}) AND {VERSION} < {version} AND {DELETED} = 0",
            size=size,
            has_values=True,
        )

    def scan(
        self, data: DataTable, schema: Table, columns: Sequence[Column], where: pa.Table | None
    ) -> Iterator[pa.Table]:
        """Yield these columns of the current rows, as `ArrowTables.scan` describes."""
        query = f"SELECT {selection(columns)} FROM {quoted(*data.name)} FINAL"
        if where is not None and (compared := _comparable(schema, where)):
            names, key = stored_list(column.name for column in compared), stored_list(schema.key)
            condition = f"({names}) IN (SELECT * FROM {inline_table(compared, where)})"
            # FINAL costs little for a few keys, so they are found first, without it.
            # A filter on a column of the partition key could also skip the part with a row's latest version.
            if data.rows_can_move or schema.key[0] not in (column.name for column in compared):
                condition = f"({key}) IN (SELECT {key} FROM {quoted(*data.name)} WHERE {condition})"
            query += f" WHERE {condition}"
        return (from_clickhouse(columns, piece) for piece in _joined(self._connection.stream(query, size=data.size)))


def _comparable(schema: Table, where: pa.Table) -> list[Column]:
    """Choose the columns that the server compares. It tells 0.0 from -0.0, and limits the size of a query."""
    given = [
        each for each in schema.columns if each.name in where.column_names and each.type not in ("float", "double")
    ]
    chosen, size = [], 0
    for column in sorted(given, key=lambda each: (each.name not in schema.key, where[each.name].nbytes)):
        if (size := size + where[column.name].nbytes) <= _MAX_FILTER_BYTES:
            chosen.append(column)
    return chosen


def _as_stored(rows: pa.Table) -> pa.Table:
    return pa.Table.from_arrays(list(map(to_clickhouse, rows.columns)), list(map(stored_name, rows.column_names)))


def _joined(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Join small pieces, and leave out empty ones."""
    held, size = [], 0
    for piece in filter(len, pieces):
        held.append(piece)
        if (size := size + piece.nbytes) >= _PIECE_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)
