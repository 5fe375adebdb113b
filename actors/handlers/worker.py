"""The main actor of a worker process."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tailrace.actors.handlers.actor import Job, Switch, parts, start_chain
from tailrace.actors.handlers.handler import Handler
from tailrace.actors.handlers.loading import handlers_for
from tailrace.actors.handlers.prometheus import PrometheusHandler, execute_time
from tailrace.actors.runtime.actor import Received, SocketActor
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.runtime.meter import Meter
from tailrace.protocol import messages as m
from tailrace.protocol.batch.events import Events
from tailrace.protocol.batch.format import Batch, Summary
from tailrace.protocol.binlog.rows.decode import Decoder
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.lifecycle import Reason

_FIRST_WAIT = 0.002
_LONGEST_WAIT = 0.25
_ASK_AGAIN = 0.1


@dataclass(slots=True)
class _Open:
    """A batch that this worker has taken, until its `after` hooks have run."""

    job: Job
    offer: m.Offer
    wait: float = _FIRST_WAIT


class _Retry(NamedTuple):
    epoch: int
    seq: int


def _has_later_hooks(handler: Handler) -> bool:
    hooks = ("retry", "after")
    return any(getattr(getattr(handler, hook), "__func__", None) is not getattr(Handler, hook) for hook in hooks)


class Worker(SocketActor):
    """Owns the sockets: decodes each batch, sends it through the chain hook by hook, and offers it to the store."""

    def __init__(self, context: ProcessContext) -> None:
        super().__init__(context.supervisor)
        self._context = context
        self._decoder = Decoder()
        self._epoch = 0
        self._open: dict[int, _Open] = {}
        self._ordered: Channel | None = None
        self._work: Channel | None = None
        self._draining = False
        self._stopping = False
        self._closing = False
        self._looks_again = True
        """Whether any handler has a `retry` or an `after` of its own."""

    def prepare(self) -> None:
        self._handlers: list[Handler] = []
        handlers = self._handlers
        for handler in handlers_for(self._context.config.handler):
            if handler.ordered:
                self._ordered = self.listen(Channel.connect(self._context.sockets.ordered))
                break
            handlers.append(handler)
        counter = handlers[0]
        assert isinstance(counter, PrometheusHandler)
        counts = {"busy": self.busy.seconds, "transactions": lambda: counter.transactions}
        self._meter = Meter(self._context.gauges, "worker", self._context.name, **counts)
        self._chain = start_chain(handlers, self.actor_ref, self._context)
        self.parent.tell(m.Ready(ordered=self._ordered is not None))

    def handle(self, message: Any) -> None:
        match message:
            case Received(m.Work() as work) if work.epoch >= self._epoch and not self._stopping:
                self._take(work)
            case Job(self._epoch, seq) if seq in self._open:
                self._leave_chain(message)
            case Received(m.Call(self._epoch, seq) as call) if seq in self._open:
                self._leave_ordered(self._open[seq].job, call)
            case Received(m.Stored(self._epoch, seq)) if seq in self._open:
                self._run(seq, "after")
            case Received(m.Full(self._epoch, seq)) if seq in self._open:
                batch = self._open[seq]
                self.alarm(batch.wait, _Retry(self._epoch, seq))
                batch.wait = min(batch.wait * 2, _LONGEST_WAIT)
            case _Retry(self._epoch, seq) if seq in self._open:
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
            case m.Start():
                self._chain.tell(Switch.START)
            case m.Stop(epoch, through):
                self._stopping = True
                stored = (through or 0) if epoch == self._epoch else 0
                self._open = {seq: batch for seq, batch in self._open.items() if seq <= stored}
            case Switch.START:
                self._looks_again = self._ordered is not None or any(map(_has_later_hooks, self._handlers))
                self._store = self.listen(Channel.connect(self._context.sockets.store))
                self._work = self.listen(Channel.connect(self._context.sockets.work, announce=True))
                self.parent.tell(m.Started())
            case Switch.STOP:
                self.parent.tell(m.Done(Reason.STOPPED))
        if self._stopping and not self._open and not self._closing:
            self._closing = True
            self._chain.tell(Switch.STOP)

    def _leave(self) -> None:
        """Batches are taken until the reader has answered. It is asked again, since it may be restarting."""
        if self._work is None:
            self._stopping = True
        elif not self._stopping:
            self._work.send(m.Available(False))
            self.alarm(_ASK_AGAIN, "leave")

    def _raise_epoch(self, epoch: int) -> None:
        if epoch > self._epoch:
            self._epoch = epoch
            self._open.clear()

    def _take(self, work: m.Work) -> None:
        self._raise_epoch(work.epoch)
        job = Job(work.epoch, work.seq, work.since, None)
        summary = Summary()
        try:
            if work.payloads[0]:
                batch = self._decoder.decode(work.layouts, work.payloads[0])
                job.events, summary = Events.from_batch(batch), batch.summary
        except TailraceError as error:
            job.fail(TailraceError(f"{job.where} cannot be read: {error}"))
            self.parent.tell(job.failure)
            return
        job.rows = summary.rows
        self._meter.count(summary.rows, len(work.payloads[0]))
        # Traffic on other tables has no records, and still shows how far the stream has come.
        time = execute_time(summary._replace(time=max(summary.time, work.time)))
        offer = m.Offer(work.epoch, work.seq, work.position, work.notes, time, summary.idle, Summary(), ())
        self._open[job.seq] = _Open(job, offer)
        self._run(job.seq, "before")

    def _run(self, seq: int, hook: str) -> None:
        job = self._open[seq].job
        job.hook = hook
        if job.events is None or (hook != "before" and not self._looks_again):
            self._leave_chain(job)
        else:
            self._chain.tell(job)

    def _leave_chain(self, job: Job) -> None:
        batch = job.encoded() if self._ordered or job.hook != "after" else None
        if job.failure:
            self.parent.tell(job.failure)
            if job.hook != "after":
                del self._open[job.seq]
                return
        if self._ordered:
            self._ordered.send(m.Call(job.epoch, job.seq, job.hook, job.since, *parts(batch)))
        else:
            self._finish_hook(job, batch)

    def _leave_ordered(self, job: Job, call: m.Call) -> None:
        batch = Batch(call.payloads[0], call.summary) if call.payloads else None
        job.events = None if batch is None else Events.from_batch(batch)
        self._finish_hook(job, batch)

    def _finish_hook(self, job: Job, batch: Batch | None) -> None:
        if job.hook == "after":
            del self._open[job.seq]
        else:
            if batch and not self._looks_again:
                job.events = Events.from_batch(batch)  # frees the rows' objects while the cache still has them
            summary, payloads = parts(batch)
            self._store.send(self._open[job.seq].offer._replace(summary=summary, payloads=payloads))
