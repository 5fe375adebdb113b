"""The destinations on this machine: a file, standard output, a named pipe or a device."""

import os

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.file.url import parse, warn_if_misleading
from tailrace.actors.sinks.options import format_of, format_options, option, reject_unknown
from tailrace.actors.store.location import StateLocation, locate
from tailrace.protocol import quantities
from tailrace.protocol.state.store_metadata import STANDARD_OUTPUT

CAPABILITIES = Capabilities()
PATH_PREFIX = "file:"


def capabilities_for(url: str) -> Capabilities:
    """Declare the file descriptors that the sink's process needs, and whether it writes a regular file."""
    path, _ = parse(url)
    is_descriptor = (path or "").startswith(("/dev/fd/", "/proc/self/fd/"))
    return CAPABILITIES._replace(
        writes_stdout=path is None,
        inherits_descriptors=is_descriptor,
        uses_local_disk=path is not None and not _is_special(path),
    )


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def cursor_of(url: str, location: StateLocation) -> str:
    """Name the cursor by the file's path."""
    path, _ = parse(url)
    return STANDARD_OUTPUT if path is None else f"{PATH_PREFIX}{location.path_in_cursor(path)}"


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return a `FileSink` for a regular file, and otherwise a `PipeSink`."""
    from tailrace.actors.sinks.file.pipe import PipeSink
    from tailrace.actors.sinks.file.sink import FileSink

    path, options = parse(url)
    format, options = format_of(options, config)
    if path is None or _is_special(path):
        reject_unknown(options, format_options(format), "standard output" if path is None else "a pipe or a device")
        return PipeSink(format, path)
    reject_unknown(options, (*format_options(format), "rotate"), "a file")
    warn_if_misleading(path, is_bare=path == url)
    location = locate(config.state)
    limit = option(options, "rotate", quantities.size)
    return FileSink(format, path, cursor_of(url, location), location, limit, can_recover=config.reads_server)
