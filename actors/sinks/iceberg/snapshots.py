"""The files of a table's current snapshot, and the commit of the next one.

pyiceberg's own transactions cannot add delete files, so this builds manifests with its writers.
"""

# pyiceberg's models also take their fields by Python's names, and mypy knows only their names in JSON.
# mypy: disable-error-code="call-arg"

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
    read_manifest_list,
    write_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary, UpdateMetrics

from tailrace.actors.sinks.iceberg.files import StepFiles

WRITER = "tailrace.stream"
"""The key in a snapshot's summary that marks it as Tailrace's. Its value is the stream's name."""

_MAX_MANIFESTS = 16
_SMALL_MANIFEST_FILES = 1000


class _DeleteManifestWriter(ManifestWriterV2):
    """Writes a manifest of delete files."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return {**super()._meta, "content": "deletes"}


def manifests_of(table: Table, snapshot: Snapshot | None) -> list[ManifestFile]:
    """Return a snapshot's manifests."""
    return list(read_manifest_list(table.io.new_input(snapshot.manifest_list))) if snapshot else []


class TableContents:
    """The data files and delete files of a table's current snapshot, each with the oldest first."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.manifests = {
            manifest: manifest.fetch_manifest_entry(table.io)
            for manifest in manifests_of(table, table.current_snapshot())
        }
        entries = sorted(
            (entry for entries in self.manifests.values() for entry in entries), key=lambda e: e.sequence_number or 0
        )
        self.data = [entry.data_file for entry in entries if entry.data_file.content == DataFileContent.DATA]
        self.deletes = [entry.data_file for entry in entries if entry.data_file.content != DataFileContent.DATA]
        self.sequence_numbers = {entry.data_file: entry.sequence_number or 0 for entry in entries}


def commit_files(
    contents: TableContents,
    files: StepFiles,
    added: Sequence[DataFile] = (),
    removed: Iterable[DataFile] = (),
    *,
    schema: Schema | None = None,
    is_compaction: bool = False,
) -> None:
    """Commit a snapshot, and the step of `files` unless it is a compaction. Each added file has its `spec_id`.

    This raises a CommitFailedException if the table has another snapshot or schema than `contents` has.
    """
    table, metadata, removed = contents.table, contents.table.metadata, set(removed)
    updates: list[update.TableUpdate] = []
    schema_id = metadata.current_schema_id
    if schema is not None and schema != table.schema():
        known = [each.schema_id for each in metadata.schemas if each == schema]
        schema_id = known[0] if known else max(table.schemas()) + 1
        if not known:
            updates.append(update.AddSchemaUpdate(schema=schema.model_copy(update={"schema_id": schema_id})))
        updates.append(update.SetCurrentSchemaUpdate(schema_id=schema_id if known else -1))
    if not is_compaction:
        updates.append(update.SetPropertiesUpdate(updates={files.property: str(files.step)}))
    id = metadata.new_snapshot_id()
    manifests = list(_next_manifests(contents, files, id, added, removed, schema or table.schema()))
    live = [file for file in (*contents.data, *contents.deletes, *added) if file not in removed]
    summary = Summary(
        Operation.REPLACE if is_compaction else _operation(added, removed),
        **_counts(added, removed, live),
        **{WRITER: files.stream},
    )
    location = write_list(table, files.new_location("-list.avro"), id, manifests)
    commit_snapshot(table, next_snapshot(table, id, location, summary, schema_id), updates)


def write_list(table: Table, location: str, snapshot_id: int, manifests: list[ManifestFile]) -> str:
    """Write the manifest list of a table's next snapshot, and return its location."""
    parent, number = table.metadata.current_snapshot_id, table.metadata.next_sequence_number()
    with write_manifest_list(2, table.io.new_output(location), snapshot_id, parent, number, "deflate") as writer:
        if manifests:
            writer.add_manifests(manifests)
    return location


def next_snapshot(table: Table, id: int, manifest_list: str, summary: Summary, schema_id: int) -> Snapshot:
    """Return the snapshot that follows the current one. Its time is never earlier, whatever the clock says."""
    return Snapshot(
        snapshot_id=id,
        parent_snapshot_id=table.metadata.current_snapshot_id,
        sequence_number=table.metadata.next_sequence_number(),
        timestamp_ms=max(int(time.time() * 1000), table.metadata.last_updated_ms),
        manifest_list=manifest_list,
        summary=summary,
        schema_id=schema_id,
    )


def commit_snapshot(
    table: Table,
    snapshot: Snapshot,
    before: Sequence[update.TableUpdate] = (),
    after: Sequence[update.TableUpdate] = (),
) -> None:
    """Make a snapshot the current one, in one step with other updates. The branch keeps its retention settings."""
    main = table.metadata.refs.get(MAIN_BRANCH)
    kept: dict[str, Any] = {
        name: getattr(main, name, None) for name in ("max_snapshot_age_ms", "min_snapshots_to_keep")
    }
    head = update.SetSnapshotRefUpdate(
        ref_name=MAIN_BRANCH, type=SnapshotRefType.BRANCH, snapshot_id=snapshot.snapshot_id, **kept
    )
    commit_updates(table, [*before, update.AddSnapshotUpdate(snapshot=snapshot), head, *after])


def commit_updates(table: Table, updates: Sequence[update.TableUpdate]) -> None:
    """Commit, if the catalog still has this table with this snapshot and schema. `table` then has the new metadata."""
    requirements = (
        update.AssertTableUUID(uuid=table.metadata.table_uuid),
        update.AssertRefSnapshotId(ref=MAIN_BRANCH, snapshot_id=table.metadata.current_snapshot_id),
        update.AssertCurrentSchemaId(current_schema_id=table.metadata.current_schema_id),
    )
    table._do_commit(tuple(updates), requirements)


def _next_manifests(
    contents: TableContents,
    files: StepFiles,
    id: int,
    added: Sequence[DataFile],
    removed: set[DataFile],
    schema: Schema,
) -> Iterator[ManifestFile]:
    """A manifest stays as it is, unless it loses a file, or is a small one among too many."""
    merges = sum(len(entries) < _SMALL_MANIFEST_FILES for entries in contents.manifests.values()) > _MAX_MANIFESTS
    groups: defaultdict[tuple[ManifestContent, int], list[ManifestEntry]] = defaultdict(list)
    for manifest, entries in contents.manifests.items():
        is_merged = merges and len(entries) < _SMALL_MANIFEST_FILES
        if is_merged or not removed.isdisjoint(entry.data_file for entry in entries):
            groups[manifest.content, manifest.partition_spec_id] += entries
        elif entries:
            yield manifest
    for file in added:
        content = ManifestContent.DATA if file.content == DataFileContent.DATA else ManifestContent.DELETES
        groups[content, file.spec_id].append(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
    table = contents.table
    for (content, spec_id), entries in groups.items():
        if not entries:
            continue
        spec = table.specs()[spec_id]
        # A spec that is no longer the default may be of a column that only an earlier schema has.
        sources = {field.source_id for field in spec.fields}
        fitting = next(each for each in (schema, *reversed(table.metadata.schemas)) if sources <= each.field_ids)
        kind = ManifestWriterV2 if content == ManifestContent.DATA else _DeleteManifestWriter
        with kind(spec, fitting, table.io.new_output(files.new_location(".avro")), id, "deflate") as writer:
            for entry in entries:
                if entry.sequence_number is None:
                    writer.add(entry)
                else:
                    (writer.delete if entry.data_file in removed else writer.existing)(entry)
        yield writer.to_manifest_file()


def _operation(added: Sequence[DataFile], removed: set[DataFile]) -> Operation:
    """Other engines look for conflicts with their own commits only in snapshots whose operation allows them."""
    contents = {file.content for file in added}
    if not removed and contents <= {DataFileContent.DATA}:
        return Operation.APPEND
    return Operation.OVERWRITE if DataFileContent.DATA in contents else Operation.DELETE


def _counts(added: Sequence[DataFile], removed: set[DataFile], live: Sequence[DataFile]) -> dict[str, str]:
    changes, totals = UpdateMetrics(), UpdateMetrics()
    for file in added:
        changes.add_file(file)
    for file in removed:
        changes.remove_file(file)
    for file in live:
        totals.add_file(file)
    return changes.to_dict() | {
        "total-records": str(totals.added_records),
        "total-files-size": str(totals.added_file_size),
        "total-data-files": str(totals.added_data_files),
        "total-delete-files": str(totals.added_delete_files),
        "total-position-deletes": str(totals.added_pos_deletes),
        "total-equality-deletes": str(totals.added_eq_deletes),
    }
