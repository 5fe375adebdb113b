"""Kafka Connect's schemas, as the dicts that its JSON converter writes, and the schema of Debezium's envelope."""

from typing import Any

Schema = dict[str, Any]

VERSION = "3.6.3.Tailrace"
"""The value of `source.version`: the release of Debezium whose messages these are, and the program that wrote them."""
CONNECT = "org.apache.kafka.connect.data"
"""The package of Kafka Connect's own logical types."""


def typed(kind: str, name: str = "", **parameters: object) -> Schema:
    """Return the schema of an optional primitive. A name is one of Debezium's, unless it starts with `org.`."""
    schema: Schema = {"type": kind, "optional": True}
    if name:
        schema |= {"name": name if name.startswith("org.") else f"io.debezium.{name}", "version": 1}
    return schema | ({"parameters": {key: str(value) for key, value in parameters.items()}} if parameters else {})


def members(text: str) -> list[Schema]:
    """Parse pairs such as `id:string`. A question mark after the type makes a field optional."""
    pairs = (pair.split(":") for pair in text.split())
    return [{"type": kind.rstrip("?"), "optional": kind.endswith("?"), "field": name} for name, kind in pairs]


def struct(fields: list[Schema], name: str, *, optional: bool, **rest: object) -> Schema:
    """Return the schema of a struct."""
    return {"type": "struct", "fields": fields, "optional": optional, "name": name, **rest}


_SNAPSHOTS = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"
_SOURCE_FIELDS = [
    *members("version:string connector:string name:string ts_ms:int64"),
    typed("string", "data.Enum", allowed=_SNAPSHOTS) | {"default": "false", "field": "snapshot"},
    *members("db:string sequence:string? ts_us:int64? ts_ns:int64? table:string? server_id:int64 gtid:string?"),
    *members("file:string pos:int64 row:int32 thread:int64? query:string?"),
]
_TRANSACTION_FIELDS = members("id:string total_order:int64 data_collection_order:int64")
_OWN_FIELDS = members("op:string ts_ms:int64? ts_us:int64? ts_ns:int64?")

SOURCE = struct(_SOURCE_FIELDS, "io.debezium.connector.mysql.Source", optional=False, version=1, field="source")
TRANSACTION = struct(_TRANSACTION_FIELDS, "event.block", optional=True, version=1, field="transaction")
METADATA = {
    prefix + field["field"]: field
    for prefix, fields in (("", _OWN_FIELDS), ("source.", _SOURCE_FIELDS), ("transaction.", _TRANSACTION_FIELDS))
    for field in fields
}
"""The schema of each of the envelope's primitive fields, by a path such as `source.ts_ms`."""


def source_of(connector: str) -> Schema:
    """Return the schema of `source` for `mysql` or `mariadb`."""
    return SOURCE | {"name": f"io.debezium.connector.{connector}.Source"}


def envelope(name: str, before: Schema, after: Schema, connector: str = "mysql") -> Schema:
    """Return the schema of an envelope whose images have these schemas."""
    fields = [before | {"field": "before"}, after | {"field": "after"}, source_of(connector), TRANSACTION]
    return struct(fields + _OWN_FIELDS, name, optional=False, version=2)
