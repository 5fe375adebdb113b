"""Parses a file destination, and warns of a path that was probably not meant as a file of JSON lines."""

import logging
import os
import re
from pathlib import PurePath
from urllib.parse import quote, unquote

from tailrace.actors.sinks.registry import SCHEMES
from tailrace.actors.sinks.url import split_options
from tailrace.protocol.errors import UsageError, command
from tailrace.protocol.state.store_metadata import STANDARD_OUTPUT

logger = logging.getLogger(__name__)

_SQLITE = "db db3 s3db sl3 sqlite sqlite3"
_OTHER_TYPES = {
    "CSV": "csv tsv psv",
    "spreadsheets": "xls xlsx ods",
    "SQL dumps": "sql dump",
    "such database files": "duckdb ddb mdb accdb dbf fdb rdb",
    "such columnar files": "orc arrow arrows feather ipc lance h5 hdf5",
    "such encodings": "avro msgpack bson cbor pb protobuf pkl pickle xml yaml yml",
    "archives": "zip tar tgz tbz2 txz 7z rar",
}
_COMPRESSED = "gz gzip bz2 xz zst zstd lz4 lz lzma lzo br sz snappy z"
_ALIASES = {"sqlite3": "sqlite", "pg": "postgresql", "psql": "postgresql", "pgsql": "postgresql", "webhook": "https"}
_WORDS = {"stdout": "-", "console": "-", "null": "none", "none": "none"}
_PORTS = {"80": "http", "443": "https", "3306": "mysql", "5432": "postgresql", "6379": "redis", "9092": "kafka"}
_FORMS = {
    "sqlite": "sqlite:///PATH",
    "parquet": "parquet://./FOLDER",
    "parquet+s3": "parquet+s3://BUCKET/PREFIX",
    **{kind: f"{kind}://USER:PASSWORD@HOST/DATABASE" for kind in ("postgresql", "postgres", "mysql", "mariadb")},
}

_SCHEME = re.compile(r"([a-z][a-z0-9+]*)(\Z|[;.]?//|:[/\\]|:)", re.I)
_ADDRESS = re.compile(r"(?:[^/]*@)?(?:[\w.-]+|\[[0-9a-f:]+\]):([0-9]{2,5})(?:[/,?]|\Z)", re.I)
_HOST = re.compile(r"[^/]+:[^/]*@|(localhost|[0-9.]{7,15}|[\w.-]+\.(com|net|org|io|dev|app|cloud|internal))/", re.I)


def parse(url: str) -> tuple[str | None, dict[str, str]]:
    """Return the path, which is None for standard output, and the options. A path without `file:` is literal."""
    if url.partition("?")[0] == STANDARD_OUTPUT:
        return None, split_options(url)[1]
    if not url.startswith("file:"):
        if "=" in url.partition("?")[2]:
            hint = "Write it as file:PATH?NAME=VALUE. In PATH, write ? as %3F."
            raise UsageError("a file with options must start with file:.", code="destination.invalid_url", hint=hint)
        return url, {}
    where, options = split_options(url.removeprefix("file:"))
    path = unquote(where.removeprefix("//") if where.startswith("///") else where, errors="surrogateescape")
    if not path or path.startswith("//") or "\0" in path:
        hint = "Write it as file:changes.jsonl or file:/var/lib/changes.jsonl."
        raise UsageError("the file: URL has no valid path.", code="destination.invalid_url", hint=hint)
    return os.path.expanduser(path), options


def warn_if_misleading(path: str, *, is_bare: bool) -> None:
    """Log a warning if a path without `file:` looks like a mistyped URL, or if its suffix names another format."""
    if is_bare and (intended := _intended_url(path)):
        # The path is not shown, because a mistyped URL may contain a password.
        text = "an entry of --to is taken as the path of a file of JSON lines"
        logger.warning("%s. You probably meant %s. If it is a file, start its path with ./", text, intended)
    elif hint := _suffix_hint(path):
        logger.warning("%s gets plain JSON lines, whatever its name says. %s", path, hint)


def _intended_url(destination: str) -> str | None:
    if destination.lower() in _WORDS:
        return _WORDS[destination.lower()]
    if address := _ADDRESS.match(destination):
        return _form(_PORTS.get(address[1]))
    if scheme := _SCHEME.match(destination):
        name = _ALIASES.get(scheme[1].lower(), scheme[1].lower())
        if name in SCHEMES or "/" in scheme[2]:
            return _form(name if name in SCHEMES else None)
    return _form(None) if _HOST.match(destination) else None


def _form(scheme: str | None) -> str:
    if scheme is None:
        return f"a URL that starts with one of {', '.join(f'{each}://' for each in SCHEMES)}"
    return _FORMS.get(scheme, f"{scheme}://HOST:PORT")


def _suffix_hint(path: str) -> str | None:
    suffixes = [suffix[1:].lower() for suffix in PurePath(path).suffixes] or [""]
    is_compressed = suffixes[-1] in _COMPRESSED.split()
    suffix = suffixes[-2] if is_compressed and len(suffixes) > 1 else suffixes[-1]
    if suffix in _SQLITE.split() and not is_compressed:
        return (
            f"For a SQLite database, write --to sqlite:///{quote(path, errors='surrogateescape')}\n"
            f"If a run has written lines to it, first stop, delete the file, and run: {command('reset')}"
        )
    if suffix in ("parquet", "parq", "pq"):
        return "For a folder of Parquet files, write --to parquet://./FOLDER"
    for what, known in _OTHER_TYPES.items():
        if suffix in known.split():
            return f"No destination writes {what}. For tables that you can query or export, use sqlite:///copy.db."
    if is_compressed:
        return "No destination compresses. Use file:changes.jsonl?rotate=100MB, and compress the numbered files."
    return None
