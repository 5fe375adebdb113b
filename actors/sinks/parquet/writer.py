"""Writes the events between two commits to staged Parquet files, in bounded memory."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import IO, NamedTuple

import msgpack
import pyarrow.parquet as pq

from tailrace.actors.sinks.arrow.changes import SpillFile
from tailrace.actors.sinks.arrow.conversion import ColumnValueError
from tailrace.actors.sinks.base import translating_write_errors
from tailrace.actors.sinks.parquet.commits import CommitLog
from tailrace.actors.sinks.parquet.events import EventBuffer
from tailrace.actors.sinks.parquet.layout import FileLayout
from tailrace.actors.sinks.parquet.url import ParquetUrl
from tailrace.protocol.batch.format import Batch, RecordType
from tailrace.protocol.batch.records import DdlRecord, RecordTuple, RowsRecord, as_ddl_record
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.column_options import apply_options, unstorable_error, unused_names
from tailrace.protocol.tables.payload import Packing, Payload
from tailrace.protocol.tables.values import Values, check_dates, check_values

logger = logging.getLogger(__name__)

_ROWS, _DDL = int(RecordType.ROWS), int(RecordType.DDL)
_TABLE_NUMBER = 1 + RowsRecord._fields.index("table_number")
_RECORD_BYTES = 400
"""About the memory of one record besides its images."""
_ROW_GROUP_BYTES = 12 << 20
_MAX_BUFFERED_BYTES = 48 << 20
_MAX_OPEN_FILES = 32
_DICTIONARY_BYTES = 32 << 10
"""A column with more distinct values than this is stored plainly. A larger dictionary costs time, and saves little."""
_HANDLER_HINT = (
    "If a handler wrote that value, the store keeps it. To read the source again from the last commit, correct the "
    "handler, move the state folder away, and run with --recover."
)


class _OpenFile(NamedTuple):
    """A staged file that may get more row groups."""

    name: str
    file: IO[bytes]
    writer: pq.ParquetWriter


class ChangeLogWriter:
    """Gives each layout one file for each commit, unless more tables fill a row group than files may be open.

    `events` is the `_seq` of the last event so far, and `suffix` keeps its file names apart from other writers'.
    """

    def __init__(self, url: ParquetUrl, log: CommitLog, stream: str, suffix: str, events: int) -> None:
        self.events = events
        self._url, self._log, self._stream, self._suffix = url, log, stream, suffix
        self._buffers: dict[tuple[str | None, str | None], dict[FileLayout, EventBuffer]] = {}
        """For each table, its layouts since the last commit or schema change. The latest comes last."""
        self._buffered_bytes = 0
        self._spill = SpillFile()
        self._open: dict[EventBuffer, _OpenFile] = {}
        """The one that was written last comes last."""
        self._files: list[tuple[str, str]] = []
        self._warned: set[tuple[str, str]] = set()
        self._layout_of = lru_cache(8192)(lambda packed: self._layout(Table.unpack(packed)))

    def add(self, batch: Batch) -> None:
        """Accept a batch's events."""
        tables, records, _ = Payload.read(batch.payload, Packing.ALL)
        counts = _row_counts(records, batch)
        buffers: dict[int, EventBuffer] = {}
        for record in records:
            if record[0] == _ROWS:
                if not (buffer := buffers.get(number := record[_TABLE_NUMBER])):
                    buffer = buffers[number] = self._buffer_for(self._layout_of(tables[number]))
                buffer.records.append(record)
                buffer.offsets.append(self.events + 1 - buffer.rows)
                buffer.rows += (count := next(counts))
                buffer.size += len(record[-1]) + _RECORD_BYTES
                self.events += count
            elif record[0] == _DDL:
                self._write_large(buffers)
                self._add_statement(as_ddl_record(record))
        self._write_large(buffers)
        self._buffered_bytes += len(batch.payload) + _RECORD_BYTES * min(len(records), batch.summary.rows)
        if self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self._spill_all()

    def finish(self) -> tuple[tuple[str, str], ...]:
        """Stage every event. Return the staged name and the final path of each file since the last call."""
        for table in list(self._buffers):
            self._finish_table(table)
        self._spill.close()
        files, self._files, self._buffered_bytes = tuple(self._files), [], 0
        return files

    def close(self) -> None:
        """Discard the open files."""
        self._spill.close()
        while self._open:
            _, file, writer = self._open.popitem()[1]
            with suppress(OSError, ValueError), file:
                writer.close()

    def _layout(self, definition: Table) -> FileLayout:
        options = self._url.settings.column_options
        converted = apply_options(definition, options)
        for unused in set(unused_names(converted, options)) - self._warned:
            self._warned.add(unused)
            logger.warning("%s names %r, but there is no such column of a type that it converts.", *unused)
        return FileLayout.of(*converted[:4])

    def _buffer_for(self, layout: FileLayout) -> EventBuffer:
        buffers = self._buffers.setdefault(layout[:2], {})
        buffer = buffers.pop(layout, None) or EventBuffer(layout, self._spill)
        # A statement without a definition joins the next file, which would otherwise follow one with no source column.
        if layout.columns and (bare := buffers.get(FileLayout(*layout[:2]))) and not bare.rows:
            buffer.statements += bare.statements
            bare.statements = []
        buffers[layout] = buffer
        return buffer

    def _add_statement(self, ddl: DdlRecord) -> None:
        if not ddl.sql:  # The start or the end of a snapshot is no event.
            return
        table = ddl.db, ddl.table
        layout = next(reversed(self._buffers.get(table, {})), FileLayout(*table))
        if (outcome := ddl.outcome) and outcome.definition and ddl.db and ddl.table:
            earlier, layout = layout, self._layout(outcome.definition._replace(db=ddl.db, name=ddl.table))
            if earlier.columns and earlier != layout and not outcome.shard:
                self._finish_table(table)
        self.events += 1
        buffer = self._buffer_for(layout)
        buffer.statements.append((self.events, ddl._replace(packed_outcome=None)))
        buffer.size += len(ddl.sql) + _RECORD_BYTES

    def _write_large(self, buffers: dict[int, EventBuffer]) -> None:
        """Write those of these buffers that fill a row group, and forget them all, since DDL may end any of them."""
        while buffers:
            if (buffer := buffers.popitem()[1]).total_size >= _ROW_GROUP_BYTES:
                self._write(buffer)

    def _spill_all(self) -> None:
        """Move every buffer's records to a temporary file. Writing them instead would make many tiny files."""
        for table in self._buffers.values():
            for buffer in table.values():
                buffer.spill()
        self._buffered_bytes = 0

    def _write(self, buffer: EventBuffer) -> None:
        """Append the buffer's events, if it has any, to its file as one row group."""
        if not (buffer.rows or buffer.statements):
            return
        layout = buffer.layout
        self._buffered_bytes -= buffer.size
        try:
            events = buffer.take(layout.schema(), self._stream, self._convert)
        except ColumnValueError as error:
            refusal = unstorable_error(str(self._url), f"{layout.db}.{layout.table}", error.column, error.cause)
            raise refusal if error.cause.setting else refusal.with_context(hint=_HANDLER_HINT) from None
        with translating_write_errors(f"a staged file of {self._url}"):
            if not (opened := self._open.pop(buffer, None)):
                if len(self._open) >= _MAX_OPEN_FILES:
                    self._finish_file(next(iter(self._open)))
                name, file = self._log.stage()
                options = {"compression": self._url.compression, "dictionary_pagesize_limit": _DICTIONARY_BYTES}
                opened = _OpenFile(name, file, pq.ParquetWriter(file, events.schema, **options))
                self._files.append((name, f"{layout.folder}/{events['_seq'][0].as_py():016}-{self._suffix}.parquet"))
            self._open[buffer] = opened
            opened.writer.write_table(events)

    def _convert(self, column: Column, values: Values) -> Values:
        return check_dates(column, check_values(column, values), self._url.settings.zero_dates)

    def _finish_table(self, table: tuple[str | None, str | None]) -> None:
        for buffer in self._buffers.pop(table).values():
            self._write(buffer)
            self._finish_file(buffer)

    def _finish_file(self, buffer: EventBuffer) -> None:
        if opened := self._open.get(buffer):
            with translating_write_errors(f"a staged file of {self._url}"):
                opened.writer.close()
            del self._open[buffer]
            self._log.finish(opened.name, opened.file)


def _row_counts(records: Sequence[RecordTuple], batch: Batch) -> Iterator[int]:
    """Yield the number of rows in each ROWS record. If all are consecutive in one table, the last counts them all."""
    summary = batch.summary
    rows = [record for record in records if record[0] == _ROWS]
    if len(rows) == summary.rows:
        return repeat(1)
    if len({record[_TABLE_NUMBER] for record in rows}) == 1 and not any(record[0] == _DDL for record in records):
        return iter([*repeat(0, len(rows) - 1), summary.rows])
    return (_count_images(record[-1]) // 2 for record in rows)


def _count_images(packed: bytes) -> int:
    unpacker, count = msgpack.Unpacker(max_buffer_size=len(packed), read_size=len(packed)), 0
    unpacker.feed(packed)
    while unpacker.tell() < len(packed):
        unpacker.skip()
        count += 1
    return count
