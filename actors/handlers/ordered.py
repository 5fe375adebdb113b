"""The main actor of the one process that runs the handlers from the first `ordered` one on."""

from itertools import dropwhile
from typing import Any

from tailrace.actors.handlers.actor import Job, Switch, parts, start_chain
from tailrace.actors.handlers.loading import handlers_for
from tailrace.actors.runtime.actor import Received, SocketActor
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.context import ProcessContext
from tailrace.protocol import messages as m
from tailrace.protocol.batch.events import Events
from tailrace.protocol.batch.format import Batch
from tailrace.protocol.flow import Sequencer
from tailrace.protocol.lifecycle import Reason


class OrderedWorker(SocketActor):
    """To each worker, this is the end of its own chain: a batch comes here for each hook, and goes back.

    Only the store's next batch is ever retried, so that hook needs no sorting.
    """

    def __init__(self, context: ProcessContext) -> None:
        super().__init__(context.supervisor)
        self._context = context
        self._epoch = 0
        self._turns = {"before": Sequencer[Job](), "after": Sequencer[Job]()}
        self._callers: dict[int, bytes] = {}

    def prepare(self) -> None:
        handlers = list(dropwhile(lambda handler: not handler.ordered, handlers_for(self._context.config.handler)))
        self._chain = start_chain(handlers, self.actor_ref, self._context)
        self.parent.tell(m.Ready())

    def handle(self, message: Any) -> None:
        match message:
            case Received(m.Call() as call, _, worker) if call.epoch >= self._epoch:
                self._take(call, worker)
            case Job(self._epoch):
                self._answer(message)
            case m.Start():
                self._chain.tell(Switch.START)
            case m.Stop():
                self._chain.tell(Switch.STOP)
            case Switch.START:
                # Not sooner, or a worker that already runs could call a hook before its handler has started.
                self._workers: Channel = self.listen(Channel.bind(self._context.sockets.ordered))
                self.parent.tell(m.Started())
            case Switch.STOP:
                self.parent.tell(m.Done(Reason.STOPPED))

    def _take(self, call: m.Call, worker: bytes) -> None:
        if call.epoch > self._epoch:
            self._epoch = call.epoch
            self._callers.clear()
        self._callers[call.seq] = worker
        events = Events.from_batch(Batch(call.payloads[0], call.summary)) if call.payloads else None
        job = Job(call.epoch, call.seq, call.since, events, call.hook, rows=call.summary.rows)
        if (turns := self._turns.get(call.hook)) is None:
            self._chain.tell(job)
            return
        turns.raise_epoch(call.epoch)
        turns.add(call.epoch, call.seq, job)
        while due := turns.take():
            turns.advance()
            self._chain.tell(due)

    def _answer(self, job: Job) -> None:
        batch = None if job.hook == "after" else job.encoded()
        worker = self._callers.pop(job.seq)
        if job.failure:
            self.parent.tell(job.failure)
        if not job.failure or job.hook == "after":
            self._workers.send(m.Call(job.epoch, job.seq, job.hook, job.since, *parts(batch)), worker)
