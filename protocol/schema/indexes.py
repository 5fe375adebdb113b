"""This module parses indexes and constraints, and names and sorts indexes as the server does."""

from collections.abc import Sequence
from typing import NamedTuple

from tailrace.protocol.schema import encodings
from tailrace.protocol.schema.context import UnsupportedDdlError
from tailrace.protocol.schema.definition import Index, IndexPart
from tailrace.protocol.schema.dialect import Dialect, lower
from tailrace.protocol.schema.references import Reference, read_reference
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.tokens import Tokens
from tailrace.protocol.schema.types import BLOBS, TEXTS, longest_text

_KINDS = ("PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "KEY", "INDEX", "FULLTEXT", "SPATIAL")
_MAX_KEY_BYTES = {"myisam": 1000}
_INNODB_MAX_KEY_BYTES = 3072


class IndexClause(NamedTuple):
    """An index as written. `kind` is its first word, and `period` is from MariaDB's `period WITHOUT OVERLAPS`."""

    kind: str
    name: str | None
    parts: tuple[IndexPart, ...]
    using_hash: bool = False
    period: str | None = None
    if_not_exists: bool = False
    reference: Reference | None = None
    """A FOREIGN KEY clause has this. An index that the server created for an earlier one does not."""


def at_index(tokens: Tokens) -> bool:
    """Return whether an index or a constraint comes next."""
    return _at_vector_index(tokens) or tokens.word in _KINDS or tokens.at("CONSTRAINT")


def _at_vector_index(tokens: Tokens) -> bool:
    """Except on MariaDB 11.7 and later, `vector` can be a column's name, as in `vector CHAR(9)`."""
    if not tokens.at("VECTOR"):
        return False
    if tokens.peek(1).word in ("KEY", "INDEX", "IF", "("):
        return True
    first = tokens.peek(3)
    return tokens.peek(2).word == "(" and first.kind in ("word", "name") and not first.word.isdigit()


def read_index(tokens: Tokens) -> IndexClause | None:
    """Parse an index or a constraint. Return None for a CHECK."""
    name = None
    if tokens.accept("CONSTRAINT"):
        tokens.accept("IF", "NOT", "EXISTS")
        name = None if tokens.word in _KINDS else tokens.name()
    constraint, kind = name, tokens.take().word
    if kind == "CHECK":
        tokens.skip_to((",", ")"))
        return None
    tokens.accept_any("KEY", "INDEX")
    if_not_exists = tokens.accept("IF", "NOT", "EXISTS")
    own = None if tokens.word in ("(", "USING") else tokens.name()
    name = (name or own) if kind == "FOREIGN" else (own or name)
    using_hash = bool(tokens.accept_any("USING", "TYPE")) and tokens.take().word == "HASH"
    clause = read_index_parts(tokens, kind, name, using_hash)
    reference = clause.reference and clause.reference._replace(
        constraint=constraint, index_name=own, if_not_exists=if_not_exists
    )
    return clause._replace(if_not_exists=if_not_exists, reference=reference)


def read_index_parts(tokens: Tokens, kind: str, name: str | None, using_hash: bool) -> IndexClause:
    """Parse an index's columns in parentheses, and the options after them."""
    tokens.expect("(")
    parts = []
    period = None
    for _ in tokens.comma_separated():
        if tokens.at("("):
            tokens.skip()
            parts.append(IndexPart(None))
        else:
            column, prefix = tokens.name(), None
            if tokens.accept("("):
                prefix = tokens.number()
                tokens.expect(")")
            if tokens.accept("WITHOUT", "OVERLAPS"):
                period = column
            else:
                parts.append(IndexPart(column, prefix))
        tokens.accept_any("ASC", "DESC")
    tokens.expect(")")
    columns = tuple(part.column or "" for part in parts)
    reference = read_reference(tokens, columns) if tokens.accept("REFERENCES") else None
    while tokens.word not in (",", ")", ";"):
        if tokens.word in ("USING", "TYPE"):
            using_hash = tokens.peek(1).word == "HASH"
        tokens.skip()
    return IndexClause(kind, name, tuple(parts), using_hash, period, reference=reference)


def build_indexes(
    clauses: Sequence[IndexClause], columns: Sequence[Column], engine: str | None, *, mariadb: bool
) -> tuple[Index, ...]:
    """Spell the columns as the table does, and name the indexes as make_unique_key_name() does."""
    by_name = {lower(column.name): column for column in columns}
    clauses = [clause._replace(parts=tuple(resolve(part, by_name) for part in clause.parts)) for clause in clauses]
    taken = {"primary"}
    indexes = []
    for at, clause in enumerate(clauses):
        if clause.kind == "FOREIGN" and _is_covered(at, clauses):
            continue
        name = "PRIMARY" if clause.kind == "PRIMARY" else clause.name
        if name is None:
            name = stem = (clause.parts and clause.parts[0].column) or "functional_index"
            number = 1
            while lower(name) in taken:
                number += 1
                name = f"{stem}_{number}"
        taken.add(lower(name))
        index = Index(name, clause.kind in ("PRIMARY", "UNIQUE"), clause.parts, implied=clause.kind == "FOREIGN")
        if mariadb and clause.kind == "UNIQUE":
            if engine in ("memory", "heap"):
                index = index._replace(using_hash=clause.using_hash)
            else:
                index = index._replace(hashed=clause.using_hash or is_long(clause.parts, by_name, engine))
        indexes.append(index._replace(fulltext=clause.kind == "FULLTEXT"))
    return tuple(indexes)


def in_order(indexes: Sequence[Index], columns: Sequence[Column], dialect: Dialect) -> tuple[Index, ...]:
    """Sort indexes as sort_keys() does. The order persists, so it decides which unique index becomes the key later.

    `columns` are as declared: a primary key makes its columns NOT NULL only for the indexes that come after it.
    """
    nullable = {None, *(column.name for column in columns if column.nullable)}
    by_name = {column.name: column for column in columns}
    any_prefix = not dialect.mariadb and dialect.version < (8,)  # 5.7 counts even one that covers its column.
    ranks: list[tuple[int, ...]] = []
    for at, index in enumerate(indexes):
        names = {part.column for part in index.parts}
        if index.name == "PRIMARY":
            nullable -= names
        if not index.unique:
            ranks.append((2, at))
        elif index.hashed:
            ranks.append((1, at))
        else:
            partial = any(
                p.prefix and p.column and (any_prefix or not p.covers(by_name[p.column])) for p in index.parts
            )
            ranks.append((0, bool(names & nullable), index.name != "PRIMARY", partial, at))
    return tuple(indexes[rank[-1]] for rank in sorted(ranks))


def carried_over(part: IndexPart, old: Column, new: Column, *, mariadb: bool) -> IndexPart:
    """Return an index part after its column has changed. The prefix is dropped if the column cannot have it."""
    prefix, width = part.prefix, encodings.WIDTHS[old.charset or "binary"]
    if old.labels and not mariadb:
        # MySQL takes the stored size of an ENUM or SET for a prefix, unless its longest text is as long.
        prefix = None if longest_text(old) * width == _fixed_bytes(old) else _fixed_bytes(old) // width or None
    fits = prefix is not None and _is_string(new) and (new.length is None or prefix < new.length)
    return IndexPart(new.name, prefix if fits else None)


def inherited(part: IndexPart, old: Column, new: Column) -> IndexPart:
    """Return an index part that moves to a new column with the old one's name. It keeps its size, as a prefix."""
    width = encodings.WIDTHS[old.charset or "binary"]
    if not _is_string(old):
        return IndexPart(new.name, _fixed_bytes(old) // width or None)
    return IndexPart(new.name, part.prefix or old.length)


def resolve(part: IndexPart, by_name: dict[str, Column]) -> IndexPart:
    """Match an index part to its column. `by_name` has the table's columns by their names in lower case."""
    if part.column is None:
        return part
    column = by_name.get(lower(part.column))
    if column is None:
        raise UnsupportedDdlError("an index names a column that the table lacks")
    # A type with no prefixes may still be given its own size, as in KEY (an_int(4)).
    whole = part.prefix == column.length or not _is_string(column)
    return IndexPart(column.name, None if whole else part.prefix)


def _is_covered(at: int, clauses: Sequence[IndexClause]) -> bool:
    """A foreign key gets an index of its own only if no other starts with its columns."""
    parts = clauses[at].parts
    return any(
        other.parts[: len(parts)] == parts
        and (other.kind != "FOREIGN" or (len(other.parts), other_at) > (len(parts), at))
        for other_at, other in enumerate(clauses)
    )


def _key_bytes(part: IndexPart, column: Column) -> int:
    return (part.prefix or column.length or 0) * encodings.WIDTHS[column.charset or "binary"]


def is_long(parts: Sequence[IndexPart], by_name: dict[str, Column], engine: str | None) -> bool:
    """Return whether MariaDB can keep a unique index over these parts only as a hash."""
    pairs = [(part, by_name[lower(part.column)]) for part in parts if part.column]
    if any(part.prefix is None and column.type in TEXTS + BLOBS for part, column in pairs):
        return True
    size = sum(_key_bytes(part, column) if _is_string(column) else _fixed_bytes(column) for part, column in pairs)
    return size > _MAX_KEY_BYTES.get(engine or "", _INNODB_MAX_KEY_BYTES)


def _is_string(column: Column) -> bool:
    return column.type in ("char", "varchar", "binary", "varbinary", *TEXTS, *BLOBS)


_FIXED_BYTES = {
    **dict.fromkeys(("tinyint", "year"), 1),
    **dict.fromkeys(("mediumint", "date", "time"), 3),
    **dict.fromkeys(("int", "float", "timestamp", "inet4"), 4),
    **dict.fromkeys(("uuid", "inet6"), 16),
    "smallint": 2,
    "datetime": 5,
}


def _fixed_bytes(column: Column) -> int:
    length, scale, labels = column.length or 0, column.scale or 0, len(column.labels)
    if column.type == "decimal":
        return sum(digits // 9 * 4 + (digits % 9 + 1) // 2 for digits in (length - scale, scale))
    if column.type == "vector":
        return 4 * length
    if column.type == "enum":
        return 1 + (labels > 255)
    if column.type in ("bit", "set"):
        return 8 if labels > 32 else (length + labels + 7) // 8
    return _FIXED_BYTES.get(column.type, 8) + (scale + 1) // 2
