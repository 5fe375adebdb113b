"""This module unpacks MySQL's TRANSACTION_PAYLOAD_EVENT, which compresses a transaction's events after its GTID.

Neither the compressed nor the plain form is ever whole in memory. A large event reaches the reader as SLICE events,
which are Tailrace's own. Their bodies add up to the event's bytes, and their headers hold its size in place of a server
id. Only the last slice advances the binlog position.
"""

import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

from tailrace.protocol.binlog import errors
from tailrace.protocol.binlog.events.header import ARTIFICIAL_F, HEADER, MAX_EVENT_BYTES, BinlogEvent, EventType
from tailrace.protocol.binlog.transactions._scan import whole_events
from tailrace.protocol.errors import MalformedError

SLICE_SIZE = 1 << 20

_END_MARK, _COMPRESSION_TYPE, _UNCOMPRESSED_SIZE = 0, 2, 3
_ZSTD, _NONE = 0, 255
_WIDTHS = {252: 2, 253: 3, 254: 8}


def slice_of(header: bytes, part: bytes, *, is_last: bool) -> bytes:
    """Return a SLICE event for a part of the event that has this header. _packets.pyx builds the same bytes."""
    seconds, _, _, size, end, _ = HEADER.unpack_from(header)
    end, flags = (end, 0) if is_last else ((end - size) % 2**32, ARTIFICIAL_F)
    return HEADER.pack(seconds, EventType.SLICE, size, HEADER.size + len(part), end, flags) + part


class PayloadUnpacker:
    """Collects slices on disk, because the checksum comes last and no row may be emitted before it is verified."""

    def __init__(self, open_spill: Callable[[], IO[bytes]]) -> None:
        self._open_spill = open_spill
        self._file: IO[bytes] | None = None

    def take(self, event: BinlogEvent, checksum: bool) -> Iterator[bytes] | None:
        """For a payload or its last slice, return its events in runs of whole ones. For other slices, return None."""
        if event.type == EventType.TRANSACTION_PAYLOAD:
            return _events(io.BytesIO(event.body))
        try:
            file = self._file = self._file or self._open_spill()
            file.write(event.body)
            file.flush()
        except OSError as error:
            raise errors.spill_failed(error) from None
        if not ends_payload(event):
            return None
        self._file = None
        return _verified_events(file, checksum)

    def clear(self) -> None:
        """Discard any slices."""
        file, self._file = self._file, None
        if file:
            with suppress(OSError):  # Bytes that did not fit on a full disk are no longer needed.
                file.close()


def ends_payload(event: BinlogEvent) -> bool:
    """Return whether the event is a whole payload or a payload's last slice."""
    return event.type == EventType.TRANSACTION_PAYLOAD or not event.flags & ARTIFICIAL_F


def _verified_events(file: IO[bytes], checksum: bool) -> Iterator[bytes]:
    with file:
        size = file.tell()
        file.seek(0)
        header = file.read(HEADER.size)
        if size < HEADER.size + 4 or HEADER.unpack(header)[1:4:2] != (EventType.TRANSACTION_PAYLOAD, size):
            raise MalformedError("a compressed transaction is not of its stated length")
        if checksum:
            file.seek(size - 4)
            stated, crc = int.from_bytes(file.read(4), "little"), 0
            file.truncate(size - 4)
            file.seek(0)
            while part := file.read(SLICE_SIZE):
                crc = zlib.crc32(part, crc)
                yield b""
            if crc != stated:
                raise MalformedError("an event fails its checksum")
        file.seek(HEADER.size)
        yield from _events(file)


def _events(body: IO[bytes]) -> Iterator[bytes]:
    fields = {}
    while (field := _number(body)) != _END_MARK:
        value = body.read(min(_number(body), 255))
        if field in (_COMPRESSION_TYPE, _UNCOMPRESSED_SIZE):
            fields[field] = _number(io.BytesIO(value))
    pending, size = bytearray(), 0
    for part in _decompressed(body, fields.get(_COMPRESSION_TYPE)):
        size += len(part)
        pending += part
        stated = HEADER.unpack_from(pending)[3] if len(pending) >= HEADER.size else HEADER.size
        if not HEADER.size <= stated <= MAX_EVENT_BYTES or size > fields.get(_UNCOMPRESSED_SIZE, size):
            raise MalformedError("a compressed transaction holds an event of a false length")
        if stated <= len(pending):
            data = bytes(pending)
            whole = whole_events(data)
            del pending[:whole]
            yield data[:whole]
    if pending or size != fields.get(_UNCOMPRESSED_SIZE, size):
        raise MalformedError("a compressed transaction is not of its stated length")


def _decompressed(body: IO[bytes], compression: int | None) -> Iterator[bytes]:
    if compression == _NONE:
        yield from iter(lambda: body.read(SLICE_SIZE), b"")
        return
    if compression != _ZSTD:
        raise errors.unsupported(f"a transaction is compressed with the unknown algorithm {compression}.")
    import zstandard

    try:
        with zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True, closefd=False) as stream:
            yield from iter(lambda: stream.read(SLICE_SIZE), b"")
    except zstandard.ZstdError:
        raise MalformedError("a compressed transaction cannot be unpacked") from None


def _number(source: IO[bytes]) -> int:
    """Read a length-encoded integer. This mirrors net_field_length_ll."""
    first = source.read(1)
    width = _WIDTHS.get(first[0], 0) if first else 0
    rest = source.read(width)
    if not first or len(rest) < width:
        raise MalformedError("a compressed transaction has a bad header")
    return int.from_bytes(rest or first, "little")
