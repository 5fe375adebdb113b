"""The `maxwell` format. _maxwell.pxi writes the rows. This module writes DDL, and a bootstrap's start and end."""

import json
from collections.abc import Mapping

from tailrace.protocol.batch.records import DdlRecord, SnapshotEnd, SnapshotStart
from tailrace.protocol.errors import MalformedError
from tailrace.protocol.formats import Format, Message, _flat
from tailrace.protocol.formats._murmur import java_hash
from tailrace.protocol.formats.maxwell.options import MaxwellOptions, gtid_of, uuid_of
from tailrace.protocol.formats.shards import warn_if_shard_loses_rows
from tailrace.protocol.formats.statements import compact, continues, partition_key_of, verb_of
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import BLOBS
from tailrace.protocol.state.store_metadata import StoredBatch

Fields = dict[str, object]

_DDL_TYPES = {
    "CREATE TABLE": "table-create",
    "ALTER TABLE": "table-alter",
    "RENAME TABLE": "table-alter",
    "DROP TABLE": "table-drop",
    "CREATE DATABASE": "database-create",
    "ALTER DATABASE": "database-alter",
    "DROP DATABASE": "database-drop",
}


class MaxwellFormat(Format):
    """Writes Maxwell's JSON. A snapshot appears as a bootstrap."""

    name = "maxwell"
    topic = "maxwell"

    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = MaxwellOptions.of(options)

    def lines(self, stored: StoredBatch) -> bytes:
        return _flat.MaxwellWriter(stored, self._options, self._ddl_message).lines()

    def messages(self, stored: StoredBatch) -> list[Message]:
        messages = _flat.MaxwellWriter(stored, self._options, self._ddl_message).messages()
        if self._options.partition_hash == "maxwell":
            return [_with_maxwell_hash(each, self._options.producer_partition_by) for each in messages]
        return messages

    def _ddl_message(self, id: str, ddl: DdlRecord, previous: DdlRecord | None) -> Message | None:
        try:
            if isinstance(ddl, SnapshotStart | SnapshotEnd):
                if (outcome := _outcome(ddl)).shard:  # A consumer would take it for a bootstrap of the whole table.
                    return None
                definition = outcome.definition
                key = definition.key if definition else ()
                return self._message(id, ddl, self._bootstrap(ddl, key), key)
            kind = _DDL_TYPES.get(verb_of(ddl)) if self._options.output_ddl else None
            if kind is None or kind.startswith("table") != (ddl.table is not None):
                warn_if_shard_loses_rows(ddl, self.name)
                return None
            if previous and continues(ddl, previous) and _outcome(previous).renamed_from == (ddl.db or "", ddl.table):
                return None
            return self._message(id, ddl, self._change(ddl, kind), ())
        except (TypeError, ValueError, AttributeError):
            raise MalformedError("a batch holds an outcome of DDL that cannot be read") from None

    def _bootstrap(self, ddl: DdlRecord, key: tuple[str, ...]) -> Fields:
        kind = "bootstrap-start" if isinstance(ddl, SnapshotStart) else "bootstrap-complete"
        fields: Fields = {"database": ddl.db or "", "table": ddl.table, "type": kind, "ts": ddl.time // 10**6}
        if self._options.output_primary_keys:
            fields["primary_key"] = [None] * len(key)
        if self._options.output_primary_key_columns:
            fields["primary_key_columns"] = key
        return fields | {"data": {}}

    def _change(self, ddl: DdlRecord, kind: str) -> Fields:
        outcome = _outcome(ddl)
        db, table = outcome.renamed_from or (ddl.db or "", ddl.table)
        fields: Fields = {"type": kind, "database": db}
        if table is not None:
            fields["table"] = table
        if outcome.definition:
            fields["def"] = _definition(outcome.definition._replace(db=ddl.db or "", name=ddl.table or ""))
        fields |= {"ts": ddl.time // 10**6 * 1000, "sql": ddl.sql}
        if self._options.output_binlog_position:
            fields["position"] = f"{ddl.file}:{ddl.pos}"
        if self._options.output_gtid_position:
            fields["gtid"] = gtid_of(ddl.tx)
        return fields

    def _message(self, id: str, ddl: DdlRecord, fields: Fields, key: tuple[str, ...]) -> Message:
        db, table = ddl.db or "", ddl.table
        identity: object = [db, table, [{name.lower(): None} for name in key]]
        if self._options.kafka_key_format == "hash":
            columns = dict.fromkeys(f"pk.{name.lower()}" for name in key) or {"_uuid": uuid_of(id)}
            identity = {"database": db, "table": table, **columns}
        partition = partition_key_of(self._options.producer_partition_by, db, table)
        return Message(id, db, table, _flat.jackson_text(compact(identity)), compact(fields), partition_key=partition)


def _outcome(ddl: DdlRecord) -> DdlOutcome:
    return ddl.outcome or DdlOutcome()


def _definition(table: Table) -> Fields:
    columns = [{"type": column.type, "name": column.name, **_details(column)} for column in table.columns]
    return {"database": table.db, "table": table.name, "columns": columns, "primary-key": table.key}


def _details(column: Column) -> Fields:
    if column.type.endswith("int") and not column.type.endswith("point"):
        return {"signed": not column.unsigned}
    if column.type in ("enum", "set"):
        return {"enum-values": column.labels}
    if column.type in ("datetime", "timestamp", "time"):
        return {"column-length": column.scale or 0}
    if column.type in ("binary", "varbinary", *BLOBS):
        return {"charset": "binary"}
    return {"charset": column.charset} if column.charset else {}


def _with_maxwell_hash(message: Message, by: str) -> Message:
    if by == "primary_key":
        text = _joined_key(message)
    else:
        text = message.table if by == "table" and message.table else message.db
    return message._replace(partition_hash=abs(java_hash(text)))


def _joined_key(message: Message) -> str:
    """Concatenate the key's values as Java prints them."""
    key = json.loads(message.key or b"", parse_int=str, parse_float=str)
    if isinstance(key, list):
        values = [value for column in key[2] for value in column.values()]
    else:
        values = [value for name, value in key.items() if name.startswith("pk.")]
    if not values:
        return message.db + (message.table or "null")
    return "".join(_printed(value) for value in values if value is not None) or "None"


def _printed(value: object) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)
