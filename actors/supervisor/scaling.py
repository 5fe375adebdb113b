"""How many workers there are."""

import logging
from itertools import count
from typing import Any

from tailrace.actors.runtime.config import MAX_WORKERS
from tailrace.actors.runtime.process import Process, ProcessSpec
from tailrace.actors.supervisor.process_table import ProcessTable
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError

logger = logging.getLogger(__name__)


class Scaling:
    """Keeps the posts of the workers that the cluster starts itself. Neither adding nor draining raises the epoch."""

    def __init__(self, processes: ProcessTable, fewest: int = 1) -> None:
        self._fewest = fewest
        self._processes = processes
        self._posts: list[ProcessSpec] = []
        self._error: str | None = None

    def __len__(self) -> int:
        return len(self._posts)

    def add(self, *, on_trial: bool = False) -> None:
        taken = {post.name for post in self._processes.posts}
        post = ProcessSpec("worker", next(name for number in count(1) if (name := f"worker-{number}") not in taken))
        self._processes.spawn(post).on_trial = on_trial
        self._posts.append(post)

    def remove(self) -> None:
        process = self._processes.posts[self._posts.pop()]
        process.leaving = True
        if not process.called:
            process.kill()

    def scale(self, workers: int) -> None:
        if type(workers) is not int or not self._fewest <= workers <= MAX_WORKERS:
            raise TailraceError(
                f"the command scale takes workers, a whole number from {self._fewest} to {MAX_WORKERS}."
            )
        self._error = None
        if workers != len(self):
            logger.info("Scaling the workers from %d to %d.", len(self), workers)
        while len(self) < workers:
            self.add(on_trial=True)
        while len(self) > workers:
            self.remove()

    def give_up(self, process: Process, why: str) -> None:
        """An added worker that cannot start has had no batch, so the stream goes on without it."""
        logger.warning("The new process %r cannot start, so the cluster goes on without it: %s", process.post.name, why)
        if not process.leaving:
            self._error = why
            self._posts.remove(process.post)
        process.leaving = True
        process.kill()

    def advance(self, epoch: int) -> None:
        for process in self._processes.holders("worker"):
            if process.leaving:
                process.order(m.Drain(epoch))

    def figures(self) -> dict[str, Any]:
        """For `status`."""
        return {
            "wanted": len(self),
            "running": sum(process.started and not process.leaving for process in self._processes.holders("worker")),
            "starting": sum(not self._processes.posts[post].started for post in self._posts),
            "draining": sum(process.leaving for process in self._processes.posts.values()),
            "error": self._error,
        }
