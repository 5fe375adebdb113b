"""The destination for a user's own sink: `module:Class`, or a URL scheme that a package's entry point registers."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.options import format_of, label, option
from tailrace.actors.sinks.registry import installed_sinks
from tailrace.actors.sinks.url import DestinationUrl, split_options
from tailrace.actors.store.location import StateLocation, locate
from tailrace.protocol.errors import UsageError

CAPABILITIES = Capabilities()

_SHARED_NAMES = ("serializer", "connector", "unwrap", "outbox", "boolean")
"""Options of a format that are the sink's own if its `__init__` takes them, because they are such usual words."""


def cursor_of(url: str, location: StateLocation) -> str:
    """Name the cursor by the option `name`, or else by the class, or by the URL without its secrets."""
    where, options = split_options(url)
    scheme, is_url, rest = where.partition("://")
    if not is_url and where.partition(":")[0].endswith(".py"):
        hint = "For the class Search in search.py, write search:Search."
        raise UsageError(f"--to {where!r} is not MODULE:CLASS.", code="destination.invalid_url", hint=hint)
    if name := option(options, "name", label):
        return f"sink:{name}"
    if is_url and rest and not rest.startswith("/"):
        return DestinationUrl.parse(where.partition("#")[0], f"{scheme}://HOST/PATH?OPTIONS").without_secrets()
    return where


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Import and instantiate the user's class, with the options as keyword arguments."""
    from tailrace.actors.sinks.custom.sink import SinkAdapter, takes_argument

    spec, options = split_options(url)
    scheme, is_url, _ = spec.partition("://")
    spec, address = (installed_sinks()[scheme.lower()], {"url": spec}) if is_url else (spec, {})
    own = {key: options.pop(key) for key in _SHARED_NAMES if key in options and takes_argument(spec, key)}
    format, options = format_of(options, config)
    arguments = {key.replace("-", "_"): value for key, value in options.items() if key != "name"} | own | address
    return SinkAdapter(spec, arguments, format, cursor_of(url, locate(config.state)))
