"""Finds the package that implements an entry of `--to`. No other shared code knows one destination from another."""

import importlib
import re
from collections.abc import Iterable
from typing import Protocol, cast

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.store.location import StateLocation
from tailrace.protocol.errors import UsageError

SCHEMES = {
    "sqlite": "tailrace.actors.sinks.sql",
    "postgresql": "tailrace.actors.sinks.sql",
    "postgres": "tailrace.actors.sinks.sql",
    "mysql": "tailrace.actors.sinks.sql",
    "mariadb": "tailrace.actors.sinks.sql",
    "clickhouse": "tailrace.actors.sinks.clickhouse",
    "clickhouses": "tailrace.actors.sinks.clickhouse",
    "iceberg": "tailrace.actors.sinks.iceberg",
    "opensearch": "tailrace.actors.sinks.opensearch",
    "opensearch+https": "tailrace.actors.sinks.opensearch",
    "elasticsearch": "tailrace.actors.sinks.opensearch",
    "elasticsearch+https": "tailrace.actors.sinks.opensearch",
    "canal": "tailrace.actors.sinks.canal",
    "kafka": "tailrace.actors.sinks.kafka",
    "http": "tailrace.actors.sinks.webhook",
    "https": "tailrace.actors.sinks.webhook",
    "redis": "tailrace.actors.sinks.redis",
    "rediss": "tailrace.actors.sinks.redis",
    "parquet": "tailrace.actors.sinks.parquet",
    "parquet+s3": "tailrace.actors.sinks.parquet",
}
"""The `DestinationPackage` for each URL scheme. To add a destination, add its line here."""

ENTRY_POINTS = "tailrace.sinks"
"""The entry point group in which an installed package registers a `tailrace.Sink` for a URL scheme."""

_FILE = "tailrace.actors.sinks.file"
_CUSTOM = "tailrace.actors.sinks.custom"


class DestinationPackage(Protocol):
    """What a destination's `__init__.py` defines. Most processes import it, so only `sink_for` may import a driver.

    If some capabilities depend on the URL, the package also defines `capabilities_for(url) -> Capabilities`.
    If a cursor's name ends with `location.path_in_cursor(path)`, it defines the text before that as `PATH_PREFIX`.
    """

    CAPABILITIES: Capabilities

    def cursor_of(self, url: str, location: StateLocation) -> str:
        """Check the URL, and return the name of its cursor, which is stored and shown in logs and in `status`.

        The name has a colon, and no secret or option. If the destination keeps tables or serves clients, the name must
        start with one of its schemes and the colon.
        """

    def sink_for(self, url: str, config: PipelineConfig) -> Destination:
        """Check the URL's options, and return a sink that is not yet connected."""


def cursor_of(destination: str, location: StateLocation) -> str:
    """Check an entry of `--to`, and return the name of its cursor."""
    name = _package_of(destination).cursor_of(destination, location)
    if capabilities_of(destination).keeps_tables and not table_cursors([name]):
        raise AssertionError(f"the cursor of a table destination must start with its scheme, but is {name!r}")
    return name


def sink_for(destination: str, config: PipelineConfig) -> Destination:
    """Return the sink for an entry of `--to`, not yet connected."""
    return _package_of(destination).sink_for(destination, config)


def capabilities_of(destination: str) -> Capabilities:
    """Return the capabilities of an entry of `--to`."""
    package = _package_of(destination)
    return package.capabilities_for(destination) if hasattr(package, "capabilities_for") else package.CAPABILITIES


def cursor_capabilities(cursor: str) -> Capabilities:
    """Return the `CAPABILITIES` of the package whose scheme starts a cursor's name, or else the defaults.

    The store keeps the cursors of destinations that this run leaves out of `--to`, and only their names are known.
    """
    scheme, has_scheme, _ = cursor.partition(":")
    return _load(SCHEMES[scheme]).CAPABILITIES if has_scheme and scheme in SCHEMES else Capabilities()


def moved_cursor(cursor: str, origin: StateLocation, target: StateLocation) -> str:
    """Return the name that a cursor has after its stream has moved. Only a name with a local path can change."""
    prefix = getattr(_load(SCHEMES.get(cursor.partition(":")[0], _FILE)), "PATH_PREFIX", None)
    if not (prefix and cursor.startswith(prefix)):
        return cursor
    return f"{prefix}{target.path_in_cursor(str(origin.path_from_cursor(cursor.removeprefix(prefix))))}"


def table_cursors(cursors: Iterable[str]) -> list[str]:
    """Return the cursor names that belong to table destinations."""
    return [cursor for cursor in cursors if cursor_capabilities(cursor).keeps_tables]


def owner_of(cursor: str) -> str:
    """Return the destination's cursor for a client's cursor, which is `DESTINATION/ID`. Any other owns itself."""
    return cursor.partition("/")[0] if cursor_capabilities(cursor).serves_clients else cursor


def installed_sinks() -> dict[str, str]:
    """Return the `module:Class` for each URL scheme that an installed package has registered."""
    from importlib.metadata import entry_points

    return {point.name.lower(): f"{point.module}:{point.attr}" for point in entry_points(group=ENTRY_POINTS)}


def _load(module: str) -> DestinationPackage:
    return cast(DestinationPackage, importlib.import_module(module))


def _package_of(destination: str) -> DestinationPackage:
    if re.match(r"file:|-(\?|\Z)", destination):
        return _load(_FILE)
    scheme, is_url, _ = destination.partition("://")
    if is_url and scheme.lower() in SCHEMES:
        return _load(SCHEMES[scheme.lower()])
    if is_url and scheme.lower() in installed_sinks():
        return _load(_CUSTOM)
    if is_url or re.match(rf"({'|'.join(map(re.escape, SCHEMES))}):", destination, re.I):
        shown = f"{scheme}://" if is_url and re.fullmatch(r"[\w+.-]+", scheme) else "an entry of --to"
        schemes = ", ".join(f"{each}://" for each in (*SCHEMES, *installed_sinks()))
        hint = f"Give --to a file's path, -, none, MODULE:CLASS, or a URL that starts with one of {schemes}."
        raise UsageError(f"{shown} is not a known kind of destination.", code="destination.unknown_scheme", hint=hint)
    return _load(_CUSTOM if re.match(r"(?!\d)\w[\w.]*:(?!\d)\w+(\?|\Z)", destination) else _FILE)
