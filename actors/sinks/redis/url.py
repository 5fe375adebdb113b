"""The URL of a Redis destination."""

import re
from typing import NamedTuple, Self

from tailrace.actors.sinks.options import label, option
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.protocol.urls import HostPort


class RedisUrl(NamedTuple):
    """A parsed redis:// or rediss:// URL."""

    parts: DestinationUrl
    address: HostPort
    database: int
    cursor: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """Parse the URL. The sink checks its options."""
        parts = DestinationUrl.parse(url, "redis://USER:PASSWORD@HOST:PORT/NUMBER?OPTIONS")
        parts._replace(query="").require_printable()
        address, name = parts.address(6379), option(parts.options(), "name", label)
        if not re.fullmatch(r"(/[0-9]{0,9})?", parts.path):
            raise parts.invalid("has a path that is not a database number", "Name a stream with ?stream=NAME.")
        database = int(parts.path[1:] or 0)
        return cls(parts, address, database, f"redis://{address}/{database}" + (f"/{name}" if name else ""))
