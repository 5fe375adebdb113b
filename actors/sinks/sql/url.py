"""The URL of a replica, and its settings. No message here repeats a part that could be a password."""

import os
import re
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import quote, unquote

from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.errors import UsageError

_KINDS = {"postgres": "postgresql", "mariadb": "mysql"}
_CHOICES = {
    "takeover": ("false", "true"),
    "zero-dates": ("halt", "null"),
    "nul": ("halt", "drop", "replace"),
    "stale": ("halt", "accept"),
}
_COMMON = ("table", "as-text", "takeover", "stale")
_SETTINGS = {"sqlite": _COMMON, "mysql": _COMMON, "postgresql": (*_COMMON, "schema", "zero-dates", "nul")}
_DRIVER_OPTIONS = {
    "sqlite": (),
    "mysql": ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"),
    "postgresql": ("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "host", "passfile", "password"),
}
_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*))(?::([0-9]{1,5}))?")


class TableSettings(NamedTuple):
    table: str = "{table}"
    schema: str = "{db}"
    as_text: str = ""
    takeover: str = "false"
    zero_dates: str = "halt"
    nul: str = "halt"
    stale: str = "halt"

    def wants_text(self, db: str, table: str, column: str) -> bool:
        name = f"{db}.{table}.{column}"
        return any(name == each or fnmatchcase(name, each) for each in self.as_text.split(","))


def filled(template: str, db: str, table: str) -> str:
    return re.sub(r"\{(db|table)\}", lambda found: db if found[1] == "db" else table, template)


class SqlUrl(NamedTuple):
    kind: str
    place: str
    """The host and port."""
    database: str
    """In SQLite, the file's path."""
    settings: TableSettings
    login: SourceUrl | None = None
    """For MySQL."""
    libpq: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, url: str) -> "SqlUrl":
        scheme, _, rest = url.partition("://")
        kind = _KINDS.get(scheme.lower(), scheme.lower())
        if kind not in _SETTINGS:
            raise UsageError("a replica is a sqlite:///, postgresql:// or mysql:// URL.")
        # As in a source's URL, the last @ ends the password.
        login, _, rest = ("", "", rest) if kind == "sqlite" else rest.rpartition("@")
        if re.search(r"@.*[/?]", login, re.S) or re.search(r"\?.*=", login, re.S) or "/" in login.partition(":")[0]:
            raise UsageError(f"the {kind}:// URL has an @ that leaves unclear where the host starts. Write it as %40.")
        rest, _, query = rest.partition("?")
        settings, options = _options(kind, query)
        host, _, database = rest.partition("/")
        if kind == "mysql":
            return cls._mysql(f"mysql://{login}@{rest}", settings, options)
        database = unquote(database)
        if "\0" in database:
            raise UsageError(f"the {kind}:// URL has a NUL in it.")
        if kind == "sqlite":
            if host or database in ("", ":memory:"):
                raise UsageError("write a SQLite replica as sqlite:///copy.db, or sqlite:////var/lib/copy.db from /.")
            return cls(kind, "", os.path.expanduser(database), settings)
        found = _HOST.fullmatch(host)
        if not found or not database or not 0 < int(found[3] or 5432) < 65536:
            raise UsageError("write a PostgreSQL replica as postgresql://user:password@host:port/database.")
        user, _, password = map(unquote, login.partition(":"))
        given = {"host": found[1] or found[2], "port": found[3], "user": user, "password": password, "dbname": database}
        given |= options
        libpq = tuple((name, value) for name, value in given.items() if value)
        return cls(kind, f"{quote(given['host'], safe=':')}:{found[3] or 5432}", database, settings, libpq=libpq)

    @classmethod
    def _mysql(cls, url: str, settings: TableSettings, options: dict[str, str]) -> "SqlUrl":
        try:
            login = SourceUrl.parse(url + "?" + "&".join(f"{name}={quote(value)}" for name, value in options.items()))
        except UsageError as error:
            raise UsageError(str(error).replace("the source", "the replica")) from None
        return cls("mysql", ",".join(map(str, login.hosts)), login.database or "", settings, login)

    def __str__(self) -> str:
        """What tells one replica from another; without the user and the password."""
        schema = self.settings.schema
        tail = "" if "{" in schema else f"?schema={quote(schema, safe='')}"
        return f"{self.kind}://{self.place}/{quote(self.database)}{tail}"

    def __repr__(self) -> str:
        return f"Address({str(self)!r})"


def _options(kind: str, query: str) -> tuple[TableSettings, dict[str, str]]:
    given: dict[str, str] = {}
    known = (*_SETTINGS[kind], *_DRIVER_OPTIONS[kind])
    for pair in filter(None, query.split("&")):
        written, _, value = pair.partition("=")
        name, value = written.lower().replace("_", "-"), unquote(value)
        if name not in known:
            raise UsageError(f"the {kind}:// URL has an unknown option. It takes {', '.join(known)}.")
        if name in given or not value or "\0" in value:
            raise UsageError(f"the {kind}:// URL must give {name} one value.")
        if value not in _CHOICES.get(name, (value,)):
            raise UsageError(f"{name} in the {kind}:// URL takes one of: {', '.join(_CHOICES[name])}.")
        given[name] = value
    settings = TableSettings(**{name.replace("-", "_"): given.pop(name) for name in _SETTINGS[kind] if name in given})
    if "{table}" not in settings.table or re.search("[{}]", filled(settings.table + settings.schema, "", "")):
        raise UsageError("table and schema in a replica's URL take {db} and {table}, as in table={db}_{table}.")
    return settings, given
