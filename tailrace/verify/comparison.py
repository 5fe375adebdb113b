"""Compares a destination's tables with what the handlers make of the source's, one group after the other.

The source is read in chunks. Each shows all changes up to a position that the destination had already passed. Once the
destination has caught up with the last chunk, it is read too. A key that differs is then looked up in the binlog from
that position on. It is a difference unless the binlog shows that the destination's row was right at that time.
The binlog lacks the rows that a cascade changes, so after a cascade a key must differ in a second comparison too.
"""

import logging
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import NamedTuple

from tailrace.actors.readers.snapshots.watermarks import binlog_end
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.registry import capabilities_of, sink_for
from tailrace.actors.sinks.tables.sink import TableSink
from tailrace.actors.sinks.tables.writer import ReadableTableWriter
from tailrace.actors.source import definitions
from tailrace.actors.source.chunks import ChunkReader, TableChangedError
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import is_at_or_past
from tailrace.protocol.table_filter import TableFilter
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.verify.chain import HandlerChain, is_handler_error
from tailrace.verify.groups import TableGroup, group_tables
from tailrace.verify.limits import Limits, dropped_ops, left_by_cascades
from tailrace.verify.progress import DestinationProgress
from tailrace.verify.reading import changes_of, rows_of
from tailrace.verify.stored import stored_tables
from tailrace.verify.table_check import Difference, TableCheck, TableResult, schema_problem, unmatched_columns

logger = logging.getLogger(__name__)

_MAX_ATTEMPTS = 4


class _RetryError(TailraceError):
    """The table can be compared again once the destination has reached `position`."""

    def __init__(self, why: str, position: Position) -> None:
        super().__init__(why)
        self.position = position


class _Definitions(NamedTuple):
    """The tables of a group that exist now, on each side."""

    in_source: Mapping[Name, Table]
    stored: Mapping[Name, DestinationTable]


def readable_writer(url: str, stream_name: str = "") -> ReadableTableWriter:
    """Return the writer for a destination's URL, not yet open. Raise if the destination cannot be read back."""
    sink = capabilities_of(url).keeps_tables and sink_for(url, PipelineConfig(source=(), name=stream_name))
    if isinstance(sink, TableSink) and isinstance(sink.writer, ReadableTableWriter):
        return sink.writer
    raise UsageError(
        f"cannot verify this destination: {'its tables cannot be read back' if sink else 'it keeps no tables'}.",
        code="verify.unsupported_destination",
        hint="Give the URL of a table destination that can be read back, such as sqlite:///copy.db.",
    )


class Comparison:
    """Compares the tables of one destination."""

    is_in_doubt = False
    """The rows may have passed through a handler that `chain` lacks, so no difference is certainly a fault."""
    accepts_lag = False
    """A destination that lacks later changes is compared as of its checkpoint, instead of being waited for."""

    def __init__(
        self, chunks: ChunkReader, chain: HandlerChain, writer: ReadableTableWriter, progress: DestinationProgress
    ) -> None:
        self._chunks, self._chain, self._writer, self._progress = chunks, chain, writer, progress
        self._catalog = Catalog(chunks.server.dialect)

    def groups(self, wanted: str, captured: str | None) -> list[TableGroup]:
        """Return the tables that match the `wanted` patterns. `captured` are the stream's own, if they are known."""
        self._progress.position()
        catalog = self._catalog
        definitions.load_all(catalog, self._chunks.query)
        in_source = [name for name in catalog.names() if not catalog.is_view(*name)]
        shadows = {name for name in in_source if catalog.shadow_of(*name)}
        ignore_case = catalog.dialect.folded("A") == "a"
        chosen = TableFilter(wanted, ignore_case=ignore_case)
        read = None if captured is None else TableFilter(captured, ignore_case=ignore_case)
        return group_tables(self._chain, in_source, shadows, list(stored_tables(self._writer)), chosen, read)

    def compare(self, group: TableGroup, report: Callable[[Difference], None]) -> list[TableResult]:
        """Report each difference in a group's tables, and return a result for each table."""
        try:
            return self._compare(group, report)
        except TailraceError as error:
            if self.is_in_doubt and is_handler_error(error):
                what = error.message.removesuffix(".")  # The handler may rely on one that did not run.
            elif self.accepts_lag and error.code == "verify.not_advancing":
                what = "the destination lacks recent DDL or cascades"
            else:
                raise
            result = TableResult(group.name, None, is_behind=not is_handler_error(error))
        result.counts["unverified"] = 1
        report(Difference("unverified", result.label, what))
        return [result]

    def _compare(self, group: TableGroup, report: Callable[[Difference], None]) -> list[TableResult]:
        label = ".".join(group.name)
        for _ in range(_MAX_ATTEMPTS):
            try:
                with ExitStack() as stack:
                    checks = self._attempt(group, stack)
                    if any(check.has_cascades for check in checks):
                        checks = self._attempt_again(group, stack, checks)
                    return [
                        check.judge_in_doubt(report) if self.is_in_doubt else check.judge(report) for check in checks
                    ]
            except _RetryError as error:
                why = error.message
                self._progress.require(error.position, label)
            except sqlite3.Error as error:
                raise TailraceError(
                    f"cannot keep the keys of {label!r} in a temporary file: {error}.",
                    code="verify.temporary_file_failed",
                    hint="Set TMPDIR to a folder with more room.",
                ) from None
        message = f"cannot compare {label!r} in {_MAX_ATTEMPTS} attempts: {why}"
        raise TailraceError(message, code="verify.too_many_attempts")

    def _attempt(self, group: TableGroup, stack: ExitStack) -> list[TableCheck]:
        low = self._progress.await_source(self._chunks.server)
        # The changes up to there may have left rows for a snapshot to bring.
        self._progress.await_snapshots(group.sources, group.targets)
        found, checks = self._definitions(group), dict[Name, TableCheck]()

        def check_of(name: Name) -> TableCheck:
            if name not in checks:
                checks[name] = stack.enter_context(closing(self._new_check(group, name, found)))
            return checks[name]

        has_problem = [check_of(name).problem for name in group.targets]
        try:
            for source, table in () if group.is_predictable and any(has_problem) else found.in_source.items():
                for definition, rows in rows_of(self._chunks, table, self._chain):
                    check_of((definition.db, definition.name)).add_source(source, definition, rows)
        except TableChangedError as error:
            raise _RetryError(error.message, low) from None
        high = binlog_end(self._chunks.server)
        caught_up = self._progress.reaches(high)
        applied = self._progress.position()
        if any(check.problem for check in checks.values()):
            # DDL, or a table's first rows, may have been on the way to the destination.
            if found != self._definitions(group):
                raise _RetryError("its definition keeps changing.", low)
            if not caught_up:
                logger.warning(
                    "The destination is not advancing, so it may lack recent DDL on %r.", ".".join(group.name)
                )
        for name, check in checks.items():
            self._read_destination(name, check)
        if suspect := {
            name: check for name, check in checks.items() if not check.problem and check.index.find_suspects()
        }:
            self._explain_suspects(group, suspect, low, applied, high)
        for check in checks.values():
            check.has_cascades = check.has_cascades and check.has_faults()
            if check.has_cascades and not caught_up:
                raise _RetryError("the destination keeps falling behind.", high)
        for name, check in checks.items():
            if (stored := check.result.stored) and not stored.is_exact:
                logger.warning("%r is waiting for a snapshot, which will replace its rows.", ".".join(name))
        return [checks[name] for name in sorted(checks)]

    def _attempt_again(self, group: TableGroup, stack: ExitStack, earlier: list[TableCheck]) -> list[TableCheck]:
        indexes = {check.result.name: check.index for check in earlier if not check.problem}
        for check in (checks := self._attempt(group, stack)):
            if check.has_cascades and (index := indexes.get(check.result.name)):
                check.index.keep_only(index)
        return checks

    def _new_check(self, group: TableGroup, name: Name, found: _Definitions) -> TableCheck:
        stored, paths = found.stored.get(name), group.sources
        own = [source for source in found.in_source if paths[source].target == name]
        specs = [
            spec for source in own or found.in_source for spec in paths[source].specs if own or spec.use == "outbox"
        ]
        if not group.is_predictable:
            specs += self._chain.path_of(name).specs  # A user's handler may have given the rows this name.
        limits = Limits.of(specs, stored.schema) if stored else Limits()
        if name in group.incomplete:
            limits = limits.expecting("extra", "--tables leaves out some tables whose rows it may have")
        if not self._writer.settings.follows_cascades:
            for kind in (kind for source in own for kind in left_by_cascades(self._catalog.definition(*source))):
                limits = limits.expecting(kind, "the destination has cascades=false")
        problem = None
        if group.is_predictable:
            tables = list(filter(None, (self._chain.definition_of(found.in_source[source]) for source in own)))
            drops_ddl = next((spec.use for spec in specs if "ddl" in dropped_ops(spec)), None)
            if stored and tables:
                names = {column.name for column in stored.schema.columns}
                unmatched = [each for each in unmatched_columns(tables, stored.schema) if each not in stored.schema.key]
                if self.is_in_doubt and names - set(unmatched):
                    limits = limits._replace(unmatched=tuple(unmatched)).ignoring(unmatched, "")
                elif drops_ddl:
                    limits = limits.ignoring(
                        filter(names.__contains__, unmatched), f"the handler {drops_ddl} drops DDL"
                    )
            is_merged = any(paths[source].has("merge") for source in own)
            # A merged table outlasts its shards.
            if not (drops_ddl or is_merged) if tables else not (stored and stored.revision):
                problem = schema_problem(next(iter(tables), None), stored, limits)
        if stored and stored.is_frozen and own:
            problem = "altered", "the table takes no changes until a snapshot replaces it"
        has_key = all(found.in_source[source].key for source in own) and bool(not stored or stored.schema.key)
        result = TableResult(name, stored, limits, set(own), has_key=has_key)
        return TableCheck(self._writer, result, problem)

    def _definitions(self, group: TableGroup) -> _Definitions:
        stored = {
            name: table
            for name, table in stored_tables(self._writer).items()
            if (name in group.targets or not group.is_predictable) and self._writer.has_table(table.name)
        }
        return _Definitions({name: table for name in group.sources if (table := self.source_table(name))}, stored)

    def source_table(self, name: Name) -> Table | None:
        """Return the definition that a table has in the source now, or None if it is gone."""
        catalog, query = self._catalog, self._chunks.query
        definitions.load_table(catalog, query, *name)
        definition = catalog.definition(*name)
        listed = "SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
        if not definition and not catalog.is_view(*name) and query(listed, name):
            raise TailraceError(
                f"cannot compare {'.'.join(name)!r}: {catalog.why_unknown(*name)}.",
                code="verify.unknown_definition",
                hint="Leave it out with --tables.",
            )
        return definition.visible() if definition else None

    def _read_destination(self, name: Name, check: TableCheck) -> None:
        try:
            check.add_destination()
        except TailraceError as error:
            if stored_tables(self._writer).get(name) != check.result.stored:
                raise _RetryError(error.message, self._progress.position()) from None
            if error.code != "destination.refused":
                raise
            hint = "If that table's columns were changed in the destination, drop it there, and verify with --repair."
            raise error.with_context(hint=hint) from None

    def _explain_suspects(
        self, group: TableGroup, checks: Mapping[Name, TableCheck], low: Position, applied: Position, high: Position
    ) -> None:
        """Apply the binlog. The source was read between `low` and `high`, and the destination at `applied` or later."""
        server = self._chunks.server
        try:
            server.confirm(low)
        except SourceConnectionError:
            raise
        except TailraceError:
            raise TailraceError(
                f"cannot tell whether {'.'.join(next(iter(checks)))} is wrong or behind: it differs, and the source's "
                f"binlog lacks {low}, the destination's position.",
                code="verify.position_not_in_binlog",
                hint="Give the server that the stream reads.",
            ) from None
        if is_at_or_past(low, binlog_end(server)):
            return

        def on_cascade() -> None:
            for check in checks.values():
                check.has_cascades = True

        try:
            for definition, images, position in changes_of(server.source, group.sources, low, self._chain, on_cascade):
                if not (check := checks.get((definition.db, definition.name))) or not check.hasher:
                    continue
                late = is_at_or_past(position, applied)
                changes = check.hasher.hash_changes(definition, images)
                touched = sum(check.index.apply_change(before, after, late=late) for before, after in changes)
                if touched and late and not is_at_or_past(position, high):
                    if not self.accepts_lag:
                        raise _RetryError("the destination keeps falling behind.", high)
                    check.result.is_behind = True
        except (SourceConnectionError, _RetryError):
            raise
        except TailraceError as error:
            if is_handler_error(error) and error.code != "handler.partial_row_image":
                raise
            # Rows from before DDL cannot be read with the current definition, and the next attempt starts after them.
            raise _RetryError(error.message, binlog_end(server)) from None
