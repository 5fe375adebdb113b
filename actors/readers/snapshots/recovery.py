"""Queues the backfills of a recovered stream: those that its cursors lack, and those of tables that it cannot read."""

import logging
from collections.abc import Callable, Iterator, Sequence

from tailrace.actors.readers.snapshots.watermarks import binlog_end
from tailrace.actors.readers.stream.binlog_stream import BinlogStream
from tailrace.actors.source.errors import ServerError, SourceConnectionError
from tailrace.actors.source.server import SourceServer
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.position import Position
from tailrace.protocol.schema.context import Name
from tailrace.protocol.snapshot.batch_changes import is_at_or_past
from tailrace.protocol.snapshot.queue import SnapshotQueue
from tailrace.protocol.state.reader_state import QueuedSnapshot, reached_cursors

log = logging.getLogger(__name__)

_MAX_ROUNDS = 10
"""How often to read the definitions of unknown tables, if further DDL keeps them unknown."""


class RecoveryBackfills:
    """Serves one coordinator. `cursors` returns all of the stream's cursors."""

    def __init__(self, stream: BinlogStream, queue: SnapshotQueue, cursors: Callable[[], Sequence[str]]) -> None:
        self._stream, self._queue, self._cursors = stream, queue, cursors
        self._targets = dict(queue.state.binlog.recovery_targets)
        self._explained: set[Name] = set()
        self._rounds = 0
        stream.skips_unknown_tables = lambda: queue.state.snapshot.unknown_until is not None

    @property
    def is_catching_up(self) -> bool:
        """Whether some cursor is still ahead of the stream. It would miss a snapshot's start, so none may begin."""
        return bool(self._targets)

    def on_batch(self, batch: RawBatch) -> None:
        """Handle a binlog batch whose DDL and cascades the queue has seen, just before it is emitted."""
        queue, history = self._queue, self._stream.history
        for name in self._stream.take_skipped_tables():
            if name not in self._explained:
                self._explained.add(name)
                text = "Some changes to %r cannot be read, since its definition at %s was lost. It is backfilled."
                log.warning(text, ".".join(name), batch.position)
            queue.add(QueuedSnapshot(*name, truncates=True))
            queue.on_gap(is_in_batch=True)
        reached = self._targets.keys() & reached_cursors(batch.reader_state) if self._targets else set()
        for cursor in sorted(reached):
            # Its checkpoint says which of the snapshots for the binlog so far it still needs.
            queue.exclude(cursor, self._cursors())
            for request in self._targets.pop(cursor).requests:
                queue.serve(request, history.tables, history.catalog.names())
        if reached and not self._targets:
            log.info("The stream has reached every destination's checkpoint, at %s.", batch.position)
            queue.serve_saved(history.tables, history.catalog.names())

    def learn_definitions(self, position: Position) -> Iterator[None]:
        """Between transactions: once the DDL that left tables unknown has passed, read their definitions."""
        saved, history = self._queue.state.snapshot, self._stream.history
        if not (until := saved.unknown_until) or self._queue.snapshots or not is_at_or_past(position, Position(*until)):
            return
        try:
            for name in history.unknown_tables():
                yield from self._stream.recover_definition(*name)
            self._rounds += 1
            if history.unknown_tables() and self._rounds < _MAX_ROUNDS:
                with SourceServer.connect(self._stream.source) as server:
                    saved.unknown_until = binlog_end(server)[:2]
            else:
                saved.unknown_until = None
        except SourceConnectionError:
            pass  # The next transaction boundary tries again.
        except ServerError:
            saved.unknown_until = None  # The table's next rows meet the same error, and report it.
