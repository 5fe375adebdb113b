"""The real command line, run in a folder of the test's own."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tailrace.actors.runtime.control import ClusterGoneError, ask
from tailrace.actors.runtime.discovery import find_cluster
from tailrace.actors.runtime.folders import StateFolder
from tailrace.protocol.messages import Command

COMMAND = [sys.executable, "-Pm", "tailrace"]


def wait_for(condition, what="the condition", seconds=60):
    """The first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.02)
    return result


def is_alive(pid):
    """A process that has exited, and that nobody has collected, is not."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def parsed(text):
    """The events in whole lines of JSON."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class ReportedError(str):
    """An error's message and hint as a command printed them. `code` and `hint` are also attributes."""

    def __new__(cls, printed):
        text, _, code = printed.rpartition("\ncode: ")
        error = super().__new__(cls, text + "\n")
        error.code, error.hint = code.partition("\n")[0], text.partition("\nhint: ")[2]
        return error


def error_of(done, status=1):
    """The last error of a run that failed cleanly."""
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    _, found, message = f"\n{done.stderr}".rpartition("\nerror: ")
    assert found, done.stderr
    assert "\ncode: " in message, done.stderr
    return ReportedError(message)


class Tailrace:
    """What the `tailrace` fixture gives. Call it to run a command to its end; `start` leaves a cluster running."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TAILRACE_")}
        self._clusters = []

    def __call__(self, *arguments, check=True, env=None, timeout=120):
        command = [*COMMAND, *map(str, arguments)]
        options = {"cwd": self.folder, "env": self.env | (env or {}), "timeout": timeout}
        done = subprocess.run(command, capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL, **options)
        assert not check or done.returncode == 0, done.stderr
        return done

    def error(self, *arguments, status=1, env=None):
        return error_of(self(*arguments, check=False, env=env), status)

    def start(self, *arguments, state=".tailrace", wait=True, env=None, **options):
        """`tailrace run` with these arguments. With `wait`, it returns once the stream has a durable position."""
        cluster = Cluster(self, arguments, state, len(self._clusters), self.env | (env or {}), options)
        self._clusters.append(cluster)
        if wait:
            cluster.wait_for(lambda: (found := cluster.status()) and found["state"] != "STOPPED" and found["position"])
        return cluster

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def events(self, name="out.jsonl"):
        path = self.folder / name
        return parsed(path.read_bytes().rpartition(b"\n")[0].decode() + "\n") if _has_line(path) else []

    def close(self):
        for cluster in self._clusters:
            cluster.kill()


def _has_line(path):
    return path.exists() and b"\n" in path.read_bytes()


class Cluster:
    """A `tailrace run` in a process group of its own, with its two outputs in files."""

    def __init__(self, tailrace, arguments, state, number, env, options):
        self._tailrace = tailrace
        self._folder = StateFolder(tailrace.folder / state)
        self._out, self._err = f"run-{number}.out", tailrace.folder / f"run-{number}.err"
        command = [*COMMAND, "run", *map(str, arguments), *(("--state", state) if state != ".tailrace" else ())]
        with (tailrace.folder / self._out).open("wb") as out, self._err.open("wb") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err} | options
            self.process = subprocess.Popen(command, cwd=tailrace.folder, env=env, process_group=0, **options)
        self._sockets = None

    @property
    def log(self):
        return self._err.read_text()

    def events(self):
        """What it has written to standard output."""
        return self._tailrace.events(self._out)

    def ask(self, name, **arguments):
        """The control socket's answer, or None while there is no cluster."""
        if sockets := find_cluster(self._folder):
            self._sockets = sockets
            with suppress(ClusterGoneError):
                return ask(sockets, Command(name, arguments))
        return None

    def status(self):
        return self.ask("status")

    def pids(self, role=None):
        return sorted({actor["pid"] for actor in self.status()["actors"] if role in (None, actor["role"])})

    def wait_for(self, condition, seconds=60):
        """Like `wait_for`, but gives up as soon as the cluster has ended."""

        def met():
            ended = self.process.poll() is not None
            result = condition()
            assert result or not ended, f"the cluster ended with {self.process.returncode}:\n{self.log}"
            return result

        return wait_for(met, lambda: f"a cluster that logged:\n{self.log}", seconds)

    def wait(self, seconds=60):
        """The finished process, with its log as `stderr`."""
        wait_for(lambda: self.process.poll() is not None, lambda: f"the end of:\n{self.log}", seconds)
        return subprocess.CompletedProcess(self.process.args, self.process.returncode, stderr=self.log)

    def stop(self):
        self.process.terminate()
        assert self.wait().returncode == 0, self.log

    def kill(self):
        """Every process of the cluster, at once."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        if self._sockets:
            self._sockets.remove()
