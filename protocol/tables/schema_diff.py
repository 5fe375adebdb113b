"""Decides which columns and key a destination's table has after DDL, or for rows with a definition of their own."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tailrace.protocol.schema.effects import keeps_values
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.column_options import option_of
from tailrace.protocol.tables.shards import merged_name, shard_in
from tailrace.protocol.tables.values import AS_TEXT

TableName = tuple[str, str]
"""A database or schema, which is empty where there is none, and a table in it."""
STAGING_PREFIX = "_tailrace_staging_"


class TableIndex(NamedTuple):
    """A secondary index that Tailrace has created. It is never unique. It is stored by field order."""

    name: str
    """Its name in the destination, which no other index there has."""
    columns: tuple[str, ...]
    for_cascades: bool = False
    """Cascades look up their rows with it, so it stays as long as its columns do."""


class DestinationTable(NamedTuple):
    """A table that Tailrace has created in a destination. It is stored by field order."""

    name: TableName
    """Its name in the destination."""
    schema: Table
    """Its columns and key, under the source's names."""
    announced: Table | None = None
    """The definition that DDL last gave it. `schema` differs from this where handlers have changed the rows."""
    is_stale: bool = False
    """Its rows may differ from the source's, until a snapshot that has not yet started replaces them."""
    is_frozen: bool = False
    """It cannot take the source's changes, so it stays as it is until a snapshot replaces it."""
    staging: "DestinationTable | None" = None
    """The table that a repeated snapshot is filling, and that then replaces this one's columns and rows."""
    indexes: tuple[TableIndex, ...] = ()
    """Its secondary indexes. In a staging table, only those for cascades exist before it replaces the table."""
    has_row_repairs: bool = False
    """Some of its rows were requested by key since its last snapshot, and may still be missing."""
    ignores_cascades: bool = False
    """The destination last wrote it under `cascades=false`."""
    revision: int = 0
    """In a merged table whose shards have entries of their own, this starts at 1, and rises with each change to it."""
    shard_column: str = ""
    """The column that tells the shards of such a table apart."""
    emptied_at: int = 0
    """The last revision with which a merged table lost all its rows."""
    has_unlisted_shards: bool = False
    """A merged table was once written as a whole, so it may have rows of shards that have no entry."""
    awaited: Table | None = None
    """The schema of a frozen shard, which the merged table cannot take until other shards have changed."""

    @property
    def shard(self) -> tuple[str, str] | None:
        """If this entry stands for only some rows of the table `name`, the column and the value that they have."""
        return None if self.is_staging else shard_in(self.schema[:2])

    @property
    def source(self) -> str:
        """The source table's name, for messages."""
        return ".".join(merged_name(self.schema[:2]))

    @property
    def is_staging(self) -> bool:
        """Whether it is another table's staging table."""
        return self.name[1].startswith(STAGING_PREFIX)

    @property
    def is_exact(self) -> bool:
        """Whether it needs no snapshot, and is in no repeated one."""
        return not (self.is_stale or self.staging)

    def writable(self) -> "list[DestinationTable]":
        """Return the tables that take the source's changes: this one unless it is frozen, and its staging table."""
        return [table for table in (self, self.staging) if table and not table.is_frozen]

    @property
    def key_indexes(self) -> list[int]:
        """The index in a row of each column of the key."""
        return list(map([column.name for column in self.schema.columns].index, self.schema.key))

    @property
    def key_columns(self) -> list[Column]:
        """The key's columns, in the key's order."""
        return [self.schema.columns[index] for index in self.key_indexes]


class SchemaDiff(NamedTuple):
    """A table's new schema, and the earlier name of each of its columns that is not new."""

    schema: Table
    sources: Mapping[str, str]
    fills: Mapping[str, object] = {}
    """The value that existing rows get in each new column, as `TableWriter.encode` gives it. Others get NULL."""

    def pairs(self, old: Table) -> list[tuple[Column, Column]]:
        """Return each column that stays, as it was in `old` and as it will be."""
        was = {column.name: column for column in old.columns}
        return [(was[self.sources[new.name]], new) for new in self.schema.columns if new.name in self.sources]

    def dropped(self, old: Table) -> list[Column]:
        """Return the columns of `old` that go."""
        return [column for column in old.columns if column.name not in self.sources.values()]

    def added(self) -> list[Column]:
        """Return the new columns."""
        return [column for column in self.schema.columns if column.name not in self.sources]

    def changes_key(self, old: Table) -> bool:
        """Return whether the key has other columns than that of `old`. A renamed column is the same column."""
        return tuple(map(self.sources.get, self.schema.key)) != old.key


def widens(old: Column, new: Column) -> bool:
    """Return whether `new` holds every value of `old` unchanged. A destination's columns have no constraints."""
    bare = {"nullable": True, "generated": None, "auto_increment": False}
    return new.declared == AS_TEXT or keeps_values(old._replace(**bare), new._replace(**bare))  # type: ignore[arg-type]


def diff_by_name(old: Table, new: Table) -> SchemaDiff:
    """Return the change to exactly `new`, with columns matched by name."""
    return SchemaDiff(new, {name: name for name in _names(new) if name in _names(old)})


def diff_for_ddl(table: DestinationTable, new: Table, sources: Sequence[str | None] | None) -> SchemaDiff:
    """Return the change for DDL. It keeps what handlers did: their added columns, removed columns and key."""
    old, announced = table.schema, table.announced
    existing = _names(old)
    if sources is None:
        known = existing | _names(announced) if announced else existing
        sources = [each.name if each.name in known else None for each in new.columns]
    from_source = _names(announced) if announced else set(filter(None, sources))
    if not announced and from_source <= existing and from_source:
        # No handler has removed or renamed a column, so any other declared one is the source's, and is dropped.
        from_source |= {each.name for each in old.columns if each.declared}
    columns, kept = [], {}
    for column, source in zip(new.columns, sources, strict=True):
        if source in existing:
            kept[column.name] = source
        if source in existing or source not in from_source:
            columns.append(column)
    for column in old.columns:
        if column.name not in from_source and column.name not in kept.values() and column.name not in _names(new):
            columns.append(column)
            kept[column.name] = column.name
    key = new.key
    if (announced and old.key != announced.key) or not set(old.key) <= from_source:
        renamed = {source: name for name, source in kept.items()}
        key = tuple(renamed[name] for name in old.key if name in renamed)
    schema = new._replace(columns=tuple(columns))
    return SchemaDiff(schema._replace(key=key if set(key) <= _names(schema) else ()), kept)


def diff_for_rows(old: Table, new: Table, is_unused: Callable[[Column], bool]) -> SchemaDiff:
    """Return the change for rows defined by `new`. It narrows no column, since later rows may fit `old` again."""
    offered = {column.name: column for column in new.columns}
    columns = []
    for existing in old.columns:
        column = offered.pop(existing.name, existing)
        is_offered = column != existing and not is_untyped(column)
        is_better = is_offered and (
            option_of(column) != option_of(existing)
            or _is_wider(existing, column)
            or (is_untyped(existing) and is_unused(existing))
        )
        columns.append(column if is_better else existing)
    return diff_by_name(old, new._replace(columns=(*columns, *offered.values())))


def _is_wider(old: Column, new: Column) -> bool:
    return widens(old, new) and not (widens(new, old) and old.type == new.type)


def is_untyped(column: Column) -> bool:
    """Return whether this may be a column that a handler added, in a batch where all its values are None."""
    return column == Column(column.name, "longtext", charset="utf8mb4")


def _names(table: Table) -> set[str]:
    return {column.name for column in table.columns}
