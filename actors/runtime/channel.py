"""A ZeroMQ socket that speaks Tailrace's messages. It belongs to the thread that uses it."""

from typing import Self

import zmq

from tailrace.protocol.messages import Message, decode, encode

_LINGER_MS = 1000


class Channel:
    """Queues have no high-water mark: the window and the request-reply rhythm bound them, and nothing is dropped."""

    def __init__(self, kind: int) -> None:
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
        self.socket.set_hwm(0)
        self.socket.setsockopt(zmq.LINGER, 0)
        self._routed = kind == zmq.ROUTER

    @classmethod
    def bind(cls, address: str) -> Self:
        channel = cls(zmq.ROUTER)
        channel.socket.router_mandatory = True
        channel.socket.bind(address)
        return channel

    @classmethod
    def connect(cls, address: str, *, identity: bytes = b"", announce: bool = False) -> Self:
        """With `announce`, the other side gets a `Hello` on each connection, also after its own restart."""
        channel = cls(zmq.DEALER)
        channel.socket.reconnect_ivl = 5
        channel.socket.reconnect_ivl_max = 200
        channel.socket.probe_router = announce
        # Only a socket that queues nothing while disconnected makes a new pipe, and so a new probe, each time.
        channel.socket.immediate = announce
        if identity:
            channel.socket.identity = identity
        channel.socket.connect(address)
        return channel

    def send(self, message: Message, peer: bytes = b"") -> bool:
        """Queue a message. False means that `peer` has gone, or that a channel with `announce` is not connected."""
        frames = [peer, *encode(message)] if self._routed else encode(message)
        try:
            self.socket.send_multipart(frames, zmq.NOBLOCK, copy=False)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EHOSTUNREACH, zmq.EAGAIN):
                raise
            return False
        return True

    def read(self) -> tuple[bytes, list[bytes]] | None:
        """The sender and frames of a message that has already come."""
        try:
            frames = self.socket.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return None
        return (frames[0], frames[1:]) if self._routed else (b"", frames)

    def receive(self, timeout: float) -> Message | None:
        """For clients that are no actors: wait for one message."""
        if self.socket.poll(max(0, round(timeout * 1000))) and (found := self.read()):
            return decode(found[1])
        return None

    def close(self, *, flush: bool = False) -> None:
        self.socket.close(linger=_LINGER_MS if flush else 0)
