"""Reads a source table's rows, and their changes in the binlog, in the form in which a table destination gets them."""

from collections.abc import Iterator, Sequence
from typing import Any

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.actors.source.chunks import ChunkReader, TableChangedError
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.batch.records import DdlRecord, RowsRecord, as_records
from tailrace.protocol.binlog.rows.decode import Decoder
from tailrace.protocol.lifecycle import State
from tailrace.protocol.position import Position
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.records import Chunk, pack_chunk, split_chunk
from tailrace.protocol.table_filter import quote
from tailrace.protocol.tables.payload import Payload
from tailrace.protocol.tables.values import Row

_CHUNK_ROWS = 10_000
_CHUNK_BYTES = 2 << 20


def rows_of(chunks: ChunkReader, table: Table) -> Iterator[Sequence[Row]]:
    """Yield all rows of a table, some at a time."""
    decoder = Decoder()
    for chunk in _by_key(chunks, table) if table.key else chunks.scan(table, _CHUNK_BYTES):
        for part in split_chunk(chunk, _CHUNK_BYTES):
            batch = decoder.decode([(0, part.layout)], pack_chunk(part, 0, "", 0, "", 0, 0, 0))
            for record in as_records(Payload.read(batch.payload).records):
                assert isinstance(record, RowsRecord)
                yield record.images[1::2]


def _by_key(chunks: ChunkReader, table: Table) -> Iterator[Chunk]:
    after, rows = None, _CHUNK_ROWS
    while True:
        through = chunks.bound(table, after, rows)
        yield (chunk := chunks.read(table, after, through, _CHUNK_BYTES))
        if chunk.whole and through is None:
            return
        after = through if chunk.whole else chunk.last
        rows = min(_CHUNK_ROWS, rows + rows // 8 + 1) if chunk.whole else chunk.count // 2 + 1


def changes_of(source: SourceUrl, table: Table, start: Position) -> Iterator[tuple[Position, Sequence[Any]]]:
    """Yield each change's position and images, from `start` to the binlog's end. Raise TableChangedError at DDL."""
    pattern = f"{quote(table.db)}.{quote(table.name)}"
    reader = BinlogReader(source, tables=pattern, start=f"{start.file}:{start.offset}", until_end=True)
    decoder = Decoder()
    try:
        reader.initialize()
        reader.start()
        while reader.state is not State.STOPPED:
            if raw := reader.poll():
                for record in as_records(Payload.read(decoder.decode(raw.layouts, raw.records).payload).records):
                    if isinstance(record, RowsRecord):
                        yield Position(record.file, record.pos), record.images
                    elif isinstance(record, DdlRecord) and record.table is not None:
                        raise TableChangedError(f"DDL changed {f'{table.db}.{table.name}'!r} while it was compared.")
    finally:
        reader.destroy()
