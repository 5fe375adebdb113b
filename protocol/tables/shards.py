"""Presents each shard of a merged table to a table destination as a table of its own.

`merge` gives a shard's events the merged table's name, and marks them with the shard. The functions here give them a
name that stands for the shard, and turn its DDL back into that of an ordinary table.
"""

from tailrace.protocol.batch.records import DdlRecord, SnapshotEnd
from tailrace.protocol.schema.cascade import Cascade, CascadeStep
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table

_SEPARATOR = "\0"
"""No name in MySQL has this character."""


def shard_name(merged: Name, column: str, shard: str) -> Name:
    """Return the name that stands for the rows of a merged table that have the value `shard` in `column`."""
    return merged[0], _SEPARATOR.join((merged[1], column, shard))


def merged_name(name: Name) -> Name:
    """Return the name of a shard's merged table. Any other name is returned as it is."""
    return name[0], name[1].partition(_SEPARATOR)[0]


def shard_in(name: Name) -> tuple[str, str] | None:
    """Return the column and the value that `shard_name` was given, or None if this is not the name of a shard."""
    parts = name[1].split(_SEPARATOR, 2)
    return (parts[1], parts[2]) if len(parts) == 3 else None


def label_of(name: Name) -> str:
    """Return the name of a table or a shard, for messages."""
    shard = shard_in(name)
    return ".".join(merged_name(name)) + (f" (shard {shard[1]})" if shard else "")


def without_mark(definition: Table) -> Table:
    """Return a definition that no longer names its shard."""
    return definition._replace(columns=tuple(each._replace(shard=None) for each in definition.columns))


def shard_definition(definition: Table) -> Table:
    """Return the definition of a shard's rows under the shard's name. Any other is returned as it is."""
    for column in definition.columns:
        if column.shard is not None:
            return without_mark(definition)._replace(name=shard_name(definition[:2], column.name, column.shard)[1])
    return definition


def shard_ddl(ddl: DdlRecord) -> DdlRecord:
    """Return a shard's DDL as that of a table with the shard's name. Any other is returned as it is."""
    if not (ddl.db and ddl.table and (outcome := ddl.outcome) and (shard := outcome.shard)):
        return ddl
    merged = ddl.db, ddl.table
    ddl = ddl._replace(table=shard_name(merged, shard.column, shard.name)[1])
    if isinstance(ddl, SnapshotEnd):
        return ddl._replace(packed_outcome=None)
    outcome = outcome._replace(
        definition=outcome.definition and without_mark(outcome.definition),
        exists=shard.exists,
        renamed_from=shard_name(merged, shard.column, shard.renamed_from) if shard.renamed_from else None,
        shard=None,
    )
    return ddl._replace(op=shard.op, packed_outcome=outcome.pack())


def shard_cascade(cascade: Cascade, by_shard: set[Name]) -> Cascade:
    """Return the cascade with shards as the targets of its steps into these merged tables."""

    def retargeted(step: CascadeStep) -> CascadeStep:
        if step.shard and step.target and step.target in by_shard:
            return step._replace(target=shard_name(step.target, *step.shard))
        return step

    return cascade._replace(steps=tuple(map(retargeted, cascade.steps)))
