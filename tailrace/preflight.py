"""Tries the built-in handlers on the source's tables before a run, so that a mistyped name lets nothing by."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.merge import Merge
from tailrace.actors.handlers.builtin.outbox import Outbox
from tailrace.actors.handlers.builtin.redacting import RedactingHandler
from tailrace.actors.handlers.builtin.routing import RoutingHandler
from tailrace.actors.handlers.builtin.rule import Rule, label
from tailrace.actors.handlers.builtin.snapshot_requirements import rules_for
from tailrace.actors.handlers.handler import RuleError
from tailrace.actors.readers.file import FileReader
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.registry import has_replica
from tailrace.actors.source.definitions import load_all
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.lifecycle import State
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import ddl_in, table_in
from tailrace.protocol.table_filter import TableFilter

log = logging.getLogger(__name__)


def preflight(config: PipelineConfig) -> None:
    rules = list(rules_for(config.handler))
    if config.reads_server:
        tables = _on_server(config)
    elif any(isinstance(rule, RedactingHandler) and not rule.allows_no_table for rule, _ in rules):
        tables = _in_files(config)
    else:
        return
    try:
        for rule, is_foreseen in rules:
            _check_patterns(rule, tables, is_foreseen)
            tables = list(_through(rule, tables, is_foreseen, has_replica(config)))
    except RuleError as error:
        raise UsageError(f"{error.cause}.\n{error.hint}") from None


def _on_server(config: PipelineConfig) -> list[Table]:
    """A table whose definition is not known has no columns."""
    source = SourceUrl.parse(config.source[0], config.password)
    with SourceServer.connect(source) as server:
        server.check()
        load_all(catalog := Catalog(server.dialect), server.query)
    patterns = config.tables.strip() or source.default_tables
    chosen = TableFilter(patterns, ignore_case=bool(catalog.dialect.lower_case_table_names))
    return [catalog.table(*name) or Table(*name, ()) for name in catalog.names() if chosen.captures(*name)]


def _in_files(config: PipelineConfig) -> list[Table]:
    """Only names, since a table may have many definitions there. It takes a pass over the files."""
    schema = Path(config.schema) if config.schema else None
    reader = FileReader(config.source, tables=config.tables, start=config.start or "earliest", schema=schema)
    names: set[tuple[str, str]] = set()
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.NOTSET)
        stack.callback(reader.destroy)
        logging.disable(logging.WARNING)
        reader.start()
        try:
            while reader.state is not State.STOPPED:
                if batch := reader.poll():
                    names.update(table_in(layout)[:2] for _, layout in batch.layouts)
                    names.update((change.db, change.table) for change, _ in ddl_in(batch) if change.table)
        except TailraceError as error:
            raise TailraceError(
                f"the files cannot be searched for the tables that handlers hide columns of: {error}\n"
                "To go on without that check, add allow-no-table = true to those handlers."
            ) from None
    return [Table(*name, ()) for name in sorted(names)]


def _check_patterns(rule: Rule, tables: Sequence[Table], is_foreseen: bool) -> None:
    for pattern in rule.tables.unmatched(table[:2] for table in tables):
        close = options.hint(pattern, (f"{table.db}.{table.name}" for table in tables))
        if isinstance(rule, RedactingHandler):
            if not rule.allows_no_table:
                raise rule.error(
                    f"names {pattern!r}, which matches no table that reaches it",
                    f"{close} If rename, merge or outbox takes that name away, put this handler before it. "
                    "If the table comes later, or from your own handler, add allow-no-table = true.".strip(),
                )
        elif is_foreseen and pattern != "*.*":
            log.warning("The handler %s names %r, which matches no table yet.%s", rule.name, pattern, close)


def _through(rule: Rule, tables: Sequence[Table], is_foreseen: bool, has_replica: bool) -> Iterator[Table]:
    taken: dict[tuple[str, str], tuple[Table, Table]] = {}
    for table in tables:
        new: Table | None = table
        if rule.applies(table.db, table.name) and table.columns and is_foreseen:
            new = rule.shape(table)
        elif isinstance(rule, RoutingHandler):
            new = Table(*rule.name_for(table.db, table.name), table.columns, table.key)
        if new is None:
            continue
        if has_replica and isinstance(rule, RedactingHandler | Outbox) and new.key != table.key:
            raise rule.error(
                f"takes its key from {label(table)}, so a replica could not tell its rows apart",
                "Set key to the table's own." if isinstance(rule, Outbox) else "Use hash for the key's columns.",
            )
        if isinstance(rule, Outbox) and rule.applies(table.db, table.name):
            if has_replica:
                _keep_apart(rule, table, tables)
            # Its rows go on under their routes' names, so a later handler that names the outbox would see none.
            continue
        first, other = taken.setdefault((new.db, new.name), (table, new))
        if first is table:
            yield new
        elif not isinstance(rule, Merge) or not all(rule.applies(each.db, each.name) for each in (first, table)):
            raise rule.error(
                f"would give {label(first)} and {label(table)} one name", "Choose another, or merge them both."
            )
        elif other.columns and new.columns and other.key != new.key:
            raise rule.error(f"needs {label(first)} and {label(table)} to have the same key", "Leave one of them out.")


def _keep_apart(rule: Outbox, outbox: Table, tables: Sequence[Table]) -> None:
    for table in tables:
        if not rule.applies(table.db, table.name) and rule.may_name(outbox.db, table):
            raise rule.error(
                f"could give messages the name of {label(table)}, and they would overwrite its rows in a replica",
                'Give them names of their own, as in to = "{db}.outbox_{route}".',
            )
