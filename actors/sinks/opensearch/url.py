"""Parses `opensearch://` and `elasticsearch://` URLs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote_to_bytes

from tailrace.actors.sinks.arrow import ARROW_TABLE_OPTIONS
from tailrace.actors.sinks.options import TLS_OPTIONS, invalid_option, option, reject_unknown
from tailrace.actors.sinks.tables.settings import TableSettings
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.protocol import quantities
from tailrace.protocol.urls import HostPort

_OPTIONS = (*ARROW_TABLE_OPTIONS, "password-file", "api-key", "api-key-file", *TLS_OPTIONS, "timeout")


@dataclass(frozen=True, repr=False)
class OpenSearchUrl:
    """A checked URL. Its text is the cursor's name, which has no secret."""

    product: str
    """The scheme without `+https`."""
    uses_tls: bool
    address: HostPort
    prefix: str
    """If it is not empty, it and a dot start the name of every index and alias."""
    user: bytes
    password: bytes
    timeout: float
    settings: TableSettings
    options: Mapping[str, str]

    @classmethod
    def parse(cls, url: str) -> Self:
        """Check a URL and its options. No file is read."""
        product = re.split(r"[+:]", url, maxsplit=1)[0].lower()
        parts = DestinationUrl.parse(url, f"{product}[+https]://[USER:PASSWORD@]HOST[:PORT][/PREFIX]", plain_path=True)
        parts.require_printable()
        address, options, uses_tls = parts.address(9200), parts.options(), parts.scheme.endswith("+https")
        reject_unknown(options, _OPTIONS, f"an {product}:// destination", quote="api-key" not in options)
        if not re.fullmatch(r"([a-z0-9][a-z0-9_-]{0,63})?", prefix := parts.path[1:].removesuffix("/")):
            raise parts.invalid(
                "has an invalid prefix", "It takes up to 64 small letters, digits, dashes or underscores."
            )
        if not uses_tls and (misplaced := options.keys() & TLS_OPTIONS):
            raise invalid_option(min(misplaced), "has no effect without TLS", f"Write {product}+https://.")
        if "ssl-key" in options and "ssl-cert" not in options:
            raise invalid_option("ssl-key", "needs the option ssl-cert")
        if "password-file" in options and (parts.password or not parts.user):
            raise invalid_option("password-file", "needs a URL with a user and without a password")
        if parts.user and options.keys() & {"api-key", "api-key-file"}:
            raise invalid_option("api-key", "is given together with a user", "Remove one of them.")
        if (timeout := option(options, "timeout", quantities.duration)) == 0:
            raise invalid_option("timeout", "must be above zero")
        user, password = unquote_to_bytes(parts.user), unquote_to_bytes(parts.password)
        settings = TableSettings.parse(options)
        return cls(product, uses_tls, address, prefix, user, password, timeout or 30.0, settings, options)

    def __str__(self) -> str:
        return f"{self.product}://{self.address}/{self.prefix}".removesuffix("/")
