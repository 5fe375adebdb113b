"""This module finds foreign keys that change rows inside the storage engine, where the binlog misses them."""

from collections.abc import Iterator, Mapping, Sequence

from tailrace.actors.source import definitions, privileges
from tailrace.actors.source.errors import NO_ACCESS, NO_SUCH, ServerError, printable
from tailrace.actors.source.foreign_keys import load_foreign_keys, show_create_table, undecoded
from tailrace.actors.source.replication import Replication
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name, UnsupportedDdlError
from tailrace.protocol.schema.foreign_keys import Keys, read_printed
from tailrace.protocol.table_filter import TableFilter, quote

_MAX_LISTED = 20
_TABLES = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES"
_WHO_FOLLOWS = "Table destinations follow the cascades themselves. Message destinations and consumers do not."


class UnreadableKeysError(TailraceError):
    """The server shows a table's foreign keys, but the catalog cannot hold them."""

    code = "source.foreign_keys_unknown"


def logs_own_cascades(server: SourceServer) -> bool:
    """Return whether the server logs cascaded rows. MySQL 9.6 does, unless a deprecated variable turns that off."""
    is_supported = not server.dialect.mariadb and server.dialect.version >= (9, 6, 0)
    return is_supported and server.variables.get("innodb_native_foreign_keys") != "ON"


def logs_all_cascades(server: SourceServer) -> bool:
    """Return whether every cascade is logged. A replica leaves a cascade to its engine if its primary did."""
    return logs_own_cascades(server) and not Replication(server).is_replica


def load_catalog(catalog: Catalog, server: SourceServer) -> None:
    """Load every definition. A table's foreign keys are unknown if the account may not see them."""
    definitions.load_all(catalog, server.query)
    for name in with_hidden_keys(server, catalog.names()):
        catalog.set_foreign_keys(*name, None)


def with_hidden_keys(server: SourceServer, names: Sequence[Name]) -> list[Name]:
    """List the tables that MariaDB describes as if they had no foreign keys, since the grant is on columns only."""
    if not server.dialect.mariadb or privileges.may_select_all(server, None):
        return []
    partial = {db for db in {db for db, _ in names} if not privileges.may_select_all(server, db)}
    hidden = []
    for name in (name for name in names if name[0] in partial):
        try:
            with undecoded(server.query):
                show_create_table(server.dialect, server.query, name)
        except (ServerError, UnsupportedDdlError):
            hidden.append(name)
    return hidden


def shown_keys(server: SourceServer, name: Name) -> Keys:
    """Return a table's foreign keys after any DDL that is running on it, or None if there is no such table."""
    try:
        with undecoded(server.query):
            return read_printed(show_create_table(server.dialect, server.query, name), name[0])
    except UnsupportedDdlError as error:
        raise UnreadableKeysError(f"its CREATE statement cannot be parsed: {error}.") from None
    except ServerError as error:
        if error.errno in NO_SUCH:
            return None
        raise


def undefined_error(catalog: Catalog, name: Name) -> UnreadableKeysError:
    """Return the error for a table whose foreign keys are of no use, since its definition is not known."""
    return UnreadableKeysError(
        f"its definition is not known ({catalog.why_unknown(*name)}).",
        hint="Write `USE` with its database, then its CREATE TABLE, into a file, and add --schema FILE.",
    )


def is_denied(error: TailraceError) -> bool:
    """Return whether the server refused for lack of a grant."""
    return isinstance(error, ServerError) and error.errno in NO_ACCESS


def unknown_keys_warning(name: Name, cause: TailraceError, account: str) -> TailraceError:
    """Return the warning for a table whose foreign keys the table destinations need, and cannot get."""
    grant = printable(f"GRANT SELECT ON {quote(name[0])}.{quote(name[1])} TO {account};")
    why = "the account may not see the whole table." if is_denied(cause) else cause.message
    return TailraceError(
        f"the foreign keys of {listed([name])} are not known, since {why} If one of them cascades, table destinations "
        "miss what it changes in that table and in the tables that refer to it.",
        code=UnreadableKeysError.code,
        hint=f"As an administrator, run:\n  {grant}" if is_denied(cause) else cause.hint,
    )


def cascade_warnings(server: SourceServer, tables: TableFilter) -> Iterator[TailraceError]:
    """Warn of the captured tables whose cascaded changes may be missing from the events."""
    if logs_all_cascades(server):
        return
    names = [name for name in server.query(f"{_TABLES} WHERE TABLE_TYPE <> 'VIEW'") if tables.captures(*name)]
    keys = load_foreign_keys(server.dialect, server.query, names)
    yield from missing_events_warnings(server, keys | dict.fromkeys(with_hidden_keys(server, names)))


def missing_events_warnings(server: SourceServer, keys: Mapping[Name, Keys]) -> Iterator[TailraceError]:
    """Yield the warnings for captured tables with these foreign keys, on a server that does not log every cascade."""
    found = sorted(name for name, own in keys.items() if any(key.cascades for key in own or ()))
    if found and logs_own_cascades(server):
        yield TailraceError(
            f"foreign keys cascade into {listed(found)}, and the events may lack those changes. This server is a "
            f"replica, and logs the rows that a cascade changes only if its primary does. {_WHO_FOLLOWS}",
            code="source.cascades_on_replica",
            hint="Check that the primary is MySQL 9.6 or later, with innodb_native_foreign_keys = OFF.",
        )
    elif found:
        yield TailraceError(
            f"foreign keys cascade into {listed(found)}. The server does not log the rows that a cascade changes, so "
            f"those changes have no events. {_WHO_FOLLOWS}",
            code="source.cascades_not_logged",
        )
    if unchecked := sorted(name for name, own in keys.items() if own is None):
        yield TailraceError(
            f"the foreign keys of {listed(unchecked)} could not be checked for cascades, because SHOW CREATE TABLE was "
            "refused. The server does not log the rows that a cascade changes, so the stream may lack changes.",
            code="source.cascades_unchecked",
            hint="Grant SELECT on the whole table, and check again when no DDL is running on it.",
        )


def listed(tables: Sequence[Name]) -> str:
    """Join table names for a message."""
    names = [repr(".".join(name)) for name in tables]
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more
