"""The reader of the rows that tables already have."""

from datetime import timedelta
from typing import Any

from tailrace.actors.readers.binlog import BinlogReader
from tailrace.actors.readers.blocking import TimedBlockingReader
from tailrace.actors.readers.stepped import Work
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.snapshot.queue import PATTERNS_NOTE, has_work


class SnapshotReader(BinlogReader):
    """Copies the captured tables, and hands over the log's changes meanwhile. It finishes when none is left to copy.

    It takes BinlogReader's options, and a BinlogReader goes on from its last batch.
    """

    _ends_with_copies = True

    def __init__(self, source: str | SourceUrl, *, name: str = "snapshot", **options: Any) -> None:
        super().__init__(source, name=name, takes_snapshots=True, **options)

    def _prepare(self) -> Work:
        return super()._prepare() if has_work(self._checkpoint.notes, self._tables) else _nothing()


def _nothing() -> Work:
    yield from ()


class SnapshotDelay(TimedBlockingReader):
    """Waits only in a stream whose snapshot has not begun."""

    def __init__(self, seconds: float) -> None:
        super().__init__("snapshot-delay", timedelta(seconds=seconds))

    def start(self) -> None:
        if PATTERNS_NOTE not in self._checkpoint.notes:
            super().start()
        elif self._move(State.RUNNING):
            self._complete(Reason.FINISHED)
