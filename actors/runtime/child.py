"""The inside of every process that the supervisor starts: `python -m tailrace.actors.runtime.child ROLE`."""

import gc
import importlib
import os
import signal
import sys
from typing import Any

from tailrace.actors.runtime import log
from tailrace.actors.runtime.actor import Received, Ref, SocketActor
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.context import MAIN_ACTORS, REPORT_INTERVAL, ProcessContext
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.meter import collect_stats
from tailrace.actors.runtime.signals import STOP_SIGNALS, on_stop
from tailrace.actors.runtime.tuning import sweep, tune
from tailrace.protocol.errors import set_state_folder
from tailrace.protocol.messages import Done, StatusReport, unpack

_PR_SET_PDEATHSIG = 1
_EXIT_SECONDS = 3


class SupervisorConnection(SocketActor):
    """Owns the socket to the supervisor: passes its orders to the stage's actor, and whatever it is told back.

    It does no other work, so its pulse shows that the process is alive even while the stage waits on a disk or a pipe.
    """

    def __init__(
        self, role: str, name: str, config: PipelineConfig, sockets: SocketFolder, destination: str, restarted: bool
    ) -> None:
        super().__init__(None)
        self._role = role
        self._pulses = 0
        self._context = ProcessContext(name, config, sockets, destination, self.actor_ref, {}, restarted)

    def prepare(self) -> None:
        self._channel = self.listen(Channel.connect(self._context.sockets.supervisor, identity=b"%d" % os.getpid()))
        module, _, name = MAIN_ACTORS[self._role].rpartition(".")
        actor = getattr(importlib.import_module(module), name)
        gc.freeze()  # Tailrace's own modules, and nothing of a user's, are spared each sweep and the one at exit
        self._context.sockets.restore()  # A stage binds its socket as it is created, or on its `Start`.
        self._actor: Ref = actor.start(self._context)
        self.alarm(REPORT_INTERVAL, "pulse")

    def fail(self, error: BaseException) -> None:
        super().fail(error)
        self._broken = False

    def handle(self, message: Any) -> None:
        if isinstance(message, Received):
            self._context.sockets.restore()
            self._actor.tell(message.message)
        elif message == "pulse":
            self._channel.send(StatusReport(collect_stats(self._context.gauges)))
            self._pulses += 1
            sweep(self._pulses)
            self.alarm(REPORT_INTERVAL, "pulse")
        else:
            if isinstance(message, Done):
                # Or what a drained worker did since its last pulse would be missing from the totals.
                self._channel.send(StatusReport(collect_stats(self._context.gauges)))
            self._channel.send(message)


def _leave_signals_to_the_supervisor() -> None:
    """Ctrl-C and a service's SIGTERM reach every process, but only the supervisor knows the order to stop in."""
    on_stop(lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    if sys.platform == "linux":
        import ctypes

        # The closed pipe below ends a child too, but not one whose interpreter a handler has locked up.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def main() -> None:
    _leave_signals_to_the_supervisor()
    tune()
    log.configure()
    with open(os.dup(0), "rb") as lifeline, open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
        if not (size := int.from_bytes(lifeline.read(4))):
            return
        name, config, sockets, *rest = unpack(lifeline.read(size))
        log.configure(name)
        config = PipelineConfig(*config)
        set_state_folder(config.state)
        # This process ends with its supervisor, so it never outlives the cluster.
        SupervisorConnection.start(sys.argv[1], name, config, SocketFolder(sockets, is_running=lambda: True), *rest)
        lifeline.read()
    signal.alarm(_EXIT_SECONDS)


if __name__ == "__main__":
    main()
