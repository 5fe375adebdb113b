"""What a server and an account must allow before a stream starts.

Privileges are tried, not read from SHOW GRANTS, so roles, wildcards and each server's own names all count.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tailrace.actors.source import roles
from tailrace.actors.source.connection import CONNECT_TIMEOUT
from tailrace.actors.source.dump import DENIED, OTHER_ID, BinlogDump
from tailrace.actors.source.errors import NO_ACCESS, NO_SUCH, PurgedError, ServerError, printable
from tailrace.actors.source.hints import account_of, to_set
from tailrace.actors.source.replication import Replication
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.table_filter import quote

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer

ABSENT = "tailrace_absent"
"""The name of no file, database or table."""
_NEWEST_MYSQL, _NEWEST_MARIADB = (9, 6), (11, 8)
"""The newest releases that the tests run on."""
_ER_NO_BINARY_LOGGING = 1381
_SYSTEM = ("information_schema", "performance_schema", "mysql", "sys")


def check(server: "SourceServer") -> None:
    faults = list(version_faults(server)) or [*log_faults(server), *grant_faults(server), *database_faults(server)]
    if faults or (faults := list(filter_faults(server, server.source.database))):
        raise TailraceError("\nAlso, ".join(faults))


def version_faults(server: "SourceServer") -> Iterator[str]:
    if server.dialect.version < ((10, 2, 0) if server.dialect.mariadb else (5, 7, 6)):
        version = ".".join(map(str, server.dialect.version))
        yield f"the server's version, {version}, is too old. Upgrade to MySQL 5.7 or MariaDB 10.11."


def version_warnings(server: "SourceServer") -> Iterator[str]:
    newest = _NEWEST_MARIADB if server.dialect.mariadb else _NEWEST_MYSQL
    if server.dialect.version[:2] > newest:
        yield (
            f"the server is {server.dialect.label}, and Tailrace is tested only up to "
            f"{newest[0]}.{newest[1]}. It halts at an event or a column type that it does not know.\n"
            "Check a replica with `tailrace verify` before you rely on it."
        )


def check_replica_id(server: "SourceServer", replica_id: int) -> str | None:
    """Raises if the id is taken. Returns a warning if the account cannot tell."""
    renamed = not server.dialect.mariadb and server.dialect.version >= (8, 0, 22)
    host, owners, is_hidden = server.source.hosts[0], [], False
    try:
        owners = [row[0] for row in server.query("SHOW REPLICAS" if renamed else "SHOW SLAVE HOSTS")]
    except ServerError as error:
        if error.errno not in NO_ACCESS:
            raise
        # MariaDB lists them only to an administrator, but tells anyone how many there are.
        is_hidden = any(int(count) for _, count in server.query("SHOW GLOBAL STATUS LIKE 'Slaves_connected'"))
    if replica_id == server.server_id or replica_id in owners:
        whose = "that of a replica of" if replica_id in owners else "that of"
        raise TailraceError(f"the server_id {replica_id} is {whose} the server at {host}.\n{OTHER_ID}")
    if not is_hidden:
        return None
    return (
        f"this account may not list the replicas of the server at {host}. If one has the server_id {replica_id}, the "
        "server disconnects it when the run starts.\nLeave out --server-id to have one drawn at random."
    )


def log_off(server: "SourceServer") -> str:
    hint = (
        "Put these lines under [mysqld] in its my.cnf, remove any skip-log-bin, and restart it:\n"
        "  log_bin = binlog\n  binlog_format = ROW\n  server_id = 1"
    )
    return f"the server writes no binary log (log_bin is OFF).\n{server.service.log_on if server.service else hint}"


def log_faults(server: "SourceServer") -> Iterator[str]:
    variables = server.variables
    logging = variables["log_bin"] == "ON"
    if not logging:
        yield log_off(server)
    # MySQL has deprecated the variable, and will log only rows once it is gone.
    elif (form := variables.get("binlog_format", "ROW")) != "ROW":
        yield (
            f"the server's binlog_format is {form}, and only ROW logs the rows that change. To change it, "
            f"{to_set(server, 'binlog_format', 'ROW')}\n"
            "Sessions that are open keep the old format until they reconnect."
        )
    if logging and not server.server_id and not server.dialect.mariadb:
        fix = to_set(server, "server_id", 1)
        yield f"the server's server_id is 0, so it sends its log to nobody. To give it one, {fix}"
    if variables.get("binlog_storage_engine", "").lower() == "innodb":
        yield (
            "the server keeps its binary log in InnoDB (binlog_storage_engine = innodb). That log has no file offsets, "
            "so Tailrace cannot read it.\n"
            "Read from a replica that has log_bin and log_slave_updates, and no binlog_storage_engine. Or remove that "
            "line from this server's my.cnf, and restart it: its log then starts anew, so first let its replicas "
            "catch up."
        )
    yield from Replication(server).faults()


def _missing_grants(server: "SourceServer", may_dump: bool) -> list[tuple[str, str]]:
    """Each privilege with its scope. Asking for the log takes a connection of its own, so the caller knows of that."""
    dialect, database = server.dialect, server.source.database
    missing = [] if may_dump else [("REPLICATION SLAVE", "*.*")]
    if _refusal(server, "SHOW BINARY LOGS", (*NO_ACCESS, _ER_NO_BINARY_LOGGING)) in NO_ACCESS:
        renamed = dialect.mariadb and dialect.version >= (10, 5, 2)
        missing.append(("BINLOG MONITOR" if renamed else "REPLICATION CLIENT", "*.*"))
    if not _may_select(server, database):
        missing.append(("SELECT", f"{quote(database)}.*" if database else "*.*"))
    return missing


def grant_faults(server: "SourceServer") -> Iterator[str]:
    if not (missing := _missing_grants(server, _may_dump(server))):
        return
    account = account_of(server)
    lines = [f"the account {account} lacks {' and '.join(name for name, _ in missing)}. As an administrator, run:"]
    if needed := _roles_for(server, missing):
        lines.append(f"  SET DEFAULT ROLE {', '.join(needed)} {'FOR' if server.dialect.mariadb else 'TO'} {account};")
        lines.append("Its roles have all that is needed, but a role counts only if it is active at login.")
    else:
        lines += (f"  GRANT {name} ON {scope} TO {account};" for name, scope in missing)
    yield "\n".join(map(printable, lines))


def _roles_for(server: "SourceServer", missing: list[tuple[str, str]]) -> list[str]:
    """The roles that would leave nothing missing, were they active at login."""
    dumps = all(name != "REPLICATION SLAVE" for name, _ in missing)
    with type(server).connect(server.source) as trial:
        return roles.sufficient(trial, lambda: not _missing_grants(trial, dumps or roles.shows_dump(trial)))


def _may_dump(server: "SourceServer") -> bool:
    """The server checks the privilege before it looks for the file, so asking for none costs it nothing."""
    with BinlogDump.open(server.source, Position(ABSENT, FIRST_OFFSET), follow=False) as dump:
        try:
            dump.read(CONNECT_TIMEOUT)
        except PurgedError:
            pass
        except ServerError as error:
            return error.errno not in DENIED
    return True


def may_select_all(server: "SourceServer", database: str | None) -> bool:
    """Whether SELECT is granted on the whole database, or on all. It too is checked before the table is looked for."""
    probe = f"SELECT 1 FROM {quote(database or ABSENT)}.{ABSENT} LIMIT 0"
    return _refusal(server, probe, NO_ACCESS + NO_SUCH) not in NO_ACCESS


def _may_select(server: "SourceServer", database: str | None) -> bool:
    """Grants on single tables count too."""
    if may_select_all(server, database):
        return True
    if database is None:
        return bool(server.query("SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME NOT IN %s", (_SYSTEM,)))
    granted = "SELECT 1 FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = %s AND PRIVILEGES LIKE %s LIMIT 1"
    return bool(server.query(granted, (database, "%select%")))


def database_faults(server: "SourceServer") -> Iterator[str]:
    name = server.source.database
    if name and _refusal(server, f"SHOW TABLES FROM {quote(name)} LIKE ''", NO_ACCESS + NO_SUCH) in NO_SUCH:
        others = [repr(other) for other in server.databases() if other not in _SYSTEM]
        listed = ", ".join(others[:10]) + (", ..." if others[10:] else "")
        yield (
            f"the server has no database {name!r}" + (f" (it has {listed})" if others else "") + ".\n"
            "Correct the URL. To wait for a database to be created, leave it out of the URL and name it in --tables."
        )


def filter_faults(server: "SourceServer", name: str | None) -> Iterator[str]:
    if not name:
        return
    _, _, only, never, *_ = server.status()
    if server.dialect.lower_case_table_names:
        name, only, never = name.lower(), only.lower(), never.lower()
    # Mirrors Rpl_filter::db_ok.
    if name not in only.split(",") if only else name in never.split(","):
        option, verb = (
            ("binlog_do_db", "Add this line under") if only else ("binlog_ignore_db", "Remove this line from")
        )
        yield (
            f"the server keeps the database {name!r} out of its binary log, by {option}.\n"
            f"{verb} [mysqld] in its my.cnf, and restart it:\n  {option} = {printable(name)}"
        )


def _refusal(server: "SourceServer", sql: str, expected: tuple[int, ...]) -> int | None:
    try:
        server.query(sql)
    except ServerError as error:
        if error.errno in expected:
            return error.errno
        raise
    return None
