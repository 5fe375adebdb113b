"""Turns a Kafka Connect schema and a value into a message's bytes, as Connect's converters do."""

import base64
import json
import re
from typing import Any, NamedTuple, cast

from tailrace.protocol.formats import Format, LogicalTable, SchemaRequest
from tailrace.protocol.formats.debezium import avro, routing
from tailrace.protocol.formats.debezium._debezium import jackson_text, java_double
from tailrace.protocol.formats.debezium.headers import logical_text
from tailrace.protocol.formats.debezium.schemas import Schema
from tailrace.protocol.formats.debezium.settings import Encoding

_FLOAT_DEFAULT = re.compile(rb'(?<="default":)-?[0-9]+[.e][-+e0-9]+')
_ESCAPE = re.compile(r"\\(?:u(....)|.)")
_MAX_PREFIXES = 4096
_AVRO_PREFIX = 5


class Target(NamedTuple):
    """The fields of a `Message` that decide its topic."""

    db: str
    table: str | None
    topic: str | None = None


class Converter:
    """Encodes either keys or values. The compiled writer encodes rows, and takes only their `prefix` from here."""

    def __init__(self, encoding: Encoding, format: Format, *, is_key: bool) -> None:
        """The destination sets the format's `schema_id` and `logical_tables` later, before the first message."""
        self.encoding, self._format, self._is_key = encoding, format, is_key
        self._prefixes: dict[tuple[Target, int], tuple[bytes, Schema]] = {}

    @property
    def has_routers(self) -> bool:
        """Whether the destination has a ByLogicalTableRouter."""
        return self._format.logical_tables is not None

    def _routers(self, target: Target) -> list[LogicalTable]:
        return self._format.logical_tables(*target) if self._format.logical_tables else []

    def _routed(self, target: Target, schema: Schema) -> Schema:
        return (routing.routed_key if self._is_key else routing.routed_value)(schema, self._routers(target))

    def key_suffix(self, target: Target, fields: list[str]) -> bytes:
        """Return what routers add to a row's key that has these fields. In JSON, it precedes the closing brace."""
        routers = self._routers(target)
        routing.check_key(fields, routers)
        added = routing.added_to_key(routers)
        if self.encoding.is_avro:
            return b"".join(avro.encode({"type": "string", "optional": False}, text) for text in added.values())
        return b"," + jackson_text(_json(added))[1:-1] if added else b""

    def prefix(
        self, target: Target, schema: Schema, absent: tuple[str, ...] = (), retyped: tuple[str, ...] = ()
    ) -> bytes:
        """Return what precedes the payload: the schema's id for Avro, the schema itself for JSON, or nothing."""
        schema = self._routed(target, schema)
        if self.encoding.is_avro:
            name, text = schema.get("name") or schema["type"], _as_java_prints(avro.avro_schema(schema))
            request = SchemaRequest(*target, self._is_key, name, text, absent, retyped)
            return b"\0" + self._format.schema_id(request).to_bytes(4)
        if not self.encoding.schemas:
            return b""
        prefix = b'{"schema":%s,"payload":' % _json(schema)
        if self._is_key:
            return _FLOAT_DEFAULT.sub(lambda found: java_double(float(found[0])), jackson_text(prefix))
        return prefix

    def encode(self, target: Target, schema: Schema, value: object) -> bytes:
        """Return the whole key or value. A struct is a dict in its schema's order. Reuse `schema`, unedited."""
        if (found := self._prefixes.get((target, id(schema)))) is None:
            if len(self._prefixes) >= _MAX_PREFIXES:
                self._prefixes.clear()
            # The entry holds the schema, so that no other object gets its id.
            found = self._prefixes[target, id(schema)] = self.prefix(target, schema), schema
        if self._is_key and self.has_routers and isinstance(value, dict):
            routing.check_key(list(value), routers := self._routers(target))
            schema, value = self._routed(target, schema), value | routing.added_to_key(routers)
        if self.encoding.is_avro:
            return found[0] + avro.encode(schema, value)
        payload = _key_json(value) if self._is_key else _json(value)
        return found[0] + payload + b"}" * self.encoding.schemas

    def encode_column(self, target: Target, schema: Schema, value: object) -> bytes | None:
        """Like `encode`, for a key or value that need not be a struct, and may be null."""
        serializer, is_bytes = self.encoding.serializer, schema["type"] == "bytes"
        if serializer == "string" and schema["type"] != "struct":
            return value if isinstance(value, bytes) and "name" not in schema else value_text(schema, value)
        if (serializer == "bytes" and is_bytes) or (serializer == "avro" and value is None):
            return cast(bytes | None, value)
        encoded = self.encode(target, schema, value)
        if serializer == "avro" and isinstance(value, bytes) and not schema["optional"]:
            return encoded[:_AVRO_PREFIX] + value  # Confluent's serializer gives these no length.
        return encoded


def value_text(schema: Schema, value: Any) -> bytes | None:
    """Return a value as Kafka Connect's default header converter writes it."""
    if value is None or isinstance(value, str):
        return None if value is None else value.encode()
    if text := logical_text(schema, value):
        return text.encode()
    if isinstance(value, bytes):
        return base64.b64encode(value)
    return java_double(value) if schema["type"] in ("float", "double") else _json(value)


def with_bytes(schema: Schema, value: Any) -> object:
    """Return a value that was read from JSON, with bytes in place of their base64."""
    if value is None or schema["type"] not in ("bytes", "struct"):
        return value
    if schema["type"] == "bytes":
        return base64.b64decode(value)
    return {field["field"]: with_bytes(field, value[field["field"]]) for field in schema["fields"]}


def _as_java_prints(node: object) -> str:
    """Return the text that Avro's Java library gives a schema, because some registries compare texts."""
    if isinstance(node, dict):
        return "{" + ",".join(f"{_as_java_prints(key)}:{_as_java_prints(value)}" for key, value in node.items()) + "}"
    if isinstance(node, list):
        return "[" + ",".join(map(_as_java_prints, node)) + "]"
    if isinstance(node, float):
        return java_double(node).decode()
    return _ESCAPE.sub(lambda found: f"\\u{found[1].upper()}" if found[1] else found[0], _encode_json(node))


def _key_json(value: object) -> bytes:
    """A key's bytes decide its partition, so even a float is spelled as in Java."""
    has_float = float in map(type, value.values() if isinstance(value, dict) else [value])
    return jackson_text(_as_java_prints(value).encode() if has_float else _json(value))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_base64).encode


def _json(value: object) -> bytes:
    return _encode_json(value).encode()
