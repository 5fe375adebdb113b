"""Examines a source: what a run itself checks, then what a run would only come to suffer from."""

from collections.abc import Iterator

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.source import checks, gaps
from tailrace.actors.source.hints import account_of
from tailrace.actors.source.replication import Replication
from tailrace.actors.source.server import SourceServer
from tailrace.doctor import settings, tables
from tailrace.doctor.finding import Finding, found
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.table_filter import TableFilter


def examine(server: SourceServer, config: PipelineConfig, *, fails_over: bool) -> Iterator[Finding]:
    dialect, database = server.dialect, server.source.database
    version = dialect.label + (f" on {server.service.name}" if server.service else "")
    old = list(checks.version_faults(server))
    if old:
        yield from found("fail", "version", old)
        return
    yield from found("warn", "version", list(checks.version_warnings(server)), version)
    # A table that DDL holds is passed over, not waited for.
    server.query("SET SESSION lock_wait_timeout = 2")
    grants, absent = list(checks.grant_faults(server)), list(checks.database_faults(server))
    yield from found("fail", "grants", grants, f"{account_of(server)} may read the log and the tables")
    yield from found("fail", "database", absent)
    log, logs = list(checks.log_faults(server)), server.variables["log_bin"] == "ON"
    doubts: list[str] = []
    if logs and not grants:
        log += [*checks.filter_faults(server, database), *_start_faults(server, config, doubts)]
    yield from found("fail", "log", log, "the server logs rows")
    yield from found("warn", "log", doubts)
    if logs:
        yield from found("warn", "replication", list(Replication(server).warnings()))
        yield from settings.examine(server, fails_over=fails_over)
    if grants or absent:
        yield Finding("note", "tables", "not checked until the above is fixed")
        return
    chosen = TableFilter(
        config.tables or server.source.default_tables, ignore_case=bool(dialect.lower_case_table_names)
    )
    if logs:
        yield from found("warn", "log", list(gaps.filter_warnings(server, chosen)))
    yield from found("warn", "grants", list(gaps.grant_warnings(server, chosen)))
    yield from tables.examine(server, chosen, config)


def _start_faults(server: SourceServer, config: PipelineConfig, doubts: list[str]) -> Iterator[str]:
    """What the account cannot check is added to `doubts`."""
    try:
        if config.server_id and (doubt := checks.check_replica_id(server, config.server_id)):
            doubts.append(doubt)
        if config.start:
            server.locate(StartPosition.parse(config.start))
    except TailraceError as error:
        yield str(error)
