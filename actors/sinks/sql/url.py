"""The URL of a SQL destination. No message here repeats a part that could be a password."""

import os
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from tailrace.actors.sinks.options import choice, invalid_option, reject_unknown
from tailrace.actors.sinks.tables.settings import TABLE_OPTIONS, TableSettings, check_template
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.actors.source.url import SourceUrl

_KINDS = {"postgres": "postgresql", "mariadb": "mysql"}
_SQLITE_FORM = "sqlite:///copy.db, or sqlite:////var/lib/copy.db for an absolute path"
_OWN_OPTIONS = {"postgresql": ("schema", "zero-dates", "nul")}
_DRIVER_OPTIONS = {
    "sqlite": (),
    "mysql": ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"),
    "postgresql": ("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "host", "passfile", "password"),
}
_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*))(?::([0-9]{1,5}))?")
"""Unlike `HostPort`, this allows an empty host, for which libpq has a default."""


class SqlUrl(NamedTuple):
    """A parsed sqlite://, postgresql:// or mysql:// URL. Its text identifies the destination, and has no login."""

    kind: str
    address: str
    database: str
    """In SQLite, the file's path."""
    settings: TableSettings
    mysql_login: SourceUrl | None = None
    libpq: tuple[tuple[str, str], ...] = ()
    schema: str = "{db}"
    nul: str = "halt"

    @classmethod
    def parse(cls, text: str) -> "SqlUrl":
        """Check and split a URL that has one of this package's schemes."""
        scheme = text.partition("://")[0].lower()
        kind = _KINDS.get(scheme, scheme)
        form = _SQLITE_FORM if kind == "sqlite" else f"{kind}://USER:PASSWORD@HOST:PORT/DATABASE"
        url = DestinationUrl.parse(text, form, raw_password=kind != "sqlite")
        options, database = _read_options(kind, url), unquote(url.path[1:])
        settings = TableSettings.parse(options)
        driver = {name: value for name, value in options.items() if name in _DRIVER_OPTIONS[kind]}
        if "\0" in database:
            raise url.invalid("has a NUL character")
        if kind == "sqlite":
            if not text.startswith("://" + url.path, len(scheme)) or database in ("", ":memory:"):
                raise url.invalid("names no file")
            return cls(kind, "", os.path.expanduser(database), settings)
        if kind == "mysql":
            query = "&".join(f"{name}={quote(value)}" for name, value in driver.items())
            plain = f"mysql://{url.user}:{url.password}@{url.hosts}{url.path}?{query}"
            login = SourceUrl.parse(plain, role="destination")
            if len(login.hosts) > 1:
                raise url.invalid("has more than one host")
            return cls(kind, str(login.hosts[0]), login.database or "", settings, login)
        found = _HOST.fullmatch(url.hosts)
        if not found or not database or not 0 < int(found[3] or 5432) < 65536:
            raise url.invalid("has no valid host, port and database")
        user, password = unquote(url.user), unquote(url.password)
        given = {"host": found[1] or found[2], "port": found[3], "user": user, "password": password, "dbname": database}
        given |= driver
        return cls(
            *(kind, f"{quote(given['host'], safe=':')}:{found[3] or 5432}", database, settings),
            libpq=tuple((name, value) for name, value in given.items() if value),
            schema=check_template("schema", options.get("schema", "{db}")),
            nul=choice(options, "nul", "halt", "drop", "replace"),
        )

    def __str__(self) -> str:
        tail = "" if "{" in self.schema else f"?schema={quote(self.schema, safe='')}"
        return f"{self.kind}://{self.address}/{quote(self.database)}{tail}"

    def __repr__(self) -> str:
        return f"SqlUrl({str(self)!r})"


def _read_options(kind: str, url: DestinationUrl) -> dict[str, str]:
    """An option's name is checked before any error quotes it, since it could be the rest of a password."""
    known, options = (*TABLE_OPTIONS, *_OWN_OPTIONS.get(kind, ()), *_DRIVER_OPTIONS[kind]), {}
    for pair in filter(None, url.query.split("&")):
        written, _, value = pair.partition("=")
        name, value = written.lower().replace("_", "-"), unquote(value)
        reject_unknown([name], known, f"the {kind}:// URL", quote=False)
        if name in options or not value or "\0" in value:
            raise invalid_option(name, "must have one value")
        options[name] = value
    return options
