"""Maps each column to Debezium's type, and builds the Kafka Connect schemas that describe those types."""

import json
import re
from collections.abc import Iterable
from enum import IntEnum, auto
from typing import Any, NamedTuple

from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.schema.types import BLOBS, GEOMETRIES

Schema = dict[str, Any]


class DebeziumSettings(NamedTuple):
    """The checked values of the format's options."""

    prefix: str
    schemas: bool
    decimals: str
    unsigned_bigints: str
    tombstones: bool
    skipped: frozenset[str]


class Form(IntEnum):
    """How a value is written. _values.pxi mirrors this."""

    INTEGER = 0
    WRAPPED = auto()
    BOOLEAN = auto()
    BITS = auto()
    FLOAT = auto()
    DOUBLE = auto()
    DECIMAL = auto()
    DECIMAL_DOUBLE = auto()
    DECIMAL_STRING = auto()
    VARIABLE_DECIMAL = auto()
    STRING = auto()
    BYTES = auto()
    JSON = auto()
    SET = auto()
    DATE = auto()
    TIME = auto()
    MILLIS = auto()
    MICROS = auto()
    ZONED = auto()
    GEOMETRY = auto()
    POINT = auto()
    VECTOR = auto()
    DECLARED = auto()
    """The value has its column's form. This member and those below describe a value, and are not forms."""
    OPTIONAL = auto()
    """The value is null in a column that is NOT NULL."""
    ABSENT = auto()
    """The image lacks the value."""


class ConnectField(NamedTuple):
    """How one column is written, and its schema."""

    form: Form
    size: int
    """The bits of an INTEGER or of BITS; the scale of a DECIMAL."""
    schema: Schema


def _typed(kind: str, name: str = "", **parameters: object) -> Schema:
    schema: Schema = {"type": kind, "optional": True}
    if name:
        schema |= {"name": name if name.startswith("org.") else f"io.debezium.{name}", "version": 1}
    return schema | ({"parameters": {key: str(value) for key, value in parameters.items()}} if parameters else {})


def _members(text: str) -> list[Schema]:
    """Parse pairs such as `id:string`. A question mark after the type makes a field optional."""
    pairs = (pair.split(":") for pair in text.split())
    return [{"type": kind.rstrip("?"), "optional": kind.endswith("?"), "field": name} for name, kind in pairs]


def _struct(fields: list[Schema], name: str, *, optional: bool, **rest: object) -> Schema:
    return {"type": "struct", "fields": fields, "optional": optional, "name": name, **rest}


def _logical(name: str, members: str, doc: str) -> Schema:
    return _struct(_members(members), f"io.debezium.data.{name}", optional=True, version=1, doc=doc)


PLAIN: dict[Form, Schema] = {
    Form.INTEGER: _typed("int64"),
    Form.WRAPPED: _typed("int64"),
    Form.BOOLEAN: _typed("boolean"),
    Form.FLOAT: _typed("float"),
    Form.DOUBLE: _typed("double"),
    Form.DECIMAL_DOUBLE: _typed("double"),
    Form.DECIMAL_STRING: _typed("string"),
    Form.VARIABLE_DECIMAL: _logical("VariableScaleDecimal", "scale:int32 value:bytes", "Variable scaled decimal"),
    Form.STRING: _typed("string"),
    Form.BYTES: _typed("bytes"),
    Form.JSON: _typed("string", "data.Json"),
    Form.SET: _typed("string"),
    Form.DATE: _typed("int32", "time.Date"),
    Form.TIME: _typed("int64", "time.MicroTime"),
    Form.MILLIS: _typed("int64", "time.Timestamp"),
    Form.MICROS: _typed("int64", "time.MicroTimestamp"),
    Form.ZONED: _typed("string", "time.ZonedTimestamp"),
    Form.GEOMETRY: _logical("geometry.Geometry", "wkb:bytes srid:int32?", "Geometry"),
    Form.POINT: _logical("geometry.Point", "x:double y:double wkb:bytes? srid:int32?", "Geometry (POINT)"),
    Form.VECTOR: {"type": "array", "items": {"type": "float", "optional": False}} | _typed("array", "data.FloatVector"),
}
"""The schemas that take no parameters."""

_FORMS = {
    **dict.fromkeys((*BLOBS, "binary", "varbinary"), Form.BYTES),
    **dict.fromkeys(GEOMETRIES, Form.GEOMETRY),
    "point": Form.POINT,
    "bit": Form.BOOLEAN,
    "float": Form.FLOAT,
    "double": Form.DOUBLE,
    "json": Form.JSON,
    "date": Form.DATE,
    "time": Form.TIME,
    "datetime": Form.MILLIS,
    "timestamp": Form.ZONED,
    "vector": Form.VECTOR,
}
# The width in bits of each signed type, and of its unsigned variant.
_BITS = {"tinyint": (16, 16), "smallint": (16, 32), "mediumint": (32, 32), "int": (32, 64), "bigint": (64, 64)}


def field_of(column: Column, settings: DebeziumSettings) -> ConnectField:
    """Return the form and the schema of a column."""
    form, size, schema = _map_column(column, settings)
    return ConnectField(form, size, schema | {"optional": bool(column.nullable)})


def _map_column(column: Column, settings: DebeziumSettings) -> ConnectField:
    kind = column.type
    if (kind, column.length, column.scale) == ("decimal", None, 0):
        # A handler added this column of integers. Its form must not depend on the size of a batch's first value.
        kind = "bigint"
    if kind == "bigint" and column.unsigned:
        return _decimal(20, 0) if settings.unsigned_bigints == "precise" else _plain(Form.WRAPPED)
    if kind in _BITS:
        bits = _BITS[kind][bool(column.unsigned)]
        return ConnectField(Form.INTEGER, bits, _typed(f"int{bits}"))
    if kind == "year":
        return ConnectField(Form.INTEGER, 32, _typed("int32", "time.Year"))
    if kind == "decimal":
        if settings.decimals != "precise":
            return _plain(Form[f"DECIMAL_{settings.decimals.upper()}"])
        if column.scale is None or not 0 <= column.scale <= 65:
            return _plain(Form.VARIABLE_DECIMAL)
        return _decimal(column.length, column.scale)
    if kind == "bit" and column.length != 1:
        bits = column.length if column.length and 1 < column.length < 64 else 64
        return ConnectField(Form.BITS, bits, _typed("bytes", "data.Bits", length=bits))
    if kind in ("enum", "set"):
        allowed = ",".join(label.replace(",", "\\,") for label in column.labels)
        form, name = (Form.SET, "data.EnumSet") if kind == "set" else (Form.STRING, "data.Enum")
        return ConnectField(form, 0, _typed("string", name, allowed=allowed))
    if kind == "float" and "," in (column.declared or ""):
        return _plain(Form.DOUBLE)
    if kind == "datetime" and (column.scale or 0) > 3:
        return _plain(Form.MICROS)
    return _plain(_FORMS.get(kind, Form.STRING))


def _plain(form: Form) -> ConnectField:
    return ConnectField(form, 0, PLAIN[form])


def _decimal(precision: int | None, scale: int) -> ConnectField:
    parameters = {"scale": scale} | ({"connect.decimal.precision": precision} if precision else {})
    return ConnectField(Form.DECIMAL, scale, _typed("bytes", "org.apache.kafka.connect.data.Decimal", **parameters))


def field_schemas(table: Table, schemas: list[Schema], forms: Iterable[tuple[int, int]]) -> list[Schema]:
    """Return the schemas of one image's fields. `forms` pairs each column's index with the form that its value took."""
    members = []
    for index, form in forms:
        name = {"field": table.columns[index].name}
        if form == Form.DECLARED:
            members.append(schemas[index] | name)
        elif form == Form.OPTIONAL:
            members.append({key: value for key, value in schemas[index].items() if key != "default"} | name)
            members[-1]["optional"] = True
        elif form != Form.ABSENT:
            members.append(PLAIN[Form(form)] | name)
    return members


_SNAPSHOTS = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"
_SOURCE = [
    *_members("version:string connector:string name:string ts_ms:int64"),
    _typed("string", "data.Enum", allowed=_SNAPSHOTS) | {"default": "false", "field": "snapshot"},
    *_members("db:string sequence:string? ts_us:int64? ts_ns:int64? table:string? server_id:int64 gtid:string?"),
    *_members("file:string pos:int64 row:int32 thread:int64? query:string?"),
]
_TRANSACTION = _members("id:string total_order:int64 data_collection_order:int64")


def value_prefix(prefix: str, table: Table, before: list[Schema], after: list[Schema]) -> bytes:
    """Return the text of a value with its schema, up to where the payload starts."""
    name = _name_of(prefix, table)
    fields = [
        _struct(before, f"{name}.Value", optional=True, field="before"),
        _struct(after, f"{name}.Value", optional=True, field="after"),
        _struct(_SOURCE, "io.debezium.connector.mysql.Source", optional=False, version=1, field="source"),
        _struct(_TRANSACTION, "event.block", optional=True, version=1, field="transaction"),
        *_members("op:string ts_ms:int64? ts_us:int64? ts_ns:int64?"),
    ]
    return _prefix(_struct(fields, f"{name}.Envelope", optional=False, version=2))


def key_prefix(prefix: str, table: Table, members: list[Schema]) -> bytes:
    """Return the text of a key with its schema, up to where the payload starts."""
    return _prefix(_struct(members, f"{_name_of(prefix, table)}.Key", optional=False))


def _name_of(prefix: str, table: Table) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", f"{prefix}.{table.db}.{table.name}")


def _prefix(schema: Schema) -> bytes:
    return b'{"schema":%s,"payload":' % json.dumps(schema, ensure_ascii=False, separators=(",", ":")).encode()
