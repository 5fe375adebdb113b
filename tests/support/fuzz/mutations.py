"""Damages inputs at the level of bytes, of msgpack values and of binlog events."""

import struct
import zlib

import msgpack
import zstandard

from tailrace.protocol.binlog.events.header import HEADER, EventType
from tailrace.protocol.binlog.events.transaction_payload import SLICE_SIZE
from tailrace.protocol.binlog.seek.start_position import FIRST_OFFSET

_EDGES = [0, 1, 2, 0x7F, 0x80, 0xFB, 0xFC, 0xFD, 0xFE, 0xFF, 0x100, 0x7FFF, 0xFFFF, 0xFFFFFF]
_EDGES += [2**30, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64 - 1]
_WRONG_VALUES = [
    None,
    True,
    -1,
    -(2**63),
    1.5,
    float("nan"),
    "",
    "\0é",
    b"",
    b"\xff",
    [],
    [[]],
    [None] * 3,
    {},
    *_EDGES,
]
_TYPES = sorted({*range(45), *range(160, 173), *EventType})


def garbled(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        # Lengths and counts gather near the start.
        at = rng.randrange(min(len(data), rng.choice([32, len(data), len(data)])) or 1)
        size = rng.choice([1, 1, 2, 3, 4, 8])
        match rng.randrange(10):
            case 0 | 1 if data:
                data[at] ^= 1 << rng.randrange(8)
            case 2 if data:
                data[at] = (data[at] + rng.choice([-2, -1, 1, 2])) % 256
            case 3 | 4 | 5:
                edge = rng.choice(_EDGES) % 256**size
                data[at : at + size] = edge.to_bytes(size, rng.choice(["little", "little", "big"]))
            case 6:
                del data[at : rng.choice([at + size, len(data)])]
            case 7:
                start = rng.randrange(len(data) or 1)
                data[at:at] = data[start : start + size] * rng.choice([1, 1, 2, 200])
            case _:
                data[at : at + size] = rng.randbytes(size)
    return bytes(data)


def altered(rng, value):
    """Return well-formed msgpack with one wrong part, which may be in msgpack that is packed inside it."""
    if isinstance(value, msgpack.ExtType):
        code = rng.choice([value.code, value.code, rng.randrange(10)])
        return msgpack.ExtType(code, garbled(rng, value.data))
    if isinstance(value, list) and value and rng.random() < 0.93:
        at = rng.choice([rng.randrange(len(value)), len(value) - 1])
        change = [altered(rng, value[at])] if rng.random() < 0.93 else rng.choice([[], [value[at]] * 2])
        return [*value[:at], *change, *value[at + 1 :]]
    if isinstance(value, bytes) and rng.random() < 0.95:
        try:
            return msgpack.packb(altered(rng, msgpack.unpackb(value)))
        except (ValueError, TypeError):
            return garbled(rng, value)
    if isinstance(value, int) and rng.random() < 0.5:
        return rng.choice([value ^ 1, rng.randrange(20), rng.randrange(256)])
    return rng.choice(_WRONG_VALUES)


def values_in(packed):
    unpacker = msgpack.Unpacker()
    unpacker.feed(packed)
    return list(unpacker)


def damaged_values(rng, packed):
    """Damage a sequence of packed msgpack values."""
    if rng.random() < 0.3:
        return garbled(rng, packed)
    values = values_in(packed)
    at = rng.choices(range(len(values)), [len(msgpack.packb(value)) for value in values])[0]
    values[at] = altered(rng, values[at])
    return b"".join(map(msgpack.packb, values))


def events_in(data, at=FIRST_OFFSET, trailer=4):
    """Return each event without its checksum."""
    events = []
    while at < len(data):
        size = HEADER.unpack_from(data, at)[3]
        events.append(data[at : at + size - trailer])
        at += size
    return events


def sealed(events, offset=FIRST_OFFSET, checksum=True):
    """Yield the events with correct sizes, offsets and checksums, so that the damage reaches the parsers."""
    for event in events:
        seconds, kind, server_id, _, _, flags = HEADER.unpack_from(event)
        size = len(event) + 4 * checksum
        offset += size
        event = HEADER.pack(seconds, kind, server_id, size, offset, flags) + event[HEADER.size :]
        yield event + zlib.crc32(event).to_bytes(4, "little") * checksum


def damaged_events(rng, events, others):
    """Damage, drop, repeat or insert events. `others` are events from other binlogs."""
    events = list(events)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        # By type first, so that rare events get their share. The DDL's text has a fuzzer of its own.
        kind = rng.choice(sorted({event[4] for event in events}))
        at = rng.choice([at for at, event in enumerate(events) if event[4] == kind])
        header, body = events[at][: HEADER.size], events[at][HEADER.size :]
        match rng.randrange(14):
            case 0 if len(events) > 1:
                del events[at]
            case 1:
                events.insert(rng.randrange(len(events)), events[at])
            case 2:
                events.insert(at, rng.choice(others))
            case 3:
                events[at] = header[:4] + bytes([rng.choice(_TYPES)]) + header[5:] + body
            case 4:
                events[at] = garbled(rng, header).ljust(HEADER.size, b"\0")[: HEADER.size] + body
            case 5 | 6 | 7 | 8 | 9 if kind == EventType.TRANSACTION_PAYLOAD:
                events[at] = header + _damaged_payload(rng, body, others)
            case _:
                events[at] = header + garbled(rng, body)
    return events


def _damaged_payload(rng, body, others):
    """Damage the events inside a compressed transaction, and compress them again."""
    try:
        plain = zstandard.ZstdDecompressor().decompressobj().decompress(body[body.index(b"\x28\xb5\x2f\xfd") :])
    except (ValueError, zstandard.ZstdError):
        return garbled(rng, body)
    try:
        inner = damaged_events(rng, events_in(plain, 0, 0), others) if rng.random() < 0.8 else None
    except (struct.error, IndexError):  # It was damaged before.
        inner = None
    plain = b"".join(sealed(inner, checksum=False)) if inner else garbled(rng, plain)
    packed = zstandard.compress(plain)
    if rng.random() < 0.2:  # A frame that zstd passes over makes the event large enough to come in slices.
        packed += b"\x50\x2a\x4d\x18" + (2 * SLICE_SIZE).to_bytes(4, "little") + bytes(2 * SLICE_SIZE)
    # A type, a length and a value each: the compression, the two sizes, then the end mark.
    sizes = (bytes([field, 4, 0xFD]) + len(data).to_bytes(3, "little") for field, data in ((3, plain), (1, packed)))
    return b"\x02\x01\x00" + b"".join(sizes) + b"\x00" + packed
