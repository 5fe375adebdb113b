"""Compares a destination's tables with the source's, one after the other.

The source is read in chunks. Each shows all changes up to a position that the destination had already passed. Once the
destination has caught up with the last chunk, it is read too. A key that differs is then looked up in the binlog from
that position on. It is a difference unless the binlog shows that the destination's row was right at that time.
"""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing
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
from tailrace.protocol.plural import counted
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import is_at_or_past
from tailrace.protocol.table_filter import TableFilter
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName
from tailrace.verify.diff_index import DiffIndex
from tailrace.verify.progress import DestinationProgress
from tailrace.verify.reading import changes_of, rows_of
from tailrace.verify.row_hashes import RowHasher

logger = logging.getLogger(__name__)

_MAX_ATTEMPTS = 4


class Difference(NamedTuple):
    """One line of the report: a key, a row or a whole table that differs."""

    kind: str
    """`altered`, `missing` or `extra`."""
    table: str
    what: str
    count: int = 1  # type: ignore[assignment]


class _RetryError(TailraceError):
    """The table can be compared again once the destination has reached `position`."""

    def __init__(self, why: str, position: Position) -> None:
        super().__init__(why)
        self.position = position


def readable_writer(url: str) -> ReadableTableWriter:
    """Return the writer for a destination's URL, not yet open. Raise if the destination cannot be read back."""
    sink = capabilities_of(url).keeps_tables and sink_for(url, PipelineConfig(source=()))
    if isinstance(sink, TableSink) and isinstance(sink.writer, ReadableTableWriter):
        return sink.writer
    raise UsageError(
        f"cannot verify this destination: {'its tables cannot be read back' if sink else 'it keeps no tables'}.",
        code="verify.unsupported_destination",
        hint="Give the URL of a table destination that can be read back, such as sqlite:///copy.db.",
    )


class Comparison:
    """Compares tables, and passes each difference to `report`. The destination may stall for `timeout` seconds."""

    def __init__(
        self, chunks: ChunkReader, writer: ReadableTableWriter, timeout: float, report: Callable[[Difference], None]
    ) -> None:
        self._chunks, self._writer, self._report = chunks, writer, report
        self._progress = DestinationProgress(writer, timeout)
        self._catalog = Catalog(chunks.server.dialect)

    def names(self, patterns: str) -> list[TableName]:
        """Return the tables that match the patterns, in the source or in the destination."""
        self._progress.position()
        wanted = TableFilter(patterns, ignore_case=self._catalog.dialect.folded("A") == "a")
        definitions.load_all(self._catalog, self._chunks.query)
        in_source = [name for name in self._catalog.names() if not self._catalog.is_view(*name)]
        return sorted(name for name in {*in_source, *self._writer.read_tables()} if wanted.captures(*name))

    def compare(self, name: TableName) -> int:
        """Report each difference in a table, and return how many of the source's rows were read."""
        label = ".".join(name)
        for _ in range(_MAX_ATTEMPTS):
            try:
                return self._attempt(name, label)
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

    def _attempt(self, name: TableName, label: str) -> int:
        low = self._progress.await_source(self._chunks.server)
        table, stored = self._definitions(name)
        if _schema_difference(label, table, stored):
            # DDL may be on its way to the destination.
            caught_up = self._progress.reaches(binlog_end(self._chunks.server))
            if (table, stored) != self._definitions(name):
                raise _RetryError("its definition keeps changing.", low)
            if not caught_up:
                logger.warning("The destination is not advancing, so it may lack recent DDL on %r.", label)
        if difference := _schema_difference(label, table, stored):
            self._report(difference)
        if difference or not table or not stored:
            return 0
        hasher, count = RowHasher(self._writer, stored, table), 0
        with closing(DiffIndex(bool(stored.schema.key))) as index:
            try:
                for rows in rows_of(self._chunks, table):
                    index.add(hasher.hash_source(rows), in_destination=False)
                    count += len(rows)
            except TableChangedError as error:
                raise _RetryError(error.message, low) from None
            high = binlog_end(self._chunks.server)
            self._progress.reaches(high)
            applied = self._progress.position()
            self._read_destination(name, stored, hasher, index)
            if index.find_suspects():
                self._explain_suspects(table, hasher, index, low, applied, high)
            for kind, key, rows_that_differ in index.differences():
                self._report(Difference(kind, label, hasher.format_key(key), rows_that_differ))
            if partly := index.partly_compared():
                changing = counted(partly, "changing row")
                logger.warning("%r: the binlog has partial images of %s, compared by key alone.", label, changing)
        return count

    def _definitions(self, name: TableName) -> tuple[Table | None, DestinationTable | None]:
        catalog, query = self._catalog, self._chunks.query
        stored = self._writer.read_tables().get(name)
        if stored and not self._writer.has_table(stored.name):
            stored = None
        definitions.load_table(catalog, query, *name)
        definition = catalog.definition(*name)
        listed = "SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
        if not definition and not catalog.is_view(*name) and query(listed, name):
            raise TailraceError(
                f"cannot compare {'.'.join(name)!r}: {catalog.why_unknown(*name)}.",
                code="verify.unknown_definition",
                hint="Leave it out with --tables.",
            )
        return definition.visible() if definition else None, stored

    def _read_destination(self, name: TableName, stored: DestinationTable, hasher: RowHasher, index: DiffIndex) -> None:
        try:
            for rows in self._writer.read_rows(stored):
                index.add(hasher.hash_stored(rows), in_destination=True)
        except TailraceError as error:
            if self._writer.read_tables().get(name) == stored:
                raise
            raise _RetryError(error.message, self._progress.position()) from None

    def _explain_suspects(
        self, table: Table, hasher: RowHasher, index: DiffIndex, low: Position, applied: Position, high: Position
    ) -> None:
        """Apply the binlog. The source was read between `low` and `high`, and the destination at `applied` or later."""
        server = self._chunks.server
        try:
            server.confirm(low)
        except SourceConnectionError:
            raise
        except TailraceError:
            raise TailraceError(
                f"cannot tell whether {table.db}.{table.name} is wrong or behind: it differs, and the source's binlog "
                f"lacks {low}, the destination's position.",
                code="verify.position_not_in_binlog",
                hint="Give the server that the stream reads.",
            ) from None
        if is_at_or_past(low, binlog_end(server)):
            return
        try:
            for position, images in changes_of(server.source, table, low):
                late = is_at_or_past(position, applied)
                changes = hasher.hash_changes(images)
                touched = sum(index.apply_change(before, after, late=late) for before, after in changes)
                if touched and late and not is_at_or_past(position, high):
                    raise _RetryError("the destination keeps falling behind.", high)
        except (SourceConnectionError, _RetryError):
            raise
        except TailraceError as error:
            # Rows from before DDL cannot be read with the current definition, and the next attempt starts after them.
            raise _RetryError(error.message, binlog_end(server)) from None


def _schema_difference(label: str, table: Table | None, stored: DestinationTable | None) -> Difference | None:
    if not table or not stored:
        return Difference("missing" if table else "extra", label, "the whole table") if table or stored else None
    in_source, in_stored = ({column.name for column in each.columns} for each in (table, stored.schema))
    if unmatched := sorted(in_source ^ in_stored):
        return Difference("altered", label, f"columns that only one side has: {', '.join(unmatched)}")
    return Difference("altered", label, "the table has another key") if table.key != stored.schema.key else None
