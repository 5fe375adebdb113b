"""The gateway is the cluster's end of each connection. To the reader and the store it looks like local workers."""

import logging
import threading
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import zmq
from zmq.utils import z85

from tailrace.actors.remote import wire
from tailrace.actors.remote.address import resolve
from tailrace.actors.remote.keys import KeyFolder
from tailrace.actors.remote.wire import Route
from tailrace.actors.remote.worker_config import RELEASE_HINT, release
from tailrace.actors.runtime.actor import SocketInbox, Tell, failure_of
from tailrace.actors.runtime.channel import MAX_BURST, Channel
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol import messages as m
from tailrace.protocol.errors import MalformedError, TailraceError

logger = logging.getLogger(__name__)

_MAX_CONNECTIONS = 256
ENDED = m.Bye("the cluster has ended", reconnect=False)
_LINGER_MS = 1000
_WARNING_INTERVAL = 5.0
_SENT_BY_WORKERS: dict[Route, tuple[type, ...]] = {
    Route.CONNECTION: (m.Leave, m.Bye),
    Route.SUPERVISOR: (m.Ready, m.Started, m.Transition, m.StatusReport, m.Synced, m.Failed, m.Done),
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


class ZapAuthenticator:
    """This decides which keys may connect. It must exist before the port is bound, or CURVE accepts any key."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], folder: KeyFolder | None) -> None:
        self._folder = folder
        self._listed = folder.allowed() if folder else {}
        self._admitted: dict[str, str] = {}
        self._last_error = ""
        self._quiet_until = 0.0
        self.socket = context.socket(zmq.REP)
        self.socket.linger = 0
        self.socket.bind("inproc://zeromq.zap.01")

    def admit(self, name: str, public: str) -> None:
        """Allow a key that was created at run time. Any thread may call this, since it replaces the whole dict."""
        self._admitted = self._admitted | {public: name}

    def revoke(self, name: str) -> None:
        """Disallow a key that `admit` allowed. Any thread may call this."""
        self._admitted = {key: each for key, each in self._admitted.items() if each != name}

    def name_of(self, public: str) -> str | None:
        return self._admitted.get(public) or self._listed.get(public)

    def reload(self) -> None:
        """Read the list of allowed keys again. An unreadable list, as during an edit, changes nothing."""
        try:
            self._listed, self._last_error = self._folder.allowed() if self._folder else {}, ""
        except TailraceError as error:
            if self._last_error != str(error):
                self._last_error = str(error)
                logger.warning("The allowed keys are unchanged: %s", error)

    def answer(self) -> None:
        """Answer one request of ZeroMQ's authentication protocol (ZAP)."""
        version, request, _, host, _, mechanism, *credentials = self.socket.recv_multipart()
        public = z85.encode(credentials[0]).decode() if mechanism == b"CURVE" else ""
        if not self.name_of(public):
            self.reload()
        if self.name_of(public):
            self.socket.send_multipart([version, request, b"200", b"OK", public.encode(), b""])
            return
        self.socket.send_multipart([version, request, b"400", b"unknown key", b"", b""])
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _WARNING_INTERVAL
            logger.warning("A worker at %s is refused: its key, %s, is not allowed.", host.decode(), public)


class Gateway:
    """The gateway relays on its own thread, so that traffic never delays the supervisor. Its methods are thread-safe.

    A lost connection is never resumed. The reader sends its batches in flight again.
    """

    def __init__(self, address: str, secret: str, folder: KeyFolder | None, sockets: SocketFolder, tell: Tell) -> None:
        self._sockets = sockets
        self._tell = tell
        self._release = release()
        self._connections: dict[bytes, _Connection] = {}
        self._heartbeats = 0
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
        self._inbox = SocketInbox()
        self._inbox.watch(self._socket, self._receive)
        self._inbox.watch(self.authenticator.socket, self.authenticator.answer)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def send(self, peer: bytes, route: Route, message: m.Message) -> None:
        """Send a message to a worker."""
        self._inbox.deliver(lambda: self._send(peer, route, m.encode(message)))

    def end(self, peer: bytes, last: m.Bye | m.Failed) -> None:
        """Send a worker a last message, and close its connection."""
        self._inbox.deliver(lambda: self._end(peer, last))

    def close(self, last: m.Bye = ENDED) -> None:
        """Send every worker a last message, by default that the cluster has ended, and stop the thread."""
        self._last = last
        self._inbox.deliver(None)
        self._thread.join(2 * _LINGER_MS / 1000)

    def _run(self) -> None:
        """Each message in the inbox is a function to call, or None to stop."""
        try:
            self._heartbeat()
            while call := self._inbox.get().message:
                call()
            for peer in list(self._connections):
                self._end(peer, self._last)
        except BaseException as error:
            self._tell(GatewayEvent(b"", error))
        finally:
            self._context.destroy(_LINGER_MS)

    def _heartbeat(self) -> None:
        self._inbox.alarms[self._heartbeat] = time.monotonic() + wire.HEARTBEAT_INTERVAL
        self._heartbeats += 1
        if self._connections and self._heartbeats % 4 == 0:
            self.authenticator.reload()
        for connection in list(self._connections.values()):
            connection.silence += 1
            if not self.authenticator.name_of(connection.public):
                self._refuse(connection, TailraceError("its key is no longer allowed.", code="worker.key_revoked"))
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
                self._refuse(connection, error)

    def _dispatch(self, connection: _Connection, route: Route, message: m.Message) -> None:
        if not connection.joined:
            self._handshake(connection, message)
        elif not isinstance(message, _SENT_BY_WORKERS[route]):
            raise TailraceError(f"it sent {type(message).__name__}, which workers never do.", code="worker.bad_message")
        elif route <= Route.SUPERVISOR:
            if isinstance(message, m.Bye):
                self._forget(connection)
            self._tell(GatewayEvent(connection.peer, message))
        else:
            if route not in connection.channels:
                address = getattr(self._sockets, route.name.lower())
                channel = connection.channels[route] = Channel.connect(address, announce=route is Route.WORK)
                self._inbox.watch(channel.socket, partial(self._forward, connection, route))
            if not isinstance(message, m.Hello):
                connection.channels[route].send(message)

    def _forward(self, connection: _Connection, route: Route) -> None:
        for _, frames in connection.channels[route].read_burst():
            self._send(connection.peer, route, frames)

    def _handshake(self, connection: _Connection, message: m.Message) -> None:
        if not isinstance(message, m.Join):
            self._forget(connection)
        elif message.release != self._release:
            # Every release can decode `Refused`, so it is used here in place of `Failed`.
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

    def _lose(self, connection: _Connection, bye: m.Bye) -> None:
        self._end(connection.peer, bye)
        self._tell(GatewayEvent(connection.peer, bye))

    def _refuse(self, connection: _Connection, error: TailraceError) -> None:
        self._end(connection.peer, failure_of(error))
        if connection.joined:
            self._tell(GatewayEvent(connection.peer, m.Bye(f"it is refused: {error.message}")))
        else:
            logger.warning("A worker at %s is refused: %s", connection.address, error)

    def _end(self, peer: bytes, last: m.Message) -> None:
        if connection := self._connections.get(peer):
            self._send(peer, Route.CONNECTION, m.encode(last))
            self._forget(connection)

    def _forget(self, connection: _Connection) -> None:
        del self._connections[connection.peer]
        for channel in connection.channels.values():
            self._inbox.unwatch(channel.socket)
            channel.close()
