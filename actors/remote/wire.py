"""One TCP connection carries the messages of several routes, cut into packets of a bounded size.

A packet is one header byte and a fragment of a frame. The header has the route, and flags for the end of the frame and
of the message. An empty packet is a heartbeat. Small packets bound what a peer can make this side allocate, and show
that a slow connection is alive while a large batch passes.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from types import UnionType
from typing import Any, get_args, get_origin

import zmq

from tailrace.protocol import messages as m
from tailrace.protocol.errors import MalformedError

HEARTBEAT_INTERVAL = 0.25
MAX_MISSED_HEARTBEATS = 20
"""Counting heartbeats, not seconds, keeps a process that was suspended from dropping its connections."""
SILENCE = m.Bye(f"the connection was silent for {HEARTBEAT_INTERVAL * MAX_MISSED_HEARTBEATS:g} s")
FRAGMENT_SIZE = 256 << 10
MAX_BATCH_BYTES = 2 << 30
MAX_REPORT_BYTES = 4 << 20
_MAX_FRAMES = 2
_FRAME_ENDS, _MESSAGE_ENDS, _ROUTE_MASK = 0x40, 0x80, 0x3F
JOIN_HEADER = bytes([_FRAME_ENDS | _MESSAGE_ENDS])
"""A connection's first packet starts with this byte."""


class Route(IntEnum):
    """The first route carries the connection's own messages. Each other carries the worker's socket of that name."""

    CONNECTION = 0
    SUPERVISOR = 1
    WORK = 2
    STORE = 3
    ORDERED = 4


def tcp_socket(context: zmq.Context[zmq.Socket[bytes]], kind: int, address: str) -> zmq.Socket[bytes]:
    """Return a socket with the options that both ends use."""
    socket = context.socket(kind)
    socket.set_hwm(0)
    socket.linger = 0
    socket.ipv6 = "[" in address
    socket.maxmsgsize = FRAGMENT_SIZE + 1024
    socket.handshake_ivl = 5000
    # The kernel then frees a connection whose other end has vanished.
    socket.tcp_maxrt = 30_000
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = 30
    return socket


def packets(route: Route, frames: Sequence[bytes]) -> Iterator[bytes]:
    """Yield the packets of one message."""
    for number, frame in enumerate(frames, 1):
        flags = _FRAME_ENDS | (_MESSAGE_ENDS if number == len(frames) else 0)
        for start in range(0, len(frame) or 1, FRAGMENT_SIZE):
            end = start + FRAGMENT_SIZE
            yield bytes([route | (flags if end >= len(frame) else 0)]) + memoryview(frame)[start:end]


class PacketAssembler:
    """An assembler rebuilds messages from one connection's packets, and checks the type of each field."""

    def __init__(self) -> None:
        self._frames: list[bytes] = []
        self._fragments: list[memoryview] = []
        self._size = 0

    def add(self, packet: bytes) -> tuple[Route, m.Message] | None:
        """Add a packet, and return the message that it completes, if any."""
        if not packet:
            return None
        if packet[0] & _ROUTE_MASK > Route.ORDERED or len(self._frames) >= _MAX_FRAMES:
            raise MalformedError("a packet is malformed.")
        route = Route(packet[0] & _ROUTE_MASK)
        # Only a frame's last fragment may be short. Many tiny ones would cost more memory than the limit counts.
        if not packet[0] & _FRAME_ENDS and (len(packet) != 1 + FRAGMENT_SIZE or packet[0] & _MESSAGE_ENDS):
            raise MalformedError("a packet is malformed.")
        self._size += len(packet) - 1
        if self._size > (limit := MAX_BATCH_BYTES if route >= Route.WORK else MAX_REPORT_BYTES):
            raise MalformedError(f"a message is larger than the limit of {limit >> 20} MB.")
        self._fragments.append(memoryview(packet)[1:])
        if packet[0] & _FRAME_ENDS:
            self._frames.append(b"".join(self._fragments))
            self._fragments.clear()
        if not packet[0] & _MESSAGE_ENDS:
            return None
        frames, self._frames, self._size = self._frames, [], 0
        message = m.decode(frames)
        if not conforms(message, type(message)):
            raise MalformedError("a message is malformed.")
        return route, message


def conforms(value: Any, kind: Any) -> bool:
    """Return whether `value` has the annotated type `kind`, at every level of nesting."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return True
    if origin is UnionType:
        return any(conforms(value, each) for each in arguments)
    if origin is Mapping:
        keys, values = arguments
        return isinstance(value, dict) and all(conforms(k, keys) and conforms(v, values) for k, v in value.items())
    if origin is Sequence:
        return isinstance(value, tuple | list) and all(conforms(each, arguments[0]) for each in value)
    if origin is tuple:
        return isinstance(value, tuple) and len(value) == len(arguments) and all(map(conforms, value, arguments))
    if hasattr(kind, "_fields"):
        return isinstance(value, kind) and all(map(conforms, value, kind.__annotations__.values()))
    return type(value) is kind or (kind is float and type(value) is int)
