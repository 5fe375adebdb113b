"""The main actor of a sink process, which moves batches from a cursor in the store to one destination."""

import logging
import time
from typing import Any

from tailrace.actors.runtime.actor import Actor, failure_of
from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.runtime.meter import COUNTS, Meter, Stopwatch
from tailrace.actors.runtime.scratch import LeaseDeadline, lease_expired
from tailrace.actors.sinks.base import RewindRequested, ServerDestination, SinkStopped, UnavailableError
from tailrace.actors.sinks.heartbeats import HeartbeatSchedule
from tailrace.actors.sinks.registry import capabilities_of, cursor_of, sink_for
from tailrace.actors.sinks.schedule import CommitSchedule
from tailrace.actors.store.client import CursorClient
from tailrace.actors.store.location import locate
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError, state_went_back
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.state.checkpoint import ResumeState

logger = logging.getLogger(__name__)

_IDLE_INTERVAL = 1.0
_MIN_FLUSH_INTERVAL = 0.25
"""With a backlog, flushes are spaced to take a tenth of the time, between this and the destination's interval."""
_FLUSH_LINGER = 0.02
"""Without a backlog, batches are written at once, but their flush waits this long for more batches to share it."""
_MAX_LISTED_TABLES = 100
_MAX_RETRY_AFTER = 3600.0
_RETRY_POLL_INTERVAL = 0.05


class SinkActor(Actor):
    """Owns one sink and its cursor. Each "step" moves one batch, so a stop is seen between any two batches."""

    def __init__(self, context: ProcessContext) -> None:
        super().__init__(context.supervisor)
        self._context = context
        self._location = locate(context.config.state)
        self._deadline = LeaseDeadline(context.config.scratch) if context.config.scratch else None
        self._client: CursorClient | None = None
        self._is_open = False
        self._written = 0
        self._attempted: int | None = None
        """The last batch that was passed to `write`."""
        self._unflushed = False
        self._flushed_at = self._flush_by = 0.0
        self._outage: tuple[float, str] | None = None
        """When the destination became unavailable, and why."""
        self._backoff = Backoff(0.1, 10.0)
        self._retry_at = 0.0
        self._writing = Stopwatch()
        self._meter = Meter(context.gauges, "sink", context.name, busy=self._writing.seconds)

    def prepare(self) -> None:
        self._name = cursor_of(self._context.destination, self._location)
        self._sink = sink_for(self._context.destination, self._context.config)
        capabilities = capabilities_of(self._context.destination)
        self._commit_interval = capabilities.commit_interval
        self._schedule = CommitSchedule(capabilities.commit_every, self._context.config.store_size)
        self._heartbeats = HeartbeatSchedule(self._sink.heartbeat_interval) if self._sink.heartbeat_interval else None
        # During a step, the only message that can be waiting is Stop.
        self._sink.stopping = lambda: not self.actor_inbox.empty()
        self._context.gauges["unavailable"] = self._outage_gauge
        self._context.gauges["stale_tables"] = lambda: self._sink.stale_tables()[:_MAX_LISTED_TABLES]
        self._context.gauges["stale_count"] = lambda: len(self._sink.stale_tables())
        self._is_refused = False
        try:
            self._check_or_back_off()
        except TailraceError:
            # A run that has lost its lease must go on. If it is still refused at a takeover, it parks the destination.
            if not (self._deadline and self._context.restarted):
                raise
            self._is_refused = True
        self.parent.tell(m.Ready())

    def _check_or_back_off(self) -> None:
        try:
            self._check()
        except UnavailableError as error:
            # Before a stream exists, a wrong address is likelier than an outage. Fail, unless others can go on.
            config = self._context.config
            if not self._location.has_store() and (config.until_end or len(config.to) + len(config.consumer) == 1):
                raise
            self._back_off(error)

    def _check(self) -> None:
        try:
            self._sink.check()
        except TailraceError as error:
            if self._context.config.recover and error.code == "destination.foreign":
                return
            # Another run of this stream may have started it, and written to the destination, during the check.
            if not (self._deadline and error.code == "destination.foreign" and self._location.has_store()):
                raise
            self._sink.check()

    def fail(self, error: BaseException) -> None:
        self._failed = True
        if self._deadline and self._client and (fence := self._sink.fence) and fence.later_writes:
            error = state_went_back(self._location.name, f"{self._name} {fence.later_writes}")
        self.parent.tell(failure_of(error)._replace(seq=self._attempted))

    def handle(self, message: Any) -> None:
        try:
            if self._is_refused and isinstance(message, m.Start):
                self._check_or_back_off()
            match message:
                case m.Start() if isinstance(self._sink, ServerDestination):
                    self._sink.serve(self._context.sockets, self.fail)
                    self._context.gauges[COUNTS + "requests"] = self._sink.counts
                    self.parent.tell(m.DestinationOpened())
                    self.parent.tell(m.Started())
                case m.Stop() if isinstance(self._sink, ServerDestination):
                    self._sink.close()
                    self.parent.tell(m.Done(Reason.FINISHED))
                case m.Start():
                    self._start()
                case m.Stop():
                    self._finish(Reason.STOPPED)
                case "step" if self._client:
                    self._attempt(self._client)
        except SinkStopped:
            self._finish(Reason.STOPPED)

    def _start(self) -> None:
        self._client = client = CursorClient(self._context.sockets, self._name)
        self._state = ResumeState(*client.open())
        self._sink.flush_now = lambda: self._flush(client)
        self._sink.commit_is_due = lambda: not self._schedule.seconds_left(client.awaited)
        self._sink.request_snapshot = client.request_snapshot
        self._attempt(client)
        self.parent.tell(m.Started())

    def _attempt(self, client: CursorClient) -> None:
        try:
            if self._is_open:
                self._step(client)
            elif time.monotonic() < self._retry_at:
                time.sleep(_RETRY_POLL_INTERVAL)
            else:
                self._open(client)
        except RewindRequested:
            self._close()
        except UnavailableError as error:
            self._back_off(error)
        if self._client:
            self.actor_ref.tell("step")

    def _open(self, client: CursorClient) -> None:
        self._require_lease()
        self._sink.open(self._state)
        self._is_open, self._unflushed = True, False
        self._written = self._sink.resumes_after(self._state)
        client.rewind(self._written)
        self._schedule.restart(self._state.seq, self._written, self._state.end)
        if self._state.resume_token is None:
            self._flush(client)
        self.parent.tell(m.DestinationOpened())

    def _step(self, client: CursorClient) -> None:
        longest = self._write_heartbeat(client, self._heartbeats) if self._heartbeats else _IDLE_INTERVAL
        wait = max(self._flushed_at + _FLUSH_LINGER - time.monotonic(), self._schedule.seconds_left(client.awaited))
        stored = client.get(min(wait, longest) if self._unflushed else longest)
        if stored:
            self._state = self._state._replace(end=max(self._state.end, stored.seq))
            self._attempted = stored.seq
            self._require_lease()
            self._schedule.add(stored.seq, len(stored.batch.payload))
            with self._writing:
                self._sink.write(stored)
            self._meter.count(stored.batch.summary.rows, len(stored.batch.payload))
            self._written, self._unflushed = stored.seq, True
            if time.monotonic() > self._flush_by and self._sink.commit_is_due():
                self._flush(client)
        elif self._unflushed and (client.ended or self._sink.commit_is_due()):
            self._flush(client)
        elif client.ended:
            self._finish(client.ended)
        else:
            self._sink.idle()
            self._end_outage()

    def _write_heartbeat(self, client: CursorClient, heartbeats: HeartbeatSchedule) -> float:
        """Write a heartbeat if one is due. Return how long the step may wait for a batch."""
        if client.ended or client.closed or (self._sink.fence and not self._sink.fence.is_verified):
            return _IDLE_INTERVAL
        if source_time := heartbeats.take(client, self._written):
            self._require_lease()
            self._sink.heartbeat(source_time)
            self._unflushed = True
        return min(heartbeats.seconds_left(), _IDLE_INTERVAL)

    def _flush(self, client: CursorClient) -> None:
        if self._sink.fence and not self._sink.fence.is_verified:
            return
        self._require_lease()
        began = time.monotonic()
        with self._writing:
            token = self._sink.flush()
        state = self._state._replace(seq=self._sink.delivered(self._written), resume_token=token)
        if state != self._state:
            client.ack(state.seq, token)
            self._state = state
            self._schedule.acknowledge(state.seq)
            self._end_outage()
        self._unflushed, self._flushed_at = False, time.monotonic()
        interval = max(_MIN_FLUSH_INTERVAL, 9 * (self._flushed_at - began))
        self._flush_by = self._flushed_at + min(interval, self._commit_interval)

    def _require_lease(self) -> None:
        """Raise once a standby may have taken over. A destination without a checkpoint has no other fence."""
        if self._deadline and self._deadline.has_passed:
            raise lease_expired()

    def _back_off(self, error: UnavailableError) -> None:
        self._close()
        cause = str(error)
        if not self._outage or self._outage[1] != cause:
            logger.warning("%s\nThe store keeps its changes, and the sink retries until the destination works.", cause)
        self._outage = (self._outage[0] if self._outage else time.monotonic(), cause)
        self._retry_at = time.monotonic() + max(self._backoff.next_delay(), min(error.retry_after, _MAX_RETRY_AFTER))

    def _end_outage(self) -> None:
        if self._outage:
            logger.info("%s is available again.", self._name)
        self._outage = None
        self._backoff.reset()

    def _outage_gauge(self) -> dict[str, object] | None:
        outage = self._outage
        return {"seconds": round(time.monotonic() - outage[0], 1), "error": outage[1]} if outage else None

    def _close(self) -> None:
        self._is_open = False
        self._sink.close()

    def _finish(self, reason: Reason) -> None:
        if client := self._client:
            self._client = None
            if self._is_open:
                try:
                    self._flush(client)
                except UnavailableError as error:
                    logger.warning("%s\nThe store keeps its changes for the next run.", error)
                except RewindRequested:
                    pass
                self._close()
            client.close()
        self.parent.tell(m.Done(reason))
