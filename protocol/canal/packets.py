"""Parses requests and builds replies. A frame is a big-endian length of four bytes, followed by a Packet."""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from tailrace.protocol.canal.protobuf import BadPacketError, Fields, blob, number, text

MAX_REQUEST_BYTES = 64 << 10
NO_BATCH = -1

_DEFAULT_SIZE = 1000
_MILLISECONDS = 2
_UNITS = dict(enumerate((1e-9, 1e-6, 1e-3, 1.0, 60.0, 3600.0, 86400.0)))
"""The seconds in each of Java's TimeUnits, by its ordinal."""


class PacketType(IntEnum):
    """The values of Canal's PacketType that this server handles."""

    HANDSHAKE = 1
    CLIENTAUTHENTICATION = 2
    ACK = 3
    SUBSCRIPTION = 4
    UNSUBSCRIPTION = 5
    GET = 6
    MESSAGES = 7
    CLIENTACK = 8
    CLIENTROLLBACK = 12


class BadRequestError(Exception):
    """The client's request is rejected. It gets Canal's error `code`, and the connection stays open."""

    def __init__(self, why: str, code: int = 400) -> None:
        super().__init__(why)
        self.code = code


class SubscribeRequest(NamedTuple):
    """Subscribes a client to a Canal destination, with a filter of tables."""

    destination: str
    client: int
    filter: str


class LoginRequest(NamedTuple):
    """Logs in, and may subscribe in the same packet."""

    user: bytes
    password: bytes
    subscribe: SubscribeRequest | None


class UnsubscribeRequest(NamedTuple):
    """Ends a client's subscription."""

    destination: str
    client: int


class GetRequest(NamedTuple):
    """Asks for a batch of up to `size` entries."""

    destination: str
    client: int
    size: int
    seconds: float | None
    """How long to wait for `size` entries: None means no wait, and 0 means no limit."""


class AckRequest(NamedTuple):
    """Acknowledges a batch."""

    destination: str
    client: int
    batch: int


class RollbackRequest(NamedTuple):
    """Asks for unacknowledged batches to be sent again."""

    destination: str
    client: int
    batch: int
    """0 means all batches."""


Request = LoginRequest | SubscribeRequest | UnsubscribeRequest | GetRequest | AckRequest | RollbackRequest


def client_id(given: str) -> int | None:
    """Parse a client id, which Canal reads as a Java short. Return None if it is invalid."""
    return int(given) if re.fullmatch(r"[+-]?[0-9]{1,5}", given) and -(2**15) <= int(given) < 2**15 else None


def request_size(header: bytes) -> int:
    """Return the length in a frame's header, unless it exceeds the limit."""
    if (size := int.from_bytes(header)) > MAX_REQUEST_BYTES:
        raise BadPacketError(f"a request has {size} bytes, and the limit is {MAX_REQUEST_BYTES}.")
    return size


def read_request(data: bytes) -> Request:
    """Parse a Packet. Raise BadPacketError if it is malformed, and BadRequestError if it is invalid or unsupported."""
    packet = Fields(data)
    kind, body = packet.number(3), Fields(packet.blob(5))
    match kind:
        case PacketType.CLIENTAUTHENTICATION:
            subscribes = body.blob(5) and body.blob(6)
            return LoginRequest(
                body.blob(1), body.blob(2), SubscribeRequest(*_client_of(body, 5), body.text(7)) if subscribes else None
            )
        case PacketType.SUBSCRIPTION:
            return SubscribeRequest(*_client_of(body), body.text(7))
        case PacketType.UNSUBSCRIPTION:
            return UnsubscribeRequest(*_client_of(body))
        case PacketType.GET:
            size, timeout = body.number(3), body.number(4, -1)
            unit = _UNITS.get(body.number(5, _MILLISECONDS), _UNITS[_MILLISECONDS])
            return GetRequest(
                *_client_of(body), size if size > 0 else _DEFAULT_SIZE, timeout * unit if timeout >= 0 else None
            )
        case PacketType.CLIENTACK:
            ack = AckRequest(*_client_of(body), body.number(3))
            if not ack.batch:
                raise BadRequestError("an ack needs a batch id.", 402)
            return ack
        case PacketType.CLIENTROLLBACK:
            return RollbackRequest(*_client_of(body), body.number(3))
    raise BadRequestError(f"packets of type {kind} are not supported.")


def _client_of(body: Fields, field: int = 1) -> tuple[str, int]:
    destination, given = body.text(field), body.text(field + 1)
    if not destination or not given:
        raise BadRequestError("the request lacks a destination or a client id.", 401)
    if (client := client_id(given)) is None:
        raise BadRequestError("a client id is a number from -32768 to 32767, such as 1001.")
    return destination, client


def handshake(seed: bytes) -> bytes:
    """Return the server's first frame, which has the seed for the password check."""
    return _frame(PacketType.HANDSHAKE, blob(2, seed))


def success() -> bytes:
    """Return the frame that accepts a request."""
    return _frame(PacketType.ACK, b"")


def failure(why: str, code: int = 400) -> bytes:
    """Return the frame that rejects a request."""
    return _frame(PacketType.ACK, number(1, code) + text(2, why))


def messages(batch: int, entries: Iterable[bytes]) -> bytes:
    """Return the frame that carries a batch of serialized entries."""
    return _frame(PacketType.MESSAGES, b"".join([number(1, batch), *(blob(2, entry) for entry in entries)]))


def _frame(kind: PacketType, body: bytes) -> bytes:
    packet = number(2, 1) + number(3, kind) + blob(5, body)  # the Java client insists on version 1
    return len(packet).to_bytes(4) + packet
