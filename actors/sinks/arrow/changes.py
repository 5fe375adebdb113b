"""Holds uncommitted upserts and deletes as Arrow tables, in memory up to a limit and then in a temporary file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from tempfile import TemporaryFile, gettempdir
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.actors.sinks.arrow.conversion import row_keys
from tailrace.actors.sinks.base import RESUME_HINT, translating_write_errors
from tailrace.protocol.tables.schema_diff import DestinationTable, TableName

DELETED = "_tailrace_deleted"
"""The last column of a table of changes. Where it is true, only the key's columns mean anything."""

_PIECE_BYTES = 16 << 20
_MAX_SMALL_PIECES = 32
_MAX_HELD_BYTES = 48 << 20


class SpillPlace(NamedTuple):
    """The place of a table, or of some bytes, in a `SpillFile`."""

    offset: int
    size: int


class SpillFile:
    """A temporary file of Arrow tables, which is made at the first write."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def write(self, table: pa.Table) -> SpillPlace:
        """Append a table, and return its place."""
        with pa.ipc.new_stream(packed := pa.BufferOutputStream(), table.schema) as stream:
            stream.write_table(table)
        return self.write_bytes(packed.getvalue())

    def write_bytes(self, data: bytes) -> SpillPlace:
        """Append some bytes, and return their place."""
        with translating_write_errors(f"a temporary file in {gettempdir()}", f"TMPDIR names the folder. {RESUME_HINT}"):
            self._file = file = self._file or TemporaryFile()  # noqa: SIM115
            offset = file.tell()
            file.write(data)
            file.flush()
        return SpillPlace(offset, file.tell() - offset)

    def read(self, place: SpillPlace) -> pa.Table:
        """Return the table that was written at this place."""
        return pa.ipc.open_stream(self.read_bytes(place)).read_all()

    def read_bytes(self, place: SpillPlace) -> bytes:
        """Return the bytes that were written at this place."""
        assert self._file
        self._file.seek(place.offset)
        data = self._file.read(place.size)
        self._file.seek(0, os.SEEK_END)
        return data

    def close(self) -> None:
        """Delete the file."""
        if self._file:
            self._file.raw.close()  # type: ignore[attr-defined]  # Closing the buffer would retry a failed write.
            self._file = None


class Changes:
    """One table's changes. Iterating yields them in pieces of about 16 MB, with the table's columns and `DELETED`.

    No key is twice in a piece, and a later piece overrules an earlier one. It may be iterated more than once.
    """

    is_repeatable = False
    """The same changes come again after a kill, and nothing in between depends on the rows that they replace."""

    def __init__(self, table: DestinationTable, spill: SpillFile) -> None:
        self.table, self._spill = table, spill
        self._pieces: list[pa.Table | SpillPlace] = []
        self._small: list[pa.Table] = []
        """The latest pieces, which will be joined into one."""
        self._small_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._pieces or self._small)

    def __iter__(self) -> Iterator[pa.Table]:
        self._finish_piece()
        return self._read(list(self._pieces))

    def add(self, changes: pa.Table) -> int:
        """Append changes, in which a key may repeat, and return their size in memory."""
        self._small.append(piece := _latest(changes, self.table.schema.key))
        self._small_bytes += (size := int(piece.get_total_buffer_size()))
        if self._small_bytes > _PIECE_BYTES:
            self._finish_piece()
        elif len(self._small) > _MAX_SMALL_PIECES:
            self._small = [self._joined()]
        return size

    def spill(self) -> None:
        """Move all pieces to the temporary file."""
        self._finish_piece()
        self._pieces = [each if isinstance(each, SpillPlace) else self._spill.write(each) for each in self._pieces]

    def applied_to(self, committed: Iterable[pa.Table], match: pa.Table | None, names: list[str]) -> Iterator[pa.Table]:
        """Yield these columns of the rows that equal a row of `match`, as the changes so far leave them.

        `names` includes the columns of the key and of `match`, and `committed` has at least those rows.
        """
        pieces = [*self._pieces, *self._small]
        for rows in committed:
            yield self._unchanged_by(pieces, matching(rows.select(names), match))
        for at, piece in enumerate(self._read(pieces), 1):
            found = matching(piece.select([*names, DELETED]), match)
            yield self._unchanged_by(pieces[at:], found.filter(pc.invert(found[DELETED])).select(names))

    def _unchanged_by(self, pieces: Sequence[pa.Table | SpillPlace], rows: pa.Table) -> pa.Table:
        key = list(self.table.schema.key)
        for piece in self._read(pieces if rows.num_rows else ()):
            if (changed := matching(piece.select(key), rows.select(key))).num_rows:
                rows = rows.filter(pc.invert(pc.is_in(row_keys(rows, key), row_keys(changed, key))))
        return rows

    def _read(self, pieces: Iterable[pa.Table | SpillPlace]) -> Iterator[pa.Table]:
        return (self._spill.read(each) if isinstance(each, SpillPlace) else each for each in pieces)

    def _joined(self) -> pa.Table:
        if len(self._small) == 1:
            return self._small[0]
        return _latest(pa.concat_tables(self._small), self.table.schema.key).combine_chunks()

    def _finish_piece(self) -> None:
        if self._small:
            self._pieces.append(self._joined())
            self._small, self._small_bytes = [], 0


class ChangeBuffer:
    """The uncommitted changes to all tables."""

    def __init__(self) -> None:
        self.tables: dict[TableName, Changes] = {}
        self._spill = SpillFile()
        self._held_bytes = 0

    def of(self, table: DestinationTable) -> Changes:
        """Return a table's changes, of which there may be none yet."""
        if table.name not in self.tables:
            self.tables[table.name] = Changes(table, self._spill)
        return self.tables[table.name]

    def add(self, table: DestinationTable, changes: pa.Table) -> None:
        """Append rows with the table's columns and `DELETED`."""
        self._held_bytes += self.of(table).add(changes) if changes.num_rows else 0
        if self._held_bytes > _MAX_HELD_BYTES:
            for each in self.tables.values():
                each.spill()
            self._held_bytes = 0

    def close(self) -> None:
        """Forget all changes. The buffer can be used again."""
        self._spill.close()
        self.tables, self._held_bytes = {}, 0


def marked(rows: pa.Table, *, deleted: bool) -> pa.Table:
    """Return rows as upserts or as deletes."""
    return rows.append_column(DELETED, pa.repeat(deleted, rows.num_rows))


def matching(rows: pa.Table, match: pa.Table | None) -> pa.Table:
    """Return the rows that equal a row of `match` in its columns, or all if it is None. NULL equals NULL."""
    names = match.column_names if match is not None else []
    # The first column is cheap to compare, and leaves few rows for the comparison of all.
    for compared in [names[:1], names][: len(names)]:
        if rows.num_rows:
            rows = rows.filter(pc.is_in(row_keys(rows, compared), row_keys(match, compared)))
    return rows


def _latest(changes: pa.Table, key: Sequence[str]) -> pa.Table:
    """Keep the last change to each key."""
    count = changes.num_rows
    if count < 2 or len(distinct := pc.unique(keys := row_keys(changes, key))) == count:
        return changes
    backwards = pa.arange(count - 1, -1, -1)
    return changes.take(backwards.take(pc.index_in(distinct, keys.take(backwards))))
