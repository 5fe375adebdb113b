"""These checks find binlog settings under which a run works, but less safely or with less in its events."""

from collections.abc import Iterator

from tailrace.actors.source import services
from tailrace.actors.source.errors import ServerError, printable
from tailrace.actors.source.hints import account_of, set_variable
from tailrace.actors.source.server import SourceServer
from tailrace.doctor.finding import Finding
from tailrace.protocol.plural import counted

_GTID_MODES = ("OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON")
_HOUR, _DAY = 3600, 86400
_MIN_DAYS = 3
"""A stream that halts on a Friday night should still find its position on Monday."""
_RECOMMENDED_DAYS = 7
_PURPOSE = f"To keep the binlog for {_RECOMMENDED_DAYS} days"

_RDS_HOURS = "binlog retention hours"
# The first needs SELECT on the table, and the second EXECUTE on the procedure.
_RDS_QUERIES = ("SELECT name, value FROM mysql.rds_configuration", "CALL mysql.rds_show_configuration")
_RDS_CALL = f"CALL mysql.rds_set_configuration('{_RDS_HOURS}', {_RECOMMENDED_DAYS * 24});"
_RDS_HINT = f"{_PURPOSE}, run as the master user:\n  {_RDS_CALL}"


def examine(server: SourceServer, *, fails_over: bool) -> Iterator[Finding]:
    """Check the row image, durability, row metadata, GTIDs and retention."""
    variables = server.variables
    if (image := variables.get("binlog_row_image", "FULL")) != "FULL":
        message = f"binlog_row_image is {image}, so events lack columns, and a table destination may fail."
        yield Finding("warn", "binlog", message, set_variable(server, "To log all columns", "binlog_row_image", "FULL"))
    if (sync := variables.get("sync_binlog", "1")) != "1":
        message = f"sync_binlog is {sync}, so the binlog can lose committed changes if the server's machine crashes."
        hint = set_variable(server, "To prevent that, at the cost of slower commits", "sync_binlog", 1)
        yield Finding("warn", "binlog", message, hint)
    if (metadata := variables.get("binlog_row_metadata", "FULL")) != "FULL":
        hint = set_variable(server, "To put column names in the binlog", "binlog_row_metadata", "FULL")
        yield Finding("note", "binlog", f"binlog_row_metadata is {metadata}, which works.", hint)
    if (mode := variables.get("gtid_mode", "ON")) != "ON":
        steps = (
            "To allow that, take each step on every server before the next. Let replicas catch up before the last one.",
            set_variable(server, "First", "enforce_gtid_consistency", "ON"),
            set_variable(server, "Then", "gtid_mode", *_GTID_MODES[_GTID_MODES.index(mode) + 1 :]),
        )
        message = f"gtid_mode is {mode}, so the stream cannot fail over to another server."
        yield Finding("warn" if fails_over else "note", "failover", message, "\n".join(steps))
    yield _retention(server)


def _retention(server: SourceServer) -> Finding:
    """Warn if the binlog may be purged too soon, by the server's variables or by its managed service's rule."""
    if server.service in (services.RDS, services.AURORA):
        return _on_rds(server)
    variables = server.variables
    days = float(variables.get("expire_logs_days", 0))
    seconds = int(variables.get("binlog_expire_logs_seconds", 0))
    # MySQL 8.0 has both variables, and refuses to set one while the other is set. In MariaDB they are aliases.
    if "binlog_expire_logs_seconds" not in variables or (days and not seconds):
        hint = set_variable(server, _PURPOSE, "expire_logs_days", _RECOMMENDED_DAYS)
    else:
        hint = set_variable(server, _PURPOSE, "binlog_expire_logs_seconds", _RECOMMENDED_DAYS * _DAY)
    seconds = seconds or round(days * _DAY)
    if server.service is services.AZURE:
        fact = "binlog_expire_logs_seconds is 0, so Azure purges each binlog file as soon as it can"
        return _check_period(seconds, hint) if seconds else _too_short(fact, hint)
    if server.service is services.CLOUD_SQL:
        return _on_cloud_sql(seconds, hint)
    if not seconds or variables.get("binlog_expire_logs_auto_purge") == "OFF":
        return Finding("ok", "retention", "the server does not purge its binlog by age")
    return _check_period(seconds, hint)


def _on_rds(server: SourceServer) -> Finding:
    """Check RDS or Aurora, which ignore the server's own variables."""
    for sql in _RDS_QUERIES:
        try:
            settings = {name: value for name, value, *_ in server.query(sql)}
        except ServerError:
            continue
        if hours := int(settings.get(_RDS_HOURS) or 0):
            return _check_period(hours * _HOUR, _RDS_HINT)
        when = "usually within a day" if server.service is services.AURORA else "as soon as it can"
        return _too_short(f"{_RDS_HOURS!r} is NULL, so the service purges each binlog file {when}", _RDS_HINT)
    message = f"this account may not read {_RDS_HOURS!r}. By default it is NULL, and the service keeps no binlog."
    grant = f"GRANT SELECT ON mysql.rds_configuration TO {printable(account_of(server))};"
    hint = f"To let doctor check it, run as the master user:\n  {grant}\n{_RDS_HINT}"
    return Finding("warn", "retention", message, hint)


def _on_cloud_sql(seconds: int, hint: str) -> Finding:
    """Only files on the instance's disk can be streamed, and SQL shows one of the two limits on them."""
    if 0 < seconds < _MIN_DAYS * _DAY:
        return _check_period(seconds, hint)
    message = f"the flag keeps the binlog for {_period(seconds)}" if seconds else "no flag sets the binlog's retention"
    message += ". Cloud SQL may purge sooner, by the instance's transactionLogRetentionDays, which doctor cannot see."
    hint = f"Check in the console that it is {_MIN_DAYS} or more."
    return Finding("note" if seconds else "warn", "retention", message, hint)


def _check_period(seconds: int, hint: str) -> Finding:
    kept = f"the server keeps its binlog for {_period(seconds)}"
    return Finding("ok", "retention", kept) if seconds >= _MIN_DAYS * _DAY else _too_short(kept, hint)


def _too_short(fact: str, hint: str) -> Finding:
    return Finding("warn", "retention", f"{fact}. A stream that is stopped for longer loses its position.", hint)


def _period(seconds: int) -> str:
    size, unit = next(each for each in ((_DAY, "day"), (_HOUR, "hour"), (1, "second")) if not seconds % each[0])
    return counted(seconds // size, unit)
