"""The URL of a Parquet destination."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple, Self
from urllib.parse import unquote

from tailrace.actors.sinks.options import COMMIT_EVERY, choice, commit_every, invalid_option, option, reject_unknown
from tailrace.actors.sinks.tables.settings import TableSettings
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.protocol import quantities
from tailrace.protocol.tables.values import AS_BOOLEAN, AS_TEXT, AS_UUID

_FORM = "parquet:///ABSOLUTE/FOLDER, parquet://./FOLDER or parquet+s3://BUCKET/PREFIX"
_OPTIONS = (COMMIT_EVERY, "compression", AS_TEXT, AS_BOOLEAN, AS_UUID, "zero-dates", "takeover")
_S3_OPTIONS = ("endpoint", "region", "timeout")
_ENDPOINT = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?(?:/[\w./-]*)?", re.I | re.A)


class S3Options(NamedTuple):
    """How to reach S3. Where a field is None, the environment decides."""

    endpoint: str | None
    region: str | None
    timeout: float

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Read the options of a parquet+s3:// URL."""
        if (endpoint := options.get("endpoint")) is not None and not _ENDPOINT.fullmatch(endpoint):
            raise invalid_option("endpoint", "takes http://HOST:PORT or https://HOST:PORT")
        if (region := options.get("region")) is not None and not re.fullmatch(r"[\w-]+", region, re.A):
            raise invalid_option("region", "takes a name such as eu-west-1")
        if (timeout := option(options, "timeout", quantities.duration)) is not None and not 1 <= timeout <= 3600:
            raise invalid_option("timeout", "takes a duration from 1s to 1h")
        return cls(endpoint, region, timeout or 30.0)


class ParquetUrl(NamedTuple):
    """A parsed parquet:// or parquet+s3:// URL. Its text identifies the destination."""

    root: str
    """An absolute path or, with `s3`, BUCKET/PREFIX."""
    s3: S3Options | None
    settings: TableSettings
    """The options that it shares with table destinations."""
    commit_every: float
    compression: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Check and split a URL that has one of this package's schemes."""
        url = DestinationUrl.parse(text, _FORM)
        is_s3 = url.scheme == "parquet+s3"
        # A secret key may contain a slash, which would make the rest of the login look like a prefix.
        if url.user or url.password or (is_s3 and ":" in url.hosts and "@" in url.path):
            raise url.invalid("has a login", "For S3, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a role.")
        path = unquote(url.path, errors="surrogateescape")
        url._replace(path=path).require_printable()
        options = url.options()
        reject_unknown(options, _OPTIONS + _S3_OPTIONS * is_s3, f"a {url.scheme}:// destination")
        return cls(
            _bucket_and_prefix(url, path) if is_s3 else _folder(url, path),
            S3Options.parse(options) if is_s3 else None,
            TableSettings.parse(options),
            commit_every(options),
            choice(options, "compression", "zstd", "snappy", "gzip", "none"),
        )

    def __str__(self) -> str:
        return f"parquet{'+s3' if self.s3 else ''}://{self.root}"


def _folder(url: DestinationUrl, path: str) -> str:
    if url.hosts not in ("", ".", "..", "~") or not path.strip("/"):
        raise url.invalid("names no folder")
    return os.path.abspath(os.path.expanduser(url.hosts + re.sub("^/+", "/", path)))


def _bucket_and_prefix(url: DestinationUrl, path: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{1,254}", url.hosts, re.A):
        raise url.invalid("names no valid bucket", "Give a server's address with ?endpoint=http://HOST:PORT.")
    if (prefix := path.strip("/")) and {"", ".", ".."} & set(prefix.split("/")):
        raise url.invalid("has a prefix with an empty part, or with . or .. as a part")
    return f"{url.hosts}/{prefix}".rstrip("/")
