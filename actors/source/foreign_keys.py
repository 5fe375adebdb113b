"""This module loads foreign keys from a live server."""

from collections.abc import Callable, Iterable
from typing import Any

from tailrace.actors.source.errors import ServerError
from tailrace.protocol.schema.context import MODE_ANSI_QUOTES, DdlContext, Name, UnsupportedDdlError
from tailrace.protocol.schema.dialect import Dialect
from tailrace.protocol.schema.foreign_keys import Keys, read_printed
from tailrace.protocol.schema.tokens import Tokens
from tailrace.protocol.table_filter import quote

Query = Callable[..., list[tuple[Any, ...]]]

_CHILDREN = (
    "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE "
    "WHERE REFERENCED_TABLE_NAME IS NOT NULL AND TABLE_SCHEMA IN %s"
)


def load_foreign_keys(dialect: Dialect, query: Query, names: Iterable[Name]) -> dict[Name, Keys]:
    """Return the foreign keys that each of these tables has now, or None where the server refuses to show them."""
    names = list(names)
    if not names:
        return {}
    try:
        rows = query(_CHILDREN, (sorted({db for db, _ in names}),))
    except ServerError:
        return dict.fromkeys(names)
    children = {(dialect.folded(db), dialect.folded(name)) for db, name in rows}
    return {
        name: _shown(dialect, query, name) if tuple(map(dialect.folded, name)) in children else () for name in names
    }


def _shown(dialect: Dialect, query: Query, name: Name) -> Keys:
    """MariaDB hides REFERENTIAL_CONSTRAINTS, which has the rules, from an account with SELECT alone."""
    try:
        return read_printed(show_create_table(dialect, query, name), name[0])
    except (ServerError, UnsupportedDdlError):
        return None


def show_create_table(dialect: Dialect, query: Query, name: Name) -> Tokens:
    """Return the tokens of a table's CREATE statement, as the server prints it."""
    sql = query(f"SHOW CREATE TABLE {quote(name[0])}.{quote(name[1])}")[0][1]
    context = DdlContext(dialect, name[0], MODE_ANSI_QUOTES, "utf8mb4", "")
    return Tokens(sql.encode() if isinstance(sql, str) else sql, context)
