"""The preflight checks the built-in handlers against the source's tables, so that a typo exposes no value."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import BuiltinHandler, BuiltinHandlerError, label, link
from tailrace.actors.handlers.builtin.redacting import RedactingHandler
from tailrace.actors.handlers.builtin.routing import Merge, Outbox, RoutingHandler
from tailrace.actors.handlers.builtin.snapshot_requirements import builtin_handlers
from tailrace.actors.readers.file import FileReader
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.registry import capabilities_of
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
    """Raise a UsageError if a built-in handler does not fit the tables that will reach it."""
    handlers = list(builtin_handlers(config.handler))
    link([handler for handler, _ in handlers])
    if config.reads_server:
        tables = _tables_on_server(config)
    elif any(isinstance(handler, RedactingHandler) and not handler.allows_no_table for handler, _ in handlers):
        tables = _tables_in_files(config)
    else:
        return
    keeps_tables = any(capabilities_of(destination).keeps_tables for destination in config.to)
    try:
        for handler, is_predictable in handlers:
            _check_patterns(handler, tables, is_predictable)
            tables = list(_transform_tables(handler, tables, is_predictable, keeps_tables))
    except BuiltinHandlerError as error:
        raise UsageError(error.message, code=error.code, hint=error.hint) from None


def _tables_on_server(config: PipelineConfig) -> list[Table]:
    """A table whose definition is unknown has no columns."""
    source = SourceUrl.parse(config.source[0], config.password)
    with SourceServer.connect(source) as server:
        server.check()
        load_all(catalog := Catalog(server.dialect), server.query)
    patterns = config.tables.strip() or source.default_tables
    chosen = TableFilter(patterns, ignore_case=bool(catalog.dialect.lower_case_table_names))
    names = (name for name in catalog.names() if chosen.captures(*name))
    return [catalog.table(*name) or Table(*name, (), shadow_of=catalog.shadow_of(*name)) for name in names]


def _tables_in_files(config: PipelineConfig) -> list[Table]:
    """Scan the files for table names. The tables have no columns, since each may have many definitions there."""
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
            hint = "To run without this check, add allow-no-table = true to the handlers that hide columns."
            raise error.with_context("cannot search the files for the handlers' tables: ", hint=hint) from None
    return [Table(*name, ()) for name in sorted(names)]


def _check_patterns(handler: BuiltinHandler, tables: Sequence[Table], is_predictable: bool) -> None:
    for pattern in handler.tables.unmatched(table[:2] for table in tables):
        close = options.suggestion(pattern, (f"{table.db}.{table.name}" for table in tables))
        if isinstance(handler, RedactingHandler):
            if not handler.allows_no_table:
                raise handler.error(
                    "handler.unknown_table",
                    f"names {pattern!r}, which matches no table that reaches it",
                    f"{close} If rename, merge or outbox removes that name, put this handler before it. "
                    "If the table comes later, or from your own handler, add allow-no-table = true.",
                )
        elif is_predictable and pattern != "*.*":
            log.warning("The handler %s names %r, which matches no table yet.%s", handler.name, pattern, close)


def _transform_tables(
    handler: BuiltinHandler, tables: Sequence[Table], is_predictable: bool, keeps_tables: bool
) -> Iterator[Table]:
    taken: dict[tuple[str, str], tuple[Table, Table]] = {}
    for table in tables:
        new: Table | None = table
        if handler.withholds(table):
            continue
        if handler.applies_to(table) and table.columns and is_predictable:
            new = handler.transform_table(table)
        elif isinstance(handler, RoutingHandler):
            new = handler.renamed(table)
        if new is None:
            continue
        is_copied = keeps_tables and not table.shadow_of
        if is_copied and isinstance(handler, RedactingHandler | Outbox) and new.key != table.key:
            problem = f"changes the key of {label(table)}, so a table destination could not tell its rows apart"
            hint = "Set key to the table's key." if isinstance(handler, Outbox) else "Use hash for the key's columns."
            raise handler.error("handler.key_changed", problem, hint)
        if isinstance(handler, Outbox) and handler.applies(table.db, table.name):
            if keeps_tables:
                _check_outbox_names(handler, table, tables)
            # Its rows continue under their routes' names, so a later handler that names the outbox would see none.
            continue
        first, other = taken.setdefault((new.db, new.name), (table, new))
        if first is table:
            yield new
        elif not isinstance(handler, Merge) or not all(handler.applies(each.db, each.name) for each in (first, table)):
            problem = f"would give {label(first)} and {label(table)} the same name"
            raise handler.error("handler.name_collision", problem, "Choose another name, or merge both tables.")
        elif other.columns and new.columns and other.key != new.key:
            problem = f"needs {label(first)} and {label(table)} to have the same key"
            raise handler.error("handler.key_mismatch", problem, "Leave one of them out.")


def _check_outbox_names(handler: Outbox, outbox: Table, tables: Sequence[Table]) -> None:
    for table in tables:
        if not handler.applies(table.db, table.name) and handler.may_name(outbox.db, table):
            problem = f"could give messages the name of {label(table)}, and so overwrite its rows in a destination"
            hint = 'Give the messages names of their own, as in to = "{db}.outbox_{route}".'
            raise handler.error("handler.name_collision", problem, hint)
