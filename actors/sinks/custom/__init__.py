"""A user's own sink: `module:Class`, or a kind of URL that a package's entry point adds."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.old_url import label, option, split_url, without_secrets
from tailrace.actors.sinks.options import format_of
from tailrace.actors.sinks.registry import installed_sinks
from tailrace.actors.sinks.url import split_options
from tailrace.protocol.errors import UsageError

CAPABILITIES = Capabilities()


def cursor_of(destination: str, folder: StateFolder) -> str:
    where, options = split_options(destination)
    scheme, is_url, rest = where.partition("://")
    if not is_url and where.partition(":")[0].endswith(".py"):
        raise UsageError(f"--to {where!r} is not MODULE:CLASS. For Search in search.py, write search:Search.")
    if name := option(options, "name", label):
        return f"sink:{name}"
    if is_url and rest and not rest.startswith("/"):
        return without_secrets(split_url(where, f"{scheme}://HOST/PATH?OPTIONS"))
    return where


def sink_for(destination: str, config: PipelineConfig) -> Destination:
    from tailrace.actors.sinks.custom.adapter import SinkAdapter

    spec, options = split_options(destination)
    format, options = format_of(options, config)
    arguments = {key.replace("-", "_"): value for key, value in options.items() if key != "name"}
    scheme, is_url, _ = spec.partition("://")
    if is_url:
        spec, arguments["url"] = installed_sinks()[scheme.lower()], spec
    return SinkAdapter(spec, arguments, format, cursor_of(destination, StateFolder(config.state)))
