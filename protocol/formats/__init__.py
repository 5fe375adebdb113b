"""Output formats, which turn a stored batch into lines or messages.

A format is a package here, and an entry in `_FORMATS`. Its `__init__.py` declares `OPTIONS`, and imports nothing, since
it is read at start-up. `OPTIONS` maps each option to what it affects: "lines" (all output), "messages" (only keys and
tombstones) or "partitions". Its `format.py` has the class that `_FORMATS` names, which checks their values.
The destination checks those marked "registry", and those marked "secret", which may hold the schema registry's login.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from tailrace.protocol.errors import UsageError
from tailrace.protocol.state.store_metadata import StoredBatch
from tailrace.protocol.urls import parse_options

_FORMATS = {
    "tailrace": "TailraceFormat",
    "debezium": "DebeziumFormat",
    "canal": "CanalFormat",
    "maxwell": "MaxwellFormat",
}


class Message(NamedTuple):
    """One keyed message, for a destination such as Kafka or Redis."""

    id: str
    """It is unique in the stream, and the same each time that the message is made."""
    db: str
    table: str | None
    key: bytes | None
    value: bytes | None
    """None is a tombstone."""
    headers: tuple[tuple[str, bytes | None], ...] = ()
    partition_key: bytes | None = None
    """If set, it picks the partition in place of `key`."""
    partition_hash: int | None = None
    """If set, the partition is this number modulo the number of partitions, whatever the keys are."""
    topic: str | None = None
    """If set, it is the topic or stream, in place of the destination's template. It may contain {name}."""
    timestamp: int | None = None
    """If set, it is the message's time in Kafka, in milliseconds, in place of the time when it is sent."""


class SchemaRequest(NamedTuple):
    """A schema that needs an id from the schema registry, and the messages that it is for."""

    db: str
    table: str | None
    topic: str | None
    """These three are as in `Message`. The destination derives the topic from them, and the subject from the topic."""
    is_key: bool
    record_name: str
    """The full name of the schema's outermost record, or else its type."""
    schema: str
    """The Avro schema, as JSON."""
    absent: tuple[str, ...] = ()
    """The columns that this schema omits, because a row image lacks them."""
    retyped: tuple[str, ...] = ()
    """The columns that have another type in this schema, because a value does not fit their own."""


class LogicalTable(NamedTuple):
    """What one of Debezium's ByLogicalTableRouters does to a message, besides moving it to `topic`."""

    topic: str
    """The schemas are named after it."""
    adjustment: str
    """The router's own schema.name.adjustment.mode."""
    key_field: str | None
    identifier: str
    """The value of `key_field`, which is added to the key. It tells apart the tables that share the topic."""
    after_unwrap: bool
    """The router gets unwrapped rows, whose schema it does not rename."""


class Format(Protocol):
    """An output format. A stored batch always gives the same bytes, so the processing time is `StoredBatch.time`."""

    name: str
    """The name that `--format` takes."""
    topic: str
    """The default topic, as a template over {name}, {db} and {table}."""
    legal_topic: Callable[[str], str] | None = None
    """If set, it makes a table's topic acceptable to Kafka, in place of the destination's own rule."""
    has_logical_tables: bool = False
    """It calls `logical_tables`, if that is set."""
    logical_tables: Callable[[str, str | None, str | None], list[LogicalTable]] | None = None
    """Set by a destination that has such routers. It takes the `db`, `table` and `topic` of a message."""
    is_binary: bool = False
    """Its keys or values are not JSON, so it has no `lines`."""
    uses_registry: bool = False
    """It calls `schema_id`."""
    schema_id: Callable[[SchemaRequest], int]
    """Set by the destination if `uses_registry`. Its exceptions pass through `messages`, which can be called again."""
    state: str = ""
    """What `messages` carries from one batch to the next. It changes only when `messages` returns.

    The destination saves it as `Checkpoint.format_state`, and sets it whenever it opens.
    """
    heartbeat_interval: float = 0.0
    """The seconds between two calls of `heartbeat`, or 0 if it is never called."""

    def check_lines(self) -> None:
        """Warn of options under which `lines` omits changes. A destination that takes lines calls this first."""

    def lines(self, stored: StoredBatch) -> bytes:
        """Return the batch as whole lines of JSON in UTF-8. There may be none."""

    def messages(self, stored: StoredBatch) -> list[Message]:
        """Return the batch as messages, in order."""

    def heartbeat(self, time: float) -> Message:
        """Return the message that says that the destination has every change up to this Unix time."""
        raise NotImplementedError


_OPTIONS: dict[str, dict[str, str]] = {name: import_module(f"{__name__}.{name}").OPTIONS for name in _FORMATS}

FORMAT_OPTIONS = {name: tuple(options) for name, options in _OPTIONS.items()}
"""The names of each format's options."""
PARTITION_OPTIONS = {key for options in _OPTIONS.values() for key in options if options[key] == "partitions"}
"""The options that matter only to a destination with partitions."""
MESSAGE_OPTIONS = {key for options in _OPTIONS.values() for key in options if options[key] != "lines"}
"""The options that change nothing in a format's lines."""
SECRET_OPTIONS = {key for options in _OPTIONS.values() for key in options if options[key] == "secret"}
"""The options that may hold a secret. Beside one, an unknown option may be the rest of that secret, after an &."""
REGISTRY_OPTIONS = SECRET_OPTIONS | {key for each in _OPTIONS.values() for key in each if each[key] == "registry"}
"""The options of the schema registry."""


def format_for(name: str, options: Mapping[str, str]) -> Format:
    """Load a format, and check its options."""
    if name not in FORMAT_OPTIONS:
        raise UsageError(f"{name!r} is not a format.", code="format.unknown", hint=f"Use one of {', '.join(_FORMATS)}.")
    for key in options:
        if key not in FORMAT_OPTIONS[name]:
            hint = f"It takes {listed(FORMAT_OPTIONS[name]) or 'no options'}."
            problem = f"no option {key!r}"
            if options.keys() & SECRET_OPTIONS:
                problem, hint = "an unknown option", f"{hint} In a value, write & as %26."
            raise UsageError(f"the {name} format has {problem}.", code="format.unknown_option", hint=hint)
    return cast(Format, getattr(import_module(f"{__name__}.{name}.format"), _FORMATS[name])(options))


def listed(options: Collection[str]) -> str:
    """Join the names of options for a hint. Eight or more that start with one word and a dot become `WORD.*`."""
    patterns = {name: f"{name.partition('.')[0]}.*" for name in options if "." in name}
    counts = Counter(patterns.values())
    return ", ".join(dict.fromkeys(patterns[name] if counts[patterns.get(name, "")] >= 8 else name for name in options))


def split_format(text: str) -> tuple[str, dict[str, str]]:
    """Return the name and the options in a text such as `debezium?schemas=true`."""
    name, _, query = text.partition("?")
    return name.strip().lower(), parse_options(query, "--format", "format.invalid_option")


def invalid_value(name: str, value: str, hint: str) -> UsageError:
    """Return the error for an option whose value cannot be used."""
    return UsageError(f"the format's option {name} cannot be {value!r}.", code="format.invalid_option", hint=hint)


def choice(options: Mapping[str, str], name: str, *choices: str) -> str:
    """Return an option's value in lower case, which must be one of `choices`. The first is the default."""
    if (value := options.get(name, choices[0]).lower()) not in choices:
        raise invalid_value(name, options[name], f"Use {' or '.join(choices)}.")
    return value


def flag(options: Mapping[str, str], name: str, default: bool) -> bool:
    """Return the value of an option that is `true` or `false`."""
    return choice(options, name, "true", "false") == "true" if name in options else default
