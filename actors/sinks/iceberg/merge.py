"""Merges upserts and deletes into a table.

The new rows and the changed keys are written first. The rows that they replace are looked up only at the commit, in
the snapshot that it builds on. So it does not matter what another engine has compacted in the meantime.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField
from pyroaring import BitMap

from tailrace.actors.sinks.arrow.changes import DELETED
from tailrace.actors.sinks.arrow.conversion import row_keys
from tailrace.actors.sinks.iceberg.bounds import KeyRanges
from tailrace.actors.sinks.iceberg.files import (
    ForeignFileError,
    StepFiles,
    conform,
    describe_data,
    file_schema,
    parquet_writer,
    read_file,
    regroup,
    write_data,
)
from tailrace.actors.sinks.iceberg.positions import DeletedRows, to_bitmap, write_deletes
from tailrace.actors.sinks.iceberg.snapshots import TableContents, commit_files
from tailrace.actors.sinks.iceberg.storage import delete_files
from tailrace.actors.sinks.iceberg.types import cast

_LOOKUP_BYTES = 4 << 20
"""The size of the changed keys that are looked up in one pass. Their hash table takes several times as much."""
_EARLIER = NestedField(2147483000, "earlier", LongType(), required=True)
"""In the file of keys: how many of the new rows, from the first, this change may replace besides the old ones."""


def _key_fields(schema: Schema, ids: Sequence[int]) -> list[NestedField]:
    """The fields get names that no other column of a lookup has."""
    return [NestedField(id, f"key{id}", schema.find_type(id), required=False) for id in ids]


def write_changes(files: StepFiles, key: Sequence[NestedField], pieces: Iterable[pa.Table]) -> tuple[list[str], str]:
    """Write the upserted rows and all changed keys. Return the locations of the data files, and of the file of keys."""
    schema, location = files.table.schema(), files.new_location(".keys")
    fields = [*_key_fields(schema, [field.field_id for field in key]), _EARLIER]
    keys_schema = file_schema(fields)

    def upserts() -> Iterator[pa.Table]:
        written, greatest = 0, None
        for piece in filter(len, pieces):
            # Keys that are above all earlier ones, as in a load, need not be looked for among the new rows.
            low, high = pc.min_max(cast(piece[key[0].name], keys_schema.types[0])).values()
            is_above = greatest is None or pc.greater(low, greatest).as_py()
            greatest = high if greatest is None or pc.greater(high, greatest).as_py() else greatest
            arrays = [*(piece[field.name] for field in key), pa.repeat(0 if is_above else written, len(piece))]
            keys = pa.Table.from_arrays(arrays, [field.name for field in fields])
            writer.write_table(conform(keys, fields, keys_schema))
            if pc.any(piece[DELETED]).as_py():
                piece = piece.filter(pc.invert(piece[DELETED]))
            written += len(piece)
            yield piece.drop_columns(DELETED)

    with parquet_writer(files.table, location, keys_schema) as writer:
        return write_data(files, schema.fields, upserts()), location


def commit_changes(files: StepFiles, data: Sequence[str], keys: str, key: Sequence[int], *, rewrites: bool) -> None:
    """Commit what `write_changes` wrote. With `rewrites`, the table is left without delete files.

    A data file is also rewritten, without its deleted rows, once they are more than half of it.
    """
    table = files.table
    contents, new = TableContents(table), describe_all(files, data, table.schema())
    deleted = DeletedRows(contents)
    replaced = _find_replaced(contents, new, keys, _key_fields(table.schema(), key))
    rewritten, delete_files_added, settled = {}, [], set()
    for file in (*contents.data, *new):
        if file not in replaced and not (rewrites and deleted.files_for(file)):
            continue
        before = deleted.positions(file)
        dead = before | replaced.get(file, BitMap())
        if dead and (rewrites or 2 * len(dead) > file.record_count):
            rewritten[file] = dead
        elif len(dead) > len(before):
            delete_files_added.append(write_deletes(files, file, dead))
        elif dead:
            continue
        settled.add(file)
    added = [*rewrite(files, deleted, rewritten), *(file for file in new if file not in rewritten), *delete_files_added]
    commit_files(contents, files, added, [*rewritten.keys() - new, *deleted.unused(settled)])
    delete_files(table.io, [keys, *(file.file_path for file in new if file in rewritten)])


def rewrite(files: StepFiles, deleted: DeletedRows, dead: dict[DataFile, BitMap]) -> list[DataFile]:
    """Copy the rows of some data files, except the `dead` ones, to as few new files as they need."""
    schema = files.table.schema()
    rows = (piece for file in dead for piece in deleted.live_rows(file, schema.fields, dead[file]))
    return describe_all(files, write_data(files, schema.fields, rows), schema)


def describe_all(files: StepFiles, locations: Sequence[str], schema: Schema) -> list[DataFile]:
    """Describe new data files. They belong to the spec without partitions, also if a user has added another."""
    described = [describe_data(files.table.io, location, schema) for location in locations]
    plain = [id for id, spec in files.table.specs().items() if not spec.fields]
    for file in described:
        if not plain:
            raise ForeignFileError("no partition spec without fields, which Tailrace writes with")
        file.spec_id = plain[0]
    return described


def _find_replaced(
    contents: TableContents, new: Sequence[DataFile], keys: str, fields: Sequence[NestedField]
) -> dict[DataFile, BitMap]:
    """Return the positions of the rows, old or new, whose key a later change has.

    The new rows are numbered from 0 in the order of their files, and the old ones count as -1.
    """
    io, names = contents.table.io, [field.name for field in fields]
    files = [*contents.data, *new]
    firsts = dict(zip(new, accumulate((file.record_count for file in new), initial=0), strict=False))
    found: defaultdict[DataFile, BitMap] = defaultdict(BitMap)

    def candidates(ranges: KeyRanges, earlier: int) -> Iterator[pa.Table]:
        for index, file in enumerate(files):
            if firsts.get(file, -1) < earlier and ranges.may_be_in_file(file):
                for start, rows in read_file(io, file.file_path, fields, ranges):
                    if file in firsts and firsts[file] + start >= earlier:
                        break
                    positions = pa.arange(start, start + len(rows))
                    numbers = pc.add(positions, firsts[file]) if file in firsts else pa.repeat(-1, len(rows))
                    extra = {"file": pa.repeat(index, len(rows)), "position": positions, "number": numbers}
                    yield pa.table({name: rows[name] for name in names} | extra)

    for changed in regroup((rows for _, rows in read_file(io, keys, [*fields, _EARLIER])), _LOOKUP_BYTES):
        # `index_in` finds the first of equal keys, so the latest change goes first.
        changed = changed.take(pa.arange(len(changed) - 1, -1, -1))
        ranges, wanted = KeyRanges({field: changed[field.name] for field in fields}), None
        for rows in regroup(candidates(ranges, pc.max(changed[_EARLIER.name]).as_py()), 4 * _LOOKUP_BYTES):
            # Single columns are cheap to compare, and leave few rows for the comparison of whole keys.
            for name in names if len(names) > 1 else ():
                rows = rows.filter(pc.is_in(rows[name], value_set=changed[name]))
            wanted = row_keys(changed, names) if wanted is None else wanted
            earlier = changed[_EARLIER.name].take(pc.index_in(row_keys(rows, names), value_set=wanted))
            hits = rows.select(["file", "position"]).filter(pc.less(rows["number"], earlier))
            for index in hits["file"].unique():
                found[files[index.as_py()]] |= to_bitmap(hits["position"].filter(pc.equal(hits["file"], index)))
    return dict(found)
