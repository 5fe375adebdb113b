"""These checks tell whether each captured table can be read, has a key, and has all of its changes logged."""

import re
from collections.abc import Iterator
from itertools import count

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.source.cascades import load_catalog
from tailrace.actors.source.errors import NO_SUCH, ServerError
from tailrace.actors.source.foreign_keys import create_statement
from tailrace.actors.source.hints import account_of
from tailrace.actors.source.server import SourceServer
from tailrace.doctor import cascades
from tailrace.doctor.finding import Finding, findings, sql_line, sql_name
from tailrace.protocol.binlog.schema_history import unlogged_warnings
from tailrace.protocol.plural import counted
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table
from tailrace.protocol.table_filter import TableFilter

_DENIED = (1142, 1143)  # ER_TABLEACCESS_DENIED_ERROR, ER_COLUMNACCESS_DENIED_ERROR
_AUTO_INCREMENT = re.compile(r"^  (`(?>[^`]|``)++`) [^']*? AUTO_INCREMENT\b", re.M)
_PARTITIONED_OR_VERSIONED = re.compile(r"^(?:/\*!\d+)? ?PARTITION BY |^\) .*WITH SYSTEM VERSIONING", re.M)


def examine(server: SourceServer, captured: TableFilter, config: PipelineConfig) -> Iterator[Finding]:
    """Check every captured table. A problem that prevents a snapshot fails only if the run takes one."""
    catalog = Catalog(server.dialect)
    load_catalog(catalog, server)
    names = sorted(name for name in catalog.names() if captured.captures(*name))
    snapshots, account = config.snapshot != "never", account_of(server)
    errors = {name: error for name in names if (error := _select_error(server, name))}
    denied = [name for name, error in errors.items() if error.errno in _DENIED]
    for name, error in errors.items():
        if error.errno not in (*_DENIED, *NO_SUCH):
            problem = f"cannot check that {'.'.join(name)!r} is readable: "
            yield Finding.of("warn", "tables", error.with_context(problem))
    if denied:
        message = f"{account} may not read all columns of {counted(len(denied), 'table')}."
        grants = "".join(sql_line(f"GRANT SELECT ON {sql_name(name)} TO {account};") for name in denied)
        yield Finding("fail" if snapshots else "warn", "tables", message, f"As an administrator, run:{grants}")
    readable = {name: catalog.table(*name) for name in names if name not in denied}
    for name in (unknown := [name for name, table in readable.items() if table is None]):
        message = f"the definition of {'.'.join(name)!r} is unknown: {catalog.why_unknown(*name)}."
        hint = "Put USE for its database and its CREATE TABLE in a file for --schema. Or leave it out with --tables."
        yield Finding("fail" if snapshots and not config.schema else "warn", "tables", message, hint)
    for pattern in (unmatched := captured.unmatched(names)):
        yield Finding("warn", "tables", f"no table that the account can see matches {pattern!r} yet.")
    if not (denied or unknown or unmatched):
        yield Finding("ok", "tables", f"{counted(len(names), 'table')} captured")
    for definition in filter(None, (catalog.definition(*name) for name in names)):
        yield from findings("warn", "binlog", unlogged_warnings(definition, server.dialect))
    keyless = [table for table in readable.values() if table and not table.key]
    yield from list(_keys(server, keyless)) or [Finding("ok", "keys", "every captured table has a key")]
    yield from cascades.examine(server, catalog, captured, config)


def _select_error(server: SourceServer, name: Name) -> ServerError | None:
    try:
        server.query(f"SELECT * FROM {sql_name(name)} LIMIT 0")
    except ServerError as error:
        return error
    return None


def _keys(server: SourceServer, tables: list[Table]) -> Iterator[Finding]:
    fixes = ""
    for table in tables:
        name = table.db, table.name
        no_key = f"{'.'.join(name)!r} has no key, and "
        try:
            created = create_statement(server.query, sql_name(name))
        except ServerError as error:
            if error.errno not in NO_SUCH:
                yield Finding.of("warn", "keys", error.with_context(f"{no_key}its definition cannot be read: "))
            continue
        if _PARTITIONED_OR_VERSIONED.search(created):
            yield Finding("warn", "keys", f"{no_key}is partitioned or versioned, so no single statement can add one.")
        elif not re.search(r"^\) .*\bSEQUENCE=1", created, re.M):
            fixes += sql_line(f"ALTER TABLE {sql_name(name)} ADD {_key_for(server, table, created)};")
    if fixes:
        message = "a table without a key is snapshotted in one scan, and its events have no key.\n"
        message += "A table destination scans such a table for each change."
        hint = f"Make existing columns its PRIMARY KEY. Or, before the stream begins, run:{fixes}"
        yield Finding("warn", "keys", message, hint)


def _key_for(server: SourceServer, table: Table, created: str) -> str:
    """Reuse the table's only AUTO_INCREMENT column, or add an invisible one, which keeps existing statements valid."""
    if existing := _AUTO_INCREMENT.search(created):
        return f"PRIMARY KEY ({existing[1]})"
    taken = {column.name.lower() for column in table.columns}
    name = next(name for number in count() if (name := f"row_id{number or ''}") not in taken)
    can_hide = server.dialect.version >= ((10, 3, 3) if server.dialect.mariadb else (8, 0, 23))
    return f"COLUMN {name} BIGINT UNSIGNED NOT NULL AUTO_INCREMENT{' INVISIBLE' * can_hide} PRIMARY KEY"
