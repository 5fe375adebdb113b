"""Maxwell's output options, and the fields of a row that are derived from an event's id."""

import re
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from tailrace.protocol.binlog.transactions.id_generations import ORDINALS_PER_GENERATION
from tailrace.protocol.formats import choice, flag, invalid_value
from tailrace.protocol.formats.statements import PARTITIONS

_GTID = re.compile(r"[0-9a-f-]{36}(:\w+)?:\d+|\d+-\d+-\d+")


class MaxwellOptions(NamedTuple):
    """The checked values of the format's options. The defaults are Maxwell's, except those for partitioning."""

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
        """Check and convert the options that the user gave."""
        defaults = cls._field_defaults.items()
        switches: dict[str, Any] = {name: flag(options, name, on) for name, on in defaults if isinstance(on, bool)}
        excluded = (each.strip() for each in options.get("exclude_columns", "").split(","))
        return cls(
            **switches,
            exclude_columns=tuple(map(_pattern, filter(None, excluded))),
            kafka_key_format=choice(options, "kafka_key_format", "hash", "array"),
            producer_partition_by=choice(options, "producer_partition_by", *PARTITIONS),
            partition_hash=choice(options, "partition_hash", "murmur2", "maxwell"),
        )

    def excludes(self, column: str) -> bool:
        """Return whether `exclude_columns` matches this column."""
        return any(pattern.fullmatch(column) for pattern in self.exclude_columns)


def _pattern(text: str) -> re.Pattern[str]:
    is_regex = text.startswith("/")
    try:
        if is_regex and not text[1:].endswith("/"):
            raise re.error("it has no closing /")
        return re.compile(text[1:-1] if is_regex else re.escape(text))
    except (re.error, OverflowError, RecursionError) as error:
        raise invalid_value("exclude_columns", text, f"Correct the regular expression: {error}.") from None


def gtid_of(tx: str | None) -> str | None:
    """Return the transaction's name if it is a GTID, and otherwise None."""
    return tx if tx and _GTID.fullmatch(tx) else None


def first_xoffset(tx: str | None, event_id: str) -> int:
    """Return the `xoffset` of a row whose transaction began in an earlier batch: its ordinal before any filter."""
    digits = re.match(r"[0-9]{1,19}", event_id.removeprefix(f"{tx}:")) if event_id.startswith(f"{tx}:") else None
    return int(digits[0]) % ORDINALS_PER_GENERATION if digits else 0


def uuid_of(event_id: str) -> str:
    """Return the key of a row without a primary key. Maxwell's is random, but this one is repeatable."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"tailrace:{event_id}"))
