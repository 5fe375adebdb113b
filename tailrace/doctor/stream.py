"""The stream that a state folder holds: whether a run could open it, and go on from its position."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple, Self

from tailrace.actors.readers.stream.resume_point import HOST_NOTE, awaits_offset, take_bearings
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.control import ask
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import Host, SourceUrl
from tailrace.actors.store.database import SqliteStore
from tailrace.actors.store.opening import check_origin
from tailrace.actors.supervisor.last_run import last_run
from tailrace.doctor.attempt import attempt
from tailrace.doctor.finding import Finding
from tailrace.protocol.binlog.seek.start_position import SEEK_NOTE, StartPosition
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.messages import Command
from tailrace.protocol.position import ReaderCheckpoint
from tailrace.protocol.state.store_metadata import StoreMetadata


class SavedStream(NamedTuple):
    """What a state folder holds, read without taking its lock."""

    folder: StateFolder
    metadata: StoreMetadata | None = None
    """None until a stream has begun."""
    notes: Mapping[str, bytes] = {}
    status: Mapping[str, Any] | None = None
    """That of the cluster that runs on the folder; empty if it does not answer."""
    findings: tuple[Finding, ...] = ()

    @classmethod
    def read(cls, folder: StateFolder) -> Self:
        try:
            if not folder.exists() or not folder.has_store():
                return cls(folder)
            with closing(SqliteStore(folder, write=False)) as database:
                if not (metadata := database.metadata()) or not metadata.position:
                    return cls(folder)
                saved = cls(folder, metadata, database.notes())
        except TailraceError as error:
            return cls(folder, findings=(Finding("fail", "state", str(error)),))
        try:
            sockets = folder.running()
            return saved._replace(status=ask(sockets, Command("status")) if sockets else None)
        except TailraceError as error:
            return saved._replace(status={}, findings=(Finding("warn", "state", str(error)),))

    @property
    def is_running(self) -> bool:
        return self.status is not None

    @property
    def checkpoint(self) -> ReaderCheckpoint:
        return ReaderCheckpoint(self.metadata.position if self.metadata else None, dict(self.notes))

    def only_host(self, source: SourceUrl, config: PipelineConfig) -> Host | None:
        """A FILE:POS to start from counts only on the host that the stream read last, or else on the first."""
        if not awaits_offset(self.checkpoint, StartPosition.parse(config.start or "now")):
            return None
        last = self.notes.get(HOST_NOTE, b"").decode()
        return next((host for host in source.hosts if str(host) == last), source.hosts[0])

    def conflict(self, config: PipelineConfig) -> str | None:
        """Why a run with this plan cannot resume the stream, if it has another source, --from or --snapshot."""
        try:
            if self.metadata:
                check_origin(config, self.metadata)
        except TailraceError as error:
            return str(error)
        return None

    def examine(self, config: PipelineConfig) -> Iterator[Finding]:
        yield from self.findings
        if not self.metadata:
            return
        passed = f"the stream stands at {self.metadata.position}" + (
            ", and its cluster is running" if self.is_running else ""
        )
        conflict = self.conflict(config)
        yield Finding("fail" if conflict else "ok", "state", conflict or passed)
        if not self.is_running and (run := last_run(self.folder)) and run["error"]:
            text = "the last run halted. Unless the cause is fixed, the next will too:"
            yield Finding("warn", "state", f"{text}\n{run['error']}")

    def examine_position(self, server: SourceServer) -> Iterator[Finding]:
        """Finds the stream's place as a run does: after a seek, or by GTIDs on another server."""
        if self.metadata:
            seek = self.notes.get(SEEK_NOTE)
            place = f"the place of the pending seek to {seek.decode()}" if seek else "the place where the stream stands"
            yield from attempt(
                "position",
                lambda: take_bearings(server, self.checkpoint, StartPosition.parse("now")),
                f"the log has {place}",
            )
