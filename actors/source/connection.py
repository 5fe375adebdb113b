"""This module opens and uses one MySQL connection, with or without TLS. Every failure becomes a TailraceError."""

import logging
import socket
import ssl
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Self, TypeVar

import pymysql

from tailrace.actors.source import driver, session
from tailrace.actors.source.errors import ServerError, SourceConnectionError, combine, printable
from tailrace.actors.source.url import SourceUrl, Tls
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.urls import HostPort

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

CONNECT_TIMEOUT = 10.0
QUERY_TIMEOUT = 120.0

_TOO_MANY_CONNECTIONS = (1040, 1203, 1226)
# ER_SERVER_SHUTDOWN, ER_NET_*, ER_QUERY_INTERRUPTED, ER_CONNECTION_KILLED, the client's own numbers for a lost
# connection, ER_SERVER_OFFLINE_MODE and ER_CLIENT_INTERACTION_TIMEOUT.
LOST = frozenset({*_TOO_MANY_CONNECTIONS, 1053, 1158, 1159, 1160, 1161, 1317, 1927, 2003, 2006, 2013, 3032, 4031})
_HOST_MISMATCH = (62, 64)  # X509_V_ERR_HOSTNAME_MISMATCH, X509_V_ERR_IP_ADDRESS_MISMATCH
_TLS_TOO_OLD = ("WRONG_VERSION_NUMBER", "UNSUPPORTED_PROTOCOL", "TLSV1_ALERT_PROTOCOL_VERSION")

_LOGIN_HINT = (
    "Check the user and the password (in a URL, % is written %25), and that the account may log in from this host.\n"
    "An account with REQUIRE SSL needs TLS. One with REQUIRE X509 also needs ssl-cert and ssl-key in the URL."
)
_PLUGIN_HINT = "Use an account that logs in with caching_sha2_password or mysql_native_password."
_HINTS = {
    **dict.fromkeys(_TOO_MANY_CONNECTIONS, "Close other connections, or raise the limit. Tailrace needs up to three."),
    **dict.fromkeys((1045, 1698), _LOGIN_HINT),
    **dict.fromkeys((1524, 2059), _PLUGIN_HINT),
    **dict.fromkeys((1820, 1862), "Give the account a new password with ALTER USER ... IDENTIFIED BY."),
    **dict.fromkeys((3118, 4151), "Unlock the account with ALTER USER ... ACCOUNT UNLOCK."),
    1129: "Unblock this host with: mysqladmin flush-hosts",
    1130: "Create an account for this host: CREATE USER 'name'@'%' IDENTIFIED BY '...';",
    1184: "The server's init_connect failed for this account. See the server's error log for the reason.",
    3159: "Remove ssl-mode=DISABLED from the URL.",
}


class Closeable:
    """A base class whose instances are closed at the end of a `with` block."""

    def close(self) -> None:
        """Close the connection to the server."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class MysqlConnection(Closeable):
    """A logged-in connection. Only one thread may use it at a time."""

    def __init__(self, host: HostPort, connection: Any) -> None:
        self.host = host
        self._connection = connection

    @classmethod
    def open(cls, source: SourceUrl, variables: Mapping[str, str] = session.VARIABLES) -> "MysqlConnection":
        """Log in to the first of the source's hosts that can be reached, and prepare the session."""
        failures = []
        for host in source.hosts:
            try:
                with cls(host, log_in(source, host)).closed_on_error() as connection:
                    session.prepare(connection.query, variables)
                    return connection
            except SourceConnectionError as error:
                failures.append(error)
        raise combine(failures)

    @contextmanager
    def closed_on_error(self) -> Iterator[Self]:
        """Close the connection only if the `with` block raises."""
        try:
            yield self
        except BaseException:
            self.close()
            raise

    def query(self, sql: str, args: Any = None) -> list[tuple[Any, ...]]:
        """Run a statement, and return its rows."""
        return self.query_named(sql, args)[1]

    def query_named(self, sql: str, args: Any = None) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Run a statement, and return its column names and its rows."""
        try:
            with self._connection.cursor() as cursor:
                cursor.execute(sql, args)
                return [column[0] for column in cursor.description or ()], list(cursor.fetchall())
        except pymysql.Error as error:
            raise self._failure(error) from None

    def call(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """Call a function of the `driver` module on this connection, and translate its errors."""
        try:
            return function(self._connection, *args)
        except pymysql.Error as error:
            raise self._failure(error) from None

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()

    def _failure(self, error: pymysql.Error) -> TailraceError:
        errno, text = _errno_and_text(error)
        if errno in LOST or "WSREP has not yet prepared" in text or not self._connection.open:
            return connection_lost(self.host, text or "it is closed")
        message = f"the server at {self.host} refused a query: {text} (error {errno})."
        return ServerError(message, errno, hint=_HINTS.get(errno, ""))


def connection_lost(host: HostPort, why: object) -> SourceConnectionError:
    """Return the error for a connection that ended unexpectedly."""
    hint = "Check that the server is up and can be reached, then run the same command again."
    return SourceConnectionError(f"the connection to the server at {host} was lost ({printable(why)}).", hint=hint)


def _errno_and_text(error: pymysql.Error) -> tuple[int, str]:
    errno = error.args[0] if error.args and isinstance(error.args[0], int) else 0
    return errno, printable(error.args[-1] if error.args else "").rstrip(".")


def log_in(source: SourceUrl, host: HostPort, timeout: float = 0) -> Any:
    """Return a PyMySQL connection that is logged in to one host. Its session is not yet prepared."""
    timeout = timeout or CONNECT_TIMEOUT
    context = None if source.tls.mode == "DISABLED" else _ssl_context(source.tls)

    def choose_tls(offered: bool) -> ssl.SSLContext | None:
        if not offered and source.tls.mode not in ("DISABLED", "PREFERRED"):
            raise TailraceError(
                f"the server at {host} does not offer TLS, which ssl-mode={source.tls.mode} requires.",
                code="source.tls_not_offered",
                hint="Give it a certificate (ssl_cert and ssl_key), or use ssl-mode=PREFERRED to connect unencrypted.",
            )
        return context if offered else None

    sock = _open_socket(host, timeout)
    try:
        _await_greeting(sock, host, timeout)
        connection = driver.log_in(sock, host.host, source.user, source.password, choose_tls, timeout)
    except BaseException as error:
        sock.close()
        # A server may have only TLS 1.1, as 5.7 with yaSSL does.
        is_too_old = isinstance(error.__context__, ssl.SSLError) and error.__context__.reason in _TLS_TOO_OLD
        if is_too_old and source.tls.mode == "PREFERRED" and not source.tls.cert:
            _warn_of_old_tls(host)
            return log_in(source._replace(tls=Tls("DISABLED")), host, timeout)
        if isinstance(error, pymysql.Error):
            raise _login_error(source, host, error) from None
        if isinstance(error, (struct.error, IndexError, ValueError)):
            raise _not_mysql(host) from None
        if isinstance(error, RuntimeError):  # PyMySQL lacks a package for the account's plugin.
            message = f"cannot log in to {host}: {printable(error)}."
            raise TailraceError(message, code="source.login_refused", hint=_PLUGIN_HINT) from None
        raise
    driver.set_timeout(connection, QUERY_TIMEOUT)
    return connection


@cache
def _warn_of_old_tls(host: HostPort) -> None:
    log.warning("The server at %s lacks TLS 1.2, so traffic is unencrypted. ssl-mode=REQUIRED forbids this.", host)


def _open_socket(host: HostPort, timeout: float) -> socket.socket:
    try:
        sock = socket.create_connection(host, timeout)
    except socket.gaierror:
        message, hint = f"the host name {host.host} is not known.", "Check its spelling in the URL."
        raise SourceConnectionError(message, code="source.unreachable", hint=hint) from None
    except OSError as error:
        message = f"cannot reach a server at {host} ({error.strerror or f'no answer in {timeout:g} s'})."
        hint = "Check the host and the port, that the server is running, its bind_address, and any firewall between."
        raise SourceConnectionError(message, code="source.unreachable", hint=hint) from None
    with suppress(OSError):  # A connection that is already broken fails at the first read.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return sock


def _await_greeting(sock: socket.socket, host: HostPort, timeout: float) -> None:
    """Wait for the server's handshake: a short packet, numbered 0, that has protocol version 10 or an error."""
    try:
        start = sock.recv(5, socket.MSG_PEEK)
    except TimeoutError:
        message = f"{host} accepted the connection but sent nothing in {timeout:g} s."
        hint = "Check that this is the port of a MySQL or MariaDB server (usually 3306), and that it is not stalled."
        raise SourceConnectionError(message, code="source.no_handshake", hint=hint) from None
    except OSError as error:
        raise connection_lost(host, error.strerror) from None
    if not start:
        raise connection_lost(host, "it was closed before the handshake")
    if len(start) == 5 and start[2:] not in (b"\0\0\x0a", b"\0\0\xff"):
        raise _not_mysql(host)


def _not_mysql(host: HostPort) -> TailraceError:
    hint = "Check the port. It is usually 3306; 33060 is MySQL's X protocol, which does not serve the binlog."
    return TailraceError(f"the server at {host} is not MySQL or MariaDB.", code="source.not_mysql", hint=hint)


def _login_error(source: SourceUrl, host: HostPort, error: pymysql.Error) -> TailraceError:
    cause = error.__context__
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, (ssl.SSLEOFError, ssl.SSLZeroReturnError)):
        return _handshake_error(host, cause)
    errno, text = _errno_and_text(error)
    message = f"the server at {host} refused the login of {source.user!r}: {text} (error {errno})."
    if errno in _TOO_MANY_CONNECTIONS:
        return SourceConnectionError(message, code="source.too_many_connections", hint=_HINTS[errno])
    if errno in LOST:
        # In TLS 1.3 a server rejects a client's certificate after the handshake, often only by disconnecting.
        hint = "A server also disconnects if it does not trust the CA of ssl-cert." if source.tls.cert else ""
        return connection_lost(host, text).with_context(hint=hint)
    return ServerError(message, errno, code="source.login_refused", hint=_HINTS.get(errno, _LOGIN_HINT))


def _ssl_context(tls: Tls) -> ssl.SSLContext:
    """Build the SSL context for these options, and load the files that they name."""
    result = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Some builds of Python, such as Debian's, leave the minimum version to the system, which may set none.
    result.minimum_version = max(result.minimum_version, ssl.TLSVersion.TLSv1_2)
    result.check_hostname = tls.mode == "VERIFY_IDENTITY"
    if tls.ca:
        try:
            result.load_verify_locations(tls.ca)
        except (OSError, ValueError) as error:
            raise _invalid_tls_file(f"ssl-ca {tls.ca!r}", error, "Set ssl-ca to a file of PEM certificates.") from None
    elif result.check_hostname:
        result.load_default_certs()
    else:
        result.verify_mode = ssl.CERT_NONE
    if tls.cert:
        try:
            # Without a password argument, OpenSSL would prompt on the terminal for an encrypted key.
            result.load_cert_chain(tls.cert, tls.key, password="")
        except (OSError, ValueError) as error:
            files = f"ssl-cert {tls.cert!r}" + (f" or ssl-key {tls.key!r}" if tls.key else "")
            hint = "Set ssl-cert to a PEM certificate, and ssl-key to its unencrypted key."
            raise _invalid_tls_file(files, error, hint) from None
    return result


def _invalid_tls_file(files: str, error: OSError | ValueError, hint: str) -> UsageError:
    problem = "cannot be used"
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
        problem = f"cannot be read ({error.strerror})"
    return UsageError(f"{files} {problem}.", code="source.invalid_tls_file", hint=hint)


def _handshake_error(host: HostPort, error: ssl.SSLError) -> TailraceError:
    if not isinstance(error, ssl.SSLCertVerificationError):
        return TailraceError(
            f"the TLS handshake with the server at {host} failed ({printable(error.reason or error)}).",
            code="source.tls_failed",
            hint="Check that the server supports TLS 1.2 or later, and that it trusts the CA of any ssl-cert.\n"
            "On a network that you trust, add ?ssl-mode=DISABLED to the URL to connect unencrypted.",
        )
    certificate = f"the TLS certificate of the server at {host}"
    if error.verify_code in _HOST_MISMATCH:
        hint = "Put the certificate's host name in the URL, or use ssl-mode=VERIFY_CA, which checks only its CA."
        return TailraceError(f"{certificate} is not issued for {host.host}.", code="source.tls_wrong_host", hint=hint)
    message = f"{certificate} is not trusted ({printable(error.verify_message)})."
    hint = "Set ssl-ca=FILE in the URL to its CA's certificate. MySQL's own is ca.pem in its data folder."
    return TailraceError(message, code="source.tls_untrusted", hint=hint)
