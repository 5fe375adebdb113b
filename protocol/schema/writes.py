"""This module finds the tables that INSERT, UPDATE, DELETE and the like may change when logged as statements.

The text does not show the changes that a trigger, a stored function or a view makes to other tables.
"""

from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.tokens import Tokens

VERBS = ("INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD")
_MODIFIERS = ("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE")
_ENDS = ("SET", "WHERE", "LIMIT", "RETURNING", "ORDER", ";")
_QUERIES = ("SELECT", "WITH", "VALUES", "TABLE")


def read_written(tokens: Tokens, verb: str) -> list[Name]:
    """Parse what follows the verb. For a join, return all of its tables, whichever of them the statement changes."""
    while tokens.accept_any(*_MODIFIERS) or (verb == "DELETE" and tokens.accept("QUICK")):
        pass
    if verb == "UPDATE":
        return _read_joined(tokens)
    if verb == "DELETE":
        aliases_first = not tokens.at("FROM")
        tokens.skip_to(("FROM",))
        tokens.expect("FROM")
        if not aliases_first and _has_using(tokens):
            tokens.skip_to(("USING",))
            tokens.take()
        return _read_joined(tokens)
    if verb == "LOAD":
        tokens.skip_to(("INTO",))
        tokens.expect("INTO", "TABLE")
    else:
        tokens.accept("INTO")
    return [tokens.table()]


def _has_using(tokens: Tokens) -> bool:
    """Return whether this is DELETE FROM a, b.* USING ..., where the first names may be aliases."""
    ahead = 0
    while tokens.peek(ahead).word not in ("USING", "(", *_ENDS) or (ahead and tokens.peek(ahead - 1).word == "."):
        ahead += 1
    return tokens.peek(ahead).word == "USING"


def _read_joined(tokens: Tokens) -> list[Name]:
    tables = []
    while True:
        while tokens.at("(") and tokens.peek(1).word not in _QUERIES:
            tokens.take()
        if tokens.accept("{"):
            tokens.take()
            continue
        tokens.accept("LATERAL")
        if not tokens.at("(") and not tokens.at("JSON_TABLE", "("):
            tables.append(tokens.table())
        while True:
            tokens.skip_to((",", "JOIN", "STRAIGHT_JOIN", "FOR", *_ENDS))
            if not tokens.accept("FOR"):
                break
            tokens.take()  # USE INDEX FOR JOIN, FOR ORDER BY
        if not tokens.accept_any(",", "JOIN", "STRAIGHT_JOIN"):
            return tables
