"""This module finds the foreign keys that refer to a table, and keeps them right when DDL changes that table."""

from collections.abc import Mapping
from typing import Protocol

from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.definition import Definition, ForeignKey
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.foreign_keys import Keys, renamed


class _Tables(Protocol):
    """The part of the catalog that `Relations` uses."""

    dialect: Dialect

    def definition(self, db: str, name: str) -> Definition | None: ...
    def set_foreign_keys(self, db: str, name: str, keys: Keys) -> None: ...


class Relations:
    """An index of the catalog's foreign keys by parent. A key refers to a name, whichever table has it."""

    def __init__(self, catalog: _Tables) -> None:
        self._catalog = catalog
        self._children: dict[Name, set[Name]] = {}
        self._parents: dict[Name, set[Name]] = {}
        self.unknown: set[Name] = set()
        """The case-folded names of the tables whose foreign keys are not known."""

    def record(self, table: Name, keys: Keys) -> None:
        """Record a table's current keys. A name that is not a table's has none."""
        child = self._folded(table)
        for parent in self._parents.pop(child, ()):
            self._children[parent].remove(child)
            if not self._children[parent]:
                del self._children[parent]
        (self.unknown.add if keys is None else self.unknown.discard)(child)
        for parent in (self._folded(key.parent) for key in keys or ()):
            self._parents.setdefault(child, set()).add(parent)
            self._children.setdefault(parent, set()).add(child)

    def children_of(self, parent: Name) -> list[tuple[Definition, ForeignKey]]:
        """List the known foreign keys that refer to a table, each with the table that has it."""
        tables = self._tables_below(parent)
        return [(child, key) for child in tables for key in child.foreign_keys or () if self._refers(key, parent)]

    def follow(self, old: Name, new: Name, columns: Mapping[str, str]) -> None:
        """Make the keys that refer to a table follow its new name, and the new names of its columns."""
        for child in self._tables_below(old):
            keys = tuple(
                key._replace(parent=new, parent_columns=renamed(key.parent_columns, columns))
                if self._refers(key, old)
                else key
                for key in child.foreign_keys or ()
            )
            self._catalog.set_foreign_keys(child.db, child.name, keys)

    def forget_children(self, parent: Name) -> None:
        """Mark as unknown the foreign keys of each table that refers to this one."""
        for child in self._tables_below(parent):
            self._catalog.set_foreign_keys(child.db, child.name, None)

    def _tables_below(self, parent: Name) -> list[Definition]:
        names = sorted(self._children.get(self._folded(parent), ()))
        return [child for name in names if (child := self._catalog.definition(*name))]

    def _refers(self, key: ForeignKey, parent: Name) -> bool:
        return self._folded(key.parent) == self._folded(parent)

    def _folded(self, name: Name) -> Name:
        return self._catalog.dialect.folded(name[0]), self._catalog.dialect.folded(name[1])
