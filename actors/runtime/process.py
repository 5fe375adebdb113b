"""The supervisor starts and monitors its child processes with these classes."""

import io
import os
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tailrace.actors.runtime.actor import Tell
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError

MAX_RESTARTS = 5
CRASH_HINT = "Look for the cause in a handler's code, or in the system log (out of memory)."
_MAX_MISSED_REPORTS = 15
_BUDGET_RESET_SECONDS = 60.0


class ProcessSpec(NamedTuple):
    """A spec describes one process of the cluster. A restarted process has the same spec as the one before it."""

    role: str
    name: str
    destination: str = ""
    inherits_stdout: bool = False
    """If false, standard output goes to standard error, so that what a handler prints cannot mix with the data."""
    inherits_descriptors: bool = False


def command_of(spec: ProcessSpec) -> list[str]:
    """Return the command line of a child process."""
    return [sys.executable, "-Pm", "tailrace.actors.runtime.child", spec.role]


class ForkedChild:
    """A child that was forked. It has the part of `subprocess.Popen` that `Process` uses."""

    def __init__(self, pid: int, pipe: int) -> None:
        self.pid = pid
        self.stdin = io.FileIO(pipe, "w")
        self.returncode: int | None = None
        self._lock = threading.Lock()

    def wait(self) -> None:
        """Wait for the exit, and set `returncode`."""
        status = 0
        with suppress(ChildProcessError):  # With SIGCHLD ignored, the kernel keeps no status.
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        # Once the child is collected, its id may be another process's, so `kill` must not run in between.
        with self._lock:
            with suppress(ChildProcessError):
                status = os.waitpid(self.pid, 0)[1]
            self.returncode = os.waitstatus_to_exitcode(status)

    def kill(self) -> None:
        """Send SIGKILL, unless the child has exited."""
        with self._lock, suppress(ProcessLookupError):
            if self.returncode is None:
                os.kill(self.pid, signal.SIGKILL)


class Exited(NamedTuple):
    """A child process has exited."""

    process: "Process"


class RestartBudget:
    """The budget limits restarts without progress, so that a batch that kills every process cannot loop forever."""

    def __init__(self) -> None:
        self._spent = 0
        self._spent_at = 0.0

    def refill(self) -> None:
        """Reset the count, because the stream has made progress."""
        self._spent = 0

    def spend(self, now: float, *, hung: bool) -> bool:
        """Count a restart, and return whether it is allowed."""
        # Rare crashes are allowed even if nothing can progress, as with a full store. A hang always takes that long.
        if not hung and now - self._spent_at > _BUDGET_RESET_SECONDS:
            self.refill()
        self._spent += 1
        self._spent_at = now
        return self._spent <= MAX_RESTARTS


class Supervised(ABC):
    """The supervisor keeps this state for each local process and each remote worker."""

    def __init__(self, spec: ProcessSpec, restarts: int) -> None:
        self.spec, self.restarts = spec, restarts
        self.ready = self.start_sent = self.started = False
        self.ended = False
        """It was told to exit, was killed or has died, so nothing more is expected of it."""
        self.draining = False
        """It is a worker that is leaving, and will not be replaced."""
        self.opened = False
        """It is a sink that has opened its destination."""
        self.stats: Mapping[str, Any] = {}
        self._unanswered_syncs = 0
        self._last_sent: m.Message | None = None

    @abstractmethod
    def send(self, message: m.Message) -> None:
        """Send a message."""

    @abstractmethod
    def kill(self) -> None:
        """End the process or the connection at once."""

    def send_once(self, message: m.Message) -> None:
        """Send a message, unless it repeats the previous one."""
        if (type(message), message) != (type(self._last_sent), self._last_sent):
            self._last_sent = message
            self.send(message)

    def sync(self) -> None:
        """Send `Sync`, which the process answers when it has finished and reported the work that it holds."""
        self._unanswered_syncs += 1
        self.send(m.Sync())

    def on_synced(self) -> None:
        """Record an answer to `sync`."""
        self._unanswered_syncs -= 1

    @property
    def is_synced(self) -> bool:
        """Every `sync` has been answered."""
        return self._unanswered_syncs <= 0


class Process(Supervised):
    """A child process exits only when it is told to or is killed. Any other exit is a crash.

    It is `forked`, if the run has forked a child for the spec, and otherwise a new interpreter.
    """

    def __init__(
        self,
        spec: ProcessSpec,
        config: PipelineConfig,
        sockets: SocketFolder,
        channel: Channel,
        on_exit: Tell,
        restarts: int = 0,
        *,
        restarted: bool = False,
        forked: ForkedChild | None = None,
    ) -> None:
        super().__init__(spec, restarts)
        self.provisional = False
        """It is a worker that was added to a running cluster and has not started, so its failure halts nothing."""
        self._silence = self._idle_checks = 0
        self._cpu = b""
        self._channel = channel
        try:
            self._popen = forked or subprocess.Popen(
                command_of(spec),
                stdin=subprocess.PIPE,
                stdout=None if spec.inherits_stdout else 2,
                bufsize=0,
                close_fds=not spec.inherits_descriptors,
            )
            assert self._popen.stdin
            # `request_exit` may close stdin during the write, and another file could then get its number.
            pipe = io.FileIO(os.dup(self._popen.stdin.fileno()), "w")
        except OSError as error:
            text = f"the {spec.name} process cannot be started: {error.strerror}."
            raise TailraceError(text, code="cluster.spawn_failed") from None
        self.pid = self._popen.pid
        self.peer = b"%d" % self.pid
        arguments = m.pack((spec.name, config, sockets.path, spec.destination, restarted or restarts > 0))
        threading.Thread(target=self._write_and_wait, args=(pipe, arguments, on_exit), daemon=True).start()

    def _write_and_wait(self, pipe: io.FileIO, arguments: bytes, on_exit: Tell) -> None:
        """This runs on its own thread, since a pipe that the child does not read would block the supervisor."""
        rest = len(arguments).to_bytes(4) + arguments
        with suppress(OSError), pipe:
            while rest:
                rest = rest[pipe.write(rest) :]
        self._popen.wait()
        with suppress(Exception):
            on_exit(Exited(self))

    def send(self, message: m.Message) -> None:
        self._channel.send(message, self.peer)

    def request_exit(self) -> None:
        """Close the child's standard input, which makes it exit."""
        assert self._popen.stdin
        self.ended = True
        self._popen.stdin.close()

    def kill(self) -> None:
        self._popen.kill()
        self.request_exit()

    def record_stats(self, stats: Mapping[str, Any]) -> None:
        """Keep the stats of a status report, which also shows that the process is alive."""
        self.stats = stats
        self._silence = self._idle_checks = 0

    def check_hang(self, handler_timeout: float) -> str | None:
        """Describe how the process hangs, if it does. Call this once per report interval.

        It counts calls, not seconds, so that suspending the whole cluster is not taken for a hang. Compiled code can
        keep a process silent while it works, so one that uses CPU may be silent for as long as a hook may run.
        """
        for name, hook, seconds in self.stats.get("busy", ()):
            if seconds > handler_timeout:
                return f"hung: {name} spent over {handler_timeout:g} s (--handler-timeout) in {hook}()"
        self._silence += 1
        if self._silence > 2:
            cpu, self._cpu = self._cpu, self._cpu_time()
            self._idle_checks = self._idle_checks + 1 if cpu == self._cpu else 0
        if self._idle_checks > _MAX_MISSED_REPORTS or self._silence > max(_MAX_MISSED_REPORTS, handler_timeout):
            return f"hung: it was silent for {self._silence} s"
        return None

    def _cpu_time(self) -> bytes:
        try:
            return b" ".join(Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()[11:13])
        except OSError:
            return b""

    @property
    def exit_description(self) -> str:
        """This clause says how the process exited."""
        status = self._popen.returncode or 0
        if status >= 0:
            return f"exited with status {status}"
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
