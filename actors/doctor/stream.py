"""The stream that a state folder holds: whether a run could open it, and go on from its position."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple, Self

from tailrace.actors.control import ask
from tailrace.actors.doctor.attempt import attempt
from tailrace.actors.doctor.finding import Finding
from tailrace.actors.folders import StateFolder
from tailrace.actors.plan import Plan
from tailrace.actors.readers.bearings import HOST_NOTE, awaits_offset, take_bearings
from tailrace.actors.source.address import Host, Source
from tailrace.actors.source.server import Server
from tailrace.actors.store.database import Database
from tailrace.actors.store.opening import check_origin
from tailrace.actors.supervisor.last_run import last_run
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.ledger import Ledger
from tailrace.protocol.messages import Command
from tailrace.protocol.position import Checkpoint
from tailrace.protocol.start import SEEK_NOTE, Start


class SavedStream(NamedTuple):
    """What a state folder holds, read without taking its lock."""

    folder: StateFolder
    ledger: Ledger | None = None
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
            with closing(Database(folder, write=False)) as database:
                if not (ledger := database.ledger()) or not ledger.position:
                    return cls(folder)
                saved = cls(folder, ledger, database.notes())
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
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.ledger.position if self.ledger else None, dict(self.notes))

    def only_host(self, source: Source, plan: Plan) -> Host | None:
        """A FILE:POS to start from counts only on the host that the stream read last, or else on the first."""
        if not awaits_offset(self.checkpoint, Start.parse(plan.start or "now")):
            return None
        last = self.notes.get(HOST_NOTE, b"").decode()
        return next((host for host in source.hosts if str(host) == last), source.hosts[0])

    def conflict(self, plan: Plan) -> str | None:
        """Why a run with this plan cannot resume the stream, if it has another source, --from or --snapshot."""
        try:
            if self.ledger:
                check_origin(plan, self.ledger, self.folder)
        except TailraceError as error:
            return str(error)
        return None

    def examine(self, plan: Plan) -> Iterator[Finding]:
        yield from self.findings
        if not self.ledger:
            return
        passed = f"the stream stands at {self.ledger.position}" + (
            ", and its cluster is running" if self.is_running else ""
        )
        conflict = self.conflict(plan)
        yield Finding("fail" if conflict else "ok", "state", conflict or passed)
        if not self.is_running and (run := last_run(self.folder)) and run["error"]:
            text = "the last run halted. Unless the cause is fixed, the next will too:"
            yield Finding("warn", "state", f"{text}\n{run['error']}")

    def examine_position(self, server: Server) -> Iterator[Finding]:
        """Finds the stream's place as a run does: after a seek, or by GTIDs on another server."""
        if self.ledger:
            seek = self.notes.get(SEEK_NOTE)
            place = f"the place of the pending seek to {seek.decode()}" if seek else "the place where the stream stands"
            yield from attempt(
                "position", lambda: take_bearings(server, self.checkpoint, Start.parse("now")), f"the log has {place}"
            )
