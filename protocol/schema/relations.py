"""This module finds the foreign keys that refer to a table, and keeps them right when DDL changes that table."""

from typing import Protocol

from tailrace.protocol.schema.alteration import Alteration
from tailrace.protocol.schema.altered_keys import following
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.definition import Definition, ForeignKey
from tailrace.protocol.schema.dialect import Dialect, lower
from tailrace.protocol.schema.foreign_keys import Keys, has_index, has_support, with_keys
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.types import INTEGERS


class _Tables(Protocol):
    """The part of the catalog that `Relations` uses."""

    dialect: Dialect

    def definition(self, db: str, name: str) -> Definition | None: ...
    def set_foreign_keys(self, db: str, name: str, keys: Keys) -> None: ...


class Relations:
    """An index of the catalog's foreign keys by parent. A key refers to a name, whichever table has it."""

    def __init__(self, catalog: _Tables) -> None:
        self._catalog = catalog
        self._folded = catalog.dialect.folded_name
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
        """List the known foreign keys that act on changes to a table, each with the table that has it."""
        table = self._catalog.definition(*parent)
        return [(child, key) for child, key in self._pairs(parent) if not table or _is_attached(child, key, table)]

    def completed(self, table: Definition, keys: Keys) -> Definition:
        """Give a table these keys. One that names no parent columns gets those of the parent's primary key."""
        found = []
        for key in keys or ():
            parent = table if self._folded(key.parent) == self._folded(table[:2]) else None
            parent = parent or self._catalog.definition(*key.parent)
            primary = (index for index in (parent.indexes if parent else ()) if index.name == "PRIMARY")
            columns = key.parent_columns or tuple(part.column or "" for index in primary for part in index.parts)
            if len(columns) != len(key.columns):
                return with_keys(table, None)
            found.append(key._replace(parent_columns=columns))
        return with_keys(table, keys and tuple(found))

    def follow(self, old: Name, new: Name, before: Definition | None, change: Alteration) -> None:
        """Apply ALTER TABLE or RENAME TABLE to the keys that refer to the table. `before` is its old definition."""
        columns = change.column_renames()
        if (before and has_support(before) is False) or not (columns or old != new or change.unsupported):
            return
        if change.unsupported or change.may_lose_keys or not self._keys_follow(old, before, change):
            self.forget_children(old)
        for child in self._tables_below(old):
            own = self._keys_to(old, child)
            keys = tuple(following(key, new, columns) if key in own else key for key in child.foreign_keys or ())
            self._catalog.set_foreign_keys(child.db, child.name, keys)

    def _keys_follow(self, name: Name, parent: Definition | None, change: Alteration) -> bool:
        """Return whether the server certainly applies a rename of the table, or of its columns, to its children."""
        if parent and has_support(parent) is None:
            return False
        pairs, columns = self._pairs(name), change.column_renames()
        renamed = {column for _, key in pairs for column in key.parent_columns if lower(column) in columns}
        if not renamed:
            return True
        if self._catalog.dialect.is_mysql57:  # It needs the same spelling.
            return parent is not None and renamed <= {column.name for column in parent.columns}
        if change.mariadb and (change.dropped_indexes or change.dropped_constraints):
            return False
        # One key that does not fit can keep MariaDB from attaching the others.
        return parent is None or all(_is_attached(child, key, parent) for child, key in pairs)

    def forget_detached(self, parent: Definition) -> None:
        """Forget the keys of a table's children if one has lost its index there. MariaDB may then drop any of them."""
        if parent.mariadb and not all(has_index(parent, key.parent_columns) for _, key in self._pairs(parent[:2])):
            self.forget_children(parent[:2])

    def forget_children(self, parent: Name) -> None:
        """Mark as unknown the foreign keys of each table that refers to this one."""
        for child in self._tables_below(parent):
            self._catalog.set_foreign_keys(child.db, child.name, None)

    def _pairs(self, parent: Name) -> list[tuple[Definition, ForeignKey]]:
        return [(child, key) for child in self._tables_below(parent) for key in self._keys_to(parent, child)]

    def _tables_below(self, parent: Name) -> list[Definition]:
        names = sorted(self._children.get(self._folded(parent), ()))
        return [child for name in names if (child := self._catalog.definition(*name))]

    def _keys_to(self, parent: Name, child: Definition) -> list[ForeignKey]:
        return [key for key in child.foreign_keys or () if self._folded(key.parent) == self._folded(parent)]


def _is_attached(child: Definition, key: ForeignKey, parent: Definition) -> bool:
    """Return whether a key acts on the table with its parent's name. With foreign_key_checks=0, that may not fit it.

    MySQL allows only a table of another engine. MariaDB also allows one without the index, or with other types.
    """
    if has_support(parent) is False:
        return False
    if not parent.mariadb:
        return True
    if not has_index(parent, key.parent_columns):
        return False
    ours, theirs = ({lower(column.name): column for column in table.columns} for table in (child, parent))
    return not any(
        _differ(ours[lower(a)], theirs[lower(b)]) for a, b in zip(key.columns, key.parent_columns, strict=True)
    )


def _differ(one: Column, other: Column) -> bool:
    """Return whether InnoDB certainly cannot compare two columns."""
    if one.type in INTEGERS and other.type in INTEGERS:
        return (one.type, one.unsigned) != (other.type, other.unsigned)
    texts = [column.charset for column in (one, other) if column.type in ("char", "varchar")]
    return len(set(texts)) > 1 or (len(texts) == 1 and (one.type in INTEGERS or other.type in INTEGERS))
