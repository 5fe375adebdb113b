"""A Kafka destination's options: Tailrace's own, and those that go to librdkafka."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tailrace.actors.sinks.kafka.names import TopicNames, is_legal
from tailrace.actors.sinks.kafka.url import KafkaUrl
from tailrace.protocol.errors import UsageError

OWN = (
    "config",
    "topic",
    "topics",
    "create-topics",
    "partitions",
    "replication-factor",
    "cursor-topic",
    "dead-letters",
    "takeover",
)
_CREATE = "create."
_LARGEST_FILE = 1 << 20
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
_ONLY = {"acks": ("all", "-1"), "request.required.acks": ("all", "-1"), "enable.idempotence": ("true",)}
_REFUSED = {
    r"bootstrap\.servers|metadata\.broker\.list|test\.mock\..*": "the URL names the brokers",
    r"transactional\.id": "it is the name of the cursor's topic, so that two writers meet. Set cursor-topic",
    r"allow\.auto\.create\.topics": "Tailrace creates the topics. Set create-topics",
    r"isolation\.level|group\.id|auto\.offset\.reset|enable\.(auto\..*|partition\.eof)": "it is a consumer's setting",
    r".*_cb|on_delivery|logger|default\.topic\.config|delivery\.report\.only\.error": "Tailrace sets it",
}
_UNUSED = {
    "client.rack": "Tailrace writes to and reads from each partition's leader",
    "statistics.interval.ms": "Tailrace does not read librdkafka's statistics",
    "sticky.partitioning.linger.ms": "Tailrace chooses the partition of each message without a key",
}


@dataclass(repr=False)
class KafkaSettings:
    address: KafkaUrl
    names: TopicNames
    cursor_topic: str
    takeover: bool
    dead_letters: Path | None
    creates_topics: bool
    partitions: int
    replicas: int
    """-1, here and in `partitions`, leaves it to the broker."""
    topic_config: dict[str, str]
    client: dict[str, str]
    """For librdkafka."""
    format_options: Sequence[str]

    @classmethod
    def of(
        cls, address: KafkaUrl, options: Mapping[str, str], usual_topic: str, format_options: Sequence[str] = ()
    ) -> "KafkaSettings":
        given = (_read(options["config"]) if "config" in options else {}) | dict(options)
        if any("\0" in key + value for key, value in given.items()):
            raise UsageError("an option of the kafka:// destination has a NUL in it.")
        if misplaced := given.keys() & format_options:
            raise UsageError(f"{min(misplaced)} is not read from the file of Kafka settings. Put it in the URL.")
        own = {key: given.pop(key) for key in OWN if key in given}
        if empty := [key for key, value in own.items() if not value]:
            raise UsageError(f"{empty[0]} in the kafka:// URL needs a value.")
        cursor_topic = own.get("cursor-topic", f"tailrace-cursor-{address.name}")
        if not is_legal(cursor_topic):
            raise UsageError("cursor-topic takes up to 249 letters, digits, dots, dashes or underscores.")
        return cls(
            address,
            TopicNames(address.name, own.get("topic", usual_topic), own.get("topics", "")),
            cursor_topic,
            _flag(own, "takeover", "false"),
            Path(own["dead-letters"]).expanduser() if "dead-letters" in own else None,
            _flag(own, "create-topics", "true"),
            _count(own, "partitions"),
            _count(own, "replication-factor"),
            {key.removeprefix(_CREATE): given.pop(key) for key in list(given) if key.startswith(_CREATE)},
            _client(given) | {"bootstrap.servers": address.brokers},
            format_options,
        )

    def without_effect(self) -> list[str]:
        """Why some of the options do nothing. librdkafka tells of the others: see `Link.setting_warnings`."""
        reasons = [f"{key} has no effect, since {why}" for key, why in _UNUSED.items() if key in self.client]
        if not self.creates_topics:
            counts = {"partitions": self.partitions, "replication-factor": self.replicas}
            keys = [key for key, count in counts.items() if count > 0]
            keys += [_CREATE + key for key in self.topic_config if key != "max.message.bytes"]
            reasons += [f"{key} has no effect with create-topics=false" for key in keys]
        return reasons

    def without_secrets(self, text: str) -> str:
        """For what librdkafka or a broker says."""
        secrets = [value for key, value in self.client.items() if value and _SECRET.search(key)]
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        # A name without a dot may be the rest of a secret that holds an &.
        return re.sub(r'(No such configuration property): "[^.]*"', r"\1", text) if secrets else text


def _client(given: Mapping[str, str]) -> dict[str, str]:
    for written, value in given.items():
        key = written.removeprefix("topic.")  # As librdkafka does.
        for pattern, why in _REFUSED.items():
            if re.fullmatch(pattern, key):
                raise UsageError(f"a kafka:// destination does not take {key}: {why}.")
        if key in _ONLY and value.lower() not in _ONLY[key]:
            raise UsageError(f"{key} must be {_ONLY[key][0]}, or changes could be lost or repeated. Leave it out.")
        if key in _SIZES and not re.fullmatch(r"[1-9][0-9]{0,9}", value):
            raise UsageError(f"{key} takes a whole number.")
        if key == "partitioner" and value == "random":
            raise UsageError("partitioner=random would put a row's changes out of order. Leave it out.")
    defaults = dict(_DEFAULTS)
    if any(key.startswith("sasl.") for key in given):
        defaults |= {"security.protocol": "SASL_SSL"}
        if "sasl.username" in given:
            defaults |= {"sasl.mechanisms": "PLAIN"}
    elif any(key.startswith("ssl.") for key in given):
        defaults |= {"security.protocol": "SSL"}
    return {key: value for key, value in defaults.items() if key not in given} | dict(given)


def _read(path: str) -> dict[str, str]:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except (OSError, ValueError, RuntimeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not a file of UTF-8"
        raise UsageError(f"the Kafka settings in {path!r} cannot be read: {why}.") from None
    if len(text) > _LARGEST_FILE:
        raise UsageError(f"{path!r} is over 1 MB, which is too large for a file of Kafka settings.")
    settings = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith(("#", "!")):
            key, has_value, value = map(str.strip, line.partition("="))
            if not has_value or key in settings or key == "config":
                raise UsageError(f"line {number} of {path!r} must be NAME=VALUE, with a name that is new.")
            settings[key] = value
    return settings


def _flag(own: Mapping[str, str], key: str, default: str) -> bool:
    if (value := own.get(key, default)) not in ("true", "false"):
        raise UsageError(f"{key} in the kafka:// URL takes true or false.")
    return value == "true"


def _count(own: Mapping[str, str], key: str) -> int:
    if key in own and not re.fullmatch(r"[1-9][0-9]{0,3}", own[key]):
        raise UsageError(f"{key} in the kafka:// URL takes a number from 1 to 9999.")
    return int(own.get(key, -1))
