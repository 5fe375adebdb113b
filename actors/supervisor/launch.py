"""This module runs a cluster from a program's main thread."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

import pykka

from tailrace.actors.runtime.actor import Ref
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.process import ForkedChild, ProcessSpec
from tailrace.actors.runtime.signals import STOP_SIGNALS, on_stop
from tailrace.actors.supervisor.actor import Supervisor
from tailrace.actors.supervisor.ownership import Ownership, ownership_of
from tailrace.actors.supervisor.shutdown import Abandoned
from tailrace.protocol.messages import Failed

if TYPE_CHECKING:
    from tailrace.actors.metrics.server import MetricsServer


def run_cluster(config: PipelineConfig, forked: dict[ProcessSpec, ForkedChild]) -> Failed | None:
    """Run until every process has ended, and return the failure that ended the cluster, if any.

    The cluster uses the children in `forked`, and starts any other that it needs.
    """
    with _ending_unused(forked), closing(ownership_of(config)) as ownership, ExitStack() as stack:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        run = _Run(config, ownership, stack, forked)
        on_stop(run.forward_signal)
        while isinstance(end := run.supervise(), Abandoned):
            if end.is_stopping:
                return end.halt
            if (failure := ownership.decide(end.cause)) or run.is_signalled:
                return failure
        return end


@contextmanager
def _ending_unused(forked: dict[ProcessSpec, ForkedChild]) -> Iterator[None]:
    try:
        yield
    finally:
        for child in forked.values():
            child.kill()
            child.wait()
            child.stdin.close()


class _Run:
    """One `tailrace run`. With a state database, it has a new supervisor and new sockets after each lost lease."""

    def __init__(
        self, config: PipelineConfig, ownership: Ownership, stack: ExitStack, forked: dict[ProcessSpec, ForkedChild]
    ) -> None:
        self.is_signalled = False
        self._config = config
        self._ownership = ownership
        self._stack = stack
        self._forked = forked
        self._supervisor: Ref | None = None
        self._metrics: MetricsServer | None = None

    def forward_signal(self, *_: object) -> None:
        """Pass a stop signal on to the supervisor."""
        self.is_signalled = True
        if self._supervisor:
            with suppress(pykka.ActorDeadError):
                self._supervisor.tell("signal")

    def supervise(self) -> Failed | Abandoned | None:
        """Run one supervisor to its end."""
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        if self.is_signalled:
            return None
        outcome: SimpleQueue[Failed | Abandoned | None] = SimpleQueue()
        sockets = SocketFolder.create()
        try:
            self._serve_metrics(SocketFolder(sockets.path, is_running=outcome.empty))
            config, is_first = self._ownership.begin(self._config, sockets), self._supervisor is None
            self._supervisor = Supervisor.start(
                config, sockets, self._ownership, outcome.put, is_first=is_first, forked=self._forked
            )
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            outcome.put(end := outcome.get())  # It stays there, to tell the metrics server that the supervisor ended.
            self._supervisor.stop(block=False)
            return end
        finally:
            sockets.remove()

    def _serve_metrics(self, sockets: SocketFolder) -> None:
        if self._metrics:
            self._metrics.sockets = sockets
        elif self._config.metrics:
            from tailrace.actors.metrics.server import MetricsServer

            self._metrics = self._stack.enter_context(closing(MetricsServer(self._config, sockets)))
