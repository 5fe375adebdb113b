"""The URL of a ClickHouse destination. No message here repeats a part that could be a password."""

from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from tailrace.actors.sinks.arrow import ARROW_TABLE_OPTIONS
from tailrace.actors.sinks.clickhouse.layout import PARTITION_BY, SETTINGS, LayoutOptions
from tailrace.actors.sinks.options import COMMIT_EVERY, TLS_OPTIONS, commit_every, invalid_option, reject_unknown
from tailrace.actors.sinks.tables.settings import TableSettings
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.protocol.urls import HostPort

_OWN_OPTIONS = (COMMIT_EVERY, f"{PARTITION_BY}TABLE", f"{SETTINGS}TABLE", "password-file", *TLS_OPTIONS)


class ClickHouseUrl(NamedTuple):
    """A parsed clickhouse:// or clickhouses:// URL. Its text identifies the destination, and has no login."""

    address: HostPort
    database: str
    """The database of all tables. If it is empty, each table is in one named as in the source."""
    uses_tls: bool
    user: str
    password: str
    options: dict[str, str]
    settings: TableSettings
    layouts: LayoutOptions
    commit_every: float
    """By default a second, since each insert makes a part that ClickHouse must merge."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Check and split a URL. The files that it names are not read."""
        form = "clickhouse://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS"
        url = DestinationUrl.parse(text, form, raw_password=True)
        url.require_printable()
        uses_tls, options, database = url.scheme == "clickhouses", url.options(), unquote(url.path[1:])
        address = url.address(8443 if uses_tls else 8123)
        if "/" in url.path[1:] or not database.isprintable():
            raise url.invalid("has a path that is not the name of a database")
        plain = (key for key in options if not key.startswith((PARTITION_BY, SETTINGS)))
        reject_unknown(plain, (*ARROW_TABLE_OPTIONS, *_OWN_OPTIONS), f"the {url.scheme}:// URL", quote=False)
        if url.password and "password-file" in options:
            raise invalid_option("password-file", "is given together with a password", "Remove one of them.")
        if not uses_tls and (unused := options.keys() & TLS_OPTIONS):
            raise invalid_option(min(unused), "has no effect with clickhouse://", "Write clickhouses://, or remove it.")
        if "ssl-key" in options and "ssl-cert" not in options:
            raise invalid_option("ssl-key", "needs ssl-cert")
        login = unquote(url.user) or "default", unquote(url.password)
        settings, layouts = TableSettings.parse(options), LayoutOptions.parse(options)
        return cls(address, database, uses_tls, *login, options, settings, layouts, commit_every(options, default=1.0))

    @property
    def own_database(self) -> str:
        """The database of the metadata record, and of the tables that wait for a commit."""
        return self.database or "tailrace"

    def __str__(self) -> str:
        return f"clickhouse://{self.address}/{quote(self.database, safe='')}".removesuffix("/")

    def __repr__(self) -> str:
        return f"ClickHouseUrl({str(self)!r})"
