"""The supervisor tracks its child processes here."""

from collections.abc import Callable

from tailrace.actors.runtime.actor_registry import ActorRegistry
from tailrace.actors.runtime.process import Process, ProcessSpec
from tailrace.protocol.lifecycle import State

READER = ProcessSpec("reader", "reader")
ORDERED = ProcessSpec("ordered", "ordered")


class ProcessTable:
    """The table holds the child processes. `launch` starts one, given its spec and its number of restarts."""

    def __init__(self, launch: Callable[[ProcessSpec, int], Process], registry: ActorRegistry) -> None:
        self.current: dict[ProcessSpec, Process] = {}
        """This holds the latest process for each spec."""
        self.by_peer: dict[bytes, Process] = {}
        """This holds every process that has not exited, by its identity on the supervisor's socket."""
        self._launch = launch
        self._registry = registry

    def spawn(self, spec: ProcessSpec) -> Process:
        """Start a process, which replaces any earlier one with this spec."""
        process = self._launch(spec, self.current[spec].restarts + 1 if spec in self.current else 0)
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
