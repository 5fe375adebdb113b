"""The cluster's end of the links. To the reader and the store, it is one more local worker for each remote one."""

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
from tailrace.actors.remote.address import numeric
from tailrace.actors.remote.authenticator import ZapAuthenticator
from tailrace.actors.remote.keys import KeyFolder
from tailrace.actors.remote.wire import Lane
from tailrace.actors.remote.worker_config import release
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError

logger = logging.getLogger(__name__)

MOST_LINKS = 256
ENDED = m.Bye("the cluster has ended", again=False)
_BURST = 64
_LINGER_MS = 1000
_SENT_BY_WORKERS: dict[Lane, tuple[type, ...]] = {
    Lane.LINK: (m.Refused, m.Leave, m.Bye),
    Lane.SUPERVISOR: (m.Ready, m.Started, m.Transition, m.StatusReport, m.Failed, m.Done),
    Lane.WORK: (m.Hello, m.Available),
    Lane.STORE: (m.Offer,),
    Lane.ORDERED: (m.Call,),
}
"""A worker's key opens neither the cursors nor the control socket."""


class WorkerOrigin(NamedTuple):
    key: str
    address: str
    join: m.Join


class News(NamedTuple):
    """The gateway tells the supervisor a worker's origin, then its reports, then `Bye`; or its own exception."""

    peer: bytes
    what: Any


@dataclass(slots=True)
class _Link:
    peer: bytes
    public: str
    address: str
    assembler: wire.Assembler = field(default_factory=wire.Assembler)
    channels: dict[Lane, Channel] = field(default_factory=dict)
    joined: bool = False
    silence: int = 0


class Gateway:
    """Relays on a thread of its own, so that no traffic delays the supervisor. Other threads may call public methods.

    A link is one TCP connection, and is never resumed: whatever was under way on a lost one is read again.
    """

    def __init__(
        self, address: str, secret: str, folder: KeyFolder | None, sockets: SocketFolder, tell: Callable[[News], object]
    ) -> None:
        self._sockets = sockets
        self._tell = tell
        self._release = release()
        self._links: dict[bytes, _Link] = {}
        self._local: dict[object, tuple[_Link, Lane]] = {}
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        try:
            self._doorkeeper = ZapAuthenticator(self._context, folder)
            self._port = wire.tcp_socket(self._context, zmq.ROUTER, address)
            self._port.router_mandatory = True
            self._port.curve_secretkey = secret.encode()
            self._port.curve_server = True
            self._port.zap_domain = b"tailrace"
            self._port.bind(numeric(address))
        except (zmq.ZMQError, OSError) as error:
            self._context.destroy(0)
            raise TailraceError(
                f"workers cannot be awaited at {address}: {error.strerror}.\n"
                "Give --listen an address of this machine, and a free port."
            ) from None
        self.address = self._port.get_string(zmq.LAST_ENDPOINT)
        self._bell, self._button = socket.socketpair()
        self._button.setblocking(False)
        self._poller = zmq.Poller()
        for each in (self._port, self._doorkeeper.socket, self._bell.fileno()):
            self._poller.register(each, zmq.POLLIN)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def send(self, peer: bytes, lane: Lane, message: m.Message) -> None:
        self._call(lambda: self._send(peer, lane, m.encode(message)))

    def end(self, peer: bytes, last: m.Bye | m.Refused) -> None:
        self._call(lambda: self._end(peer, last))

    def admit(self, name: str, public: str) -> None:
        # Rebound whole, so that the key is allowed by the time this returns.
        self._doorkeeper.admitted = self._doorkeeper.admitted | {public: name}

    def revoke(self, name: str) -> None:
        self._doorkeeper.admitted = {key: each for key, each in self._doorkeeper.admitted.items() if each != name}

    def close(self) -> None:
        self._call(None)
        self._thread.join(2 * _LINGER_MS / 1000)

    def _call(self, call: Callable[[], object] | None) -> None:
        self._calls.put(call)
        with suppress(OSError):
            self._button.send(b"!")

    def _run(self) -> None:
        try:
            self._serve()
            for peer in list(self._links):
                self._end(peer, ENDED)
        except BaseException as error:
            self._tell(News(b"", error))
        finally:
            self._context.destroy(_LINGER_MS)

    def _serve(self) -> None:
        due, beats = 0.0, 0
        while True:
            for source, _ in self._poller.poll(max(0, int((due - time.monotonic()) * 1000) + 1)):
                if source is self._port:
                    self._receive()
                elif source is self._doorkeeper.socket:
                    self._doorkeeper.answer()
                elif source in self._local:
                    self._forward(*self._local[source])
                elif isinstance(source, int):
                    self._bell.recv(4096)
            while not self._calls.empty():
                if (call := self._calls.get()) is None:
                    return
                call()
            if time.monotonic() >= due:
                due, beats = time.monotonic() + wire.BEAT, beats + 1
                if self._links and beats % 4 == 0:
                    self._doorkeeper.reread()
                self._beat()

    def _beat(self) -> None:
        for link in list(self._links.values()):
            link.silence += 1
            if not self._doorkeeper.name_of(link.public):
                self._lose(link, m.Refused("its key is no longer allowed."))
            elif link.silence > wire.SILENT_BEATS:
                self._lose(link, m.Bye(f"its link was silent for {wire.BEAT * wire.SILENT_BEATS:g} s"))
            elif not self._put(link.peer, b""):
                self._lose(link, m.Bye("its link was closed"))

    def _receive(self) -> None:
        for _ in range(_BURST):
            try:
                sender = self._port.recv(zmq.NOBLOCK)
            except zmq.Again:
                return
            packet, *strays = self._port.recv_multipart(copy=False)
            if (link := self._links.get(sender)) is None:
                # What still comes on a link that was given up is dropped; only a `Join` opens one.
                if packet.buffer[:1] != wire.OPENING or len(self._links) >= MOST_LINKS:
                    continue
                public, address = (str(packet.get(name)) for name in ("User-Id", "Peer-Address"))
                link = self._links[sender] = _Link(sender, public, address)
            link.silence = 0
            try:
                if strays:
                    raise TailraceError("a packet is not one of Tailrace's")
                if whole := link.assembler.add(packet.bytes):
                    self._take(link, *whole)
            except TailraceError as error:
                self._lose(link, m.Refused(f"{str(error).rstrip('.')}."))

    def _take(self, link: _Link, lane: Lane, message: m.Message) -> None:
        if not link.joined:
            self._greet(link, message)
        elif not isinstance(message, _SENT_BY_WORKERS[lane]):
            raise TailraceError(f"it sent {type(message).__name__}, which no worker does")
        elif isinstance(message, m.Bye | m.Refused):
            self._forget(link)
            self._tell(News(link.peer, message))
        elif lane <= Lane.SUPERVISOR:
            self._tell(News(link.peer, message))
        else:
            if lane not in link.channels:
                address = getattr(self._sockets, lane.name.lower())
                channel = link.channels[lane] = Channel.connect(address, announce=lane is Lane.WORK)
                self._local[channel.socket] = (link, lane)
                self._poller.register(channel.socket, zmq.POLLIN)
            if not isinstance(message, m.Hello):
                link.channels[lane].send(message)

    def _greet(self, link: _Link, message: m.Message) -> None:
        if not isinstance(message, m.Join):
            self._forget(link)
        elif message.release != self._release:
            raise TailraceError(
                f"the worker runs Tailrace {message.release[:40]}, and the cluster {self._release}.\n"
                "Install the same release on both."
            )
        else:
            link.joined = True
            self._tell(
                News(link.peer, WorkerOrigin(self._doorkeeper.name_of(link.public) or "", link.address, message))
            )

    def _forward(self, link: _Link, lane: Lane) -> None:
        for _ in range(_BURST):
            if (found := link.channels[lane].read()) is None:
                return
            self._send(link.peer, lane, found[1])

    def _send(self, peer: bytes, lane: Lane, frames: list[bytes]) -> None:
        """The next beat finds out if the peer has gone."""
        if peer in self._links:
            for packet in wire.packets(lane, frames):
                self._put(peer, packet)

    def _put(self, peer: bytes, packet: bytes) -> bool:
        try:
            self._port.send_multipart([peer, packet], zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        return True

    def _lose(self, link: _Link, last: m.Bye | m.Refused) -> None:
        self._end(link.peer, last)
        if link.joined:
            self._tell(News(link.peer, last))
        elif isinstance(last, m.Refused):
            logger.warning("A worker at %s is refused: %s", link.address, last.text)

    def _end(self, peer: bytes, last: m.Message) -> None:
        if link := self._links.get(peer):
            self._send(peer, Lane.LINK, m.encode(last))
            self._forget(link)

    def _forget(self, link: _Link) -> None:
        del self._links[link.peer]
        for channel in link.channels.values():
            del self._local[channel.socket]
            self._poller.unregister(channel.socket)
            channel.close()
