"""Compacts a table's small files, expires Tailrace's old snapshots, and deletes the files that nothing uses."""

# pyiceberg's models also take their fields by Python's names, and mypy knows only their names in JSON.
# mypy: disable-error-code="call-arg"

import contextlib
import time
from collections.abc import Iterable, Sequence
from itertools import pairwise

from pyiceberg.manifest import DataFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import RemoveSnapshotsUpdate

from tailrace.actors.sinks.iceberg.files import StepFiles, file_prefix, identity_of, target_file_bytes
from tailrace.actors.sinks.iceberg.merge import rewrite
from tailrace.actors.sinks.iceberg.positions import DeletedRows
from tailrace.actors.sinks.iceberg.snapshots import WRITER, TableContents, commit_files, commit_updates, manifests_of
from tailrace.actors.sinks.iceberg.storage import delete_files, list_files, remove_empty_folders

MIN_FILES = 10
"""The fewest small files that are worth a compaction."""
MAX_SNAPSHOTS = 200
"""How many of its snapshots Tailrace keeps at most, however young they are. Every commit rewrites the list of them."""

_TINY_BYTES = 1 << 20


def compact(files: StepFiles) -> None:
    """Merge small data files, if there are enough. Raise a CommitFailedException if the table changes meanwhile."""
    table = files.table
    snapshot = table.current_snapshot()
    count = snapshot and snapshot.summary and snapshot.summary["total-data-files"]
    if count and int(count) < MIN_FILES:
        return
    contents = TableContents(table)
    if chosen := _files_to_merge(contents.data, target_file_bytes(table)):
        deleted = DeletedRows(contents)
        added = rewrite(files, deleted, {file: deleted.positions(file) for file in contents.data if file in chosen})
        commit_files(contents, files, added, [*chosen, *deleted.unused(chosen)], is_compaction=True)


def _files_to_merge(data: Sequence[DataFile], target: int) -> set[DataFile]:
    """A file is merged only once the smaller ones add up to half of it, so that a row is rewritten only a few times.

    The files that another engine has partitioned are left to that engine.
    """
    chosen, total = set[DataFile](), 0
    for file in sorted(data, key=lambda each: each.file_size_in_bytes):
        size = file.file_size_in_bytes
        if size > target // 4 or total > target * 4:
            break
        if size > max(2 * total, _TINY_BYTES):
            if len(chosen) >= MIN_FILES:
                break
            chosen, total = set(), 0
        if not len(file.partition):
            chosen.add(file)
            total += size
    return chosen if len(chosen) >= MIN_FILES else set()


def expire(files: StepFiles, seconds: float) -> None:
    """Expire Tailrace's snapshots that were replaced `seconds` ago, and delete the files that no snapshot uses.

    Those include the files that the stream wrote in vain before a kill. This reads all manifests of the table, so it
    waits until several snapshots are due.
    """
    table = files.table
    due = _due_snapshots(table, (time.time() - seconds) * 1000)
    if not due or len(due) < min(10, len(table.snapshots()) / 4) or not _owns_files(table):
        return
    unused = _files_of(table, due, must_exist=False) | set(files.of_past_steps())
    # Some catalogs take only one snapshot in an update.
    commit_updates(table, [RemoveSnapshotsUpdate(snapshot_ids=[snapshot.snapshot_id]) for snapshot in due])
    used = set(map(_base_name, _files_of(table, table.snapshots(), must_exist=True)))
    delete_files(table.io, (each for each in unused if _base_name(each) not in used and _is_inside(table, each)))


def _due_snapshots(table: Table, before_ms: float) -> list[Snapshot]:
    """A snapshot's age counts from the next one, because a query may have started to read it until then."""
    named = {ref.snapshot_id for ref in table.metadata.refs.values()}
    ordered = sorted(table.snapshots(), key=lambda each: each.sequence_number or 0)
    own = [
        (snapshot, following.timestamp_ms)
        for snapshot, following in pairwise(ordered)
        if snapshot.summary and snapshot.summary[WRITER] is not None and snapshot.snapshot_id not in named
    ]
    surplus = len(own) - MAX_SNAPSHOTS
    return [snapshot for index, (snapshot, replaced) in enumerate(own) if replaced <= before_ms or index < surplus]


def _files_of(table: Table, snapshots: Iterable[Snapshot], *, must_exist: bool) -> set[str]:
    """Return the manifest lists, manifests, data files and delete files that the snapshots use."""
    found = set()
    for snapshot in snapshots:
        found.add(snapshot.manifest_list)
        with contextlib.nullcontext() if must_exist else contextlib.suppress(FileNotFoundError):
            for manifest in manifests_of(table, snapshot):
                if manifest.manifest_path not in found:
                    found.add(manifest.manifest_path)
                    found.update(entry.data_file.file_path for entry in manifest.fetch_manifest_entry(table.io))
    return found


def _base_name(location: str) -> str:
    """Engines spell one location in several ways, as with file:/ and s3a://, so only names are compared."""
    return location.rpartition("/")[2]


def _owns_files(table: Table) -> bool:
    return table.properties.get("gc.enabled", "true").lower() != "false"


def _is_inside(table: Table, location: str) -> bool:
    """A file that a user has added from elsewhere is not the table's to delete."""
    return location.startswith(f"{table.location()}/") or _base_name(location).startswith(
        file_prefix(identity_of(table))
    )


def purge(table: Table) -> None:
    """Delete the files of a table that was dropped. Its folder may also hold those of another table."""
    if not _owns_files(table):
        return
    folders, prefix = table.location_provider(), file_prefix(identity_of(table))
    listed = (each for folder in (folders.data_path, folders.metadata_path) for each in list_files(table.io, folder))
    found = {each for each in listed if _base_name(each).startswith(prefix)}
    found |= _files_of(table, table.snapshots(), must_exist=False)
    found |= {table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)}
    delete_files(table.io, (each for each in found if _is_inside(table, each)))
    remove_empty_folders(table.location())
