"""The listening socket, and a thread for each connection."""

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
from tailrace.actors.sinks.canal.feed import CursorLost
from tailrace.actors.sinks.canal.session import Clients, ClientSession
from tailrace.actors.sinks.canal.url import CanalUrl
from tailrace.actors.sinks.canal.wire import Wire
from tailrace.protocol.canal import packets
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats.canal.format import zone_named

logger = logging.getLogger(__name__)

MOST_CONNECTIONS = 64
_LOGIN_SECONDS = 10
_PORT_FREED = 1.0
"""The process of a run that was just killed may hold the port for a moment."""
_CLOSING = 3.0


class CanalServer(ServerDestination):
    def __init__(self, address: CanalUrl) -> None:
        self._address = address
        self._zone = zone_named("UTC" if address.timezone is None else address.timezone)
        self._listener: socket.socket | None = None
        self._sessions: set[ClientSession] = set()
        self._closed = False

    def check(self) -> None:
        """Takes the port. Those who connect wait until `serve`."""
        address = self._address
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        deadline = time.monotonic() + _PORT_FREED
        while self._listener is None:
            try:
                self._listener = socket.create_server((address.host, address.port), family=family)
            except OSError as error:
                if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                    why = str(error.strerror).partition(" (while")[0]
                    raise TailraceError(
                        f"{address.cursor} cannot listen on {address}: {why}.\n"
                        "If Canal or another run has that port, stop it. Otherwise give --to another address."
                    ) from None
                time.sleep(0.1)

    def serve(self, sockets: SocketFolder, fail: Callable[[BaseException], object]) -> None:
        self._fail = fail
        self._clients = Clients(self._address, sockets, self._zone)
        try:
            for client in self._address.clients:
                with closing(self._clients.open(client)) as feed:
                    feed.save()
        except CursorLost as error:
            raise TailraceError(str(error)) from None
        self._start(self._accept)
        logger.info("Serving Canal's clients on %s, as the destination %s.", self._address, self._address.destination)

    def counts(self) -> list[Counts]:
        return [("canal", self._address.cursor, self._clients.requests.read())]

    def close(self) -> None:
        self._closed = True
        if self._listener:
            with closing(self._listener), suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)
        sessions, deadline = tuple(self._sessions), time.monotonic() + _CLOSING
        for session in sessions:
            session.wire.interrupt()
        for session in sessions:
            session.ended.wait(max(0.0, deadline - time.monotonic()))

    def _start(self, work: Callable[..., None], *arguments: object) -> None:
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
                connection, peer = self._listener.accept()
            except OSError:
                time.sleep(0.05)
                continue
            wire = Wire(connection, min(_LOGIN_SECONDS, self._address.idle_timeout))
            if len(self._sessions) >= MOST_CONNECTIONS:
                with closing(wire), suppress(OSError):
                    wire.send(packets.failure(f"this server has its limit of {MOST_CONNECTIONS} connections."))
                continue
            with suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            session = ClientSession(wire, f"{peer[0]}:{peer[1]}", self._clients)
            self._sessions.add(session)
            self._start(self._attend, session)

    def _attend(self, session: ClientSession) -> None:
        with closing(session.wire):
            try:
                session.run()
            finally:
                self._sessions.discard(session)
