import random

import pytest

from tailrace.actors.remote import wire
from tailrace.actors.remote.wire import PIECE, Assembler, Lane, packets
from tailrace.protocol import messages as m
from tailrace.protocol.batch.format import Summary
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.position import Position

OFFER = m.Offer(1, 2, Position("binlog.000001", 4), {"a": b"", "b": None}, 1.5, False, Summary(tables=()), [b""])


def assembled(lane, frames):
    assembler = Assembler()
    return [whole for packet in packets(lane, frames) if (whole := assembler.add(packet))]


@pytest.mark.parametrize("size", [0, 1, PIECE - 1, PIECE, PIECE + 1, 3 * PIECE])
def test_a_batch_of_any_size_comes_back_from_bounded_packets(size):
    offer = OFFER._replace(payloads=[random.Random(size).randbytes(size)])
    assert max(map(len, packets(Lane.STORE, m.encode(offer)))) <= PIECE + 1
    assert assembled(Lane.STORE, m.encode(offer)) == [(Lane.STORE, offer)]


@pytest.mark.parametrize(
    "wrong",
    [
        {"epoch": "1"},
        {"seq": True},
        {"seq": 2.0},
        {"position": None},
        {"position": Position("file", "4")},
        {"notes": {"a": "text"}},
        {"notes": ()},
        {"time": b""},
        {"summary": Summary(tables=[["shop", 7]])},
        {"summary": Summary(tables=["shop"])},
        {"payloads": [b"", b""]},
    ],
)
def test_a_field_of_the_wrong_type_is_refused(wrong):
    with pytest.raises(MalformedError):
        assembled(Lane.STORE, m.encode(OFFER._replace(**wrong)))


def test_a_message_past_its_limit_is_refused_before_its_end(monkeypatch):
    with pytest.raises(MalformedError, match="limit of 4 MB"):
        assembled(Lane.SUPERVISOR, m.encode(m.Failed("x" * wire.LARGEST_REPORT)))
    monkeypatch.setattr(wire, "LARGEST_BATCH", 1 << 20)
    assembler = Assembler()
    for _ in range(4):
        assembler.add(bytes([Lane.STORE]) + bytes(PIECE))
    with pytest.raises(MalformedError, match="limit of 1 MB"):
        assembler.add(bytes([Lane.STORE]) + bytes(PIECE))


@pytest.mark.parametrize("packet", [b"\xff", b"\x03short", b"\x83x"])
def test_what_is_no_packet_is_refused(packet):
    with pytest.raises(MalformedError):
        Assembler().add(packet)
