"""The supervisor records the state of every actor here."""

import time
from collections.abc import Callable
from typing import NamedTuple

from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.messages import Notice


class ActorEntry(NamedTuple):
    """`status` shows these fields for an actor. `pid` is None on another machine."""

    name: str
    role: str
    state: State
    pid: int | None


class ActorRegistry:
    """The registry holds each actor's state, and publishes a notice for each change."""

    def __init__(self, publish: Callable[[Notice], object]) -> None:
        self.entries: dict[str, ActorEntry] = {}
        self._publish = publish
        self._ran: set[str] = set()
        self._completed: set[str] = set()

    def record(self, name: str, role: str, state: State, pid: int | None) -> None:
        """Set an actor's state, and publish the transition if the state has changed."""
        before = self.entries[name].state if name in self.entries else State.STOPPED
        self.entries[name] = ActorEntry(name, role, state, pid)
        if state is not before:
            self._ran.add(name)
            self.notify(name, role, "transition", f"{before} -> {state}")

    def complete(self, name: str, role: str, reason: Reason) -> None:
        """Publish a completion once a run for each name, even if a restarted process reports it again."""
        if name not in self._completed:
            self._completed.add(name)
            self.notify(name, role, "completed", reason)

    def record_exit(self, pid: int) -> None:
        """Record that the actors of an ended process have stopped."""
        for entry in list(self.entries.values()):
            if entry.pid == pid:
                self.record(entry.name, entry.role, State.STOPPED, pid)

    def forget(self, worker: str) -> None:
        """Record that the handlers of a worker that has left have stopped, and remove them."""
        for entry in list(self.entries.values()):
            if entry.role == "handler" and entry.name.startswith(f"{worker}/"):
                self.record(entry.name, entry.role, State.STOPPED, entry.pid)
                del self.entries[entry.name]

    def complete_readers(self, reason: Reason) -> None:
        """Publish the completions of readers whose process ended before they could report them."""
        for entry in reversed(self.entries.values()):
            if entry.role == "reader" and entry.name in self._ran:
                self.complete(entry.name, entry.role, reason)

    def notify(self, name: str, role: str, event: str, detail: str) -> None:
        """Publish a notice."""
        self._publish(Notice(time.time(), name, role, event, str(detail)))
