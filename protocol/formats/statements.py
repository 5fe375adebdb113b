"""DDL records, as far as Canal's and Maxwell's formats tell them apart, and what else the two share."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from tailrace.protocol.errors import UsageError
from tailrace.protocol.schema.outcome import DdlOutcome

PARTITIONS = ("primary_key", "table", "database")

# A versioned comment's content counts, so only its two ends are passed over.
_GAP = r"(?>\s|/\*M?!\d*|\*/|/\*.*?\*/|(?:--|\#)[^\n]*)*+"
_MODIFIERS = "OR|REPLACE|TEMPORARY|UNIQUE|FULLTEXT|SPATIAL|VECTOR|ONLINE|OFFLINE|IGNORE"
_OPENING = re.compile(rf"{_GAP}(\w+){_GAP}(?>(?:{_MODIFIERS})\b{_GAP})*+(\w*)", re.I | re.S)
_SYNONYMS = {"TABLES": "TABLE", "SCHEMA": "DATABASE"}


class DdlStatement(NamedTuple):
    """One DDL record. A statement has one for each table that it touches."""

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
    """Empty at the start of a table's copy, which has an outcome, and at its end, which has none."""
    packed_outcome: bytes | None
    is_logged: bool
    """False if a handler made it."""

    @property
    def outcome(self) -> DdlOutcome:
        return DdlOutcome.unpack(self.packed_outcome) if self.packed_outcome else DdlOutcome()

    @property
    def verb(self) -> str:
        """Such as `CREATE INDEX` or `DROP DATABASE`."""
        if not (found := _OPENING.match(self.sql)):
            return ""
        return f"{found[1].upper()} {_SYNONYMS.get(found[2].upper(), found[2].upper())}"

    def continues(self, earlier: "DdlStatement | None") -> bool:
        return (
            earlier is not None
            and self.is_logged
            and (self.tx, self.pos, self.sql) == (earlier.tx, earlier.pos, earlier.sql)
        )


def partition_of(by: str, db: str, table: str | None) -> bytes:
    """What picks the partition of a message that does not go by a row's key."""
    return (db if by == "database" or table is None else f"{db}.{table}").encode()


def compact(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def chosen(options: Mapping[str, str], name: str, choices: tuple[str, ...]) -> str:
    """The first choice is the default."""
    value = options.get(name, choices[0]).lower()
    if value not in choices:
        raise UsageError(f"the format's option {name} takes {' or '.join(choices)}, not {options[name]!r}.")
    return value


def switched(options: Mapping[str, str], name: str, default: bool) -> bool:
    return chosen(options, name, ("true", "false") if default else ("false", "true")) == "true"
