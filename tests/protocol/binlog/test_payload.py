import random
import tempfile
import zlib

import pytest
import zstandard

from tailrace.protocol.binlog._packets import Packets
from tailrace.protocol.binlog.events.header import HEADER, BinlogEvent, EventType
from tailrace.protocol.binlog.events.transaction_payload import SLICE_SIZE, PayloadUnpacker
from tailrace.protocol.binlog.transactions._scan import whole_events
from tests.support.errors import raises


def event(kind, body):
    return HEADER.pack(1, kind, 1, HEADER.size + len(body), 0, 0) + body


def payload(inner, *, size=None, compression=0):
    size = len(inner) if size is None else size
    head = bytes([2, 1, compression, 3, 9, 254]) + size.to_bytes(8, "little") + b"\0"
    whole = event(EventType.TRANSACTION_PAYLOAD, head + zstandard.compress(inner) + bytes(4))[:-4]
    return whole + zlib.crc32(whole).to_bytes(4, "little")


def unpacked(data):
    return b"".join(PayloadUnpacker(tempfile.TemporaryFile).take(BinlogEvent.at(data, 0, True), True))


@pytest.mark.parametrize("read_size", [100_003, SLICE_SIZE])
def test_a_payload_of_several_packets_is_never_whole_in_memory(read_size):
    noise = random.Random(1)
    inner = b"".join(event(30, noise.randbytes(8000)) for _ in range(2200))
    message, wire = b"\0" + payload(inner), b""
    for number, at in enumerate(range(0, len(message) + 1, 0xFFFFFF), 1):
        part = message[at : at + 0xFFFFFF]
        wire += len(part).to_bytes(3, "little") + bytes([number]) + part
    packets, payloads, runs = Packets(), PayloadUnpacker(tempfile.TemporaryFile), []
    for at in range(0, len(wire), read_size):
        if data := packets.feed(wire[at : at + read_size]):
            assert whole_events(data) == len(data) < 3 * SLICE_SIZE
            runs += payloads.take(BinlogEvent.at(data, 0, True), True) or ()
    assert b"".join(runs) == inner
    assert all(whole_events(run) == len(run) < 2 * SLICE_SIZE for run in runs)


def test_a_payload_that_is_not_what_it_says_is_refused_by_the_check_for_its_fault():
    row = event(30, b"row")
    by_fault = {
        "an event's length": [payload(row, size=5), payload(bytes(100))],
        "the total length": [payload(row, size=500), payload(row[:-1])],
        "the compressed bytes": [event(EventType.TRANSACTION_PAYLOAD, bytes([2, 1, 0, 0]) + b"not zstd at all")],
        "the header": [event(EventType.TRANSACTION_PAYLOAD, bytes([2, 1]) + bytes(4))],
    }
    found = set()
    for fault, payloads in by_fault.items():
        for data in payloads:
            with raises("data.malformed") as caught:
                unpacked(data)
            found.add((fault, caught.value.message))
    assert len(found) == len({message for _, message in found}) == len(by_fault), found


def test_an_unknown_compression_algorithm_is_named():
    with raises("binlog.unsupported", "7"):
        unpacked(payload(event(30, b"row"), compression=7))
