"""The part of protobuf's wire format that Canal uses: varints and length-delimited bytes."""

from tailrace.protocol.errors import MalformedError

_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_SMALL = [bytes([value]) for value in range(0x80)]


class BadPacketError(MalformedError):
    """A client sent a malformed packet, and its connection must be closed."""

    code = "canal.bad_packet"


def varint(value: int) -> bytes:
    """Encode an integer as a varint. A negative one takes 64 bits."""
    if 0 <= value < 0x80:
        return _SMALL[value]
    value &= 2**64 - 1
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def number(field: int, value: int) -> bytes:
    """Encode an integer field."""
    return varint(field << 3 | _VARINT) + varint(value)


def blob(field: int, value: bytes) -> bytes:
    """Encode a bytes field."""
    return b"".join((varint(field << 3 | _BYTES), varint(len(value)), value))


def text(field: int, value: str) -> bytes:
    """Encode a string field, or nothing if it is empty. Invalid UTF-8, as in a file's name, is replaced for clients."""
    return blob(field, value.encode(errors="replace")) if value else b""


class Fields:
    """A received message. The last value of a field counts, and unknown fields are skipped."""

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, int] = {}
        self._blobs: dict[int, bytes] = {}
        at = 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            field, kind = divmod(tag, 8)
            if kind == _VARINT:
                value, at = _read_varint(data, at)
                self._numbers[field] = value - 2**64 if value >= 2**63 else value
            elif kind == _BYTES:
                size, at = _read_varint(data, at)
                self._blobs[field] = data[at : at + size]
                at += size
            elif kind in _FIXED_SIZES:
                at += _FIXED_SIZES[kind]
            else:
                raise _malformed()
        if at > len(data):
            raise _malformed()

    def number(self, field: int, default: int = 0) -> int:
        """Return an integer field."""
        return self._numbers.get(field, default)

    def blob(self, field: int) -> bytes:
        """Return a bytes field, which is empty if it is missing."""
        return self._blobs.get(field, b"")

    def text(self, field: int) -> str:
        """Return a string field, which is empty if it is missing."""
        try:
            return self.blob(field).decode()
        except UnicodeDecodeError:
            raise _malformed() from None


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value & (2**64 - 1), at + count + 1
    raise _malformed()


def _malformed() -> BadPacketError:
    return BadPacketError("a packet is not one of Canal's protocol.")
