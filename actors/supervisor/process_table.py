"""The supervisor tracks its child processes here, and adds and drains its workers."""

import logging
from collections.abc import Callable
from itertools import count
from typing import Any

from tailrace.actors.runtime.actor import error_of
from tailrace.actors.runtime.actor_registry import ActorRegistry
from tailrace.actors.runtime.config import MAX_WORKERS, PipelineConfig
from tailrace.actors.runtime.process import Process, ProcessSpec
from tailrace.actors.sinks.registry import capabilities_of
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.lifecycle import State

logger = logging.getLogger(__name__)

READER = ProcessSpec("reader", "reader")
ORDERED = ProcessSpec("ordered", "ordered")


def first_specs(config: PipelineConfig) -> list[ProcessSpec]:
    """Return the specs of the processes with which a cluster starts."""
    specs = [READER]
    if not config.ray:
        specs += map(_worker_spec, range(1, config.workers + 1))
    if config.recover:
        specs.append(ProcessSpec("recovery", "recovery"))
    specs.append(ProcessSpec("store", "store"))
    for destination, cursor in zip(config.to, config.cursors, strict=True):
        capabilities = capabilities_of(destination)
        inherits = capabilities.writes_stdout, capabilities.inherits_descriptors
        specs.append(ProcessSpec("sink", cursor, destination, *inherits))
    return specs


def _worker_spec(number: int) -> ProcessSpec:
    return ProcessSpec("worker", f"worker-{number}")


class ProcessTable:
    """The table holds the child processes. `launch` starts one, given its spec and its number of restarts."""

    def __init__(self, launch: Callable[[ProcessSpec, int], Process], registry: ActorRegistry) -> None:
        self.current: dict[ProcessSpec, Process] = {}
        """This holds the latest process for each spec."""
        self.by_peer: dict[bytes, Process] = {}
        """This holds every process that has not exited, by its identity on the supervisor's socket."""
        self._launch = launch
        self._registry = registry

    def spawn(self, spec: ProcessSpec, *, is_restart: bool = True) -> Process:
        """Start a process, which replaces any earlier one with this spec. That counts as a restart by default."""
        process = self._launch(spec, self.current[spec].restarts + 1 if spec in self.current else 0)
        if not is_restart:
            process.restarts -= 1
        self.current[spec] = self.by_peer[process.peer] = process
        self.record(process, State.STOPPED)
        return process

    def with_role(self, role: str) -> list[Process]:
        """Return the processes with this role that have not ended."""
        return [process for spec, process in self.current.items() if spec.role == role and not process.ended]

    def record(self, process: Process, state: State) -> None:
        """Record the state of a store or a sink. Readers and handlers report their own transitions."""
        if process.spec.role in ("store", "sink"):
            self._registry.record(process.spec.name, process.spec.role, state, process.pid)

    def reap(self, process: Process) -> None:
        """Remove a process that has exited. For a drained worker, also remove its spec and its actors."""
        del self.by_peer[process.peer]
        self._registry.record_exit(process.pid)
        if process.draining and self.current.get(process.spec) is process:
            del self.current[process.spec]
            self._registry.forget(process.spec.name)

    def kill(self) -> None:
        """Kill every process."""
        for process in self.by_peer.values():
            process.kill()


class WorkerPool:
    """This pool holds the workers that the cluster starts itself. Adding or draining one keeps the epoch."""

    def __init__(self, config: PipelineConfig, processes: ProcessTable) -> None:
        self._minimum = 0 if config.listen else 1
        self._processes = processes
        self._specs: list[ProcessSpec] = []
        self._error: str | None = None

    def __len__(self) -> int:
        return len(self._specs)

    def add(self, *, provisional: bool = False) -> None:
        """Start one more worker. If a provisional one cannot start, the cluster continues without it."""
        taken = {spec.name for spec in self._processes.current}
        spec = next(spec for spec in map(_worker_spec, count(1)) if spec.name not in taken)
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

    def close(self) -> None:
        """Release what the pool has besides its processes."""

    def stats(self) -> dict[str, Any]:
        """Return the field `workers` of `status`."""
        return {
            "wanted": len(self),
            "running": sum(process.started and not process.draining for process in self._processes.with_role("worker")),
            "starting": sum(not self._processes.current[spec].started for spec in self._specs),
            "draining": sum(process.draining for process in self._processes.current.values()),
            "error": self._error,
        }
