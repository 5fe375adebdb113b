"""Changes each message's key as Kafka Connect's ExtractField$Key and StringConverter do."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from tailrace.protocol.formats import Format, LogicalTable, Message, invalid_value
from tailrace.protocol.formats.debezium.converters import Converter, Target, value_text, with_bytes
from tailrace.protocol.formats.debezium.schemas import Schema
from tailrace.protocol.formats.debezium.settings import DebeziumSettings, Encoding

_PAYLOAD = b'},"payload":'
"""This cannot occur inside a JSON string, whose quotes are escaped."""


class _UnroutedConverter(Converter):
    """Leaves out the destination's routers, which have already changed the key."""

    def _routers(self, target: Target) -> list[LogicalTable]:
        return []


class _KeyShape(NamedTuple):
    """The schema of a rewritten key, and the field of the original key that it consists of, if any."""

    schema: Schema
    field: str | None


class KeyRewriter:
    """Takes keys in the encoding `GIVEN`, and writes them in the one that the options ask for."""

    GIVEN = Encoding("json", schemas=True)

    def __init__(self, fields: list[str], encoding: Encoding, format: Format) -> None:
        self._fields = fields
        self._converter = _UnroutedConverter(encoding, format, is_key=True)
        self._shape_of = lru_cache(4096)(self._find_shape)

    def _find_shape(self, prefix: bytes) -> _KeyShape:
        schema = json.loads(prefix + b"}}")["schema"]
        members = {member["field"]: member for member in schema["fields"]}
        if (field := next((name for name in self._fields if name in members), None)) is None:
            return _KeyShape(schema, None)
        return _KeyShape({key: value for key, value in members[field].items() if key != "field"}, field)

    def rewritten(self, message: Message) -> Message:
        """Return the message with its new key."""
        if message.key is None:
            return message
        prefix, _, payload = message.key.partition(_PAYLOAD)
        (schema, field), given = self._shape_of(prefix), json.loads(payload[:-1])
        value = with_bytes(schema, given if field is None else given[field])
        if self._converter.encoding.serializer == "string":
            return _with_key(message, _java_text(schema, value))
        return _with_key(
            message, self._converter.encode_column(Target(message.db, message.table, message.topic), schema, value)
        )


def key_rewriter_for(options: Mapping[str, str], settings: DebeziumSettings, format: Format) -> KeyRewriter | None:
    """Return None if keys stay as the writer encodes them."""
    fields = [name.strip() for name in options.get("key.field", "").split(",") if name.strip()]
    if "key.field" in options and (settings.outbox or not fields):
        raise invalid_value("key.field", options["key.field"], "Name a key's field. It does not go with outbox=true.")
    if fields or (settings.keys.serializer == "string" and not settings.outbox):
        return KeyRewriter(fields, settings.keys, format)
    return None


def _with_key(message: Message, key: bytes | None) -> Message:
    # Java's producer hashes an empty key like any other.
    return message._replace(key=key, partition_key=b"") if key == b"" else message._replace(key=key)


def _java_text(schema: Schema, value: Any) -> bytes | None:
    """Return Java's `toString()`. Bytes and Connect's own times have no fixed one, so they are as in headers."""
    if schema["type"] != "struct" or value is None:
        return value_text(schema, value)
    texts = ((member["field"].encode(), _java_text(member, value[member["field"]])) for member in schema["fields"])
    return b"Struct{%s}" % b",".join(b"%s=%s" % (name, text) for name, text in texts if text is not None)
