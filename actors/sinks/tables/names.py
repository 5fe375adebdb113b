"""Chooses the destination's name for a new or renamed table, and protects the tables that others have created."""

from collections.abc import Mapping

from tailrace.actors.sinks.tables.plan import SchemaPlan
from tailrace.actors.sinks.tables.settings import fill_template
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Table
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName


def free_name(
    writer: TableWriter, tables: Mapping[TableName, DestinationTable], plan: SchemaPlan, source: TableName
) -> TableName:
    """Return the destination's name for a table. Raise if another table has it, or plan to drop that in a takeover."""
    name, shown = writer.name_for(*source), ".".join(source)
    if writer.is_reserved(name):
        raise TailraceError(
            f"{shown} has the name of one of Tailrace's own tables in {writer.name}.",
            code="table.reserved_name",
            hint="Leave it out with --tables '!*._tailrace_*', and run again.",
        )
    ours = [other for other, table in tables.items() if writer.same_name(table.name, name) and not table.shard]
    if others := [other for other in ours if other not in plan.tables]:
        template = "{db}_{table}" if others[0][0] != source[0] else "{table}_2"
        raise TailraceError(
            f"{shown} and {'.'.join(others[0])} would both be {writer.format_name(name)} in {writer.name}.",
            code="table.name_conflict",
            hint=f"To name it {fill_template(template, *source)}, add table={template} to the URL and run again.",
        )
    require_no_other_stream(writer, name, source)
    if not ours and writer.has_table(name):
        if not writer.settings.takeover:
            raise TailraceError(
                f"{writer.name} has a table {writer.format_name(name)} that this stream did not create.",
                code="table.already_exists",
                hint=f"Rename it. Or, to drop it and put {shown} there, add takeover=true to the URL.",
            )
        plan.call(writer.drop_table, name)
    return name


def require_no_other_stream(writer: TableWriter, name: TableName, source: TableName, *, shares: bool = False) -> None:
    """Raise if another stream writes this table. With `shares`, it may be a merged table if both streams have names.

    Not even a takeover drops such a table, because its stream would go on writing to the new one.
    """
    writer.lock_schema()
    for stream, tables in writer.other_streams().items():
        found = [table for table in tables.values() if writer.same_name(table.name, name)]
        if found and not (shares and stream and writer.stream_name and any(table.revision for table in found)):
            owner = f"the stream {stream!r}" if stream else "the stream without a name"
            raise TailraceError(
                f"{'.'.join(source)} would be {writer.format_name(name)} in {writer.name}, which {owner} writes.",
                code="table.other_stream",
                hint="To keep the tables apart, add a prefix to the URL, as in table=eu_{table}. To share the table, "
                "give both streams a --name and the merge handler, with a shard column and without its option stale.\n"
                "If that stream is gone for good, add "
                f"takeover=true to the URL, and {writer.describe_removal(stream)}",
            )


def protect_loaded_rows(writer: TableWriter, tables: Mapping[TableName, DestinationTable], schema: Table) -> None:
    """Refuse to take over what looks like this table's rows, such as a loaded dump. No snapshot of it follows."""
    table = DestinationTable(writer.name_for(schema.db, schema.name), schema)
    known = (*writer.reserved_names, *(own.name for own in tables.values()))
    if any(writer.same_name(table.name, each) for each in known) or not writer.has_table(table.name):
        return
    if writer.shares_columns(table) and writer.has_rows(table):
        raise TailraceError(
            f"{writer.name} has rows in {writer.format_name(table.name)}. A takeover drops them, and no snapshot "
            f"of {table.source} follows, so the table is unchanged.",
            code="table.takeover_drops_rows",
            hint=f"Rename it; or, in the destination, {writer.describe_step('drop', table)}",
        )
