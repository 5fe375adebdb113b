"""The URL of an Iceberg destination."""

import math
import os
import re
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from tailrace.actors.sinks.arrow import ARROW_TABLE_OPTIONS
from tailrace.actors.sinks.options import COMMIT_EVERY, choice, commit_every, invalid_option, option, reject_unknown
from tailrace.actors.sinks.tables.settings import TableSettings, check_template
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.protocol import quantities

_FORM = "iceberg:///ABSOLUTE/FOLDER, iceberg://./FOLDER, or iceberg://NAME for a catalog in pyiceberg's configuration"
_OPTIONS = (*ARROW_TABLE_OPTIONS, "namespace", COMMIT_EVERY, "deletes", "expire-after")


class IcebergUrl(NamedTuple):
    """A parsed iceberg:// URL. It has either a folder or a catalog's name. Its text identifies the destination."""

    folder: str
    catalog: str
    settings: TableSettings
    namespace: str
    commit_every: float
    rewrites: bool
    """Whether data files are rewritten, so that no table has a delete file."""
    expire_after: float
    """The seconds for which a snapshot is kept after the next one. It is infinite if Tailrace expires none."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Check and split a URL."""
        url = DestinationUrl.parse(text, _FORM)
        url.require_printable()
        reject_unknown(options := url.options(), _OPTIONS, "the iceberg:// URL")
        if url.user or url.password:
            raise url.invalid("has a login", "Put credentials into pyiceberg's configuration.")
        folder = catalog = ""
        if url.hosts in ("", ".", "..", "~") and url.path.strip("/"):
            folder = os.path.abspath(os.path.expanduser(url.hosts + unquote(url.path)))
            if re.search(r"[\0-\x1f?#\ufffd]", folder):
                raise url.invalid("has a folder whose path contains ?, # or a control character")
        elif re.fullmatch(r"\w[\w.-]*", url.hosts) and not url.path.strip("/"):
            catalog = url.hosts
        else:
            raise url.invalid("names neither a folder nor a catalog")
        if "{table}" in (namespace := check_template("namespace", options.get("namespace", "{db}"))) or not namespace:
            raise invalid_option("namespace", "takes a name, with no placeholder but {db}")
        expiry = option(
            options, "expire-after", lambda value: math.inf if value == "never" else quantities.duration(value)
        )
        return cls(
            folder,
            catalog,
            TableSettings.parse(options),
            namespace,
            commit_every(options),
            rewrites=choice(options, "deletes", "position", "rewrite") == "rewrite",
            expire_after=3600.0 if expiry is None else expiry,
        )

    @property
    def own_namespace(self) -> str:
        """The namespace of the table that holds the checkpoints."""
        return "tailrace" if "{" in self.namespace else self.namespace

    def __str__(self) -> str:
        tail = "" if "{" in self.namespace else f"?namespace={quote(self.namespace, safe='')}"
        return f"iceberg://{self.catalog or self.folder}{tail}"
