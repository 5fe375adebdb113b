"""Position deletes: which rows of each data file are deleted, and a table's rows without those."""

import array
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.types import LongType, NestedField, StringType
from pyroaring import BitMap

from tailrace.actors.sinks.iceberg.bounds import KeyRanges
from tailrace.actors.sinks.iceberg.files import ForeignFileError, StepFiles, file_schema, parquet_writer, read_file
from tailrace.actors.sinks.iceberg.snapshots import TableContents

_PATH = NestedField(2147483546, "file_path", StringType(), required=True)
_POSITION = NestedField(2147483545, "pos", LongType(), required=True)
_GROUP_ROWS = 1 << 16


def to_bitmap(positions: pa.Array | pa.ChunkedArray) -> BitMap:
    """Return the set of some positions."""
    numbers, bitmap = pa.chunked_array(positions) if isinstance(positions, pa.Array) else positions, BitMap()
    for chunk in filter(len, numbers.cast(pa.uint32()).chunks):
        data = chunk.buffers()[1].slice(4 * chunk.offset, 4 * len(chunk))
        bitmap.update(array.array("I", data.to_pybytes()))
    return bitmap


def _to_array(bitmap: BitMap) -> pa.Int64Array:
    return pa.Array.from_buffers(pa.uint32(), len(bitmap), [None, pa.py_buffer(bitmap.to_array())]).cast(pa.int64())


class DeletedRows:
    """The deleted rows of a snapshot's data files. Tailrace keeps one delete file for each data file that has any."""

    def __init__(self, contents: TableContents) -> None:
        self.contents = contents
        self._own: defaultdict[str, list[DataFile]] = defaultdict(list)
        self._shared: dict[DataFile, dict[str, BitMap]] = {}
        """Another engine's delete files that cover several data files, with their positions."""
        for file in (*contents.data, *contents.deletes):
            if file.content == DataFileContent.EQUALITY_DELETES:
                raise ForeignFileError("equality deletes")
            if file.file_format != FileFormat.PARQUET:
                raise ForeignFileError(f"a file in the format {file.file_format.value}")
        for file in contents.deletes:
            low, high = ((bounds or {}).get(_PATH.field_id) for bounds in (file.lower_bounds, file.upper_bounds))
            if low and low == high:
                self._own[low.decode()].append(file)
            else:
                self._shared[file] = self._read(file)

    def _read(self, file: DataFile) -> dict[str, BitMap]:
        positions: defaultdict[str, BitMap] = defaultdict(BitMap)
        for _, rows in read_file(self.contents.table.io, file.file_path, [_PATH, _POSITION]):
            for path in rows[_PATH.name].unique():
                positions[path.as_py()] |= to_bitmap(rows[_POSITION.name].filter(pc.equal(rows[_PATH.name], path)))
        return dict(positions)

    def positions(self, file: DataFile) -> BitMap:
        """Return the positions that are deleted in a data file."""
        numbers, found = self.contents.sequence_numbers, BitMap()
        if file in numbers:
            for deletes in self.files_for(file):
                if numbers[deletes] >= numbers[file]:
                    known = self._shared[deletes] if deletes in self._shared else self._read(deletes)
                    found |= known.get(file.file_path, BitMap())
        return found

    def files_for(self, file: DataFile) -> list[DataFile]:
        """Return the delete files that name a data file."""
        shared = (deletes for deletes, paths in self._shared.items() if file.file_path in paths)
        return [*self._own.get(file.file_path, ()), *shared]

    def unused(self, settled: set[DataFile]) -> list[DataFile]:
        """Return the delete files that name no data file of the snapshot, other than the `settled` ones."""
        used = {deletes for file in self.contents.data if file not in settled for deletes in self.files_for(file)}
        return [deletes for deletes in self.contents.deletes if deletes not in used]

    def live_rows(
        self, file: DataFile, fields: Sequence[NestedField], dead: BitMap | None = None, ranges: KeyRanges | None = None
    ) -> Iterator[pa.Table]:
        """Yield a data file's rows, except the `dead` ones. By default those are the snapshot's deleted ones."""
        dead = self.positions(file) if dead is None else dead
        if len(dead) >= file.record_count:
            return
        for start, rows in read_file(self.contents.table.io, file.file_path, fields, ranges):
            if dead.range_cardinality(start, start + len(rows)):
                live = BitMap(range(start, start + len(rows))) - dead
                yield rows.take(pc.subtract(_to_array(live), start))
            else:
                yield rows


def write_deletes(files: StepFiles, data: DataFile, positions: BitMap) -> DataFile:
    """Write a delete file with all deleted positions of one data file."""
    location, schema = files.new_location("-deletes.parquet", is_data=True), file_schema([_PATH, _POSITION])
    numbers, path = _to_array(positions), data.file_path.encode()
    with parquet_writer(files.table, location, schema) as writer:
        for start in range(0, len(numbers), _GROUP_ROWS):
            group = numbers.slice(start, _GROUP_ROWS)
            writer.write_table(pa.Table.from_arrays([pa.repeat(data.file_path, len(group)), group], schema=schema))
    file = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=location,
        file_format=FileFormat.PARQUET,
        partition=data.partition,
        record_count=len(positions),
        file_size_in_bytes=len(files.table.io.new_input(location)),
        lower_bounds={_PATH.field_id: path},
        upper_bounds={_PATH.field_id: path},
    )
    file.spec_id = data.spec_id
    return file
