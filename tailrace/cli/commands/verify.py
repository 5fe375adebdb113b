"""`tailrace verify` compares a table destination with its source."""

import logging
from collections import Counter
from contextlib import closing

from tailrace.actors.source.chunks import ChunkReader
from tailrace.actors.source.url import SourceUrl
from tailrace.cli.commands import Arguments
from tailrace.cli.text import cell
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.plural import counted
from tailrace.protocol.table_filter import TableFilter
from tailrace.settings.pipeline import password_of
from tailrace.settings.values import duration, parse_value
from tailrace.verify.comparison import Comparison, Difference, readable_writer

log = logging.getLogger(__name__)


def verify(arguments: Arguments) -> None:
    """Print each difference, and fail if there is any."""
    flags, settings = arguments
    source, destination = SourceUrl.parse(flags["url"], password_of(settings)), readable_writer(flags["destination"])
    patterns = TableFilter(settings.get("tables") or source.default_tables).text
    timeout = parse_value(duration, flags["wait"] or "30s", "--wait")
    logging.getLogger("tailrace.actors.readers").setLevel(logging.WARNING)
    kinds, tables = Counter[str](), set[str]()

    def report(difference: Difference) -> None:
        kind, table, what, count = difference
        kinds[kind] += count
        tables.add(table)
        try:
            print(kind, cell(table), cell(what) + f" ({count:,} times)" * (count > 1), flush=True)
        except BrokenPipeError:
            raise TailraceError("the destination differs from the source.", code="verify.differs") from None

    with ChunkReader(source) as chunks, closing(destination):
        destination.open(write=False)
        comparison, rows = Comparison(chunks, destination, timeout, report), 0
        if not (names := comparison.names(patterns)):
            hint = "Give the same --tables as for tailrace run."
            raise TailraceError("no source or destination table matches.", code="verify.no_tables", hint=hint)
        for name in names:
            rows += (count := comparison.compare(name))
            log.info("Compared %r: %s.", ".".join(name), counted(count, "row"))
    if kinds:
        found = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items()))
        raise TailraceError(
            f"the destination differs from the source in {len(tables)} of {counted(len(names), 'table')}: {found}.",
            code="verify.differs",
            hint=f"To snapshot a table again, run: {command('snapshot DATABASE.TABLE')}",
        )
    log.info("The destination equals the source (tables: %s, rows: %s).", f"{len(names):,}", f"{rows:,}")
