"""The reader of the rows that tables already have."""

from datetime import timedelta
from typing import Any

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.actors.readers.blocking import TimedBlockingReader
from tailrace.actors.readers.stepped import ReadLoop
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.snapshot.queue import has_work


class SnapshotReader(BinlogReader):
    """Snapshots the captured tables, and returns the binlog's changes meanwhile. It finishes after the last table.

    It takes the arguments of `BinlogReader`, except `takes_snapshots`. A `BinlogReader` can resume from its last batch.
    """

    _ends_after_snapshots = True

    def __init__(self, source: str | SourceUrl, *, name: str = "snapshot", **options: Any) -> None:
        super().__init__(source, name=name, takes_snapshots=True, **options)

    def _prepare(self) -> ReadLoop:
        return super()._prepare() if has_work(self._checkpoint.reader_state, self._tables) else _nothing()


def _nothing() -> ReadLoop:
    yield from ()


class SnapshotDelay(TimedBlockingReader):
    """Implements `--snapshot-delay`. It waits only in a stream whose first snapshot has not begun."""

    def __init__(self, seconds: float) -> None:
        super().__init__("snapshot-delay", timedelta(seconds=seconds))

    def start(self) -> None:
        if not self._checkpoint.reader_state.snapshot.patterns:
            super().start()
        elif self._transition(State.RUNNING):
            self._complete(Reason.FINISHED)
