"""This module parses a mysql:// URL. No error repeats a part of the URL that could be a password."""

import os
import re
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes

from tailrace.protocol import table_filter
from tailrace.protocol.errors import UsageError
from tailrace.protocol.urls import HostPort

SCHEMES = ("mysql", "mariadb")
TLS_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_FILE_OPTIONS = ("ssl-ca", "ssl-cert", "ssl-key")
_OPTIONS = ("ssl-mode", *_FILE_OPTIONS)
_URL_HINT = "Write mysql://user:password@host:port/database, with %40 for @, %2F for / and %25 for % inside a part."


class Tls(NamedTuple):
    """The URL's ssl-mode, and the paths of its ssl-ca, ssl-cert and ssl-key."""

    mode: str = "PREFERRED"
    ca: str | None = None
    cert: str | None = None
    key: str | None = None


class SourceUrl(NamedTuple):
    """A parsed mysql:// URL. Its hosts are tried in order."""

    user: str
    password: bytes
    hosts: tuple[HostPort, ...]
    database: str | None = None
    tls: Tls = Tls()

    @classmethod
    def parse(cls, url: str, password: str | None = None, *, role: str = "source") -> "SourceUrl":
        """Parse a URL. A separate `password` is not unescaped. `role`, source or destination, names it in errors."""
        scheme, found, rest = url.partition("://")
        if not found or scheme.lower() not in SCHEMES:
            raise _invalid(role, "does not start with mysql://")
        # The last @ ends the password, so most passwords need no escapes.
        login, _, rest = rest.rpartition("@")
        user, _, written = login.partition(":")
        if not user:
            raise _invalid(role, "names no user")
        if re.search(r"@.*[/?]", login, re.DOTALL) or "/" in user:
            raise _invalid(role, "has an @ that makes it unclear where the host starts")
        if written and password is not None:
            raise _invalid(role, "has a password, and another is given separately", "Leave one of the passwords out.")
        rest, _, query = rest.partition("?")
        hosts, _, database = rest.partition("/")
        secret = unquote_to_bytes(_bytes(written)) if password is None else _bytes(password)
        user, addresses = _name(user, "user", role), tuple(_host(host, role) for host in hosts.split(","))
        database = _name(database.removesuffix("/"), "database", role)
        return cls(user, secret, addresses, database or None, _tls(query, role))

    @property
    def default_tables(self) -> str:
        """The table pattern that applies when none is given: the URL's database, or else all tables."""
        return f"{table_filter.quote(self.database)}.*" if self.database else ""

    def __str__(self) -> str:
        """Return the URL without its password and options."""
        database = f"/{quote(self.database, safe='')}" if self.database else ""
        return f"mysql://{quote(self.user, safe='')}@{','.join(map(str, self.hosts))}{database}"

    def __repr__(self) -> str:
        return f"SourceUrl({str(self)!r})"


def _bytes(text: str) -> bytes:
    """Encode text, keeping any bytes of a command line that were not UTF-8."""
    return text.encode("utf-8", "surrogateescape")


def _invalid(role: str, problem: str, hint: str = _URL_HINT, kind: str = "invalid_url") -> UsageError:
    return UsageError(f"the {role}'s URL {problem}.", code=f"{role}.{kind}", hint=hint)


def _name(text: str, what: str, role: str) -> str:
    try:
        name = unquote_to_bytes(_bytes(text)).decode()
    except UnicodeDecodeError:
        raise _invalid(role, f"has a {what} name that is not UTF-8") from None
    if re.search(r"[\x00-\x1f\x7f]", name):
        raise _invalid(role, f"has a control character in its {what} name")
    return name


def _host(text: str, role: str) -> HostPort:
    try:
        return HostPort.parse(text.replace("%25", "%"), 3306)
    except ValueError:
        hint = f"{_URL_HINT}\nPut an IPv6 address in brackets: [::1]:3306."
        raise _invalid(role, "has no valid host and port", hint) from None


def _tls(query: str, role: str) -> Tls:
    invalid = partial(_invalid, role, kind="invalid_option")
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        written, found, value = pair.partition("=")
        name = written.lower().replace("_", "-")
        if name not in _OPTIONS:
            problem = "has an unknown option" + (f" {written!r}" if found else "")
            raise _invalid(role, problem, f"The options are {', '.join(_OPTIONS)}.", "unknown_option")
        if name in options or not value:
            raise invalid(f"repeats {name} or leaves it empty", f"Give {name} exactly one value.")
        options[name] = unquote(value)
    ca, cert, key = (os.path.expanduser(options[name]) if name in options else None for name in _FILE_OPTIONS)
    mode = options.get("ssl-mode", "VERIFY_CA" if ca else "PREFERRED").upper().replace("-", "_")
    if mode not in TLS_MODES:
        raise invalid("has an unknown ssl-mode", f"Use one of {', '.join(TLS_MODES)}.")
    if ca and not mode.startswith("VERIFY"):
        raise invalid(f"has ssl-mode={mode}, which ignores ssl-ca", "Write ssl-mode=VERIFY_CA, or leave ssl-ca out.")
    if mode == "VERIFY_CA" and not ca:
        raise invalid("has ssl-mode=VERIFY_CA without a CA", "Add ssl-ca=FILE, the certificate of the server's CA.")
    if key and not cert:
        raise invalid("has ssl-key without a certificate", "Add ssl-cert=FILE, the certificate for that key.")
    if cert and mode == "DISABLED":
        raise invalid("has ssl-mode=DISABLED, which ignores ssl-cert", "Leave one of them out.")
    return Tls(mode, ca, cert, key)
