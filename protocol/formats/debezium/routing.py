"""How Debezium names a table's topic, and what its ByLogicalTableRouter does to keys and to the names of schemas."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import LogicalTable, choice, invalid_value
from tailrace.protocol.formats.debezium import names
from tailrace.protocol.formats.debezium.schemas import Schema
from tailrace.protocol.topic_names import with_legal_characters

_MAX_LENGTH = 249


def name_in(options: Mapping[str, str], key: str, default: str) -> str:
    """Return an option that is a topic's name, or a part of one."""
    if key in options and not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", options[key]):
        raise invalid_value(key, options[key], "Use up to 200 letters, digits, dots, dashes or underscores.")
    return options.get(key, default)


def _escaped(found: re.Match[str]) -> str:
    """Debezium does not pad a code of three digits."""
    code = f"{ord(found[0]):x}"
    return f"_u00{code}" if len(code) <= 2 else f"_u{code}"


_STRATEGIES: dict[str, Callable[[str], str] | None] = {
    "tailrace": None,
    "debezium": lambda topic: with_legal_characters(topic)[:_MAX_LENGTH],
    "debezium_unicode": lambda topic: re.sub(r"[^A-Za-z0-9.-]", _escaped, topic)[:_MAX_LENGTH],
}


class TopicNaming(NamedTuple):
    """The checked values of `topic.delimiter` and `topic.naming.strategy`."""

    delimiter: str
    legal_topic: Callable[[str], str] | None

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Check the options."""
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,20}", delimiter := options.get("topic.delimiter", ".")):
            raise invalid_value("topic.delimiter", delimiter, "Use up to 20 letters, digits, dots, dashes or _.")
        return cls(delimiter, _STRATEGIES[choice(options, "topic.naming.strategy", *_STRATEGIES)])

    def topic(self, prefix: str, db: str, table: str) -> str:
        """Return the topic that Debezium gives a table before any routing. It names the table's schemas after it."""
        return (self.legal_topic or with_legal_characters)(self.delimiter.join((prefix, db, table)))


def added_to_key(routers: Sequence[LogicalTable]) -> dict[str, str]:
    """Return the fields that the routers add to a key."""
    return {router.key_field: router.identifier for router in routers if router.key_field}


def routed_key(schema: Schema, routers: Sequence[LogicalTable]) -> Schema:
    """Return a key's schema as the routers leave it."""
    if schema["type"] != "struct":
        return schema
    for router in routers:
        fields = schema["fields"]
        if router.key_field:
            fields = [*fields, {"type": "string", "optional": False, "field": router.key_field}]
        schema = _renamed(schema, router, "Key") | {"fields": fields}
    return schema


def check_key(fields: Sequence[str], routers: Sequence[LogicalTable]) -> None:
    """Raise if a router would add a field that the key already has."""
    taken = set(fields)
    for router in routers:
        if router.key_field in taken:
            message = f"the keys of the topic {router.topic} would have the field {router.key_field!r} twice."
            hint = "Give its route another key.field.name, and run again."
            raise TailraceError(message, code="format.duplicate_field", hint=hint)
        if router.key_field:
            taken.add(router.key_field)


def routed_value(schema: Schema, routers: Sequence[LogicalTable]) -> Schema:
    """Return a value's schema as the routers leave it. They rename only envelopes, which may be unwrapped later."""
    record = _record_of(schema)
    for router in routers:
        if record == "Envelope":
            before, after, *rest = schema["fields"]
            images = [_renamed(image, router, _record_of(image)) for image in (before, after)]
            schema = _renamed(schema, router, record) | {"fields": [*images, *rest]}
        elif record == "Value" and not router.after_unwrap:
            schema = _renamed(schema, router, record)
    return schema


def _record_of(schema: Schema) -> str:
    return str(schema.get("name", "")).rpartition(".")[2]


def _renamed(schema: Schema, router: LogicalTable, record: str) -> Schema:
    return schema | {"name": names.schema_name(f"{router.topic}.{record}", router.adjustment)}
