"""These checks tell whether a run could open the stream in a state folder, and resume from its position."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

from tailrace.actors.readers.stream.resume_point import find_resume_point, starts_at_offset
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.actors.store import admin
from tailrace.actors.store.location import StateLocation
from tailrace.actors.store.opening import check_origin
from tailrace.actors.supervisor.last_run import last_run
from tailrace.doctor.finding import Finding, run_check
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.reader_state import ReaderCheckpoint, ReaderState
from tailrace.protocol.state.store_metadata import StoreMetadata
from tailrace.protocol.state_option import is_state_url
from tailrace.protocol.urls import HostPort


class SavedStream(NamedTuple):
    """The contents of a state folder, read without its lock."""

    location: StateLocation
    metadata: StoreMetadata | None = None
    """This is None until a stream has begun."""
    checkpoint: ReaderCheckpoint = ReaderCheckpoint(None, ReaderState())
    status: Mapping[str, Any] | None = None
    """The status of the cluster that runs on the folder, if one does. It is empty if that cluster does not answer."""
    findings: tuple[Finding, ...] = ()

    @classmethod
    def read(cls, location: StateLocation) -> Self:
        """Read the folder. An error becomes one of the result's `findings`."""
        try:
            if not location.exists() or not (stream := admin.read_stream(location.state)):
                return cls(location)
        except TailraceError as error:
            return cls(location, findings=(Finding.of("fail", "state", error),))
        try:
            return cls(location, *stream, location.running_status())
        except TailraceError as error:
            return cls(location, *stream, {}, (Finding.of("warn", "state", error),))

    @property
    def is_running(self) -> bool:
        """Whether a cluster runs on the folder."""
        return self.status is not None

    def only_host(self, source: SourceUrl, config: PipelineConfig) -> HostPort | None:
        """Return the one host that a run can use if it starts at a FILE:POS: the one it read last, or the first."""
        if not starts_at_offset(self.checkpoint, StartPosition.parse(config.start or "now")):
            return None
        last = self.checkpoint.reader_state.binlog.host
        return next((host for host in source.hosts if str(host) == last), source.hosts[0])

    def conflict(self, config: PipelineConfig) -> TailraceError | None:
        """Return the error of a run whose source, `--from` or `--snapshot` conflicts with the stream's."""
        try:
            if self.metadata:
                check_origin(config, self.metadata)
        except TailraceError as error:
            return error
        return None

    def examine(self, config: PipelineConfig) -> Iterator[Finding]:
        """Check that a run could open the stream, and report why the last run halted."""
        yield from self.findings
        if is_state_url(config.state) and not self.findings:
            from tailrace.actors.store.shared.source_check import check_apart_from_source

            check = partial(check_apart_from_source, config)
            yield from run_check("state", check, "the state database answers, and is not on the source's server")
        if not self.metadata:
            return
        if conflict := self.conflict(config):
            yield Finding.of("fail", "state", conflict)
        else:
            running = ", and its cluster is running" if self.is_running else ""
            yield Finding("ok", "state", f"the stream is at {self.metadata.position}{running}")
        if not self.is_running and (run := last_run(self.location)) and run["error"]:
            message = "the last run halted. Unless the cause is fixed, the next one will too:"
            yield Finding("warn", "state", f"{message}\n{run['error']}")

    def examine_position(self, server: SourceServer) -> Iterator[Finding]:
        """Look up the stream's position as a run does, including after a seek, or by GTIDs on another server."""
        if self.metadata:
            seek, now = self.checkpoint.reader_state.binlog.seek, StartPosition.parse("now")
            position = f"the position of the pending seek to {seek}" if seek else "the stream's position"
            ok = f"the binlog has {position}"
            yield from run_check("position", lambda: find_resume_point(server, self.checkpoint, now), ok)
