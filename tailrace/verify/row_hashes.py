"""Reduces rows to a key and a digest, which are the same in the source and in a correct destination."""

import ast
import json
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.partial_images import defaults_of, overlay
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.protocol.tables.values import ABSENT, Row, RowSet, Values, canonical_json, map_values

PARTIAL = b""
"""The digest of a row of which the binlog lacks some columns."""

_SHOWN_LENGTH = 100
"""The number of characters that are shown of a row without a key."""


class RowHash(NamedTuple):
    """A row's key as text, and a digest of all its values."""

    key: str
    digest: bytes


class RowHasher:
    """Hashes the rows of a source's table and of the destination's, which have the same columns in any order."""

    def __init__(self, writer: TableWriter, stored: DestinationTable, table: Table) -> None:
        self._writer, self._stored, self._table = writer, stored, table
        names = [column.name for column in table.columns]
        self._indexes = [names.index(column.name) for column in stored.schema.columns]
        self._key = stored.key_indexes

    def hash_stored(self, stored: RowSet) -> list[RowHash]:
        """Hash rows in the form in which the destination stores them."""
        rows = list(zip(*map(_comparable, stored.columns, stored.values), strict=True))
        texts = list(map(repr, rows))
        digests = [blake2b(text.encode(), digest_size=16).digest() for text in texts]
        if self._key:
            keys = [repr([row[at] for at in self._key]) for row in rows]
        else:
            keys = [digest.hex() + text[: _SHOWN_LENGTH + 1] for digest, text in zip(digests, texts, strict=True)]
        return list(map(RowHash, keys, digests))

    def hash_source(self, rows: Sequence[Row]) -> list[RowHash]:
        """Hash the source's rows as the destination would store them."""
        if self._indexes != sorted(self._indexes):
            rows = [tuple(map(row.__getitem__, self._indexes)) for row in rows]
        return self.hash_stored(self._writer.encode(self._stored, self._stored.schema.columns, rows)) if rows else []

    def hash_changes(self, images: Sequence[Any]) -> Iterator[tuple[RowHash | None, RowHash | None]]:
        """Yield the hashes of each change's before and after images."""
        rows: list[Row] = []
        for before, after in zip(images[::2], images[1::2], strict=True):
            if after and ABSENT in after:
                after = overlay(before or defaults_of(self._table), after)
            rows += filter(None, (before, after))
        blanked = [tuple(None if value is ABSENT else value for value in row) for row in rows]
        hashes = (
            each._replace(digest=PARTIAL) if ABSENT in row else each
            for row, each in zip(rows, self.hash_source(blanked), strict=True)
        )
        for before, after in zip(images[::2], images[1::2], strict=True):
            yield next(hashes) if before else None, next(hashes) if after else None

    def format_key(self, key: str) -> str:
        """Return a key as a JSON object, with bytes in hex, or else the start of a row without a key."""
        if not self._key:
            return key[32 : 32 + _SHOWN_LENGTH] + "..." * (len(key) > 32 + _SHOWN_LENGTH)
        try:
            values = ast.literal_eval(key)
        except ValueError:  # The key is infinity, which only a destination can hold.
            return key
        named = dict(zip(self._stored.schema.key, values, strict=True))
        return json.dumps(named, ensure_ascii=False, default=lambda value: f"0x{value.hex()}")


def _comparable(column: Column, values: Values) -> Values:
    if column.type in ("float", "double") and 0 in values:  # SQLite keeps no sign on a zero.
        return [0.0 if value == 0 else value for value in values]
    return map_values(canonical_json, values) if column.type == "json" else values
