"""Reads a destination's tables as one stream has them. Of a merged table, that is the rows of its own shards."""

from collections import defaultdict
from collections.abc import Iterator

from tailrace.actors.sinks.tables.merged import entries_of_others, latest_entry
from tailrace.actors.sinks.tables.writer import ReadableTableWriter
from tailrace.protocol.schema.context import Name
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.protocol.tables.shards import merged_name
from tailrace.protocol.tables.values import RowSet


def stored_tables(writer: ReadableTableWriter) -> dict[Name, DestinationTable]:
    """Return the stream's tables. A merged one has its present columns, and is stale unless each shard is exact."""
    tables, inexact = dict[Name, DestinationTable](), defaultdict[Name, list[DestinationTable]](list)
    for name, table in writer.read_tables().items():
        if not table.shard:
            tables[name] = table
        elif not table.is_exact:
            inexact[merged_name(name)].append(table)
    for name, table in tables.items():
        if table.revision and (latest := latest_entry((table, *entries_of_others(writer, table.name)))):
            tables[name] = table._replace(
                schema=latest.schema._replace(db=name[0], name=name[1]),
                is_stale=bool(inexact[name]),
                is_frozen=any(shard.is_frozen for shard in inexact[name]),
            )
    return tables


def stored_rows(writer: ReadableTableWriter, table: DestinationTable) -> Iterator[RowSet]:
    """Yield the stream's rows of a table. A shard's name starts with that of its stream."""
    if not (table.revision and writer.stream_name):
        yield from writer.read_rows(table)
        return
    others = entries_of_others(writer, table.name)
    foreign, prefix = {each.shard[1] for each in others if each.shard}, f"{writer.stream_name}."
    for rows in writer.read_rows(table):
        (shards,) = rows.select([table.shard_column]).values
        if any(wanted := [str(shard).startswith(prefix) and shard not in foreign for shard in shards]):
            yield rows.where(wanted)
