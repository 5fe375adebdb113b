"""What the Canal and Maxwell formats share in Python: DDL statements, partition keys and compact JSON."""

import json
import re
from typing import NamedTuple

from tailrace.protocol.schema.outcome import DdlOutcome

PARTITIONS = ("primary_key", "table", "database")

# A versioned comment's content counts, so only its two ends are skipped.
_GAP = r"(?>\s|/\*M?!\d*|\*/|/\*.*?\*/|(?:--|\#)[^\n]*)*+"
_MODIFIERS = "OR|REPLACE|TEMPORARY|UNIQUE|FULLTEXT|SPATIAL|VECTOR|ONLINE|OFFLINE|IGNORE"
_OPENING = re.compile(rf"{_GAP}(\w+){_GAP}(?>(?:{_MODIFIERS})\b{_GAP})*+(\w*)", re.I | re.S)
_SYNONYMS = {"TABLES": "TABLE", "SCHEMA": "DATABASE"}


class DdlStatement(NamedTuple):
    """One DDL record. A statement has one for each table that it changes."""

    id: str
    tx: str | None
    time: int
    file: str | None
    pos: int
    server_id: int
    op: str
    db: str
    table: str | None
    sql: str
    packed_outcome: bytes | None
    is_snapshot_boundary: bool
    """The record is a `SnapshotStart`, which has an outcome, or a `SnapshotEnd`, which has none."""
    is_logged: bool
    """It comes from the binlog, not from a handler."""

    @property
    def outcome(self) -> DdlOutcome:
        """What became of the table."""
        return DdlOutcome.unpack(self.packed_outcome) if self.packed_outcome else DdlOutcome()

    @property
    def verb(self) -> str:
        """The statement's kind, such as `CREATE INDEX` or `DROP DATABASE`."""
        if not (found := _OPENING.match(self.sql)):
            return ""
        return f"{found[1].upper()} {_SYNONYMS.get(found[2].upper(), found[2].upper())}"

    def continues(self, earlier: "DdlStatement | None") -> bool:
        """Return whether this record belongs to the same statement as the one before it."""
        return (
            earlier is not None
            and self.is_logged
            and (self.tx, self.pos, self.sql) == (earlier.tx, earlier.pos, earlier.sql)
        )


def partition_key_of(by: str, db: str, table: str | None) -> bytes:
    """Return the partition key of a message that is not partitioned by a row's key."""
    return (db if by == "database" or table is None else f"{db}.{table}").encode()


def compact(value: object) -> bytes:
    """Return the value as JSON without spaces."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
