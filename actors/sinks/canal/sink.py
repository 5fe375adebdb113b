"""Listens for Canal's clients, and serves each connection on its own thread."""

import errno
import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.meter import Counts
from tailrace.actors.sinks.base import ServerDestination
from tailrace.actors.sinks.canal.framing import FramedSocket
from tailrace.actors.sinks.canal.session import ClientRegistry, ClientSession
from tailrace.actors.sinks.canal.url import CanalUrl
from tailrace.protocol.canal import packets
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats.canal.format import parse_timezone

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
_LOGIN_TIMEOUT = 10
_BIND_TIMEOUT = 1.0
"""The process of a run that was just killed may hold the port for a moment."""
_CLOSE_TIMEOUT = 3.0


class CanalServer(ServerDestination):
    """The sink for a canal:// URL."""

    def __init__(self, url: CanalUrl) -> None:
        self._url = url
        self._zone = parse_timezone("UTC" if url.timezone is None else url.timezone)
        self._listener: socket.socket | None = None
        self._sessions: set[ClientSession] = set()
        self._closed = False

    def check(self) -> None:
        """Bind the port. Clients that connect wait until `serve`."""
        address = self._url.address
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        deadline = time.monotonic() + _BIND_TIMEOUT
        while self._listener is None:
            try:
                self._listener = socket.create_server(address, family=family)
            except OSError as error:
                if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                    cause = str(error.strerror).partition(" (while")[0]
                    message = f"{self._url.cursor} cannot listen on {address}: {cause}."
                    hint = "Give --to another address. Or, if Canal or another run has that port, stop it."
                    raise TailraceError(message, code="canal.cannot_listen", hint=hint) from None
                time.sleep(0.1)

    def serve(self, sockets: SocketFolder, fail: Callable[[BaseException], object]) -> None:
        self._fail = fail
        self._clients = ClientRegistry(self._url, sockets, self._zone)
        for client in self._url.clients:
            with closing(self._clients.open(client)) as subscription:
                subscription.save()
        self._start_thread(self._accept)
        logger.info("Serving Canal's clients on %s, as the destination %s.", self._url.address, self._url.destination)

    def counts(self) -> list[Counts]:
        return [("canal", self._url.cursor, self._clients.requests.read())]

    def close(self) -> None:
        self._closed = True
        if self._listener:
            with closing(self._listener), suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)
        sessions, deadline = tuple(self._sessions), time.monotonic() + _CLOSE_TIMEOUT
        for session in sessions:
            session.connection.interrupt()
        for session in sessions:
            session.ended.wait(max(0.0, deadline - time.monotonic()))

    def _start_thread(self, work: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            try:
                work(*arguments)
            except BaseException as error:
                self._fail(error)

        threading.Thread(target=run, daemon=True).start()

    def _accept(self) -> None:
        assert self._listener
        while not self._closed:
            try:
                accepted, peer = self._listener.accept()
            except OSError:
                time.sleep(0.05)
                continue
            connection = FramedSocket(accepted, min(_LOGIN_TIMEOUT, self._url.idle_timeout))
            if len(self._sessions) >= MAX_CONNECTIONS:
                with closing(connection), suppress(OSError):
                    connection.send(packets.failure(f"this server is at its limit of {MAX_CONNECTIONS} connections."))
                continue
            with suppress(OSError):
                accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            session = ClientSession(connection, f"{peer[0]}:{peer[1]}", self._clients)
            self._sessions.add(session)
            self._start_thread(self._run_session, session)

    def _run_session(self, session: ClientSession) -> None:
        with closing(session.connection):
            try:
                session.run()
            finally:
                self._sessions.discard(session)
