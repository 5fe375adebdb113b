"""This module holds everything that depends on PyMySQL's private attributes."""

import socket
import ssl
from collections.abc import Callable
from typing import Any, cast

import pymysql
from pymysql.constants import CLIENT, COMMAND, CR


def log_in(
    sock: socket.socket,
    host: str,
    user: str,
    password: bytes,
    choose_tls: Callable[[bool], ssl.SSLContext | None],
    timeout: float,
) -> Any:
    """Log in over `sock`. Before anything is sent, `choose_tls` is told whether the server offers TLS."""
    # By default PyMySQL loads the system's CA bundle, and its versions treat a server without TLS differently.
    connection: Any = pymysql.Connection(
        host=host,
        user=user,
        password=password,
        charset="utf8mb4",
        autocommit=True,
        read_timeout=timeout,
        write_timeout=timeout,
        program_name="tailrace",
        ssl_disabled=True,
        defer_connect=True,
    )

    def read_greeting() -> None:
        del connection._get_server_information
        connection._get_server_information()
        if context := choose_tls(bool(connection.server_capabilities & CLIENT.SSL)):
            connection.ssl, connection.ctx = True, context
            connection.client_flag |= CLIENT.SSL

    connection._get_server_information = read_greeting
    connection.connect(sock)
    return connection


def set_timeout(connection: Any, timeout: float) -> None:
    """Set the number of seconds that each read or write may take."""
    connection._read_timeout = connection._write_timeout = timeout


def send_command(connection: Any, command: int, payload: bytes) -> socket.socket:
    """Send a command, and return the socket from which to read the answer. PyMySQL has buffered none of it."""
    connection._execute_command(command, payload)
    return cast(socket.socket, connection._sock)


def allow_multiple_statements(connection: Any, allowed: bool) -> None:
    """Set whether one query may have several statements. The server runs none after one that fails."""
    connection._execute_command(COMMAND.COM_SET_OPTION, int(not allowed).to_bytes(2, "little"))
    connection._read_packet()


def read_packet(connection: Any) -> bytes:
    """Return the next packet of a command's answer, or raise it if it is an error packet."""
    return bytes(connection._read_packet().get_all_data())


def next_sequence(connection: Any) -> int:
    """Return the sequence number that the next packet will have."""
    return int(connection._next_seq_id)


def receive(connection: Any, max_bytes: int) -> bytes:
    """Return the raw bytes that follow the last packet read, after waiting for at least one."""
    try:
        data: bytes = connection._rfile.read1(max_bytes)
        why = "the server closed it"
    except OSError as error:
        data, why = b"", str(error)
    if not data:
        connection._force_close()
        raise pymysql.OperationalError(CR.CR_SERVER_LOST, why)
    return data


def raise_error(connection: Any, packet: bytes) -> None:
    """Raise the exception for an error packet."""
    pymysql.err.raise_mysql_exception(packet)


def drop(connection: Any) -> None:
    """Close the socket without COM_QUIT, which a server that is sending its binlog would not read."""
    connection._force_close()
