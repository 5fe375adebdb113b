import random

import pytest

from tailrace.actors.remote import wire
from tailrace.actors.remote.wire import FRAGMENT_SIZE, PacketAssembler, Route, packets
from tailrace.protocol import messages as m
from tailrace.protocol.batch.format import Summary
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.position import Position
from tests.support.errors import raises

OFFER = m.Offer(1, 2, Position("binlog.000001", 4), {"a": b"", "b": None}, 1.5, False, Summary(tables=()), [b""])


def assembled(route, frames):
    assembler = PacketAssembler()
    return [whole for packet in packets(route, frames) if (whole := assembler.add(packet))]


@pytest.mark.parametrize("size", [0, 1, FRAGMENT_SIZE - 1, FRAGMENT_SIZE, FRAGMENT_SIZE + 1, 3 * FRAGMENT_SIZE])
def test_a_batch_of_any_size_comes_back_from_bounded_packets(size):
    offer = OFFER._replace(payloads=[random.Random(size).randbytes(size)])
    assert max(map(len, packets(Route.STORE, m.encode(offer)))) <= FRAGMENT_SIZE + 1
    assert assembled(Route.STORE, m.encode(offer)) == [(Route.STORE, offer)]


@pytest.mark.parametrize(
    "wrong",
    [
        {"epoch": "1"},
        {"seq": True},
        {"seq": 2.0},
        {"position": None},
        {"position": Position("file", "4")},
        {"reader_state": {"a": "text"}},
        {"reader_state": ()},
        {"time": b""},
        {"summary": Summary(tables=[["shop", 7]])},
        {"summary": Summary(tables=["shop"])},
        {"payloads": [b"", b""]},
    ],
)
def test_a_field_of_the_wrong_type_is_refused(wrong):
    with pytest.raises(MalformedError):
        assembled(Route.STORE, m.encode(OFFER._replace(**wrong)))


def test_a_message_past_its_limit_is_refused_before_its_end(monkeypatch):
    with raises("data.malformed", "4 MB"):
        assembled(Route.SUPERVISOR, m.encode(m.Failed("x" * wire.MAX_REPORT_BYTES)))
    monkeypatch.setattr(wire, "MAX_BATCH_BYTES", 1 << 20)
    assembler = PacketAssembler()
    for _ in range(4):
        assembler.add(bytes([Route.STORE]) + bytes(FRAGMENT_SIZE))
    with raises("data.malformed", "1 MB"):
        assembler.add(bytes([Route.STORE]) + bytes(FRAGMENT_SIZE))


@pytest.mark.parametrize("packet", [b"\xff", b"\x03short", b"\x83x"])
def test_what_is_no_packet_is_refused(packet):
    with pytest.raises(MalformedError):
        PacketAssembler().add(packet)
