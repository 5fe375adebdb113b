"""This module adds and removes local workers."""

import logging
from itertools import count
from typing import Any

from tailrace.actors.runtime.actor import error_of
from tailrace.actors.runtime.config import MAX_WORKERS
from tailrace.actors.runtime.process import Process, ProcessSpec
from tailrace.actors.supervisor.process_table import ProcessTable
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError

logger = logging.getLogger(__name__)


class WorkerPool:
    """This pool holds the workers that the cluster starts itself. Adding or draining one keeps the epoch."""

    def __init__(self, processes: ProcessTable, minimum: int = 1) -> None:
        self._minimum = minimum
        self._processes = processes
        self._specs: list[ProcessSpec] = []
        self._error: str | None = None

    def __len__(self) -> int:
        return len(self._specs)

    def add(self, *, provisional: bool = False) -> None:
        """Start one more worker. If a provisional one cannot start, the cluster continues without it."""
        taken = {spec.name for spec in self._processes.current}
        spec = ProcessSpec("worker", next(name for number in count(1) if (name := f"worker-{number}") not in taken))
        self._processes.spawn(spec).provisional = provisional
        self._specs.append(spec)

    def remove(self) -> None:
        """Drain the newest worker."""
        process = self._processes.current[self._specs.pop()]
        process.draining = True
        if not process.start_sent:
            process.kill()

    def scale(self, workers: int) -> None:
        """Add or drain workers until there are this many."""
        if type(workers) is not int or not self._minimum <= workers <= MAX_WORKERS:
            text = f"the command scale takes workers, a whole number from {self._minimum} to {MAX_WORKERS}."
            raise TailraceError(text, code="control.invalid_argument")
        self._error = None
        if workers != len(self):
            logger.info("Scaling the workers from %d to %d.", len(self), workers)
        while len(self) < workers:
            self.add(provisional=True)
        while len(self) > workers:
            self.remove()

    def abandon(self, process: Process, failure: m.Failed) -> None:
        """Remove a provisional worker that cannot start. It has had no batch, so the stream continues."""
        why = self._warn(f"The new process {process.spec.name!r}", failure)
        if not process.draining:
            self._error = why
            self._specs.remove(process.spec)
        process.draining = True
        process.kill()

    def _warn(self, worker: str, failure: m.Failed) -> str:
        why = f"{error_of(failure)}\n{failure.traceback}".rstrip()
        logger.warning("%s cannot start, so the cluster continues without it: %s", worker, why)
        return why

    def advance(self, epoch: int) -> None:
        """Tell the draining workers to finish this epoch's batches."""
        for process in self._processes.with_role("worker"):
            if process.draining:
                process.send_once(m.Drain(epoch))

    def stats(self) -> dict[str, Any]:
        """Return the field `workers` of `status`."""
        return {
            "wanted": len(self),
            "running": sum(process.started and not process.draining for process in self._processes.with_role("worker")),
            "starting": sum(not self._processes.current[spec].started for spec in self._specs),
            "draining": sum(process.draining for process in self._processes.current.values()),
            "error": self._error,
        }
