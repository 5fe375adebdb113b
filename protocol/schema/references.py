"""This module parses the REFERENCES clause of a foreign key."""

import re
from typing import NamedTuple

from tailrace.protocol.schema.tokens import Tokens

_VERSION_COMMENT = re.compile(rb"/\*M?!")


class Reference(NamedTuple):
    """A foreign key as written. Its rules are as in `ForeignKey`."""

    columns: tuple[str, ...]
    db: str | None
    """This is None if the clause names no database. The parent is then in the child's, not in the session's."""
    table: str
    parent_columns: tuple[str, ...]
    on_delete: str
    on_update: str
    has_match: bool
    may_be_ignored: bool
    constraint: str | None = None
    index_name: str | None = None
    """The name that follows FOREIGN KEY."""
    if_not_exists: bool = False


def read_reference(tokens: Tokens, columns: tuple[str, ...]) -> Reference:
    """Parse what follows REFERENCES, in a foreign key on these columns."""
    tokens.accept(".")
    db, table = None, tokens.database()
    if tokens.accept("."):
        db, table = table, tokens.database()
    parent_columns: tuple[str, ...] = ()
    if tokens.accept("("):
        parent_columns = tuple(tokens.name() for _ in tokens.comma_separated())
        tokens.expect(")")
    if has_match := tokens.accept("MATCH"):
        tokens.take()
    rules = {"DELETE": "restrict", "UPDATE": "restrict"}
    while tokens.at("ON") and tokens.peek(1).word in rules:
        tokens.take()
        event = tokens.take().word
        tokens.accept_any("SET", "NO")
        rules[event] = {"CASCADE": "cascade", "NULL": "set null"}.get(tokens.take().word, "restrict")
    may_be_ignored = tokens.context.dialect.is_mysql57 and may_be_commented(tokens)
    return Reference(columns, db, table, parent_columns, rules["DELETE"], rules["UPDATE"], has_match, may_be_ignored)


def may_be_commented(tokens: Tokens) -> bool:
    """Return whether the last clause may be in a version comment, which InnoDB's own parser skips."""
    return _VERSION_COMMENT.search(tokens.sql, 0, tokens.taken_to) is not None
