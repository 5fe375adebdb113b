"""The URL of a Kafka destination."""

import re
from typing import NamedTuple, Self
from urllib.parse import unquote

from tailrace.actors.sinks.options import invalid_option
from tailrace.actors.sinks.url import DestinationUrl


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
        parts = DestinationUrl.parse(
            url, "kafka://HOST:9092,OTHER:9092/NAME?OPTIONS", raw_password=True, plain_path=True
        )
        brokers, name, options = set(map(str, parts.addresses(9092))), parts.path[1:], parts.options()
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
