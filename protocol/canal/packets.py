"""Requests and replies. A frame is a big-endian length of four bytes, then a Packet."""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from tailrace.protocol.canal.protobuf import BadPacketError, Fields, blob, number, text

LONGEST_REQUEST = 64 << 10
NO_BATCH = -1

_USUAL_SIZE = 1000
_MILLISECONDS = 2
_UNITS = dict(enumerate((1e-9, 1e-6, 1e-3, 1.0, 60.0, 3600.0, 86400.0)))
"""In seconds, by their place in Java's TimeUnit."""


class PacketType(IntEnum):
    HANDSHAKE = 1
    CLIENTAUTHENTICATION = 2
    ACK = 3
    SUBSCRIPTION = 4
    UNSUBSCRIPTION = 5
    GET = 6
    MESSAGES = 7
    CLIENTACK = 8
    CLIENTROLLBACK = 12


class Refusal(Exception):
    """The client's fault. It is answered with Canal's code for it, and the connection goes on."""

    def __init__(self, why: str, code: int = 400) -> None:
        super().__init__(why)
        self.code = code


class SubscribeRequest(NamedTuple):
    destination: str
    client: int
    filter: str


class LoginRequest(NamedTuple):
    user: bytes
    password: bytes
    subscribe: SubscribeRequest | None


class UnsubscribeRequest(NamedTuple):
    destination: str
    client: int


class GetRequest(NamedTuple):
    destination: str
    client: int
    size: int
    seconds: float | None
    """How long to wait for `size` entries: None is not at all, and 0 is without limit."""


class AckRequest(NamedTuple):
    destination: str
    client: int
    batch: int


class RollbackRequest(NamedTuple):
    destination: str
    client: int
    batch: int
    """0 stands for all."""


Request = LoginRequest | SubscribeRequest | UnsubscribeRequest | GetRequest | AckRequest | RollbackRequest


def client_id(given: str) -> int | None:
    """Canal reads it as a Java short."""
    return int(given) if re.fullmatch(r"[+-]?[0-9]{1,5}", given) and -(2**15) <= int(given) < 2**15 else None


def request_size(header: bytes) -> int:
    if (size := int.from_bytes(header)) > LONGEST_REQUEST:
        raise BadPacketError(f"a request has {size} bytes, and the limit is {LONGEST_REQUEST}.")
    return size


def read_request(data: bytes) -> Request:
    packet = Fields(data)
    kind, body = packet.number(3), Fields(packet.blob(5))
    match kind:
        case PacketType.CLIENTAUTHENTICATION:
            subscribes = body.blob(5) and body.blob(6)
            return LoginRequest(
                body.blob(1), body.blob(2), SubscribeRequest(*_who(body, 5), body.text(7)) if subscribes else None
            )
        case PacketType.SUBSCRIPTION:
            return SubscribeRequest(*_who(body), body.text(7))
        case PacketType.UNSUBSCRIPTION:
            return UnsubscribeRequest(*_who(body))
        case PacketType.GET:
            size, timeout = body.number(3), body.number(4, -1)
            unit = _UNITS.get(body.number(5, _MILLISECONDS), _UNITS[_MILLISECONDS])
            return GetRequest(*_who(body), size if size > 0 else _USUAL_SIZE, timeout * unit if timeout >= 0 else None)
        case PacketType.CLIENTACK:
            ack = AckRequest(*_who(body), body.number(3))
            if not ack.batch:
                raise Refusal("an ack needs a batch id.", 402)
            return ack
        case PacketType.CLIENTROLLBACK:
            return RollbackRequest(*_who(body), body.number(3))
    raise Refusal(f"packets of type {kind} are not supported.")


def _who(body: Fields, field: int = 1) -> tuple[str, int]:
    destination, given = body.text(field), body.text(field + 1)
    if not destination or not given:
        raise Refusal("the request lacks a destination or a client id.", 401)
    if (client := client_id(given)) is None:
        raise Refusal("a client id is a number from -32768 to 32767, such as 1001.")
    return destination, client


def handshake(seed: bytes) -> bytes:
    return _frame(PacketType.HANDSHAKE, blob(2, seed))


def success() -> bytes:
    return _frame(PacketType.ACK, b"")


def failure(why: str, code: int = 400) -> bytes:
    return _frame(PacketType.ACK, number(1, code) + text(2, why))


def messages(batch: int, entries: Iterable[bytes]) -> bytes:
    return _frame(PacketType.MESSAGES, b"".join([number(1, batch), *(blob(2, entry) for entry in entries)]))


def _frame(kind: PacketType, body: bytes) -> bytes:
    packet = number(2, 1) + number(3, kind) + blob(5, body)  # the Java client insists on version 1
    return len(packet).to_bytes(4) + packet
