"""These control commands change what a running cluster does."""

import logging
from collections.abc import Callable, Sequence

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.registry import owner_of
from tailrace.actors.supervisor.parking import Parking
from tailrace.actors.supervisor.process_table import READER, ProcessTable, WorkerPool
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.table_filter import TableFilter

logger = logging.getLogger(__name__)


class ControlCommands:
    """Each command returns at once, and `status` shows its progress. Clients receive only an error's text."""

    def __init__(
        self,
        config: PipelineConfig,
        processes: ProcessTable,
        pool: WorkerPool,
        parking: Parking,
        notify: Callable[[str, str], object],
        progress: Callable[[], m.Progress],
    ) -> None:
        self.paused = False
        self.stopping = False
        self.commands: dict[str, Callable[..., object]] = {
            "scale": self._scale,
            "pause": lambda: self.pause(paused=True),
            "resume": self._resume,
            "snapshot": self._request_snapshot,
        }
        self._config = config
        self._processes = processes
        self._workers = pool
        self._notify = notify
        self._parking = parking
        self._progress = progress

    def _require_running(self) -> None:
        if self.stopping:
            raise TailraceError("the cluster is stopping, and accepts no more commands.", code="cluster.stopping")

    def _scale(self, workers: int) -> None:
        self._require_running()
        self._workers.scale(workers)
        self._notify("scale", str(workers))

    def _resume(self) -> None:
        self.pause(paused=False)
        self._parking.retry_now(self._progress())

    def pause(self, *, paused: bool) -> None:
        """Pause or resume. A reader that has not been started yet learns of the pause from its `Start`."""
        self._require_running()
        if paused != self.paused:
            self.paused = paused
            logger.info(f"Paused. Nothing more is read until you run: {command('resume')}" if paused else "Resumed.")
            self._notify("reading", "paused" if paused else "resumed")
            for reader in self._processes.with_role("reader"):
                if reader.start_sent:
                    reader.send_once(m.Pause(paused))

    def _request_snapshot(self, id: str, patterns: str, audience: Sequence[str] = ()) -> None:
        """The client repeats the request until the store shows that the reader has accepted it."""
        if not self._config.reads_server:
            raise TailraceError("cannot snapshot tables while reading binlog files.", code="snapshot.no_server")
        if self._config.snapshot == "only":
            text = "cannot request a snapshot while running with --snapshot only."
            hint = "Stop the cluster, repeat this command, and start the cluster again."
            raise TailraceError(text, code="snapshot.snapshot_only", hint=hint)
        if not isinstance(id, str) or not isinstance(patterns, str):
            raise TailraceError("the command snapshot takes id and patterns as text.", code="control.invalid_argument")
        if not isinstance(audience, list | tuple) or not all(isinstance(name, str) for name in audience):
            text = "the command snapshot takes audience as a list of cursor names."
            raise TailraceError(text, code="control.invalid_argument")
        TableFilter(patterns)
        if self.paused:
            hint = f"Resume it first: {command('resume')}"
            raise TailraceError("cannot take a snapshot while the cluster is paused.", code="cluster.paused", hint=hint)
        if (reader := self._processes.current[READER]).started and not reader.ended:
            # The store reports its cursors before any reader starts.
            known = {each for cursor in self._progress().cursors for each in (cursor, owner_of(cursor))}
            if unknown := [name for name in audience if name not in known]:
                hint = f"To list the cursors, run: {command('cursors')}"
                raise TailraceError(f"there is no cursor {unknown[0]!r}.", code="cursor.not_found", hint=hint)
            reader.send(m.Command("snapshot", {"id": id, "patterns": patterns, "audience": tuple(audience)}))
