"""Turns the schema changes of a commit into intents. What a destination cannot do in place is done by a rewrite."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, NamedTuple, Self

import msgpack
import pyarrow as pa

from tailrace.actors.sinks.arrow.changes import ChangeBuffer, marked, matching
from tailrace.actors.sinks.arrow.interface import ArrowTables, Intent
from tailrace.actors.sinks.arrow.record import compressed, decompressed
from tailrace.actors.sinks.arrow.reshaping import ROW_ID, reshape
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableName

Action = Literal["create", "drop", "rename", "alter", "swap", "delete_shard", "update_shard", "replace_shard"]


class TableStep(NamedTuple):
    """One schema change. It is stored by field order. `create` also empties a table that exists."""

    action: Action
    table: DestinationTable
    """The table as the destination has it before the step."""
    other: DestinationTable | None = None
    """The table after `rename` or `alter`, or the staging table of `swap` or `replace_shard`."""
    sources: Mapping[str, str] = {}
    values: Mapping[str, object] = {}
    """These two are the arguments of `reshape`."""
    shard: tuple[str, str] | None = None

    def pack(self) -> str:
        """Return the step as text."""
        table, other = (each and (each.name, each.schema.pack()) for each in (self.table, self.other))
        return compressed(msgpack.packb((self.action, table, other, dict(self.sources), dict(self.values), self.shard)))

    @classmethod
    def unpack(cls, text: str) -> Self:
        """Reverse `pack`."""
        action, *tables, sources, values, shard = msgpack.unpackb(decompressed(text), use_list=False)
        table, other = (each and DestinationTable(each[0], Table.unpack(each[1])) for each in tables)
        return cls(action, table, other, sources, values, shard)


def named_only(name: TableName) -> DestinationTable:
    """Return a table for a step that needs only its name."""
    return DestinationTable(name, Table(*name, ()))


def shard_match(shard: tuple[str, str] | None) -> pa.Table | None:
    """Return the `match` that finds a shard's rows."""
    return pa.table({shard[0]: pa.array([shard[1]], pa.string())}) if shard else None


class StepPreparer:
    """Prepares steps. `fit` does what `reshape` does for a table's columns, and refuses what the table cannot store."""

    def __init__(self, tables: ArrowTables, fit: Callable[..., pa.Table]) -> None:
        self._tables, self._fit = tables, fit

    def prepare(self, packed: str) -> Intent | None:
        """Return the intent for a step, or None if there is nothing to do."""
        step, tables = TableStep.unpack(packed), self._tables
        table, other = step.table, step.other
        if step.action == "create":
            return tables.prepare_replace(table, iter(()))
        # A table that a user has dropped stays missing, and is repaired as such.
        if not tables.table_exists(table.name):
            return None
        if step.action == "drop" or (step.action in ("swap", "replace_shard") and not self._exists(other)):
            return tables.prepare_drop(table.name)
        if step.action.endswith("_shard"):
            return self._change_shard(step)
        assert other
        if step.action == "rename":
            return tables.prepare_rename(table.name, other.name)
        if step.action == "swap":
            return tables.prepare_swap(table, other) or tables.prepare_replace(
                other._replace(name=table.name), self._scan(other)
            )
        return self._alter(table, other, step.sources, step.values)

    def _exists(self, table: DestinationTable | None) -> bool:
        return bool(table and self._tables.table_exists(table.name))

    def _alter(
        self, old: DestinationTable, new: DestinationTable, sources: Mapping[str, str], fills: Mapping[str, Any]
    ) -> Intent:
        needs_ids = ROW_ID in new.schema.columns and ROW_ID not in old.schema.columns
        if not needs_ids and (intent := self._tables.prepare_alter(old, SchemaDiff(new.schema, sources, fills))):
            return intent
        rows = (self._fit(new, piece, old.schema.columns, sources, fills) for piece in self._scan(old))
        return self._tables.prepare_replace(new, rows)

    def _change_shard(self, step: TableStep) -> Intent | None:
        """Delete all rows of the shard, and add those that take their place."""
        table, columns = step.table, step.table.schema.columns
        found_by = [each for each in columns if each.name in (*table.schema.key, *(step.shard or ())[:1])]
        with closing(ChangeBuffer()) as buffer:
            for keys in self._scan(table, step.shard, found_by):
                buffer.add(table, marked(reshape(keys, found_by, columns), deleted=True))
            if step.action == "update_shard":
                sources = {column.name: column.name for column in columns} | dict(step.sources)
                for rows in self._scan(table, step.shard):
                    buffer.add(table, marked(self._fit(table, rows, columns, sources, step.values), deleted=False))
            elif step.other:
                for rows in self._scan(step.other):
                    buffer.add(table, marked(self._fit(table, rows, step.other.schema.columns), deleted=False))
            return self._tables.prepare_changes(table, changes) if (changes := buffer.of(table)) else None

    def _scan(
        self, table: DestinationTable, shard: tuple[str, str] | None = None, columns: Sequence[Column] = ()
    ) -> Iterator[pa.Table]:
        match = shard_match(shard)
        pieces = (matching(rows, match) for rows in self._tables.scan(table, columns or table.schema.columns, match))
        return (rows for rows in pieces if rows.num_rows)
