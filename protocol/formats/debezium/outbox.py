"""Turns each row that is inserted into an outbox table into a message, as Debezium's EventRouter does."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import Message
from tailrace.protocol.formats.debezium import names
from tailrace.protocol.formats.debezium.converters import Converter, Target, value_text, with_bytes
from tailrace.protocol.formats.debezium.documents import DocumentExpander
from tailrace.protocol.formats.debezium.outbox_settings import (
    ID,
    KEY,
    ON_UPDATE,
    PAYLOAD,
    PLACEMENT,
    ROUTE,
    TIMESTAMP,
    VERSION,
)
from tailrace.protocol.formats.debezium.schemas import CONNECT, Schema, struct
from tailrace.protocol.formats.debezium.settings import DebeziumSettings
from tailrace.protocol.schema.table import Table

logger = logging.getLogger(__name__)

_PER_MILLISECOND = {
    f"{CONNECT}.Timestamp": 1,
    "io.debezium.time.Timestamp": 1,
    "io.debezium.time.MicroTimestamp": 1000,
    "io.debezium.time.NanoTimestamp": 1000_000,
}
_TIMESTAMP_TEXTS = ("io.debezium.time.ZonedTimestamp", "io.debezium.time.IsoTimestamp")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_JAVA_BLANKS = "".join(map(chr, range(33)))
_MAX_ENVELOPES = 1024
_decode = json.JSONDecoder().raw_decode


class _Field(NamedTuple):
    """A column of the rows that have one schema."""

    name: str
    schema: Schema


class _Layout(NamedTuple):
    """The columns that the options name."""

    named: dict[str, _Field]
    headers: list[tuple[str, _Field]]
    envelope: list[tuple[str, _Field]]
    partition: _Field | None
    binary: list[_Field]
    """Those of them whose JSON has base64."""


class OutboxTable:
    """Routes the rows of one table. `fields_of` gives the schemas of a row's fields, from the forms that they took."""

    def __init__(
        self,
        settings: DebeziumSettings,
        table: Table,
        keys: Converter,
        values: Converter,
        schema_name: str,
        fields_of: Callable[[bytes], list[Schema]],
    ) -> None:
        options = settings.outbox
        assert options
        self._settings, self._options, self._table = settings, options, table
        self._name = f"{table.db}.{table.name}"
        self._keys, self._values = keys, values
        self._fields_of, self._schema_name = fields_of, schema_name
        self._layout_of = lru_cache(256)(self._find_columns)
        self._target_of = lru_cache(1024)(self._find_target)
        self._has_envelope = any(each.place == "envelope" for each in options.placed)
        self._envelopes: dict[tuple[object, ...], tuple[Schema, Schema]] = {}
        self._logged: set[str] = set()
        # Avro would reject the names that this changes.
        mode = "avro" if options.member_names == "none" and settings.values.is_avro else options.member_names
        self._expander = DocumentExpander(
            mode,
            keeps_nulls=options.keeps_nulls,
            has_schema=settings.values.has_schema,
            is_avro=settings.values.is_avro,
        )

    def on_update(self, id: str) -> None:
        """Report an update, which gets no message."""
        if self._table.shadow_of:
            return
        if self._options.on_update == "fatal":
            message = f"the change {id} updates a row of the outbox {self._name}, which takes only inserts and deletes."
            hint = f"To skip updates, give the format {ON_UPDATE}=warn, and run again."
            raise TailraceError(message, code="format.outbox_update", hint=hint)
        level = logging.ERROR if self._options.on_update == "error" else logging.WARNING
        self._log(level, id, "is an update, which gets no message")

    def message(self, id: str, image: bytes, forms: bytes, headers: tuple[Any, ...], has_key: bool) -> Message | None:
        """Return the message for an inserted or snapshotted row, whose `image` is JSON."""
        if self._table.shadow_of:  # The rows that an online schema change copies have been messages already.
            self._log(logging.WARNING, id, f"gets no message, since this is a shadow table of {self._table.shadow_of}")
            return None
        named, added, envelope, partition, binary = self._layout_of(forms)
        row = _decode(image.decode())[0]
        for field in binary:
            row[field.name] = with_bytes(field.schema, row[field.name])
        route = value_text(named[ROUTE].schema, row[named[ROUTE].name])
        if (target := self._target_of(route)).topic is None:
            self._log(logging.WARNING, id, f"has no route in {named[ROUTE].name}, so it goes to the table's own topic")
        key = self._keys.encode_column(target, named[KEY].schema, row[named[KEY].name]) if has_key else None
        payload = row[named[PAYLOAD].name]
        is_empty = payload is None or (isinstance(payload, str) and not payload.strip(_JAVA_BLANKS))
        value = None if is_empty and self._options.tombstones else self._value(id, target, named, envelope, row, route)
        headers += tuple([(name, value_text(field.schema, row[field.name])) for name, field in added])
        return Message(
            *(id, target.db, target.table, key, value, headers),
            partition_key=b"" if key == b"" else None,  # Java's producer hashes an empty key like any other.
            partition_hash=row[partition.name] if partition else None,
            topic=target.topic,
            timestamp=_milliseconds(named[TIMESTAMP], row) if TIMESTAMP in named else None,
        )

    def _value(
        self,
        id: str,
        target: Target,
        named: dict[str, _Field],
        envelope: list[tuple[str, _Field]],
        row: dict[str, Any],
        route: bytes | None,
    ) -> bytes | None:
        schema, payload, verbatim = named[PAYLOAD].schema, row[named[PAYLOAD].name], None
        if self._options.expands and payload is not None:
            expanded = self._expander.expand(payload) if isinstance(payload, str) else None
            if expanded and expanded.schema:
                schema, payload = expanded.schema, expanded.value
            elif expanded and not self._settings.values.has_schema:
                payload, verbatim = None, expanded.value
            else:
                why = "no schema can hold" if expanded else "is not a JSON object or array"
                self._log(logging.WARNING, id, f"has a payload that {why}, so it is not expanded")
        if not self._has_envelope:
            return verbatim or self._values.encode_column(target, schema, payload)
        fields = {"payload": payload} | {alias: row[field.name] for alias, field in envelope}
        version = row[named[VERSION].name] if VERSION in named else None
        value = self._values.encode(target, self._envelope_schema(schema, envelope, route, version), fields)
        return value.replace(b"null", verbatim, 1) if verbatim else value

    def _envelope_schema(
        self, payload: Schema, envelope: list[tuple[str, _Field]], route: bytes | None, version: int | None
    ) -> Schema:
        key = (id(payload), *[id(field.schema) for _, field in envelope], route, version)
        if key not in self._envelopes:
            if len(self._envelopes) >= _MAX_ENVELOPES:
                self._envelopes.clear()
            mode = "none" if self._settings.schema_names == "none" else "avro"
            parts = [self._schema_name, *([names.schema_name(route.decode(), mode)] if route else []), "Value"]
            fields = [payload | {"field": "payload"}, *(field.schema | {"field": alias} for alias, field in envelope)]
            schema = struct(fields, ".".join(parts), optional=False) | ({} if version is None else {"version": version})
            # The entry holds the schemas in its key, so that no other object gets their ids.
            self._envelopes[key] = schema, {"payload": payload, "envelope": envelope}
        return self._envelopes[key][0]

    def _find_target(self, route: bytes | None) -> Target:
        topic = None
        if route is not None and (topic := self._options.topics.apply(route.decode())) is None:
            topic = route.decode()
        return Target(self._table.db, self._table.name, topic or None)

    def _find_columns(self, forms: bytes) -> _Layout:
        present = {field["field"]: field for field in self._fields_of(forms)}
        named = {option: self._field(option, name, present) for option, name in self._options.columns.items()}
        placed = [
            (each, self._field(PLACEMENT, each.column, present))
            for each in self._options.placed
            if not self._options.ignores_missing or self._name_of(each.column) in present
        ]
        headers = [("id", named[ID]), *((each.alias, field) for each, field in placed if each.place == "header")]
        envelope = [(each.alias, field) for each, field in placed if each.place == "envelope"]
        partition = next((field for each, field in reversed(placed) if each.place == "partition"), None)
        for option, field in ((PLACEMENT, partition), (VERSION, named.get(VERSION))):
            if field and not field.schema["type"].startswith("int"):
                raise self._error(option, field.name, "is not an integer")
        if (field := named.get(TIMESTAMP)) and field.schema.get("name") not in (*_PER_MILLISECOND, *_TIMESTAMP_TEXTS):
            raise self._error(TIMESTAMP, field.name, "is not a DATETIME or a TIMESTAMP")
        used = {field.name: field for field in (*named.values(), *(field for _, field in placed))}
        binary = [field for field in used.values() if field.schema["type"] in ("bytes", "struct")]
        return _Layout(named, headers, envelope, partition, binary)

    def _name_of(self, given: str) -> str | None:
        """Return a column's field name, which an option may also spell as MySQL would accept it."""
        fields = {names.field_name(each.name, self._settings.field_names): each.name for each in self._table.columns}
        found = (field for field, column in fields.items() if column.lower() == given.lower())
        return given if given in fields else next(found, None)

    def _field(self, option: str, given: str, present: dict[str, Schema]) -> _Field:
        if (name := self._name_of(given)) is None:
            raise self._error(option, given, "does not exist")
        if name not in present:
            way = "outbox.table.field.additional.missing=ignore" if option == PLACEMENT else f"another {option}"
            error = self._error(option, given, "is not in an inserted row, because binlog_row_image is not FULL")
            error.hint = (
                f"Set binlog_row_image=FULL on the server. Run with {way} until the earlier rows are delivered."
            )
            raise error
        return _Field(name, {key: value for key, value in present[name].items() if key != "field"})

    def _error(self, option: str, column: str, problem: str) -> TailraceError:
        return TailraceError(
            f"the outbox {self._name} needs the column {column} for {option}, but that {problem}.",
            code="format.outbox_column",
            hint=f"Change the format's option {option}, and run again. "
            "To deliver this table's rows as ordinary changes, leave it out of outbox.tables.",
        )

    def _log(self, level: int, id: str, what: str) -> None:
        if what not in self._logged:
            self._logged.add(what)
            logger.log(level, "The change %s of the outbox %s %s. Others like it are not logged.", id, self._name, what)


def _milliseconds(field: _Field, row: dict[str, Any]) -> int | None:
    """Kafka takes no time before 1970, which includes a zero date."""
    if (value := row[field.name]) is None:
        return None
    if isinstance(value, str):
        try:
            value = (datetime.fromisoformat(value) - _EPOCH) // timedelta(milliseconds=1)
        except ValueError:  # Python has no year 0.
            return None
    milliseconds: int = value // _PER_MILLISECOND.get(field.schema["name"], 1)
    return milliseconds if milliseconds > 0 else None
