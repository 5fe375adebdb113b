"""A MERGE table shows the rows of other tables. The binlog names only the table that a statement wrote to."""

from collections.abc import Sequence
from typing import Protocol

from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.definition import Definition
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.tokens import Tokens


class _Definitions(Protocol):
    """The part of the catalog that this module uses."""

    dialect: Dialect

    def definition(self, db: str, name: str) -> Definition | None: ...
    def names(self) -> list[Name]: ...


def read_union(tokens: Tokens) -> tuple[Name, ...]:
    """Parse what follows the table option UNION."""
    tokens.accept("=")
    tokens.expect("(")
    names = () if tokens.at(")") else tuple(tokens.table() for _ in tokens.comma_separated())
    tokens.expect(")")
    return names


def changed_with(name: Name, merges: Sequence[Definition], catalog: _Definitions) -> list[Name]:
    """List the other tables that share rows with this one, given all MERGE tables."""

    def folded(table: Name) -> Name:
        return catalog.dialect.folded(table[0]), catalog.dialect.folded(table[1])

    def has(merge: Definition, table: Name) -> bool:
        if merge.union is not None:
            return folded(table) in map(folded, merge.union)
        # Without the list, any MyISAM table with as many columns may be in it.
        other = catalog.definition(*table)
        return other is not None and other.engine in ("myisam", None) and len(other.columns) == len(merge.columns)

    written = [name]
    if (own := catalog.definition(*name)) and own.is_merge:
        written = [each for each in catalog.names() if has(own, each)] if own.union is None else list(own.union)
    showing = [(merge.db, merge.name) for merge in merges if any(has(merge, each) for each in written)]
    return sorted({each for each in (*written, *showing) if folded(each) != folded(name)})
