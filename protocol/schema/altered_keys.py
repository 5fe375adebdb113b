"""This module works out a table's own foreign keys after ALTER TABLE or RENAME TABLE."""

from collections.abc import Sequence

from tailrace.protocol.schema import foreign_keys
from tailrace.protocol.schema.alteration import Alteration
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.definition import Definition, ForeignKey
from tailrace.protocol.schema.dialect import Dialect, lower
from tailrace.protocol.schema.foreign_keys import UNNAMED, Keys, renamed
from tailrace.protocol.schema.references import Reference


def altered_keys(old: Definition, new: Definition, change: Alteration) -> Keys:
    """Return the keys of `new`, which is `old` after the statement, under its new name."""
    if old.foreign_keys is None:
        return None
    dialect, columns = change.dialect, change.column_renames()
    kept, named = _kept(old.foreign_keys, change), _named(old.name, old.foreign_keys, change)
    added = None if named is None else foreign_keys.added(new, named, dialect)
    if kept is None or added is None:
        return None
    if (kept or added) and change.may_lose_keys:
        return None

    def refers_to(key: ForeignKey, table: Definition) -> bool:
        return dialect.folded_name(key.parent) == dialect.folded_name(table[:2])

    # Servers differ in whether a new key to the table itself means the old names or the new ones.
    changing = {name for pair in columns.items() for name in map(lower, pair)}
    for key in (each for each in added if refers_to(each, old) or refers_to(each, new)):
        if old[:2] != new[:2] or not changing.isdisjoint(map(lower, key.parent_columns)):
            return None
    # InnoDB may miss the rename of a column: in MySQL 5.7 if the key spells it otherwise, and in MariaDB if the key
    # refers to its own table and has lost the index there.
    fragile = [name for key in kept if dialect.is_mysql57 for name in key.columns]
    fragile += (name for key in kept if refers_to(key, old) for name in key.parent_columns)
    if not dialect.has_data_dictionary and not columns.keys().isdisjoint(map(lower, fragile)):
        return None
    kept = tuple(following(key, new[:2], columns) if refers_to(key, old) else key for key in kept)
    kept = tuple(key._replace(columns=renamed(key.columns, columns)) for key in kept)
    # With foreign_key_checks=0, MariaDB lets a key's index be dropped. Whether the key stays depends on the algorithm.
    if dialect.mariadb and not all(foreign_keys.has_index(new, key.columns) for key in kept):
        return None
    return tuple(
        key._replace(name=foreign_keys.name_after_rename(key.name, old.name, new.name, dialect))
        for key in (*kept, *added)
    )


def following(key: ForeignKey, parent: Name, columns: dict[str, str]) -> ForeignKey:
    """Return a key after its parent has got this name, and the parent's columns these."""
    return key._replace(parent=parent, parent_columns=renamed(key.parent_columns, columns))


def _kept(keys: Sequence[ForeignKey], change: Alteration) -> Keys:
    dropped = {*change.dropped_foreign_keys, *change.dropped_constraints}
    names = {lower(key.name) for key in keys}
    missing = dropped - names
    if missing and UNNAMED in names:
        return None
    if any(name in missing and not may_lack for name, may_lack in change.dropped_foreign_keys.items()):
        return None
    if change.may_ignore_drops and not change.dialect.has_data_dictionary:
        return None
    if change.mariadb and names & change.dropped_constraints:  # With ALGORITHM=COPY, the key stays.
        return None
    return tuple(key for key in keys if lower(key.name) not in dropped)


def _named(table: str, keys: Sequence[ForeignKey], change: Alteration) -> list[tuple[str, Reference]] | None:
    """Return the clauses that take effect, each with its key's name, or None if it is not certain which they are."""
    dialect = change.dialect
    generated = foreign_keys.generated_names(table, keys, dialect)
    taken = {lower(key.name) for key in keys}
    named: list[tuple[str, Reference]] = []
    # If it rebuilds the table in place, InnoDB starts again at 1. The statement then fails unless that name is free.
    first = next(foreign_keys.generated_names(table, (), dialect))
    is_numbered = (
        dialect.has_data_dictionary
        or lower(first) in taken - change.dropped_foreign_keys.keys()
        or first == next(foreign_keys.generated_names(table, keys, dialect))
    )
    for reference in (clause.reference for clause in change.indexes if clause.reference):
        sought = lower(reference.index_name or reference.constraint or reference.columns[0])
        if reference.if_not_exists and sought in taken:
            continue
        if reference.if_not_exists and UNNAMED in taken:
            return None
        taken.add(sought)
        if dialect.is_mysql57 and reference.has_match:  # Only ALGORITHM=INPLACE keeps the rules after it.
            return None
        name = foreign_keys.given_name(reference, dialect)
        if _depends_on_algorithm(reference, dialect):
            is_numbered &= name is not None
            name = UNNAMED
        elif name is None:
            name = next(generated) if is_numbered else UNNAMED
        named.append((name, reference))
    return named


def _depends_on_algorithm(reference: Reference, dialect: Dialect) -> bool:
    """With ALGORITHM=INPLACE, which the binlog need not show, these servers give the index's name to the key."""
    return (
        not dialect.has_data_dictionary
        and reference.index_name is not None
        and reference.index_name != foreign_keys.given_name(reference, dialect)
    )
