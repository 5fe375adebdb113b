"""What the main actor of each of the supervisor's processes is given."""

from collections.abc import Callable
from typing import NamedTuple

from tailrace.actors.runtime.actor import Ref
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder

REPORT_INTERVAL = 1.0

MAIN_ACTORS = {
    "reader": "tailrace.actors.readers.dispatcher.Dispatcher",
    "worker": "tailrace.actors.handlers.worker.Worker",
    "ordered": "tailrace.actors.handlers.ordered.OrderedWorker",
    "store": "tailrace.actors.store.actor.StoreActor",
    "sink": "tailrace.actors.sinks.actor.SinkActor",
}
"""Each answers its start with `Ready`, `Start` with `Started`, and `Stop` with `Done`; or any of them with `Failed`."""


class ProcessContext(NamedTuple):
    name: str
    config: PipelineConfig
    sockets: SocketFolder
    destination: str
    """For a sink, its entry in `plan.to`."""
    supervisor: Ref
    gauges: dict[str, Callable[[], object]]
    """Read for each pulse, from another thread."""
    restarted: bool = False
    """An earlier process of this run held the same post."""
