"""A cluster shuts down upstream first, so that each stage can pass on what it holds."""

import logging
import time
from typing import NamedTuple

from tailrace.actors.remote.pool import RemoteWorkerPool
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.process import Process, Supervised
from tailrace.actors.sinks.registry import owner_of
from tailrace.actors.supervisor.process_table import ProcessTable
from tailrace.protocol import messages as m
from tailrace.protocol.lifecycle import Reason

logger = logging.getLogger(__name__)

TIMEOUTS = {"reader": 10, "seal": 10, "worker": 10, "ordered": 10, "sinks": 10, "consumers": 3, "sink": 5, "store": 30}
"""Each step gets this many seconds. A timeout loses nothing, because the next run resumes from what is durable."""


class Abandoned(NamedTuple):
    """The supervisor has killed its processes without a shutdown, because the run may not own the stream any more."""

    cause: m.Failed
    is_stopping: bool = False
    """The run was already stopping or halting, so it does not start over."""
    halt: m.Failed | None = None
    """The failure for which it was halting."""


class Shutdown:
    """This drives the steps of a shutdown. A finished run has no timeouts, since its exit promises full delivery."""

    def __init__(
        self, reason: Reason, processes: ProcessTable, remotes: RemoteWorkerPool, config: PipelineConfig
    ) -> None:
        self.reason = reason
        self.through: int | None = None
        """If a batch has failed, this is the last one that can still become durable."""
        self.sealed: m.Sealed | None = None
        self.forced = False
        self._has_logged_wait = False
        self._with_role = processes.with_role
        self._remotes = remotes
        self._config = config
        self._deadlines: dict[str, float] = {}

    def advance(self, epoch: int, progress: m.Progress) -> bool:
        """Send the messages that are due, and return whether every process has ended. It may be called at any time."""
        for process in self._with_role("recovery"):
            process.kill()
        if not self._end("reader", m.Stop(epoch, self.through)) or not self._seal():
            return False
        stop = m.Stop(*self.sealed) if self.sealed else m.Stop(epoch)
        return (
            self._end("worker", stop)
            and self._end("ordered", stop)
            and self._drain(progress)
            and self._end("sink", stop)
            and self._end("store", stop)
        )

    def _serving_store(self) -> Process | None:
        return next((store for store in self._with_role("store") if store.start_sent), None)

    def _seal(self) -> bool:
        store = self._serving_store()
        if store is None:
            return self.reason is not Reason.FINISHED or not self._with_role("store")
        if not self.sealed:
            store.send_once(m.Seal(self.reason))
        return self.sealed is not None or self._timed_out("seal")

    def _drain(self, progress: m.Progress) -> bool:
        if self._serving_store() is None:
            return True
        finished = self.reason is Reason.FINISHED
        # A sink that serves clients runs until it is told to stop. Its clients are awaited like consumers.
        servers = {sink.spec.name for sink in self._with_role("sink") if sink.spec.name in self._config.client_cursors}
        sinks = [sink for sink in self._with_role("sink") if sink.spec.name not in servers]
        draining = (sink.start_sent and not sink.stats.get("unavailable") for sink in sinks)
        if any(each or finished for each in draining) and not self._timed_out("sinks"):
            return False
        consumers = [*self._config.consumer, *(name for name in progress.cursors if owner_of(name) in servers)]
        awaited = consumers if finished else set(consumers) & set(progress.attached)
        behind = [name for name in awaited if progress.cursors.get(name, progress.end) < progress.end]
        if behind and finished and not self._has_logged_wait:
            self._has_logged_wait = True
            logger.info("Everything has been read. Waiting for %s to acknowledge it.", ", ".join(map(repr, behind)))
        return not behind or self._timed_out("consumers")

    def _end(self, role: str, stop: m.Stop) -> bool:
        needs_store = role in ("reader", "sink")
        for process in self._all(role):
            if not process.start_sent or (needs_store and not self._serving_store()):
                process.kill()
            elif self._timed_out(role):
                logger.warning("The process %r is still busy, and is killed. Nothing is lost.", process.spec.name)
                process.kill()
            else:
                process.send_once(stop)
        return not self._all(role)

    def _all(self, role: str) -> list[Supervised]:
        return [*self._with_role(role), *(self._remotes.workers if role == "worker" else ())]

    def _timed_out(self, step: str) -> bool:
        if self.reason is Reason.FINISHED:
            return False
        now = time.monotonic()
        return self.forced or now > self._deadlines.setdefault(step, now + TIMEOUTS[step])
