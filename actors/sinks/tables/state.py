"""What a table destination stores about itself, beside its rows."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, TableIndex, TableName


class WriterState(NamedTuple):
    """A destination's checkpoint, and its tables by their source's names. `WriterState()` is an unused destination."""

    checkpoint: Checkpoint | None = None
    tables: Mapping[TableName, DestinationTable] = {}

    def to_json(self) -> str:
        """Return the state as text that a writer can store without looking into it."""
        return json.dumps((self.checkpoint, list(self.tables.values())))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Return the state for which `to_json` returned this text."""
        checkpoint, tables = json.loads(text)
        return cls(checkpoint and Checkpoint.of(checkpoint), decode_tables(tables))


def decode_tables(tables: list[Any]) -> dict[TableName, DestinationTable]:
    """Return the tables that JSON stored as these lists, by their source's names."""
    return {(table.schema.db, table.schema.name): table for table in (_table(*fields) for fields in tables)}


def _table(
    name: list[str],
    schema: list[Any],
    announced: list[Any] | None,
    is_stale: bool = False,
    is_frozen: bool = False,
    staging: list[Any] | None = None,
    indexes: Sequence[list[Any]] = (),
    has_row_repairs: bool = False,
    ignores_cascades: bool = False,
    revision: int = 0,
    shard_column: str = "",
    emptied_at: int = 0,
    has_unlisted_shards: bool = False,
    awaited: list[Any] | None = None,
) -> DestinationTable:
    return DestinationTable(
        _tuples(name),
        _schema(*schema),
        _schema(*announced) if announced else None,
        is_stale,
        is_frozen,
        _table(*staging) if staging else None,
        tuple(TableIndex(*_tuples(index)) for index in indexes),
        has_row_repairs,
        ignores_cascades,
        revision,
        shard_column,
        emptied_at,
        has_unlisted_shards,
        _schema(*awaited) if awaited else None,
    )


def _schema(db: str, name: str, columns: list[Any], *rest: Any) -> Table:
    return Table(db, name, tuple(Column(*_tuples(column)) for column in columns), *map(_tuples, rest))


def _tuples(value: Any) -> Any:
    """JSON stores a tuple as a list."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
