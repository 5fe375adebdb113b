"""The main actor of the store process."""

import time
from dataclasses import dataclass
from typing import Any

from tailrace.actors.runtime.actor import Received, SocketActor, failure_of
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.store import open_store
from tailrace.actors.store.gauges import StoreGauges
from tailrace.actors.store.opening import cursor_command, metadata_for, require_cursor
from tailrace.protocol import messages as m
from tailrace.protocol.batch.format import Batch
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.flow import Sequencer
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.state.reader_state import xid_of_batch
from tailrace.protocol.state.store_metadata import StoredBatch

_REPLY_BYTES = 512 << 10
_REPLY_BATCHES = 256
_PROGRESS_INTERVAL = 0.05
_NO_EVENTS = m.pack([])


@dataclass(slots=True)
class _Session:
    """The client that currently reads a cursor."""

    token: bytes
    peer: bytes
    waiting_after: int | None = None


def _lag(offer: m.Offer) -> float | None:
    if offer.time is None:
        return None
    return 0.0 if offer.idle else max(0.0, time.time() - offer.time)


def _dropped(name: str) -> TailraceError:
    message = f"the cursor {name!r} was dropped, so the store no longer keeps its unacknowledged changes."
    hint = f"To continue from the oldest change that is left, run: {cursor_command('add', name)}"
    return TailraceError(message, code="cursor.dropped", hint=hint)


class StoreActor(SocketActor):
    """The store's only writer. It commits all requests that arrive together at once, and replies only after that."""

    def __init__(self, context: ProcessContext) -> None:
        super().__init__(context.supervisor)
        self._context = context
        self._offers = Sequencer[tuple[m.Offer, bytes]]()
        self._sessions: dict[str, _Session] = {}
        self._reader = b""
        self._replies: list[tuple[m.Message, bytes]] = []
        self._progress = m.Progress()
        self._sealed: Reason | None = None
        self._changed = False
        self._flush_pending = False
        self._serving = False

    def prepare(self) -> None:
        self.parent.tell(m.Ready())

    def handle(self, message: Any) -> None:
        match message:
            case m.Start():
                self._open()
            case m.Stop():
                self._close()
            case _ if not self._serving:
                pass
            case "flush":
                self._flush()
            case "report" if not self._changed:
                self._report()
            case m.Seal(reason):
                self._sealed = reason
                self._flush()
                self._report()
                self.parent.tell(m.Sealed(self._offers.epoch, self._offers.passed))
            case Received(request, _, peer):
                self._answer(request, peer)
                if not self._flush_pending:
                    self._flush_pending = True
                    self.actor_ref.tell("flush")

    def _open(self) -> None:
        self._store = open_store(self._context.config.state, write=True)
        self._metadata = metadata_for(self._context.config, self._store.read_metadata())
        self._store.commit(self._metadata)
        self._gauges = StoreGauges(self._context.gauges, self._metadata, self.busy)
        self._context.sockets.restore()  # Opening the store may have taken long.
        self._channel = self.listen(Channel.bind(self._context.sockets.store))
        self._serving = True
        self._report()
        self.parent.tell(m.Started())

    def _close(self) -> None:
        if self._serving:
            self._flush()
            self._report()
            self._serving = False
            for session in self._sessions.values():
                self._channel.send(m.End(self._sealed or Reason.STOPPED, self._metadata.end, closed=True), session.peer)
            if self._metadata.freed == self._metadata.end:
                self._store.shrink()
            self._store.close()
        self.parent.tell(m.Done(Reason.STOPPED))

    def _answer(self, request: m.Message, peer: bytes) -> None:
        match request:
            case m.Offer(epoch, seq):
                self._offers.add(epoch, seq, (request, peer))
            case m.Resume(epoch) if epoch >= self._offers.epoch:
                self._offers.raise_epoch(epoch)
                self._reader = peer
                self._replies.append((m.Resumed(self._metadata.position, self._store.read_entries()), peer))
            case _:
                try:
                    self._serve_client(request, peer)
                except TailraceError as error:
                    self._replies.append((failure_of(error), peer))

    def _serve_client(self, request: m.Message, peer: bytes) -> None:
        """Change only the metadata in memory, so that any error here is the client's fault and not the disk's."""
        metadata = self._metadata
        match request:
            case m.Open(name, token):
                self._changed |= name not in metadata.cursors
                require_cursor(self._context.config, metadata, name)
                self._sessions[name] = _Session(token, peer)
                self._replies.append((m.Opened(metadata.stream, *metadata.cursors[name], metadata.end), peer))
            case m.Get(name, token, after):
                session = self._session(name, token, peer)
                if not metadata.freed <= after <= metadata.end:
                    message = f"{name!r} asked for the batch after {after}, which the store does not have."
                    raise TailraceError(message, code="cursor.unknown_batch")
                session.waiting_after = after
            case m.Ack(name, token, seq, resume_token):
                self._session(name, token, peer)
                metadata.acknowledge(name, seq, resume_token)
                self._changed = True
                self._replies.append((m.Acked(seq, resume_token), peer))
            case m.Close(name, token) if name in self._sessions and self._sessions[name].token == token:
                del self._sessions[name]
            case m.Command("cursors"):
                self._replies.append((m.Answer(list(metadata.cursors)), peer))
            case m.Command("add" | "drop" as verb, {"cursor": str(name), **options}):
                if verb == "add":
                    metadata.add(name, options.get("server"))
                else:
                    metadata.drop(name)
                self._changed = True
                self._replies.append((m.Answer(), peer))

    def _session(self, name: str, token: bytes, peer: bytes) -> _Session:
        """Return the cursor's session. After the store restarts, a cursor belongs to the first client that asks."""
        if name not in self._metadata.cursors:
            raise _dropped(name)
        session = self._sessions.setdefault(name, _Session(token, peer))
        if session.token != token:
            message = f"another consumer has taken over the cursor {name!r}."
            raise TailraceError(message, code="cursor.taken_over", hint="Give each consumer its own name.")
        session.peer = peer
        return session

    def _flush(self) -> None:
        """Store the batches that are next in order, commit, and then send every reply."""
        self._flush_pending = False
        for name in self._sessions.keys() - self._metadata.cursors.keys():
            self._replies.append((failure_of(_dropped(name)), self._sessions.pop(name).peer))
        self._store.free_batches(self._metadata)
        before = self._offers.passed
        while not self._sealed and (due := self._offers.take()) and self._accept(*due):
            self._offers.advance()
        self._gauges.full.run(self._progress.full)
        if self._offers.passed > before:
            self._replies.append((m.Stored(self._offers.epoch, self._offers.passed), self._reader))
        if self._changed:
            self._store.commit(self._metadata)
            self._changed = False
        for session in self._sessions.values():
            self._deliver(session)
        for reply, peer in self._replies:
            self._channel.send(reply, peer)
        self._replies.clear()
        self.alarm(0 if self._sealed else _PROGRESS_INTERVAL, "report")

    def _accept(self, offer: m.Offer, worker: bytes) -> bool:
        """Add an offered batch to the transaction. Return False if the store is full."""
        metadata = self._metadata
        if metadata.worth_keeping(offer.summary, offer.position):
            payload = offer.payloads[0] if offer.payloads else _NO_EVENTS
            waiting = [name for name, session in self._sessions.items() if session.waiting_after == metadata.end]
            if not metadata.has_room_for(len(payload), self._context.config.store_size, waiting):
                self._replies += [(m.Full(offer.epoch, offer.seq), peer) for peer in (worker, self._reader)]
                self._progress = self._progress._replace(full=True)
                if self._progress.time is None:
                    # A store that is full when it opens has no durable batch of this run to measure the lag by.
                    self._progress = self._progress._replace(time=offer.time, lag=_lag(offer))
                return False
            seq = metadata.append(len(payload), offer.position)
            self._gauges.stored(offer.summary, len(payload))
            now = time.time_ns() // 1000
            xid = xid_of_batch(offer.reader_state)
            self._store.append_batch(StoredBatch(seq, offer.position, Batch(payload, offer.summary), now, xid))
            self._changed = True
        moved = offer.position != metadata.position
        self._changed |= moved or bool(offer.reader_state)
        self._store.update_entries(offer.reader_state)
        metadata.position = offer.position
        progress = self._progress._replace(full=False, advances=self._progress.advances + (moved or offer.idle))
        if offer.time:
            progress = progress._replace(time=offer.time, lag=_lag(offer))
        self._progress = progress
        self._replies.append((m.Stored(offer.epoch, offer.seq), worker))
        return True

    def _deliver(self, session: _Session) -> None:
        if (after := session.waiting_after) is None or after < self._metadata.freed:
            return
        if after < self._metadata.end:
            last = min(self._metadata.end, after + _REPLY_BATCHES)
            heads, payloads = self._store.read_batches(after + 1, last, _REPLY_BYTES)
            self._channel.send(m.Batches(after, heads, payloads), session.peer)
            self._gauges.sent(after + len(heads))
        elif self._sealed:
            self._channel.send(m.End(self._sealed, after), session.peer)
        else:
            return
        session.waiting_after = None

    def _report(self) -> None:
        self.parent.tell(self._metadata.report(self._progress)._replace(attached=list(self._sessions)))
