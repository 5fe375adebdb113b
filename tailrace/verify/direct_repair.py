"""Writes the source's rows straight into a destination whose cluster is stopped."""

import pickle
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import compress
from tempfile import TemporaryFile
from typing import IO

from tailrace.actors.readers.stream.resume_point import find_resume_point
from tailrace.actors.sinks.tables.writer import ReadableTableWriter
from tailrace.actors.source.chunks import ChunkReader, TableChangedError
from tailrace.actors.store import admin
from tailrace.actors.store.location import locate
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.state.checkpoint import Checkpoint
from tailrace.protocol.tables.column_options import option_of
from tailrace.protocol.tables.schema_diff import DestinationTable, widens
from tailrace.protocol.tables.values import RowSet
from tailrace.verify.chain import HandlerChain
from tailrace.verify.comparison import Comparison
from tailrace.verify.diff_index import RowDifference
from tailrace.verify.reading import changes_of, rows_of
from tailrace.verify.row_hashes import RowHasher, select_columns
from tailrace.verify.stored import stored_rows, stored_tables
from tailrace.verify.stream import DestinationStream
from tailrace.verify.table_check import TableResult

_MAX_KEYLESS_DELETES = 100
"""Each delete scans a table without a key, so a snapshot is faster for more of them."""


class _UnsafeError(Exception):
    """The rows must be left to the stream."""


@dataclass
class DirectRepair:
    """Mends only rows that the stream has nothing more to say about, and leaves the checkpoint as it is."""

    chunks: ChunkReader
    chain: HandlerChain
    comparison: Comparison
    stream: DestinationStream
    writer: ReadableTableWriter
    """A writer of its own, which is not open."""
    checkpoint: Checkpoint
    """The destination's checkpoint from before the comparison."""

    def mend(self, result: TableResult) -> list[RowDifference] | None:
        """Write those of a table's differing rows for which that is safe, in one commit, and return the others."""
        stored, differing = result.stored, result.differing
        # A masked column may have the same type as a clear one, and a filter shows in no schema.
        if not (stored and differing and self.stream.has_same_handlers) or not stored.is_exact:
            return differing
        try:
            with locate(self.stream.config.state).lock(), closing(self.writer), TemporaryFile() as spool:
                written = self._mend(result, stored, differing, spool)
        except (_UnsafeError, TableChangedError):
            return differing
        except TailraceError as error:
            if error.code not in ("state.locked", "table.unstorable_value"):
                raise
            return differing
        except OSError as error:
            raise TailraceError(
                f"cannot keep the rows of {result.label!r} in a temporary file: {error.strerror}.",
                code="verify.temporary_file_failed",
                hint="Set TMPDIR to a folder with more room.",
            ) from None
        return [row for row in differing if row.key not in written]

    def _mend(
        self, result: TableResult, stored: DestinationTable, differing: list[RowDifference], spool: IO[bytes]
    ) -> set[str]:
        writer, has_key = self.writer, bool(stored.schema.key)
        extra = Counter({row.key: row.rows for row in differing if row.kind == "extra"})
        needed = Counter({row.key: row.rows for row in differing if row.kind != "extra"})
        if not has_key and len(extra) > _MAX_KEYLESS_DELETES:
            raise _UnsafeError
        position, hasher = self._check_stream(has_key), RowHasher(writer, stored, result.limits.ignored)
        writer.open(write=False)
        if extra:
            for rows in stored_rows(writer, stored):
                keys = [each.key for each in hasher.hash_stored(rows)]
                if any(wanted := [_take(extra, key) for key in keys]):
                    pickle.dump((False, list(compress(keys, wanted)), rows.where(wanted)), spool)
        if needed:
            self._spool_source(result, stored, hasher, needed, spool)
        # The rows were read first, so this sees every change that they may have.
        changed = self._changed_since(position, result, hasher, {row.key for row in differing})
        writer.close()
        writer.check(self.stream.config)
        state, written = writer.open(write=True), set[str]()
        if state.checkpoint != self.checkpoint or stored_tables(writer).get(result.name) != stored:
            raise _UnsafeError
        for is_needed, keys, rows in _unspool(spool):
            if any(wanted := [key not in changed for key in keys]):
                self._write(stored, rows.where(wanted), is_needed)
                written.update(compress(keys, wanted))
        if not writer.commit(state, state.checkpoint):
            raise _UnsafeError
        return written

    def _check_stream(self, has_key: bool) -> Position:
        """Return the destination's position. The source must be the stream's, and the stream must be at rest."""
        config, checkpoint = self.stream.config, self.checkpoint
        if not (found := admin.read_stream(config.state)) or not checkpoint.position:
            raise _UnsafeError
        metadata, reader = found
        binlog, snapshot = reader.reader_state.binlog, reader.reader_state.snapshot
        if (metadata.stream, metadata.handlers) != (checkpoint.stream, self.stream.metadata.handlers) or binlog.seek:
            raise _UnsafeError
        # Without a key, a row that a snapshot still brings would be there twice.
        if not has_key and (snapshot.tables or snapshot.requests or checkpoint.seq != metadata.end):
            raise _UnsafeError
        if find_resume_point(self.chunks.server, reader, StartPosition.parse("now")).position != reader.position:
            raise _UnsafeError
        return checkpoint.position

    def _spool_source(
        self, result: TableResult, stored: DestinationTable, hasher: RowHasher, needed: Counter[str], spool: IO[bytes]
    ) -> None:
        columns = stored.schema.columns
        for table in filter(None, map(self.comparison.source_table, sorted(result.sources))):
            for definition, rows in rows_of(self.chunks, table, self.chain):
                if (definition.db, definition.name) != result.name:
                    continue
                keys = [each.key for each in hasher.hash_source(definition, rows)]
                if any(wanted := [_take(needed, key) for key in keys]):
                    if not _fits(definition, stored.schema):
                        raise _UnsafeError
                    images = select_columns(definition, columns, list(compress(rows, wanted)))
                    pickle.dump(
                        (True, list(compress(keys, wanted)), self.writer.encode(stored, columns, images)), spool
                    )

    def _changed_since(self, position: Position, result: TableResult, hasher: RowHasher, keys: set[str]) -> set[str]:
        def refuse() -> None:
            raise _UnsafeError  # The stream would apply the cascade to rows that already show its result.

        changed, source = set[str](), self.chunks.server.source
        for definition, images, _ in changes_of(source, result.sources, position, self.chain, refuse):
            if (definition.db, definition.name) == result.name:
                changed |= keys & {
                    each.key for pair in hasher.hash_changes(definition, images) for each in pair if each
                }
        return changed

    def _write(self, stored: DestinationTable, rows: RowSet, is_needed: bool) -> None:
        writer, key = self.writer, stored.schema.key
        if is_needed:
            (writer.upsert if key else writer.append)(stored, rows)
        elif key:
            writer.delete(stored, rows.select(key))
        else:
            for row, count in Counter(rows).items():
                writer.delete_matching(stored, RowSet(rows.columns, [[value] for value in row]), count)


def _take(counts: Counter[str], key: str) -> bool:
    """Return whether another row with this key is wanted, and count it."""
    if is_wanted := counts[key] > 0:
        counts[key] -= 1
    return is_wanted


def _unspool(spool: IO[bytes]) -> Iterator[tuple[bool, list[str], RowSet]]:
    """Yield whether the destination needs some rows or must lose them, their keys, and the rows."""
    size = spool.tell()
    spool.seek(0)
    while spool.tell() < size:
        yield pickle.load(spool)


def _fits(definition: Table, schema: Table) -> bool:
    """Return whether the stream would write such rows without changing the table first."""

    def holds(kept: Column | None, column: Column) -> bool:
        return kept is not None and (kept == column or bool(option_of(kept)) or widens(column, kept))

    stored = {column.name: column for column in schema.columns}
    return definition.key == schema.key and all(holds(stored.get(each.name), each) for each in definition.columns)
