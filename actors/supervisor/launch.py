"""This module runs a cluster from a program's main thread."""

import signal
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue

import pykka

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.signals import STOP_SIGNALS, on_stop
from tailrace.actors.supervisor.actor import Supervisor
from tailrace.protocol.messages import Failed


def run_cluster(config: PipelineConfig) -> Failed | None:
    """Run until every process has ended, and return the failure that ended the cluster, if any."""
    outcome: SimpleQueue[Failed | None] = SimpleQueue()
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    sockets = SocketFolder.create()
    with ExitStack() as stack:
        stack.callback(sockets.remove)
        if config.metrics:
            from tailrace.actors.metrics.server import MetricsServer

            stack.enter_context(closing(MetricsServer(config, SocketFolder(sockets.path, is_running=outcome.empty))))
        supervisor = Supervisor.start(config, sockets, outcome.put)

        def forward_signal(*_: object) -> None:
            with suppress(pykka.ActorDeadError):
                supervisor.tell("signal")

        on_stop(forward_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        failure = outcome.get()
        supervisor.stop(block=False)
        return failure
