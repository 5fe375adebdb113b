"""Converts a Kafka Connect schema to Avro's as Confluent's converter does, and encodes a value of such a schema."""

import base64
import re
import struct
from typing import Any

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats.debezium.schemas import CONNECT, Schema

NO_BRANCH = -1

_TYPES = {"int8": "int", "int16": "int", "int32": "int", "int64": "long"}
_LOGICAL_TYPES = {
    f"{CONNECT}.Decimal": "decimal",
    f"{CONNECT}.Date": "date",
    f"{CONNECT}.Time": "time-millis",
    f"{CONNECT}.Timestamp": "timestamp-millis",
}
_DEFAULT_PRECISION = 64
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def branch_of(schema: Schema) -> int:
    """Return the index of the value's branch in an optional field's union with null, or else NO_BRANCH.

    Avro wants a field's default to be of the first branch.
    """
    return int("default" not in schema) if schema["optional"] else NO_BRANCH


def avro_schema(schema: Schema) -> object:
    """Return the Avro schema, with its properties in the order in which Avro's Java library prints them."""
    return _Records().convert(schema, "")


class _Records:
    """Avro defines a record once, and then refers to it by name."""

    def __init__(self) -> None:
        self._defined: set[str] = set()
        self._unnamed = 0

    def convert(self, schema: Schema, namespace: str) -> object:
        plain = self._required(schema, namespace)
        return {NO_BRANCH: plain, 0: [plain, "null"], 1: ["null", plain]}[branch_of(schema)]

    def _required(self, schema: Schema, namespace: str) -> object:
        kind = schema["type"]
        if kind == "struct":
            return self._record(schema, namespace)
        converted: Schema = {"type": _TYPES.get(kind, kind)}
        if kind == "array":
            converted["items"] = self.convert(schema["items"], namespace)
        converted |= _properties(schema)
        return converted if len(converted) > 1 else converted["type"]

    def _record(self, schema: Schema, outer: str) -> object:
        full_name = schema.get("name") or self._default_name()
        namespace, _, name = full_name.rpartition(".")
        if full_name in self._defined:
            return name if namespace == outer else full_name
        self._defined.add(full_name)
        record = {"type": "record", "name": name} | ({"namespace": namespace} if namespace != outer else {})
        fields = [self._field(field, namespace, full_name) for field in schema["fields"]]
        return record | {"fields": fields} | _properties(schema)

    def _default_name(self) -> str:
        self._unnamed += 1
        return f"io.confluent.connect.avro.ConnectDefault{self._unnamed if self._unnamed > 1 else ''}"

    def _field(self, schema: Schema, namespace: str, record: str) -> dict[str, object]:
        if not _NAME.fullmatch(name := schema["field"]):
            message = f"Avro does not allow the field name {name!r} in {record}."
            hint = "Add field.name.adjustment.mode=avro to the format's options, or rename the field. Then run again."
            raise TailraceError(message, code="format.avro_name", hint=hint)
        field = {"name": name, "type": self.convert(schema, namespace)}
        if schema["type"] == "float" and "default" in schema:  # Avro widens it to a double.
            return field | {"default": struct.unpack("f", struct.pack("f", schema["default"]))[0]}
        return field | ({"default": _default(schema)} if schema["optional"] or "default" in schema else {})


def _properties(schema: Schema) -> dict[str, object]:
    found: dict[str, object] = {}
    logical_type = _LOGICAL_TYPES.get(schema.get("name", ""))
    if logical_type == "decimal":
        found["scale"] = int(schema["parameters"]["scale"])
        found["precision"] = int(schema["parameters"].get("connect.decimal.precision", _DEFAULT_PRECISION))
    for key in ("doc", "version", "parameters", "default", "name"):
        if key in schema:
            found[f"connect.{key}"] = _default(schema) if key == "default" else schema[key]
    if schema["type"] in ("int8", "int16"):
        found["connect.type"] = schema["type"]
    return found | ({"logicalType": logical_type} if logical_type else {})


def _default(schema: Schema) -> object:
    """Connect's JSON has bytes in base64, and Avro's has a character for each byte."""
    default = schema.get("default")
    return base64.b64decode(default).decode("latin-1") if default and schema["type"] == "bytes" else default


def encode(schema: Schema, value: Any) -> bytes:
    """Return the value in Avro's binary encoding. A struct is a dict, in which a missing field is null."""
    if (branch := branch_of(schema)) == NO_BRANCH:
        return _encode_required(schema, value)
    return _long(1 - branch) if value is None else _long(branch) + _encode_required(schema, value)


def _encode_required(schema: Schema, value: Any) -> bytes:
    match schema["type"]:
        case "struct":
            return b"".join([encode(field, value.get(field["field"])) for field in schema["fields"]])
        case "array":
            items = b"".join([encode(schema["items"], item) for item in value])
            return (_long(len(value)) + items if value else b"") + _long(0)
        case "string" | "bytes":
            data: bytes = value.encode() if isinstance(value, str) else value
            return _long(len(data)) + data
        case "boolean":
            return bytes([value])
        case "float" | "double":
            return struct.pack("<f" if schema["type"] == "float" else "<d", value)
    return _long(value)


def _long(number: int) -> bytes:
    zigzag, data = number << 1 ^ number >> 63, bytearray()
    while zigzag > 0x7F:
        data.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    data.append(zigzag)
    return bytes(data)
