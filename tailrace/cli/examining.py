"""The command that checks a source, a stream and its destinations before a run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.cli.text import cell
from tailrace.doctor import destinations, examine
from tailrace.doctor.finding import Finding
from tailrace.doctor.stream import SavedStream
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.plural import counted
from tailrace.settings.pipeline import config_of
from tailrace.settings.sources import gather

_OF_THE_SOURCE = ("source", "password", "password-file", "tables", "snapshot", "from", "schema", "server-id")
_OF_THE_STREAM = ("state", "to", "consumer", "format", "until-end", "handler")


def doctor(flags: Mapping[str, Any]) -> None:
    """Fails only if a run would."""
    settings = {name: value for name, value in gather(flags).items() if name in (*_OF_THE_SOURCE, *_OF_THE_STREAM)}
    if not settings.get("source") or not (config := config_of(settings)).reads_server:
        raise UsageError("give a server's URL: tailrace doctor mysql://USER:PASSWORD@HOST/DATABASE")
    saved, when = SavedStream.read(StateFolder(config.state)), ""
    if saved.metadata:
        is_chosen = settings.keys() & {"snapshot", "from"}
        resuming = config if is_chosen else config._replace(snapshot=saved.metadata.origin["snapshot"])
        if "state" not in settings and (conflict := saved.conflict(resuming)):
            # Nobody named this folder, so the question is about a new stream.
            saved = SavedStream(saved.folder, findings=(Finding("warn", "state", conflict),))
            when = " with another --state"
        else:
            config, when = resuming, " once the running cluster has stopped" if saved.is_running else ""
    report = _Report(saved.folder)
    has_host = _examine_hosts(config, saved, report)
    can_open = report.section(saved.folder.name, saved.examine(config))
    can_deliver = not settings.keys() & {"to", "consumer"} or report.section(
        "destinations", destinations.examine(config, saved)
    )
    failures, warnings = report.levels["fail"], report.levels["warn"]
    if not (has_host and can_open and can_deliver):
        raise TailraceError(f"a run would fail. Fix the {counted(failures, 'fault')} marked FAIL.")
    spare = " It would have to do without a host that is marked FAIL." if failures else ""
    print(f"A run can start{when}, with {counted(warnings, 'warning')}.{spare}")


class _Report:
    def __init__(self, folder: StateFolder) -> None:
        self.levels = Counter[str]()
        self._folder = folder

    def section(self, title: str, findings: Iterable[Finding]) -> bool:
        """Prints each finding as it is made, and nothing if there is none. False if one is a failure."""
        levels = Counter[str]()
        for finding in findings:
            if not levels:
                print(cell(title))
            levels[finding.level] += 1
            first, *rest = map(cell, self._folder.aim(finding.text).split("\n"))
            level = finding.level.upper() if finding.level in ("warn", "fail") else finding.level
            print(f"{level:<6}{finding.topic}: {first}", *(f"{'':<6}{line}" for line in rest), sep="\n", flush=True)
        if levels:
            print(flush=True)
        self.levels += levels
        return not levels["fail"]


def _examine_hosts(config: PipelineConfig, saved: SavedStream, report: _Report) -> bool:
    """A run needs only one of the source's hosts: any, or the one that a FILE:POS means."""
    source = SourceUrl.parse(config.source[0], config.password)
    only = saved.only_host(source, config)
    if saved.metadata:
        # --from counts only for a new stream, and a running cluster is itself the user of its --server-id.
        config = config._replace(start=None, server_id=None if saved.is_running else config.server_id)
    is_usable = False
    for host in source.hosts:
        one, fails_over = source._replace(hosts=(host,)), len(source.hosts) > 1
        if only in (None, host):
            is_usable |= report.section(str(one), _findings(one, config, saved, fails_over=fails_over))
        else:
            report.section(str(one), _findings(one, config._replace(start="now"), None, fails_over=fails_over))
    return is_usable


def _findings(
    source: SourceUrl, config: PipelineConfig, saved: SavedStream | None, *, fails_over: bool
) -> Iterator[Finding]:
    try:
        with SourceServer.connect(source) as server:
            has_log = True
            for finding in examine(server, config, fails_over=fails_over):
                has_log &= finding.level != "fail" or finding.topic not in ("version", "grants", "log")
                yield finding
            if saved and has_log:
                yield from saved.examine_position(server)
    except TailraceError as error:
        yield Finding("fail", "connection", str(error))
