"""The doctor makes the checks that a run makes at its start, and looks for problems that a run would meet later."""

from collections.abc import Iterator

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.source import checks, gaps
from tailrace.actors.source.hints import account_of
from tailrace.actors.source.replication import Replication
from tailrace.actors.source.server import SourceServer
from tailrace.doctor import settings, tables
from tailrace.doctor.finding import Finding, findings
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.table_filter import TableFilter


def examine(server: SourceServer, config: PipelineConfig, *, fails_over: bool) -> Iterator[Finding]:
    """Check one host of the source. `fails_over` says that the source's URL has other hosts too."""
    dialect = server.dialect
    if too_old := findings("fail", "version", checks.version_errors(server)):
        yield from too_old
        return
    version = dialect.label + (f" on {server.service.name}" if server.service else "")
    yield from findings("warn", "version", gaps.version_warnings(server), version)
    server.query("SET SESSION lock_wait_timeout = 2")  # Skip a table that DDL has locked, instead of waiting for it.
    grants, database = list(checks.grant_errors(server)), list(checks.database_errors(server))
    yield from findings("fail", "grants", grants, f"{account_of(server)} may read the binlog and the tables")
    yield from findings("fail", "database", database)
    errors, has_binlog = list(checks.binlog_errors(server)), server.variables["log_bin"] == "ON"
    warning = None
    if has_binlog and not grants:
        errors += checks.filter_errors(server, server.source.database)
        try:
            warning = checks.check_server_id(server, config.server_id) if config.server_id else None
            if config.start:
                server.locate(StartPosition.parse(config.start))
        except TailraceError as error:
            errors.append(error)
    yield from findings("fail", "binlog", errors, "the server logs rows")
    if warning:
        yield Finding.of("warn", "binlog", warning)
    if has_binlog:
        yield from findings("warn", "replication", Replication(server).gap_warnings())
        yield from settings.examine(server, fails_over=fails_over)
    if grants or database:
        yield Finding("note", "tables", "not checked until the failures above are fixed")
        return
    patterns = config.tables or server.source.default_tables
    captured = TableFilter(patterns, ignore_case=bool(dialect.lower_case_table_names))
    if has_binlog:
        yield from findings("warn", "binlog", gaps.binlog_filter_warnings(server, captured))
    yield from findings("warn", "grants", gaps.partial_grant_warnings(server, captured))
    yield from tables.examine(server, captured, config)
