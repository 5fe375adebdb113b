"""This module loads foreign keys from a live server."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tailrace.actors.source.errors import ServerError
from tailrace.protocol.schema.context import MODE_ANSI_QUOTES, DdlContext, Name, UnsupportedDdlError
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.foreign_keys import Keys, read_printed
from tailrace.protocol.schema.tokens import Tokens
from tailrace.protocol.table_filter import quote

Query = Callable[..., list[tuple[Any, ...]]]


def load_foreign_keys(dialect: Dialect, query: Query, names: Iterable[Name]) -> dict[Name, Keys]:
    """Return the foreign keys that each of these tables has now, or None if the server does not show them.

    This parses SHOW CREATE TABLE, since MariaDB hides REFERENTIAL_CONSTRAINTS from an account with SELECT alone.
    """
    names = list(names)
    plain = _without_keys(dialect, query, names) if len(names) > 1 else set()
    with undecoded(query):
        return {name: () if dialect.folded_name(name) in plain else _shown(dialect, query, name) for name in names}


def _without_keys(dialect: Dialect, query: Query, names: Sequence[Name]) -> set[Name]:
    """Return the case-folded names of the tables in these databases that certainly have no foreign key."""

    def listed(view: str, condition: str) -> set[Name]:
        sql = f"SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.{view} WHERE TABLE_SCHEMA IN %s AND {condition}"
        return {dialect.folded_name(row) for row in query(sql, (sorted({db for db, _ in names}),))}

    try:
        # KEY_COLUMN_USAGE may omit the keys of a table on whose columns alone the account has a privilege.
        if any(" (" in grant.partition(" ON ")[0] for (grant,) in query("SHOW GRANTS")):
            return set()
        return listed("TABLES", "TRUE") - listed("KEY_COLUMN_USAGE", "REFERENCED_TABLE_NAME IS NOT NULL")
    except ServerError:
        return set()


def _shown(dialect: Dialect, query: Query, name: Name) -> Keys:
    try:
        tokens = show_create_table(dialect, query, name)
        return read_printed(tokens, name[0]) if tokens.at("CREATE", "TABLE") else ()
    except (ServerError, UnsupportedDdlError):
        return None


@contextmanager
def undecoded(query: Query) -> Iterator[None]:
    """Have results sent as bytes. In SHOW CREATE TABLE, older servers print a binary default raw, which is not text."""
    query("SET @tailrace_results = @@character_set_results, character_set_results = binary")
    try:
        yield
    finally:
        query("SET character_set_results = @tailrace_results")


def create_statement(query: Query, quoted_name: str) -> str:
    """Return a table's CREATE statement as text. A binary default in it may be garbled."""
    with undecoded(query):
        sql: bytes = query(f"SHOW CREATE TABLE {quoted_name}")[0][1]
    return sql.decode(errors="replace")


def show_create_table(dialect: Dialect, query: Query, name: Name) -> Tokens:
    """Return the tokens of a table's CREATE statement, as the server prints it. Call this within `undecoded`."""
    sql = query(f"SHOW CREATE TABLE {quote(name[0])}.{quote(name[1])}")[0][1]
    context = DdlContext(dialect, name[0], MODE_ANSI_QUOTES, "utf8mb4", "")
    return Tokens(sql, context)
