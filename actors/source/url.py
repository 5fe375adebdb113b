"""The URL of a source. No message here repeats a part of the URL that could be a password."""

import os
import re
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes

from tailrace.protocol import table_filter
from tailrace.protocol.errors import UsageError

SCHEMES = ("mysql", "mariadb")
TLS_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_FILE_OPTIONS = ("ssl-ca", "ssl-cert", "ssl-key")
_OPTIONS = ("ssl-mode", *_FILE_OPTIONS)
_FORM = "Write it as mysql://user:password@host:port/database, with %40 for @, %2F for / and %25 for % inside a part."
_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+(?:%[\w.-]+)?)\]|([\w.-]+))(?::([0-9]{1,5}))?")


class Host(NamedTuple):
    name: str
    port: int = 3306

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


class Tls(NamedTuple):
    mode: str = "PREFERRED"
    ca: str | None = None
    cert: str | None = None
    key: str | None = None


class SourceUrl(NamedTuple):
    user: str
    password: bytes
    hosts: tuple[Host, ...]
    database: str | None = None
    tls: Tls = Tls()

    @classmethod
    def parse(cls, url: str, password: str | None = None) -> "SourceUrl":
        """`password` is one given apart from the URL, taken as it is."""
        scheme, found, rest = url.partition("://")
        if not found or scheme.lower() not in SCHEMES:
            raise UsageError(f"the source is not a mysql:// URL.\n{_FORM}")
        # The last @ ends the password, so most passwords need no escapes.
        login, _, rest = rest.rpartition("@")
        user, _, written = login.partition(":")
        if not user:
            raise UsageError(f"the source's URL names no user.\n{_FORM}")
        if re.search(r"@.*[/?]", login, re.DOTALL) or "/" in user:
            raise UsageError(f"the source's URL has an @ that leaves unclear where the host starts.\n{_FORM}")
        if written and password is not None:
            raise UsageError("a password is given both in the source's URL and apart from it. Leave one out.")
        rest, _, query = rest.partition("?")
        hosts, _, database = rest.partition("/")
        secret = unquote_to_bytes(_bytes(written)) if password is None else _bytes(password)
        return cls(
            _name(user, "user"),
            secret,
            tuple(map(_host, hosts.split(","))),
            _name(database.removesuffix("/"), "database") or None,
            _tls(query),
        )

    @property
    def default_tables(self) -> str:
        """The pattern that holds when none is given: the URL's database, or with none, all."""
        return f"{table_filter.quote(self.database)}.*" if self.database else ""

    def __str__(self) -> str:
        """Without the password and the options."""
        database = f"/{quote(self.database, safe='')}" if self.database else ""
        return f"mysql://{quote(self.user, safe='')}@{','.join(map(str, self.hosts))}{database}"

    def __repr__(self) -> str:
        return f"Source({str(self)!r})"


def _bytes(text: str) -> bytes:
    """Bytes of a command line that are not UTF-8 stay as they were."""
    return text.encode("utf-8", "surrogateescape")


def _name(text: str, what: str) -> str:
    try:
        name = unquote_to_bytes(_bytes(text)).decode()
    except UnicodeDecodeError:
        raise UsageError(f"the {what} in the source's URL is not UTF-8.\n{_FORM}") from None
    if re.search(r"[\x00-\x1f\x7f]", name):
        raise UsageError(f"the {what} in the source's URL has a control character.\n{_FORM}")
    return name


def _host(text: str) -> Host:
    match = _HOST.fullmatch(text)
    if not match or not 0 < int(match[3] or 3306) < 65536:
        raise UsageError(
            f"the source's URL has no valid host and port (an IPv6 address goes in brackets: [::1]:3306).\n{_FORM}"
        )
    return Host(match[2] or match[1].replace("%25", "%"), int(match[3] or 3306))


def _tls(query: str) -> Tls:
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        written, found, value = pair.partition("=")
        name = written.lower().replace("_", "-")
        if name not in _OPTIONS:
            shown = f" {written!r}" if found else ""
            raise UsageError(f"the source's URL has an unknown option{shown}. It takes {', '.join(_OPTIONS)}.")
        if name in options or not value:
            raise UsageError(f"the source's URL must give {name} one value.")
        options[name] = unquote(value)
    ca, cert, key = (os.path.expanduser(options[name]) if name in options else None for name in _FILE_OPTIONS)
    mode = options.get("ssl-mode", "VERIFY_CA" if ca else "PREFERRED").upper().replace("-", "_")
    if mode not in TLS_MODES:
        raise UsageError(f"ssl-mode in the source's URL must be one of {', '.join(TLS_MODES)}.")
    if ca and not mode.startswith("VERIFY"):
        raise UsageError(f"ssl-mode={mode} would ignore ssl-ca. Write ssl-mode=VERIFY_CA, or leave ssl-ca out.")
    if mode == "VERIFY_CA" and not ca:
        raise UsageError("ssl-mode=VERIFY_CA needs ssl-ca=FILE, the certificate of whoever signed the server's.")
    if key and not cert:
        raise UsageError("ssl-key needs ssl-cert, the certificate that the key belongs to.")
    if cert and mode == "DISABLED":
        raise UsageError("ssl-mode=DISABLED would ignore ssl-cert. Leave one of them out.")
    return Tls(mode, ca, cert, key)
