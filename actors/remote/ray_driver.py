"""The one process that imports Ray. Orders come on standard input and faults go to standard output, as lines of JSON.

The first line says where Ray and the cluster are. Each later one is a key's name with its secret, or with null to end
that key's task.
"""

import json
import logging
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

from tailrace.actors.remote import code
from tailrace.protocol.errors import TailraceError

_CONNECT_SECONDS = 30
_LOOK_UP = 0.2


def work(address: str, secret: str, cluster: str) -> str | None:
    """The task, on one of Ray's nodes. It gives the reason if the worker cannot serve."""
    from tailrace.actors.remote.keys import WorkerKey
    from tailrace.actors.remote.tunnel import join

    try:
        join(address, WorkerKey(secret, cluster))
    except TailraceError as error:
        return str(error)
    return None


def gather(modules: list[str], folder: Path) -> None:
    """Only the handlers' code is shipped: the folder that holds it may hold passwords and the store too."""
    for relative, file in code.files(modules).items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / relative)
    # Ray takes no empty folder.
    (folder / "tailrace-handlers").touch()


class RayDriver:
    def __init__(self) -> None:
        self._faults = os.dup(1)
        # Ray repeats what handlers print, which must land neither among the faults nor among the data.
        os.dup2(2, 1)
        self._folder = Path(tempfile.mkdtemp(prefix="tailrace-ray-"))
        self._orders: SimpleQueue[list[Any]] = SimpleQueue()

    def _report(self, name: str, text: str) -> None:
        os.write(self._faults, f"{json.dumps([name, text])}\n".encode())

    def _end(self, why: str = "") -> NoReturn:
        """From any thread, whatever Ray is waiting for. Ray ends the tasks of a driver that has gone."""
        try:
            shutil.rmtree(self._folder, ignore_errors=True)
            if why:
                self._report("", f"{why}.\nCheck that Ray runs, and that --ray names its head node as HOST:PORT.")
        finally:
            os._exit(0)

    def _listen(self) -> None:
        for line in sys.stdin:
            self._orders.put(json.loads(line))
        self._end()

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        head, address, cluster, modules = self._orders.get()
        try:
            self._place(self._connect(head, modules), address, cluster)
        except Exception as error:
            self._end(f"Ray at {head} cannot be used: {str(error).strip().rstrip('.')}")

    def _connect(self, head: str, modules: list[str]) -> Any:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        gather(modules, self._folder)
        limit = threading.Timer(_CONNECT_SECONDS, self._end, [f"Ray at {head} gave no answer in {_CONNECT_SECONDS} s"])
        limit.start()
        ray.init(address=head, runtime_env={"working_dir": str(self._folder)}, logging_level=logging.ERROR)
        limit.cancel()
        shutil.rmtree(self._folder, ignore_errors=True)
        return ray

    def _place(self, ray: Any, address: str, cluster: str) -> None:
        task = ray.remote(num_cpus=1, max_retries=-1, scheduling_strategy="SPREAD")(work)
        tasks: dict[str, Any] = {}
        while True:
            try:
                name, secret = self._orders.get(timeout=_LOOK_UP)
            except Empty:
                pass
            else:
                if secret:
                    tasks[name] = task.options(name=f"tailrace {name}").remote(address, secret, cluster)
                elif name in tasks:
                    ray.cancel(tasks.pop(name), force=True)
            ended = ray.wait(list(tasks.values()), timeout=0)[0]
            for name in [name for name, each in tasks.items() if each in ended]:
                try:
                    why = ray.get(tasks.pop(name))
                except ray.exceptions.RayError as error:
                    why = f"{error}\nEach node needs the same Python, Ray and Tailrace as this machine."
                if why:
                    self._report(name, f"a worker on Ray failed: {why}")


if __name__ == "__main__":
    RayDriver().run()
