"""This module holds the main actor of a worker process."""

from dataclasses import dataclass
from typing import Any

from tailrace.actors.handlers.actor import ChainCommand, Job, message_fields, start_chain
from tailrace.actors.handlers.handler import Handler, PrometheusHandler, execute_time
from tailrace.actors.handlers.loading import handlers_for
from tailrace.actors.runtime.actor import Received, SocketActor
from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.runtime.meter import Meter
from tailrace.protocol import messages as m
from tailrace.protocol.batch.events import Events
from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol.binlog.rows.decode import Decoder
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.lifecycle import Reason

_LEAVE_INTERVAL = 0.1


@dataclass(slots=True)
class _InFlight:
    """A worker holds a batch until its `after` hooks have run."""

    job: Job
    offer: m.Offer
    backoff: Backoff


def _has_later_hooks(handler: Handler) -> bool:
    hooks = ("retry", "after")
    return any(getattr(getattr(handler, hook), "__func__", None) is not getattr(Handler, hook) for hook in hooks)


class Worker(SocketActor):
    """This actor decodes each batch, sends it through the chain for each hook, and offers it to the store."""

    def __init__(self, context: ProcessContext) -> None:
        super().__init__(context.supervisor)
        self._context = context
        self._decoder = Decoder()
        self._epoch = 0
        self._in_flight: dict[int, _InFlight] = {}
        self._ordered: Channel | None = None
        self._work: Channel | None = None
        self._draining = self._stopping = self._closing = False
        self._unanswered_syncs = 0
        self._needs_later_hooks = True
        """Some handler overrides `retry` or `after`, or is ordered."""

    def prepare(self) -> None:
        self._handlers: list[Handler] = []
        for handler in handlers_for(self._context.config.handler):
            if handler.ordered:
                self._ordered = self.listen(Channel.connect(self._context.sockets.ordered))
                break
            self._handlers.append(handler)
        counter = self._handlers[0]
        assert isinstance(counter, PrometheusHandler)
        counts = {"busy": self.busy.seconds, "transactions": lambda: counter.transactions}
        self._meter = Meter(self._context.gauges, "worker", self._context.name, **counts)
        self._chain = start_chain(self._handlers, self.actor_ref, self._context)
        self.parent.tell(m.Ready(ordered=self._ordered is not None))

    def handle(self, message: Any) -> None:
        match message:
            case Received(m.Work() as work) if work.epoch >= self._epoch and not self._stopping:
                self._take(work)
            case Job(self._epoch, seq) if seq in self._in_flight:
                self._on_chain_result(message)
            case Received(m.Call(self._epoch, seq) as call) if seq in self._in_flight:
                self._on_ordered_result(self._in_flight[seq].job, call)
            case Received(m.Stored(self._epoch, seq)) if seq in self._in_flight:
                self._run(seq, "after")
            case Received(m.Full(self._epoch, seq)) if seq in self._in_flight:
                self.alarm(self._in_flight[seq].backoff.next_delay(), ("retry", self._epoch, seq))
            case ("retry", self._epoch, seq) if seq in self._in_flight:
                self._run(seq, "retry")
            case Received(m.Invite(), reader):
                reader.send(m.Available(not self._draining))
            case m.Drain(epoch):
                self._raise_epoch(epoch)
                self._draining = True
                self._leave()
            case "leave":
                self._leave()
            case Received(m.Released()):
                self._stopping = True
            case m.Sync():
                self._unanswered_syncs += 1
            case m.Start():
                self._chain.tell(ChainCommand.START)
            case m.Stop(epoch, through):
                self._stopping = True
                stored = (through or 0) if epoch == self._epoch else 0
                self._in_flight = {seq: batch for seq, batch in self._in_flight.items() if seq <= stored}
            case ChainCommand.START:
                self._needs_later_hooks = self._ordered is not None or any(map(_has_later_hooks, self._handlers))
                self._store = self.listen(Channel.connect(self._context.sockets.store))
                self._work = self.listen(Channel.connect(self._context.sockets.work, announce=True))
                self.parent.tell(m.Started())
            case ChainCommand.STOP:
                self.parent.tell(m.Done(Reason.STOPPED))
        while self._unanswered_syncs and not self._in_flight:
            self._unanswered_syncs -= 1
            self.parent.tell(m.Synced())
        if self._stopping and not self._in_flight and not self._closing:
            self._closing = True
            self._chain.tell(ChainCommand.STOP)

    def _leave(self) -> None:
        """Accept batches until the reader sends `Released`. Repeat the request, since the reader may be restarting."""
        if self._work is None:
            self._stopping = True
        elif not self._stopping:
            self._work.send(m.Available(False))
            self.alarm(_LEAVE_INTERVAL, "leave")

    def _raise_epoch(self, epoch: int) -> None:
        if epoch > self._epoch:
            self._epoch = epoch
            self._in_flight.clear()

    def _take(self, work: m.Work) -> None:
        self._raise_epoch(work.epoch)
        job = Job(work.epoch, work.seq, work.since, None)
        summary = Summary()
        try:
            if work.payloads[0]:
                batch = self._decoder.decode(work.layouts, work.payloads[0])
                job.events, summary = Events.from_batch(batch), batch.summary
        except TailraceError as error:
            job.fail(error.with_context(f"{job.where} cannot be read: "))
            self.parent.tell(job.failure)
            return
        job.rows = summary.rows
        self._meter.count(summary.rows, len(work.payloads[0]))
        # Traffic on other tables has no records, but its time still shows the stream's progress.
        time = execute_time(summary._replace(time=max(summary.time, work.time)))
        offer = m.Offer(work.epoch, work.seq, work.position, work.reader_state, time, summary.idle, Summary(), ())
        self._in_flight[job.seq] = _InFlight(job, offer, Backoff(0.002, 0.25))
        self._run(job.seq, "before")

    def _run(self, seq: int, hook: str) -> None:
        job = self._in_flight[seq].job
        job.hook = hook
        if job.events is None or (hook != "before" and not self._needs_later_hooks):
            self._on_chain_result(job)
        else:
            self._chain.tell(job)

    def _on_chain_result(self, job: Job) -> None:
        batch = job.encoded() if self._ordered or job.hook != "after" else None
        if job.failure:
            self.parent.tell(job.failure)
            if job.hook != "after":
                del self._in_flight[job.seq]
                return
        if self._ordered:
            self._ordered.send(m.Call(job.epoch, job.seq, job.hook, job.since, *message_fields(batch)))
        else:
            self._finish_hook(job, batch)

    def _on_ordered_result(self, job: Job, call: m.Call) -> None:
        batch = Batch(call.payloads[0], call.summary) if call.payloads else None
        job.events = None if batch is None else Events.from_batch(batch)
        self._finish_hook(job, batch)

    def _finish_hook(self, job: Job, batch: Batch | None) -> None:
        if job.hook == "after":
            del self._in_flight[job.seq]
        else:
            if batch and not self._needs_later_hooks:
                job.events = Events.from_batch(batch)  # This frees the rows while they are in the CPU cache.
            summary, payloads = message_fields(batch)
            self._store.send(self._in_flight[job.seq].offer._replace(summary=summary, payloads=payloads))
