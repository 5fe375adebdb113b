"""Debezium's headers, as Kafka Connect's default header converter writes them."""

import base64
import json
import uuid
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from tailrace.protocol.formats.debezium.schemas import CONNECT, Schema

_MILLIS_A_DAY = 86_400_000


class _Number(str):
    """A number as it is spelled in JSON, which for a key is how Java prints it."""

    __slots__ = ()


def context_headers(prefix: str, connector: str) -> tuple[tuple[str, bytes], ...]:
    """Debezium's run id changes at each start. This one does not, so a message that is delivered again is identical."""
    run_id = uuid.uuid5(uuid.NAMESPACE_URL, f"tailrace:{prefix}")
    values = {"connectorLogicalName": prefix, "taskId": 0, "connectorName": connector, "runId": run_id}
    return tuple((f"__debezium.context.{name}", str(value).encode()) for name, value in values.items())


def simple_key(key: bytes, fields: list[Schema]) -> bytes:
    """Convert a key from JSON without a schema. The result is like JSON, but is not always valid JSON."""
    return _text(json.loads(key, parse_float=_Number), {"fields": fields}).encode()


def _text(value: Any, schema: Schema) -> str:
    if isinstance(value, dict):
        pairs = (f"{_quoted(each['field'])}:{_text(value[each['field']], each)}" for each in schema["fields"])
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_text(each, schema["items"]) for each in value) + "]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if text := logical_text(schema, base64.b64decode(value) if schema["type"] == "bytes" else value):
        return text
    return _quoted(value) if type(value) is str else str(value)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def logical_text(schema: Schema, value: Any) -> str | None:
    """Return the text of a value of one of Kafka Connect's own logical types, or None for any other type."""
    name = schema.get("name")
    if name == f"{CONNECT}.Decimal":
        return str(Decimal(f"{int.from_bytes(value, signed=True)}E-{schema['parameters']['scale']}"))
    if name in (f"{CONNECT}.Date", f"{CONNECT}.Time", f"{CONNECT}.Timestamp"):
        return _moment(value * _MILLIS_A_DAY if name == f"{CONNECT}.Date" else value)
    return None


def _moment(millis: int) -> str:
    """Kafka Connect chooses the pattern by the value, whatever its type is."""
    moment = datetime(1970, 1, 1) + timedelta(milliseconds=millis)
    day, clock = moment.date().isoformat(), moment.time().isoformat("milliseconds") + "Z"
    return clock if 0 <= millis < _MILLIS_A_DAY else f"{day}T{clock}" if millis % _MILLIS_A_DAY else day
