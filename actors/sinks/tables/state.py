"""What a table destination stores about itself, beside its rows."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from tailrace.protocol.position import Position
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName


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
        return cls(checkpoint and decode_checkpoint(checkpoint), decode_tables(tables))


def decode_checkpoint(fields: list[Any]) -> Checkpoint:
    """Return the checkpoint that JSON stored as this list."""
    checkpoint = Checkpoint(*fields)
    return checkpoint._replace(position=checkpoint.position and Position(*checkpoint.position))


def decode_tables(tables: list[Any]) -> dict[TableName, DestinationTable]:
    """Return the tables that JSON stored as these lists, by their source's names."""

    def decode(db: str, name: str, columns: list[Any], key: list[str]) -> Table:
        plain = (Column(*column) for column in columns)
        return Table(db, name, tuple(column._replace(labels=tuple(column.labels)) for column in plain), tuple(key))

    return {
        (schema[0], schema[1]): DestinationTable(tuple(name), decode(*schema), announced and decode(*announced))
        for name, schema, announced in tables
    }
