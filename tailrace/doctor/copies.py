"""These checks foresee, from definitions alone, what a table destination will make of the captured tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from tailrace.actors.handlers.builtin.base import link
from tailrace.actors.handlers.builtin.snapshot_requirements import builtin_handlers
from tailrace.actors.handlers.spec import modules_of
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.registry import sink_for
from tailrace.actors.sinks.tables.planner import SchemaPlanner
from tailrace.actors.sinks.tables.sink import TableSink
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.actors.source.definitions import load_all
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.doctor.finding import Finding, Level
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.defaults import UNKNOWN, constant_default
from tailrace.protocol.schema.table import Table
from tailrace.protocol.state.checkpoint import ResumeState
from tailrace.protocol.table_filter import TableFilter
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName
from tailrace.protocol.tables.values import normalize_time

_TOPIC = "destination"


def definitions_for(config: PipelineConfig) -> list[Table]:
    """Return the captured tables as the handlers leave them. With a user's handler, that is not known for any."""
    if modules_of(config.handler):
        return []
    source = SourceUrl.parse(config.source[0], config.password)
    try:
        with SourceServer.connect(source) as server:
            load_all(catalog := Catalog(server.dialect), server.query)
        ignore_case = bool(catalog.dialect.lower_case_table_names)
        captured = TableFilter(config.tables or source.default_tables, ignore_case=ignore_case)
        names = (name for name in sorted(catalog.names()) if captured.captures(*name) and not catalog.shadow_of(*name))
        tables = list(filter(None, (catalog.table(*name) for name in names)))
        link(handlers := [handler for handler, _ in builtin_handlers(config.handler)])
        for handler in handlers:
            # This leaves out dropped tables, and outboxes, whose rows name their own tables.
            kept = (table for table in tables if handler.name_for(*table[:2]))
            tables = list(filter(None, (handler.transform_table(t) if handler.applies(*t[:2]) else t for t in kept)))
        return list({table[:2]: table for table in tables}.values())
    except TailraceError:
        return []  # The checks of the source and of the handlers report that.


def examine(url: str, config: PipelineConfig, state: ResumeState, definitions: Sequence[Table]) -> list[Finding]:
    """Check a table destination that a run could open."""
    if not isinstance(sink := sink_for(url, config), TableSink):
        return []
    try:
        with closing(writer := sink.writer):
            checkpoint, tables = writer.open(write=False)
            own = tables if checkpoint and checkpoint.stream == state.stream else {}
            is_new = state.resume_token is None and state.seq > 0 and not own and config.snapshot != "never"
            note = f"{writer.name} is new to this stream, so the next run copies every table to it, and to no other."
            backfill = [Finding("note", _TOPIC, note)] * (is_new and not writer.settings.accepts_stale)
            return [*backfill, *_existing_tables(writer, own), *_new_tables(writer, config, own, definitions)]
    except TailraceError as error:
        return [Finding.of("warn", _TOPIC, error.with_context("cannot check its tables: "))]


def _existing_tables(writer: TableWriter, tables: Mapping[TableName, DestinationTable]) -> Iterator[Finding]:
    for _, table in sorted(tables.items()):
        if not writer.has_table(table.name):
            message = f"{writer.name} no longer has its table for {table.source}, which its next change brings back."
            yield Finding("warn", _TOPIC, message, "To copy it now, run `tailrace verify --repair`.")
        elif not table.is_exact:
            yield Finding("note", _TOPIC, f"{table.source} is waiting for a snapshot to replace it in {writer.name}.")


def _new_tables(
    writer: TableWriter,
    config: PipelineConfig,
    tables: Mapping[TableName, DestinationTable],
    definitions: Sequence[Table],
) -> Iterator[Finding]:
    """Plan each table as the sink would, and apply nothing. Without a snapshot, a table may never get a row."""
    has_snapshot = config.snapshot != "never"
    level: Level = "fail" if has_snapshot else "warn"
    # Only tables whose names differ at most in case can conflict, so a plan needs no others.
    by_name: defaultdict[str, dict[TableName, DestinationTable]] = defaultdict(dict)
    for source, table in tables.items():
        by_name[writer.format_name(table.name).lower()][source] = table
    for definition in definitions:
        source = definition.db, definition.name
        similar = by_name[writer.format_name(writer.name_for(*source)).lower()]
        planner = SchemaPlanner(writer, similar, can_snapshot=True, fills_new_tables=has_snapshot)
        try:
            planned = tables.get(source) or planner.plan_rows(definition).tables[source]
        except TailraceError as error:
            yield Finding.of(level, _TOPIC, error)
            continue
        assert planned
        if source not in tables:
            similar[source] = planned
        yield from _defaults(writer, planned._replace(schema=planner.converted(definition)), definition)


def _defaults(writer: TableWriter, table: DestinationTable, definition: Table) -> Iterator[Finding]:
    """A default such as a zero date shows that rows may have a value which the destination cannot store."""
    for column, converted in zip(definition.columns, table.schema.columns, strict=True):
        if column.default is None:
            continue
        value = constant_default(column)
        if column.type in ("date", "datetime", "timestamp") and column.default.startswith("'0000-00-00"):
            value = normalize_time(column, column.default.strip("'"))
        if value is not None and value is not UNKNOWN:
            try:
                writer.encode(table, [converted], [(value,)])
            except TailraceError as error:
                yield Finding.of("warn", _TOPIC, error.with_context("a column's default would be refused: "))
