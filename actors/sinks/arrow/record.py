"""The metadata record, in which a destination without transactions keeps the state of all its streams."""

import json
import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from tailrace.actors.sinks.tables.state import WriterState, decode_tables
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName

FORMAT = 1
_BUCKETS = 64
"""A stream's tables are compressed in this many groups, so that a change to one of thousands costs little."""


class NewerFormatError(Exception):
    """A later version of Tailrace has written the record."""


def compressed(data: bytes) -> str:
    """Return bytes as short ASCII text."""
    return b64encode(zlib.compress(data)).decode()


def decompressed(text: str) -> bytes:
    """Reverse `compressed`."""
    return zlib.decompress(b64decode(text))


class StreamEntry(NamedTuple):
    """One stream's checkpoint and tables. It is stored by field order."""

    checkpoint: Checkpoint | None = None
    buckets: Mapping[str, str] = {}

    @classmethod
    def of(cls, fields: Sequence[Any]) -> Self:
        """Rebuild an entry from its JSON."""
        return cls(fields[0] and Checkpoint.of(fields[0]), fields[1])

    def tables(self) -> dict[TableName, DestinationTable]:
        """Return the stream's tables by their source's names."""
        return {source: table for text in self.buckets.values() for source, table in _decode_bucket(text).items()}

    def state(self) -> WriterState:
        """Return the entry as a writer's state."""
        return WriterState(self.checkpoint, self.tables())

    def with_tables(self, tables: Mapping[TableName, DestinationTable]) -> Self:
        """Return the entry with other tables."""
        grouped = defaultdict[str, dict[TableName, DestinationTable]](dict)
        for source, table in tables.items():
            grouped[str(zlib.crc32("\0".join(source).encode()) % _BUCKETS)][source] = table
        buckets = {}
        for bucket, members in grouped.items():
            is_same = bucket in self.buckets and _decode_bucket(self.buckets[bucket]) == members
            buckets[bucket] = self.buckets[bucket] if is_same else compressed(json.dumps([*members.values()]).encode())
        return self._replace(buckets=buckets)


@lru_cache(maxsize=16 * _BUCKETS)
def _decode_bucket(text: str) -> Mapping[TableName, DestinationTable]:
    return decode_tables(json.loads(decompressed(text)))


class UnfinishedCommit(NamedTuple):
    """A commit that readers may see only in part. It is stored by field order."""

    id: str
    stream: str
    after: StreamEntry
    """The stream's entry once the commit is finished."""
    intents: Sequence[dict[str, Any]] = ()
    """The changes that are prepared, and may or may not be applied."""
    steps: Sequence[str] = ()
    """The packed schema changes that follow them."""
    changes_schema: bool = False
    has_begun: bool = True
    """If not, nothing is prepared yet, and the commit may be abandoned."""


class MetadataRecord(NamedTuple):
    """The whole record. Its number is stored beside it, and rises by one with each change."""

    number: int
    origin: int
    """Row versions count from here. With `number` added, it is at least the time of the record in milliseconds."""
    streams: Mapping[str, StreamEntry] = {}
    """By `--name`. Each entry is as of the stream's last finished commit."""
    unfinished: UnfinishedCommit | None = None
    """While there is one, no stream starts another."""

    @classmethod
    def parse(cls, number: int, text: str) -> Self:
        """Reverse `text`. A damaged record raises a ValueError, a TypeError or a LookupError."""
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise NewerFormatError
        commit = fields["unfinished"] and UnfinishedCommit(*fields["unfinished"])
        streams = {name: StreamEntry.of(entry) for name, entry in fields["streams"].items()}
        return cls(number, fields["origin"], streams, commit and commit._replace(after=StreamEntry.of(commit.after)))

    def text(self) -> str:
        """Return the record as it is stored."""
        fields = {"format": FORMAT, "origin": self.origin, "streams": self.streams, "unfinished": self.unfinished}
        return json.dumps(fields, separators=(",", ":"))

    @property
    def next_version(self) -> int:
        """The first row version of the commit that follows this record."""
        return (self.origin + self.number + 1) << 20

    def finished(self, stream: str) -> StreamEntry:
        """Return a stream's entry as of the last commit that readers see in full."""
        return self.streams.get(stream, StreamEntry())

    def committed(self, stream: str) -> StreamEntry:
        """Return the entry from which a stream resumes. Its rows count as committed once their intents are stored."""
        commit = self.unfinished
        return (
            commit.after if commit and commit.stream == stream and not commit.changes_schema else self.finished(stream)
        )

    def with_entry(self, stream: str, entry: StreamEntry) -> Self:
        """Return the record with another entry for a stream."""
        return self._replace(streams={**self.streams, stream: entry})
