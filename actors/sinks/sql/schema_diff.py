"""Which columns and key a replica's table should have, after DDL or for rows with a definition of their own."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tailrace.actors.sinks.sql.url import TableSettings
from tailrace.actors.sinks.sql.values import kind_of
from tailrace.protocol.schema.effects import keeps_values
from tailrace.protocol.schema.table import Column, Table

Name = tuple[str, str]
"""A database or schema (empty in SQLite), and a table."""

_AS_TEXT = "as-text"


class DestinationTable(NamedTuple):
    """A table of the replica."""

    name: Name
    shape: Table
    """Its columns and key, under the source's names."""
    announced: Table | None = None
    """What DDL last said of it. The shape differs from this where handlers have changed the rows."""

    @property
    def source(self) -> str:
        return f"{self.shape.db}.{self.shape.name}"

    @property
    def key_places(self) -> list[int]:
        names = [column.name for column in self.shape.columns]
        return [names.index(name) for name in self.shape.key]

    @property
    def key_columns(self) -> list[Column]:
        return [self.shape.columns[place] for place in self.key_places]


class SchemaDiff(NamedTuple):
    shape: Table
    sources: Mapping[str, str]
    """The earlier name of each column that is not new."""

    def pairs(self, old: Table) -> list[tuple[Column, Column]]:
        was = {column.name: column for column in old.columns}
        return [(was[self.sources[new.name]], new) for new in self.shape.columns if new.name in self.sources]

    def dropped(self, old: Table) -> list[Column]:
        return [column for column in old.columns if column.name not in self.sources.values()]

    def added(self) -> list[Column]:
        return [column for column in self.shape.columns if column.name not in self.sources]

    def rekeys(self, old: Table) -> bool:
        return tuple(map(self.sources.get, self.shape.key)) != old.key


def settled(table: Table, settings: TableSettings) -> Table:
    """With `as-text` applied."""
    columns = (
        Column(column.name, "longtext", charset="utf8mb4", declared=_AS_TEXT)
        if settings.as_text and kind_of(column) != "bytes" and settings.wants_text(table.db, table.name, column.name)
        else column
        for column in table.columns
    )
    return table._replace(columns=tuple(columns))


def turns_to_text(old: Column, new: Column) -> bool:
    return new.declared == _AS_TEXT != old.declared


def widens(old: Column, new: Column) -> bool:
    """Whether `new` holds every value of `old` as it is. A replica's columns have no constraints to weigh."""
    bare = {"nullable": True, "generated": None, "auto_increment": False}
    return new.declared == _AS_TEXT or keeps_values(old._replace(**bare), new._replace(**bare))  # type: ignore[arg-type]


def exactly(old: Table, new: Table) -> SchemaDiff:
    """Columns are matched by name."""
    return SchemaDiff(new, {name: name for name in _names(new) if name in _names(old)})


def after_ddl(copy: DestinationTable, new: Table, sources: Sequence[str | None] | None) -> SchemaDiff:
    """Columns that a handler added stay, those that it removed stay away, and a key that it set stays."""
    old, announced = copy.shape, copy.announced
    held = _names(old)
    if sources is None:
        known = held | _names(announced) if announced else held
        sources = [each.name if each.name in known else None for each in new.columns]
    theirs = _names(announced) if announced else set(filter(None, sources))
    if not announced and theirs <= held and theirs:
        # No handler has removed or renamed a column, so any other declared one is the source's, and is dropped.
        theirs |= {each.name for each in old.columns if each.declared}
    columns, kept = [], {}
    for column, source in zip(new.columns, sources, strict=True):
        if source in held:
            kept[column.name] = source
        if source in held or source not in theirs:
            columns.append(column)
    for column in old.columns:
        if column.name not in theirs and column.name not in kept.values() and column.name not in _names(new):
            columns.append(column)
            kept[column.name] = column.name
    key = new.key
    if (announced and old.key != announced.key) or not set(old.key) <= theirs:
        renamed = {source: name for name, source in kept.items()}
        key = tuple(renamed[name] for name in old.key if name in renamed)
    shape = new._replace(columns=tuple(columns))
    return SchemaDiff(shape._replace(key=key if set(key) <= _names(shape) else ()), kept)


def for_rows(old: Table, new: Table, is_unused: Callable[[Column], bool]) -> SchemaDiff:
    """Rows only add and widen columns, since the next rows may have the earlier definition again."""
    offered = {column.name: column for column in new.columns}
    columns = []
    for held in old.columns:
        column = offered.pop(held.name, held)
        better = column != held and not _is_untyped(column)
        better = better and (
            (widens(held, column) and not _alike(held, column)) or (_is_untyped(held) and is_unused(held))
        )
        columns.append(column if better else held)
    return exactly(old, new._replace(columns=(*columns, *offered.values())))


def _alike(old: Column, new: Column) -> bool:
    return widens(new, old) and old.type == new.type


def _is_untyped(column: Column) -> bool:
    """As a column that a handler added is, in a batch where it has only None."""
    return column == Column(column.name, "longtext", charset="utf8mb4")


def _names(table: Table) -> set[str]:
    return {column.name for column in table.columns}
