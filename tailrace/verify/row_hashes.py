"""Rows cut down to a key and a digest, which are the same from the source as from a right replica."""

import ast
import json
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from tailrace.actors.sinks.sql.defaults import default_of
from tailrace.actors.sinks.sql.dialect import SqlDialect
from tailrace.actors.sinks.sql.payload import ABSENT, Row
from tailrace.actors.sinks.sql.schema_diff import DestinationTable
from tailrace.protocol.schema.table import Table

PARTIAL = b""
"""The digest of a row of which the log lacks some columns."""

_SHOWN = 100
"""Characters of a row that stand for it in a table with no key."""


class RowHash(NamedTuple):
    key: str
    digest: bytes


class RowHasher:
    """For a source's table and its copy, which have the same columns in any order."""

    def __init__(self, target: SqlDialect, copy: DestinationTable, table: Table) -> None:
        self._target, self._copy, self._table = target, copy, table
        names = [column.name for column in table.columns]
        self._places = [names.index(column.name) for column in copy.shape.columns]
        self._key = copy.key_places
        self._floats = [at for at, column in enumerate(copy.shape.columns) if column.type in ("float", "double")]

    def of_replica(self, rows: Sequence[Row]) -> list[RowHash]:
        if self._floats:
            rows = list(map(self._unsigned_zeros, rows))
        texts = list(map(repr, rows))
        digests = [blake2b(text.encode(), digest_size=16).digest() for text in texts]
        if self._key:
            keys = [repr([row[at] for at in self._key]) for row in rows]
        else:
            keys = [digest.hex() + text[: _SHOWN + 1] for digest, text in zip(digests, texts, strict=True)]
        return list(map(RowHash, keys, digests))

    def of_source(self, rows: Sequence[Row]) -> list[RowHash]:
        return self.of_replica(self._target.expected(self._copy, self._placed(rows)))

    def of_changes(self, images: Sequence[Any]) -> Iterator[tuple[RowHash | None, RowHash | None]]:
        """From the log's images, before and after for each row."""
        rows: list[Row] = []
        for before, after in zip(images[::2], images[1::2], strict=True):
            rows += filter(None, (before, after and self._completed(before, after)))
        blanked = [tuple(None if value is ABSENT else value for value in row) for row in rows]
        prints = (
            each._replace(digest=PARTIAL) if ABSENT in row else each
            for row, each in zip(rows, self.of_source(blanked), strict=True)
        )
        for before, after in zip(images[::2], images[1::2], strict=True):
            yield next(prints) if before else None, next(prints) if after else None

    def shown(self, key: str) -> str:
        """A key as a JSON object, with bytes in hex; or the start of a row that has none."""
        if not self._key:
            return key[32 : 32 + _SHOWN] + "..." * (len(key) > 32 + _SHOWN)
        try:
            values = ast.literal_eval(key)
        except ValueError:  # Infinity, which only a replica can hold.
            return key
        named = dict(zip(self._copy.shape.key, values, strict=True))
        return json.dumps(named, ensure_ascii=False, default=lambda value: f"0x{value.hex()}")

    def _completed(self, before: Row | None, after: Row) -> Row:
        if ABSENT not in after:
            return after
        if before:
            return tuple(old if new is ABSENT else new for old, new in zip(before, after, strict=True))
        pairs = zip(self._table.columns, after, strict=True)
        return tuple(default_of(self._table, column) if value is ABSENT else value for column, value in pairs)

    def _placed(self, rows: Sequence[Row]) -> Sequence[Row]:
        if self._places == sorted(self._places):
            return rows
        return [tuple(map(row.__getitem__, self._places)) for row in rows]

    def _unsigned_zeros(self, row: Row) -> Row:
        """SQLite keeps no sign on a zero."""
        if all(row[at] != 0 for at in self._floats):
            return row
        return tuple(0.0 if value == 0 and at in self._floats else value for at, value in enumerate(row))
