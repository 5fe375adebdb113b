"""The `canal` format, and the text records that Canal's flat messages share with its protobuf entries."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache, reduce
from operator import xor
from types import EllipsisType
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tailrace.protocol.batch.format import RecordType
from tailrace.protocol.batch.records import DdlRecord, SnapshotEnd, SnapshotStart
from tailrace.protocol.formats import Format, Message, _flat, choice, flag, invalid_value
from tailrace.protocol.formats._murmur import java_hash
from tailrace.protocol.formats.shards import warn_if_shard_loses_rows
from tailrace.protocol.formats.statements import PARTITIONS, compact, continues, partition_key_of, verb_of
from tailrace.protocol.schema.table import Table
from tailrace.protocol.state.store_metadata import StoredBatch

_DDL_TYPES = {
    "CREATE TABLE": "CREATE",
    "ALTER TABLE": "ALTER",
    "DROP TABLE": "ERASE",
    "RENAME TABLE": "RENAME",
    "CREATE INDEX": "CINDEX",
    "DROP INDEX": "DINDEX",
}

TextImage = Sequence[str | EllipsisType | None]
"""One entry for each of the table's columns: Canal's text, None for NULL, or `...` for a column that is absent."""


class TextRecord(NamedTuple):
    """A BEGIN, ROWS, COMMIT or DDL record with Canal's texts. A field that its kind lacks keeps its default."""

    kind: RecordType
    tx: str | None
    time: int
    file: str | None
    pos: int
    server_id: int
    type: str = ""
    """For ROWS and DDL, Canal's EventType, such as INSERT, ALTER or ERASE. A snapshot's rows are INSERT."""
    db: str = ""
    table: str = ""
    definition: Table | None = None
    rows: Sequence[tuple[TextImage | None, TextImage | None]] = ()
    """Each row's before and after image."""
    thread_id: int = 0
    xid: int | None = None
    sql: str = ""


def text_records(stored: StoredBatch, zone: tzinfo = UTC) -> list[TextRecord]:
    """Return the batch's records with each value as Canal's text, omitting those for which Canal has no entry."""
    records, previous = [], None
    for each in _flat.canal_records(stored.batch.payload, _localizer(zone)):
        if not isinstance(each, DdlRecord):
            records.append(TextRecord(*each))
            continue
        if entry := _ddl_entry(each, previous):
            records.append(entry)
        previous = each
    return records


def _ddl_entry(ddl: DdlRecord, previous: DdlRecord | None) -> TextRecord | None:
    """Canal has one entry for a statement, which names its first table."""
    if isinstance(ddl, SnapshotStart | SnapshotEnd) or (previous and continues(ddl, previous)):
        return None
    verb = verb_of(ddl)
    kind = "TRUNCATE" if ddl.op == "truncate" else _DDL_TYPES.get(verb, "QUERY")
    if kind == "ALTER" and (outcome := ddl.outcome) and (outcome.renamed_from or not outcome.exists):
        kind = "RENAME"
    table = "" if verb == "DROP DATABASE" else ddl.table or ""
    return TextRecord(RecordType.DDL, *ddl[:5], kind, ddl.db or "", table, sql=ddl.sql)


class CanalFormat(Format):
    """Writes Canal's flat messages."""

    name = "canal"
    topic = "example"

    def __init__(self, options: Mapping[str, str]) -> None:
        self._partition_by = choice(options, "partition_by", *PARTITIONS)
        self._hashes_as_canal = choice(options, "partition_hash", "murmur2", "canal") == "canal"
        self._drops_ddl = flag(options, "filter.query.ddl", False)
        self._localize = _localizer(parse_timezone(options.get("timezone", "UTC")))

    def lines(self, stored: StoredBatch) -> bytes:
        return self._writer(stored).lines()

    def messages(self, stored: StoredBatch) -> list[Message]:
        messages = self._writer(stored).messages()
        return [_with_canal_hash(each, self._partition_by) for each in messages] if self._hashes_as_canal else messages

    def _writer(self, stored: StoredBatch) -> _flat.CanalWriter:
        def ddl_message(id: str, ddl: DdlRecord, previous: DdlRecord | None) -> Message | None:
            if self._drops_ddl:
                warn_if_shard_loses_rows(ddl, f"{self.name} with filter.query.ddl=true")
            if self._drops_ddl or not (entry := _ddl_entry(ddl, previous)):
                return None
            table = entry.table or None
            partition = partition_key_of(self._partition_by, entry.db, table)
            return Message(id, entry.db, table, None, _flat_ddl(entry, stored), partition_key=partition)

        return _flat.CanalWriter(stored, self._partition_by, self._localize, ddl_message)


def _with_canal_hash(message: Message, by: str) -> Message:
    """Canal has no hash for the database alone, and then writes to partition 0, as it does for DDL."""
    flat = json.loads(message.value or b"")
    if flat["isDdl"] or by == "database":
        texts = []
    elif by == "table":
        texts = [flat["table"]]
    else:
        texts = [flat["database"], *(flat["data"][0][name] or "" for name in flat["pkNames"] or ())]
    return message._replace(partition_hash=abs(reduce(xor, map(java_hash, texts), 0)))


def _flat_ddl(entry: TextRecord, stored: StoredBatch) -> bytes:
    fields = {
        **dict.fromkeys(("data", "mysqlType", "old", "pkNames", "sqlType")),
        "database": entry.db,
        "es": entry.time // 10**6 * 1000,
        "gtid": "",
        "id": stored.seq,
        "isDdl": True,
        "sql": entry.sql,
        "table": entry.table,
        "ts": stored.time // 1000,
        "type": entry.type,
    }
    return compact(dict(sorted(fields.items())))


def parse_timezone(name: str) -> tzinfo:
    """Parse a zone's name, or an offset such as `+08:00`. Canal gives a TIMESTAMP in the zone of its own machine."""
    if name.upper() == "UTC":
        return UTC
    if offset := re.fullmatch(r"([+-])(0\d|1[0-4]):([0-5]\d)", name):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3])))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise invalid_value("timezone", name, "Use a time zone such as Asia/Shanghai or +08:00.") from None


@lru_cache(maxsize=16)
def _localizer(zone: tzinfo) -> Callable[[bytes], bytes] | None:
    @lru_cache(maxsize=4096)
    def localize(text: bytes) -> bytes:
        try:
            return datetime.fromisoformat(f"{text.decode()}Z").astimezone(zone).isoformat(" ")[:19].encode()
        except (ValueError, OverflowError):  # The zero TIMESTAMP is in no zone.
            return text.replace(b"T", b" ")

    return None if zone is UTC else localize
