"""`tailrace verify` compares table destinations with their source, and repairs them."""

import logging
from functools import partial

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.source.chunks import ChunkReader
from tailrace.actors.source.url import SourceUrl
from tailrace.cli import logs
from tailrace.cli.commands import Arguments
from tailrace.cli.text import cell
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.table_filter import TableFilter
from tailrace.settings.pipeline import config_of
from tailrace.settings.values import duration, parse_value
from tailrace.verify.chain import HandlerChain
from tailrace.verify.comparison import readable_writer
from tailrace.verify.destination import DestinationVerifier, VerifyOptions
from tailrace.verify.table_check import Difference

logger = logging.getLogger(__name__)

_SETTINGS = {"source", "password", "password-file", "tables", "snapshot", "from", "handler", "state", "name", "to"}


def verify(arguments: Arguments) -> None:
    """Print each difference, and fail unless every destination equals the source in the end."""
    flags = arguments.flags
    config = _config_of(arguments)
    source = SourceUrl.parse(config.source[0], config.password)
    urls = [flags["destination"]] if flags["destination"] else _readable(config)
    patterns = TableFilter(config.tables or source.default_tables).text
    timeout = parse_value(duration, flags["wait"] or "30s", "--wait")
    options = VerifyOptions(config, patterns, bool(flags["tables"]), timeout, flags["repair"])
    logging.getLogger("tailrace.actors.readers").setLevel(logging.WARNING)
    failure = None
    with HandlerChain(config.handler) as chain, ChunkReader(source) as chunks:
        for url in urls:
            prefix = f"{cell(config.cursors[config.to.index(url)])} " * (len(urls) > 1)
            try:
                DestinationVerifier(options, chunks, chain, url, partial(_print, prefix)).run()
            except TailraceError as error:
                if failure:
                    logs.report(failure)
                failure = error
    if failure:
        raise failure


def _config_of(arguments: Arguments) -> PipelineConfig:
    url, destination = arguments.flags["url"], arguments.flags["destination"]
    wanted = _SETTINGS - {name for name, given in (("source", url), ("to", destination)) if given}
    settings = {name: arguments.settings[name] for name in arguments.settings if name in wanted}
    if url:
        SourceUrl.parse(url)
        settings["source"] = [url]
    if destination:
        readable_writer(destination)
        settings["to"] = [destination]
    if not settings.get("source") or not (config := config_of(settings)).reads_server:
        hint = f"Run it beside tailrace.toml, or run: {command('verify mysql://USER:PASSWORD@HOST/DATABASE DEST')}"
        raise UsageError("verify needs a server's URL.", code="settings.missing_value", hint=hint)
    return config


def _readable(config: PipelineConfig) -> list[str]:
    """Return the table destinations that can be read back."""
    urls = []
    for url, cursor in zip(config.to, config.cursors, strict=True):
        if cursor in config.table_cursors:
            try:
                readable_writer(url)
                urls.append(url)
            except UsageError as error:
                if error.code != "verify.unsupported_destination":
                    raise
                logger.warning("%s is not verified, because its tables cannot be read back.", cursor)
    if not urls:
        raise UsageError(
            "the settings have no table destination that can be read back.",
            code="verify.unsupported_destination",
            hint=f"Name one, as in: {command('verify SOURCE sqlite:///copy.db')}",
        )
    return urls


def _print(prefix: str, difference: Difference) -> None:
    kind, table, what, count = difference
    try:
        print(prefix + kind, cell(table), cell(what) + f" ({count:,} times)" * (count > 1), flush=True)
    except BrokenPipeError:
        raise TailraceError("the destination differs from the source.", code="verify.differs") from None
