"""Compares a replica's tables with the source's, one after the other.

The source is read in chunks, each of which shows all up to a place that the replica had passed before. Once the
replica has caught up with the last chunk it is read too. A key that differs is then looked for in the log since that
place: it is a difference unless the replica's row is one that the log says it should have been.
"""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from tailrace.actors.readers.snapshots.watermarks import log_end
from tailrace.actors.sinks.sql.dialect import SqlDialect
from tailrace.actors.sinks.sql.metadata_tables import MetadataTables
from tailrace.actors.sinks.sql.schema_diff import DestinationTable, Name
from tailrace.actors.source import definitions
from tailrace.actors.source.chunks import Chunks, TableChangedError
from tailrace.actors.source.errors import SourceConnectionError
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.plural import counted
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.batch_changes import is_at_or_past
from tailrace.protocol.table_filter import TableFilter
from tailrace.verify.diff_index import DiffIndex
from tailrace.verify.reading import changes_of, rows_of
from tailrace.verify.replica_progress import ReplicaProgress
from tailrace.verify.row_hashes import RowHasher

log = logging.getLogger(__name__)

_ATTEMPTS = 4


class Difference(NamedTuple):
    kind: str
    """`altered`, `missing` or `extra`."""
    table: str
    what: str
    count: int = 1  # type: ignore[assignment]


class _AgainError(TailraceError):
    """The replica was behind, and may be compared once it has reached `mark`."""

    def __init__(self, why: object, mark: Position) -> None:
        super().__init__(str(why))
        self.mark = mark


class Comparison:
    def __init__(
        self, chunks: Chunks, target: SqlDialect, patience: float, report: Callable[[Difference], None]
    ) -> None:
        self._chunks, self._target, self._report = chunks, target, report
        self._standing = ReplicaProgress(target, patience)
        self._catalog = Catalog(chunks.server.dialect)

    def names(self, patterns: str) -> list[Name]:
        """The tables that match on either side."""
        self._standing.position()
        wanted = TableFilter(patterns, ignore_case=self._catalog.dialect.folded("A") == "a")
        definitions.load_all(self._catalog, self._chunks.query)
        own = [name for name in self._catalog.names() if not self._catalog.is_view(*name)]
        return sorted(name for name in {*own, *MetadataTables(self._target).tables()} if wanted.captures(*name))

    def compare(self, name: Name) -> int:
        """Reports each difference, and returns how many of the source's rows were read."""
        label = ".".join(name)
        for _ in range(_ATTEMPTS):
            try:
                return self._attempt(name, label)
            except _AgainError as error:
                why = str(error)
                self._standing.require(error.mark, label)
            except sqlite3.Error as error:
                raise TailraceError(
                    f"the keys of {label!r} cannot be kept in a temporary file: {error}.\n"
                    "Set TMPDIR to a folder with more room."
                ) from None
        raise TailraceError(f"{label!r} could not be compared in {_ATTEMPTS} attempts: {why}")

    def _attempt(self, name: Name, label: str) -> int:
        low = self._standing.await_source(self._chunks.server)
        table, copy = self._both(name)
        if _misfit(label, table, copy):
            # DDL may be on its way to the replica.
            at_transaction_boundary = self._standing.reaches(log_end(self._chunks.server))
            if (table, copy) != self._both(name):
                raise _AgainError("its definition keeps changing.", low)
            if not at_transaction_boundary:
                log.warning("The replica is not advancing, so it may lack DDL on %r that is in the log.", label)
        if misfit := _misfit(label, table, copy):
            self._report(misfit)
        if misfit or not table or not copy:
            return 0
        prints, count = RowHasher(self._target, copy, table), 0
        with closing(DiffIndex(bool(copy.shape.key))) as tally:
            try:
                for rows in rows_of(self._chunks, table):
                    tally.add(prints.of_source(rows), of_replica=False)
                    count += len(rows)
            except TableChangedError as error:
                raise _AgainError(error, low) from None
            high = log_end(self._chunks.server)
            self._standing.reaches(high)
            applied = self._standing.position()
            self._read_replica(name, copy, prints, tally)
            if tally.find_suspects():
                self._weigh(table, prints, tally, low, applied, high)
            for kind, key, rows_that_differ in tally.differences():
                self._report(Difference(kind, label, prints.shown(key), rows_that_differ))
            if partly := tally.partly_compared():
                log.warning(
                    "%r: the log has only part of %s, compared by key alone.", label, counted(partly, "changing row")
                )
        return count

    def _both(self, name: Name) -> tuple[Table | None, DestinationTable | None]:
        catalog, query = self._catalog, self._chunks.query
        copy = MetadataTables(self._target).tables().get(name)
        if copy and self._target.comment_of(copy.name) is None:
            copy = None
        definitions.load_table(catalog, query, *name)
        definition = catalog.definition(*name)
        listed = "SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
        if not definition and not catalog.is_view(*name) and query(listed, name):
            raise TailraceError(
                f"{'.'.join(name)!r} cannot be compared: {catalog.why_unknown(*name)}.\nLeave it out with --tables."
            )
        return definition.visible() if definition else None, copy

    def _read_replica(self, name: Name, copy: DestinationTable, prints: RowHasher, tally: DiffIndex) -> None:
        try:
            for rows in self._target.rows(copy):
                tally.add(prints.of_replica(rows), of_replica=True)
        except TailraceError as error:
            if MetadataTables(self._target).tables().get(name) == copy:
                raise
            raise _AgainError(error, self._standing.position()) from None

    def _weigh(
        self, table: Table, prints: RowHasher, tally: DiffIndex, low: Position, applied: Position, high: Position
    ) -> None:
        """The source was read between `low` and `high`, and the replica at `applied` or later."""
        server = self._chunks.server
        try:
            server.confirm(low)
        except SourceConnectionError:
            raise
        except TailraceError:
            raise TailraceError(
                f"{f'{table.db}.{table.name}'!r} differs, and the source's log lacks {low}, where the replica stood, "
                "so it cannot be told whether the replica is wrong or behind.\nGive the server that the stream reads."
            ) from None
        if is_at_or_past(low, log_end(server)):
            return
        try:
            for place, images in changes_of(server.source, table, low):
                late = is_at_or_past(place, applied)
                touched = sum(tally.weigh(before, after, late=late) for before, after in prints.of_changes(images))
                if touched and late and not is_at_or_past(place, high):
                    raise _AgainError("the replica keeps falling behind.", high)
        except (SourceConnectionError, _AgainError):
            raise
        except TailraceError as error:
            # Rows from before DDL cannot be read by today's definition, and the next attempt starts after them.
            raise _AgainError(error, log_end(server)) from None


def _misfit(label: str, table: Table | None, copy: DestinationTable | None) -> Difference | None:
    if not table or not copy:
        return Difference("missing" if table else "extra", label, "the whole table") if table or copy else None
    own, held = ({column.name for column in each.columns} for each in (table, copy.shape))
    if own != held:
        return Difference("altered", label, f"columns that only one side has: {', '.join(sorted(own ^ held))}")
    return Difference("altered", label, "the table has another key") if table.key != copy.shape.key else None
