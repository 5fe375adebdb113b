"""The store tells each sink what its checkpoint must record for `--recover`, and skips what a recovered cursor has."""

from collections.abc import Iterator, Sequence
from itertools import islice

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.store.base import StateStore
from tailrace.actors.store.requests import SavedRequests
from tailrace.protocol.messages import pack, unpack
from tailrace.protocol.position import Position
from tailrace.protocol.schema.context import Name
from tailrace.protocol.state.audiences import is_for
from tailrace.protocol.state.reader_state import ReaderState, SchemaState, StateChanges, queued_tables, reached_cursors
from tailrace.protocol.state.recovery import (
    EVERY_TABLE,
    MAX_PENDING,
    BinlogContext,
    FinishedSnapshot,
    RecoveryPoint,
    RecoveryRecord,
    UnfinishedSnapshots,
)
from tailrace.protocol.state.store_metadata import NO_EVENTS, STANDARD_OUTPUT, StoredBatch, StoreMetadata

_Queued = set[tuple[tuple[str, ...], Name]]
"""The audience and the table of some queued snapshots."""


class RecoveryTracker:
    """Follows the reader state, and keeps `StoreMetadata.recovery`. The store's next commit saves its changes.

    A snapshot counts as pending for every batch before its last, also for those stored before it was requested. A
    destination may depend on it from then on, as a new one does on its backfill.
    """

    def __init__(
        self, store: StateStore, metadata: StoreMetadata, requests: SavedRequests, config: PipelineConfig
    ) -> None:
        self._store, self._metadata, self._requests, self._config = store, metadata, requests, config
        self._saved = metadata.recovery
        self._state = ReaderState()
        self._queued: dict[Name, _Queued] = {}
        self.context = b""
        """The packed `BinlogContext` of the stream's position. It is empty for a stream of binlog files."""
        self._apply(store.read_entries(), metadata.end)

    def follow(self, changes: StateChanges, position: Position, seq: int) -> None:
        """Apply the changes that come with an offered batch. `seq` is the store's last batch once it has that one."""
        self._apply(changes, seq)
        for cursor in reached_cursors(changes):
            if recovered := self._saved.recovered.get(cursor):
                self._saved.recovered[cursor] = recovered._replace(skips_through=seq)
        if self.context and not self._metadata.position and seq == self._metadata.end:
            start = StoredBatch(seq, position, NO_EVENTS, context=self.context)
            for name, (_, resume_token) in self._metadata.cursors.items():
                if resume_token is None:
                    self._saved.points[name] = self._point(name, start)

    def _apply(self, changes: StateChanges, seq: int) -> None:
        if not changes or not self._metadata.reads_server:
            return
        self._state.apply({key: value for key, value in changes.items() if not key.startswith(SchemaState.PREFIX)})
        self._state.take_changes()
        self.context = pack(BinlogContext.of(self._state))
        for name in queued_tables(changes):
            now = {(each.audience, (each.db, each.table)) for each in self._state.snapshot.queued(name)}
            self._finish(self._queued.pop(name, set()) - now, seq)
            if now:
                self._queued[name] = now

    def _finish(self, left: _Queued, seq: int) -> None:
        finished = self._saved.finished
        finished += (FinishedSnapshot(seq, audience, table) for audience, table in sorted(left))
        if len(finished) > 2 * MAX_PENDING:
            older = finished[:-MAX_PENDING]
            names = {name for each in older for name in each.audience}
            audience = tuple(sorted(names)) if all(each.audience for each in older) else ()
            finished[:-MAX_PENDING] = [FinishedSnapshot(older[-1].seq, audience, None)]

    def acknowledge(self, cursor: str) -> None:
        """Record a cursor's acknowledgement, before its batches are freed."""
        metadata, saved = self._metadata, self._saved
        seq, resume_token = metadata.cursors[cursor]
        recovered = saved.recovered.get(cursor)
        if recovered and not recovered.skips(seq + 1):
            del saved.recovered[cursor]
        # The token of a server's client, or of standard output, only counts a part of the next batch.
        if resume_token is not None and cursor != STANDARD_OUTPUT and not self._config.server_of(cursor):
            saved.points.pop(cursor, None)
        elif not (recovered and recovered.skips(seq)):
            for _, _, head in self._store.read_heads(seq, seq):
                if head and head.context:
                    saved.points[cursor] = self._point(cursor, head)
        saved.finished[:] = (each for each in saved.finished if each.seq > metadata.min_acked)

    def skipped(self, cursor: str, first: int, last: int) -> tuple[list[bytes], list[bytes]] | None:
        """Return batches from `first` on without their events, if the cursor had those before its recovery.

        They have the cursor's own position, so that its checkpoint does not go back.
        """
        if not (recovered := self._saved.recovered.get(cursor)) or not recovered.skips(first):
            return None
        assert recovered.checkpoint.position
        numbers = filter(recovered.skips, range(first, last + 1))
        heads = [StoredBatch(seq, recovered.checkpoint.position, NO_EVENTS).head() for seq in numbers]
        return heads, [NO_EVENTS.payload] * len(heads)

    def records(self, cursor: str, heads: Sequence[bytes]) -> list[str]:
        """Return the `RecoveryRecord` of each batch, if the cursor is a sink's. It is empty if the batch has none."""
        if cursor not in self._config.cursors:
            return []
        metadata, number = self._metadata, self._state.snapshot.last_number
        others = {
            # A snapshot may have been requested since that cursor's acknowledgement, and it may have got the truncate.
            name: each._replace(pending=each.pending.joined(self.pending(name, each.seq)))
            for name, each in self._saved.points.items()
            if name != cursor and name in metadata.cursors
        }
        return [
            RecoveryRecord(self._point(cursor, head), metadata.origin, number, others).encode() if head.context else ""
            for head in (StoredBatch.of(each, b"") for each in heads)
        ]

    def _point(self, cursor: str, head: StoredBatch) -> RecoveryPoint:
        context = BinlogContext(*unpack(head.context))
        return RecoveryPoint(head.seq, head.position, context, self.pending(cursor, head.seq))

    def pending(self, cursor: str, seq: int) -> UnfinishedSnapshots:
        """Return the snapshots that a cursor has not got in full once it has this batch."""
        names = self._config.names_of(cursor)
        tables = list(islice(self._tables_after(names, seq), MAX_PENDING + 1))
        requests = [each for each in self._requests.waiting if is_for(each.audience, names)]
        if None in tables or len(tables) > MAX_PENDING:
            return EVERY_TABLE
        patterns = tuple(each.patterns for each in requests if not each.target)
        targets = tuple(each.target for each in requests if each.target)
        return UnfinishedSnapshots().joined(UnfinishedSnapshots(tuple(filter(None, tables)), patterns, targets))

    def _tables_after(self, names: Sequence[str], seq: int) -> Iterator[Name | None]:
        yield from (each.table for each in self._saved.finished if each.seq > seq and is_for(each.audience, names))
        yield from (table for each in self._queued.values() for audience, table in each if is_for(audience, names))
