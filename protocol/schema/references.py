"""This module parses the REFERENCES clause of a foreign key."""

from typing import NamedTuple

from tailrace.protocol.schema.tokens import Tokens


class Reference(NamedTuple):
    """A REFERENCES clause as written, with the constraint's name. Its rules are as in `ForeignKey`."""

    db: str | None
    """This is None if the clause names no database. The parent is then in the child's, not in the session's."""
    table: str
    columns: tuple[str, ...]
    on_delete: str
    on_update: str
    constraint: str | None = None


def read_reference(tokens: Tokens) -> Reference:
    """Parse what follows REFERENCES."""
    tokens.accept(".")
    db, table = None, tokens.database()
    if tokens.accept("."):
        db, table = table, tokens.database()
    columns: tuple[str, ...] = ()
    if tokens.accept("("):
        columns = tuple(tokens.name() for _ in tokens.comma_separated())
        tokens.expect(")")
    if tokens.accept("MATCH"):
        tokens.take()
    rules = {"DELETE": "restrict", "UPDATE": "restrict"}
    while tokens.at("ON") and tokens.peek(1).word in rules:
        tokens.take()
        event = tokens.take().word
        tokens.accept_any("SET", "NO")
        rules[event] = {"CASCADE": "cascade", "NULL": "set null"}.get(tokens.take().word, "restrict")
    return Reference(db, table, columns, rules["DELETE"], rules["UPDATE"])
