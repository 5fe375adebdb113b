"""The options of `outbox=true`, which does what Debezium's transform EventRouter does."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from tailrace.protocol import java_regex
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import choice, flag, invalid_value
from tailrace.protocol.formats.debezium import names
from tailrace.protocol.formats.debezium.selectors import expressions

ID, KEY, PAYLOAD, TIMESTAMP, VERSION = (
    f"outbox.table.field.event.{name}" for name in ("id", "key", "payload", "timestamp", "schema.version")
)
ROUTE = "outbox.route.by.field"
PLACEMENT = "outbox.table.fields.additional.placement"
ON_UPDATE = "outbox.table.op.invalid.behavior"

_COLUMNS = {ID: "id", KEY: "aggregateid", PAYLOAD: "payload", ROUTE: "aggregatetype", TIMESTAMP: "", VERSION: ""}


class PlacedColumn(NamedTuple):
    """A column that is copied to a `header`, or to the `envelope` beside the payload, or that is the `partition`."""

    column: str
    place: str
    alias: str


class OutboxSettings(NamedTuple):
    """The checked values of the options that start with `outbox.`."""

    tables: tuple[re.Pattern[str], ...]
    predicate: re.Pattern[str] | None
    negate: bool
    columns: dict[str, str]
    """For each option that names one column, that column's name."""
    placed: tuple[PlacedColumn, ...]
    ignores_missing: bool
    topics: java_regex.Rewrite
    tombstones: bool
    on_update: str
    expands: bool
    keeps_nulls: bool
    member_names: str
    """The adjustment mode for the members of an expanded payload."""

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Check the options."""
        for name in ("outbox.tables", "outbox.predicate", *(name for name in _COLUMNS if _COLUMNS[name])):
            if not options.get(name, "given").strip(", "):
                raise invalid_value(name, options[name], "Give it a value, or remove it.")
        if "outbox.negate" in options and "outbox.predicate" not in options:
            message = "the format's option outbox.negate has no effect without outbox.predicate."
            raise UsageError(message, code="format.invalid_option", hint="Add that, or remove outbox.negate.")
        null_behavior = choice(options, "outbox.table.json.payload.null.behavior", "ignore", "optional_bytes")
        return cls(
            tables=expressions("outbox.tables", options.get("outbox.tables", "")),
            predicate=_predicate(options),
            negate=flag(options, "outbox.negate", False),
            columns={name: column for name in _COLUMNS if (column := options.get(name, _COLUMNS[name]).strip())},
            placed=_placed(options.get(PLACEMENT, "")),
            ignores_missing=choice(options, "outbox.table.field.additional.missing", "error", "ignore") == "ignore",
            topics=_topics(options),
            tombstones=flag(options, "outbox.route.tombstone.on.empty.payload", False),
            on_update=choice(options, ON_UPDATE, "warn", "error", "fatal"),
            expands=flag(options, "outbox.table.expand.json.payload", False),
            keeps_nulls=null_behavior == "optional_bytes",
            member_names=choice(options, "outbox.field.name.adjustment.mode", *names.MODES),
        )

    def includes(self, db: str, table: str, topic: str) -> bool:
        """Return whether a table is an outbox. `topic` is the one that Debezium's connector gives it."""
        if self.predicate and bool(self.predicate.fullmatch(topic)) == self.negate:
            return False
        return not self.tables or any(each.fullmatch(f"{db}.{table}") for each in self.tables)


def _predicate(options: Mapping[str, str]) -> re.Pattern[str] | None:
    if (text := options.get("outbox.predicate")) is None:
        return None
    try:
        return java_regex.compiled(text)
    except ValueError as error:
        raise invalid_value("outbox.predicate", text, f"It {error}.") from None


def _topics(options: Mapping[str, str]) -> java_regex.Rewrite:
    regex = options.get("outbox.route.topic.regex", "(?<routedByValue>.*)")
    try:
        replacement = options.get("outbox.route.topic.replacement", "outbox.event.${routedByValue}")
        return java_regex.Rewrite(regex, replacement)
    except ValueError as error:
        hint = "Correct it, or outbox.route.topic.replacement, whose default is outbox.event.${routedByValue}."
        message = f"the format's option outbox.route.topic.regex {error}."
        raise UsageError(message, code="format.invalid_option", hint=hint) from None


def _placed(text: str) -> tuple[PlacedColumn, ...]:
    placed = []
    for entry in filter(str.strip, text.split(",")):
        match [part.strip() for part in entry.split(":")]:
            case [column, place, *alias] if place.lower() in ("header", "envelope", "partition") and len(alias) < 2:
                placed.append(PlacedColumn(column, place.lower(), alias[0] if alias else column))
            case _:
                placed.append(PlacedColumn("", "", ""))
    fields = ["payload", *(each.alias for each in placed if each.place == "envelope")]
    if not all(map(all, placed)) or len(set(fields)) < len(fields):
        hint = (
            "Write COLUMN:PLACE or COLUMN:PLACE:ALIAS, with commas between. A place is header, envelope or partition."
        )
        raise invalid_value(PLACEMENT, text, f"{hint} The envelope's fields, with `payload`, need different names.")
    return tuple(placed)
