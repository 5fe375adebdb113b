"""Checks the options of the `debezium` format."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import choice, flag, invalid_value
from tailrace.protocol.formats.debezium import names
from tailrace.protocol.formats.debezium.fields import BINARY_MODES, TIME_MODES, TypeSettings
from tailrace.protocol.formats.debezium.headers import context_headers
from tailrace.protocol.formats.debezium.outbox_settings import OutboxSettings
from tailrace.protocol.formats.debezium.routing import TopicNaming, name_in
from tailrace.protocol.formats.debezium.selectors import BooleanColumns, KeyColumns
from tailrace.protocol.formats.debezium.source_types import PropagatedTypes
from tailrace.protocol.formats.debezium.unwrap import UnwrapSettings


class Encoding(NamedTuple):
    """How keys, or values, become bytes."""

    serializer: str
    """With an outbox, `string` and `bytes` apply only to its columns, and everything else is JSON."""
    schemas: bool
    """JSON is wrapped in `schema` and `payload`."""

    @property
    def is_avro(self) -> bool:
        """Whether the serializer is `avro`."""
        return self.serializer == "avro"

    @property
    def has_schema(self) -> bool:
        """Whether a message has its schema, or the id of it."""
        return self.schemas or self.is_avro


class DebeziumSettings(NamedTuple):
    """The checked values of the format's options."""

    prefix: str
    naming: TopicNaming
    keys: Encoding
    values: Encoding
    types: TypeSettings
    tombstones: bool
    skipped: frozenset[str]
    schema_names: str
    field_names: str
    """These two are adjustment modes."""
    key_columns: KeyColumns
    booleans: BooleanColumns | None
    unwrap: UnwrapSettings | None
    outbox: OutboxSettings | None
    propagated: PropagatedTypes
    connector: str
    has_markers: bool
    has_timestamp_defaults: bool
    has_simple_headers: bool
    context_headers: tuple[tuple[str, bytes], ...]

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Check the options."""
        prefix = name_in(options, "topic.prefix", "tailrace")
        skipped = {each.strip() for each in options.get("skipped.operations", "t").lower().split(",")}
        if skipped != {"none"} and not skipped <= set("cudt"):
            hint = "Use none, or some of c, u, d and t with commas between them."
            raise invalid_value("skipped.operations", options["skipped.operations"], hint)
        types = TypeSettings(
            decimals=choice(options, "decimal.handling.mode", "precise", "double", "string"),
            unsigned_bigints=choice(options, "bigint.unsigned.handling.mode", "long", "precise"),
            times=choice(options, "time.precision.mode", *TIME_MODES),
            binaries=choice(options, "binary.handling.mode", *BINARY_MODES),
        )
        connector = choice(options, "connector", "mysql", "mariadb")
        has_context = flag(options, "extended.headers.enabled", False)
        values = _encoding(options, "")
        return cls(
            prefix=prefix,
            naming=TopicNaming.parse(options),
            keys=_encoding(options, "key."),
            values=values,
            types=types,
            tombstones=flag(options, "tombstones.on.delete", True),
            skipped=frozenset(skipped - {"none"}),
            schema_names=choice(options, "schema.name.adjustment.mode", *names.MODES),
            field_names=choice(options, "field.name.adjustment.mode", *names.MODES),
            key_columns=KeyColumns.parse(options),
            booleans=BooleanColumns.parse(options) if is_enabled(options, "boolean") else None,
            unwrap=UnwrapSettings.parse(options) if is_enabled(options, "unwrap") else None,
            outbox=OutboxSettings.parse(options) if is_enabled(options, "outbox") else None,
            propagated=PropagatedTypes.parse(options),
            connector=connector,
            has_markers=flag(options, "snapshot.markers", False),
            has_timestamp_defaults=flag(options, "timestamp.defaults", values.is_avro),
            has_simple_headers=choice(options, "header.serializer", "json", "simple") == "simple",
            context_headers=context_headers(prefix, connector) if has_context else (),
        )


def is_enabled(options: Mapping[str, str], name: str) -> bool:
    """Return the value of an option such as `unwrap`, whose own options start with its name and need it."""
    if name not in options and (stray := [key for key in options if key.startswith(f"{name}.")]):
        message = f"the format's option {stray[0]} has no effect without {name}=true."
        raise UsageError(message, code="format.invalid_option", hint=f"Add {name}=true, or remove that option.")
    return flag(options, name, False)


def _encoding(options: Mapping[str, str], prefix: str) -> Encoding:
    """An option for keys defaults to the same option for values."""
    serializer, schemas = (prefix + key if prefix + key in options else key for key in ("serializer", "schemas"))
    chosen = choice(options, serializer, "json", "avro", "string", "bytes")
    is_text_key = (serializer, chosen) == ("key.serializer", "string")
    if chosen in ("string", "bytes") and not is_text_key and not flag(options, "outbox", False):
        raise invalid_value(serializer, options[serializer], "It needs outbox=true. Otherwise use json or avro.")
    return Encoding(chosen, flag(options, schemas, False) and chosen != "avro")
