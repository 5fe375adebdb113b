"""The command that compares a replica with its source."""

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from tailrace.actors.sinks.sql import open_target
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.source.chunks import Chunks
from tailrace.actors.source.url import SourceUrl
from tailrace.cli.text import cell
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.plural import counted
from tailrace.protocol.table_filter import TableFilter
from tailrace.settings import values
from tailrace.settings.pipeline import password_of
from tailrace.settings.sources import gather
from tailrace.verify.comparison import Comparison, Difference

log = logging.getLogger(__name__)


def verify(flags: Mapping[str, Any]) -> None:
    settings = gather(flags)
    source, url = SourceUrl.parse(flags["url"], password_of(settings)), flags["replica"]
    SqlUrl.parse(url)
    patterns = TableFilter(settings.get("tables") or source.default_tables).text
    try:
        patience = values.duration(flags["wait"] or "30s")
    except ValueError as error:
        raise UsageError(f"--wait {error}.") from None
    logging.getLogger("tailrace.actors.readers").setLevel(logging.WARNING)
    kinds, tables = Counter[str](), set[str]()

    def report(difference: Difference) -> None:
        kind, table, what, count = difference
        kinds[kind] += count
        tables.add(table)
        try:
            print(kind, cell(table), cell(what) + f" ({count:,} times)" * (count > 1), flush=True)
        except BrokenPipeError:
            raise TailraceError("the replica differs from the source.") from None

    with Chunks(source) as chunks, closing(open_target(url)) as target:
        comparison, rows = Comparison(chunks, target, patience, report), 0
        if not (names := comparison.names(patterns)):
            raise TailraceError(
                "no table of the source or the replica matches. Give --tables as `tailrace run` has it."
            )
        for name in names:
            rows += (count := comparison.compare(name))
            log.info("Compared %r: %s.", ".".join(name), counted(count, "row"))
    if kinds:
        found = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items()))
        raise TailraceError(
            f"the replica differs from the source in {len(tables)} of {counted(len(names), 'table')}: {found}.\n"
            "To copy a table again, run: tailrace snapshot DATABASE.TABLE"
        )
    log.info("The replica equals the source (tables: %s, rows: %s).", f"{len(names):,}", f"{rows:,}")
