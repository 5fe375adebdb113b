"""The gateway is the cluster's end of each connection. To the reader and the store it looks like local workers."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, NamedTuple

import zmq

from tailrace.actors.remote import wire
from tailrace.actors.remote.address import resolve
from tailrace.actors.remote.authenticator import ZapAuthenticator
from tailrace.actors.remote.keys import KeyFolder
from tailrace.actors.remote.wire import Route
from tailrace.actors.remote.worker_config import RELEASE_HINT, release
from tailrace.actors.runtime.actor import Tell
from tailrace.actors.runtime.channel import MAX_BURST, Channel
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol import messages as m
from tailrace.protocol.errors import MalformedError, TailraceError

logger = logging.getLogger(__name__)

_MAX_CONNECTIONS = 256
ENDED = m.Bye("the cluster has ended", reconnect=False)
_LINGER_MS = 1000
_SENT_BY_WORKERS: dict[Route, tuple[type, ...]] = {
    Route.CONNECTION: (m.Rejected, m.Leave, m.Bye),
    Route.SUPERVISOR: (m.Ready, m.Started, m.Transition, m.StatusReport, m.Failed, m.Done),
    Route.WORK: (m.Hello, m.Available),
    Route.STORE: (m.Offer,),
    Route.ORDERED: (m.Call,),
}
"""Only these messages pass, so a worker's key gives no access to the cursors or the control socket."""


class WorkerOrigin(NamedTuple):
    """A worker has joined with this key's name, from this address."""

    key: str
    address: str
    join: m.Join


class GatewayEvent(NamedTuple):
    """The gateway sends the supervisor a worker's origin, its reports and its last message, or its own exception."""

    peer: bytes
    body: Any


@dataclass(slots=True)
class _Connection:
    """The gateway keeps this state for each TCP connection."""

    peer: bytes
    public: str
    address: str
    assembler: wire.PacketAssembler = field(default_factory=wire.PacketAssembler)
    channels: dict[Route, Channel] = field(default_factory=dict)
    joined: bool = False
    silence: int = 0


class Gateway:
    """The gateway relays on its own thread, so that traffic never delays the supervisor. Its methods are thread-safe.

    A lost connection is never resumed. The reader sends its batches in flight again.
    """

    def __init__(self, address: str, secret: str, folder: KeyFolder | None, sockets: SocketFolder, tell: Tell) -> None:
        self._sockets = sockets
        self._tell = tell
        self._release = release()
        self._connections: dict[bytes, _Connection] = {}
        self._local: dict[object, tuple[_Connection, Route]] = {}
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        try:
            self.authenticator = ZapAuthenticator(self._context, folder)
            self._socket = wire.tcp_socket(self._context, zmq.ROUTER, address)
            self._socket.router_mandatory = True
            self._socket.curve_secretkey = secret.encode()
            self._socket.curve_server = True
            self._socket.zap_domain = b"tailrace"
            self._socket.bind(resolve(address))
        except (zmq.ZMQError, OSError) as error:
            self._context.destroy(0)
            text = f"cannot listen for workers at {address}: {error.strerror}."
            hint = "Give --listen an address of this machine, and a free port."
            raise TailraceError(text, code="worker.listen_failed", hint=hint) from None
        self.address = self._socket.get_string(zmq.LAST_ENDPOINT)
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._poller = zmq.Poller()
        for each in (self._socket, self.authenticator.socket, self._wakeup_reader.fileno()):
            self._poller.register(each, zmq.POLLIN)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def send(self, peer: bytes, route: Route, message: m.Message) -> None:
        """Send a message to a worker."""
        self._call(lambda: self._send(peer, route, m.encode(message)))

    def end(self, peer: bytes, last: m.Bye | m.Rejected) -> None:
        """Send a worker a last message, and close its connection."""
        self._call(lambda: self._end(peer, last))

    def close(self) -> None:
        """Tell every worker that the cluster has ended, and stop the thread."""
        self._call(None)
        self._thread.join(2 * _LINGER_MS / 1000)

    def _call(self, call: Callable[[], object] | None) -> None:
        self._calls.put(call)
        with suppress(OSError):
            self._wakeup_writer.send(b"!")

    def _run(self) -> None:
        try:
            self._serve()
            for peer in list(self._connections):
                self._end(peer, ENDED)
        except BaseException as error:
            self._tell(GatewayEvent(b"", error))
        finally:
            self._context.destroy(_LINGER_MS)

    def _serve(self) -> None:
        due, heartbeats = 0.0, 0
        while True:
            for source, _ in self._poller.poll(max(0, int((due - time.monotonic()) * 1000) + 1)):
                if source is self._socket:
                    self._receive()
                elif source is self.authenticator.socket:
                    self.authenticator.answer()
                elif source in self._local:
                    connection, route = self._local[source]
                    for _, frames in connection.channels[route].read_burst():
                        self._send(connection.peer, route, frames)
                elif isinstance(source, int):
                    self._wakeup_reader.recv(4096)
            while not self._calls.empty():
                if (call := self._calls.get()) is None:
                    return
                call()
            if time.monotonic() >= due:
                due, heartbeats = time.monotonic() + wire.HEARTBEAT_INTERVAL, heartbeats + 1
                if self._connections and heartbeats % 4 == 0:
                    self.authenticator.reload()
                self._heartbeat()

    def _heartbeat(self) -> None:
        for connection in list(self._connections.values()):
            connection.silence += 1
            if not self.authenticator.name_of(connection.public):
                self._lose(connection, m.Rejected("its key is no longer allowed.", "worker.key_revoked"))
            elif connection.silence > wire.MAX_MISSED_HEARTBEATS:
                self._lose(connection, wire.SILENCE)
            elif not self._put(connection.peer, b""):
                self._lose(connection, m.Bye("its connection was closed"))

    def _receive(self) -> None:
        for _ in range(MAX_BURST):
            try:
                sender = self._socket.recv(zmq.NOBLOCK)
            except zmq.Again:
                return
            packet, *extra_frames = self._socket.recv_multipart(copy=False)
            if (connection := self._connections.get(sender)) is None:
                # Late packets of an abandoned connection are dropped. Only a `Join` opens a new one.
                if packet.buffer[:1] != wire.JOIN_HEADER or len(self._connections) >= _MAX_CONNECTIONS:
                    continue
                public, address = (str(packet.get(name)) for name in ("User-Id", "Peer-Address"))
                connection = self._connections[sender] = _Connection(sender, public, address)
            connection.silence = 0
            try:
                if extra_frames:
                    raise MalformedError("a packet is malformed.")
                if received := connection.assembler.add(packet.bytes):
                    self._dispatch(connection, *received)
            except TailraceError as error:
                self._lose(connection, m.Rejected(error.message, error.code, error.hint))

    def _dispatch(self, connection: _Connection, route: Route, message: m.Message) -> None:
        if not connection.joined:
            self._handshake(connection, message)
        elif not isinstance(message, _SENT_BY_WORKERS[route]):
            raise TailraceError(f"it sent {type(message).__name__}, which workers never do.", code="worker.bad_message")
        elif isinstance(message, m.Bye | m.Rejected):
            self._forget(connection)
            self._tell(GatewayEvent(connection.peer, message))
        elif route <= Route.SUPERVISOR:
            self._tell(GatewayEvent(connection.peer, message))
        else:
            if route not in connection.channels:
                address = getattr(self._sockets, route.name.lower())
                channel = connection.channels[route] = Channel.connect(address, announce=route is Route.WORK)
                self._local[channel.socket] = (connection, route)
                self._poller.register(channel.socket, zmq.POLLIN)
            if not isinstance(message, m.Hello):
                connection.channels[route].send(message)

    def _handshake(self, connection: _Connection, message: m.Message) -> None:
        if not isinstance(message, m.Join):
            self._forget(connection)
        elif message.release != self._release:
            # Every release can decode `Refused`, so it is used here in place of `Rejected`.
            text = f"the worker runs Tailrace {message.release[:40]}, and the cluster runs {self._release}."
            logger.warning("A worker at %s is refused: %s\nhint: %s", connection.address, text, RELEASE_HINT)
            self._end(connection.peer, m.Refused(text))
        else:
            connection.joined = True
            key = self.authenticator.name_of(connection.public) or ""
            self._tell(GatewayEvent(connection.peer, WorkerOrigin(key, connection.address, message)))

    def _send(self, peer: bytes, route: Route, frames: list[bytes]) -> None:
        """A failure is ignored here, since the next heartbeat detects a peer that has gone."""
        if peer in self._connections:
            for packet in wire.packets(route, frames):
                self._put(peer, packet)

    def _put(self, peer: bytes, packet: bytes) -> bool:
        try:
            self._socket.send_multipart([peer, packet], zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        return True

    def _lose(self, connection: _Connection, last: m.Bye | m.Rejected) -> None:
        self._end(connection.peer, last)
        if connection.joined:
            self._tell(GatewayEvent(connection.peer, last))
        elif isinstance(last, m.Rejected):
            logger.warning("A worker at %s is refused: %s", connection.address, last.text)

    def _end(self, peer: bytes, last: m.Message) -> None:
        if connection := self._connections.get(peer):
            self._send(peer, Route.CONNECTION, m.encode(last))
            self._forget(connection)

    def _forget(self, connection: _Connection) -> None:
        del self._connections[connection.peer]
        for channel in connection.channels.values():
            del self._local[channel.socket]
            self._poller.unregister(channel.socket)
            channel.close()
