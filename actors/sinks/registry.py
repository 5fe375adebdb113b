"""From an entry of `--to` to its sink and the name of its cursor."""

import importlib
import logging
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast
from urllib.parse import unquote

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Destination
from tailrace.protocol.errors import UsageError
from tailrace.protocol.state.store_metadata import STANDARD_OUTPUT

if TYPE_CHECKING:
    from tailrace.protocol.formats import Format

logger = logging.getLogger(__name__)

_REPLICA = "tailrace.actors.sinks.sql"
_LOCAL = "tailrace.actors.sinks.file"
_CUSTOM = "tailrace.actors.sinks.custom"

SCHEMES = {
    "sqlite": _REPLICA,
    "postgresql": _REPLICA,
    "postgres": _REPLICA,
    "mysql": _REPLICA,
    "mariadb": _REPLICA,
    "canal": "tailrace.actors.sinks.canal",
    "kafka": "tailrace.actors.sinks.kafka",
    "http": "tailrace.actors.sinks.webhook",
    "https": "tailrace.actors.sinks.webhook",
    "redis": "tailrace.actors.sinks.redis",
    "rediss": "tailrace.actors.sinks.redis",
}
"""The module of each kind of URL."""

ENTRY_POINTS = "tailrace.sinks"
"""The group in which an installed package names a sink of its own for a kind of URL."""


class Scheme(Protocol):
    """What such a module has. Every process imports it, so it leaves its driver to `sink_for`."""

    def cursor_of(self, url: str, folder: StateFolder) -> str:
        """Checks the URL. The name has a colon, no options and no secret: it goes to logs, `status` and the state."""

    def sink_for(self, url: str, config: PipelineConfig) -> Destination: ...


def cursor_of(destination: str, folder: StateFolder) -> str:
    return cast(Scheme, importlib.import_module(_module_of(destination))).cursor_of(destination, folder)


def sink_for(destination: str, config: PipelineConfig) -> Destination:
    return cast(Scheme, importlib.import_module(_module_of(destination))).sink_for(destination, config)


def _module_of(destination: str) -> str:
    if destination.startswith("file:") or is_standard_output(destination):
        return _LOCAL
    scheme, is_url, _ = destination.partition("://")
    if is_url and scheme.lower() in SCHEMES:
        return SCHEMES[scheme.lower()]
    if is_url and scheme.lower() in installed_sinks():
        return _CUSTOM
    if is_url or re.match(rf"({'|'.join(SCHEMES)}):", destination, re.I):
        shown = f"{scheme}://" if is_url and re.fullmatch(r"[\w+.-]+", scheme) else "an entry of --to"
        kinds = ", ".join(f"{each}://" for each in (*SCHEMES, *installed_sinks()))
        raise UsageError(
            f"{shown} is not a kind of destination. --to takes a file's path, -, none, MODULE:CLASS, or {kinds}."
        )
    return _CUSTOM if re.match(r"(?!\d)\w[\w.]*:(?!\d)\w+(\?|\Z)", destination) else _LOCAL


def installed_sinks() -> dict[str, str]:
    """The `module:Class` for each kind of URL that a package has added."""
    from importlib.metadata import entry_points

    return {point.name.lower(): f"{point.module}:{point.attr}" for point in entry_points(group=ENTRY_POINTS)}


def is_standard_output(destination: str) -> bool:
    return destination.partition("?")[0] == STANDARD_OUTPUT


def is_replica(destination: str) -> bool:
    return _module_of(destination) == _REPLICA


def has_replica(config: PipelineConfig) -> bool:
    return any(map(is_replica, config.to))


def path_near(path: str, folder: StateFolder) -> Path:
    """A file near the state folder is named relative to it, so that the two can move together."""
    whole, home = Path(os.path.abspath(path)), Path(os.path.abspath(folder.path)).parent
    return whole.relative_to(home) if whole.is_relative_to(home) else whole


def split_options(destination: str) -> tuple[str, dict[str, str]]:
    """What comes before the `?`, and the options after it. `%XX` is decoded; `+` and `#` stand for themselves."""
    where, _, query = destination.partition("?")
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        key, has_value, value = map(unquote, pair.partition("="))
        if not has_value:
            # It is not shown: it may be the rest of a secret that holds one of these signs.
            raise UsageError("a destination's options are NAME=VALUE, joined by &. In a value, write & as %26.")
        if key in options:
            raise UsageError(f"a destination has the option {key!r} twice. Leave one out.")
        options[key] = value
    return where, options


def format_of(
    options: Mapping[str, str], config: PipelineConfig, ignored: Collection[str] | None = None
) -> tuple["Format", dict[str, str]]:
    """A destination's format, and the options that are not the format's. `--format` gives the defaults.

    `ignored` names the options of formats that have no effect on it. The default is for a destination of lines.
    """
    from tailrace.protocol.formats import FORMAT_OPTIONS, MESSAGE_OPTIONS, format_for, split_format

    default, chosen = split_format(config.format)
    left = dict(options)
    name = left.pop("format", default).lower()
    if name != default:
        chosen = {}
    chosen |= {key: left.pop(key) for key in FORMAT_OPTIONS.get(name, ()) if key in left}
    format = format_for(name, chosen)
    for owner, keys in FORMAT_OPTIONS.items():
        if stray := left.keys() & keys:
            raise UsageError(f"{min(stray)} is an option of the {owner} format, not of {name}. Add format={owner}.")
    for key in sorted(options.keys() & (MESSAGE_OPTIONS if ignored is None else ignored)):
        logger.warning("%s has no effect on a destination of this kind, only on one such as Kafka. Leave it out.", key)
    return format, left


def format_options(format: "Format") -> tuple[str, ...]:
    """The options that every destination with this format takes."""
    from tailrace.protocol.formats import FORMAT_OPTIONS

    return ("format", *FORMAT_OPTIONS[format.name])


def refuse_unknown(options: Mapping[str, str], known: Collection[str], what: str, format: "Format") -> None:
    for key in options:
        if key not in known:
            raise UsageError(f"{what} has no option {key!r}. It takes {', '.join((*format_options(format), *known))}.")
