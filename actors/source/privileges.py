"""This module finds which privileges an account lacks.

It tries each privilege instead of parsing SHOW GRANTS, so that roles, wildcards and each server's own names all count.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from tailrace.actors.source.connection import CONNECT_TIMEOUT
from tailrace.actors.source.dump import DUMP_DENIED, BinlogDump
from tailrace.actors.source.errors import NO_ACCESS, NO_SUCH, PurgedError, ServerError
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET
from tailrace.protocol.position import Position
from tailrace.protocol.table_filter import SYSTEM_DATABASES, quote

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer

NONEXISTENT = "tailrace_absent"  # No file, database or table has this name.
_ER_NO_BINARY_LOGGING = 1381
_GRANT = re.compile(r"GRANT ([A-Z_, ]+) ON (\*|`(?:[^`]|``)+`)\.\* TO ")
_MAX_ROLES_TRIED = 50


def missing_grants(server: "SourceServer", may_dump: bool) -> dict[str, str]:
    """Return each missing privilege with its scope. `may_dump` needs another connection, so the caller gives it."""
    dialect, database = server.dialect, server.source.database
    missing = {} if may_dump else {"REPLICATION SLAVE": "*.*"}
    if try_query(server, "SHOW BINARY LOGS", (*NO_ACCESS, _ER_NO_BINARY_LOGGING)) in NO_ACCESS:
        missing["BINLOG MONITOR" if dialect.mariadb and dialect.version >= (10, 5, 2) else "REPLICATION CLIENT"] = "*.*"
    if not may_select_all(server, database) and not _may_select_some(server, database):
        missing["SELECT"] = f"{quote(database)}.*" if database else "*.*"
    return missing


def may_dump(server: "SourceServer") -> bool:
    """Request a binlog file that does not exist. This is cheap, because the server checks the privilege first."""
    with BinlogDump(server.source, Position(NONEXISTENT, FIRST_OFFSET), follow=False) as dump:
        try:
            dump.read(CONNECT_TIMEOUT)
        except PurgedError:
            pass
        except ServerError as error:
            return error.errno not in DUMP_DENIED
    return True


def may_select_all(server: "SourceServer", database: str | None) -> bool:
    """Return whether SELECT is granted on a whole database, or globally. It is checked before the table's name."""
    probe = f"SELECT 1 FROM {quote(database or NONEXISTENT)}.{NONEXISTENT} LIMIT 0"
    return try_query(server, probe, NO_ACCESS + NO_SUCH) not in NO_ACCESS


def _may_select_some(server: "SourceServer", database: str | None) -> bool:
    if database is None:
        visible = "SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME NOT IN %s"
        return bool(server.query(visible, (sorted(SYSTEM_DATABASES),)))
    granted = "SELECT 1 FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = %s AND PRIVILEGES LIKE %s LIMIT 1"
    return bool(server.query(granted, (database, "%select%")))


def try_query(server: "SourceServer", sql: str, expected: tuple[int, ...]) -> int | None:
    """Run a statement, and return its error number if it fails with an expected one."""
    try:
        server.query(sql)
    except ServerError as error:
        if error.errno in expected:
            return error.errno
        raise
    return None


def sufficient_roles(server: "SourceServer", may_dump: bool) -> list[str]:
    """Return roles that would leave no privilege missing if they were active at login, including the active ones."""
    # MySQL before 8.0.19 does not list roles, and answers with a ServerError.
    with type(server).connect(server.source) as session, suppress(ServerError):
        for roles in _role_choices(session):
            session.query(f"SET ROLE {', '.join(roles)}")
            grants = (row[0] for row in session.query("SHOW GRANTS"))
            if not missing_grants(session, may_dump or "*" in scopes_of("REPLICATION SLAVE", grants)):
                return roles
    return []


def scopes_of(privilege: str, grants: Iterable[str]) -> set[str]:
    """Return the quoted databases, or `*`, on which the lines of SHOW GRANTS give a privilege."""
    found = filter(None, map(_GRANT.match, grants))
    return {each[2] for each in found if {privilege, "ALL PRIVILEGES"} & set(each[1].split(", "))}


def _role_choices(server: "SourceServer") -> Iterator[list[str]]:
    view = "FROM information_schema.APPLICABLE_ROLES WHERE"
    if server.dialect.mariadb:
        # Only one role is active at a time, and other programs may need the current one.
        if server.query("SELECT CURRENT_ROLE()")[0][0] is None:
            held = server.query(f"SELECT ROLE_NAME {view} GRANTEE = CURRENT_USER() ORDER BY 1")
            yield from ([quote(name)] for (name,) in held[:_MAX_ROLES_TRIED])
        return
    held = server.query(f"SELECT ROLE_NAME, ROLE_HOST, IS_DEFAULT {view} GRANTEE = USER AND GRANTEE_HOST = HOST")
    roles = {f"{quote(name)}@{quote(host)}": default == "YES" for name, host, default in sorted(held)}
    active = [role for role in roles if roles[role]]
    inactive = [role for role in roles if not roles[role]]
    yield from ([*active, role] for role in inactive[:_MAX_ROLES_TRIED])
    if len(inactive) > 1:
        yield [*active, *inactive]
