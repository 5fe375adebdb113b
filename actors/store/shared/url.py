"""The URL of a state database. No error here repeats a part that could be a password."""

import os
import re
from typing import NamedTuple, Self
from urllib.parse import quote, unquote, unquote_to_bytes

from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.quantities import duration
from tailrace.protocol.urls import HostPort

DEFAULT_NAME = "tailrace"
_KINDS = {"postgresql": "postgresql", "postgres": "postgresql", "mysql": "mysql", "mariadb": "mysql"}
_PORTS = {"postgresql": 5432, "mysql": 3306}
_OWN_OPTIONS = ("name", "lease", "password-file", "schema")
_DRIVER_OPTIONS = {
    "postgresql": ("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "host", "passfile"),
    "mysql": ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"),
}
_SECRET_OPTIONS = ("sslpassword",)
_DEFAULT_LEASE, _MIN_LEASE, _MAX_LEASE = "5s", 1, 3600
_FORM = (
    "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, or the same with mysql://. "
    "Inside a part, write @ as %40, / as %2F, ? as %3F and % as %25."
)


class StateUrl(NamedTuple):
    """A parsed `--state` URL. Its text has no password, and is otherwise a URL for the same stream."""

    kind: str
    """Either postgresql or mysql."""
    user: str
    password: bytes
    address: HostPort
    database: str
    options: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Check and split a URL. The last @ ends the password, so most passwords need no escapes."""
        scheme, _, rest = text.partition("://")
        if not (kind := _KINDS.get(scheme.lower())):
            raise _invalid("does not start with postgresql://, mysql:// or mariadb://")
        login, _, rest = rest.rpartition("@")
        if re.search(r"^[^:]*[/?]|@.*[/?]|\?.*=", login, re.S):
            raise _invalid("has an @ that makes it unclear where the host starts")
        user, _, password = login.partition(":")
        rest, _, query = rest.partition("?")
        host, _, database = rest.partition("/")
        try:
            address = HostPort.parse(host.replace("%25", "%"), _PORTS[kind])
        except ValueError:
            raise _invalid("does not have exactly one valid host and port") from None
        secret = unquote_to_bytes(os.fsencode(password))
        url = cls(kind, _text(user), secret, address, _text(database.removesuffix("/")), _options(kind, query))
        url._check()
        return url

    def _check(self) -> None:
        if not self.database:
            raise _invalid("names no database")
        if self.kind == "mysql" and not self.user:
            raise _invalid("names no user")
        if self.password and self.option("password-file"):
            raise _invalid("has both a password and password-file", "Leave one of them out.")
        if not re.fullmatch(r"\w[\w.-]{0,63}", self.name, re.ASCII):
            raise _invalid("has an invalid name", "Use up to 64 letters, digits, dots, dashes or underscores.")
        try:
            is_valid = _MIN_LEASE <= self.lease <= _MAX_LEASE
        except ValueError:
            is_valid = False
        if not is_valid:
            raise _invalid("has an invalid lease", "Give a duration from 1s to 1h, as in lease=5s.")

    def option(self, name: str, default: str = "") -> str:
        """Return the value of an option."""
        return dict(self.options).get(name, default)

    @property
    def name(self) -> str:
        """The key of the stream among those in the database."""
        return self.option("name", DEFAULT_NAME)

    @property
    def lease(self) -> float:
        """The seconds for which a lease lasts after its last renewal."""
        return duration(self.option("lease", _DEFAULT_LEASE))

    @property
    def driver_options(self) -> dict[str, str]:
        """The options that are the database driver's, such as those for TLS."""
        return {name: value for name, value in self.options if name not in _OWN_OPTIONS}

    def read_password(self) -> bytes:
        """Return the password. Its file is read at each call, so that it can change while a run waits."""
        if not (path := self.option("password-file")):
            return self.password
        try:
            with open(os.path.expanduser(path), "rb") as file:
                return file.read(4096).rstrip(b"\r\n")
        except OSError as error:
            message = f"the password-file {path} of the state database cannot be read: {error.strerror}."
            raise TailraceError(message, code="state.refused", hint="Check its path and its permissions.") from None

    def __str__(self) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        query = "&".join(f"{name}={quote(value)}" for name, value in self.options if name not in _SECRET_OPTIONS)
        return f"{self.kind}://{user}{self.address}/{quote(self.database, safe='')}{'?' if query else ''}{query}"

    def __repr__(self) -> str:
        return f"StateUrl({str(self)!r})"


def _invalid(problem: str, hint: str = _FORM) -> UsageError:
    return UsageError(f"the state database's URL {problem}.", code="state.invalid_url", hint=hint)


def _text(written: str) -> str:
    if re.search(r"[\0-\x1f\x7f\ud800-\udfff]", text := unquote(written, errors="surrogateescape")):
        raise _invalid("has a control character, or a byte that is not UTF-8")
    return text


def _options(kind: str, query: str) -> tuple[tuple[str, str], ...]:
    """An unknown option is not quoted, since it could be the rest of a password."""
    known = [name for name in (*_OWN_OPTIONS, *_DRIVER_OPTIONS[kind]) if name != "schema" or kind == "postgresql"]
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        written, _, value = pair.partition("=")
        if (name := written.lower().replace("_", "-")) not in known:
            raise _invalid("has an unknown option", f"The options are {', '.join(known)}.")
        if name in options or not value:
            raise _invalid(f"repeats {name} or leaves it empty", f"Give {name} exactly one value.")
        options[name] = _text(value)
    return tuple(options.items())
