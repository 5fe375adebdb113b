"""The main actor of the reader process, and the chain of readers that it builds for a pipeline."""

from collections import Counter, deque
from pathlib import Path
from time import process_time
from typing import Any

from tailrace.actors.readers.actor import HostedReader, ReaderActor, ReaderRequest, ReaderResult
from tailrace.actors.readers.chained import ChainedReader
from tailrace.actors.readers.reader import Reader
from tailrace.actors.readers.snapshots import spool
from tailrace.actors.runtime.actor import Received, SocketActor, failure_of
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.runtime.meter import Meter, Stopwatch
from tailrace.actors.runtime.scratch import spill_folder
from tailrace.protocol import messages as m
from tailrace.protocol.batch.format import RawBatch
from tailrace.protocol.flow import Window
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.position import Position
from tailrace.protocol.state.reader_state import ReaderCheckpoint, ReaderState, SnapshotRequest, released_spools

WINDOW_BYTES = 16 << 20
BATCHES_PER_WORKER = 8
_STOP_TIMEOUT_WHEN_FULL = 1.0
"""How long a stop waits for room in the store. Batches that are still in flight are read again by the next run."""


class Dispatcher(SocketActor):
    """Polls the chain of readers while the window has room, and gives each batch to the least busy worker."""

    def __init__(self, context: ProcessContext) -> None:
        super().__init__(context.supervisor)
        self._context = context
        self._window = Window(WINDOW_BYTES, BATCHES_PER_WORKER)
        self._epoch = 0
        self._position: Position | None = None
        self._workers: Counter[bytes] = Counter()
        self._assigned: deque[bytes] = deque()
        self._pending: RawBatch | None = None
        self._is_streaming = False
        """Whether the last batch came from the binlog, and not from a snapshot."""
        self._calls = 0
        self._polling = False
        self._paused = False
        self._stopping: m.Stop | None = None
        self._given_up = False
        self._completed: list[m.Completed] = []
        self._awaiting: deque[tuple[int, m.Completed]] = deque()
        self._snapshot_requests: deque[SnapshotRequest] = deque()
        self._backlog: dict[str, int] = {}
        """The store's latest `Backlog`. The readers' threads read it, so it is changed in place."""
        self._spill = spill_folder(context.config)
        self._released_spools: deque[tuple[int, int]] = deque()
        self._blocked = Stopwatch()
        # A poll also waits for the source, so only CPU time tells how busy a reader is.
        self._meter = Meter(context.gauges, "reader", "reader", busy=process_time, blocked=self._blocked.seconds)

    def prepare(self) -> None:
        self._work = self.listen(Channel.bind(self._context.sockets.work))
        readers = _readers_for(self._context, self._snapshot_requests, self._backlog)
        self._chain = ChainedReader(HostedReader(reader, self.actor_ref) for reader in readers)
        self._actor = ReaderActor.start(self._chain, self.actor_ref)
        self._call("initialize")

    def handle(self, message: Any) -> None:
        match message:
            case ReaderResult():
                self._on_result(message)
            case Received(m.Stored(self._epoch, seq)):
                self._acknowledge(seq)
            case Received(m.Full(self._epoch)) if self._stopping:
                self.alarm(_STOP_TIMEOUT_WHEN_FULL, "give up")
            case Received(m.Hello(), _, worker):
                self._work.send(m.Invite(), worker)
            case Received(m.Available(available), _, worker):
                self._set_available(worker, available=available)
            case Received(m.Resumed(position, stored)):
                self._position, state = position, ReaderState(stored)
                spool.remove_unused(self._spill, state)
                self._call("resume_from", ReaderCheckpoint(position, state))
            case m.Start(epoch, paused):
                self._epoch, self._paused = epoch, paused
                self._store = self.listen(Channel.connect(self._context.sockets.store))
                self._store.send(m.Resume(epoch))
            case m.Pause(paused):
                self._paused = paused
            case m.Stop():
                self._stopping, self._paused = message, False
                self._chain.stop()
            case m.Command("snapshot", arguments) | Received(m.Command("snapshot", arguments)):
                request = SnapshotRequest(**arguments)
                self._snapshot_requests.append(request._replace(audience=tuple(request.audience or ())))
            case Received(m.Backlog(cursors)):
                self._backlog.update(cursors)
                for name in self._backlog.keys() - cursors.keys():
                    del self._backlog[name]
            case m.Transition():
                self.parent.tell(message)
            case m.Completed():
                self._completed.append(message)
            case "give up":
                self._given_up = True
        self._publish_completions()  # This must precede the next poll, which would defer it again.
        if not self._paused:
            self._dispatch()
        self._blocked.run(not self._paused and (self._pending is not None or not self._window.open))
        if self._stopping and self._pending and not self._workers:
            self.alarm(_STOP_TIMEOUT_WHEN_FULL, "give up")
        self._publish_completions()

    def _set_available(self, worker: bytes, *, available: bool) -> None:
        if available:
            self._workers[worker] += 0
        else:
            del self._workers[worker]
            self._work.send(m.Released(), worker)
        self._window.max_batches = BATCHES_PER_WORKER * max(1, len(self._workers))

    def _call(self, method: str, *arguments: object) -> None:
        self._calls += 1
        self._actor.tell(ReaderRequest(method, arguments, self.actor_ref))

    def _on_result(self, result: ReaderResult) -> None:
        self._calls -= 1
        if result.error:
            self.parent.tell(failure_of(result.error))
        elif result.method == "poll":
            self._pending = result.value
        elif result.method == "initialize":
            self.parent.tell(m.Ready())
        elif result.method == "resume_from":
            self._call("start")
        elif result.method == "start":
            self._polling = True
            self.parent.tell(m.Started())

    def _acknowledge(self, seq: int) -> None:
        self.cancel("give up")
        self._window.acknowledge(seq)
        while self._released_spools and self._released_spools[0][0] <= self._window.durable:
            spool.path_of(self._spill, self._released_spools.popleft()[1]).unlink(missing_ok=True)
        while len(self._assigned) > self._window.sent - self._window.durable:
            if (worker := self._assigned.popleft()) in self._workers:
                self._workers[worker] -= 1

    def _dispatch(self) -> None:
        while self._pending and self._workers and self._window.fits(self._pending.size):
            layouts, records, position, state, time, *_ = self._pending
            worker = min(self._workers, key=self._workers.__getitem__)
            work = m.Work(self._epoch, self._window.sent + 1, self._position, position, state, time, layouts, [records])
            if self._work.send(work, worker):
                self._window.send(self._pending.size)
                self._meter.count(0, len(records))
                self._assigned.append(worker)
                self._released_spools.extend((work.seq, number) for number in released_spools(state))
                # The worker moves to the end of the order, so that idle workers take turns.
                self._workers[worker] = self._workers.pop(worker) + 1
                self._is_streaming = position != self._position
                self._pending, self._position = None, position
            else:
                del self._workers[worker]
        if self._polling and not (self._calls or self._pending or self._chain.reason) and self._wants_more():
            self._call("poll")

    def _wants_more(self) -> bool:
        """Once caught up, each worker gets one small batch at a time. Changes in the meantime share the next batch."""
        window = self._window
        is_caught_up = self._is_streaming and window.is_nearly_empty
        return window.open and not (is_caught_up and window.sent - window.durable >= max(1, len(self._workers)))

    def _publish_completions(self) -> None:
        # A reader can complete inside the poll that returns its last batch, so that poll must return first.
        if self._completed and not self._calls:
            last = self._window.sent + (self._pending is not None)
            self._awaiting.extend((last, completed) for completed in self._completed)
            self._completed.clear()
        while self._awaiting and (reason := self._outcome(*self._awaiting[0])):
            _, completed = self._awaiting.popleft()
            self.parent.tell(m.Completed(completed.actor, reason))
            if completed.actor == self._chain.name:
                self._call("destroy")
                self.parent.tell(m.Done(reason))

    def _outcome(self, last: int, completed: m.Completed) -> Reason | None:
        """Return None while the reader's last batch may yet become durable. A reader has finished only if it did."""
        if self._window.durable >= last:
            return completed.reason
        if self._stopping and self._stopping.through is not None and self._window.durable >= self._stopping.through:
            return Reason.FAILED
        if self._given_up:
            return Reason.FAILED if completed.reason is Reason.FAILED else Reason.STOPPED
        return None


def _readers_for(context: ProcessContext, requests: deque[SnapshotRequest], backlog: dict[str, int]) -> list[Reader]:
    """Return the readers in the order in which they run. They take snapshot requests from `requests`."""
    config = context.config
    spill = spill_folder(config)
    schema = Path(config.schema) if config.schema else None
    requirements = None
    if config.handler:
        from tailrace.actors.handlers.builtin.snapshot_requirements import HandlerRequirements

        requirements = HandlerRequirements(config.handler)
    if not config.reads_server:
        from tailrace.actors.readers.file import FileReader

        start = config.start or "earliest"
        return [
            FileReader(
                config.source,
                tables=config.tables,
                start=start,
                schema=schema,
                folder=spill,
                requirements=requirements,
                table_cursors=config.table_cursors,
            )
        ]

    from tailrace.actors.readers.binlog import BinlogReader
    from tailrace.actors.readers.blocking import BlockingReader
    from tailrace.actors.readers.snapshot import SnapshotDelay, SnapshotReader
    from tailrace.actors.readers.snapshots.repair import GapRepair
    from tailrace.actors.source.dump import ReplicaOptions
    from tailrace.actors.source.url import SourceUrl

    source = SourceUrl.parse(config.source[0], config.password)
    repair = GapRepair(config)
    repair.backlog = backlog
    options: dict[str, Any] = {
        "tables": config.tables,
        "folder": spill,
        "replica": ReplicaOptions(config.server_id, config.source_timeout),
        "schema": schema,
        "repair": repair,
        "demands": requirements,
        "snapshot_rate": config.snapshot_rate,
        "orders": requests,
        "waits": context.restarted,
        "starts_late": bool(config.scratch),
    }
    live: list[BinlogReader] = []
    if config.snapshot != "never":
        live.append(SnapshotReader(source, **options))
    if config.snapshot != "only":
        options |= {"takes_snapshots": True, "after": live[0]} if live else {"start": config.start or "now"}
        live.append(BinlogReader(source, until_end=config.until_end, **options))
    context.gauges["source"] = lambda: next(filter(None, (reader.condition() for reader in reversed(live))), None)
    context.gauges["snapshot"] = lambda: next(filter(None, (reader.progress() for reader in live)), None)
    readers: list[Reader] = [*([SnapshotDelay(config.snapshot_delay)] if config.snapshot_delay else ()), *live]
    if config.snapshot == "only" and not config.until_end:
        readers.append(BlockingReader("idle", "The snapshot is complete. The cluster stays up until it is stopped."))
    return readers
