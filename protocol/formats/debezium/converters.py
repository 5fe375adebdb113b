"""Turns a Kafka Connect schema and a value into a message's bytes, as Connect's converters do."""

import base64
import json
import re
from collections.abc import Callable
from typing import NamedTuple

from tailrace.protocol.formats import SchemaRequest
from tailrace.protocol.formats.debezium import avro
from tailrace.protocol.formats.debezium._debezium import jackson_text, java_double
from tailrace.protocol.formats.debezium.schemas import Schema
from tailrace.protocol.formats.debezium.settings import Encoding

_FLOAT_DEFAULT = re.compile(rb'(?<="default":)-?[0-9]+[.e][-+e0-9]+')
_MAX_PREFIXES = 4096


class Target(NamedTuple):
    """The fields of a `Message` that decide its topic."""

    db: str
    table: str | None
    topic: str | None = None


class Converter:
    """Encodes either keys or values. The compiled writer encodes rows, and takes only their `prefix` from here."""

    def __init__(self, encoding: Encoding, schema_id: Callable[[SchemaRequest], int], *, is_key: bool) -> None:
        self.encoding, self._schema_id, self._is_key = encoding, schema_id, is_key
        self._prefixes: dict[tuple[Target, int], tuple[bytes, Schema]] = {}

    def prefix(
        self, target: Target, schema: Schema, absent: tuple[str, ...] = (), retyped: tuple[str, ...] = ()
    ) -> bytes:
        """Return what precedes the payload: the schema's id for Avro, the schema itself for JSON, or nothing."""
        if self.encoding.is_avro:
            name, text = schema.get("name") or schema["type"], _json(avro.avro_schema(schema)).decode()
            return b"\0" + self._schema_id(SchemaRequest(*target, self._is_key, name, text, absent, retyped)).to_bytes(
                4
            )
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
        if self.encoding.is_avro:
            return found[0] + avro.encode(schema, value)
        payload = jackson_text(_json(value)) if self._is_key else _json(value)
        return found[0] + payload + b"}" * self.encoding.schemas


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_base64).encode


def _json(value: object) -> bytes:
    return _encode_json(value).encode()
