"""Maxwell's settings for its output, under its own names, and the fields of a row that come from an event's id."""

import re
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from tailrace.protocol.binlog.transactions.id_generations import ORDINALS_AN_ERA
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats.statements import PARTITIONS, chosen, switched

_GTID = re.compile(r"[0-9a-f-]{36}(:\w+)?:\d+|\d+-\d+-\d+")


class MaxwellOptions(NamedTuple):
    """The defaults are Maxwell's, except those of the partition."""

    output_binlog_position: bool = False
    output_commit_info: bool = True
    output_ddl: bool = False
    output_gtid_position: bool = False
    output_null_zerodates: bool = False
    output_nulls: bool = True
    output_primary_key_columns: bool = False
    output_primary_keys: bool = False
    output_push_timestamp: bool = False
    output_server_id: bool = False
    output_thread_id: bool = False
    output_xoffset: bool = True
    exclude_columns: tuple[re.Pattern[str], ...] = ()
    kafka_key_format: str = "hash"
    producer_partition_by: str = PARTITIONS[0]
    partition_hash: str = "murmur2"

    @classmethod
    def of(cls, options: Mapping[str, str]) -> Self:
        defaults = cls._field_defaults.items()
        switches: dict[str, Any] = {name: switched(options, name, on) for name, on in defaults if isinstance(on, bool)}
        excluded = (each.strip() for each in options.get("exclude_columns", "").split(","))
        return cls(
            **switches,
            exclude_columns=tuple(map(_pattern, filter(None, excluded))),
            kafka_key_format=chosen(options, "kafka_key_format", ("hash", "array")),
            producer_partition_by=chosen(options, "producer_partition_by", PARTITIONS),
            partition_hash=chosen(options, "partition_hash", ("murmur2", "maxwell")),
        )

    def excludes(self, column: str) -> bool:
        return any(pattern.fullmatch(column) for pattern in self.exclude_columns)


def _pattern(text: str) -> re.Pattern[str]:
    is_regex = text.startswith("/")
    try:
        if is_regex and not text[1:].endswith("/"):
            raise re.error("it has no closing /")
        return re.compile(text[1:-1] if is_regex else re.escape(text))
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"{text!r} in exclude_columns is not a regular expression: {error}.") from None


def gtid_of(tx: str | None) -> str | None:
    return tx if tx and _GTID.fullmatch(tx) else None


def first_offset(tx: str | None, event_id: str) -> int:
    """The `xoffset` of a row whose transaction began in an earlier batch: its place before any filter."""
    digits = re.match(r"[0-9]{1,19}", event_id.removeprefix(f"{tx}:")) if event_id.startswith(f"{tx}:") else None
    return int(digits[0]) % ORDINALS_AN_ERA if digits else 0


def uuid_of(event_id: str) -> str:
    """Maxwell gives a row without a key a random one. This one is the same when the message is made again."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"tailrace:{event_id}"))
