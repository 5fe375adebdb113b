"""A table sink may request a snapshot after the reader has finished. The supervisor then starts another reader."""

import logging
from collections.abc import Callable, Sequence

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.process import Process, Supervised
from tailrace.actors.supervisor.process_table import READER, ProcessTable
from tailrace.protocol import messages as m
from tailrace.protocol.plural import counted

logger = logging.getLogger(__name__)

MAX_ROUNDS = 20


class RepairRounds:
    """This decides what follows a reader that has nothing more to read: another reader, or the end of the run.

    A sink saves a request before it reports that it has opened, or acknowledges the batch that caused the request. So
    none can follow once every table sink has opened and has acknowledged the store's last batch.
    """

    def __init__(
        self,
        config: PipelineConfig,
        processes: ProcessTable,
        read_again: Callable[[], object],
        finish: Callable[[], object],
    ) -> None:
        self._cursors = config.table_cursors if config.reads_server else ()
        self._stays_up = config.snapshot == "only" and not config.until_end
        self._processes = processes
        self._read_again, self._finish = read_again, finish
        self._reader: Process | None = None
        self._opened: list[Process] | None = None
        """The sinks that had opened when the store was last sent `Sync`."""
        self._has_synced_workers = False
        self._rounds = self._round_end = 0

    @property
    def is_waiting(self) -> bool:
        """The reader has nothing more to read, and no crash has started another."""
        return self._reader is self._processes.current[READER]

    def on_completed(self, reader: Process, completed: m.Completed) -> None:
        """Under `--snapshot only`, the reader's process stays up after its snapshot, but serves no more requests."""
        if self._stays_up and self._cursors and completed == ("snapshot", "finished"):
            self.on_finished(reader)

    def on_finished(self, reader: Process) -> None:
        """Record that the reader has finished, and that its last batch is durable."""
        if self._cursors:
            self._reader, self._opened, self._has_synced_workers = reader, None, False
        else:
            self._finish()

    def advance(self, progress: m.Progress, workers: Sequence[Supervised]) -> None:
        """Send the messages that are due, and call `read_again` or `finish` if it is time. Call this at any time."""
        if not self.is_waiting:
            return
        sinks = [sink for sink in self._processes.with_role("sink") if sink.spec.name in self._cursors]
        (store,) = self._processes.with_role("store")
        if (opened := [sink for sink in sinks if sink.opened]) != self._opened:
            self._opened = opened
            store.sync()
        if not store.is_synced:
            return
        acknowledged = min((progress.cursors.get(sink.spec.name, progress.end) for sink in sinks), default=progress.end)
        if progress.requests:
            self._serve_requests(progress, acknowledged, workers)
        elif opened == sinks and acknowledged == progress.end:
            self._rounds = 0
            if not self._stays_up:
                self._finish()

    def _serve_requests(self, progress: m.Progress, acknowledged: int, workers: Sequence[Supervised]) -> None:
        # A sink with a long backlog makes requests again and again. They belong to one round until it has caught up.
        is_new_round = acknowledged >= self._round_end
        if is_new_round and self._rounds == MAX_ROUNDS:
            logger.warning(
                "The table destinations still need %s after %d rounds of repairs, because the source keeps changing. "
                "The next run does the rest.",
                counted(progress.requests, "snapshot"),
                MAX_ROUNDS,
            )
            self._reader = None
            if not self._stays_up:
                self._finish()
            return
        if not self._has_synced_workers:
            # A new epoch would make the workers drop the batches whose `after` hooks have not run yet.
            self._has_synced_workers = True
            for worker in workers:
                worker.sync()
        if all(worker.is_synced for worker in workers):
            if is_new_round:
                self._rounds, self._round_end = self._rounds + 1, progress.end
            self._read_again()
