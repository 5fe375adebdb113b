"""The parts of a kafka:// URL. No message here repeats one that could be a password."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from tailrace.actors.sinks.url import split_options
from tailrace.protocol.errors import UsageError

_BROKER = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(?::([0-9]{1,5}))?")
_SHAPE = "write a Kafka destination as kafka://host:9092,other:9092/name?option=value."


class KafkaUrl(NamedTuple):
    brokers: str
    name: str
    """Tells this writer from others on the same brokers, and is {name} in topics."""
    options: dict[str, str]
    """With the URL's user and password, as SASL's."""

    @classmethod
    def parse(cls, url: str) -> "KafkaUrl":
        if "@" in url.partition("?")[2]:
            raise UsageError(
                "the kafka:// URL has an @ after a ?. In an option write @ as %40, in a password ? as %3F."
            )
        where, options = split_options(url.partition("://")[2])
        login, _, where = where.rpartition("@")
        hosts, _, name = where.partition("/")
        brokers = set()
        for host in hosts.lower().split(","):
            found = _BROKER.fullmatch(host)
            if not found or not 0 < (port := int(found[2] or 9092)) < 65536:
                raise UsageError(_SHAPE)
            brokers.add(f"{found[1]}:{port}")
        if not re.fullmatch(r"(\w[\w.-]{0,199})?", name, re.A):
            raise UsageError(f"{_SHAPE} The name has up to 200 letters, digits, dots, dashes or underscores.")
        user, _, password = login.partition(":")
        for key, value in (("sasl.username", user), ("sasl.password", password)):
            if value and key in options:
                raise UsageError(f"the kafka:// URL gives {key} twice: before the @, and as an option. Leave one out.")
            if value:
                options[key] = unquote(value)
        return cls(",".join(sorted(brokers)), name or "tailrace", options)

    def __str__(self) -> str:
        return f"kafka://{self.brokers}/{self.name}"

    def __repr__(self) -> str:
        return f"Address({str(self)!r})"
