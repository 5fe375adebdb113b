"""One logged-in connection, whose every failure is a TailraceError with a remedy."""

import logging
import socket
import ssl
import struct
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cache
from typing import Any, TypeVar

import pymysql

from tailrace.actors.source import driver, session, tls
from tailrace.actors.source.errors import ServerError, SourceConnectionError, printable
from tailrace.actors.source.url import Host, SourceUrl, Tls
from tailrace.protocol.errors import TailraceError

log = logging.getLogger(__name__)

_Answer = TypeVar("_Answer")

CONNECT_TIMEOUT = 10.0
QUERY_TIMEOUT = 120.0

# Too many connections (three codes), ER_SERVER_SHUTDOWN, ER_NET_*, ER_QUERY_INTERRUPTED, ER_CONNECTION_KILLED, the
# client's own codes for a lost link, ER_SERVER_OFFLINE_MODE and ER_CLIENT_INTERACTION_TIMEOUT.
LOST = frozenset({1040, 1203, 1226, 1053, 1158, 1159, 1160, 1161, 1317, 1927, 2003, 2006, 2013, 3032, 4031})

_LOGIN = (
    "Check the user and the password (in a URL, % is written %25), and that the account may log in from this host.\n"
    "An account with REQUIRE SSL needs TLS, and one with REQUIRE X509 also ssl-cert and ssl-key in the URL."
)
_EXPIRED = "Give the account a new password with ALTER USER ... IDENTIFIED BY."
_LOCKED = "Unlock it with ALTER USER ... ACCOUNT UNLOCK."
_BUSY = "Close some of its connections, or raise the limit. Tailrace needs up to three."
_PLUGIN = "Use an account that logs in with caching_sha2_password or mysql_native_password."
_REMEDIES = {
    1040: _BUSY,
    1045: _LOGIN,
    1129: "Unblock this host with: mysqladmin flush-hosts",
    1130: "Make an account for this host: CREATE USER 'name'@'%' IDENTIFIED BY '...';",
    1184: "The server's init_connect failed for this account. Its error log says why.",
    1203: _BUSY,
    1226: _BUSY,
    1524: _PLUGIN,
    1698: _LOGIN,
    1820: _EXPIRED,
    1862: _EXPIRED,
    2059: _PLUGIN,
    3118: _LOCKED,
    3159: "Take ssl-mode=DISABLED out of the URL.",
    4151: _LOCKED,
}


class MysqlConnection:
    """For one thread at a time."""

    def __init__(self, host: Host, connection: Any) -> None:
        self.host = host
        self._connection = connection
        self._streaming = False

    @classmethod
    def open(cls, source: SourceUrl, variables: Mapping[str, str] = session.VARIABLES) -> "MysqlConnection":
        """Log in to the first of the source's hosts that can be reached, and prepare the session."""
        failures = []
        for host in source.hosts:
            try:
                with ExitStack() as unprepared:
                    link = unprepared.enter_context(closing(cls(host, log_in(source, host))))
                    session.prepare(link.query, variables)
                    unprepared.pop_all()
                    return link
            except SourceConnectionError as error:
                failures.append(str(error))
        raise SourceConnectionError("\n".join(failures))

    def query(self, sql: str, args: Any = None) -> list[tuple[Any, ...]]:
        return self.query_named(sql, args)[1]

    def query_named(self, sql: str, args: Any = None) -> tuple[list[str], list[tuple[Any, ...]]]:
        """The columns' names, and the rows."""
        try:
            with self._connection.cursor() as cursor:
                cursor.execute(sql, args)
                return [column[0] for column in cursor.description or ()], list(cursor.fetchall())
        except pymysql.Error as error:
            raise self._failure(error) from None

    def stream(self, command: int, payload: bytes) -> socket.socket:
        """Send a last command. The caller reads its answer from the socket."""
        self._streaming = True
        try:
            return driver.send_command(self._connection, command, payload)
        except pymysql.Error as error:
            raise self._failure(error) from None

    def talk(self, step: Callable[..., _Answer], *args: Any) -> _Answer:
        """Run one of the driver's functions on this connection."""
        try:
            return step(self._connection, *args)
        except pymysql.Error as error:
            raise self._failure(error) from None

    def close(self) -> None:
        if self._streaming:
            driver.drop(self._connection)
        elif self._connection.open:
            self._connection.close()

    def _failure(self, error: pymysql.Error) -> TailraceError:
        code, words = _parts(error)
        if code in LOST or "WSREP has not yet prepared" in words or not self._connection.open:
            return lost(self.host, words or "it is closed")
        hint = f"\n{_REMEDIES[code]}" if code in _REMEDIES else ""
        return ServerError(f"the server at {self.host} refused a query: {words} (error {code}).{hint}", code)


def lost(host: Host, why: object) -> SourceConnectionError:
    return SourceConnectionError(
        f"the connection to the server at {host} was lost ({printable(why)}).\n"
        "Check that the server is up and can be reached, then run the same command again."
    )


def _parts(error: pymysql.Error) -> tuple[int, str]:
    code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
    return code, printable(error.args[-1] if error.args else "").rstrip(".")


def log_in(source: SourceUrl, host: Host) -> Any:
    context = None if source.tls.mode == "DISABLED" else tls.context(source.tls)

    def choose_tls(offered: bool) -> ssl.SSLContext | None:
        if not offered and source.tls.mode not in ("DISABLED", "PREFERRED"):
            raise tls.not_offered(host, source.tls)
        return context if offered else None

    link = _reach(host)
    try:
        _await_greeting(link, host)
        connection = driver.log_in(link, host.name, source.user, source.password, choose_tls, CONNECT_TIMEOUT)
    except BaseException as error:
        link.close()
        if tls.may_go_without(source.tls, error.__context__):
            _warn_of_old_tls(host)
            return log_in(source._replace(tls=Tls("DISABLED")), host)
        if isinstance(error, pymysql.Error):
            raise _refusal(source, host, error) from None
        if isinstance(error, (struct.error, IndexError, ValueError)):
            raise _stranger(host) from None
        if isinstance(error, RuntimeError):  # PyMySQL lacks a package for the account's plugin
            raise TailraceError(f"cannot log in to {host}: {printable(error)}.\n{_PLUGIN}") from None
        raise
    driver.set_timeout(connection, QUERY_TIMEOUT)
    return connection


@cache
def _warn_of_old_tls(host: Host) -> None:
    log.warning("The server at %s lacks TLS 1.2, so the link is not encrypted. ssl-mode=REQUIRED forbids that.", host)


def _reach(host: Host) -> socket.socket:
    try:
        link = socket.create_connection(host, CONNECT_TIMEOUT)
    except (socket.gaierror, UnicodeError):
        raise SourceConnectionError(
            f"the host name {host.name} is not known.\nCheck its spelling in the source's URL."
        ) from None
    except OSError as error:
        why = error.strerror or f"no answer in {CONNECT_TIMEOUT:g} s"
        raise SourceConnectionError(
            f"cannot reach a server at {host} ({why}).\n"
            "Check the host and the port, that the server is running, its bind_address, and any firewall between."
        ) from None
    with suppress(OSError):  # a link that is already cut fails at the first read
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return link


def _await_greeting(link: socket.socket, host: Host) -> None:
    """A MySQL server speaks first: a short packet, numbered 0, with the protocol's version 10 or an error."""
    try:
        start = link.recv(5, socket.MSG_PEEK)
    except TimeoutError:
        raise SourceConnectionError(
            f"{host} took the connection but said nothing in {CONNECT_TIMEOUT:g} s.\n"
            "Check that this is the port of a MySQL or MariaDB server (usually 3306), and that it is not stalled."
        ) from None
    except OSError as error:
        raise lost(host, error.strerror) from None
    if not start:
        raise lost(host, "it was closed before any greeting")
    if len(start) == 5 and start[2:] not in (b"\0\0\x0a", b"\0\0\xff"):
        raise _stranger(host)


def _stranger(host: Host) -> TailraceError:
    return TailraceError(
        f"what answers at {host} is not a MySQL or MariaDB server.\n"
        "Check the port: it is usually 3306 (33060 is MySQL's X protocol, which does not serve the log)."
    )


def _refusal(source: SourceUrl, host: Host, error: pymysql.Error) -> TailraceError:
    cause = error.__context__
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, (ssl.SSLEOFError, ssl.SSLZeroReturnError)):
        return tls.failure(host, cause)
    code, words = _parts(error)
    if code in LOST and code not in _REMEDIES:
        # In TLS 1.3 a server rejects a client's certificate after the handshake, often by just hanging up.
        hint = "\nA server also hangs up if it does not trust the signer of ssl-cert." if source.tls.cert else ""
        return SourceConnectionError(f"{lost(host, words)}{hint}")
    message = f"the server at {host} refused the login of {source.user!r}: {words} (error {code})."
    message += f"\n{_REMEDIES.get(code, _LOGIN)}"
    return SourceConnectionError(message) if code in LOST else ServerError(message, code)
