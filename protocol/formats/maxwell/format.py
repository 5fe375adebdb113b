"""The `maxwell` format. _maxwell.pxi writes the rows. This module writes DDL, and a bootstrap's start and end."""

from collections.abc import Mapping

from tailrace.protocol.errors import MalformedError
from tailrace.protocol.formats import Format, Message, _flat
from tailrace.protocol.formats.java_partitions import as_maxwell
from tailrace.protocol.formats.maxwell.options import MaxwellOptions, gtid_of, uuid_of
from tailrace.protocol.formats.statements import DdlStatement, compact, partition_key_of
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

    def __init__(self, options: MaxwellOptions) -> None:
        self._options = options

    def lines(self, stored: StoredBatch) -> bytes:
        return _flat.MaxwellWriter(stored, self._options, _DdlMessages(self._options)).lines()

    def messages(self, stored: StoredBatch) -> list[Message]:
        messages = _flat.MaxwellWriter(stored, self._options, _DdlMessages(self._options)).messages()
        if self._options.partition_hash == "maxwell":
            return [as_maxwell(each, self._options.producer_partition_by) for each in messages]
        return messages


class _DdlMessages:
    """Makes the messages of one batch's DDL records."""

    def __init__(self, options: MaxwellOptions) -> None:
        self._options = options
        self._last: DdlStatement | None = None

    def __call__(self, statement: DdlStatement) -> Message | None:
        last, self._last = self._last, statement
        try:
            return self._convert(statement, last)
        except (TypeError, ValueError, AttributeError):
            raise MalformedError("a batch holds an outcome of DDL that cannot be read") from None

    def _convert(self, statement: DdlStatement, last: DdlStatement | None) -> Message | None:
        if statement.is_snapshot_boundary:
            definition = statement.outcome.definition
            key = definition.key if definition else ()
            return self._message(statement, self._bootstrap(statement, key), key)
        kind = _DDL_TYPES.get(statement.verb) if self._options.output_ddl else None
        if kind is None or kind.startswith("table") != (statement.table is not None):
            return None
        if last and statement.continues(last) and last.outcome.renamed_from == (statement.db, statement.table):
            return None
        return self._message(statement, self._change(statement, kind), ())

    def _bootstrap(self, statement: DdlStatement, key: tuple[str, ...]) -> Fields:
        kind = "bootstrap-start" if statement.packed_outcome else "bootstrap-complete"
        fields: Fields = {"database": statement.db, "table": statement.table, "type": kind}
        fields["ts"] = statement.time // 10**6
        if self._options.output_primary_keys:
            fields["primary_key"] = [None] * len(key)
        if self._options.output_primary_key_columns:
            fields["primary_key_columns"] = key
        return fields | {"data": {}}

    def _change(self, statement: DdlStatement, kind: str) -> Fields:
        outcome = statement.outcome
        db, table = outcome.renamed_from or (statement.db, statement.table)
        fields: Fields = {"type": kind, "database": db}
        if table is not None:
            fields["table"] = table
        if outcome.definition:
            fields["def"] = _definition(outcome.definition._replace(db=statement.db, name=statement.table or ""))
        fields |= {"ts": statement.time // 10**6 * 1000, "sql": statement.sql}
        if self._options.output_binlog_position:
            fields["position"] = f"{statement.file}:{statement.pos}"
        if self._options.output_gtid_position:
            fields["gtid"] = gtid_of(statement.tx)
        return fields

    def _message(self, statement: DdlStatement, fields: Fields, key: tuple[str, ...]) -> Message:
        db, table = statement.db, statement.table
        identity: object = [db, table, [{name.lower(): None} for name in key]]
        if self._options.kafka_key_format == "hash":
            columns = dict.fromkeys(f"pk.{name.lower()}" for name in key) or {"_uuid": uuid_of(statement.id)}
            identity = {"database": db, "table": table, **columns}
        partition = partition_key_of(self._options.producer_partition_by, db, table)
        encoded = _flat.jackson_text(compact(identity))
        return Message(statement.id, db, table, encoded, compact(fields), partition_key=partition)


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


def format_for(options: Mapping[str, str]) -> MaxwellFormat:
    """Check the options, and return the format."""
    return MaxwellFormat(MaxwellOptions.of(options))
