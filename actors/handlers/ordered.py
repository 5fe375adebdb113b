"""One process runs the first `ordered` handler and all those after it."""

from itertools import dropwhile
from typing import Any

from tailrace.actors.handlers.actor import ChainCommand, Job, message_fields, start_chain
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
    """This actor ends every worker's chain. A batch comes here for each hook, and then returns to its worker.

    Only the store's next batch is ever retried, so `retry` needs no reordering.
    """

    def __init__(self, context: ProcessContext) -> None:
        super().__init__(context.supervisor)
        self._context = context
        self._epoch = 0
        self._sequencers = {"before": Sequencer[Job](), "after": Sequencer[Job]()}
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
                self._chain.tell(ChainCommand.START)
            case m.Stop():
                self._chain.tell(ChainCommand.STOP)
            case ChainCommand.START:
                # Bind only now, or a running worker could call a hook before its handler has started.
                self._workers: Channel = self.listen(Channel.bind(self._context.sockets.ordered))
                self.parent.tell(m.Started())
            case ChainCommand.STOP:
                self.parent.tell(m.Done(Reason.STOPPED))

    def _take(self, call: m.Call, worker: bytes) -> None:
        if call.epoch > self._epoch:
            self._epoch = call.epoch
            self._callers.clear()
        self._callers[call.seq] = worker
        events = Events.from_batch(Batch(call.payloads[0], call.summary)) if call.payloads else None
        job = Job(call.epoch, call.seq, call.since, events, call.hook, rows=call.summary.rows)
        if (sequencer := self._sequencers.get(call.hook)) is None:
            self._chain.tell(job)
            return
        sequencer.raise_epoch(call.epoch)
        sequencer.add(call.epoch, call.seq, job)
        while due := sequencer.take():
            sequencer.advance()
            self._chain.tell(due)

    def _answer(self, job: Job) -> None:
        batch = None if job.hook == "after" else job.encoded()
        worker = self._callers.pop(job.seq)
        if job.failure:
            self.parent.tell(job.failure)
        if not job.failure or job.hook == "after":
            self._workers.send(m.Call(job.epoch, job.seq, job.hook, job.since, *message_fields(batch)), worker)
