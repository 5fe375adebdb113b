"""The fields of one table's messages, and the schemas of their keys and values."""

import logging
from collections import Counter
from collections.abc import Iterable

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats.debezium import names
from tailrace.protocol.formats.debezium._debezium import default_of
from tailrace.protocol.formats.debezium.converters import Converter, Target
from tailrace.protocol.formats.debezium.defaults import packed_default
from tailrace.protocol.formats.debezium.fields import PLAIN, ConnectField, Form, field_of
from tailrace.protocol.formats.debezium.headers import simple_key
from tailrace.protocol.formats.debezium.outbox import OutboxTable
from tailrace.protocol.formats.debezium.schemas import Schema, envelope, struct
from tailrace.protocol.formats.debezium.settings import DebeziumSettings
from tailrace.protocol.formats.debezium.unwrap import DELETE_MODE
from tailrace.protocol.schema.key_copies import original_of
from tailrace.protocol.schema.table import Column, Table

log = logging.getLogger(__name__)

_Forms = list[tuple[int, int]]
"""Pairs a column's index with the `Form` that its value took."""


class TableSchemas:
    """A message's schema describes that message. So it changes if an image lacks a column, or a value does not fit."""

    def __init__(self, settings: DebeziumSettings, keys: Converter, values: Converter, table: Table) -> None:
        self.settings, self._keys, self._values, self._table = settings, keys, values, table
        self.key_only = [original_of(column) is not None for column in table.columns]
        columns = [c._replace(name=name, parameters=()) if (name := original_of(c)) else c for c in table.columns]
        self.names = [names.field_name(column.name, settings.field_names) for column in columns]
        self.fields = [self._field_of(column) for column in columns]
        self._shown = [None if hidden else name for name, hidden in zip(self.names, self.key_only, strict=True)]
        self._parameters = [
            dict(each.parameters) or settings.propagated.parameters(table, each) for each in table.columns
        ]
        """What each column's schema gets in a value. Debezium propagates no type of a masked or truncated column."""
        self.custom_key = settings.key_columns.of(table)
        """The indexes of the columns that `message.key.columns` chooses, if any."""
        self._added = [each.schema for each in settings.unwrap.fields] if settings.unwrap else []
        route_by = settings.unwrap and settings.unwrap.route_by
        self.route_by = self._shown.index(route_by) if route_by and route_by in self._shown else -1
        """The index of the column whose value is the topic, or -1."""
        self._has_warned = False
        self.has_routers = keys.has_routers
        self.outbox = self._outbox()
        """Set if the table is an outbox, or a shadow table of one. It then makes the table's messages."""
        if not self.outbox:
            self._check_names()

    def _outbox(self) -> OutboxTable | None:
        settings, table = self.settings, self._table
        candidates = filter(None, (table.name, table.shadow_of))
        if not settings.outbox or not any(settings.outbox.includes(table.db, n, self._topic(n)) for n in candidates):
            return None
        name = self._name("Value").removesuffix(".Value")
        return OutboxTable(settings, table, self._keys, self._values, name, lambda f: self._members([*enumerate(f)]))

    def _field_of(self, column: Column) -> ConnectField:
        settings = self.settings
        is_boolean = bool(settings.booleans and settings.booleans.includes(self._table, column))
        field = field_of(column, settings.types, is_boolean=is_boolean)
        if settings.keys.has_schema or settings.values.has_schema:
            packed = packed_default(column, has_timestamps=settings.has_timestamp_defaults)
            if packed and (default := default_of(field, packed)) is not None:
                return field._replace(schema=field.schema | {"default": default})
        return field

    def _check_names(self) -> None:
        counts = Counter([*filter(None, self._shown), *(schema["field"] for schema in self._added)])
        if repeated := [name for name, count in counts.items() if count > 1]:
            message = f"two fields of {self._table.db}.{self._table.name} would both have the name {repeated[0]!r}."
            option = "field.name.adjustment.mode=avro_unicode"
            if self._shown.count(repeated[0]) < 2:
                is_marker = repeated[0] == "__deleted"
                option = f"{DELETE_MODE}=tombstone" if is_marker else "another unwrap.add.fields.prefix"
            hint = f"Give the format {option}, and run again."
            raise TailraceError(message, code="format.duplicate_field", hint=hint)

    def key_prefix(self, topic: str | None, columns: Iterable[int], forms: bytes) -> bytes:
        """Return what precedes a key whose columns took these forms."""
        pairs = list(zip(columns, forms, strict=True))
        schema = struct(self._members(pairs, is_key=True), self._name("Key"), optional=False)
        return self._prefix(self._keys, topic, schema, pairs)

    def key_suffix(self, topic: str | None, columns: Iterable[int]) -> bytes:
        """Return what routers add to a key with these columns."""
        target = Target(self._table.db, self._table.name, topic)
        return self._keys.key_suffix(target, [self.names[index] for index in columns])

    def simple_key(self, key: bytes, columns: Iterable[int], forms: bytes) -> bytes:
        """Return a key in JSON, whose columns took these forms, as a header of `header.serializer=simple`."""
        return simple_key(key, self._members(list(zip(columns, forms, strict=True)), is_key=True))

    def value_prefix(self, topic: str | None, before: bytes, after: bytes) -> bytes:
        """Return what precedes a value whose images took these forms."""
        old, new = list(enumerate(before)), list(enumerate(after))
        if self.settings.unwrap:
            schema = struct(self._members(new) + self._added, self._name("Value"), optional=False)
            return self._prefix(self._values, topic, schema, new)
        # In Avro, two records with different fields cannot share a name.
        old_name = "Before" if before != after and self._values.encoding.is_avro else "Value"
        schema = envelope(
            self._name("Envelope"),
            struct(self._members(old), self._name(old_name), optional=True),
            struct(self._members(new), self._name("Value"), optional=True),
            self.settings.connector,
        )
        return self._prefix(self._values, topic, schema, old + new)

    def _prefix(self, converter: Converter, topic: str | None, schema: Schema, forms: _Forms) -> bytes:
        absent = {self.names[index] for index, form in forms if form == Form.ABSENT}
        retyped = {self.names[index] for index, form in forms if form not in (Form.ABSENT, Form.DECLARED)}
        target = Target(self._table.db, self._table.name, topic)
        return converter.prefix(target, schema, tuple(sorted(absent)), tuple(sorted(retyped)))

    def _members(self, forms: _Forms, *, is_key: bool = False) -> list[Schema]:
        members = []
        for index, form in forms:
            if self.key_only[index] and not is_key:
                continue
            schema = self.fields[index].schema
            if form == Form.OPTIONAL:
                schema = {key: value for key, value in schema.items() if key != "default"} | {"optional": True}
            elif form == Form.ABSENT:
                continue
            elif form != Form.DECLARED:
                schema = PLAIN[Form(form)]
            if self._parameters[index] and not is_key:
                schema = _with_parameters(schema, self._parameters[index])
            members.append(schema | {"field": self.names[index]})
        return members

    def _name(self, record: str) -> str:
        """Debezium names a table's schemas after its default topic."""
        return names.schema_name(f"{self._topic(self._table.name)}.{record}", self.settings.schema_names)

    def _topic(self, table: str) -> str:
        return self.settings.naming.topic(self.settings.prefix, self._table.db, table)

    def warn_of_partial_row(self) -> None:
        """An envelope shows what kind of change it is, but an unwrapped row passes for the whole row."""
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "An unwrapped row of %s.%s lacks columns, because the binlog does. A consumer must keep their old "
                "values, and a compacted topic loses them. To get whole rows, set binlog_row_image=FULL on the server.",
                self._table.db,
                self._table.name,
            )

    def missing_key_error(self, column: int, where: str) -> TailraceError:
        """Return the error for a row that lacks a column of `custom_key`, and so has no certain partition."""
        name = f"{self._table.db}.{self._table.name}.{self._table.columns[column].name}"
        return TailraceError(
            f"message.key.columns has {name}, but the row at {where} lacks that column.",
            code="format.key_column_absent",
            hint="Run without that table in message.key.columns until this row is delivered. "
            "Set binlog_row_image=FULL on the server for later rows.",
        )


def _with_parameters(schema: Schema, added: dict[str, str]) -> Schema:
    """Kafka Connect writes the parameters before the default."""
    rest = {key: value for key, value in schema.items() if key != "default"}
    return (
        rest | {"parameters": schema.get("parameters", {}) | added} | {key: schema[key] for key in schema.keys() - rest}
    )
