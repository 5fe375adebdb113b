"""Warns when a shard of a merged table loses rows, and a format has no message that says so.

The format's own truncate or drop would make a consumer remove the rows of the other shards too.
"""

import logging

from tailrace.protocol.batch.records import DdlRecord, enumerate_changes, read_payload
from tailrace.protocol.schema.effects import DROPS_ROWS
from tailrace.protocol.state.store_metadata import StoredBatch

log = logging.getLogger(__name__)


def warn_if_shard_loses_rows(ddl: DdlRecord, format: str) -> None:
    """Call this for DDL that gets no message in `format`."""
    if DROPS_ROWS not in ddl.effects or not ((outcome := ddl.outcome) and (shard := outcome.shard)):
        return
    rows = f"the rows where {shard.column} is {shard.name!r}"
    if not shard.exists:
        what, remedy = "is dropped or renamed", rows
    elif shard.op == "truncate" and (ddl.tx or "").startswith("snapshot-"):
        what, remedy = "is snapshotted again", f"{rows} that they got before this snapshot"
    else:
        what = "is truncated" if shard.op == "truncate" else "loses rows by DDL"
        remedy = f"{rows}, and then run tailrace snapshot for the shard"
    log.warning(
        "The shard %r of %s.%s %s, and this destination's format, %s, has no message for that. "
        "Its consumers keep the shard's old rows. To correct them, delete %s.",
        *(shard.name, ddl.db, ddl.table, what, format, remedy),
    )


def warn_of_shards(stored: StoredBatch, format: str) -> None:
    """Call this for a batch in a format that has no message for any shard's DDL. Most batches are not unpacked."""
    if stored.batch.summary.ddl and DROPS_ROWS.encode() in stored.batch.payload:
        for _, record in enumerate_changes(read_payload(stored.batch.payload, lambda code, data: None)[1], 0):
            if isinstance(record, DdlRecord):
                warn_if_shard_loses_rows(record, format)
