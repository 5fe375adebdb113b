"""Parsers for the parts that URLs and settings share: HOST:PORT, and NAME=VALUE options."""

import ipaddress
import re
from contextlib import suppress
from typing import NamedTuple, Self
from urllib.parse import unquote

from tailrace.protocol.errors import UsageError

_HOST_PORT = re.compile(r"(?:([^:\[\]]{1,253})|\[([0-9A-Fa-f:.]+(?:%[\w.-]+)?)\])(?::([0-9]{0,5}))?")


class HostPort(NamedTuple):
    """A TCP address. An IPv6 host has brackets only in the text form."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int = 0) -> Self:
        """Parse `HOST:PORT` or `[IPV6]:PORT`. Raise a ValueError that does not quote the text, which may be secret."""
        if found := _HOST_PORT.fullmatch(text):
            host, port = found[1] or found[2], int(found[3] or default_port)
            # The socket module would raise UnicodeError, not OSError, for a name with an empty or overlong label.
            with suppress(UnicodeError):
                if 0 < port < 65536 and re.fullmatch(rb"[\w.:%-]+" if found[2] else rb"[\w.-]+", host.encode("idna")):
                    return cls(host, port)
        raise ValueError("takes HOST:PORT, with a port from 1 to 65535")

    def for_listening(self) -> Self:
        """Return the address to bind, in which `localhost` is 127.0.0.1 whatever the resolver says."""
        return self._replace(host="127.0.0.1") if self.host.lower() == "localhost" else self

    @property
    def is_loopback(self) -> bool:
        """Whether the host is a numeric loopback address."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_options(query: str, owner: str, code: str) -> dict[str, str]:
    """Parse `NAME=VALUE&...`, where `%XX` is decoded and `+` and `#` are literal. Errors name `owner`, with `code`."""
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, has_value, value = map(unquote, pair.partition("="))
        if not has_value:
            # The text is not quoted, because it may be the rest of a secret that contains an &.
            hint = "Write options as NAME=VALUE, joined by &. In a value, write & as %26."
            raise UsageError(f"{owner} has an option without a value.", code=code, hint=hint)
        if name in options:
            raise UsageError(f"{owner} has the option {name!r} twice.", code=code, hint="Remove one of them.")
        options[name] = value
    return options
