"""Which process holds each of the cluster's posts."""

from collections.abc import Callable

from tailrace.actors.runtime.actor_registry import ActorRegistry
from tailrace.actors.runtime.process import Process, ProcessSpec
from tailrace.protocol.lifecycle import State

READER = ProcessSpec("reader", "reader")
ORDERED = ProcessSpec("ordered", "ordered")


class ProcessTable:
    """`launch` makes the process for a post, given how many have held that post before."""

    def __init__(self, launch: Callable[[ProcessSpec, int], Process], registry: ActorRegistry) -> None:
        self.posts: dict[ProcessSpec, Process] = {}
        """The latest holder of each post."""
        self.processes: dict[bytes, Process] = {}
        """All that have not exited yet, by their address on the supervisor's socket."""
        self._launch = launch
        self._registry = registry

    def spawn(self, post: ProcessSpec) -> Process:
        process = self._launch(post, self.posts[post].restarts + 1 if post in self.posts else 0)
        self.posts[post] = self.processes[process.peer] = process
        self.record(process, State.STOPPED)
        return process

    def holders(self, role: str) -> list[Process]:
        return [process for post, process in self.posts.items() if post.role == role and not process.ended]

    def record(self, process: Process, state: State) -> None:
        """Readers and handlers report their own transitions."""
        if process.post.role in ("store", "sink"):
            self._registry.record(process.post.name, process.post.role, state, process.pid)

    def bury(self, process: Process) -> None:
        """A process has exited. One that was leaving takes its post and its actors with it."""
        del self.processes[process.peer]
        self._registry.lose(process.pid)
        if process.leaving and self.posts.get(process.post) is process:
            del self.posts[process.post]
            self._registry.forget(process.post.name)

    def kill(self) -> None:
        for process in self.processes.values():
            process.kill()
