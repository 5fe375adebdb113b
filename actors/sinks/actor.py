"""The main actor of a sink process."""

import logging
import time
from typing import Any

from tailrace.actors.runtime.actor import Actor
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.runtime.meter import COUNTS, Meter, Stopwatch
from tailrace.actors.sinks.base import (
    ResumeState,
    ServerDestination,
    SinkClosed,
    SinkInterrupted,
    SinkRewinds,
    UnavailableError,
)
from tailrace.actors.sinks.registry import cursor_of, sink_for
from tailrace.actors.store.client import CursorClient
from tailrace.protocol import messages as m
from tailrace.protocol.lifecycle import Reason

logger = logging.getLogger(__name__)

_IDLE = 1.0
_FLUSH_WHEN_BUSY, _LATEST_FLUSH = 0.25, 2.0
"""With a backlog, flushes are spaced between these so as to take a tenth of the time."""
_FLUSH_WHEN_DRY = 0.02
"""Lines are written at once; only the sync and the acknowledgement wait this long for more to share them."""
_FIRST_WAIT = 0.1
_LONGEST_WAIT = 10.0
_LONGEST_ASKED_WAIT = 3600.0
_NAP = 0.05


class SinkActor(Actor):
    """Owns one sink and its cursor. Each "step" moves one batch, so that an order is seen between any two."""

    def __init__(self, context: ProcessContext) -> None:
        super().__init__(context.supervisor)
        self._context = context
        self._folder = StateFolder(context.config.state)
        self._client: CursorClient | None = None
        self._is_open = False
        self._written = 0
        self._unflushed = False
        self._flushed_at = self._flush_by = 0.0
        self._outage: tuple[float, str] | None = None
        """Since when the destination is unavailable, and why."""
        self._wait = _FIRST_WAIT
        self._retry_at = 0.0
        self._writing = Stopwatch()
        self._meter = Meter(context.gauges, "sink", context.name, busy=self._writing.seconds)

    def prepare(self) -> None:
        self._name = cursor_of(self._context.destination, self._folder)
        self._sink = sink_for(self._context.destination, self._context.config)
        # During a step, only an order to stop can be waiting.
        self._sink.stopping = lambda: not self.actor_inbox.empty()
        self._context.gauges["unavailable"] = self._gauge
        try:
            self._sink.check()
        except UnavailableError as error:
            # Before a stream exists, a wrong address is likelier than an outage. But others are not kept waiting.
            config = self._context.config
            if not self._folder.has_store() and (config.until_end or len(config.to) + len(config.consumer) == 1):
                raise
            self._back_off(error)
        self.parent.tell(m.Ready())

    def handle(self, message: Any) -> None:
        try:
            match message:
                case m.Start() if isinstance(self._sink, ServerDestination):
                    self._sink.serve(self._context.sockets, self.fail)
                    self._context.gauges[COUNTS + "requests"] = self._sink.counts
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
        except (SinkClosed, SinkInterrupted):
            self._finish(Reason.STOPPED)

    def _start(self) -> None:
        self._client = client = CursorClient(self._context.sockets, self._name)
        self._place = ResumeState(*client.open())
        self._sink.flush_now = lambda: self._flush(client)
        self._attempt(client)
        self.parent.tell(m.Started())

    def _attempt(self, client: CursorClient) -> None:
        try:
            if self._is_open:
                self._step(client)
            elif time.monotonic() < self._retry_at:
                time.sleep(_NAP)
            else:
                self._open(client)
        except SinkRewinds:
            self._close()
        except UnavailableError as error:
            self._back_off(error)
        if self._client:
            self.actor_ref.tell("step")

    def _open(self, client: CursorClient) -> None:
        self._sink.open(self._place)
        self._is_open, self._unflushed = True, False
        self._written = self._sink.resumes_after(self._place)
        client.rewind(self._written)
        if self._place.mark is None:
            self._flush(client)

    def _step(self, client: CursorClient) -> None:
        dry_at = self._flushed_at + _FLUSH_WHEN_DRY
        stored = client.get(max(0.0, dry_at - time.monotonic()) if self._unflushed else _IDLE)
        if stored:
            self._place = self._place._replace(end=max(self._place.end, stored.seq))
            with self._writing:
                self._sink.write(stored)
            self._meter.count(stored.batch.summary.rows, len(stored.batch.payload))
            self._written, self._unflushed = stored.seq, True
            if time.monotonic() > self._flush_by:
                self._flush(client)
        elif self._unflushed:
            self._flush(client)
        elif client.ended:
            self._finish(client.ended)
        else:
            self._sink.idle()
            self._recover()

    def _flush(self, client: CursorClient) -> None:
        began = time.monotonic()
        with self._writing:
            mark = self._sink.flush()
        place = self._place._replace(seq=self._sink.delivered(self._written), mark=mark)
        if place != self._place:
            client.ack(place.seq, mark)
            self._place = place
            self._recover()
        self._unflushed, self._flushed_at = False, time.monotonic()
        self._flush_by = self._flushed_at + min(max(_FLUSH_WHEN_BUSY, 9 * (self._flushed_at - began)), _LATEST_FLUSH)

    def _back_off(self, error: UnavailableError) -> None:
        self._close()
        why = str(error)
        if not self._outage or self._outage[1] != why:
            logger.warning("%s\nThe store keeps its changes, and it is tried again until it works.", why)
        self._outage = (self._outage[0] if self._outage else time.monotonic(), why)
        self._retry_at = time.monotonic() + max(self._wait, min(error.retry_after, _LONGEST_ASKED_WAIT))
        self._wait = min(self._wait * 2, _LONGEST_WAIT)

    def _recover(self) -> None:
        if self._outage:
            logger.info("%s is available again.", self._name)
        self._outage, self._wait = None, _FIRST_WAIT

    def _gauge(self) -> dict[str, object] | None:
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
                except SinkRewinds:
                    pass
                self._close()
            client.close()
        self.parent.tell(m.Done(reason))
