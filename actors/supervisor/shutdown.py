"""The order in which a cluster ends: upstream first, so that each stage can hand over what it holds."""

import logging
import time
from collections.abc import Callable, Sequence

from tailrace.actors.remote.members import Member, Remotes
from tailrace.actors.runtime.process import Process
from tailrace.protocol import messages as m
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.state.store_metadata import SERVED, owner_of

logger = logging.getLogger(__name__)

_PATIENCE = {"reader": 10, "seal": 10, "worker": 10, "ordered": 10, "sinks": 10, "consumers": 3, "sink": 5, "store": 30}
"""Seconds for each step of a stop. Going on without it loses nothing: the next run resumes from what is durable."""


class Shutdown:
    """`advance()` looks at where things stand and gives the orders that follow, so it may be called at any time.

    A run that has finished waits as long as it takes, since its exit promises that all was delivered.
    """

    def __init__(
        self, reason: Reason, holders: Callable[[str], list[Process]], remotes: Remotes, consumers: Sequence[str]
    ) -> None:
        self.reason = reason
        self.through: int | None = None
        """The last batch that can still become durable, if a later one has failed."""
        self.sealed: m.Sealed | None = None
        self.hurried = False
        self._told = False
        self._holders = holders
        self._remotes = remotes
        self._consumers = consumers
        self._deadlines: dict[str, float] = {}

    def advance(self, epoch: int, progress: m.Progress) -> bool:
        """True when every process has ended."""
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
        return next((store for store in self._holders("store") if store.called), None)

    def _seal(self) -> bool:
        store = self._serving_store()
        if store is None:
            return self.reason is not Reason.FINISHED or not self._holders("store")
        if not self.sealed:
            store.order(m.Seal(self.reason))
        return self.sealed is not None or self._overdue("seal")

    def _drain(self, progress: m.Progress) -> bool:
        if self._serving_store() is None:
            return True
        finished = self.reason is Reason.FINISHED
        # A server stays up until it is told to stop, and its clients are awaited as consumers are.
        servers = {sink.post.name for sink in self._holders("sink") if sink.post.name.startswith(SERVED)}
        sinks = [sink for sink in self._holders("sink") if sink.post.name not in servers]
        draining = (sink.called and not sink.figures.get("unavailable") for sink in sinks)
        if any(each or finished for each in draining) and not self._overdue("sinks"):
            return False
        consumers = [*self._consumers, *(name for name in progress.cursors if owner_of(name) in servers)]
        awaited = consumers if finished else set(consumers) & set(progress.attached)
        behind = [name for name in awaited if progress.cursors.get(name, progress.end) < progress.end]
        if behind and finished and not self._told:
            self._told = True
            logger.info("All is read. Waiting for %s to acknowledge it.", ", ".join(map(repr, behind)))
        return not behind or self._overdue("consumers")

    def _end(self, role: str, stop: m.Stop) -> bool:
        needs_store = role in ("reader", "sink")
        for process in self._all(role):
            if not process.called or (needs_store and not self._serving_store()):
                process.kill()
            elif self._overdue(role):
                logger.warning("The process %r is still busy, and is killed. Nothing is lost.", process.post.name)
                process.kill()
            else:
                process.order(stop)
        return not self._all(role)

    def _all(self, role: str) -> list[Process | Member]:
        return [*self._holders(role), *(self._remotes.members if role == "worker" else ())]

    def _overdue(self, step: str) -> bool:
        if self.reason is Reason.FINISHED:
            return False
        now = time.monotonic()
        return self.hurried or now > self._deadlines.setdefault(step, now + _PATIENCE[step])
