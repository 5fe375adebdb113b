"""This module builds a table's foreign keys from their clauses, and names them as the server does."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tailrace.protocol.schema.definition import Definition, ForeignKey
from tailrace.protocol.schema.dialect import Dialect, lower
from tailrace.protocol.schema.indexes import IndexClause, read_index
from tailrace.protocol.schema.references import Reference
from tailrace.protocol.schema.tokens import Tokens

Keys = tuple[ForeignKey, ...] | None
"""A table's foreign keys, or None if they are not known."""

UNNAMED = ""
"""This stands for the name of a key that is certain in all else."""

_INFIX = "_ibfk_"
_NUMBER = re.compile("[1-9][0-9]{0,8}")
_PLAIN = re.compile(r"\w+", re.ASCII)
_BUILT_IN_ENGINES = ("myisam", "memory", "heap", "csv", "merge", "mrg_myisam")


def has_support(table: Definition) -> bool | None:
    """Return whether the table's engine has foreign keys, or None for one that the server may replace by InnoDB."""
    if table.engine in (None, "innodb", "innobase"):
        return True
    return False if table.engine in _BUILT_IN_ENGINES or (table.mariadb and table.engine == "aria") else None


def has_index(table: Definition, columns: Sequence[str]) -> bool:
    """Return whether an index starts with these columns. InnoDB appends the primary key to every index."""
    wanted, primary = [lower(name) for name in columns], [lower(name) for name in table.table().key]
    indexes = ([lower(part.column or "") for part in index.parts] for index in table.indexes)
    return any(list(dict.fromkeys(own + primary))[: len(wanted)] == wanted for own in indexes)


def created(table: Definition, clauses: Sequence[IndexClause], dialect: Dialect) -> Keys:
    """Return the keys that CREATE TABLE gives to a table."""
    references = [each.reference for each in clauses if each.reference]
    names = generated_names(table.name, (), dialect)
    if dialect.is_mysql57:  # InnoDB's own parser reads the statement, and ends each clause at MATCH.
        references = [
            each._replace(on_delete="restrict", on_update="restrict") if each.has_match else each for each in references
        ]
    return added(table, [(given_name(each, dialect) or next(names), each) for each in references], dialect)


def added(table: Definition, named: Sequence[tuple[str, Reference]], dialect: Dialect) -> Keys:
    """Return the keys that these clauses add to a table. A key to the parent's primary key has no parent columns."""
    if not named or has_support(table) is False:
        return ()
    if has_support(table) is None or any(reference.may_be_ignored for _, reference in named):
        return None
    return tuple(
        _key(name, each._replace(parent_columns=each.parent_columns or each.columns * dialect.mariadb), table.db)
        for name, each in named
    )


def given_name(reference: Reference, dialect: Dialect) -> str | None:
    """Return the name that a clause gives to its key, or None if the server generates one."""
    return reference.constraint or (reference.index_name if dialect.mariadb else None)


def generated_names(table: str, keys: Sequence[ForeignKey], dialect: Dialect) -> Iterator[str]:
    """Yield the names for the keys that one statement adds to a table with these keys."""
    suffixes = [_suffix(key.name, table) for key in keys]
    is_certain = _has_usual_names(dialect) and all(
        key.name != UNNAMED and (suffix or not _may_be_generated(key.name, table, dialect))
        for key, suffix in zip(keys, suffixes, strict=True)
    )
    if keys and dialect.is_mysql57 and not _PLAIN.fullmatch(table):  # It looks for the table's file name in them.
        is_certain = False
    number = max((int(each) for each in suffixes if _NUMBER.fullmatch(each)), default=0)
    while True:
        number += 1
        yield f"{table}{_INFIX}{number}" if is_certain else UNNAMED


def name_after_rename(name: str, old: str, new: str, dialect: Dialect) -> str:
    """Return a key's name after its table is renamed. A name like a generated one changes with the table's."""
    if old == new or not _may_be_generated(name, old, dialect):
        return name
    suffix = _suffix(name, old)
    return new + _INFIX + suffix if suffix and _has_usual_names(dialect) else UNNAMED


def _has_usual_names(dialect: Dialect) -> bool:
    """MariaDB 12 changes how it names foreign keys."""
    return not dialect.mariadb or dialect.version < (12,)


def _suffix(name: str, table: str) -> str:
    return name.removeprefix(table + _INFIX) if name.startswith(table + _INFIX) else ""


def _may_be_generated(name: str, table: str, dialect: Dialect) -> bool:
    return dialect.folded(name).startswith(dialect.folded(table) + _INFIX)


def with_keys(table: Definition, keys: Keys) -> Definition:
    """Give a table these keys, sorted and with its own spelling of columns. They are unknown if it lacks a column."""
    if keys:
        names = {lower(column.name): column.name for column in table.columns}
        fit = all(lower(column) in names for key in keys for column in key.columns)
        keys = tuple(sorted(key._replace(columns=renamed(key.columns, names)) for key in keys)) if fit else None
    return table._replace(foreign_keys=keys)


def renamed(columns: Iterable[str], new_names: Mapping[str, str]) -> tuple[str, ...]:
    """Return the columns' new names, which `new_names` has by their old names in lower case."""
    return tuple(new_names.get(lower(column), column) for column in columns)


def read_printed(tokens: Tokens, db: str) -> Keys:
    """Parse the foreign keys in the output of SHOW CREATE TABLE, whatever its columns are."""
    tokens.skip_to(("(",))
    tokens.expect("(")
    keys = []
    for _ in tokens.comma_separated():
        if tokens.at("CONSTRAINT") and (clause := read_index(tokens)) and clause.reference:
            keys.append(_key(clause.reference.constraint or UNNAMED, clause.reference, db))
        tokens.skip_to((",", ")"))
    tokens.expect(")")
    return tuple(sorted(keys))


def _key(name: str, reference: Reference, db: str) -> ForeignKey:
    parent = reference.db or db, reference.table
    return ForeignKey(
        name, reference.columns, parent, reference.parent_columns, reference.on_delete, reference.on_update
    )
