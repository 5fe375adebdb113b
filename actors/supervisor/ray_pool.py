"""This is the supervisor's side of `--ray`. Only the driver's process imports Ray, so nothing here blocks."""

import json
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from queue import SimpleQueue
from typing import Any, NamedTuple

from tailrace.actors.handlers.spec import modules_of
from tailrace.actors.remote.keys import new_pair
from tailrace.actors.remote.pool import RemoteWorkerPool
from tailrace.actors.runtime.actor import Tell
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.extras import missing
from tailrace.actors.supervisor.process_table import ProcessTable, WorkerPool
from tailrace.protocol.messages import Failed

_PREFIX = "ray:"
"""No key in a key folder can have a name with this prefix."""


class RayFailure(NamedTuple):
    """The task with this key has failed. An empty name means that the driver itself has failed."""

    name: str
    failure: Failed


class RayWorkerPool(WorkerPool):
    """This pool decides which keys have a Ray task. Ray places each task, and runs it again after a loss."""

    def __init__(self, config: PipelineConfig, processes: ProcessTable, remotes: RemoteWorkerPool, tell: Tell) -> None:
        super().__init__(config, processes)
        if find_spec("ray") is None:
            raise missing("ray", "--ray needs the package ray")
        self._gateway = remotes.listen(config.listen or "tcp://127.0.0.1:*", new_pair().secret)
        self._remotes = remotes
        self._numbers = count(1)
        self._wanted: list[str] = []
        self._draining: set[str] = set()
        self._provisional: set[str] = set()
        self._requests: SimpleQueue[list[Any] | None] = SimpleQueue()
        self._requests.put([config.ray, self._gateway.address, remotes.public_key, modules_of(config.handler)])
        command = [sys.executable, "-Pm", "tailrace.actors.remote.ray_driver"]
        self._driver = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, args=(tell,), daemon=True).start()

    def __len__(self) -> int:
        return len(self._wanted)

    def _write(self) -> None:
        """The pipe closes after `close` or when this process exits, which ends the driver."""
        assert self._driver.stdin
        with suppress(OSError), self._driver.stdin:
            while request := self._requests.get():
                self._driver.stdin.write(f"{json.dumps(request)}\n".encode())

    def close(self) -> None:
        self._requests.put(None)

    def _read(self, tell: Tell) -> None:
        assert self._driver.stdout
        with suppress(Exception):
            for line in self._driver.stdout:
                name, fields = json.loads(line)
                tell(RayFailure(name, Failed(*fields)))
            text = f"the connection to Ray ended (status {self._driver.wait()})."
            hint = "Check Ray's head node, then run the same command again. It resumes with nothing lost."
            tell(RayFailure("", Failed(text, code="worker.ray_unavailable", hint=hint)))

    def add(self, *, provisional: bool = False) -> None:
        name, pair = f"{_PREFIX}{next(self._numbers)}", new_pair()
        self._gateway.authenticator.admit(name, pair.public)
        self._wanted.append(name)
        if provisional:
            self._provisional.add(name)
        self._requests.put([name, pair.secret])

    def remove(self) -> None:
        """Drain one worker, preferring one that Ray has not placed yet."""
        working = self._working()
        self._retire(min(reversed(self._wanted), key=lambda name: name in working))

    def _retire(self, name: str) -> None:
        self._wanted.remove(name)
        self._provisional.discard(name)
        self._draining.add(name)

    def _working(self) -> set[str]:
        return {worker.key for worker in self._remotes.workers if worker.started}

    def is_fatal(self, event: RayFailure) -> bool:
        """Return whether a failure must halt the cluster. A provisional worker that fails is only removed."""
        if event.name in self._provisional:
            self._error = self._warn("A new worker on Ray", event.failure)
            self._retire(event.name)
        return not event.name or event.name in self._wanted

    def advance(self, epoch: int) -> None:
        if self._provisional:
            self._provisional -= self._working()
        for name in list(self._draining):
            if any(worker.key == name for worker in self._remotes.workers):
                self._remotes.drain(name)
            else:
                self._draining.remove(name)
                self._gateway.authenticator.revoke(name)
                self._requests.put([name, None])

    def stats(self) -> dict[str, Any]:
        running = len(self._working().intersection(self._wanted))
        counts = {"running": running, "starting": len(self) - running, "draining": len(self._draining)}
        return super().stats() | counts
