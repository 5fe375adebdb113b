"""Every child process runs this module's `main`: after a fork, or as `python -m tailrace.actors.runtime.child ROLE`."""

import ctypes
import gc
import importlib
import os
import signal
import sys
from typing import Any

from tailrace.actors.runtime import log
from tailrace.actors.runtime.actor import Received, Ref, SocketActor
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.collector import exit_without_teardown, skip_collection_at_exit
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.context import MAIN_ACTORS, REPORT_INTERVAL, ProcessContext
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.meter import collect_stats
from tailrace.actors.runtime.signals import STOP_SIGNALS, on_stop
from tailrace.protocol.errors import set_state_folder
from tailrace.protocol.messages import Done, StatusReport, unpack

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_EXIT_SECONDS = 3


class SupervisorConnection(SocketActor):
    """This actor relays messages between the supervisor and the process's main actor.

    It does no other work, so its status reports continue while the main actor waits on a disk or a pipe.
    """

    def __init__(
        self, role: str, name: str, config: PipelineConfig, sockets: SocketFolder, destination: str, restarted: bool
    ) -> None:
        super().__init__(None)
        self._role = role
        self._reports = 0
        self._context = ProcessContext(name, config, sockets, destination, self.actor_ref, {}, restarted)

    def prepare(self) -> None:
        self._channel = self.listen(Channel.connect(self._context.sockets.supervisor, identity=b"%d" % os.getpid()))
        module, _, name = MAIN_ACTORS[self._role].rpartition(".")
        actor = getattr(importlib.import_module(module), name)
        gc.freeze()  # No collection scans Tailrace's own modules again. Users' modules are not loaded yet.
        self._context.sockets.restore()  # The main actor binds its socket when it is created, or on `Start`.
        self._actor: Ref = actor.start(self._context)
        self.alarm(REPORT_INTERVAL, "report")

    def fail(self, error: BaseException) -> None:
        super().fail(error)
        self._failed = False

    def handle(self, message: Any) -> None:
        if isinstance(message, Received):
            self._context.sockets.restore()
            self._actor.tell(message.message)
        elif message == "report":
            self._channel.send(StatusReport(collect_stats(self._context.gauges)))
            self._reports += 1
            # The collector's threshold counts objects, not bytes, so a handler's cycles could retain many batches.
            gc.collect(1 if self._reports % 60 else 2)
            self.alarm(REPORT_INTERVAL, "report")
        else:
            if isinstance(message, Done):
                # The totals must include a drained worker's last second of work.
                self._channel.send(StatusReport(collect_stats(self._context.gauges)))
            self._channel.send(message)


def _configure_process() -> None:
    # Ctrl-C and a service's SIGTERM reach every process, but only the supervisor knows the order of a shutdown.
    on_stop(lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    # Reference counting frees a batch's many row objects. The default threshold would traverse each of them often.
    gc.set_threshold(200_000, 5, 5)
    skip_collection_at_exit()
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        # The closed pipe in `main` also ends a child, but not if a handler has locked up the interpreter.
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        # By default glibc returns each batch's buffers to the kernel, and the next batch takes a page fault per 4 KB.
        if mallopt := getattr(libc, "mallopt", None):
            mallopt(_M_MMAP_THRESHOLD, 8 << 20)
            mallopt(_M_TRIM_THRESHOLD, 16 << 20)


def main() -> None:
    """Read the config from standard input, start the actors, and exit when the supervisor closes that pipe."""
    _configure_process()
    log.configure()
    with open(os.dup(0), "rb") as pipe, open(os.devnull, "rb") as devnull:
        os.dup2(devnull.fileno(), 0)
        if not (size := int.from_bytes(pipe.read(4))):
            return
        name, config, sockets, *rest = unpack(pipe.read(size))
        log.configure(name)
        config = PipelineConfig(*config)
        set_state_folder(config.state)
        # This process ends with its supervisor, so it never outlives the cluster.
        SupervisorConnection.start(sys.argv[1], name, config, SocketFolder(sockets, is_running=lambda: True), *rest)
        pipe.read()
    signal.alarm(_EXIT_SECONDS)
    exit_without_teardown()


if __name__ == "__main__":
    main()
