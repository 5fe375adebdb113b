"""Warnings of changes that a server may keep out of its log, and that a stream would therefore lack."""

import logging
from collections.abc import Iterator

from tailrace.actors.source import checks
from tailrace.actors.source.cascades import warn_of_cascades
from tailrace.actors.source.errors import printable
from tailrace.actors.source.hints import account_of
from tailrace.actors.source.replication import Replication
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.table_filter import TableFilter, quote

log = logging.getLogger(__name__)


def warn_of_gaps(server: SourceServer, tables: TableFilter) -> None:
    """A run calls this once for each server that it reads. `doctor` reports the same."""
    for text in (
        *checks.version_warnings(server),
        *filter_warnings(server, tables),
        *Replication(server).warnings(),
        *grant_warnings(server, tables),
    ):
        log.warning("%s%s", text[0].upper(), text[1:])
    warn_of_cascades(server, tables)


def filter_warnings(server: SourceServer, tables: TableFilter) -> Iterator[str]:
    """A filter judges a row by its table's database, but a statement by its session's default database."""
    _, _, only, never, *_ = server.status()
    if not only and not never:
        return
    option, names, which = ("binlog_do_db", only, "is not listed") if only else ("binlog_ignore_db", never, "is listed")
    yield (
        f"the server filters its binary log ({option} = {printable(names)}). It does not log TRUNCATE or other DDL "
        f"from a session whose default database {which} there, even on a captured table. The stream then lacks it.\n"
        f"Remove {option} from the server's settings, and restart it. Until then, run DDL only after USE of the "
        "table's own database."
    )
    for db in dict.fromkeys([*server.databases(), *filter(None, never.split(","))]):
        # The URL's own database is refused by the checks.
        if db != server.source.database and tables.may_capture_in(db):
            yield from checks.filter_faults(server, db)


def grant_warnings(server: SourceServer, tables: TableFilter) -> Iterator[str]:
    """The log has the changes of tables that the account cannot see, and that no check or snapshot finds."""
    if checks.may_select_all(server, None):
        return
    # Only a pattern that takes any name captures this one.
    whole = [db for db in server.databases() if tables.captures(db, checks.ABSENT)]
    if partly := [db for db in whole if not checks.may_select_all(server, db)]:
        account = account_of(server)
        yield (
            f"the account has SELECT only on single tables of {', '.join(map(repr, partly))}. Any other table there is "
            "streamed, but is left out of snapshots and not checked for cascades.\n"
            "Name the tables in --tables; or, as an administrator, run:"
            + "".join("\n  " + printable(f"GRANT SELECT ON {quote(db)}.* TO {account};") for db in partly)
        )
