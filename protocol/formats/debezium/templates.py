"""Turns the schema of a row's message into a template, which the compiled writer fills in."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from tailrace.protocol.formats.debezium import avro
from tailrace.protocol.formats.debezium.schemas import Schema, envelope
from tailrace.protocol.formats.debezium.settings import DebeziumSettings


class Placeholder(NamedTuple):
    """The place of one field's value in a template."""

    path: str
    """A key of `METADATA`, `before`, `after` or `deleted`; or `columns`, the fields of an unwrapped row."""
    branch: int = avro.NO_BRANCH


Template = list[bytes | Placeholder]


def template_of(settings: DebeziumSettings, *, has_transaction: bool) -> Template:
    """Return the template of a value, from the start of its payload."""
    is_avro, end = settings.values.is_avro, b"}" * settings.values.schemas
    if not settings.unwrap:
        image: Schema = {"type": "image", "optional": True}
        return [*_struct(envelope("", image, image), "", is_avro, has_transaction), end]
    if not settings.unwrap.fields:
        return [Placeholder("after"), end]
    template: Template = [b"" if is_avro else b"{", Placeholder("columns")]
    for at, field in enumerate(settings.unwrap.fields):
        template += _label(field.name, b"," * bool(at), is_avro), Placeholder(field.path, avro.branch_of(field.schema))
    return [*template, b"" if is_avro else b"}", end]


def _struct(schema: Schema, prefix: str, is_avro: bool, has_transaction: bool) -> Iterator[bytes | Placeholder]:
    for at, field in enumerate(schema["fields"]):
        path, branch = prefix + field["field"], avro.branch_of(field)
        yield _label(field["field"], b"," if at else b"{", is_avro)
        if field["type"] != "struct":
            yield Placeholder(path, branch)
        elif path == "transaction" and not has_transaction:
            yield avro.encode(field, None) if is_avro else b"null"
        else:
            yield bytes([2 * branch]) if is_avro and branch != avro.NO_BRANCH else b""
            yield from _struct(field, f"{path}.", is_avro, has_transaction)
    yield b"" if is_avro else b"}"


def _label(name: str, separator: bytes, is_avro: bool) -> bytes:
    return b"" if is_avro else b"%s%s:" % (separator, json.dumps(name, ensure_ascii=False).encode())
