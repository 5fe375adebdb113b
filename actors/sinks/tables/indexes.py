"""Keeps a table's secondary indexes: those that cascades need, and the source's under the option `indexes`."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence

from tailrace.actors.sinks.tables.plan import SchemaPlan
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff, TableIndex


def indexes_after(
    writer: TableWriter, table: DestinationTable, diff: SchemaDiff, wanted: Sequence[tuple[str, ...]] | None
) -> tuple[TableIndex, ...]:
    """Return the table's indexes after `diff`. `wanted` lists the columns of the source's indexes, if it is known."""
    renamed = {old: new for new, old in diff.sources.items()}
    kept = {
        columns: index._replace(columns=columns)
        for index in table.indexes
        if all(columns := tuple(renamed.get(name, "") for name in index.columns))
    }
    if wanted is None or not (writer.settings.copies_indexes and writer.keeps_indexes):
        return tuple(kept.values())
    names = {column.name for column in diff.schema.columns}
    needed = (columns for columns, index in kept.items() if index.for_cascades)
    return tuple(
        kept.get(columns) or _new_index(columns)
        for columns in dict.fromkeys((*wanted, *needed))
        if names.issuperset(columns)
    )


def with_lookup(table: DestinationTable, columns: tuple[str, ...]) -> DestinationTable:
    """Return the table with an index for cascades on these columns, unless its key or an index starts with them."""
    existing = [table.schema.key, *(index.columns for index in _existing(table))]
    if any(set(each[: len(columns)]) == set(columns) for each in existing):
        return table
    if not {column.name for column in table.schema.columns}.issuperset(columns):
        return table
    others = (index for index in table.indexes if index.columns != columns)
    return table._replace(indexes=(*others, _new_index(columns)._replace(for_cascades=True)))


def _new_index(columns: tuple[str, ...]) -> TableIndex:
    return TableIndex(f"_tailrace_index_{os.urandom(6).hex()}", columns)


def _existing(table: DestinationTable) -> list[TableIndex]:
    return [index for index in table.indexes if index.for_cascades or not table.is_staging]


def plan_with_indexes(
    writer: TableWriter,
    plan: SchemaPlan,
    old: DestinationTable,
    new: DestinationTable,
    change: Callable[[], None] = lambda: None,
) -> None:
    """Plan to drop the indexes that only `old` has, then `change`, and then to create those that only `new` has."""
    if new.shard:
        change()
        for index in (index for index in new.indexes if index not in old.indexes):
            # A merged table's indexes serve all shards. So they are named by their columns, and never dropped.
            digest = hashlib.sha256(json.dumps((new.name, index.columns)).encode()).hexdigest()
            plan.call(writer.lock_schema)
            plan.call(writer.create_index, new, index._replace(name=f"_tailrace_index_{digest[:12]}"))
        return
    before, after = ({index.name for index in _existing(table)} for table in (old, new))
    for index in _existing(old):
        if index.name not in after:
            plan.call(writer.drop_index, old, index)
    change()
    for index in _existing(new):
        if index.name not in before:
            plan.call(writer.create_index, new, index)
