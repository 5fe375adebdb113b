"""These checks find what prevents a server and an account from streaming. Each error says how to fix it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tailrace.actors.source import privileges
from tailrace.actors.source.dump import SERVER_ID_HINT
from tailrace.actors.source.errors import NO_ACCESS, NO_SUCH, ServerError, printable
from tailrace.actors.source.hints import account_of, set_variable
from tailrace.actors.source.replication import Replication
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.table_filter import SYSTEM_DATABASES, quote

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer


def version_errors(server: "SourceServer") -> Iterator[TailraceError]:
    """Yield an error if the server is too old."""
    if server.dialect.version < ((10, 2, 0) if server.dialect.mariadb else (5, 7, 6)):
        message = f"the server's version, {server.dialect.label}, is too old."
        yield TailraceError(message, code="source.version_too_old", hint="Upgrade to MySQL 5.7 or MariaDB 10.11.")


def check_server_id(server: "SourceServer", server_id: int) -> TailraceError | None:
    """Raise if the server or one of its replicas has this server_id. Return a warning if the account cannot tell."""
    has_new_name = not server.dialect.mariadb and server.dialect.version >= (8, 0, 22)
    host, replicas, is_hidden = server.source.hosts[0], [], False
    try:
        replicas = [row[0] for row in server.query("SHOW REPLICAS" if has_new_name else "SHOW SLAVE HOSTS")]
    except ServerError as error:
        if error.errno not in NO_ACCESS:
            raise
        # MariaDB lists its replicas only to an administrator, but tells anyone how many there are.
        is_hidden = server.is_nonzero("Slaves_connected")
    if server_id == server.server_id or server_id in replicas:
        owner = "a replica of the server" if server_id in replicas else "the server"
        message = f"the server_id {server_id} is in use by {owner} at {host}."
        raise TailraceError(message, code="source.server_id_in_use", hint=SERVER_ID_HINT)
    if not is_hidden:
        return None
    return TailraceError(
        f"this account may not list the replicas of the server at {host}. If one has the server_id {server_id}, the "
        "server disconnects it when the run starts.",
        code="source.server_id_unchecked",
        hint="Leave out --server-id to get a random one.",
    )


def binlog_disabled(server: "SourceServer") -> ServerError:
    """Return the error for a server that writes no binlog."""
    hint = "Put these lines under [mysqld] in the server's my.cnf, remove any skip-log-bin, and restart the server:"
    hint += "\n  log_bin = binlog\n  binlog_format = ROW\n  server_id = 1"
    hint = server.service.binlog_hint if server.service else hint
    return ServerError("the server writes no binlog (log_bin is OFF).", code="source.binlog_disabled", hint=hint)


def binlog_errors(server: "SourceServer") -> Iterator[TailraceError]:
    """Yield an error for each setting that makes the binlog unusable or incomplete."""
    variables = server.variables
    has_binlog = variables["log_bin"] == "ON"
    if not has_binlog:
        yield binlog_disabled(server)
    # MySQL has deprecated the variable, and will log only rows once it is gone.
    elif (binlog_format := variables.get("binlog_format", "ROW")) != "ROW":
        message = f"the server's binlog_format is {binlog_format}, and only ROW logs the rows that change."
        hint = set_variable(server, "To log rows", "binlog_format", "ROW")
        hint += "\nOpen sessions keep the old format until they reconnect."
        yield TailraceError(message, code="source.binlog_format", hint=hint)
    if has_binlog and not server.server_id and not server.dialect.mariadb:
        message = "the server's server_id is 0, so it refuses to send its binlog."
        hint = set_variable(server, "To give the server an id", "server_id", 1)
        yield TailraceError(message, code="source.server_id_zero", hint=hint)
    if variables.get("binlog_storage_engine", "").lower() == "innodb":
        yield TailraceError(
            "the server keeps its binlog in InnoDB (binlog_storage_engine = innodb). That binlog has no file offsets, "
            "so Tailrace cannot read it.",
            code="source.binlog_in_innodb",
            hint="Read from a replica that has log_bin and log_slave_updates, and no binlog_storage_engine.\n"
            "Or let this server's replicas catch up, remove that line from its my.cnf, and restart it. "
            "That starts a new, empty binlog.",
        )
    yield from Replication(server).errors()


def grant_errors(server: "SourceServer") -> Iterator[TailraceError]:
    """Yield an error if the account lacks privileges. Its hint has the statements that grant them."""
    may_dump = privileges.may_dump(server)
    if not (missing := privileges.missing_grants(server, may_dump)):
        return
    account, lines = account_of(server), ["As an administrator, run:"]
    if roles := privileges.sufficient_roles(server, may_dump):
        lines.append(f"  SET DEFAULT ROLE {', '.join(roles)} {'FOR' if server.dialect.mariadb else 'TO'} {account};")
        lines.append("The account's roles have all that is needed, but a role counts only if it is active at login.")
    else:
        lines += (f"  GRANT {name} ON {scope} TO {account};" for name, scope in missing.items())
    message = printable(f"the account {account} lacks {' and '.join(missing)}.")
    yield TailraceError(message, code="source.missing_privileges", hint="\n".join(map(printable, lines)))


def database_errors(server: "SourceServer") -> Iterator[TailraceError]:
    """Yield an error if the URL's database does not exist."""
    name = server.source.database
    if name and privileges.try_query(server, f"SHOW TABLES FROM {quote(name)} LIKE ''", NO_ACCESS + NO_SUCH) in NO_SUCH:
        others = [repr(other) for other in server.databases() if other not in SYSTEM_DATABASES]
        listed = ", ".join(others[:10]) + (", ..." if others[10:] else "")
        message = f"the server has no database {name!r}" + (f" (it has {listed})." if others else ".")
        hint = "Correct the URL. To wait for a database to be created, leave it out of the URL and name it in --tables."
        yield TailraceError(message, code="source.unknown_database", hint=hint)


def filter_errors(server: "SourceServer", name: str | None) -> Iterator[TailraceError]:
    """Yield an error if a filter keeps this database out of the binlog. The rule mirrors Rpl_filter::db_ok."""
    if not name:
        return
    _, _, do_db, ignore_db, *_ = server.status()
    if server.dialect.lower_case_table_names:
        name, do_db, ignore_db = name.lower(), do_db.lower(), ignore_db.lower()
    if name not in do_db.split(",") if do_db else name in ignore_db.split(","):
        option = "binlog_do_db" if do_db else "binlog_ignore_db"
        message = f"the server's {option} keeps the database {name!r} out of its binlog."
        hint = f"{'Add this line under' if do_db else 'Remove this line from'} [mysqld] in the server's my.cnf, "
        hint += f"and restart the server:\n  {option} = {printable(name)}"
        yield TailraceError(message, code="source.database_not_logged", hint=hint)
