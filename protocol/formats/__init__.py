"""Output formats: a stored batch in, lines or messages out."""

import importlib
from collections.abc import Mapping
from typing import NamedTuple, Protocol, cast
from urllib.parse import unquote

from tailrace.protocol.errors import UsageError
from tailrace.protocol.state.store_metadata import StoredBatch


class Message(NamedTuple):
    id: str
    """Unique in the stream, and the same when the message is made again."""
    db: str
    table: str | None
    key: bytes | None
    value: bytes | None
    """None is a tombstone."""
    headers: tuple[tuple[str, bytes], ...] = ()
    partition_key: bytes | None = None
    """If set, it picks the partition in place of `key`."""
    partition_hash: int | None = None
    """If set, the partition is this number modulo the number of partitions, whatever the keys are."""


class Format(Protocol):
    """The same stored batch always gives the same bytes, so a format's processing time is `StoredBatch.time`."""

    name: str
    """Its key in `FORMAT_OPTIONS`."""
    topic: str
    """The usual topic, as a template over {name}, {db} and {table}."""

    def lines(self, stored: StoredBatch) -> bytes:
        """Whole lines of JSON in UTF-8, perhaps none."""

    def messages(self, stored: StoredBatch) -> list[Message]: ...


FORMAT_OPTIONS: dict[str, tuple[str, ...]] = {
    "tailrace": (),
    "debezium": (
        "schemas",
        "topic.prefix",
        "decimal.handling.mode",
        "bigint.unsigned.handling.mode",
        "tombstones.on.delete",
        "skipped.operations",
    ),
    "canal": ("filter.query.ddl", "partition_by", "partition_hash", "timezone"),
    "maxwell": (
        "exclude_columns",
        "kafka_key_format",
        "output_binlog_position",
        "output_commit_info",
        "output_ddl",
        "output_gtid_position",
        "output_null_zerodates",
        "output_nulls",
        "output_primary_key_columns",
        "output_primary_keys",
        "output_push_timestamp",
        "output_server_id",
        "output_thread_id",
        "output_xoffset",
        "partition_hash",
        "producer_partition_by",
    ),
}
"""Each format's options. Its module has its name, and a function `format_for(options)` that checks their values."""

PARTITION_OPTIONS = ("partition_by", "partition_hash", "producer_partition_by")
"""Those that matter only where there are partitions."""
MESSAGE_OPTIONS = ("tombstones.on.delete", "kafka_key_format", *PARTITION_OPTIONS)
"""Those that change nothing in a format's lines."""


def format_for(name: str, options: Mapping[str, str]) -> Format:
    if name not in FORMAT_OPTIONS:
        raise UsageError(f"{name!r} is not a format. The formats are {', '.join(FORMAT_OPTIONS)}.")
    for key in options:
        if key not in FORMAT_OPTIONS[name]:
            known = ", ".join(FORMAT_OPTIONS[name]) or "none"
            raise UsageError(f"the {name} format has no option {key!r}. It takes {known}.")
    return cast(Format, importlib.import_module(f"{__name__}.{name}.format").format_for(options))


def split_format(text: str) -> tuple[str, dict[str, str]]:
    """The name and the options in a text such as `debezium?schemas=true`."""
    name, _, query = text.partition("?")
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        key, has_value, value = map(unquote, pair.partition("="))
        if not has_value or key in options:
            raise UsageError(f"the format's option {key!r} must be given once, as NAME=VALUE.")
        options[key] = value
    return name.strip().lower(), options
