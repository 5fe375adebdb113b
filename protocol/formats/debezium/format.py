"""The `debezium` format: the messages of Debezium's MySQL connector, as Kafka Connect's JSON converter writes them."""

import re
from collections.abc import Mapping

from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import Message
from tailrace.protocol.formats.debezium._debezium import Encoder
from tailrace.protocol.formats.debezium.schemas import DebeziumSettings
from tailrace.protocol.state.store_metadata import StoredBatch

# The first of each is the default.
_CHOICES = {
    "schemas": ("false", "true"),
    "decimal.handling.mode": ("precise", "double", "string"),
    "bigint.unsigned.handling.mode": ("long", "precise"),
    "tombstones.on.delete": ("true", "false"),
}


class DebeziumFormat:
    name = "debezium"

    def __init__(self, settings: DebeziumSettings, topic: str) -> None:
        self.topic = topic
        self._encoder = Encoder(settings)

    def lines(self, stored: StoredBatch) -> bytes:
        return self._encoder.lines(stored.batch.payload, stored.time)

    def messages(self, stored: StoredBatch) -> list[Message]:
        return self._encoder.messages(stored.batch.payload, stored.time)


def format_for(options: Mapping[str, str]) -> DebeziumFormat:
    prefix = options.get("topic.prefix")
    if prefix is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", prefix):
        raise UsageError(
            f"topic.prefix cannot be {prefix!r}. Use up to 200 letters, digits, dots, dashes or underscores."
        )
    skipped = {each.strip() for each in options.get("skipped.operations", "t").lower().split(",")}
    if skipped != {"none"} and not skipped <= set("cudt"):
        raise UsageError("skipped.operations must be none, or some of c, u, d and t with commas between them.")
    settings = DebeziumSettings(
        prefix=prefix or "tailrace",
        schemas=_choice(options, "schemas") == "true",
        decimals=_choice(options, "decimal.handling.mode"),
        unsigned_bigints=_choice(options, "bigint.unsigned.handling.mode"),
        tombstones=_choice(options, "tombstones.on.delete") == "true",
        skipped=frozenset(skipped - {"none"}),
    )
    return DebeziumFormat(settings, (prefix or "{name}") + ".{db}.{table}")


def _choice(options: Mapping[str, str], name: str) -> str:
    choices = _CHOICES[name]
    if (value := options.get(name, choices[0]).lower()) not in choices:
        raise UsageError(f"{name} cannot be {value!r}. It takes {', '.join(choices)}.")
    return value
