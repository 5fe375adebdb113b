"""Reads a source table's rows, and their changes in the binlog, in the form in which a table destination gets them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.actors.source.chunks import ChunkReader, TableChangedError
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.batch.format import Batch
from tailrace.protocol.batch.records import DdlRecord, RowsRecord, as_records
from tailrace.protocol.binlog.rows.decode import Decoder
from tailrace.protocol.lifecycle import State
from tailrace.protocol.position import Position
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.table import Table
from tailrace.protocol.snapshot.records import Chunk, pack_chunk, split_chunk
from tailrace.protocol.table_filter import quote
from tailrace.protocol.tables.partial_images import defaults_of, overlay
from tailrace.protocol.tables.payload import Payload
from tailrace.protocol.tables.values import ABSENT, Row
from tailrace.verify.chain import HandlerChain

_CHUNK_ROWS = 10_000
_CHUNK_BYTES = 2 << 20


class TableImages(NamedTuple):
    """Changes to one table, as the handlers leave them. `images` holds each row's before image, then its after."""

    definition: Table
    images: Sequence[Any]
    position: Position


class _ChangeReader(BinlogReader):
    """A reader that does not warn of the events that cascades lack, since the comparison allows for those."""

    _delivers_events = False


def rows_of(chunks: ChunkReader, table: Table, chain: HandlerChain) -> Iterator[tuple[Table, Sequence[Row]]]:
    """Yield what the handlers make of all rows of a table, some at a time, with the definition that they then have."""
    decoder, count = Decoder(), 0
    for chunk in _by_key(chunks, table) if table.key else chunks.scan(table, _CHUNK_BYTES):
        for part in split_chunk(chunk, _CHUNK_BYTES):
            batch = decoder.decode([(0, part.layout)], pack_chunk(part, 0, "snapshot-0", 0, "", 0, 0, count))
            count += part.count
            for definition, images, _ in _images_in(chain.run(batch), Position("", 0)):
                if rows := list(filter(None, images[1::2])):
                    yield definition, rows


def _by_key(chunks: ChunkReader, table: Table) -> Iterator[Chunk]:
    after, rows = None, _CHUNK_ROWS
    while True:
        through = chunks.bound(table, after, rows)
        yield (chunk := chunks.read(table, after, through, _CHUNK_BYTES))
        if chunk.whole and through is None:
            return
        after = through if chunk.whole else chunk.last
        rows = min(_CHUNK_ROWS, rows + rows // 8 + 1) if chunk.whole else chunk.count // 2 + 1


def changes_of(
    source: SourceUrl, tables: Collection[Name], start: Position, chain: HandlerChain, on_cascade: Callable[[], None]
) -> Iterator[TableImages]:
    """Yield the tables' changes, from `start` to the binlog's end. Raise TableChangedError at DDL.

    `on_cascade` is called if a foreign key's cascade may have changed other rows of these tables.
    """
    reader = _ChangeReader(source, tables=patterns_for(tables), start=f"{start.file}:{start.offset}", until_end=True)
    decoder = Decoder()
    try:
        reader.initialize()
        reader.start()
        while reader.state is not State.STOPPED:
            if (raw := reader.poll()) and raw.cascades:
                on_cascade()
            if raw and raw.records:
                batch = decoder.decode(raw.layouts, raw.records)
                for record in as_records(Payload.read(batch.payload).records) if batch.summary.ddl else ():
                    if isinstance(record, DdlRecord) and record.table is not None:
                        raise TableChangedError(f"DDL changed {f'{record.db}.{record.table}'!r} while it was compared.")
                for found in _images_in(chain.run(batch), raw.position):
                    yield found._replace(images=list(_completed(found, chain)))
        if any(map(reader.may_miss_cascades, tables)):
            on_cascade()
    finally:
        reader.destroy()


def patterns_for(tables: Iterable[Name]) -> str:
    """Return the patterns that match exactly these tables."""
    return ",".join(f"{quote(db)}.{quote(name)}" for db, name in tables)


def _completed(changes: TableImages, chain: HandlerChain) -> Iterator[Row | None]:
    """Yield the images, and complete each partial after image as far as its before image or the defaults allow."""
    for before, after in zip(changes.images[::2], changes.images[1::2], strict=True):
        yield before
        is_partial = after and ABSENT in after
        yield overlay(before or defaults_of(changes.definition, chain.masks), after) if is_partial else after


def _images_in(batch: Batch, end: Position) -> Iterator[TableImages]:
    """A row that a handler built may have no position, and then counts as the last of its batch."""
    payload = Payload.read(batch.payload)
    definitions = {number: Table.unpack(packed) for number, packed in payload.tables.items()}
    for record in as_records(payload.records):
        if isinstance(record, RowsRecord):
            position = Position(record.file, record.pos) if record.file else end
            yield TableImages(definitions[record.table_number], record.images, position)
