"""The conformance suite runs the real `tailrace run` through these classes, on a throwaway source server."""

import atexit
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pymysql

from tailrace.control import Control
from tailrace.demo import programs
from tailrace.demo.server import ThrowawayServer
from tailrace.protocol.errors import TailraceError

_TIMEOUT = 120
_KILL_HOOK = """import importlib.machinery, runpy, sys
if hidden := importlib.machinery.PathFinder.find_spec("sitecustomize", sys.path[1:]):
    runpy.run_path(hidden.origin)
from tailrace.testing.kills import kill_at
kill_at({!r})
"""
"""A `sitecustomize` module, which every process imports or inherits. It also runs the one that it hides."""


@functools.cache
def default_server() -> ThrowawayServer:
    """Return a server that lasts as long as this process: an installed one, or else a downloaded MySQL 8.4."""
    atexit.register((stack := ExitStack()).close)
    return stack.enter_context(ThrowawayServer(next(programs.installed(), None) or programs.fetch("mysql84", print)))


class SourceDatabase:
    """A new database with the tables `orders` and `audit`, which records the changes that it makes to `orders`."""

    def __init__(self, server: ThrowawayServer, stack: ExitStack) -> None:
        self.name = f"shop_{uuid.uuid4().hex[:8]}"
        self.url = f"{server.url}/{self.name}"
        self._connection = stack.enter_context(pymysql.connect(host="127.0.0.1", port=server.port, user="root"))
        self.sql(f"CREATE DATABASE {self.name}", f"USE {self.name}")
        stack.callback(self.sql, f"DROP DATABASE {self.name}")
        self.sql(
            "CREATE TABLE orders (id INT PRIMARY KEY, status VARCHAR(20))",
            "CREATE TABLE audit (id INT, status VARCHAR(20))",
            "INSERT INTO orders VALUES (1, 'new'), (2, NULL)",
        )
        self.changes: list[tuple[str, int, str | None]] = [("read", 1, "new"), ("read", 2, None)]
        """The operation, `id` and `status` of each event of `orders`, from its snapshot on."""

    def sql(self, *statements: str) -> list[dict[str, Any]]:
        """Run the statements in one transaction, and return the rows of the last."""
        with self._connection.cursor(pymysql.cursors.DictCursor) as cursor:
            for statement in statements:
                cursor.execute(statement)
            self._connection.commit()
            return list(cursor.fetchall())

    def change(self) -> None:
        """Commit two transactions that insert, update and delete rows. No two calls make the same change."""
        kept, deleted = len(self.changes) + 1, len(self.changes) + 2
        self.sql(f"INSERT INTO orders (id, status) VALUES ({kept}, 'new'), ({deleted}, 'new')")
        self.sql(
            f"UPDATE orders SET status = 'paid {kept}' WHERE id = 1",
            f"DELETE FROM orders WHERE id = {deleted}",
            "INSERT INTO audit VALUES (1, 'paid')",
        )
        self.changes += [("insert", kept, "new"), ("insert", deleted, "new")]
        self.changes += [("update", 1, f"paid {kept}"), ("delete", deleted, "new")]


class ClusterProcess:
    """One `tailrace run` in `folder`, in a process group of its own. `stack` kills it if it is still running."""

    def __init__(self, folder: Path, stack: ExitStack, state: str, *arguments: str, kill_at: str = "") -> None:
        self._control = Control(folder / state)
        scratch = Path(tempfile.mkdtemp(dir=folder, prefix=".run-"))
        self._log = scratch / "log"
        if kill_at:
            (scratch / "sitecustomize.py").write_text(_KILL_HOOK.format(kill_at))
        path = os.pathsep.join(map(os.path.abspath, (str(scratch), ".", *sys.path)))
        env = {name: value for name, value in os.environ.items() if not name.startswith("TAILRACE_")}
        command = [sys.executable, "-Pm", "tailrace", "run", "--log-format=json", f"--state={state}", *arguments]
        with (folder / "stdout").open("ab") as output, self._log.open("wb") as log:
            env |= {"PYTHONPATH": path, "TMPDIR": str(folder)}
            self._process = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=log, process_group=0)
        stack.callback(self._kill)

    @property
    def is_running(self) -> bool:
        """The process has not exited."""
        return self._process.poll() is None

    def status(self) -> dict[str, Any]:
        """Return what `tailrace status --json` prints, or nothing while the cluster does not answer."""
        with suppress(TailraceError):
            return self._control.status()
        return {}

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        """Wait until `condition` holds. Fail with the cluster's log if it exits first, or after two minutes."""
        deadline = time.monotonic() + _TIMEOUT
        while True:
            running = self.is_running  # read first, since the condition may come true just before the exit
            if condition():
                return
            assert running and time.monotonic() < deadline, f"gave up waiting for {what}:\n{self._log.read_text()}"
            time.sleep(0.05)

    def expect(self, *outcomes: str) -> str:
        """Wait for the exit, and return its outcome, which must be one of these: `ok`, `killed` or an error's code."""
        self.wait_for(lambda: not self.is_running, "the run to end")
        log, status = self._log.read_text(), self._process.returncode
        outcome = {0: "ok", -signal.SIGKILL: "killed"}.get(status) or json.loads(log.splitlines()[-1]).get("code", "")
        assert outcome in outcomes, f"expected {' or '.join(outcomes)}, but got {outcome or status}:\n{log}"
        return outcome

    def stop(self) -> None:
        """Stop the cluster as SIGTERM does, and expect a clean exit."""
        self._process.terminate()
        self.expect("ok")

    def _kill(self) -> None:
        if self.is_running:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
