"""The `debezium` format: the messages of Debezium's MySQL connector, as Kafka Connect's JSON converter writes them."""

import re
from collections.abc import Mapping
from functools import partial

from tailrace.protocol.batch.table_cache import cached
from tailrace.protocol.formats import Format, Message, choice, flag, invalid_value
from tailrace.protocol.formats.debezium._debezium import DebeziumTable, EnvelopeWriter
from tailrace.protocol.formats.debezium.schemas import DebeziumSettings
from tailrace.protocol.formats.shards import warn_of_shards
from tailrace.protocol.state.store_metadata import StoredBatch


class DebeziumFormat(Format):
    """Writes an envelope for each row, and a tombstone after each delete unless that is turned off."""

    name = "debezium"

    def __init__(self, options: Mapping[str, str]) -> None:
        prefix = options.get("topic.prefix")
        if prefix is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", prefix):
            raise invalid_value("topic.prefix", prefix, "Use up to 200 letters, digits, dots, dashes or underscores.")
        skipped = {each.strip() for each in options.get("skipped.operations", "t").lower().split(",")}
        if skipped != {"none"} and not skipped <= set("cudt"):
            hint = "Use none, or some of c, u, d and t with commas between them."
            raise invalid_value("skipped.operations", options["skipped.operations"], hint)
        self._settings = DebeziumSettings(
            prefix=prefix or "tailrace",
            schemas=flag(options, "schemas", False),
            decimals=choice(options, "decimal.handling.mode", "precise", "double", "string"),
            unsigned_bigints=choice(options, "bigint.unsigned.handling.mode", "long", "precise"),
            tombstones=flag(options, "tombstones.on.delete", True),
            skipped=frozenset(skipped - {"none"}),
        )
        self.topic = (prefix or "{name}") + ".{db}.{table}"
        self._prepare = cached(partial(DebeziumTable, self._settings))

    def lines(self, stored: StoredBatch) -> bytes:
        lines = EnvelopeWriter(stored, self._settings, self._prepare).lines()
        warn_of_shards(stored, self.name)
        return lines

    def messages(self, stored: StoredBatch) -> list[Message]:
        messages = EnvelopeWriter(stored, self._settings, self._prepare).messages()
        warn_of_shards(stored, self.name)
        return messages
