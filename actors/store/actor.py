"""The main actor of the store process."""

import time
from dataclasses import dataclass
from typing import Any

from tailrace.actors.runtime.actor import Received, SocketActor, failure_of
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.store import load_driver, open_store
from tailrace.actors.store.deferring import AwaitedCommits
from tailrace.actors.store.gauges import StoreGauges
from tailrace.actors.store.opening import check_resumable, cursor_command, metadata_for, require_cursor
from tailrace.actors.store.recovery import RecoveryTracker
from tailrace.actors.store.replay import ReplayRequest, add_replay, read_for_cursor
from tailrace.actors.store.requests import SavedRequests
from tailrace.actors.store.source_time import SourceTime
from tailrace.protocol import messages as m
from tailrace.protocol.batch.format import Batch
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.flow import Sequencer
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.position import Position
from tailrace.protocol.state.audiences import AudienceIndex
from tailrace.protocol.state.reader_state import SnapshotRequest, audience_of_batch, xid_of_batch
from tailrace.protocol.state.store_metadata import NO_EVENTS, StoredBatch

_REPLY_BYTES = 512 << 10
_REPLY_BATCHES = 256
_PROGRESS_INTERVAL = 0.05
_PROBE_INTERVAL = 1.0
_EXPIRY_INTERVAL = 1.0


@dataclass(slots=True)
class _Session:
    """The client that currently reads a cursor."""

    token: bytes
    peer: bytes
    waiting_after: int | None = None
    received: int = 0
    """The batch after which the client last asked for more."""
    commit_requested: int = 0


def _now() -> int:
    return time.time_ns() // 1000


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
        self._names_of = context.config.names_of
        self._offers = Sequencer[tuple[m.Offer, bytes]]()
        self._sessions: dict[str, _Session] = {}
        self._acknowledged: set[str] = set()
        """The cursors that have moved since the last flush."""
        self._reader = b""
        self._audiences = AudienceIndex()
        self._backlog: dict[str, int] = {}
        """The backlog that the reader was last told of."""
        self._replies: list[tuple[m.Message, bytes]] = []
        self._progress = m.Progress()
        self._source_time = SourceTime()
        self._sealed: Reason | None = None
        self._changed = False
        self._flush_pending = False
        self._serving = False

    def prepare(self) -> None:
        config = self._context.config
        load_driver(config.state)
        self._has_checked = self._context.restarted
        if config.scratch and not (self._has_checked or config.recover):
            with open_store(config.state) as store:
                check_resumable(config, store.read_metadata())
            self._has_checked = True
        self.parent.tell(m.Ready())

    def handle(self, message: Any) -> None:
        match message:
            case m.Start():
                self._open(message.lease)
            case m.Stop():
                self._close()
            case _ if not self._serving:
                pass
            case "flush":
                self._flush()
            case "expire" if self._metadata.retention.keeps(self._metadata.retention.since, 0, _now()):
                self.alarm(_EXPIRY_INTERVAL, "expire")
            case "expire":
                self._flush()
            case "report" if not self._changed:
                self._report()
            case m.Seal(reason):
                self._sealed = reason
                self._flush()
                self._report()
                self.parent.tell(m.Sealed(self._offers.epoch, self._offers.passed))
            case m.Sync():
                self._awaited.add(self._context.config.table_cursors)  # The end of the run waits for them.
                self._flush()
                self._report()
                self.parent.tell(m.Synced())
            case m.Command("detach", {"cursor": str(cursor)}):
                self._detach([name for name in self._sessions if cursor in self._names_of(name)])
            case "probe":
                # A client that was killed sent no `Close`, and its backlog would pause a snapshot forever.
                behind = {name: each.peer for name, each in self._sessions.items() if self._backlog.get(name)}
                self._detach([name for name, peer in behind.items() if not self._channel.send(m.Hello(), peer)])
            case Received(request, _, peer):
                self._answer(request, peer)
                self._flush_soon()

    def _flush_soon(self) -> None:
        if not self._flush_pending:
            self._flush_pending = True
            self.actor_ref.tell("flush")

    def _detach(self, cursors: list[str]) -> None:
        for name in cursors:
            del self._sessions[name]
        self._flush_soon()

    def _open(self, lease: tuple[int, str] | None) -> None:
        self._store = open_store(self._context.config.state, write=True, lease=lease)
        saved = self._store.read_metadata()
        self._metadata = metadata_for(self._context.config, saved, restarted=self._has_checked)
        self._metadata.begin_replays()
        self._free_batches()
        self._store.commit(self._metadata)
        self._changed = False
        self._requests = SavedRequests(self._store)
        self._awaited = AwaitedCommits(self._context.config, self._metadata)
        self._recovery = RecoveryTracker(self._store, self._metadata, self._requests, self._context.config)
        for seq, audience in self._store.read_audiences(self._metadata.freed + 1, self._metadata.end).items():
            self._audiences.add(seq, audience, 0)
        self._gauges = StoreGauges(self._context, self._metadata, self._audiences, self.busy)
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
            if self._metadata.retention.deleted == self._metadata.end:
                self._store.shrink()
            self._store.close()
        self.parent.tell(m.Done(Reason.STOPPED))

    def _answer(self, request: m.Message, peer: bytes) -> None:
        match request:
            case m.Offer(epoch, seq):
                self._offers.add(epoch, seq, (request, peer))
            case m.Resume(epoch) if epoch >= self._offers.epoch:
                self._offers.raise_epoch(epoch)
                self._reader, self._backlog = peer, {}
                self._replies.append((m.Resumed(self._metadata.position, self._store.read_entries()), peer))
            case m.Command("snapshot", arguments) if self._metadata.reads_server:
                # A reader that resumes later finds the request in `Resumed`.
                if self._requests.save(SnapshotRequest(**arguments)):
                    self._changed = True
                    self._tell_reader(request)
                self._replies.append((m.Answer({"id": arguments["id"], "full": self._progress.full}), peer))
            case _:
                try:
                    self._serve_client(request, peer)
                except TailraceError as error:
                    self._replies.append((failure_of(error), peer))

    def _tell_reader(self, message: m.Message) -> None:
        if self._reader:
            self._replies.append((message, self._reader))

    def _serve_client(self, request: m.Message, peer: bytes) -> None:
        """Change only the metadata in memory, so that any error here is the client's fault and not the disk's."""
        metadata = self._metadata
        match request:
            case m.Open(name, token):
                self._changed |= name not in metadata.cursors
                require_cursor(self._context.config, metadata, name)
                self._sessions[name] = _Session(token, peer)
                self._replies.append((m.Opened(*metadata.resume_state(name)), peer))
            case m.Get(name, token, after):
                session = self._session(name, token, peer)
                if not metadata.freed <= after <= metadata.end:
                    message = f"{name!r} asked for the batch after {after}, which the store does not have."
                    raise TailraceError(message, code="cursor.unknown_batch")
                session.waiting_after = session.received = after
            case m.Ack(name, token, seq, resume_token):
                self._session(name, token, peer)
                metadata.acknowledge(name, seq, resume_token)
                self._acknowledged.add(name)
                self._changed = True
                self._replies.append((m.Acked(seq, resume_token), peer))
            case m.Close(name, token) if name in self._sessions and self._sessions[name].token == token:
                del self._sessions[name]
            case m.Command("snapshot"):
                raise TailraceError("cannot snapshot tables while reading binlog files.", code="snapshot.no_server")
            case m.Command("replay", arguments):
                add_replay(self._store, metadata, ReplayRequest(**arguments))
                self._begin_replays()
                self._changed = True
                self._replies.append((m.Answer(), peer))
            case m.Command("commit", {"cursor": str(name)}):
                self._awaited.add([name])
                self._replies.append((m.Answer(), peer))
            case m.Command("source_time"):
                self._replies.append((m.Answer(self._source_time.answer), peer))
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
        for name in self._acknowledged & self._metadata.cursors.keys():
            self._recovery.acknowledge(name)
        self._acknowledged.clear()
        self._free_batches()
        before = self._offers.passed
        while not self._sealed and (due := self._offers.take()) and self._accept(*due):
            self._offers.advance()
        self._gauges.full.run(self._progress.full)
        self._report_backlog()
        if self._offers.passed > before:
            self._replies.append((m.Stored(self._offers.epoch, self._offers.passed), self._reader))
        if self._changed:
            self._store.commit(self._metadata)
            self._changed = False
        for name, session in self._sessions.items():
            self._deliver(name, session)
            if seq := self._awaited.request_for(name, session.commit_requested, is_full=self._progress.full):
                session.commit_requested = seq
                self._channel.send(m.CommitAwaited(seq), session.peer)
        for reply, peer in self._replies:
            self._channel.send(reply, peer)
        self._replies.clear()
        self.alarm(0 if self._sealed else _PROGRESS_INTERVAL, "report")

    def _free_batches(self, room: int = 0) -> None:
        self._changed |= self._store.free_batches(self._metadata, _now(), room=room)
        self._audiences.free(self._metadata.freed)
        if self._metadata.retention.since:
            self.alarm(_EXPIRY_INTERVAL, "expire")

    def _begin_replays(self) -> None:
        """A sealed store leaves them to the next run, because its clients may have been told that the stream ended."""
        if not self._sealed and (batches := self._metadata.begin_replays()):
            self._gauges.replayed(batches)
            self._changed = True

    def _report_backlog(self) -> None:
        """Tell the reader the backlog if it has changed. A server's is that of its slowest attached client."""
        backlog: dict[str, int] = {}
        for cursor, session in self._sessions.items():
            # A sink with `commit-every` keeps up as long as it fetches batches, although it acknowledges them late.
            received = session.received if cursor in self._context.config.deferring_cursors else 0
            seq = max(self._metadata.cursors[cursor].seq, received)
            count = self._audiences.batches_after(seq, self._names_of(cursor))
            backlog |= {name: max(count, backlog.get(name, 0)) for name in self._names_of(cursor)}
        if backlog != self._backlog:
            self._backlog = backlog
            self._tell_reader(m.Backlog(backlog))
        if any(backlog.values()):
            self.alarm(_PROBE_INTERVAL, "probe")

    def _accept(self, offer: m.Offer, worker: bytes) -> bool:
        """Add an offered batch to the transaction. Return False if the store is full."""
        metadata = self._metadata
        if metadata.worth_keeping(offer.summary, offer.position):
            payload = offer.payloads[0] if offer.payloads else NO_EVENTS.payload
            self._free_batches(room=len(payload))
            waiting = [name for name, session in self._sessions.items() if session.waiting_after == metadata.end]
            config = self._context.config
            deferring = [name for name in config.deferring_cursors if name in config.table_cursors]
            if not metadata.has_room_for(len(payload), config.store_size, waiting, deferring):
                self._replies += [(m.Full(offer.epoch, offer.seq), peer) for peer in (worker, self._reader)]
                self._progress = self._progress._replace(full=True)
                if self._progress.time is None:
                    # A store that is full when it opens has no durable batch of this run to measure the lag by.
                    self._progress = self._progress._replace(time=offer.time, lag=_lag(offer))
                return False
            state = offer.reader_state
            self._recovery.follow(state, offer.position, metadata.end + 1)
            self._append(Batch(payload, offer.summary), offer.position, xid_of_batch(state), audience_of_batch(state))
        else:
            self._recovery.follow(offer.reader_state, offer.position, metadata.end)
        moved = offer.position != metadata.position
        self._changed |= moved or bool(offer.reader_state)
        self._store.update_entries(offer.reader_state)
        self._requests.follow(offer.reader_state)
        metadata.position = offer.position
        self._begin_replays()
        progress = self._progress._replace(full=False, advances=self._progress.advances + (moved or offer.idle))
        if offer.time:
            progress = progress._replace(time=offer.time, lag=_lag(offer))
            if metadata.reads_server:
                self._source_time.follow(offer, metadata.end, moved=moved)
        self._progress = progress
        self._replies.append((m.Stored(offer.epoch, offer.seq), worker))
        return True

    def _append(self, batch: Batch, position: Position, xid: int | None, audience: tuple[str, ...]) -> None:
        seq = self._metadata.append(len(batch.payload), position)
        if audience:
            self._audiences.add(seq, audience, batch.summary.rows)
        self._gauges.stored(batch.summary, len(batch.payload))
        self._store.append_batch(StoredBatch(seq, position, batch, _now(), xid, audience, self._recovery.context))
        self._changed = True

    def _deliver(self, name: str, session: _Session) -> None:
        if (after := session.waiting_after) is None or after < self._metadata.freed:
            return
        if after < self._metadata.end:
            last, names = min(self._metadata.end, after + _REPLY_BATCHES), self._names_of(name)
            heads, payloads = self._recovery.skipped(name, after + 1, last) or read_for_cursor(
                self._store, self._metadata, names, after + 1, last, _REPLY_BYTES
            )
            self._channel.send(m.Batches(after, heads, self._recovery.records(name, heads), payloads), session.peer)
            self._gauges.sent(after + len(heads))
        elif self._sealed:
            self._channel.send(m.End(self._sealed, after), session.peer)
        else:
            return
        session.waiting_after = None

    def _report(self) -> None:
        progress = self._metadata.report(self._progress)
        self.parent.tell(progress._replace(attached=list(self._sessions), requests=len(self._requests.waiting)))
