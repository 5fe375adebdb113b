"""A channel is a ZeroMQ socket that carries Tailrace's messages."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Self

import zmq

from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol.messages import Message, decode, encode

MAX_BURST = 64
_LINGER_MS = 1000


class Channel:
    """One thread owns each channel. Its queues drop nothing: the window and request-reply pairing bound them."""

    def __init__(self, kind: int) -> None:
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
        self.socket.set_hwm(0)
        self.socket.setsockopt(zmq.LINGER, 0)
        self._routed = kind == zmq.ROUTER

    @classmethod
    def bind(cls, address: str) -> Self:
        """Return a channel that listens for any number of peers."""
        channel = cls(zmq.ROUTER)
        channel.socket.router_mandatory = True
        channel.socket.bind(address)
        return channel

    @classmethod
    def connect(cls, address: str, *, identity: bytes = b"", announce: bool = False) -> Self:
        """Return a channel to one peer. With `announce`, the peer gets a `Hello` on each connection or reconnection."""
        channel = cls(zmq.DEALER)
        channel.socket.reconnect_ivl = 5
        channel.socket.reconnect_ivl_max = 200
        channel.socket.probe_router = announce
        # ZeroMQ sends a new probe on reconnection only if the socket queues nothing while it is disconnected.
        channel.socket.immediate = announce
        if identity:
            channel.socket.identity = identity
        channel.socket.connect(address)
        return channel

    def send(self, message: Message, peer: bytes = b"") -> bool:
        """Queue a message. Return False if `peer` has gone, or if a channel with `announce` is disconnected."""
        frames = [peer, *encode(message)] if self._routed else encode(message)
        try:
            self.socket.send_multipart(frames, zmq.NOBLOCK, copy=False)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EHOSTUNREACH, zmq.EAGAIN):
                raise
            return False
        return True

    def read(self) -> tuple[bytes, list[bytes]] | None:
        """Return the sender and frames of a waiting message, without blocking."""
        try:
            frames = self.socket.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return None
        return (frames[0], frames[1:]) if self._routed else (b"", frames)

    def read_burst(self) -> Iterator[tuple[bytes, list[bytes]]]:
        """Read the waiting messages, but at most `MAX_BURST`, so that other sockets get their turn."""
        return islice(iter(self.read, None), MAX_BURST)

    def receive(self, timeout: float) -> Message | None:
        """Wait up to `timeout` seconds for one message. This is for clients that are not actors."""
        if self.socket.poll(max(0, round(timeout * 1000))) and (found := self.read()):
            return decode(found[1])
        return None

    def rebind(self) -> None:
        """Bind again if the socket's file was deleted. The old listener stays open, to keep its connections."""
        if self.socket.closed:
            return
        address = self.socket.getsockopt_string(zmq.LAST_ENDPOINT)
        path = address.removeprefix("ipc://")
        SocketFolder(os.path.dirname(path)).restore()
        if not os.path.exists(path):
            with suppress(zmq.ZMQError):  # The folder may be full, or deleted again. The next call retries.
                self.socket.bind(address)

    def close(self, *, flush: bool = False) -> None:
        """Close the socket. With `flush`, queued messages get a second to leave."""
        self.socket.close(linger=_LINGER_MS if flush else 0)
