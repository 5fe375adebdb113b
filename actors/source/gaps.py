"""This module warns of changes that a server may keep out of its binlog. A warning is an error that is not raised."""

from collections.abc import Iterator

from tailrace.actors.source import cascades, checks, privileges
from tailrace.actors.source.errors import log_warning, printable
from tailrace.actors.source.hints import account_of
from tailrace.actors.source.replication import Replication
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.table_filter import TableFilter, quote

_NEWEST_TESTED_MYSQL, _NEWEST_TESTED_MARIADB = (9, 6), (11, 8)


def warn_of_gaps(server: SourceServer, tables: TableFilter, *, delivers_events: bool = True) -> None:
    """Log every warning. A run calls this once for each server that it reads, and `doctor` reports the same."""
    for warning in all_warnings(server, tables, delivers_events=delivers_events):
        log_warning(str(warning))


def all_warnings(server: SourceServer, tables: TableFilter, *, delivers_events: bool = True) -> Iterator[TailraceError]:
    """Yield every warning about this server and these tables. Table destinations alone miss no cascade."""
    yield from version_warnings(server)
    yield from binlog_filter_warnings(server, tables)
    yield from Replication(server).gap_warnings()
    yield from partial_grant_warnings(server, tables)
    if delivers_events:
        yield from cascades.cascade_warnings(server, tables)


def version_warnings(server: SourceServer) -> Iterator[TailraceError]:
    """Warn if the server is newer than any that Tailrace is tested on."""
    newest = _NEWEST_TESTED_MARIADB if server.dialect.mariadb else _NEWEST_TESTED_MYSQL
    if server.dialect.version[:2] > newest:
        yield TailraceError(
            f"the server is {server.dialect.label}, and Tailrace is tested only up to {newest[0]}.{newest[1]}. "
            "It stops with an error at an event or a column type that it does not know.",
            code="source.untested_version",
            hint="Check a table destination with `tailrace verify` before you rely on it.",
        )


def binlog_filter_warnings(server: SourceServer, tables: TableFilter) -> Iterator[TailraceError]:
    """Warn of a binlog filter, which judges a row by its table's database but a statement by the session's."""
    _, _, do_db, ignore_db, *_ = server.status()
    if not do_db and not ignore_db:
        return
    option, which = ("binlog_do_db", "is not listed") if do_db else ("binlog_ignore_db", "is listed")
    yield TailraceError(
        f"the server filters its binlog ({option} = {printable(do_db or ignore_db)}). The stream lacks TRUNCATE and "
        f"other DDL from a session whose default database {which} there, even on a captured table.",
        code="source.binlog_filtered",
        hint=f"Remove {option} from the server's settings, and restart it. Until then, run DDL only after USE of the "
        "table's own database.",
    )
    for db in dict.fromkeys([*server.databases(), *filter(None, ignore_db.split(","))]):
        if db != server.source.database and tables.may_capture_in(db):  # For the URL's database it is an error.
            yield from checks.filter_errors(server, db)


def partial_grant_warnings(server: SourceServer, tables: TableFilter) -> Iterator[TailraceError]:
    """Warn if the account cannot see some captured tables. The binlog has their changes, but no query finds them."""
    if privileges.may_select_all(server, None):
        return
    # Only a pattern that matches any name captures a table that does not exist.
    whole = [db for db in server.databases() if tables.captures(db, privileges.NONEXISTENT)]
    if partial := [db for db in whole if not privileges.may_select_all(server, db)]:
        account = account_of(server)
        yield TailraceError(
            f"the account has SELECT only on single tables of {', '.join(map(repr, partial))}. Any other table there "
            "is streamed, but is left out of snapshots and not checked for cascades.",
            code="source.partial_privileges",
            hint="Name the tables in --tables. Or, as an administrator, run:"
            + "".join("\n  " + printable(f"GRANT SELECT ON {quote(db)}.* TO {account};") for db in partial),
        )
