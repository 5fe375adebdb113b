"""The control commands that change what a running cluster does."""

import logging
from collections.abc import Callable

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.supervisor.process_table import READER, ProcessTable
from tailrace.actors.supervisor.scaling import Scaling
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.table_filter import TableFilter

logger = logging.getLogger(__name__)


class ControlCommands:
    """Each command returns at once; `status` shows how far it has come."""

    def __init__(
        self, config: PipelineConfig, processes: ProcessTable, scaling: Scaling, notify: Callable[[str, str], object]
    ) -> None:
        self.paused = False
        self.stopping = False
        self.commands: dict[str, Callable[..., object]] = {
            "scale": self._scale,
            "pause": lambda: self._pause(paused=True),
            "resume": lambda: self._pause(paused=False),
            "snapshot": self._order_copy,
        }
        self._config = config
        self._processes = processes
        self._scaling = scaling
        self._notify = notify

    def _require_running(self) -> None:
        if self.stopping:
            raise TailraceError("the cluster is stopping, and takes no more orders.")

    def _scale(self, workers: int) -> None:
        self._require_running()
        self._scaling.scale(workers)
        self._notify("scale", str(workers))

    def _pause(self, *, paused: bool) -> None:
        """A reader that has not been told to start yet hears of the pause in its `Start`."""
        self._require_running()
        if paused != self.paused:
            self.paused = paused
            logger.info("Paused: nothing more is read until tailrace resume." if paused else "Resumed.")
            self._notify("reading", "paused" if paused else "resumed")
            for reader in self._processes.holders("reader"):
                if reader.called:
                    reader.order(m.Pause(paused))

    def _order_copy(self, id: str, patterns: str) -> None:
        """The asker repeats it until the store shows that it was taken."""
        if not self._config.reads_server:
            raise TailraceError("this cluster reads binlog files, which have no tables to copy.")
        if self._config.snapshot == "only":
            raise TailraceError(
                "a cluster with --snapshot only takes no orders. Stop it, give this command again, and run it anew."
            )
        if not isinstance(id, str) or not isinstance(patterns, str):
            raise TailraceError("the command snapshot takes an id and patterns, both as text.")
        TableFilter(patterns)
        if self.paused:
            raise TailraceError("the cluster is paused, so it copies nothing. Resume it first: tailrace resume")
        if (reader := self._processes.posts[READER]).started:
            reader.send(m.Command("snapshot", {"id": id, "patterns": patterns}))
