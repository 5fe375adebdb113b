"""This is the only process that imports Ray. It reads requests and writes failures as lines of JSON.

The first request says where Ray and the cluster are. Each later one has a key's name with its secret, to start a task,
or with null, to cancel that task.
"""

import json
import logging
import os
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

from tailrace.actors.remote import handler_code
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.messages import Failed

_CONNECT_SECONDS = 30
_POLL_INTERVAL = 0.2


def work(address: str, secret: str, cluster: str) -> Failed | None:
    """Run a worker as a task on one of Ray's nodes, and return its failure, if any."""
    from tailrace.actors.remote.keys import WorkerKey
    from tailrace.actors.remote.tunnel import join
    from tailrace.actors.runtime.actor import failure_of

    try:
        join(address, WorkerKey(secret, cluster))
    except TailraceError as error:
        return failure_of(error.with_context("a worker on Ray failed: "))
    return None


def copy_handler_code(modules: list[str], folder: Path) -> None:
    """Copy only the handlers' code for Ray to ship, since its folder may also hold passwords and the store."""
    for relative, file in handler_code.files(modules).items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / relative)
    # Ray rejects an empty folder.
    (folder / "tailrace-handlers").touch()


class RayDriver:
    """The driver keeps one Ray task for each key that the supervisor sends it."""

    def __init__(self) -> None:
        self._failures = os.dup(1)
        # Ray echoes what handlers print, which must not mix with the failures or the data.
        os.dup2(2, 1)
        self._folder = Path(tempfile.mkdtemp(prefix="tailrace-ray-"))
        self._requests: SimpleQueue[list[Any]] = SimpleQueue()

    def _report(self, name: str, failure: Failed) -> None:
        os.write(self._failures, f"{json.dumps([name, failure])}\n".encode())

    def _end(self, why: str = "") -> NoReturn:
        """Exit at once, from any thread, even if Ray is blocking. Ray ends the tasks of a driver that has exited."""
        try:
            shutil.rmtree(self._folder, ignore_errors=True)
            if why:
                hint = "Check that Ray is running, and that --ray names its head node as HOST:PORT."
                self._report("", Failed(f"{why}.", code="worker.ray_unavailable", hint=hint))
        finally:
            os._exit(0)

    def _listen(self) -> None:
        for line in sys.stdin:
            self._requests.put(json.loads(line))
        self._end()

    def run(self) -> None:
        """Serve the supervisor until it closes standard input."""
        threading.Thread(target=self._listen, daemon=True).start()
        head, address, cluster, modules = self._requests.get()
        try:
            self._run_tasks(self._connect(head, modules), address, cluster)
        except Exception as error:
            self._end(f"Ray at {head} cannot be used: {str(error).strip().rstrip('.')}")

    def _connect(self, head: str, modules: list[str]) -> Any:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        copy_handler_code(modules, self._folder)
        limit = threading.Timer(_CONNECT_SECONDS, self._end, [f"Ray at {head} did not answer in {_CONNECT_SECONDS} s"])
        limit.start()
        ray.init(address=head, runtime_env={"working_dir": str(self._folder)}, logging_level=logging.ERROR)
        limit.cancel()
        shutil.rmtree(self._folder, ignore_errors=True)
        return ray

    def _run_tasks(self, ray: Any, address: str, cluster: str) -> None:
        task = ray.remote(num_cpus=1, max_retries=-1, scheduling_strategy="SPREAD")(work)
        tasks: dict[str, Any] = {}
        while True:
            with suppress(Empty):
                name, secret = self._requests.get(timeout=_POLL_INTERVAL)
                if secret:
                    tasks[name] = task.options(name=f"tailrace {name}").remote(address, secret, cluster)
                elif name in tasks:
                    ray.cancel(tasks.pop(name), force=True)
            ended = ray.wait(list(tasks.values()), timeout=0)[0]
            for name in [name for name, each in tasks.items() if each in ended]:
                try:
                    failure = ray.get(tasks.pop(name))
                except ray.exceptions.RayError as error:
                    # Ray's text may quote anything, so it goes in the traceback, which is never saved.
                    text = f"a worker on Ray failed with {type(error).__name__}. The run's log has the details."
                    hint = "Install the same Python, Ray and Tailrace on each node as on this machine."
                    failure = Failed(text, traceback=f"{error}\n", code="worker.ray_task_failed", hint=hint)
                if failure:
                    self._report(name, failure)


if __name__ == "__main__":
    RayDriver().run()
