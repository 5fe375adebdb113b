"""The parser of destination URLs. Its errors never quote the URL, because any part of a mistyped one may be secret."""

import hashlib
import os
import re
from typing import NamedTuple, Self

from tailrace.protocol.errors import UsageError
from tailrace.protocol.urls import HostPort, parse_options

ESCAPES = "In a password, write / as %2F, ? as %3F, # as %23 and % as %25."


class DestinationUrl(NamedTuple):
    """The parts of `SCHEME://USER:PASSWORD@HOSTS/PATH?QUERY`. Percent escapes are not decoded."""

    scheme: str
    """In lower case."""
    user: str
    password: str
    hosts: str
    path: str
    """With its leading slash, or empty."""
    query: str
    form: str
    """How this kind of URL is written, for hints."""

    @classmethod
    def parse(cls, url: str, form: str, *, raw_password: bool = False, plain_path: bool = False) -> Self:
        """Split a URL. With `raw_password`, the last @ ends the password, which may then contain / and ?.

        That @ must not look like part of the path or the query. `plain_path` says that the path never contains an @.
        """
        scheme, _, rest = url.partition("://")
        searched = rest if raw_password else re.split(r"[/?]", rest, maxsplit=1)[0]
        login, at, _ = searched.rpartition("@")
        user, _, password = login.partition(":")
        where, _, query = rest[len(login + at) :].partition("?")
        hosts, slash, path = where.partition("/")
        parts = cls(scheme.lower(), user, password, hosts, slash + path, query, form)
        if re.search(r"\?" if plain_path else r"^[^:]*/|@.*[/?]|\?.*=", login, re.S):
            raise parts.invalid("has an @ that makes it unclear where the host starts", f"Write @ as %40. {ESCAPES}")
        return parts

    def options(self) -> dict[str, str]:
        """Return the options in the query, decoded."""
        return split_options(f"?{self.query}")[1]

    def address(self, default_port: int) -> HostPort:
        """Return the host, in lower case, and the port."""
        host, percent, zone = self.hosts.partition("%")
        try:
            return HostPort.parse(host.lower() + percent + zone, default_port)
        except ValueError:
            raise self.invalid("has no valid host and port", ESCAPES) from None

    def require_printable(self) -> None:
        """Raise if the URL has a control character or a byte that is not UTF-8."""
        if re.search(r"[\0-\x1f\ud800-\udfff]", "".join(self)):
            raise self.invalid("has a control character")

    def without_secrets(self) -> str:
        """Return the scheme, the host and a digest of the path, because many services put a token in the path."""
        self.require_printable()
        self.address(default_port=1)
        digest = "/~" + hashlib.sha256(os.fsencode(self.path)).hexdigest()[:8] if self.path.strip("/") else ""
        return f"{self.scheme}://{self.hosts.lower()}{digest}"

    def invalid(self, problem: str, hint: str = "") -> UsageError:
        """Return the error for a URL with this problem, such as "has no database"."""
        hint = f"Write it as {self.form}. {hint}".strip()
        return UsageError(f"the {self.scheme}:// URL {problem}.", code="destination.invalid_url", hint=hint)

    def __repr__(self) -> str:
        return f"DestinationUrl({self.scheme}://...)"


def split_options(destination: str) -> tuple[str, dict[str, str]]:
    """Return the text before the first `?`, and the decoded options after it."""
    where, _, query = destination.partition("?")
    return where, parse_options(query, "a destination", "destination.invalid_url")
