"""These checks find binlog settings under which a run works, but less safely or with less in its events."""

from collections.abc import Iterator

from tailrace.actors.source.hints import set_variable
from tailrace.actors.source.server import SourceServer
from tailrace.doctor import retention
from tailrace.doctor.finding import Finding

_GTID_MODES = ("OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON")


def examine(server: SourceServer, *, fails_over: bool) -> Iterator[Finding]:
    """Check the row image, durability, row metadata, GTIDs and retention."""
    variables = server.variables
    if (image := variables.get("binlog_row_image", "FULL")) != "FULL":
        message = f"binlog_row_image is {image}, so events lack columns, and a table destination may fail."
        yield Finding("warn", "binlog", message, set_variable(server, "To log all columns", "binlog_row_image", "FULL"))
    if (sync := variables.get("sync_binlog", "1")) != "1":
        message = (
            f"sync_binlog is {sync}, so a crash of the server's machine can lose committed changes from the binlog."
        )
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
    yield retention.examine(server)
