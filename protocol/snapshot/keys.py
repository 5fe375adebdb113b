"""Converts between the keys that a table destination has, and those by which a snapshot reads rows again."""

from collections.abc import Iterable, Sequence

import msgpack

from tailrace.protocol.tables.values import Row

MAX_REQUESTED_KEYS = 10_000
"""One request names at most this many rows."""


def pack_keys(columns: Sequence[str], keys: Iterable[Row]) -> bytes:
    """Pack keys for `SnapshotRequest.keys`. They have the destination's key columns, and the values of row images."""
    return msgpack.packb((columns, list(keys)))
