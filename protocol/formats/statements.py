"""What the Canal and Maxwell formats share in Python: DDL statements, partition keys and compact JSON."""

import json
import re

from tailrace.protocol.batch.records import DdlRecord

PARTITIONS = ("primary_key", "table", "database")

# A versioned comment's content counts, so only its two ends are skipped.
_GAP = r"(?>\s|/\*M?!\d*|\*/|/\*.*?\*/|(?:--|\#)[^\n]*)*+"
_MODIFIERS = "OR|REPLACE|TEMPORARY|UNIQUE|FULLTEXT|SPATIAL|VECTOR|ONLINE|OFFLINE|IGNORE"
_OPENING = re.compile(rf"{_GAP}(\w+){_GAP}(?>(?:{_MODIFIERS})\b{_GAP})*+(\w*)", re.I | re.S)
_SYNONYMS = {"TABLES": "TABLE", "SCHEMA": "DATABASE"}


def verb_of(ddl: DdlRecord) -> str:
    """Return the statement's kind, such as `CREATE INDEX` or `DROP DATABASE`."""
    if not (found := _OPENING.match(ddl.sql)):
        return ""
    return f"{found[1].upper()} {_SYNONYMS.get(found[2].upper(), found[2].upper())}"


def continues(ddl: DdlRecord, previous: DdlRecord) -> bool:
    """Return whether both records come from one statement in the binlog, which has one for each of its tables."""
    is_logged = isinstance(ddl.ordinal, int)
    return is_logged and (ddl.tx, ddl.pos, ddl.sql) == (previous.tx, previous.pos, previous.sql)


def partition_key_of(by: str, db: str, table: str | None) -> bytes:
    """Return the partition key of a message that is not partitioned by a row's key."""
    return (db if by == "database" or table is None else f"{db}.{table}").encode()


def compact(value: object) -> bytes:
    """Return the value as JSON without spaces."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
