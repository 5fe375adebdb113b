"""Keeps a table's secondary indexes like the source's, under the option `indexes`."""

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
    return tuple(
        kept.get(columns) or TableIndex(f"_tailrace_index_{os.urandom(6).hex()}", columns)
        for columns in wanted
        if names.issuperset(columns)
    )


def plan_with_indexes(
    writer: TableWriter, plan: SchemaPlan, old: DestinationTable, new: DestinationTable, change: Callable[[], None]
) -> None:
    """Plan to drop the indexes that only `old` has, then `change`, and then to create those that only `new` has."""
    before, after = ({index.name for index in table.indexes} for table in (old, new))
    for index in old.indexes:
        if index.name not in after:
            plan.call(writer.drop_index, old, index)
    change()
    for index in new.indexes:
        if index.name not in before:
            plan.call(writer.create_index, new, index)
