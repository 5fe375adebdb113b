"""Destinations on this machine: standard output, a path, or `file:PATH` with options."""

import logging
import os
from urllib.parse import unquote

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.file.path_checks import suffix_advice, url_meant
from tailrace.actors.sinks.old_url import option, refuse_unknown
from tailrace.actors.sinks.options import format_of
from tailrace.actors.sinks.registry import is_standard_output
from tailrace.actors.sinks.url import path_near, split_options
from tailrace.protocol import quantities
from tailrace.protocol.errors import UsageError
from tailrace.protocol.state.store_metadata import STANDARD_OUTPUT

logger = logging.getLogger(__name__)

CAPABILITIES = Capabilities()


def parse(destination: str) -> tuple[str | None, dict[str, str]]:
    """The path, which is None for standard output, and the options. A bare path is taken to the letter."""
    if is_standard_output(destination):
        return None, split_options(destination)[1]
    if not destination.startswith("file:"):
        if "?" in destination and "=" in destination.partition("?")[2]:
            raise UsageError("a file with options is written as file:PATH?NAME=VALUE. In its PATH, write ? as %3F.")
        return destination, {}
    where, options = split_options(destination.removeprefix("file:"))
    path = unquote(where.removeprefix("//") if where.startswith("///") else where, errors="surrogateescape")
    if not path or path.startswith("//") or "\0" in path:
        raise UsageError("file: takes a path, as in file:changes.jsonl or file:/var/lib/changes.jsonl.")
    return os.path.expanduser(path), options


def cursor_of(destination: str, folder: StateFolder) -> str:
    path, _ = parse(destination)
    return STANDARD_OUTPUT if path is None else f"file:{path_near(path, folder)}"


def sink_for(destination: str, config: PipelineConfig) -> Destination:
    from tailrace.actors.sinks.file.sink import FileSink
    from tailrace.actors.sinks.file.stream import StreamSink

    path, options = parse(destination)
    format, options = format_of(options, config)
    if path is None or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)):
        refuse_unknown(options, (), "standard output" if path is None else "a pipe or a device", format)
        return StreamSink(format, path)
    refuse_unknown(options, ("rotate",), "a file", format)
    folder = StateFolder(config.state)
    if path == destination and (meant := url_meant(path)):
        # The path is not shown, since a mistyped URL may hold a password.
        logger.warning(
            "an entry of --to is taken as the path of a file of JSON lines. You probably meant %s. "
            "If it is a file, start its path with ./",
            meant,
        )
    elif advice := suffix_advice(path, folder):
        logger.warning("%s gets plain JSON lines, whatever its name says. %s", path, advice)
    return FileSink(format, path, cursor_of(destination, folder), folder, option(options, "rotate", quantities.size))


def capabilities_for(destination: str) -> Capabilities:
    path, _ = parse(destination)
    is_descriptor = (path or "").startswith(("/dev/fd/", "/proc/self/fd/"))
    return CAPABILITIES._replace(writes_stdout=path is None, inherits_descriptors=is_descriptor)
