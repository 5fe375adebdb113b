"""Reduces rows to a key and a digest, which are the same in the source and in a correct destination."""

import ast
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

import msgpack

from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.protocol.tables.values import ABSENT, Row, RowSet, Values, canonical_json, kind_of, map_values

PARTIAL = b""
"""The digest of a row of which the binlog lacks some columns."""
UNSTORABLE = b"!"
"""The digest of a row with a value that the destination cannot store."""

_FRACTIONAL = ("decimal", "datetime", "timestamp", "time")
_SHOWN_LENGTH = 100
"""The number of characters that are shown of a row without a key."""


class RowHash(NamedTuple):
    """A row's key as text, and a digest of all its values."""

    key: str
    digest: bytes
    image_key: bytes | None = None
    """The key's values as the row image has them, packed, if the destination stores them in another form."""


class RowHasher:
    """Hashes the rows of a destination's table, and the source's rows for it, without the `ignored` columns."""

    def __init__(self, writer: TableWriter, stored: DestinationTable, ignored: Collection[str] = ()) -> None:
        self._writer, self._stored = writer, stored
        self._columns = [column for column in stored.schema.columns if column.name not in ignored]
        self._names = [column.name for column in self._columns]
        self._key = list(map(self._names.index, stored.schema.key))
        self.refusal: TailraceError | None = None
        """The writer's error for the first value that it cannot store."""

    def hash_stored(self, stored: RowSet) -> list[RowHash]:
        """Hash rows in the form in which the destination stores them."""
        stored = stored.select(self._names)
        return self._hash(list(zip(*map(self._comparable, stored.columns, stored.values), strict=True)))

    def _comparable(self, column: Column, values: Values) -> Values:
        if self._stored.revision and column.scale and kind_of(column) in _FRACTIONAL:
            # A shard may have fewer digits after the point than its merged table.
            return map_values(lambda text: _padded(str(text), column.scale or 0), values)
        return _comparable(column, values)

    def _hash(self, rows: Sequence[Row]) -> list[RowHash]:
        texts = list(map(repr, rows))
        digests = [blake2b(text.encode(), digest_size=16).digest() for text in texts]
        if self._key:
            keys = [repr([row[at] for at in self._key]) for row in rows]
        else:
            keys = [digest.hex() + text[: _SHOWN_LENGTH + 1] for digest, text in zip(digests, texts, strict=True)]
        return list(map(RowHash, keys, digests))

    def hash_source(self, definition: Table, rows: Sequence[Row]) -> list[RowHash]:
        """Hash the source's rows as the destination would store them."""
        return self._hash_images(select_columns(definition, self._columns, rows)) if rows else []

    def _hash_images(self, rows: Sequence[Row]) -> list[RowHash]:
        try:
            encoded = self._writer.encode(self._stored, self._columns, rows)
        except TailraceError as error:
            self.refusal = self.refusal or error
            if len(rows) == 1:
                return [self._hash_unstorable(rows[0])]
            return self._hash_images(rows[: len(rows) // 2]) + self._hash_images(rows[len(rows) // 2 :])
        hashes = self.hash_stored(encoded)
        if all(list(encoded.values[at]) == [row[at] for row in rows] for at in self._key):
            return hashes
        keys = (msgpack.packb([row[at] for at in self._key]) for row in rows)
        return [each._replace(image_key=key) for each, key in zip(hashes, keys, strict=True)]

    def _hash_unstorable(self, row: Row) -> RowHash:
        """The key is encoded on its own, so that it matches that of the destination's outdated row."""
        values = list(row)
        for at in self._key:
            with suppress(TailraceError):
                column = self._columns[at]
                (values[at],) = _comparable(column, self._writer.encode(self._stored, [column], [(row[at],)]).values[0])
        return RowHash(self._hash([tuple(values)])[0].key, UNSTORABLE)

    def hash_changes(self, definition: Table, images: Sequence[Any]) -> Iterator[tuple[RowHash | None, RowHash | None]]:
        """Yield the hashes of each change's before and after images."""
        rows = select_columns(definition, self._columns, list(filter(None, images)))
        blanked = [tuple(None if value is ABSENT else value for value in row) for row in rows]
        hashes = (
            each._replace(digest=PARTIAL) if ABSENT in row else each
            for row, each in zip(rows, self._hash_images(blanked), strict=True)
        )
        for before, after in zip(images[::2], images[1::2], strict=True):
            yield next(hashes) if before else None, next(hashes) if after else None

    def format_key(self, key: str) -> str:
        """Return a key as a JSON object, with bytes in hex, or else the start of a row without a key."""
        if not self._key:
            return key[32 : 32 + _SHOWN_LENGTH] + "..." * (len(key) > 32 + _SHOWN_LENGTH)
        if (values := key_values(key)) is None:
            return key
        named = dict(zip(self._stored.schema.key, values, strict=True))
        return json.dumps(named, ensure_ascii=False, default=lambda value: f"0x{value.hex()}")


def key_values(key: str, image_key: bytes | None = None) -> Row | None:
    """Return the values of a `RowHash`'s key, or None for infinity, which only a destination can hold."""
    try:
        return tuple(msgpack.unpackb(image_key, use_list=False) if image_key else ast.literal_eval(key))
    except ValueError:
        return None


def select_columns(definition: Table, columns: Sequence[Column], rows: Sequence[Row]) -> Sequence[Row]:
    """Return the rows with these columns. One that the definition lacks is NULL, as it is in a destination."""
    offered = {column.name: index for index, column in enumerate(definition.columns)}
    indexes = [offered.get(column.name, -1) for column in columns]
    if indexes == list(range(len(offered))):
        return rows
    return [tuple(map((*row, None).__getitem__, indexes)) for row in rows]


def _padded(text: str, scale: int) -> str:
    whole, _, fraction = text.removesuffix("Z").partition(".")
    return f"{whole}.{fraction.ljust(scale, '0')}" + "Z" * text.endswith("Z")


def _comparable(column: Column, values: Values) -> Values:
    if column.type in ("float", "double") and 0 in values:  # SQLite keeps no sign on a zero.
        return [0.0 if value == 0 else value for value in values]
    return map_values(canonical_json, values) if column.type == "json" else values
