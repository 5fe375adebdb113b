"""Debezium's schema change topic. Its messages come from the DDL records alone, as the handlers have left them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from tailrace.protocol.batch.records import DdlRecord, SnapshotEnd, SnapshotStart
from tailrace.protocol.formats import Message
from tailrace.protocol.formats.debezium.converters import Converter, Target
from tailrace.protocol.formats.debezium.origin import gtid_of, hash_map_order, is_snapshot, source_time
from tailrace.protocol.formats.debezium.schemas import VERSION, Schema, members, source_of, struct
from tailrace.protocol.formats.debezium.settings import DebeziumSettings
from tailrace.protocol.formats.debezium.table_changes import create_statement, table_change
from tailrace.protocol.formats.statements import verb_of
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.table_filter import quote

_LEADING_COMMENTS = re.compile(r"(?>\s|/\*(?!M?!).*?\*/|(?:--\s|\#)[^\n]*)*+", re.S)
_MAY_CHANGE_KEY = re.compile(r"\b(UNIQUE|PRIMARY)\b", re.I)
_IF_EXISTS = re.compile(r"DROP\s+TABLES?\s+IF\s+EXISTS\b", re.I)


def _array(items: Schema, field: str, *, optional: bool) -> Schema:
    return {"type": "array", "items": items, "optional": optional, "field": field}


_STRING: Schema = {"type": "string", "optional": False}
_COLUMN_FIELDS = [
    *members("name:string jdbcType:int32 nativeType:int32? typeName:string typeExpression:string? charsetName:string?"),
    *members("length:int32? scale:int32? position:int32 optional:boolean? autoIncremented:boolean? generated:boolean?"),
    *members("comment:string? defaultValueExpression:string?"),
    _array(_STRING, "enumValues", optional=True),
]
_COLUMN = struct(_COLUMN_FIELDS, "io.debezium.connector.schema.Column", optional=False, version=1)
_TABLE_FIELDS = [
    *members("defaultCharsetName:string?"),
    _array(_STRING, "primaryKeyColumnNames", optional=True),
    _array(_COLUMN, "columns", optional=False),
    *members("comment:string?"),
]
_TABLE = struct(_TABLE_FIELDS, "io.debezium.connector.schema.Table", optional=True, version=1, field="table")
_CHANGE = struct(
    [*members("type:string id:string"), _TABLE], "io.debezium.connector.schema.Change", optional=False, version=1
)
_VALUE_FIELDS = [
    *members("ts_ms:int64 databaseName:string? schemaName:string? ddl:string?"),
    _array(_CHANGE, "tableChanges", optional=False),
]


class _SchemaChange(NamedTuple):
    """The contents of one message."""

    record: DdlRecord
    ddl: str
    table_changes: list[dict[str, Any]]


class SchemaChangeTopic:
    """Makes the messages of the schema change topic. Like Debezium's, they all go to its first partition."""

    def __init__(self, topic: str, settings: DebeziumSettings, keys: Converter, values: Converter) -> None:
        self._target, self._settings, self._keys, self._values = Target("", None, topic), settings, keys, values
        name = f"io.debezium.connector.{settings.connector}.SchemaChange"
        self._key = struct(members("databaseName:string"), f"{name}Key", optional=False, version=1)
        self._value = struct([source_of(settings.connector), *_VALUE_FIELDS], f"{name}Value", optional=False, version=1)

    def messages(self, records: Sequence[DdlRecord], stored_at: int) -> Iterator[list[Message]]:
        """Yield a list for each of a batch's DDL records. The first record of a statement has all its messages."""
        for _, group in groupby(records, _statement_of):
            statement = list(group)
            shown = list(_without_old_names(filter(_has_message, statement)))
            yield [self._message(each, shown, stored_at) for each in _changes_of(shown)]
            yield from [[]] * (len(statement) - 1)

    def _message(self, change: _SchemaChange, statement: list[DdlRecord], stored_at: int) -> Message:
        record, db = change.record, change.record.db or ""
        time, is_read = source_time(record), is_snapshot(record.tx)
        source = {
            "version": VERSION,
            "connector": self._settings.connector,
            "name": self._settings.prefix,
            "ts_ms": time // 1000,
            "snapshot": str(is_read).lower(),
            "db": db,
            "sequence": None,
            "ts_us": time,
            "ts_ns": time * 1000,
            "table": _source_table(record, statement),
            "server_id": 0 if is_read else record.server_id,
            "gtid": gtid_of(record),
            "file": record.file or "",
            "pos": record.pos,
            "row": 0,
            "thread": None,
            "query": None,
        }
        payload = {"source": source, "ts_ms": stored_at // 1000, "databaseName": db, "schemaName": None}
        payload |= {"ddl": change.ddl, "tableChanges": change.table_changes}
        key = self._keys.encode(self._target, self._key, {"databaseName": db})
        value = self._values.encode(self._target, self._value, payload)
        id = record.ordinal if isinstance(record.ordinal, str) else f"{record.tx}:{record.ordinal}"
        return Message(
            id, db, None, key, value, self._settings.context_headers, partition_hash=0, topic=self._target.topic
        )


def _statement_of(record: DdlRecord) -> tuple[object, ...]:
    """A logged statement has a record for each of its tables. Any other record stands alone."""
    is_logged = isinstance(record.ordinal, int) and not is_snapshot(record.tx)
    return record.tx, record.pos, None if is_logged else record.ordinal


def _source_table(record: DdlRecord, statement: list[DdlRecord]) -> str | None:
    """Debezium lists all of a statement's tables in the database. For a statement that it ignores, it lists none."""
    if record.table is None:
        return "" if verb_of(record) == "ALTER DATABASE" else None
    if _is_plain_index(record):
        return ""
    names = {f"{each.db}.{each.table}": each.table or "" for each in statement if each.db == record.db}
    return ",".join(names[each] for each in hash_map_order(names))


def _is_plain_index(record: DdlRecord) -> bool:
    return verb_of(record) in ("CREATE INDEX", "DROP INDEX") and not _MAY_CHANGE_KEY.search(record.sql)


def _changes_of(records: list[DdlRecord]) -> Iterator[_SchemaChange]:
    if not records:
        return
    first, verb = records[0], verb_of(records[0])
    sql = _LEADING_COMMENTS.sub("", first.sql, count=1)
    if isinstance(first, SnapshotStart):
        yield _snapshot_start(first)
    elif verb == "DROP DATABASE":
        yield _SchemaChange(records[-1]._replace(table=None), sql, [])
    elif verb == "DROP TABLE":
        yield from (_dropped(each, if_exists=bool(_IF_EXISTS.match(sql))) for each in records)
    elif verb == "RENAME TABLE" and all((each.outcome or DdlOutcome()).renamed_from for each in records):
        yield from (_SchemaChange(each, _one_rename(each, sql), _table_changes(each)) for each in records)
    else:
        yield _SchemaChange(first, sql, [change for each in records for change in _table_changes(each)])


def _has_message(record: DdlRecord) -> bool:
    """A truncate is a change to rows, and so is the loss of a shard, which leaves its merged table in place."""
    if record.op == "truncate" or isinstance(record, SnapshotEnd):
        return False
    shard = outcome.shard if (outcome := record.outcome) else None
    return not shard or (shard.exists and shard.op != "truncate")


def _without_old_names(records: Iterable[DdlRecord]) -> Iterator[DdlRecord]:
    """A rename has a record for the new name, and then one that drops the old name, which a mask may not cover."""
    renamed_from = None
    for record in records:
        outcome = record.outcome or DdlOutcome()
        if outcome.exists or (record.db, record.table) != renamed_from:
            yield record
        renamed_from = outcome.renamed_from


def _table_changes(record: DdlRecord) -> list[dict[str, Any]]:
    """Return the record's entry, or none if its table's definition is not known."""
    outcome, db = record.outcome, record.db or ""
    if record.table is None or outcome is None or _is_plain_index(record):
        return []
    if not outcome.exists:
        return [table_change("DROP", db, record.table, None, None)]
    if outcome.definition is None:
        return []
    kind = "CREATE" if outcome.sources is None else "ALTER"
    return [table_change(kind, db, record.table, outcome.definition, outcome.charset)]


def _dropped(record: DdlRecord, *, if_exists: bool) -> _SchemaChange:
    db, table = record.db or "", record.table or ""
    ddl = f"DROP TABLE {'IF EXISTS ' * if_exists}{quote(db)}.{quote(table)}"
    return _SchemaChange(record, ddl, [table_change("DROP", db, table, None, None)])


def _snapshot_start(record: SnapshotStart) -> _SchemaChange:
    """Debezium drops the table first. Here snapshots are repeated, and a consumer may keep rows that they lack."""
    outcome, name = record.outcome, record.table or ""
    assert outcome and outcome.definition
    change = table_change("CREATE", record.db or "", name, outcome.definition, outcome.charset)
    return _SchemaChange(record, create_statement(name, outcome.definition, outcome.charset), [change])


def _one_rename(record: DdlRecord, sql: str) -> str:
    """Return the part of a RENAME TABLE that gave this record, spelled as it was if it can be found."""
    outcome = record.outcome
    assert outcome and outcome.renamed_from
    old, new = outcome.renamed_from, (record.db or "", record.table or "")
    if found := re.search(rf"(?<=[\s,]){_spellings(*old)}\s+TO\s+{_spellings(*new)}(?=\s*(?:,|;|\Z))", sql, re.I):
        return f"RENAME TABLE {found[0]}"
    return f"RENAME TABLE {'.'.join(map(quote, old))} TO {'.'.join(map(quote, new))}"


def _spellings(db: str, table: str) -> str:
    db, table = (f"(?-i:{re.escape(name)}|{re.escape(quote(name))})" for name in (db, table))
    return rf"(?:{db}\.)?{table}"
