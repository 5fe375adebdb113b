"""Roles that an account holds, but that are not active when it logs in."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from tailrace.actors.source.errors import ServerError
from tailrace.protocol.table_filter import quote

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer

_GLOBAL = re.compile(r"GRANT ([A-Z_, ]+) ON \*\.\* TO ")
_MOST_TRIED = 50


def sufficient(server: "SourceServer", suffices: Callable[[], bool]) -> list[str]:
    """Roles under which `suffices`, among them all that are active now; or none. This changes the session's roles."""
    with suppress(ServerError):  # MySQL before 8.0.19 does not list roles
        for choice in _choices(server):
            server.query(f"SET ROLE {', '.join(choice)}")
            if suffices():
                return choice
    return []


def shows_dump(server: "SourceServer") -> bool:
    """Whether the session, with its roles, may ask for the log."""
    found = filter(None, (_GLOBAL.match(row[0]) for row in server.query("SHOW GRANTS")))
    return any({"REPLICATION SLAVE", "ALL PRIVILEGES"} & set(each[1].split(", ")) for each in found)


def _choices(server: "SourceServer") -> Iterator[list[str]]:
    view = "FROM information_schema.APPLICABLE_ROLES WHERE"
    if server.dialect.mariadb:
        # Only one role is active at a time, and the present one may be there for other programs.
        if server.query("SELECT CURRENT_ROLE()")[0][0] is None:
            held = server.query(f"SELECT ROLE_NAME {view} GRANTEE = CURRENT_USER() ORDER BY 1")
            yield from ([quote(name)] for (name,) in held[:_MOST_TRIED])
        return
    held = server.query(f"SELECT ROLE_NAME, ROLE_HOST, IS_DEFAULT {view} GRANTEE = USER AND GRANTEE_HOST = HOST")
    roles = {f"{quote(name)}@{quote(host)}": default == "YES" for name, host, default in sorted(held)}
    active = [role for role in roles if roles[role]]
    idle = [role for role in roles if not roles[role]]
    yield from ([*active, role] for role in idle[:_MOST_TRIED])
    if len(idle) > 1:
        yield [*active, *idle]
