"""Chooses the snapshot requests that repair a table, for its destination alone."""

from collections.abc import Sequence

from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.snapshot.keys import MAX_REQUESTED_KEYS, pack_keys
from tailrace.protocol.state.reader_state import SnapshotRequest
from tailrace.protocol.tables.values import Row
from tailrace.verify.diff_index import RowDifference
from tailrace.verify.groups import TableGroup
from tailrace.verify.reading import patterns_for
from tailrace.verify.row_hashes import key_values
from tailrace.verify.table_check import TableResult

_MAX_SHARE = 0.25
"""If more than this share of a large table differs, reading all of it is faster than reading by key."""


def is_only_added_to(group: TableGroup, result: TableResult) -> bool:
    """Return whether a snapshot only adds and overwrites rows of the table, since handlers merge or route them."""
    paths = [group.sources[source] for source in result.sources]
    return any(path.target != result.name for path in paths) or _lacks_shards(group, result)


def _lacks_shards(group: TableGroup, result: TableResult) -> bool:
    """Return whether the table is a merged one in which the destination does not tell the shards apart."""
    is_merged = any(group.sources[source].has("merge") for source in result.sources)
    return is_merged and not (result.stored and result.stored.revision)


def why_no_snapshot(group: TableGroup, result: TableResult) -> str | None:
    """Return the reason if a snapshot would harm the table. The stream may take one for any request."""
    if is_only_added_to(group, result):
        return None if result.has_key else "a snapshot would repeat its rows, which have no key"
    reason = result.limits.expected.get("extra")
    return reason and f"a snapshot would delete the rows that it has because {reason}"


def requests_for(
    cursor: str, writer: TableWriter, group: TableGroup, result: TableResult, rows: Sequence[RowDifference] | None
) -> list[SnapshotRequest]:
    """Return the requests for these rows, or with None for the whole table, unless the destination would refuse it."""
    is_traceable = all(group.sources[source].target == result.name for source in result.sources)
    can_replace = not is_only_added_to(group, result)
    is_many = can_replace and len(rows or ()) > max(MAX_REQUESTED_KEYS, result.rows * _MAX_SHARE)
    if is_traceable and rows and not is_many and result.stored and (keys := _keys(writer, result, rows)):
        parts = (keys[at : at + MAX_REQUESTED_KEYS] for at in range(0, len(keys), MAX_REQUESTED_KEYS))
        columns = result.stored.schema.key
        requests = [SnapshotRequest.repair(cursor, result.name, pack_keys(columns, part)) for part in parts]
    elif result.counts.get("unstorable"):
        requests = []
    elif is_traceable:
        requests = [SnapshotRequest.repair(cursor, result.name)]
    else:
        # The reader cannot work out which tables an outbox or a user's handler routes here.
        requests = [SnapshotRequest.new(patterns_for(sorted(result.sources)), audience=(cursor,))]
    # The truncate that removes rows may make `merge` halt the cluster.
    return [request._replace(removes_rows=not _lacks_shards(group, result)) for request in requests]


def _keys(writer: TableWriter, result: TableResult, rows: Sequence[RowDifference]) -> list[Row] | None:
    """Return the rows' keys, or None if they cannot all be requested."""
    if not (stored := result.stored) or not stored.schema.key:
        return None
    keys = [key for row in rows if (key := key_values(row.key, row.image_key))]
    try:
        # Someone may have given a row a key that no change could have, and so delete.
        return keys if len(keys) == len(rows) and writer.encode(stored, stored.key_columns, keys) else None
    except TailraceError:
        return None
