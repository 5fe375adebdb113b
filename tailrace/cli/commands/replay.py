"""`tailrace replay` sends retained changes again to one message destination or consumer."""

import logging
import shlex

from tailrace.actors.sinks.registry import table_cursors
from tailrace.actors.store import admin
from tailrace.cli.commands import Arguments
from tailrace.cli.commands.cursors import find_cursor
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import UsageError, command
from tailrace.protocol.plural import counted

logger = logging.getLogger(__name__)


def replay(arguments: Arguments) -> None:
    """Return when the replay is durable, which is before its changes are delivered."""
    flags = arguments.flags
    start = StartPosition.parse(flags["from"])
    until = None if flags["until"] is None else StartPosition.parse(flags["until"], "--until")
    location = arguments.require_location()
    cursor = find_cursor(location, flags["cursor"])
    if table_cursors([cursor]):
        message = f"{cursor} is a table destination, whose rows a replay would set back to older values."
        hint = f"To read its tables again, run: {command(f'snapshot TABLE... --for {shlex.quote(cursor)}')}"
        raise UsageError(message, code="replay.table_destination", hint=hint)
    request, changes = admin.find_span(location.state, cursor, start, until)
    what = f"{counted(changes, 'change')} to {cursor!r} again"
    if admin.submit_replay(location.state, request):
        logger.info("Sending %s. To see its progress: %s", what, command("cursors"))
    else:
        logger.info("No cluster runs on %s. The next run sends %s.", location.name, what)
