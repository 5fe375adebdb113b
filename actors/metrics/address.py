"""Where the metrics are served."""

import ipaddress
import re
from typing import NamedTuple, Self

from tailrace.protocol.errors import UsageError

_FORM = re.compile(r"(?:(?P<host>[\w.-]{1,253})|\[(?P<ipv6>[0-9a-f:.]+)\]):(?P<port>[0-9]{1,5})", re.I | re.A)


class MetricsAddress(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _FORM.fullmatch(text.strip())
        if not found or not 0 < int(found["port"]) < 65536:
            raise UsageError("--metrics takes HOST:PORT, with a port from 1 to 65535, such as 127.0.0.1:9464.")
        host = found["ipv6"] or found["host"]
        return cls("127.0.0.1" if host.lower() == "localhost" else host, int(found["port"]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
