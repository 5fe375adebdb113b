"""This module decodes MariaDB's own column types, which its binlog holds as plain or compressed bytes."""

import struct
import zlib
from collections.abc import Callable
from itertools import groupby

from tailrace.protocol.errors import MalformedError

_MAX_VALUE_BYTES = 1 << 30  # This is the upper limit of max_allowed_packet.


def uuid(data: bytes) -> str:
    """Format a UUID value as the server does."""
    digits = _padded(data, 16).hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def inet4(data: bytes) -> str:
    """Format an INET4 value as the server does."""
    return ".".join(map(str, _padded(data, 4)))


def inet6(data: bytes) -> str:
    """Format an INET6 value as Inet6::to_string does. Unlike RFC 5952, it also shortens a single zero group."""
    data = _padded(data, 16)
    groups = struct.unpack(">8H", data)
    runs = (list(run) for zero, run in groupby(range(8), lambda index: groups[index] == 0) if zero)
    gap = max(runs, key=len, default=[])
    texts = [f"{group:x}" for group in groups]
    if not gap:
        return ":".join(texts)
    if gap[0] == 0 and (len(gap) == 6 or (len(gap) == 5 and groups[5] == 0xFFFF)):
        texts[6:] = [inet4(data[12:])]
    return ":".join(texts[: gap[0]]) + "::" + ":".join(texts[gap[-1] + 1 :])


AS_TEXT: dict[str, Callable[[bytes], str]] = {"uuid": uuid, "inet4": inet4, "inet6": inet6}


def uncompress(data: bytes) -> bytes:
    """Return a COMPRESSED column's value. This mirrors Field_longstr::uncompress and uncompress_zlib."""
    if not data or data[0] >> 4 == 0:
        return data[1:]
    start = 1 + (data[0] & 7)
    size = int.from_bytes(data[1:start])
    if data[0] >> 4 != 8 or size > _MAX_VALUE_BYTES:
        raise MalformedError("a COMPRESSED value has an unknown method or an impossible size")
    inflater = zlib.decompressobj(-zlib.MAX_WBITS if data[0] & 8 else zlib.MAX_WBITS)
    try:
        value = inflater.decompress(data[start:], size + 1)
    except zlib.error:
        raise MalformedError("a COMPRESSED value is damaged") from None
    if len(value) != size or not inflater.eof:
        raise MalformedError("a COMPRESSED value does not have its stated size")
    return value


def _padded(data: bytes, size: int) -> bytes:
    """Restore the trailing zero bytes that the binlog drops."""
    if len(data) > size:
        raise MalformedError("a UUID or an address is longer than its type")
    return data.ljust(size, b"\0")
