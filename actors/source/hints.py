"""These hints say how to change a server's setting, in the terms of its version or its managed service.

A line that starts with two spaces is SQL or a line of my.cnf. `purpose` opens the sentence, as in "To log rows".
"""

from typing import TYPE_CHECKING

from tailrace.protocol.table_filter import quote

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer


def set_variable(server: "SourceServer", purpose: str, name: str, *values: int | str) -> str:
    """Return a hint that gives a variable these values in turn, and keeps the last one across a restart."""
    if service := server.service:
        return f"{purpose}, set {name} to {', then '.join(map(str, values))} in {service.settings}."
    persists = not server.dialect.mariadb and server.dialect.version >= (8, 0, 0)
    steps = "".join(f"\n  SET {'PERSIST' if persists else 'GLOBAL'} {name} = {value!r};" for value in values)
    in_file = "" if persists else f"\nAlso put this under [mysqld] in the server's my.cnf:\n  {name} = {values[-1]}"
    return f"{purpose}, run:{steps}{in_file}"


def configure_variable(server: "SourceServer", purpose: str, name: str, value: str) -> str:
    """Return a hint that sets a variable which the server reads only when it starts."""
    if service := server.service:
        return f"{purpose}, set {name} to {value} in {service.settings}, and restart the server."
    return f"{purpose}, put this under [mysqld] in the server's my.cnf, and restart the server:\n  {name} = {value}"


def account_of(server: "SourceServer") -> str:
    """Return the session's account, quoted for use in GRANT."""
    user, _, host = server.query("SELECT CURRENT_USER()")[0][0].rpartition("@")
    return f"{quote(user)}@{quote(host)}"
