"""`tailrace doctor` checks a source, a stream and its destinations before a run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.actors.store.location import locate
from tailrace.cli.commands import Arguments
from tailrace.cli.parser import DOCTOR_FLAGS
from tailrace.cli.text import cell
from tailrace.doctor import destinations, examine
from tailrace.doctor.finding import Finding, run_check
from tailrace.doctor.stream import SavedStream
from tailrace.preflight import preflight
from tailrace.protocol.errors import TailraceError, UsageError, command
from tailrace.protocol.plural import counted
from tailrace.protocol.state_option import is_state_url
from tailrace.settings.pipeline import check_disks, config_of

_SETTINGS = {*DOCTOR_FLAGS, "source", "password", "until-end", "handler"}


def doctor(arguments: Arguments) -> None:
    """Print the report. Fail only if a run would fail."""
    settings = {name: arguments.settings[name] for name in arguments.settings if name in _SETTINGS}
    if not settings.get("source") or not (config := config_of(settings)).reads_server:
        hint = f"Run: {command('doctor mysql://USER:PASSWORD@HOST/DATABASE')}"
        raise UsageError("doctor needs a server's URL.", code="settings.missing_value", hint=hint)
    saved, when = SavedStream.read(locate(config.state)), ""
    if saved.metadata:
        is_chosen = settings.keys() & {"snapshot", "from"}
        resuming = config if is_chosen else config._replace(snapshot=saved.metadata.origin["snapshot"])
        if "state" not in settings and (conflict := saved.conflict(resuming)):
            # The user did not name this folder, so check for a new stream instead.
            saved = SavedStream(saved.location, findings=(Finding.of("warn", "state", conflict),))
            when = " with another --state"
        else:
            config = resuming
            if saved.is_running:
                when = " as a standby" if is_state_url(config.state) else " once the running cluster has stopped"
    counts = Counter[str]()
    has_host = _examine_hosts(config, saved, counts)
    can_open = _print_section(counts, saved.location.name, saved.examine(config))
    can_handle = _print_section(counts, "handlers", _examine_handlers(config) if has_host else ())
    checked = destinations.examine(config, saved) if settings.keys() & {"to", "consumer"} else ()
    can_deliver = _print_section(counts, "destinations", checked)
    if config.shared_disk or is_state_url(config.state):
        disks = run_check("disks", partial(check_disks, config), "no destination depends on this machine's disk")
        can_deliver &= _print_section(counts, "standby", disks)
    failures, warnings = counts["fail"], counts["warn"]
    if not (has_host and can_open and can_handle and can_deliver):
        hint = f"Fix the {counted(failures, 'problem')} marked FAIL."
        raise TailraceError("a run would fail.", code="settings.check_failed", hint=hint)
    caveat = " It could not use a host that is marked FAIL." if failures else ""
    print(f"A run can start{when}, with {counted(warnings, 'warning')}.{caveat}")


def _print_section(counts: Counter[str], title: str, findings: Iterable[Finding]) -> bool:
    """Print each finding as it is made, and add its level to `counts`. Return False if any is a failure."""
    levels = Counter[str]()
    for finding in findings:
        if not levels:
            print(cell(title))
        levels[finding.level] += 1
        _print_finding(finding)
    if levels:
        print(flush=True)
    counts.update(levels)
    return not levels["fail"]


def _print_finding(finding: Finding) -> None:
    level = finding.level.upper() if finding.level in ("warn", "fail") else finding.level
    text = f"\n{'':<6}".join(map(cell, finding.text.split("\n")))
    print(f"{level:<6}{finding.topic}: {text}", flush=True)


def _examine_handlers(config: PipelineConfig) -> Iterator[Finding]:
    if any(not HandlerSpec.unpack(each).module for each in config.handler):
        yield from run_check("handlers", partial(preflight, config), "the built-in handlers fit the source's tables")


def _examine_hosts(config: PipelineConfig, saved: SavedStream, counts: Counter[str]) -> bool:
    """Return whether a run has a usable host. Any host will do, unless the run starts at one host's FILE:POS."""
    source = SourceUrl.parse(config.source[0], config.password)
    only = saved.only_host(source, config)
    if saved.metadata:
        # --from applies only to a new stream, and a running cluster is itself using its --server-id.
        config = config._replace(start=None, server_id=None if saved.is_running else config.server_id)
    is_usable = False
    for host in source.hosts:
        one, fails_over = source._replace(hosts=(host,)), len(source.hosts) > 1
        if only in (None, host):
            is_usable |= _print_section(counts, str(one), _findings(one, config, saved, fails_over))
        else:
            _print_section(counts, str(one), _findings(one, config._replace(start="now"), None, fails_over))
    return is_usable


def _findings(url: SourceUrl, config: PipelineConfig, saved: SavedStream | None, fails_over: bool) -> Iterator[Finding]:
    try:
        with SourceServer.connect(url) as server:
            has_binlog = True
            for finding in examine(server, config, fails_over=fails_over):
                has_binlog &= finding.level != "fail" or finding.topic not in ("version", "grants", "binlog")
                yield finding
            if saved and has_binlog:
                yield from saved.examine_position(server)
    except TailraceError as error:
        yield Finding.of("fail", "connection", error)
