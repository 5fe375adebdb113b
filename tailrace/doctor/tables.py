"""The captured tables: whether each can be read, has a key, and has all its changes logged."""

import re
from collections.abc import Iterator
from itertools import count

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.log import printable
from tailrace.actors.source import cascades, definitions
from tailrace.actors.source.errors import NO_SUCH, ServerError
from tailrace.actors.source.hints import account_of, to_configure
from tailrace.actors.source.server import SourceServer
from tailrace.doctor.finding import Finding, found
from tailrace.protocol.binlog.schema_history import unlogged
from tailrace.protocol.plural import counted
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table
from tailrace.protocol.table_filter import TableFilter, quote

_DENIED = (1142, 1143)  # a table, a column
_NUMBERED = re.compile(r"^  (`(?>[^`]|``)++`) [^']*? AUTO_INCREMENT\b", re.M)
_BY_HAND = re.compile(r"^(?:/\*!\d+)? ?PARTITION BY |^\) .*WITH SYSTEM VERSIONING", re.M)


def examine(server: SourceServer, chosen: TableFilter, config: PipelineConfig) -> Iterator[Finding]:
    catalog = Catalog(server.dialect)
    definitions.load_all(catalog, server.query)
    names = sorted(name for name in catalog.names() if chosen.captures(*name))
    tables = {name: catalog.table(*name) for name in names}
    copies, account = config.snapshot != "never", account_of(server)
    refusals = {name: error for name in names if (error := _refusal(server, name))}
    denied = [name for name, error in refusals.items() if error.errno in _DENIED]
    for name, error in refusals.items():
        if error.errno not in (*_DENIED, *NO_SUCH):
            yield Finding("warn", "tables", f"it is not known whether {'.'.join(name)!r} can be read: {error}")
    if denied:
        text = f"{account} may not read all columns of {counted(len(denied), 'table')}. As an administrator, run:"
        fixes = "".join(_line(f"GRANT SELECT ON {_sql(name)} TO {account};") for name in denied)
        yield Finding("fail" if copies else "warn", "tables", text + fixes)
    readable = {name: table for name, table in tables.items() if name not in denied}
    unknown = [
        f"the definition of {'.'.join(name)!r} is unknown: {catalog.why_unknown(*name)}.\n"
        "Write USE with its database, then its CREATE TABLE, into a file for --schema; or leave it out with --tables."
        for name, table in readable.items()
        if table is None
    ]
    yield from found("fail" if copies and not config.schema else "warn", "tables", unknown)
    unmatched = [f"no table that the account can see matches {each!r} yet." for each in chosen.unmatched(names)]
    yield from found(
        "warn", "tables", unmatched, "" if denied or unknown else f"{counted(len(names), 'table')} captured"
    )
    known = filter(None, (catalog.definition(*name) for name in names))
    yield from found("warn", "log", [text for each in known for text in unlogged(each, server.dialect)])
    keyless = [table for table in readable.values() if table and not table.key]
    yield from found("warn", "keys", list(_keys(server, keyless)), "every captured table has a key")
    yield from found("warn", "cascades", list(_cascades(server, chosen)), "no foreign key changes rows unlogged")


def _refusal(server: SourceServer, name: Name) -> ServerError | None:
    try:
        server.query(f"SELECT * FROM {_sql(name)} LIMIT 0")
    except ServerError as error:
        return error
    return None


def _keys(server: SourceServer, tables: list[Table]) -> Iterator[str]:
    fixes = ""
    for table in tables:
        name = table.db, table.name
        try:
            created = server.query(f"SHOW CREATE TABLE {_sql(name)}")[0][1]
        except ServerError as error:
            if error.errno not in NO_SUCH:
                yield f"{'.'.join(name)!r} has no key. A statement that gives it one cannot be written: {error}"
            continue
        if _BY_HAND.search(created):
            yield f"{'.'.join(name)!r} has no key. It is partitioned or versioned, so no one statement gives it one."
        elif not re.search(r"^\) .*\bSEQUENCE=1", created, re.M):
            fixes += _line(f"ALTER TABLE {_sql(name)} ADD {_key_for(server, table, created)};")
    if fixes:
        yield (
            "a table without a key is copied in one pass, its events have no key, and a replica scans it for each\n"
            f"change. Make columns of its own the PRIMARY KEY; or, before the stream begins, run:{fixes}"
        )


def _key_for(server: SourceServer, table: Table, created: str) -> str:
    """A table can have only one AUTO_INCREMENT column. An invisible one leaves the application's statements valid."""
    if numbered := _NUMBERED.search(created):
        return f"PRIMARY KEY ({numbered[1]})"
    taken = {column.name.lower() for column in table.columns}
    name = next(name for number in count() if (name := f"row_id{number or ''}") not in taken)
    hides = server.dialect.version >= ((10, 3, 3) if server.dialect.mariadb else (8, 0, 23))
    return f"COLUMN {name} BIGINT UNSIGNED NOT NULL AUTO_INCREMENT{' INVISIBLE' * hides} PRIMARY KEY"


def _cascades(server: SourceServer, chosen: TableFilter) -> Iterator[str]:
    into, unchecked = cascades.cascades_into(server, chosen)
    if unchecked:
        yield cascades.not_checked(unchecked)
    if not into:
        return
    text = "the server does not log the rows that a foreign key's CASCADE or SET NULL changes, so the stream lacks them"
    if cascades.logs_own_cascades(server):
        yield f"foreign keys cascade into {cascades.listed(into)}, and\n{cascades.ON_A_REPLICA}. Check the primary."
    elif "innodb_native_foreign_keys" in server.variables:
        fix = to_configure(server, "innodb_native_foreign_keys", "OFF")
        yield f"{text}\nfor {cascades.listed(into)}. To log them, {fix}"
    else:
        fixes = "".join(_line(each.restricted()) for each in into)
        yield f"{text}.\nMySQL 9.6 logs them. Here, have the application change those rows itself, then run:{fixes}"


def _sql(name: Name) -> str:
    return ".".join(map(quote, name))


def _line(statement: str) -> str:
    """A name cannot start a line of its own, where it would pass for a fix."""
    return "\n  " + printable(statement).replace("\n", "\\n")
