"""The supervisor's side of `--ray`. Ray is imported only in the driver's process, so nothing here waits."""

import json
import logging
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from queue import SimpleQueue
from typing import Any, NamedTuple

from tailrace.actors.handlers.spec import modules_of
from tailrace.actors.remote.keys import new_pair
from tailrace.actors.remote.members import Remotes
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.supervisor.process_table import ProcessTable
from tailrace.actors.supervisor.scaling import Scaling

logger = logging.getLogger(__name__)

_PREFIX = "ray:"
"""No key in a folder can have such a name."""


class RayFailure(NamedTuple):
    """From the driver: of the task with this key, or with no name, of the driver itself."""

    name: str
    text: str


class RayWorkerPool(Scaling):
    """Says which keys are to have a task. Where each runs, and running it again after a loss, is up to Ray."""

    def __init__(
        self, config: PipelineConfig, processes: ProcessTable, remotes: Remotes, tell: Callable[[RayFailure], object]
    ) -> None:
        super().__init__(processes, fewest=0 if config.listen else 1)
        if find_spec("ray") is None:
            raise missing("ray", "--ray needs the package ray")
        remotes.listen(config.listen or "tcp://127.0.0.1:*", new_pair().secret)
        self._remotes = remotes
        self._numbers = count(1)
        self._wanted: list[str] = []
        self._leaving: set[str] = set()
        self._on_trial: set[str] = set()
        self._orders: SimpleQueue[list[Any]] = SimpleQueue()
        self._orders.put([config.ray, remotes.address, remotes.public, modules_of(config.handler)])
        command = [sys.executable, "-Pm", "tailrace.actors.remote.ray_driver"]
        self._driver = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, args=(tell,), daemon=True).start()

    def __len__(self) -> int:
        return len(self._wanted)

    def _write(self) -> None:
        """The pipe closes with this process, and that ends the driver."""
        assert self._driver.stdin
        with suppress(OSError):
            while True:
                self._driver.stdin.write(f"{json.dumps(self._orders.get())}\n".encode())

    def _read(self, tell: Callable[[RayFailure], object]) -> None:
        assert self._driver.stdout
        with suppress(Exception):
            for line in self._driver.stdout:
                tell(RayFailure(*json.loads(line)))
            text = f"the link to Ray ended (status {self._driver.wait()})."
            tell(RayFailure("", f"{text}\nCheck Ray's head node. The same command then resumes with nothing lost."))

    def add(self, *, on_trial: bool = False) -> None:
        name, pair = f"{_PREFIX}{next(self._numbers)}", new_pair()
        self._remotes.admit(name, pair.public)
        self._wanted.append(name)
        if on_trial:
            self._on_trial.add(name)
        self._orders.put([name, pair.secret])

    def remove(self) -> None:
        """One that still waits for a place goes first."""
        working = self._working()
        self._retire(min(reversed(self._wanted), key=lambda name: name in working))

    def _retire(self, name: str) -> None:
        self._wanted.remove(name)
        self._on_trial.discard(name)
        self._leaving.add(name)

    def _working(self) -> set[str]:
        return {member.key for member in self._remotes.members if member.started}

    def hear(self, fault: RayFailure) -> str | None:
        """The failure that halts the cluster, if this is one."""
        if fault.name in self._on_trial:
            logger.warning("A new worker cannot start on Ray, so the cluster goes on without it: %s", fault.text)
            self._error = fault.text
            self._retire(fault.name)
        elif not fault.name or fault.name in self._wanted:
            return fault.text
        return None

    def advance(self, epoch: int) -> None:
        if self._on_trial:
            self._on_trial -= self._working()
        for name in list(self._leaving):
            if any(member.key == name for member in self._remotes.members):
                self._remotes.drain(name)
            else:
                self._leaving.remove(name)
                self._remotes.revoke(name)
                self._orders.put([name, None])

    def figures(self) -> dict[str, Any]:
        running = len(self._working().intersection(self._wanted))
        counts = {"running": running, "starting": len(self) - running, "draining": len(self._leaving)}
        return super().figures() | counts
