"""Reads and writes a table's Parquet files. Columns are matched by field id, never by name."""

import contextlib
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io import FileIO, InputStream
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema, make_compatible_name
from pyiceberg.table import Table
from pyiceberg.typedef import Record
from pyiceberg.types import NestedField

from tailrace.actors.sinks.iceberg.bounds import Bounds, KeyRanges, chunk_bounds, encode_bound
from tailrace.actors.sinks.iceberg.storage import list_files
from tailrace.actors.sinks.iceberg.types import cast

TARGET_FILE_BYTES = 128 << 20
"""The size at which a data file is closed, unless the table has `write.target-file-size-bytes`."""
IDENTITY = "tailrace.id"
"""The table property that tells a table from an earlier or later one of its name. It is chosen before the creation."""

_GROUP_BYTES = 8 << 20
_MAX_BOUND_BYTES = 64
_FIELD_ID = b"PARQUET:field_id"
_CODECS = {"uncompressed": "none", "snappy": "snappy", "gzip": "gzip", "lz4": "lz4", "brotli": "brotli"}


def identity_of(table: Table) -> str:
    """Return what tells a table from any other, whoever created it."""
    return table.properties.get(IDENTITY) or table.metadata.table_uuid.hex


class StepFiles:
    """Names the files that one stream writes for one step of a table, which is one change by that stream.

    The table stores each stream's last step. Once it has this step, those of these files that it does not use are
    never going to be used.
    """

    def __init__(self, table: Table, stream: str, step: int | None = None) -> None:
        """Without `step`, it is the stream's next one."""
        self.table, self.stream = table, stream
        self.property = f"tailrace.step.{stream}" if stream else "tailrace.step"
        self.last_step = int(table.properties.get(self.property, 0))
        self.step = self.last_step + 1 if step is None else step
        self._prefix = f"{file_prefix(identity_of(table))}{zlib.crc32(stream.encode()):08x}-"

    def new_location(self, suffix: str, *, is_data: bool = False) -> str:
        """Return a location that no other file has."""
        folders = self.table.location_provider()
        folder = folders.data_path if is_data else folders.metadata_path
        return f"{folder}/{self._prefix}{self.step}-{uuid.uuid4().hex[:16]}{suffix}"

    def of_past_steps(self) -> Iterator[str]:
        """Yield the stream's files of the steps that the table has, whether or not it uses them."""
        folders = self.table.location_provider()
        for folder in {folders.data_path, folders.metadata_path}:
            for location in list_files(self.table.io, folder):
                step = location.removeprefix(f"{folder}/{self._prefix}").partition("-")[0]
                if step.isdecimal() and int(step) <= self.last_step:
                    yield location


def file_prefix(identity: str) -> str:
    """Return the start of the name of every file that Tailrace writes for a table."""
    return f"tailrace-{identity[:12]}-"


def file_schema(fields: Sequence[NestedField]) -> pa.Schema:
    """Return the Arrow schema of a file. Its names are valid in Avro, as Iceberg's other writers make them."""
    plain = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
    taken, result = {field.name for field in fields}, []
    for field, converted in zip(fields, schema_to_pyarrow(Schema(*fields)), strict=True):
        name = make_compatible_name(field.name)
        while name != field.name and name in taken:
            name += "_"
        taken.add(name)
        result.append(converted.with_name(name).with_type(plain.get(converted.type, converted.type)))
    return pa.schema(result)


def conform(rows: pa.Table, fields: Sequence[NestedField], schema: pa.Schema) -> pa.Table:
    """Give rows whose columns have the fields' names the `file_schema` of those. A column that they lack is NULL."""
    names = set(rows.column_names)
    arrays = [
        cast(rows[field.name], target.type) if field.name in names else pa.nulls(len(rows), target.type)
        for field, target in zip(fields, schema, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def regroup(pieces: Iterable[pa.Table], size: int = 0) -> Iterator[pa.Table]:
    """Join pieces until they have `size` bytes, by default those of a row group, and leave out empty ones."""
    held, total = [], 0
    for piece in filter(len, pieces):
        held.append(piece)
        total += piece.nbytes + 256 * piece.num_columns
        if total >= (size or _GROUP_BYTES):
            yield pa.concat_tables(held)
            held, total = [], 0
    if held:
        yield pa.concat_tables(held)


@contextlib.contextmanager
def parquet_writer(table: Table, location: str, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    """Write one file, with the table's compression."""
    codec = _CODECS.get(table.properties.get("write.parquet.compression-codec", "").lower(), "zstd")
    options = {"store_decimal_as_integer": True, "store_schema": False, "dictionary_pagesize_limit": 128 << 10}
    with (
        table.io.new_output(location).create(overwrite=True) as stream,
        pq.ParquetWriter(stream, schema, compression=codec, **options) as writer,
    ):
        yield writer


def write_data(files: StepFiles, fields: Sequence[NestedField], pieces: Iterable[pa.Table]) -> list[str]:
    """Write rows in their order to as many data files as they need, and return their locations."""
    schema, locations = file_schema(fields), []
    limit = target_file_bytes(files.table)
    groups = regroup(conform(piece, fields, schema) for piece in pieces)
    for first in groups:
        locations.append(files.new_location(".parquet", is_data=True))
        with parquet_writer(files.table, locations[-1], schema) as writer:
            for group in chain([first], groups):
                writer.write_table(group)
                if writer.where.tell() >= limit:
                    break
    return locations


def target_file_bytes(table: Table) -> int:
    """Return the size at which a table's data files are closed."""
    value = table.properties.get("write.target-file-size-bytes", "")
    return int(value) if value.isdecimal() else TARGET_FILE_BYTES


class FileRows(NamedTuple):
    """Rows that follow each other in a file."""

    start: int
    """The position of the first one."""
    rows: pa.Table


def read_file(
    io: FileIO, location: str, fields: Sequence[NestedField], ranges: KeyRanges | None = None
) -> Iterator[FileRows]:
    """Yield some fields of a file's rows, under their present names and types. `ranges` skips row groups."""
    types = file_schema(fields).types
    with io.new_input(location).open() as stream:
        file = _parquet_file(stream, location)
        metadata, indexes, end = file.metadata, _column_indexes(file), 0
        stored = {int(each.metadata[_FIELD_ID]): each.name for each in file.schema_arrow if each.metadata}
        if len(stored) < len(file.schema_arrow):
            raise ForeignFileError(f"a file without field ids, {location}")
        names = [stored.get(field.field_id) for field in fields]
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            start, end = end, end + group.num_rows
            if start == end or (ranges and not ranges.may_be_in_group(group, indexes)):
                continue
            count = max(1, group.num_rows * _GROUP_BYTES // max(group.total_byte_size, _GROUP_BYTES))
            for batch in file.iter_batches(count, [number], list(filter(None, names)), use_threads=False):
                arrays = [
                    cast(batch[name], type) if name else pa.nulls(len(batch), type)
                    for name, type in zip(names, types, strict=True)
                ]
                yield FileRows(start, pa.Table.from_arrays(arrays, [field.name for field in fields]))
                start += len(batch)


class ForeignFileError(Exception):
    """Another engine has added a file that Tailrace cannot read. The argument says what it is."""


def _parquet_file(stream: InputStream, location: str) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    except pa.ArrowInvalid:
        raise ForeignFileError(f"a file that is not valid Parquet, {location}") from None


def _column_indexes(file: pq.ParquetFile) -> dict[int, int]:
    """Return the index of the Parquet column of each field that is not nested."""
    paths = {file.schema.column(index).path: index for index in range(file.metadata.num_columns)}
    flat = (each for each in file.schema_arrow if each.metadata and each.name in paths)
    return {int(each.metadata[_FIELD_ID]): paths[each.name] for each in flat}


def describe_data(io: FileIO, location: str, schema: Schema) -> DataFile:
    """Return the manifest's description of a data file that has no partition, from the file's footer."""
    source = io.new_input(location)
    with source.open() as stream:
        file = _parquet_file(stream, location)
    groups = [file.metadata.row_group(number) for number in range(file.metadata.num_row_groups)]
    indexes = _column_indexes(file)
    metrics: defaultdict[str, Any] = defaultdict(dict)
    for field in (each for each in schema.fields if each.field_id in indexes):
        id, chunks = field.field_id, [group.column(indexes[field.field_id]) for group in groups]
        metrics["column_sizes"][id] = sum(chunk.total_compressed_size for chunk in chunks)
        metrics["value_counts"][id] = file.metadata.num_rows
        if all(chunk.statistics is not None and chunk.statistics.has_null_count for chunk in chunks):
            metrics["null_value_counts"][id] = sum(chunk.statistics.null_count for chunk in chunks)
            if bounds := _joined(
                [chunk_bounds(field.field_type, each) for each in chunks if each.statistics.num_values]
            ):
                low, high = (encode_bound(field.field_type, bound) for bound in bounds)
                if max(len(low), len(high)) <= _MAX_BOUND_BYTES:
                    metrics["lower_bounds"][id], metrics["upper_bounds"][id] = low, high
    firsts = (group.column(0) for group in groups)
    return DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=location,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=file.metadata.num_rows,
        file_size_in_bytes=len(source),
        split_offsets=[chunk.dictionary_page_offset or chunk.data_page_offset for chunk in firsts],
        **metrics,
    )


def _joined(groups: Sequence[Bounds | None]) -> Bounds | None:
    """A row group with a very long value has no bounds, and then the file has none."""
    known = list(filter(None, groups))
    if not known or len(known) < len(groups):
        return None
    return min(low for low, _ in known), max(high for _, high in known)
