"""This module works out a table's own foreign keys after DDL on it, and names them as the server does."""

from collections.abc import Iterable, Mapping, Sequence

from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.definition import Definition, ForeignKey
from tailrace.protocol.schema.dialect import Dialect, lower
from tailrace.protocol.schema.indexes import IndexClause, read_index
from tailrace.protocol.schema.tokens import Tokens

Keys = tuple[ForeignKey, ...] | None
"""A table's foreign keys in the order of their names, or None if they are not known."""

_INFIX = "_ibfk_"


def with_added(table: Definition, kept: Keys, clauses: Sequence[IndexClause], dialect: Dialect) -> Keys:
    """Return the keys that a table keeps, and those that a statement's clauses add to it."""
    if kept is None:
        return None
    if table.engine not in (None, "innodb"):
        return ()
    spelled = {lower(column.name): column.name for column in table.columns}
    prefix = table.name + _INFIX
    suffixes = [key.name.removeprefix(prefix) for key in table.foreign_keys or () if key.name.startswith(prefix)]
    number = max((int(each) for each in suffixes if each.isascii() and each.isdigit()), default=0)
    keys = list(kept)
    for clause in clauses:
        if not (reference := clause.reference):
            continue
        name = reference.constraint or (clause.name if dialect.mariadb else None)
        if name is None:
            number += 1
            name = f"{prefix}{number}"
        columns = tuple(spelled[lower(part.column or "")] for part in clause.parts)
        if not reference.columns:
            return None
        parent = reference.db or table.db, reference.table
        keys.append(ForeignKey(name, columns, parent, reference.columns, reference.on_delete, reference.on_update))
    return in_order(keys)


def read_printed(tokens: Tokens, db: str) -> Keys:
    """Parse the foreign keys in the output of SHOW CREATE TABLE, whatever its columns are."""
    tokens.skip_to(("(",))
    tokens.expect("(")
    keys = []
    for _ in tokens.comma_separated():
        if tokens.at("CONSTRAINT") and (clause := read_index(tokens)) and (reference := clause.reference):
            columns, parent = tuple(part.column or "" for part in clause.parts), (reference.db or db, reference.table)
            keys.append(ForeignKey(reference.constraint or "", columns, parent, *reference[2:5]))
        tokens.skip_to((",", ")"))
    tokens.expect(")")
    return in_order(keys)


def moved(table: Definition, new: Name) -> Definition:
    """Rename a table. The names that were generated for its foreign keys change with it."""
    prefix = table.name + _INFIX
    keys = table.foreign_keys and in_order(
        key._replace(name=new[1] + key.name.removeprefix(table.name)) if key.name.startswith(prefix) else key
        for key in table.foreign_keys
    )
    return table._replace(db=new[0], name=new[1], foreign_keys=keys)


def renamed(columns: Iterable[str], new_names: Mapping[str, str]) -> tuple[str, ...]:
    """Return the columns' new names, which `new_names` has by their old names in lower case."""
    return tuple(new_names.get(lower(column), column) for column in columns)


def in_order(keys: Iterable[ForeignKey]) -> tuple[ForeignKey, ...]:
    """Sort foreign keys by name."""
    return tuple(sorted(keys))
