"""The state of every actor in the cluster, and the notices that tell of each change."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.messages import Notice

NOTICES_KEPT = 200


class Entry(NamedTuple):
    name: str
    role: str
    state: State
    pid: int | None
    """None on another machine."""


class ActorRegistry:
    def __init__(self, publish: Callable[[Notice], object]) -> None:
        self.entries: dict[str, Entry] = {}
        self.notices: deque[Notice] = deque(maxlen=NOTICES_KEPT)
        self._publish = publish
        self._ran: set[str] = set()
        self._completed: set[str] = set()

    def record(self, name: str, role: str, state: State, pid: int | None) -> None:
        before = self.entries[name].state if name in self.entries else State.STOPPED
        self.entries[name] = Entry(name, role, state, pid)
        if state is not before:
            self._ran.add(name)
            self.notify(name, role, "transition", f"{before} -> {state}")

    def complete(self, name: str, role: str, reason: Reason) -> None:
        """Once a run for each name, though a restarted process may report it again."""
        if name not in self._completed:
            self._completed.add(name)
            self.notify(name, role, "completed", reason)

    def lose(self, pid: int) -> None:
        """The actors of a process that has ended."""
        for entry in list(self.entries.values()):
            if entry.pid == pid:
                self.record(entry.name, entry.role, State.STOPPED, pid)

    def forget(self, worker: str) -> None:
        """The handlers of a worker that has left for good."""
        for name in [name for name, entry in self.entries.items() if entry.role == "handler"]:
            if name.startswith(f"{worker}/"):
                del self.entries[name]

    def complete_readers(self, reason: Reason) -> None:
        """Those whose process ended before they could say so."""
        for entry in reversed(self.entries.values()):
            if entry.role == "reader" and entry.name in self._ran:
                self.complete(entry.name, entry.role, reason)

    def notify(self, name: str, role: str, event: str, detail: str) -> None:
        notice = Notice(time.time(), name, role, event, str(detail))
        self.notices.append(notice)
        self._publish(notice)
