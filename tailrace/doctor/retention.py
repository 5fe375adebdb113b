"""For how long the server keeps its log: by its own variables, or by the rule of its managed service."""

from tailrace.actors.source import services
from tailrace.actors.source.errors import ServerError, printable
from tailrace.actors.source.hints import account_of, to_set
from tailrace.actors.source.server import SourceServer
from tailrace.doctor.finding import Finding
from tailrace.protocol.plural import counted

_HOUR, _DAY = 3600, 86400
_SHORTEST_DAYS = 3
"""A stream that halts on a Friday night should still find its place on Monday."""
_ADVISED_DAYS = 7

_RDS_HOURS = "binlog retention hours"
# The first needs SELECT on the table, and the second EXECUTE on the procedure.
_RDS_QUERIES = ("SELECT name, value FROM mysql.rds_configuration", "CALL mysql.rds_show_configuration")
_RDS_FIX = f"run as the master user:\n  CALL mysql.rds_set_configuration('{_RDS_HOURS}', {_ADVISED_DAYS * 24});"


def examine(server: SourceServer) -> Finding:
    if server.service in (services.RDS, services.AURORA):
        return _on_rds(server)
    variables = server.variables
    days = float(variables.get("expire_logs_days", 0))
    seconds = int(variables.get("binlog_expire_logs_seconds", 0))
    # MySQL 8.0 has both variables, and refuses the one while the other is set. In MariaDB they are one.
    if "binlog_expire_logs_seconds" not in variables or (days and not seconds):
        fix = to_set(server, "expire_logs_days", _ADVISED_DAYS)
    else:
        fix = to_set(server, "binlog_expire_logs_seconds", _ADVISED_DAYS * _DAY)
    seconds = seconds or round(days * _DAY)
    if server.service is services.AZURE:
        if not seconds:
            return _too_short("binlog_expire_logs_seconds is 0, so Azure purges each log file as soon as it can", fix)
        return _judged(seconds, fix)
    if server.service is services.CLOUD_SQL:
        return _on_cloud_sql(seconds, fix)
    if not seconds or variables.get("binlog_expire_logs_auto_purge") == "OFF":
        return Finding("ok", "retention", "the server does not purge its log by age")
    return _judged(seconds, fix)


def _on_rds(server: SourceServer) -> Finding:
    """The server's own variables have no say here."""
    for sql in _RDS_QUERIES:
        try:
            settings = {name: value for name, value, *_ in server.query(sql)}
        except ServerError:
            continue
        if hours := int(settings.get(_RDS_HOURS) or 0):
            return _judged(hours * _HOUR, _RDS_FIX)
        when = "usually within a day" if server.service is services.AURORA else "as soon as it can"
        return _too_short(f"{_RDS_HOURS!r} is NULL, so the service purges each log file {when}", _RDS_FIX)
    return Finding(
        "warn",
        "retention",
        f"this account may not read {_RDS_HOURS!r}. By default it is NULL, and the service does not keep the log.\n"
        "To let doctor check it, run as the master user:\n"
        f"  GRANT SELECT ON mysql.rds_configuration TO {printable(account_of(server))};\n"
        f"To keep the log for {_ADVISED_DAYS} days, {_RDS_FIX}",
    )


def _on_cloud_sql(seconds: int, fix: str) -> Finding:
    """Only files on the instance's disk can be streamed. Two settings limit those, and SQL shows only one."""
    if 0 < seconds < _SHORTEST_DAYS * _DAY:
        return _judged(seconds, fix)
    return Finding(
        "note" if seconds else "warn",
        "retention",
        (f"the flag keeps the log for {_period(seconds)}" if seconds else "no flag says how long the log is kept")
        + ". Cloud SQL may purge it sooner, by the instance's transactionLogRetentionDays, which doctor cannot see.\n"
        f"Check in the console that it is {_SHORTEST_DAYS} or more.",
    )


def _judged(seconds: int, fix: str) -> Finding:
    kept = f"the server keeps its log for {_period(seconds)}"
    return Finding("ok", "retention", kept) if seconds >= _SHORTEST_DAYS * _DAY else _too_short(kept, fix)


def _too_short(fact: str, fix: str) -> Finding:
    text = f"{fact}. A stream that stands still for longer loses its place. For {_ADVISED_DAYS} days, {fix}"
    return Finding("warn", "retention", text)


def _period(seconds: int) -> str:
    size, unit = next(each for each in ((_DAY, "day"), (_HOUR, "hour"), (1, "second")) if not seconds % each[0])
    return counted(seconds // size, unit)
