"""This module names the main actor of each kind of process, and defines its argument."""

from typing import NamedTuple

from tailrace.actors.runtime.actor import Ref
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.meter import Gauges

REPORT_INTERVAL = 1.0

MAIN_ACTORS = {
    "reader": "tailrace.actors.readers.dispatcher.Dispatcher",
    "worker": "tailrace.actors.handlers.worker.Worker",
    "ordered": "tailrace.actors.handlers.ordered.OrderedWorker",
    "recovery": "tailrace.actors.recovery.actor.RecoveryActor",
    "store": "tailrace.actors.store.actor.StoreActor",
    "sink": "tailrace.actors.sinks.actor.SinkActor",
}
"""Each actor sends `Ready` first, and answers `Start` with `Started` and `Stop` with `Done`, or sends `Failed`."""


class ProcessContext(NamedTuple):
    """A process's main actor is constructed with this context."""

    name: str
    config: PipelineConfig
    sockets: SocketFolder
    destination: str
    """For a sink, this is its entry in `config.to`."""
    supervisor: Ref
    gauges: Gauges
    """Another thread calls these for each status report."""
    restarted: bool = False
    """This process replaces an earlier one of the same run."""
