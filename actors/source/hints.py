"""How to change a server's setting, in the terms of its version or of its managed service.

Each result ends a sentence. A line that starts with two spaces is SQL, or a line of my.cnf.
"""

from typing import TYPE_CHECKING

from tailrace.protocol.table_filter import quote

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer


def to_set(server: "SourceServer", name: str, *values: int | str) -> str:
    """How to give a variable these values in turn, so that the last outlasts a restart."""
    if service := server.service:
        return f"set {name} to {', then '.join(map(str, values))} in {service.settings}."
    lasting = not server.dialect.mariadb and server.dialect.version >= (8, 0, 0)
    steps = "".join(f"\n  SET {'PERSIST' if lasting else 'GLOBAL'} {name} = {value!r};" for value in values)
    return f"run:{steps}" + (
        "" if lasting else f"\nPut this under [mysqld] in its my.cnf too:\n  {name} = {values[-1]}"
    )


def to_configure(server: "SourceServer", name: str, value: str) -> str:
    """The same for a variable that is read only when the server starts."""
    if service := server.service:
        return f"set {name} to {value} in {service.settings}, and restart the server."
    return f"put this under [mysqld] in its my.cnf, and restart it:\n  {name} = {value}"


def account_of(server: "SourceServer") -> str:
    user, _, host = server.query("SELECT CURRENT_USER()")[0][0].rpartition("@")
    return f"{quote(user)}@{quote(host)}"
