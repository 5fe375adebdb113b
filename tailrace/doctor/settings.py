"""Settings of the log under which a run works, but less safely or with less in its events."""

from collections.abc import Iterator

from tailrace.actors.source.hints import to_set
from tailrace.actors.source.server import SourceServer
from tailrace.doctor import retention
from tailrace.doctor.finding import Finding

_GTID_MODES = ("OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON")


def examine(server: SourceServer, *, fails_over: bool) -> Iterator[Finding]:
    variables = server.variables
    if (image := variables.get("binlog_row_image", "FULL")) != "FULL":
        text = f"binlog_row_image is {image}, so events lack columns, and a replica may halt. To log them all, "
        yield Finding("warn", "log", text + to_set(server, "binlog_row_image", "FULL"))
    if (sync := variables.get("sync_binlog", "1")) != "1":
        text = (
            f"sync_binlog is {sync}, so a crash of the server's machine can cut committed changes from the log.\n"
            "At the price of slower commits, "
        )
        yield Finding("warn", "log", text + to_set(server, "sync_binlog", 1))
    if (metadata := variables.get("binlog_row_metadata", "FULL")) != "FULL":
        text = f"binlog_row_metadata is {metadata}, which works. For a log that names its own columns, "
        yield Finding("note", "log", text + to_set(server, "binlog_row_metadata", "FULL"))
    if (mode := variables.get("gtid_mode", "ON")) != "ON":
        text = (
            f"gtid_mode is {mode}, so the stream cannot fail over to another server. If it should, take these steps,\n"
            "each on every server before the next, and let replicas catch up before the last. First "
            + to_set(server, "enforce_gtid_consistency", "ON")
            + "\nThen "
            + to_set(server, "gtid_mode", *_GTID_MODES[_GTID_MODES.index(mode) + 1 :])
        )
        yield Finding("warn" if fails_over else "note", "failover", text)
    yield retention.examine(server)
