"""One of the supervisor's processes, seen from outside."""

import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tailrace.actors.runtime.actor import Ref
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.sinks.registry import is_standard_output
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError

SILENT_PULSES = 15


class ProcessSpec(NamedTuple):
    """A place in the cluster, which one process after another may hold."""

    role: str
    name: str
    destination: str = ""


class Exited(NamedTuple):
    process: "Process"


class Process:
    """A process never exits by itself: it is dismissed or killed, and any other exit is a death."""

    def __init__(
        self,
        post: ProcessSpec,
        config: PipelineConfig,
        sockets: SocketFolder,
        channel: Channel,
        owner: Ref,
        restarts: int,
    ) -> None:
        self.post = post
        self.restarts = restarts
        self.ready = False
        self.called = False
        """It has been told to start."""
        self.started = False
        self.ended = False
        """It was dismissed or killed, or has died; nothing more is expected of it."""
        self.on_trial = False
        """A worker that was added to the running cluster, and has not started yet."""
        self.leaving = False
        """A worker that is being drained; nobody takes its post after it."""
        self.figures: Mapping[str, Any] = {}
        self._silence = 0
        self._stillness = 0
        self._cpu = b""
        self._channel = channel
        self._last_order: m.Message | None = None
        try:
            self._popen = subprocess.Popen(
                [sys.executable, "-Pm", "tailrace.actors.runtime.child", post.role],
                stdin=subprocess.PIPE,
                # Whatever a handler prints must not land among the data.
                stdout=None if is_standard_output(post.destination) else 2,
                bufsize=0,
                close_fds=not post.destination.removeprefix("file:").startswith(("/dev/fd/", "/proc/self/fd/")),
            )
        except OSError as error:
            raise TailraceError(f"the {post.name} process cannot be started: {error.strerror}.") from None
        self.pid = self._popen.pid
        self.peer = b"%d" % self.pid
        orders = m.pack((post.name, config, sockets.path, post.destination, restarts > 0))
        threading.Thread(target=self._attend, args=(orders, owner), daemon=True).start()

    def _attend(self, orders: bytes, owner: Ref) -> None:
        """On a thread of its own, since a pipe that nobody reads would block the supervisor."""
        assert self._popen.stdin
        rest = len(orders).to_bytes(4) + orders
        with suppress(OSError, ValueError):
            while rest:
                rest = rest[self._popen.stdin.write(rest) :]
        self._popen.wait()
        with suppress(Exception):
            owner.tell(Exited(self))

    def order(self, message: m.Message) -> None:
        """Send a message, unless it repeats the one before."""
        if (type(message), message) != (type(self._last_order), self._last_order):
            self._last_order = message
            self.send(message)

    def send(self, message: m.Message) -> None:
        self._channel.send(message, self.peer)

    def dismiss(self) -> None:
        assert self._popen.stdin
        self.ended = True
        self._popen.stdin.close()

    def kill(self) -> None:
        self._popen.kill()
        self.dismiss()

    def heard(self, figures: Mapping[str, Any]) -> None:
        self.figures = figures
        self._silence = self._stillness = 0

    def hang(self, handler_timeout: float) -> str | None:
        """Called once a pulse: how the process hangs, if it does. Counting calls spares one that was suspended with us.

        Compiled code can keep a process silent while it works, so silence alone is allowed as long as a hook is.
        """
        for name, hook, seconds in self.figures.get("busy", ()):
            if seconds > handler_timeout:
                return f"hung: {name} spent over {handler_timeout:g} s (--handler-timeout) in {hook}()"
        self._silence += 1
        if self._silence > 2:
            cpu, self._cpu = self._cpu, self._cpu_time()
            self._stillness = self._stillness + 1 if cpu == self._cpu else 0
        if self._stillness > SILENT_PULSES or self._silence > max(SILENT_PULSES, handler_timeout):
            return f"hung: it was silent for {self._silence} s"
        return None

    def _cpu_time(self) -> bytes:
        try:
            return b" ".join(Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()[11:13])
        except OSError:
            return b""

    @property
    def death(self) -> str:
        status = self._popen.returncode
        if status >= 0:
            return f"exited with status {status}"
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
