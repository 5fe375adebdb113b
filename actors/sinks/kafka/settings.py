"""Parses a kafka:// URL, and separates Tailrace's own options from those that go to librdkafka."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

from tailrace.actors.sinks.kafka import creation, routes
from tailrace.actors.sinks.kafka.names import TopicNames, is_legal
from tailrace.actors.sinks.options import choice, invalid_option
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import SECRET_OPTIONS

_FORM = "kafka://HOST:9092,OTHER:9092/NAME?OPTIONS"
_TOPIC_OPTIONS = ("topic", "topics", "create-topics", *creation.COUNTS, "cursor-topic")
OWN_OPTIONS = ("config", *_TOPIC_OPTIONS, "dead-letters", "takeover")
OWN_PREFIXES = (routes.PREFIX, *creation.PREFIXES)
_MAX_FILE_SIZE = 1 << 20
_SECRET = re.compile(r"password|secret|passphrase|key\.pem|jaas|oauthbearer\.config")

_DEFAULTS = {
    "client.id": "tailrace",
    "partitioner": "murmur2",
    "message.max.bytes": "100000000",  # Just under a broker's largest request; each topic's own limit is asked for.
    "batch.size": "1000000",
    "queue.buffering.max.kbytes": "131072",
    "reconnect.backoff.max.ms": "1000",
}
_SIZES = ("message.max.bytes", "batch.size", "queue.buffering.max.kbytes")
_ALLOWED_VALUES = {"acks": ("all", "-1"), "request.required.acks": ("all", "-1"), "enable.idempotence": ("true",)}
_RESERVED = {
    r"bootstrap\.servers|metadata\.broker\.list|test\.mock\..*": "the URL names the brokers",
    r"transactional\.id": "it is the value of cursor-topic, so that a second writer fences the first",
    r"allow\.auto\.create\.topics": "Tailrace creates the topics itself, as create-topics says",
    r"isolation\.level|group\.id|auto\.offset\.reset|enable\.(auto\..*|partition\.eof)": "it is a consumer's setting",
    r".*_cb|on_delivery|logger|default\.topic\.config|delivery\.report\.only\.error": "Tailrace sets it",
}
_IGNORED = {
    "client.rack": "Tailrace writes to and reads from each partition's leader",
    "statistics.interval.ms": "Tailrace does not read librdkafka's statistics",
    "sticky.partitioning.linger.ms": "Tailrace chooses the partition of each message without a key",
}


class KafkaUrl(NamedTuple):
    """A parsed kafka:// URL. Its text form has no secret."""

    brokers: str
    name: str
    """Tells this stream from others on the same brokers, and replaces {name} in topic names."""
    options: dict[str, str]
    """Includes the URL's user and password, as SASL settings."""

    @classmethod
    def parse(cls, url: str) -> Self:
        """Parse the URL. `KafkaSettings` checks its options."""
        parts = DestinationUrl.parse(url, _FORM, raw_password=True, plain_path=True)
        brokers = {str(parts._replace(hosts=host).address(9092)) for host in parts.hosts.split(",")}
        name, options = parts.path[1:], parts.options()
        if not re.fullmatch(r"(\w[\w.-]{0,199})?", name, re.A):
            raise parts.invalid("has an invalid name", "NAME has up to 200 letters, digits, dots, dashes or _.")
        for key, value in (("sasl.username", parts.user), ("sasl.password", parts.password)):
            if value and key in options:
                raise invalid_option(key, "is also given before the URL's @", "Remove one of them.")
            if value:
                options[key] = unquote(value)
        return cls(",".join(sorted(brokers)), name or "tailrace", options)

    def __repr__(self) -> str:
        return f"kafka://{self.brokers}/{self.name}"


class KafkaSettings:
    """The checked options of a Kafka destination."""

    def __init__(
        self, url: KafkaUrl, options: Mapping[str, str], topic: str, format_options: Sequence[str], stream: str = ""
    ) -> None:
        """Check the options, and those in the file that `config` names. `topic` is the format's default template."""
        given = (_read_properties(options["config"]) if "config" in options else {}) | dict(options)
        if any("\0" in key + value for key, value in given.items()):
            raise UsageError("an option of the kafka:// destination contains a NUL.", code="destination.invalid_option")
        if misplaced := given.keys() & format_options:
            raise invalid_option(min(misplaced), "is not read from the Kafka settings file", "Put it in the URL.")
        own = {key: given.pop(key) for key in OWN_OPTIONS if key in given}
        if empty := [key for key, value in own.items() if not value]:
            raise invalid_option(empty[0], "needs a value")
        self.url, self.format_options = url, format_options
        self.stream_name = stream
        """The value of `--name`. Streams that have one share the tables' topics."""
        self.cursor_topic = own.get("cursor-topic", f"tailrace-cursor-{url.name}" + (stream and f".{stream}"))
        if not is_legal(self.cursor_topic):
            raise invalid_option("cursor-topic", "takes up to 249 letters, digits, dots, dashes or underscores")
        rules = routes.routes_in(_take(given, routes.PREFIX))
        self.names = TopicNames(url.name, own.get("topic", topic), own.get("topics", ""), rules)
        self.takeover = choice(own, "takeover", "false", "true") == "true"
        self.dead_letters = Path(own["dead-letters"]).expanduser() if "dead-letters" in own else None
        self.creates_topics = choice(own, "create-topics", "true", "false") == "true"
        self.creation = creation.TopicCreation(_take(own, *creation.COUNTS) | _take(given, *creation.PREFIXES))
        self.client = _client_settings(given) | {"bootstrap.servers": url.brokers}
        """The settings for librdkafka."""

    def without_effect(self) -> list[str]:
        """Describe the options that have no effect. `KafkaClients.setting_warnings` describes librdkafka's."""
        reasons = [f"{key} has no effect, since {reason}" for key, reason in _IGNORED.items() if key in self.client]
        if not self.creates_topics:
            keys = [key for key in self.creation.options if not key.endswith(".max.message.bytes")]
            reasons += [f"{key} has no effect with create-topics=false" for key in keys]
        return reasons

    def without_secrets(self, text: str) -> str:
        """Remove this destination's secrets from a message of librdkafka or of a broker."""
        secrets = [value for key, value in self.client.items() if value and _SECRET.search(key)]
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        has_secret = secrets or self.url.options.keys() & SECRET_OPTIONS
        # A name without a dot may be the rest of a secret that contains an &.
        return re.sub(r'(No such configuration property): "[^.]*"', r"\1", text) if has_secret else text


def _take(options: dict[str, str], *prefixes: str) -> dict[str, str]:
    return {key: options.pop(key) for key in list(options) if key.startswith(prefixes)}


def _client_settings(given: Mapping[str, str]) -> dict[str, str]:
    for written, value in given.items():
        key = written.removeprefix("topic.")  # As librdkafka does.
        for pattern, reason in _RESERVED.items():
            if re.fullmatch(pattern, key):
                raise invalid_option(key, f"cannot be set: {reason}", "Remove it.")
        if key in _ALLOWED_VALUES and value.lower() not in _ALLOWED_VALUES[key]:
            problem = f"must be {_ALLOWED_VALUES[key][0]}, or changes could be lost or repeated"
            raise invalid_option(key, problem, "Remove it.")
        if key in _SIZES and not re.fullmatch(r"[1-9][0-9]{0,9}", value):
            raise invalid_option(key, "takes a whole number")
        if key == "partitioner" and value == "random":
            raise invalid_option(key, "cannot be random, which would reorder a row's changes", "Remove it.")
    defaults = dict(_DEFAULTS)
    if any(key.startswith("sasl.") for key in given):
        defaults |= {"security.protocol": "SASL_SSL"}
        if "sasl.username" in given:
            defaults |= {"sasl.mechanisms": "PLAIN"}
    elif any(key.startswith("ssl.") for key in given):
        defaults |= {"security.protocol": "SSL"}
    return {key: value for key, value in defaults.items() if key not in given} | dict(given)


def _read_properties(path: str) -> dict[str, str]:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_SIZE + 1)
    except (OSError, ValueError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not a UTF-8 file"
        raise invalid_option("config", f"names {path!r}, which cannot be read: {reason}") from None
    if len(text) > _MAX_FILE_SIZE:
        raise invalid_option("config", f"names {path!r}, which is over the limit of 1 MB")
    settings = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith(("#", "!")):
            key, has_value, value = map(str.strip, line.partition("="))
            if not has_value or key in settings or key == "config":
                raise invalid_option("config", f"names {path!r}, whose line {number} is not NAME=VALUE with a new name")
            settings[key] = value
    return settings
