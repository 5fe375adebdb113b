"""A state database keeps a value of any size as numbered parts, each of which is compressed by itself.

The server handles each stored byte several times, in its parser, its pages and its logs. Compression costs far less.
"""

from collections.abc import Iterator

import zstandard

_MAX_PART = 1 << 20


class PartCodec:
    """Splits values into parts, and restores those parts. One thread uses an instance."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def split(self, data: bytes, max_statement: int) -> Iterator[tuple[int, bytes]]:
        """Yield at least one part, with its number. Each leaves room in its statement for the rest of its row."""
        size, view = min(_MAX_PART, max_statement // 2), memoryview(data)
        for number, start in enumerate(range(0, len(data) or 1, size)):
            yield number, self._compressor.compress(view[start : start + size])

    def restore(self, part: bytes | None) -> bytes:
        """Return a part's bytes. A damaged part may give none or wrong ones, which the value's checksum shows."""
        try:
            is_plausible = part and 0 < zstandard.frame_content_size(part) <= _MAX_PART
            return self._decompressor.decompress(part) if part and is_plausible else b""
        except zstandard.ZstdError:
            return b""
